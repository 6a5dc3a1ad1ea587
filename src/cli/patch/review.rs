use std::sync::mpsc::channel;

use signal_hook::consts::SIGTERM;

use super::{apply, approve, reject};
use crate::cli::access::trust::trusted_config;
use crate::cli::task::start;
use crate::config::Config;
use crate::domain::change::Change;
use crate::domain::id::Token;
use crate::domain::task::{State, Task};
use crate::domain::verdict::{Finding, Level};
use crate::flow::advice::{self, Asker};
use crate::flow::failure::Exit;
use crate::flow::interrupt::Deferred;
use crate::flow::patch::apply::{self as applying, How};
use crate::flow::patch::approve::Answers;
use crate::flow::patch::earlier;
use crate::flow::patch::fetched::{self, Fetched, Found, Named, Reading};
use crate::flow::patch::moved::Moved;
use crate::flow::patch::shown;
use crate::flow::project::Project;
use crate::flow::run::Conversation;
use crate::flow::{Failure, Result, tasks};
use crate::repo::tasks::Stored;
use crate::ui::review::{Decision, Exchange, Origin, Reply, Sheet};
use crate::ui::signal::Watch;
use crate::ui::summary::{self, Length};
use crate::ui::{self, To, diff};

/// Read a pending task's verdicts and diff, then approve or reject it
#[derive(clap::Args)]
pub struct Arguments {
    /// A pending task, one whose branch you have changed, or a fetched ftl/* branch
    name: Named,
}

pub fn run(Arguments { name }: Arguments) -> Result<()> {
    let project = Project::here()?;
    let config = trusted_config(&project)?;
    let mut stored = match fetched::find(&project, &config, &name)? {
        Found::Task(stored) => stored,
        Found::Branch(branch) => return review_fetched(&project, &config, &branch),
    };
    let name = name.name;
    if let Some(moved) = Moved::lapsed(&project, &config, &stored.task)? {
        return review_moved(&project, &config, &mut stored, &moved);
    }
    match stored.task.state {
        State::Pending => review(&project, &config, &mut stored),
        State::Running => Err(tasks::still_running(&name)),
        state => Err(
            Failure::refused(format!("`{name}` is {state}, not pending")).hint(format!(
                "see it with `ftl show {name}` and `ftl diff {name}`"
            )),
        ),
    }
}

/// Leaves the task as it then stands in `stored`.
pub fn review(project: &Project, config: &Config, stored: &mut Stored) -> Result<()> {
    review_in(project, config, stored, &mut Conversation::default())?;
    if stored.task.state == State::Pending {
        ui::hint(format!(
            "come back to it with `ftl review {}`",
            stored.task.name
        ));
    }
    Ok(())
}

/// Follow-ups go to `conversation`. Approval takes the very record that the last sheet was made
/// from, and fails if the task has changed since.
pub fn review_in(
    project: &Project,
    config: &Config,
    stored: &mut Stored,
    conversation: &mut Conversation,
) -> Result<()> {
    let (name, mut notice) = (stored.task.name.clone(), None);
    loop {
        let is_pending = stored.task.state == State::Pending;
        if !is_pending || ui::review::has_screen() {
            // This stays in the terminal when the screen has gone.
            let summary = summary::render(&stored.task, Length::Short, To::Stderr);
            To::Stderr.write(format!("\n{summary}"));
        }
        if !is_pending {
            return Ok(());
        }
        let (mut sheet, patch) = sheet_of(project, &stored.task)?;
        sheet.notice = notice.take();
        let (id, brief) = (Some(&stored.task.id), stored.task.brief());
        let decision = hold(project, config, &mut sheet, id, &brief, &patch)?;
        match &decision {
            Decision::Leave => return Ok(()),
            Decision::FollowUp(text) => {
                ui::heading(&format!("Follow-up: {text}"));
                let termination = Watch::new(SIGTERM)?;
                // An answer to a network question may have added a rule since.
                let said = trusted_config(project).and_then(|config| {
                    start::say(project, &config, conversation, Some(&name), text)
                });
                match said {
                    // The turn took the signal, to keep its work. Only Ctrl-C leads back here.
                    _ if termination.has_come() => return Err(Failure::interrupted()),
                    Ok(followed) => *stored = followed,
                    Err(failure) if failure.exit == Exit::Interrupted => return Err(failure),
                    Err(failure) => {
                        crate::cli::warn_of(&failure);
                        notice = Some(format!("The follow-up failed: {}", failure.message));
                        *stored = tasks::find(project, &name)?;
                    }
                }
                continue;
            }
            Decision::Reject => {
                conversation.close();
                reject::reject(project, &name)?;
                *stored = tasks::find(project, &name)?;
                return Ok(());
            }
            Decision::Apply | Decision::Branch => conversation.close(),
        }
        if sheet.keeps_tests {
            let seen = stored.task.findings.clone();
            advice::keep_tests(project, config, stored)?;
            let is_news = |found: &Finding| found.level != Level::Warn && !seen.contains(found);
            if stored.task.findings.iter().any(is_news) {
                notice = Some("The gate stopped a generated test. Review the patch again.".into());
                continue;
            }
        }
        let answers = sheet.answers();
        // Approval loads the same files again.
        drop((sheet, patch));
        approve::approve(project, config, stored, answers)?;
        // The follow-up went on top of whatever the user had made of the branch.
        if let Some(moved) = Moved::lapsed(project, config, &stored.task)? {
            return review_moved(project, config, stored, &moved);
        }
        return finish(project, config, stored, &decision);
    }
}

/// Applies an approved task, unless the user chose the branch alone.
fn finish(
    project: &Project,
    config: &Config,
    stored: &mut Stored,
    decision: &Decision,
) -> Result<()> {
    if *decision == Decision::Branch {
        approve::suggest_apply(&stored.task.name);
        return Ok(());
    }
    let landed = applying::task(project, config, stored, &[], How::default())?;
    apply::report(stored.task.name.as_str(), landed)
}

