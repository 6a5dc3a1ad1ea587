//! Approves a task: gates its reviewed patch again, and commits it to the task's `ftl/*` branch.

use std::collections::HashSet;
use std::path::PathBuf;

use ftl_core::domain::change::{Change, Entry};
use ftl_core::domain::id::TaskName;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::rule::RuleId;
use ftl_core::domain::task::{Approval, Task};
use ftl_core::domain::trailers::Trailers;
use ftl_core::domain::verdict::{Finding, Level, Withheld};
use ftl_core::trusted::gate::Gate;
use ftl_repo::RepoError;
use ftl_repo::base::GateBase;
use ftl_repo::tasks::Stored;

use super::commits::{Committed, PlannedCommit, commit_round};
use crate::flow::access::audit;
use crate::flow::context::project::path_interpretations;
use crate::flow::context::{Context, Project};
use crate::flow::records::finish::{carried_findings, gate_carried, record_tree};
use crate::flow::records::proof;
use crate::flow::{Failure, Result, cloud};

pub use ftl_core::trusted::gate::Answers;

const MAX_SUBJECT_CHARACTERS: usize = 72;

/// Resolves the paths given to `--allow` and `--skip` for a task.
///
/// Fails if a path matches none of the task's changes. A mistyped `--skip` would otherwise approve
/// the very file that it was meant to drop.
pub fn answers(
    project: &Project,
    task: &Task,
    allow: &[PathBuf],
    skip: &[PathBuf],
) -> Result<Answers> {
    let changed = task
        .changes
        .iter()
        .flat_map(|change| change.from.iter().chain([&change.path]));
    let answerable: Vec<_> = changed
        .chain(&task.carried)
        .chain(task.admissible.iter().map(|file| &file.path))
        .collect();
    let unmatched = |typed: &PathBuf| {
        let contains_typed = |file: &&Withheld| typed.starts_with(&file.path);
        let typed = typed.display();
        let failure = match task.withheld.iter().find(contains_typed) {
            Some(file) => Failure::refused(format!(
                "`{typed}` is withheld by the rule {}, and no flag can change that",
                file.rule
            )),
            None => Failure::usage(format!("`{typed}` is not among the task's changes")),
        };
        failure.hint(format!("`ftl show {}` lists them", task.name))
    };
    let resolve = |typed: &PathBuf| {
        let has_match = |path: &RepoPath| answerable.iter().any(|file| file.is_within(path));
        path_interpretations(&project.repo, typed)
            .find(has_match)
            .ok_or_else(|| unmatched(typed))
    };
    Ok(Answers {
        allow: allow.iter().map(resolve).collect::<Result<_>>()?,
        skip: skip.iter().map(resolve).collect::<Result<_>>()?,
    })
}

/// Resolves the paths given to `--allow` for an apply. They need not match the patch, because the
/// merge can follow a rename to any path, and that path may be held.
pub fn paths(project: &Project, typed: &[PathBuf]) -> Vec<RepoPath> {
    let first = |typed: &PathBuf| path_interpretations(&project.repo, typed).next();
    typed.iter().filter_map(first).collect()
}

/// Resolves the paths given to `--allow` and `--skip` for a patch file or a fetched branch. Fails
/// if a path matches none of `changes`.
pub fn answers_among(
    project: &Project,
    changes: &[Change],
    allow: &[PathBuf],
    skip: &[PathBuf],
) -> Result<Answers> {
    let resolve = |typed: &PathBuf| {
        let has_match = |path: &RepoPath| changes.iter().any(|change| change.path.is_within(path));
        path_interpretations(&project.repo, typed)
            .find(has_match)
            .ok_or_else(|| {
                Failure::usage(format!(
                    "`{}` is not among the patch's changes",
                    typed.display()
                ))
            })
    };
    Ok(Answers {
        allow: allow.iter().map(resolve).collect::<Result<_>>()?,
        skip: skip.iter().map(resolve).collect::<Result<_>>()?,
    })
}

