//! Puts a reviewed patch on its `ftl/*` branch.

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
use ftl_repo::base::Base;
use ftl_repo::tasks::Stored;

use super::commits::{Planned, commit_round};
use crate::flow::access::audit;
use crate::flow::context::project::readings_of;
use crate::flow::context::{Context, Project};
use crate::flow::records::finish::{carried_findings, gate_carried, record_tree};
use crate::flow::records::proof;
use crate::flow::{Failure, Result, cloud};

pub use ftl_core::trusted::gate::Answers;

const MAX_SUBJECT_CHARACTERS: usize = 72;

/// Reads `--allow` and `--skip`. A path that matches nothing is a mistake: a mistyped `--skip`
/// would otherwise approve the very file that it meant.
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
    let open: Vec<_> = changed
        .chain(&task.carried)
        .chain(task.admissible.iter().map(|file| &file.path))
        .collect();
    let resolve = |typed: &PathBuf| {
        let is_open = |path: &RepoPath| open.iter().any(|open| open.is_within(path));
        readings_of(&project.repo, typed)
            .find(is_open)
            .ok_or_else(|| {
                let is_meant = |file: &&Withheld| typed.starts_with(&file.path);
                let typed = typed.display();
                match task.withheld.iter().find(is_meant) {
                    Some(file) => Failure::refused(format!(
                        "`{typed}` is withheld by the rule {}, which no flag lifts",
                        file.rule
                    )),
                    None => Failure::usage(format!("`{typed}` is not among the task's changes")),
                }
                .hint(format!("`ftl show {}` lists them", task.name))
            })
    };
    Ok(Answers {
        allow: allow.iter().map(resolve).collect::<Result<_>>()?,
        skip: skip.iter().map(resolve).collect::<Result<_>>()?,
    })
}

/// Reads `--allow` for an apply, where a hold may be on any path that the merge reaches.
pub fn paths(project: &Project, typed: &[PathBuf]) -> Vec<RepoPath> {
    let first = |typed: &PathBuf| readings_of(&project.repo, typed).next();
    typed.iter().filter_map(first).collect()
}

