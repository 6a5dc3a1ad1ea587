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
use super::fetched::FetchedBranch;
use super::kept_commits::ApprovedPatch;
use super::message::TypedMessage;
use super::stacked;
use crate::flow::access::audit;
use crate::flow::context::project::path_interpretations;
use crate::flow::context::{Context, Project};
use crate::flow::records::finish::{carried_findings, gate_carried, record_tree};
use crate::flow::records::proof;
use crate::flow::{Failure, Result, cloud};

pub use ftl_core::trusted::gate::Answers;

pub use super::message::holds_credential;
pub(super) use super::message::{commit_text, sanitise_message};

/// How the approved patch becomes commits.
#[derive(Default)]
pub struct CommitOptions {
    /// The user's own message, in place of the one that FTL drafts.
    pub message: Option<TypedMessage>,
    /// Whether the commits that were made in the sandbox stay separate.
    pub keep_commits: bool,
}

/// What the user should know of an approval, besides what the task records.
#[derive(Default)]
pub struct ApprovalNotes {
    pub warning: Option<String>,
    pub notices: Vec<String>,
}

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
    answers_with_tests(project, task, &[], allow, skip)
}

/// Like `answers`, but a path may also match generated `tests` that are yet to join the patch.
pub fn answers_with_tests(
    project: &Project,
    task: &Task,
    tests: &[Change],
    allow: &[PathBuf],
    skip: &[PathBuf],
) -> Result<Answers> {
    let mut answerable = answerable_paths(task);
    answerable.extend(tests.iter().map(|file| &file.path));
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

/// Drops each allowed path that the task's patch has lost since `answers` were resolved, so that the
/// approval does not record it.
pub fn still_needed(task: &Task, mut answers: Answers) -> Answers {
    let answerable = answerable_paths(task);
    answers
        .allow
        .retain(|path| answerable.iter().any(|file| file.is_within(path)));
    answers
}

fn answerable_paths(task: &Task) -> Vec<&RepoPath> {
    let changed = task
        .changes
        .iter()
        .flat_map(|change| change.from.iter().chain([&change.path]));
    changed
        .chain(&task.carried)
        .chain(task.admissible.iter().map(|file| &file.path))
        .collect()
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
pub fn approve(
    context: &Context,
    stored: &mut Stored,
    answers: Answers,
    options: &CommitOptions,
) -> Result<ApprovalNotes> {
    let repo = &context.repo;
    let name = stored.task.name.clone();
    let mut task = stored.task.clone();
    task.check_approvable()?;
    super::worktree_edits::refuse_if_untaken(context, &task)?;
    let mut notes = ApprovalNotes {
        warning: stacked::put_on_top(context, &mut task)?,
        notices: Vec::new(),
    };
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
    stacked::refuse_carried_work(context, &task, &transplant.carried)?;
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
    let mut own = Vec::new();
    if options.keep_commits {
        let approved = ApprovedPatch {
            context,
            gate_context: &gate_context,
            base: &base,
            gate: &gate,
            task: &task,
            answers: &answers,
            changes: patch.kept(),
            beneath: transplant.beneath,
            result,
        };
        own = approved.plan_commits(options.message.as_ref(), &mut notes.notices)?;
    }
    if own.is_empty() {
        let allowed = answers.allow.clone();
        own.push(match &options.message {
            Some(message) => PlannedCommit::typed(&task, result, message, allowed),
            None => PlannedCommit::patch(&task, result, commit_text(&task, &gate), allowed),
        });
    }
    planned.extend(own);
    let committed = commit_round(repo, &task, &planned)?;
    if let Some(message) = &options.message {
        message.remember(context, &task)?;
    }
    task.approve(Approval {
        tip: committed.approved,
        proposed,
        allowed: answers.allow,
        skipped: answers.skip,
    })?;
    proof::keep(context, &task)?;
    let restacked = (task.base != stored.task.base).then(|| stored.task.clone());
    save_approval(context, stored, task, &committed)?;
    // The proof of a task's start names its base, so nothing would find this one again.
    if let Some(old) = restacked {
        proof::forget(context, &old);
    }
    Ok(notes)
}

/// Has `message` used when the fetched `branch` is approved. Fails if approving it makes no commit.
pub fn reword_fetched(
    context: &Context,
    branch: &mut FetchedBranch,
    answers: &Answers,
    message: &TypedMessage,
) -> Result<()> {
    let repo = &context.repo;
    let base = repo.base(repo.tree_of(branch.base)?, &[])?;
    let gate_context = context.current_gate_context()?;
    let patch = Gate::new(&base, &gate_context)?.check(branch.changes.clone(), answers)?;
    if branch.objections.is_empty() && patch.withheld().is_empty() {
        return Err(Failure::usage(format!(
            "-m has no commit to go on: the commits of `{}` are approved, and stay as they are",
            branch.label
        ))
        .hint("approve without -m"));
    }
    branch.text = message.as_str().into();
    branch.is_text_typed = true;
    Ok(())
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