/// Approves `stored` exactly as it was read. If its patch has changed since, this fails and
/// approves nothing.
pub fn approve(context: &Context, stored: &mut Stored, answers: Answers) -> Result<()> {
    let repo = &context.repo;
    let name = stored.task.name.clone();
    let mut task = stored.task.clone();
    task.check_approvable()?;
    super::worktree_edits::refuse_if_untaken(context, &task)?;
    let snapshot = repo.tree_of(task.snapshot)?;
    let reviewed = repo.tree_of(task.commit.unwrap_or(task.snapshot))?;
    let base = repo.base(snapshot, &task.left_out)?;
    let gate_context = context.current_gate_context()?;
    let gate = Gate::new(&base, &gate_context)?;

    let mut changes = repo.changes(snapshot, reviewed)?;
    let admitted = admitted_changes(context, &task, &base, &answers)?;
    let shown: HashSet<_> = changes.iter().map(|change| change.path.clone()).collect();
    changes.retain(|change| admitted.iter().all(|other| other.path != change.path));
    changes.extend(admitted);
    let patch = gate.check(changes, &answers)?;
    refuse_unseen(&name, &shown, patch.kept(), &answers)?;
    let kept: HashSet<_> = patch
        .kept()
        .iter()
        .map(|change| change.path.clone())
        .collect();
    let is_kept = |path: &RepoPath| kept.contains(path);
    let tree = repo.tree_with(snapshot, &patch, Some(reviewed))?;
    if tree == snapshot {
        return Err(
            Failure::refused(format!("`{name}` has no changes to approve"))
                .hint(format!("`ftl show {name}` lists what was withheld")),
        );
    }

    let cannot_carry = |paths: Vec<String>| {
        Failure::refused(format!(
            "`{name}` changes files in a way that its branch cannot hold"
        ))
        .details(paths)
        .hint(format!(
            "leave them out with `ftl approve {name} --skip PATH`"
        ))
    };
    let transplant = repo
        .transplant(&task, tree)?
        .map_err(|paths| cannot_carry(paths.iter().map(RepoPath::to_string).collect()))?;
    let carried = gate_carried(repo, &task, &gate_context, &transplant)?;
    let withheld = carried.iter().flat_map(|patch| patch.withheld());
    let withheld: Vec<_> = withheld.map(|file| file.path.clone()).collect();
    if !withheld.is_empty() {
        return Err(cannot_carry(withheld));
    }
    let mut findings: Vec<_> = carried.iter().flat_map(carried_findings).collect();
    findings.extend(recorded_obstacles(&task, &kept));
    cloud::check_with_guardrail(context, &gate_context.known, patch.kept(), &mut findings);
    let refuse = |obstacles| refusal(context, &task, obstacles);
    let patch = patch.clear(findings).map_err(refuse)?;
    let carried = carried.map(|patch| patch.clear(Vec::new()).map_err(refuse));
    let carried = carried.transpose()?;

    let proposed = task.commit;
    if tree != reviewed {
        record_tree(repo, &mut task, tree)?;
    }
    task.withheld
        .retain(|file| !RepoPath::from_quoted(&file.path).is_ok_and(|path| is_kept(&path)));
    task.withheld.extend_from_slice(patch.withheld());
    task.withheld.sort();
    task.withheld.dedup_by(|one, other| one.path == other.path);
    task.findings = patch.findings().to_vec();
    task.carried = transplant.carried.clone();

    let mut planned = Vec::new();
    if let Some(carried) = &carried {
        let beneath = repo.gated_tree(repo.tree_of(task.base)?, carried, transplant.beneath)?;
        planned.push(PlannedCommit::carried(&task, beneath));
    }
    let result = repo
        .gated_tree(snapshot, &patch, tree)?
        .transplanted(&transplant)?;
    let text = commit_text(&task, &gate);
    let allowed = answers.allow.clone();
    planned.push(PlannedCommit::patch(&task, result, text, allowed));
    let committed = commit_round(repo, &task, &planned)?;
    task.approve(Approval {
        tip: committed.approved,
        proposed,
        allowed: answers.allow,
        skipped: answers.skip,
    })?;
    proof::keep(context, &task)?;
    save_approval(context, stored, task, &committed)
}

