//! Puts the user's own edits into a task's patch.

use std::path::Path;
use std::sync::Arc;

use gix::ObjectId;

use ftl_core::domain::change::{Change, Entry, Shape};
use ftl_core::domain::event::{Event, Reporter};
use ftl_core::domain::id::CommitId;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::Task;
use ftl_core::domain::verdict::Finding;
use ftl_core::trusted::gate::{Gate, GateContext};
use ftl_repo::Repo;
use ftl_repo::tasks::Stored;

use super::Edit;
use super::editor::Copies;
use super::revision::{Proposal, Revision, result_of, test_again};
use crate::flow::access::audit::{self, AuditEvent};
use crate::flow::context::Context;
use crate::flow::patch::worktree_edits::TaskWorktree;
use crate::flow::task::start_new_patch;
use crate::flow::{Failure, Result};

/// The request of a round that an edit has started.
const PROMPT: &str = "Edit by hand";
/// The message of a commit that holds a folder's files, with the user's edits.
const EDITED_FILES: &str = "FTL: files edited by hand";
const MAX_NAMED_FILES: usize = 10;

/// What became of some edits.
struct Taken {
    /// Whether the task has changed.
    is_change: bool,
    /// Whether the gate withheld none of them.
    is_whole: bool,
    /// A commit of the files that were edited, with the edits.
    edited: CommitId,
}

/// Sets these paths on top of the task's result, and gates, saves and tests the task. None deletes
/// a path. An approved task gets a new round.
///
/// This fails, and changes nothing, if the record has changed since `stored` was read. If the edits
/// come from [`edit_in_editor`](super::edit_in_editor), its copies are removed once they are safe.
pub fn replace_patch(
    context: &Context,
    stored: &mut Stored,
    edits: Vec<(RepoPath, Option<Entry>)>,
    reporter: Arc<dyn Reporter>,
) -> Result<()> {
    let copies = Copies::holding(context, &stored.task, &edits);
    let base = stored.task.commit.unwrap_or(stored.task.snapshot);
    take_and_test(context, stored, base, &edits, copies, reporter).map(drop)
}

/// Makes the task's earlier `commit`, which had these `findings`, its result again, and gates, saves
/// and tests the task. Git has those files already, so nothing in them is masked.
pub fn restore_patch(
    context: &Context,
    stored: &mut Stored,
    commit: CommitId,
    findings: Vec<Finding>,
    reporter: Arc<dyn Reporter>,
) -> Result<()> {
    let repo = &context.repo;
    let env_files = repo.env_files(&repo.survey()?)?;
    let revision = Revision::start(context, stored, &env_files, &*reporter)?;
    let tree = repo.tree_of(commit)?;
    let changed = repo.diff(result_of(repo, &stored.task)?, tree)?;
    let proposal = Proposal {
        task: stored.task.clone(),
        tree,
        edited: changed.into_iter().map(|file| file.path).collect(),
        unstored: Vec::new(),
        earlier_findings: findings,
    };
    revision.save(stored, proposal)?;
    audit::record(context, AuditEvent::Edited, &stored.task)?;
    test_again(context, stored, reporter)
}

/// Takes the edits in `folder`, which is a worktree of the task or holds copies that an earlier
/// edit has left. Whatever the task has gained since is merged with them. Returns whether the task
/// has changed.
pub fn take_edits_from(
    context: &Context,
    stored: &mut Stored,
    folder: &Path,
    reporter: Arc<dyn Reporter>,
) -> Result<bool> {
    if let Some(copies) = Copies::in_folder(context, &stored.task, folder) {
        let edits = copies.edits(context, &stored.task)?;
        return take_and_test(
            context,
            stored,
            copies.base(),
            &edits,
            Some(copies),
            reporter,
        );
    }
    let worktree = TaskWorktree::open(context, &stored.task, folder)?;
    let found = worktree.edits(context, &stored.task)?;
    if !found.unwanted.is_empty() {
        let named = found.unwanted.iter().take(MAX_NAMED_FILES);
        let mut names = Vec::from_iter(named.map(RepoPath::to_string));
        let more = found.unwanted.len() - names.len();
        names.extend((more > 0).then(|| format!("{more} more")));
        reporter.report(Event::Notice(format!(
            "these stay in the worktree, since git ignores them or the gate withholds them: {}",
            names.join(", ")
        )));
    }
    let taken = take(context, stored, found.base, &found.edits, &*reporter)?;
    worktree.mark_taken(found, taken.edited)?;
    if taken.is_change {
        test_again(context, stored, reporter)?;
    }
    Ok(taken.is_change)
}

/// Takes edits that may have been made in `copies`, which stay unless the patch has all of them.
fn take_and_test(
    context: &Context,
    stored: &mut Stored,
    base: CommitId,
    edits: &[Edit],
    copies: Option<Copies>,
    reporter: Arc<dyn Reporter>,
) -> Result<bool> {
    let taken = match (take(context, stored, base, edits, &*reporter), copies) {
        (Err(failure), Some(copies)) => return Err(copies.mention_in(failure, &stored.task)),
        (Ok(taken), Some(copies)) => {
            if taken.is_whole {
                copies.remove();
            } else {
                let notice = format!("your edits stay in {}", copies.folder().display());
                reporter.report(Event::Notice(notice));
            }
            taken
        }
        (taken, None) => taken?,
    };
    if taken.is_change {
        test_again(context, stored, reporter)?;
    }
    Ok(taken.is_change)
}

