use std::path::PathBuf;

use ftl_core::domain::id::TaskName;
use ftl_core::domain::task::{State, Task};
use ftl_repo::tasks::Stored;

use crate::cli::access::trust::trusted_context;
use crate::flow::context::{Context, Invocation};
use crate::flow::patch::approve::Answers;
use crate::flow::patch::fetched::{self, FetchedBranch, TaskOrBranch, TaskOrBranchName};
use crate::flow::patch::moved::MovedBranch;
use crate::flow::patch::shown;
use crate::flow::{self, Failure, Result};
use crate::ui;

/// Commit a task's patch to its own branch, ftl/NAME
///
/// If you have changed that branch since you approved it, this approves the branch with your
/// changes.
#[derive(clap::Args)]
pub struct Arguments {
    /// A task's name, or an ftl/ branch that you fetched
    name: TaskOrBranchName,
    /// Accept a file that FTL held for your decision, or a binary that it withheld
    #[arg(long, value_name = "PATH")]
    allow: Vec<PathBuf>,
    /// Leave this file or folder out of the patch
    #[arg(long, value_name = "PATH")]
    skip: Vec<PathBuf>,
    /// Add the tests that the tester model wrote to the patch
    #[arg(long)]
    keep_tests: bool,
    /// Choose the hunks to approve, one by one
    #[arg(short, long)]
    patch: bool,
}

pub fn run(invocation: &Invocation, arguments: Arguments) -> Result<()> {
    let Arguments {
        name,
        allow,
        skip,
        keep_tests,
        patch,
    } = arguments;
    let context = trusted_context(invocation)?;
    let mut stored = match fetched::find(&context, &name)? {
        TaskOrBranch::Task(stored) => stored,
        TaskOrBranch::Branch(branch) if keep_tests => {
            return Err(Failure::usage(format!(
                "`{}` is a fetched branch, which has no generated tests to keep",
                branch.label
            )));
        }
        TaskOrBranch::Branch(branch) if patch => {
            return Err(Failure::usage(format!(
                "-p needs a pending task, and `{}` is a fetched branch",
                branch.label
            ))
            .hint("leave whole files out with `--skip PATH`"));
        }
        TaskOrBranch::Branch(branch) => {
            shown::require_unmoved(&context, &branch)?;
            let mut answers =
                flow::patch::approve::answers_among(&context, &branch.changes, &allow, &skip)?;
            answers.allow.extend_from_slice(&branch.already_allowed);
            return approve_fetched(&context, &branch, answers);
        }
    };
    if patch && !super::choose_hunks::choose(&context, &mut stored)? {
        return Ok(());
    }
    if keep_tests {
        flow::advice::keep_tests(&context, &mut stored)?;
    }
    let name = name.name;
    if let Some(moved) = MovedBranch::find_needing_approval(&context, &stored.task)? {
        let answers =
            flow::patch::approve::answers_among(&context, &moved.branch.changes, &allow, &skip)?;
        renew(&context, &mut stored, &moved, answers)?;
        suggest_apply(&name);
        return Ok(());
    }
    let task = &stored.task;
    if matches!(task.state, State::Approved | State::Applied) && allow.is_empty() && skip.is_empty()
    {
        ui::say(format!("{name} is already approved, on {}.", name.branch()));
        return Ok(());
    }
    if task.state == State::Empty && allow.is_empty() && keep_packages(&context, task) {
        return Ok(());
    }
    let answers = flow::patch::approve::answers(&context, task, &allow, &skip)?;
    approve(&context, &mut stored, answers)?;
    // If the user had changed the branch, the follow-up went on top of those changes, which
    // still need their own approval.
    if let Some(moved) = MovedBranch::find_needing_approval(&context, &stored.task)? {
        let renewed = renew(&context, &mut stored, &moved, Answers::default());
        renewed.map_err(|failure| {
            failure.hint("the follow-up is approved; your own changes to the branch are not")
        })?;
    }
    suggest_apply(&name);
    Ok(())
}

pub fn approve(context: &Context, stored: &mut Stored, answers: Answers) -> Result<()> {
    let withheld_before = stored.task.withheld.clone();
    flow::patch::approve::approve(context, stored, answers)?;
    let task = &stored.task;
    ui::say(format!(
        "Approved {}: it is on the branch {}.",
        task.name,
        task.name.branch()
    ));
    for file in task
        .withheld
        .iter()
        .filter(|file| !withheld_before.contains(file))
    {
        ui::detail(format!("without {} [{}]", file.path, file.rule));
    }
    for path in &task.carried {
        ui::detail(format!(
            "with your uncommitted edits to {path}, in a commit beneath it"
        ));
    }
    let tip = context.repo.tree_of(task.approved_tip())?;
    let changed = task.changes.iter().map(|change| &change.path);
    for path in context.repo.redacted_in(tip, changed)? {
        ui::detail(format!(
            "with REDACTED in place of the secret in {path}; `ftl apply` keeps your real value, and `git merge` would not"
        ));
    }
    keep_packages(context, task);
    Ok(())
}

/// Approves the task's branch as the user has changed it.
pub fn renew(
    context: &Context,
    stored: &mut Stored,
    moved: &MovedBranch,
    answers: Answers,
) -> Result<()> {
    let renewed = moved.renew(context, stored, answers)?;
    ui::say(format!("Approved {} as it now is.", moved.branch.label));
    for file in &renewed.withheld {
        ui::detail(format!("without {} [{}]", file.path, file.rule));
    }
    for path in &renewed.as_approved {
        ui::detail(format!(
            "without the changes to {path} since your last approval"
        ));
    }
    if let Some(old) = renewed.squashed {
        ui::detail(format!(
            "as one commit, in place of {old}, which the task keeps"
        ));
    }
    Ok(())
}

/// Keeps the packages that the task installed, for later tasks. Returns whether there were any.
fn keep_packages(context: &Context, task: &Task) -> bool {
    let kept = flow::workspace::environment::packages::keep(context, task);
    let has_any = kept.inspect_err(crate::cli::warn_of).unwrap_or(false);
    if has_any {
        ui::say(
            "The packages that it installed are kept for later agents; `--fresh` starts without them.",
        );
    }
    has_any
}

pub fn approve_fetched(context: &Context, branch: &FetchedBranch, answers: Answers) -> Result<()> {
    let replaced = branch.approve(context, answers)?;
    ui::say(format!(
        "Approved {}: it is on the branch {}.",
        branch.label,
        branch.name.branch()
    ));
    if let Some(old) = replaced {
        ui::detail(format!("as one commit, in place of {old}"));
    }
    suggest_apply(&branch.name);
    Ok(())
}

pub fn suggest_apply(name: &TaskName) {
    ui::hint(format!(
        "bring it into your working tree with `ftl apply {name}`"
    ));
}