/// Returns the blocks and holds that the task's run recorded, and that still apply to the `kept`
/// files. The run knew shadows, secrets and a policy that this process may not know.
fn recorded_obstacles(task: &Task, kept: &HashSet<RepoPath>) -> Vec<Finding> {
    let mut obstacles = Vec::new();
    for finding in &task.findings {
        let is_on_kept_file = finding
            .path
            .as_ref()
            .is_some_and(|path| kept.contains(path));
        // A guardrail that could not be asked has seen none of the files.
        let still_applies = finding.rule == RuleId::GUARDRAIL_ERROR || is_on_kept_file;
        if finding.level != Level::Warn && still_applies {
            obstacles.push(finding.clone());
        }
    }
    obstacles
}

/// Saves the approved `task` in place of `stored`, moves its branch, and logs the approval.
fn save_approval(
    context: &Context,
    stored: &mut Stored,
    mut task: Task,
    committed: &Committed,
) -> Result<()> {
    let repo = &context.repo;
    loop {
        let mut seen = std::mem::replace(&mut stored.task, task.clone());
        let saved = repo.save_task_moving_branch(stored, committed.old_tip, committed.new_tip);
        // Tests that ended during the review have saved their results. If nothing else in the
        // record has changed, take those results and try again.
        if let Err(RepoError::Raced(_)) = saved
            && let Some(current) = repo.task(&task.name)?
            && seen.take_results_of(&current.task)
            && seen == current.task
        {
            task.take_results_of(&current.task);
            *stored = current;
            continue;
        }
        saved?;
        return audit::record(context, audit::AuditEvent::Approved, &stored.task);
    }
}

/// The refusal to move a branch that is checked out. Moving it would leave that working tree out of
/// step with its HEAD.
pub(super) fn checked_out_refusal(name: &TaskName) -> Failure {
    let branch = name.branch();
    Failure::refused(format!(
        "`{branch}` is checked out, so it cannot take another commit"
    ))
    .hint("run `git switch --detach` in that working tree, then approve again")
}

/// Returns all of the task's admissible withheld changes if `--allow` names any of them, and
/// otherwise none.
fn admitted_changes(
    project: &Project,
    task: &Task,
    base: &GateBase,
    answers: &Answers,
) -> Result<Vec<Change>> {
    if !task
        .admissible
        .iter()
        .any(|file| covers(&answers.allow, &file.path))
    {
        return Ok(Vec::new());
    }
    // All of them go to the gate, which keeps the halves of a rename together.
    let store = crate::flow::records::tasks::open_store(project, task)?;
    let paths: Vec<_> = task.admissible.iter().map(|file| &file.path).collect();
    let mut changes = Vec::new();
    for (file, old) in task.admissible.iter().zip(base.load(&paths)?) {
        let read = |digest: &String| {
            let content = store.as_ref().and_then(|store| store.read_withheld(digest));
            let lost = || Failure::refused(format!("the withheld copy of `{}` is gone", file.path));
            content.ok_or_else(lost).map(|content| Entry::File {
                content: content.into(),
                executable: file.executable,
            })
        };
        let new = file.sha256.as_ref().map(read).transpose()?;
        let path = file.path.clone();
        changes.push(Change { path, old, new });
    }
    Ok(changes)
}

/// Refuses if the patch would gain a file that no review has shown and `--allow` does not name.
///
/// Admitting a binary can bring along files that were withheld with it. Allowing a file that was
/// shown does not allow a folder of the same name.
fn refuse_unseen(
    name: &TaskName,
    shown: &HashSet<RepoPath>,
    kept: &[Change],
    answers: &Answers,
) -> Result<()> {
    let named: Vec<_> = answers
        .allow
        .iter()
        .filter(|path| !shown.contains(path))
        .cloned()
        .collect();
    let is_unseen = |change: &&Change| {
        change.new.is_some() && !shown.contains(&change.path) && !covers(&named, &change.path)
    };
    let unseen: Vec<_> = kept
        .iter()
        .filter(is_unseen)
        .map(|change| &change.path)
        .collect();
    if unseen.is_empty() {
        return Ok(());
    }
    Err(Failure::refused("that would also admit withheld files which you have not named")
        .details(unseen)
        .hint(format!("read them with `ftl export {name} --withheld DIR`, then give each to `--allow` or `--skip`")))
}

/// Whether `path` is one of the `answered` paths, or lies below one.
pub(super) fn covers(answered: &[RepoPath], path: &RepoPath) -> bool {
    answered.iter().any(|answer| path.is_within(answer))
}