/// Gates and saves `edits`, which were made to the files of `base`.
fn take(
    context: &Context,
    stored: &mut Stored,
    base: CommitId,
    edits: &[Edit],
    reporter: &dyn Reporter,
) -> Result<Taken> {
    let repo = &context.repo;
    let env_files = repo.env_files(&repo.survey()?)?;
    let revision = Revision::start(context, stored, &env_files, reporter)?;
    let mut task = stored.task.clone();
    start_new_patch(context, &mut task)?;
    if task.prompt.is_empty() && stored.task.approval.is_some() {
        task.prompt = PROMPT.into();
    }
    let snapshot = repo.tree_of(task.snapshot)?;
    let result = result_of(repo, &task)?;
    let base_tree = repo.tree_of(base)?;

    let (storable, unstored) = split_off_unwanted(repo, &task, &revision.gate_context, edits)?;
    let known = &revision.gate_context.known;
    let screened = repo.tree_with_edits(snapshot, base_tree, &storable, known)?;
    if !screened.left_out.is_empty() {
        return Err(Failure::refused(
            "nothing was changed, since these files hold a secret that FTL cannot mask",
        )
        .details(screened.left_out.iter().map(|file| &file.path))
        .hint("take the secret out, and make that change in your own files instead"));
    }
    for file in &screened.masked {
        reporter.report(Event::Warning(format!(
            "your edit of {} has a secret, or text that looks like one; it is stored with a mask \
             in its place, which blocks approval until that line is changed",
            file.path
        )));
    }
    let tree = merge(repo, &mut task, [base_tree, screened.tree, result])?;
    if tree == result && unstored.is_empty() {
        // The task has these edits already, but later ones in the same folder are made to them.
        let mut edited = base;
        if screened.tree != base_tree {
            edited = repo.commit_internally(screened.tree, &[], EDITED_FILES)?;
            stored.task.replaced.push(edited);
            repo.save_task(stored)?;
        }
        return Ok(Taken {
            is_change: false,
            is_whole: true,
            edited,
        });
    }

    // Later edits in the same folder are merged from these files, so the record must keep them.
    let own_commit = (screened.tree != tree)
        .then(|| repo.commit_internally(screened.tree, &[], EDITED_FILES))
        .transpose()?;
    task.replaced.extend(own_commit);
    let changed = repo.diff(result, tree)?.into_iter().map(|file| file.path);
    let edited = changed.chain(edits.iter().map(|(path, _)| path.clone()));
    let proposal = Proposal {
        task,
        tree,
        edited: edited.collect(),
        unstored,
        earlier_findings: Vec::new(),
    };
    let withheld = revision.save(stored, proposal)?;
    audit::record(context, AuditEvent::Edited, &stored.task)?;
    for file in &withheld {
        reporter.report(Event::Warning(format!(
            "the gate withholds {} [{}], so the patch lacks it",
            file.path, file.rule
        )));
    }
    Ok(Taken {
        is_change: true,
        is_whole: withheld.is_empty(),
        edited: own_commit
            .or(stored.task.commit)
            .unwrap_or(stored.task.snapshot),
    })
}

/// Separates the edits that the gate may keep from those that it withholds by their path or size.
/// The latter lose their content, since a file such as `.env` must never be stored.
fn split_off_unwanted(
    repo: &Repo,
    task: &Task,
    gate_context: &GateContext,
    edits: &[Edit],
) -> Result<(Vec<Edit>, Vec<Change>)> {
    let base = repo.base(repo.tree_of(task.snapshot)?, &task.left_out)?;
    let gate = Gate::new(&base, gate_context)?;
    let mut storable = Vec::new();
    let mut unstored = Vec::new();
    for (path, entry) in edits {
        let unread = match entry {
            Some(Entry::File { content, .. }) => {
                let shape = Shape::File {
                    size: content.len() as u64,
                };
                (!gate.wants(path, shape)?).then_some(Entry::Unread(shape))
            }
            None | Some(Entry::Link { .. }) => None,
            Some(other) => Some(other.clone()),
        };
        match unread {
            None => storable.push((path.clone(), entry.clone())),
            new => unstored.push(Change {
                path: path.clone(),
                old: base.load(&[path])?.remove(0),
                new,
            }),
        }
    }
    Ok((storable, unstored))
}

/// Returns the task's `result` with the change from `base` to `edited`. Conflicts get markers, and
/// are added to the task's list.
fn merge(repo: &Repo, task: &mut Task, [base, edited, result]: [ObjectId; 3]) -> Result<ObjectId> {
    if base == result {
        return Ok(edited);
    }
    let aligner = repo.aligner()?;
    let sides = [
        aligner.align(base)?,
        aligner.align(edited)?,
        aligner.align(result)?,
    ];
    let merged = repo.merge_marked(sides, &task.name)?;
    task.unresolved.extend(merged.conflicts);
    let changed = repo.diff(sides[2], merged.tree)?.into_iter();
    Ok(repo.edit(result, &changed.map(|file| (file.path, file.new)).collect())?)
}
