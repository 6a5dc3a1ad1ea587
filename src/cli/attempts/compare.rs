use std::io::{self, IsTerminal};

use serde::Serialize;

use ftl_core::domain::id::TaskName;
use ftl_core::domain::task::{State, Task, TaskJson};
use ftl_core::domain::test_run::{TestKind, TestResult};
use ftl_core::domain::verdict::Level;

use crate::cli::access::trust::load_trusted;
use crate::cli::patch::review;
use crate::cli::task::start::ReviewFlags;
use crate::flow::Result;
use crate::flow::context::{Context, Invocation, Project};
use crate::flow::records::tasks;
use crate::flow::task::attempts::{self, Ranked};
use crate::ui::review::{Origin, ReviewDocument};
use crate::ui::{self, To, diff, escape, prompt};

const QUESTION: &str = "Review # (such as 1), see a difference (such as 1 2), or [q]uit:";

/// Rank several attempts, or show how two of them differ
#[derive(clap::Args)]
pub struct Arguments {
    /// The tasks to compare. NAME also stands for its attempts or forks: NAME-1, NAME-2 and so on
    #[arg(required = true, value_name = "NAME")]
    names: Vec<TaskName>,
    #[command(flatten)]
    after: ReviewFlags,
}

/// What `--json` prints for an attempt: the task's keys, and then those of its ranking.
#[derive(Serialize)]
struct RankedJson<'a> {
    #[serde(flatten)]
    task: TaskJson<'a>,
    rank: usize,
    lines_changed: usize,
    reason: &'a str,
}

impl<'a> RankedJson<'a> {
    fn of(ranked: &'a Ranked) -> Self {
        let Ranked {
            task,
            rank,
            lines_changed,
            reason,
        } = ranked;
        Self {
            task: TaskJson::of(task),
            rank: *rank,
            lines_changed: *lines_changed,
            reason,
        }
    }
}

pub fn run(invocation: &Invocation, Arguments { names, after }: Arguments) -> Result<()> {
    let project = Project::here(invocation)?;
    let ranked = attempts::rank(&project, &names)?;
    if after.json {
        let printed: Vec<_> = ranked.iter().map(RankedJson::of).collect();
        return Ok(ui::json(&printed)?);
    }
    ui::output(render(&ranked, To::Stdout))?;
    let named = |name: &TaskName| {
        ranked
            .iter()
            .map(|attempt| &attempt.task)
            .find(|task| task.name == *name)
    };
    if let [first, second] = &names[..]
        && let (Some(first), Some(second)) = (named(first), named(second))
    {
        ui::output("\n")?;
        show_difference(&project, [first, second])?;
    }
    let is_watched = after.review || io::stdout().is_terminal();
    if after.wants_review() && is_watched && pending(&ranked).next().is_some() {
        choose_and_review(&load_trusted(&project)?, ranked)?;
    }
    Ok(())
}

/// Prints the ranking of attempts that have just run, and offers to review them.
pub fn after_attempts(context: &Context, names: &[TaskName], is_interactive: bool) -> Result<()> {
    let ranked = attempts::rank(context, names)?;
    let Some(best) = pending(&ranked).next() else {
        return Ok(());
    };
    To::Stderr.write(format!("\n{}", render(&ranked, To::Stderr)));
    if is_interactive {
        return choose_and_review(context, ranked);
    }
    let names: Vec<_> = names.iter().map(TaskName::as_str).collect();
    ui::hint(format!(
        "review the first with `ftl review {best}`, or choose with `ftl compare {}`",
        names.join(" ")
    ));
    Ok(())
}

fn pending(ranked: &[Ranked]) -> impl Iterator<Item = &TaskName> {
    let tasks = ranked.iter().map(|attempt| &attempt.task);
    tasks
        .filter(|task| task.state == State::Pending)
        .map(|task| &task.name)
}