/// Prints what a review would show, and asks nothing.
pub fn present(project: &Project, task: &Task) -> Result<()> {
    sheet_of(project, task)?.0.print(To::Stderr);
    Ok(())
}

/// Also returns the patch.
fn sheet_of(project: &Project, task: &Task) -> Result<(Sheet, Vec<Change>)> {
    let contents = tasks::contents(project, task)?;
    let mut sheet = Sheet::new(task.name.to_string(), &task.findings);
    sheet.verdicts = summary::verdicts(task, Length::Review);
    sheet.appendix = summary::appendix(task);
    sheet.takes_follow_ups = true;
    sheet.add(Origin::Patch, diff::files(&contents.patch, &task.changes));
    sheet.add(Origin::Carried, diff::files(&contents.carried, &[]));
    if task.generated.as_ref().is_some_and(|tests| !tests.kept) {
        let tests = advice::generated_files(project, task)?;
        sheet.add(Origin::Generated, diff::files(&tests, &[]));
    }
    Ok((sheet, contents.patch))
}

/// Questions are about `patch`, which was made for `brief`.
fn hold(
    project: &Project,
    config: &Config,
    sheet: &mut Sheet,
    task: Option<&Token>,
    brief: &str,
    patch: &[Change],
) -> Result<Decision> {
    let ask = |earlier: &[Exchange], question: &str| {
        let (sender, replies) = channel();
        let asker = Asker::new(project, config, task, brief, patch);
        let (earlier, question) = (earlier.to_vec(), question.to_owned());
        std::thread::spawn(move || {
            let mut pass_on = |text: &str| sender.send(Reply::Text(text.into())).is_ok();
            let asked = asker.and_then(|asker| asker.ask(&earlier, &question, &mut pass_on));
            if let Err(failure) = asked {
                let lines = [vec![failure.message], failure.details, failure.hints].concat();
                let _ = sender.send(Reply::Failed(lines.join("\n")));
            }
        });
        replies
    };
    if !ui::review::has_screen() {
        return Ok(ui::review::by_lines(sheet, &ask)?);
    }
    // The screen takes the signals itself, to put the terminal back.
    let (pager, _deferred) = (project.repo.pager()?, Deferred::new());
    Ok(ui::review::on_screen(sheet, &pager, &ask)?)
}

/// Shows a branch and asks. Returns the decision and the sheet's answers, if the user approves.
fn review_branch(
    project: &Project,
    config: &Config,
    branch: &Fetched,
    reading: &Reading,
    taken_back: &[Change],
    note: Option<&str>,
) -> Result<Option<(Decision, Answers)>> {
    let label = &branch.label;
    let mut sheet = Sheet::new(label.clone(), &reading.findings);
    sheet.verdicts = summary::branch(&branch.text, &branch.claimed.approver, &branch.objections);
    sheet.verdicts.push(summary::shown(branch.tip, note));
    sheet
        .verdicts
        .extend(summary::gate(&reading.withheld, &reading.findings));
    sheet.add(Origin::Patch, diff::files(&reading.patch, &reading.summary));
    sheet.add(Origin::TakenBack, diff::files(taken_back, &[]));
    let decision = hold(
        project,
        config,
        &mut sheet,
        None,
        &branch.text,
        &reading.patch,
    )?;
    if matches!(decision, Decision::Apply | Decision::Branch) {
        return Ok(Some((decision, sheet.answers())));
    }
    ui::say(format!("Nothing was changed, and {label} stays as it is."));
    Ok(None)
}

fn review_moved(
    project: &Project,
    config: &Config,
    stored: &mut Stored,
    moved: &Moved,
) -> Result<()> {
    let (reading, note) = match moved.difference(project, config)? {
        Some(difference) => (
            difference,
            "only what differs from the change that you approved",
        ),
        None => (
            moved.reading(project, config)?,
            "the whole change; nothing differs from what you approved",
        ),
    };
    let reviewed = review_branch(project, config, &moved.branch, &reading, &[], Some(note))?;
    let Some((decision, answers)) = reviewed else {
        return Ok(());
    };
    approve::renew(project, config, stored, moved, answers)?;
    finish(project, config, stored, &decision)
}

fn review_fetched(project: &Project, config: &Config, branch: &Fetched) -> Result<()> {
    let reading = branch.reading(project, config)?;
    let taken_back = earlier::taken_back(project, config, branch)?;
    shown::note(project, branch)?;
    let reviewed = review_branch(project, config, branch, &reading, &taken_back, None)?;
    let Some((decision, mut answers)) = reviewed else {
        return Ok(());
    };
    // A yes to a file is none to the binaries in a folder that replaces it.
    let withheld = reading.withheld.iter().filter(|file| file.rule == "binary");
    answers
        .skip
        .extend(withheld.filter_map(|file| file.repo_path()));
    answers.allow.extend_from_slice(&branch.vouched);
    match decision {
        Decision::Branch => {
            let paths = taken_back.iter().map(|change| &change.path);
            let skipped: Vec<_> = paths
                .filter(|path| answers.skip.contains(path))
                .filter(|path| !branch.changes.iter().any(|change| change.path == **path))
                .collect();
            if !skipped.is_empty() {
                return Err(Failure::refused("a branch cannot record that you keep")
                    .details(skipped)
                    .hint("review it again and press `a`, or give `--skip PATH` to `ftl apply`"));
            }
            approve::approve_fetched(project, config, branch, answers)
        }
        _ => apply::report(
            &branch.label,
            applying::branch(project, config, branch, answers, How::default())?,
        ),
    }
}