/// Logs the blocks and holds that prevent the approval, and returns the error that explains them.
fn refusal(project: &Project, task: &Task, obstacles: Vec<Finding>) -> Failure {
    if let Err(failure) = audit::refusal(project, task, &Vec::from_iter(&obstacles)) {
        return failure;
    }
    let name = &task.name;
    let mut failure = Failure::refused(format!("`{name}` cannot be approved as it is"))
        .details(&obstacles)
        .hint(format!(
            "leave a file out with `ftl approve {name} --skip PATH`"
        ));
    if obstacles.iter().any(|finding| finding.level == Level::Hold) {
        failure = failure.hint("once you have read a held file, admit it with `--allow PATH`");
    }
    failure
}

pub(super) fn trailers(task: &Task, allowed: Vec<RepoPath>) -> Trailers {
    let agent = task.agent.as_deref().unwrap_or("command").into();
    Trailers {
        task: task.name.to_string(),
        agent,
        allowed,
        ..Trailers::default()
    }
}

/// The message of the commit that carries the user's uncommitted edits.
pub(super) fn carried_text(name: &TaskName) -> String {
    format!(
        "Uncommitted work that task {name} builds on\n\n\
         These edits were in the working tree when the task started, and its change\n\
         does not merge without them."
    )
}

/// The message of the task's commit, without trailers. A branch gets pushed, so the message only
/// names the task if the request holds a credential.
pub(super) fn commit_text(task: &Task, gate: &Gate) -> String {
    if holds_credential(task.brief().as_bytes(), gate) {
        format!("Task {}", task.name)
    } else {
        sanitise_message(&describe(task))
    }
}

/// Whether the gate finds a credential in `text`. A mere warning does not count.
pub fn holds_credential(text: &[u8], gate: &Gate) -> bool {
    gate.check_message(text)
        .iter()
        .any(|finding| finding.level != Level::Warn)
}

fn is_message_character(letter: &char) -> bool {
    !letter.is_control() || "\n\t".contains(*letter)
}

/// Removes control characters, and indents the lines that `git am` would take for the start of a
/// patch or of another mail.
pub(super) fn sanitise_message(text: &str) -> String {
    let text: String = text.chars().filter(is_message_character).collect();
    let indent = |(number, line): (usize, &str)| {
        let starts = ["---", "diff -", "Index: ", "@@ -"];
        let is_start = starts.iter().any(|start| line.starts_with(start))
            || line.starts_with("From ") && line.contains(':');
        format!("{}{line}", if number > 0 && is_start { " " } else { "" })
    };
    text.split_inclusive('\n').enumerate().map(indent).collect()
}

/// Turns the task's request into a commit's subject and body.
fn describe(task: &Task) -> String {
    let verb = if task.agent.is_some() { "" } else { "Run " };
    let text: String = verb
        .chars()
        .chain(task.brief().chars().filter(is_message_character))
        .collect();
    subject_and_body(&text)
}

/// Makes the first line of `text` the subject, and the rest the body. If that line is too long,
/// the subject is its start, and the body is the whole text.
fn subject_and_body(text: &str) -> String {
    let (first_line, rest) = text.split_once('\n').unwrap_or((text, ""));
    let subject = console::truncate_str(first_line, MAX_SUBJECT_CHARACTERS, "...");
    let body = if subject == first_line {
        rest.trim_start_matches('\n')
    } else {
        text
    };
    if body.is_empty() {
        subject.into_owned()
    } else {
        format!("{subject}\n\n{body}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_body_does_not_repeat_a_subject_that_fits() {
        for (text, message) in [
            ("Run one", "Run one"),
            ("Run one\n", "Run one"),
            ("Run one\ntwo", "Run one\n\ntwo"),
            ("Run one\n\ntwo\n\nthree", "Run one\n\ntwo\n\nthree"),
        ] {
            assert_eq!(subject_and_body(text), message);
        }
    }

    #[test]
    fn the_body_has_the_whole_of_a_subject_that_was_cut() {
        let text = format!("{}\n\ntwo", "x".repeat(73));
        let subject = format!("{}...", "x".repeat(69));
        assert_eq!(subject_and_body(&text), format!("{subject}\n\n{text}"));
    }
}