/// Asks which attempt to review, until one is approved or the user quits. Nothing is approved here:
/// that happens only in the usual review.
fn choose_and_review(context: &Context, mut ranked: Vec<Ranked>) -> Result<()> {
    while pending(&ranked).next().is_some() {
        let answer = prompt::line(QUESTION)?.unwrap_or("q".into()).to_lowercase();
        let task_for = |word: &str| {
            let is_match = |attempt: &&Ranked| {
                word.trim_start_matches('#') == attempt.rank.to_string()
                    || attempt.task.name.as_str().eq_ignore_ascii_case(word)
            };
            ranked.iter().find(is_match).map(|attempt| &attempt.task)
        };
        let words: Vec<_> = answer
            .split([' ', ','])
            .filter(|word| !word.is_empty())
            .collect();
        let named: Vec<_> = words.iter().map(|word| task_for(word)).collect();
        let chosen = match (&words[..], &named[..]) {
            (["q" | "quit"], _) => break,
            (_, [Some(task)]) if task.state == State::Pending => task.name.clone(),
            (_, [Some(task)]) => {
                ui::say(format!("{} is {}, not pending.", task.name, task.state));
                continue;
            }
            (_, [Some(first), Some(second)]) => {
                show_difference(context, [first, second])?;
                continue;
            }
            _ => {
                ui::say(format!(
                    "Type a number from 1 to {}, two of them, or q.",
                    ranked.len()
                ));
                continue;
            }
        };
        let mut stored = tasks::find(context, &chosen)?;
        if stored.task.state == State::Pending {
            review::review(context, &mut stored)?;
        }
        let names: Vec<_> = ranked
            .into_iter()
            .map(|attempt| attempt.task.name)
            .collect();
        ranked = attempts::rank(context, &names)?;
        if matches!(stored.task.state, State::Approved | State::Applied) {
            return reject_the_rest(context, &ranked);
        }
        To::Stderr.write(format!("\n{}", render(&ranked, To::Stderr)));
    }
    Ok(())
}

fn reject_the_rest(project: &Project, ranked: &[Ranked]) -> Result<()> {
    let is_open = |task: &&Task| matches!(task.state, State::Pending | State::Empty);
    let rest: Vec<_> = ranked
        .iter()
        .map(|attempt| &attempt.task)
        .filter(is_open)
        .collect();
    let names: Vec<_> = rest.iter().map(|task| task.name.as_str()).collect();
    if !rest.is_empty() && prompt::confirm(&format!("Reject {}?", names.join(", ")))? == Some(true)
    {
        rest.iter()
            .try_for_each(|task| tasks::reject(project, &task.name).map(drop))?;
        ui::say(format!("Rejected {}.", names.join(", ")));
    }
    Ok(())
}

fn show_difference(project: &Project, pair: [&Task; 2]) -> Result<()> {
    let [from, to] = pair.map(|task| &task.name);
    let (changes, summary) = attempts::difference(project, pair)?;
    if changes.is_empty() {
        ui::say(format!("{from} and {to} have the same result."));
        return Ok(());
    }
    if !io::stdout().is_terminal() {
        return Ok(ui::output(attempts::difference_text(project, pair)?)?);
    }
    let title = format!("From {from} to {to}");
    ui::heading(&title);
    let mut document = ReviewDocument::new(title, &[]);
    document.add(Origin::Patch, diff::files(&changes, &summary));
    Ok(ui::output(document.render(To::Stdout))?)
}

/// Renders each attempt on two lines, because a table with task names would not fit in 80 columns.
fn render(ranked: &[Ranked], to: To) -> String {
    let entry = |attempt: &Ranked| {
        let name = to.paint(&attempt.task.name).bold();
        let facts = facts(attempt).join(", ");
        let rank = format!("#{}", attempt.rank);
        let reason = to.paint(&attempt.reason).dim();
        format!("{rank:<3} {name}  {reason}\n    {}\n", escape::line(&facts))
    };
    ranked.iter().map(entry).collect()
}

/// Returns the short phrases that describe an attempt, such as "2 warnings".
fn facts(attempt: &Ranked) -> Vec<String> {
    let task = &attempt.task;
    let counted =
        |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let mut facts = vec![task.state.to_string()];
    facts.extend(task.agent.clone());
    facts.extend(task.tests.iter().map(|run| {
        let whose = match run.kind {
            TestKind::Project => "project",
            TestKind::Generated => "generated",
        };
        let result = match run.result {
            TestResult::Passed => "passed",
            TestResult::Failed => "failed",
            TestResult::NotRun => "not run",
        };
        format!("{whose} tests {result}")
    }));
    for (level, noun) in [
        (Level::Block, "block"),
        (Level::Hold, "hold"),
        (Level::Warn, "warning"),
    ] {
        let count = task.findings.iter().filter(|f| f.level == level).count();
        facts.extend((count > 0).then(|| counted(count, noun)));
    }
    facts.push(format!(
        "{} in {}",
        counted(attempt.lines_changed, "line"),
        counted(task.changes.len(), "file")
    ));
    let dollars = task.usage.and_then(|usage| usage.dollars);
    facts.extend(dollars.map(|dollars| format!("${dollars:.4}")));
    facts
}
