use std::io::Read;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use ftl_core::domain::io_error::IoContext;

use crate::cli::access::trust::trusted_context;
use crate::flow::context::{Invocation, Project};
use crate::flow::patch::apply::{self, ApplyOptions, ApplyOutcome};
use crate::flow::patch::approve::{answers_among, paths};
use crate::flow::patch::fetched::{self, TaskOrBranch, TaskOrBranchName};
use crate::flow::patch::{earlier, shown};
use crate::flow::records::names;
use crate::flow::{Failure, Result};
use crate::ui;

/// How much of a file is searched for the start of a patch.
const SNIFFED_BYTES: u64 = 1 << 20;

/// Merge an approved patch into your working tree
#[derive(clap::Args)]
pub struct Arguments {
    /// An approved task, an ftl/ branch that you fetched, or a patch file
    #[arg(value_name = "NAME|ftl/BRANCH|FILE")]
    source: PathBuf,
    /// Also commit the change; its files must have no uncommitted edits
    #[arg(long)]
    commit: bool,
    /// On a conflict, write markers instead of refusing
    #[arg(long)]
    merge: bool,
    /// Accept a file that FTL held for your decision, or a binary in a patch file or fetched branch
    #[arg(long, value_name = "PATH")]
    allow: Vec<PathBuf>,
    /// Leave out this file or folder, when applying a patch file or a fetched branch
    #[arg(long, value_name = "PATH")]
    skip: Vec<PathBuf>,
}

pub fn run(
    invocation: &Invocation,
    Arguments {
        source,
        commit,
        merge,
        allow,
        skip,
    }: Arguments,
) -> Result<()> {
    let context = trusted_context(invocation)?;
    let how = ApplyOptions { commit, merge };
    let label = source.display().to_string();
    // A file's whole name outranks the start of a task's.
    let is_only_a_start =
        |named: &TaskOrBranchName| !matches!(names::complete(&context, &named.name), Ok(None));
    let named = label
        .parse()
        .ok()
        .filter(|named| !(source.is_file() && is_only_a_start(named)));
    if let Some(named) = &named {
        refuse_ambiguous(&context, named, &source)?;
    }
    let found = named.map(|named| fetched::find(&context, &named));
    let landed = match found {
        Some(Ok(TaskOrBranch::Task(_))) if !skip.is_empty() => {
            return Err(
                Failure::usage("a task's files are skipped when it is approved")
                    .hint(format!("give that flag to `ftl approve {label}`")),
            );
        }
        Some(Ok(TaskOrBranch::Task(mut stored))) => {
            apply::task(&context, &mut stored, &paths(&context, &allow), how)?
        }
        Some(Ok(TaskOrBranch::Branch(branch))) if !branch.objections.is_empty() => {
            return Err(Failure::refused(format!(
                "`{}` is not approved as it stands",
                branch.label
            ))
            .details(&branch.objections)
            .hint(format!("read and apply it with `ftl review {label}`")));
        }
        Some(Ok(TaskOrBranch::Branch(branch))) => {
            shown::require_unmoved(&context, &branch)?;
            let mut answers = answers_among(&context, &branch.changes, &allow, &[])?;
            if !skip.is_empty() {
                let mut changes = earlier::taken_back(&context, &branch)?;
                changes.extend_from_slice(&branch.changes);
                answers.skip = answers_among(&context, &changes, &[], &skip)?.skip;
            }
            answers.allow.extend_from_slice(&branch.already_allowed);
            apply::branch(&context, &branch, answers, how)?
        }
        Some(Err(failure)) if !source.is_file() => return Err(failure),
        _ => apply::patch_file(&context, &source, [&allow, &skip], how)?,
    };
    if landed.applied.is_none() && commit {
        ui::warn("nothing was committed; after an apply without `--commit`, run `ftl undo` first");
    }
    report(&label, landed)
}

/// Refuses a name that belongs to both a file and a branch. If it names one of the user's tasks and
/// the file holds no patch, the task is meant: it may have made that file itself.
fn refuse_ambiguous(project: &Project, named: &TaskOrBranchName, file: &Path) -> Result<()> {
    if !file.is_file() {
        return Ok(());
    }
    let is_ambiguous = match project.repo.task(&named.name)? {
        Some(_) => holds_patch(file)?,
        None => !named.branches(project)?.is_empty(),
    };
    if !is_ambiguous {
        return Ok(());
    }
    let label = file.display().to_string();
    let mut branch = named.name.branch();
    if label == branch {
        branch = named.name.to_string();
    }
    Err(Failure::usage(format!(
        "`{label}` is ambiguous: it names both a file and a branch"
    ))
    .hint(format!(
        "write `./{label}` for the file, or `{branch}` for the branch"
    )))
}

fn holds_patch(file: &Path) -> Result<bool> {
    let mut start = Vec::new();
    std::fs::File::open(file)
        .at(file)?
        .take(SNIFFED_BYTES)
        .read_to_end(&mut start)
        .at(file)?;
    // PowerShell's `>` writes UTF-16, which has a zero byte after each of these letters.
    Ok(start.replace("\0", "").contains_str("diff --git "))
}

/// Says what the apply did. Fails if it left conflict markers.
pub fn report(label: &str, landed: ApplyOutcome) -> Result<()> {
    ui::say(match (&landed.applied, landed.commit) {
        (None, _) => format!("{label} is already applied."),
        (_, Some(commit)) => format!("Applied {label} as commit {:.12}.", commit.to_string()),
        _ => format!("Applied {label} to your working tree. Nothing was staged or committed."),
    });
    for file in &landed.withheld {
        ui::detail(format!("without {} [{}]", file.path, file.rule));
    }
    for path in &landed.edited {
        ui::detail(format!("{path} stays as you have edited it since"));
    }
    for path in &landed.restored {
        ui::detail(format!(
            "{path} had lost what was applied before, and has it again"
        ));
    }
    for path in &landed.taken_back {
        ui::detail(format!(
            "{path} loses what you applied before, which the branch has taken back"
        ));
    }
    for path in &landed.kept {
        ui::detail(format!(
            "{path} keeps what you committed from an earlier branch of this name"
        ));
    }
    for path in &landed.followed {
        ui::detail(format!(
            "{path} changed too: the patch followed a rename there"
        ));
    }
    if landed.conflicts.is_empty() {
        return Ok(());
    }
    Err(Failure::refused("there are conflicts to resolve in")
        .details(landed.conflicts)
        .hint("edit those files, or take it all back with `ftl undo`"))
}