/// Reads `--allow` and `--skip` for a patch file or a fetched branch.
pub fn answers_among(
    project: &Project,
    changes: &[Change],
    allow: &[PathBuf],
    skip: &[PathBuf],
) -> Result<Answers> {
    let resolve = |typed: &PathBuf| {
        let is_open = |path: &RepoPath| changes.iter().any(|change| change.path.is_within(path));
        readings_of(&project.repo, typed)
            .find(is_open)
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

/// Approves `stored` exactly as it was read: if its patch has changed since, nothing happens.
pub fn approve(context: &Context, stored: &mut Stored, answers: Answers) -> Result<()> {
    let repo = &context.repo;
    let name = stored.task.name.clone();
    let mut task = stored.task.clone();
    task.check_approvable()?;
    let snapshot = repo.tree_of(task.snapshot)?;
    let reviewed = repo.tree_of(task.commit.unwrap_or(task.snapshot))?;
    let base = repo.base(snapshot, &task.left_out)?;
    let gate_context = context.current_gate_context()?;
    let gate = Gate::new(&base, &gate_context)?;

    let mut changes = repo.changes(snapshot, reviewed)?;
    let admitted = admitted(context, &task, &base, &answers)?;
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
    // The run knew shadows, secrets and a policy that this process may not.
    let blocks = task
        .findings
        .iter()
        .filter(|finding| finding.level != Level::Warn);
    // A guardrail that could not be asked has seen none of the files.
    let stands = |block: &&Finding| {
        block.rule == RuleId::GUARDRAIL_ERROR || block.path.as_ref().is_some_and(is_kept)
    };
    findings.extend(blocks.filter(stands).cloned());
    cloud::guard(context, &gate_context.known, patch.kept(), &mut findings);
    let refuse = |open| refusal(context, &task, open);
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
        planned.push(Planned::carried(&task, beneath));
    }
    let result = repo
        .gated_tree(snapshot, &patch, tree)?
        .transplanted(&transplant)?;
    let text = commit_text(&task, &gate);
    planned.push(Planned::patch(&task, result, text, answers.allow.clone()));
    let committed = commit_round(repo, &task, &planned)?;
    task.approve(Approval {
        tip: committed.approved,
        proposed,
        allowed: answers.allow,
        skipped: answers.skip,
    })?;
    proof::keep(context, &task)?;
    loop {
        let mut seen = std::mem::replace(&mut stored.task, task.clone());
        let saved = repo.save_task_moving_branch(stored, committed.old_tip, committed.new_tip);
        // Tests that ended during the review have saved their results, and changed nothing else.
        if let Err(RepoError::Raced(_)) = saved
            && let Some(current) = repo.task(&name)?
            && seen.take_results_of(&current.task)
            && seen == current.task
        {
            task.take_results_of(&current.task);
            *stored = current;
            continue;
        }
        saved?;
        return audit::record(context, audit::Step::Approved, &stored.task);
    }
}

/// Moving a branch that is checked out would leave that working tree behind.
pub(super) fn checked_out(name: &TaskName) -> Failure {
    let branch = name.branch();
    Failure::refused(format!(
        "`{branch}` is checked out, so it cannot take another commit"
    ))
    .hint("run `git switch --detach` in that working tree, then approve again")
}

/// The withheld changes that the answers ask for.
fn admitted(project: &Project, task: &Task, base: &Base, answers: &Answers) -> Result<Vec<Change>> {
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
            let content = store.as_ref().and_then(|store| store.kept(digest));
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

/// A binary can bring along files that were withheld with it, and that no review has shown. A yes
/// to a file that was shown is no yes to a folder of the same name.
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

pub(super) fn covers(answered: &[RepoPath], path: &RepoPath) -> bool {
    answered.iter().any(|answer| path.is_within(answer))
}

/// Logs and explains the blocks and holds that stand in the way.
fn refusal(project: &Project, task: &Task, open: Vec<Finding>) -> Failure {
    if let Err(failure) = audit::refusal(project, task, &Vec::from_iter(&open)) {
        return failure;
    }
    let name = &task.name;
    let mut failure = Failure::refused(format!("`{name}` cannot be approved as it is"))
        .details(&open)
        .hint(format!(
            "leave a file out with `ftl approve {name} --skip PATH`"
        ));
    if open.iter().any(|finding| finding.level == Level::Hold) {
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

pub(super) fn carried_text(name: &TaskName) -> String {
    format!(
        "Uncommitted work that task {name} builds on\n\n\
         These edits were in the working tree when the task started, and its change\n\
         does not merge without them."
    )
}

pub(super) fn commit_text(task: &Task, gate: &Gate) -> String {
    match holds_credential(task.brief().as_bytes(), gate) {
        true => format!("Task {}", task.name),
        false => defuse(&describe(task)),
    }
}

/// A branch gets pushed, so such a text stays off it.
pub fn holds_credential(text: &[u8], gate: &Gate) -> bool {
    gate.check_message(text)
        .iter()
        .any(|finding| finding.level != Level::Warn)
}

fn is_text(letter: &char) -> bool {
    !letter.is_control() || "\n\t".contains(*letter)
}

/// Indents the lines that `git am` would take for the start of a patch, or of another mail.
pub(super) fn defuse(text: &str) -> String {
    let text: String = text.chars().filter(is_text).collect();
    let indent = |(number, line): (usize, &str)| {
        let starts = ["---", "diff -", "Index: ", "@@ -"];
        let is_start = starts.iter().any(|start| line.starts_with(start))
            || line.starts_with("From ") && line.contains(':');
        format!("{}{line}", if number > 0 && is_start { " " } else { "" })
    };
    text.split_inclusive('\n').enumerate().map(indent).collect()
}

/// The task's text as a commit's subject and body.
fn describe(task: &Task) -> String {
    let verb = if task.agent.is_some() { "" } else { "Run " };
    let text: String = verb
        .chars()
        .chain(task.brief().chars().filter(is_text))
        .collect();
    let first_line = text.lines().next().unwrap_or_default();
    let subject = console::truncate_str(first_line, MAX_SUBJECT_CHARACTERS, "...");
    if subject == text {
        text
    } else {
        format!("{subject}\n\n{text}")
    }
}
