//! FTL's refs: snapshots, task records and approved branches.
//!
//! A record is a commit whose tree holds `task.json` and whose parents are the commits that it
//! names. Its message repeats the task's heading. Saving a record moves its ref in one step, and
//! only if no other process has moved it, so a record is never half-written.

use std::collections::BTreeSet;

use bstr::ByteSlice;
use jiff::Timestamp;

use ftl_core::domain::id::{CommitId, TaskName, Token};
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::{Heading, RecordError, State, Task, TaskRecord};

use crate::git::{Git, parse_id, unexpected_output};
use crate::tree::{Edits, Kind, Slot};
use crate::{Repo, RepoError, Result};

const SNAPSHOTS: &str = "refs/ftl/snapshots/";
const TASKS: &str = "refs/ftl/tasks/";
const BRANCHES: &str = "refs/heads/ftl/";
const RECORD: &str = "task.json";
const SNAPSHOT_FORMAT: u32 = 1;
const SNAPSHOT_ID_LENGTH: usize = 8;

/// A task, and the record that it was read from.
#[derive(Clone)]
pub struct Stored {
    pub task: Task,
    record: CommitId,
}

/// A task in a list: its heading where that is enough, and otherwise its whole record.
pub enum Listed {
    Heading(Heading),
    Whole(Box<Stored>),
}

/// A snapshot that a ref under `refs/ftl/snapshots/` keeps.
pub struct Snapshot {
    pub id: String,
    pub commit: CommitId,
    pub created: Timestamp,
}

struct Ref {
    /// The ref's name, without the prefix that it was listed by.
    name: String,
    commit: CommitId,
    /// The output of the `extra` format given to `list_refs_with`.
    extra: String,
}

/// The refs that git could read, and the full names of those that it could not.
struct Refs {
    readable: Vec<Ref>,
    broken: Vec<String>,
}

pub fn snapshot_id(task: &Token) -> &str {
    &task.as_str()[..SNAPSHOT_ID_LENGTH]
}

fn list_refs(git: &Git, prefixes: &[&str], pattern_end: &str) -> Result<Vec<Ref>> {
    Ok(list_refs_with(git, prefixes, pattern_end, "")?.readable)
}

/// Lists the refs under `prefixes`. `extra` is a further `for-each-ref` format to print for each.
/// Most formats make git read every commit, which is slower.
fn list_refs_with(git: &Git, prefixes: &[&str], pattern_end: &str, extra: &str) -> Result<Refs> {
    let output = git
        .call("for-each-ref")
        .args([format!(
            "--format=%(objectname) %(refname:lstrip=3) {extra}%00"
        )])
        .args(prefixes.iter().map(|start| format!("{start}{pattern_end}")))
        .run_accepting(&[0])?;
    let parse = |line: &[u8]| {
        let [id, name, extra] = line.splitn_str(3, " ").collect::<Vec<_>>()[..] else {
            return Err(unexpected_output(line));
        };
        Ok(Ref {
            name: name.to_str_lossy().into(),
            commit: CommitId(parse_id(id)?),
            extra: extra.to_str_lossy().into(),
        })
    };
    let refs = output
        .stdout
        .split_str("\0\n")
        .filter(|one| !one.is_empty());
    // Git only warns of a ref that it cannot read, in the user's language.
    let warnings = output.stderr.to_str_lossy();
    let is_listed = |word: &&str| prefixes.iter().any(|start| word.starts_with(start));
    Ok(Refs {
        readable: refs.map(parse).collect::<Result<_>>()?,
        broken: warnings
            .split_whitespace()
            .filter(is_listed)
            .map(String::from)
            .collect(),
    })
}

/// The snapshots of the repository whose git folder is `git_dir`, oldest first.
pub fn snapshots_in(git_dir: &std::path::Path) -> Result<Vec<Snapshot>> {
    let git = Git::new(git_dir.into(), git_dir.into());
    let parse = |found: Ref| {
        Some(Snapshot {
            created: found.extra.rsplit(' ').next()?.parse().ok()?,
            id: found.name,
            commit: found.commit,
        })
    };
    let with_subjects =
        |id: &str| Ok(list_refs_with(&git, &[SNAPSHOTS], id, "%(subject)")?.readable);
    // One commit that is missing or damaged makes git list none.
    let refs = with_subjects("").or_else(|_: RepoError| {
        let refs = list_refs(&git, &[SNAPSHOTS], "")?.into_iter();
        Result::<_>::Ok(
            refs.flat_map(|found| with_subjects(&found.name).unwrap_or_default())
                .collect(),
        )
    })?;
    let mut snapshots: Vec<_> = refs.into_iter().filter_map(parse).collect();
    snapshots.sort_by_key(|snapshot| snapshot.created);
    Ok(snapshots)
}

impl Repo {
    /// Commits a snapshot's tree. The commit has no parent, so a bundle of it carries no history.
    pub fn commit_snapshot(&self, tree: gix::ObjectId, created: Timestamp) -> Result<CommitId> {
        let message = format!("FTL snapshot of {created}\n\nFTL-Format: {SNAPSHOT_FORMAT}");
        self.commit_internally(tree, &[], &message)
    }

    /// Returns the names that a task or an `ftl/*` branch already has. They are in lower case,
    /// because a case-insensitive disk would store two spellings as one ref.
    pub fn taken_names(&self) -> Result<BTreeSet<String>> {
        let refs = list_refs(&self.git, &[TASKS, BRANCHES], "")?;
        let first_part = |found: &Ref| found.name.split('/').next().map(str::to_lowercase);
        Ok(refs.iter().filter_map(first_part).collect())
    }

    /// Records a new task and its snapshot, unless the name is taken.
    pub fn create_task(&self, task: Task) -> Result<Stored> {
        let record = self.write_record(&task)?;
        let name = &task.name;
        let id = snapshot_id(&task.id);
        // On a full disk git can stop between two refs, so the record comes last.
        let created = self.update_refs(format!(
            "create {SNAPSHOTS}{id} {}\ncreate {TASKS}{name} {record}\n",
            task.snapshot
        ));
        match created {
            Err(_) if self.task(name)?.is_some() => Err(RepoError::Raced(name.to_string())),
            other => other.map(|()| Stored { task, record }),
        }
    }

    /// Returns the names of all tasks.
    pub fn task_names(&self) -> Result<Vec<TaskName>> {
        let refs = list_refs(&self.git, &[TASKS], "")?.into_iter();
        Ok(refs
            .filter_map(|found| found.name.try_into().ok())
            .collect())
    }

    /// Saves a task that has a new snapshot, and moves the snapshot's ref with it.
    pub fn save_task_and_snapshot(&self, stored: &mut Stored) -> Result<()> {
        let id = snapshot_id(&stored.task.id);
        let command = format!("update {SNAPSHOTS}{id} {}\n", stored.task.snapshot);
        self.save_with(stored, command)
    }

    pub fn save_task(&self, stored: &mut Stored) -> Result<()> {
        self.save_with(stored, String::new())
    }

    /// Saves the task and moves its branch from `old`, which is none for a new branch.
    pub fn save_task_moving_branch(
        &self,
        stored: &mut Stored,
        old: Option<CommitId>,
        tip: CommitId,
    ) -> Result<()> {
        let name = &stored.task.name;
        let command = match old {
            Some(old) => format!("update {BRANCHES}{name} {tip} {old}\n"),
            None => format!("create {BRANCHES}{name} {tip}\n"),
        };
        match self.save_with(stored, command) {
            Err(_) if self.resolve("refs/heads/ftl")?.is_some() => Err(RepoError::BranchInTheWay),
            other => other,
        }
    }

    pub fn is_checked_out(&self, branch: &str) -> Result<bool> {
        let call = self
            .git
            .call("for-each-ref")
            .args(["--format=%(worktreepath)"]);
        Ok(!call
            .args([format!("refs/heads/{branch}")])
            .run()?
            .trim()
            .is_empty())
    }

    /// Saves the task, and runs `branch_command` in the same `update-ref` transaction.
    fn save_with(&self, stored: &mut Stored, branch_command: String) -> Result<()> {
        let name = &stored.task.name;
        let old = stored.record;
        let record = self.write_record(&stored.task)?;
        if let Err(error) = self.update_refs(format!(
            "{branch_command}update {TASKS}{name} {record} {old}\n"
        )) {
            let has_moved = self.task(name)?.is_none_or(|now| now.record != old);
            return Err(if has_moved {
                RepoError::Raced(name.to_string())
            } else {
                error
            });
        }
        stored.record = record;
        Ok(())
    }

    pub fn task(&self, name: &TaskName) -> Result<Option<Stored>> {
        let refs = list_refs_with(&self.git, &[TASKS], name.as_str(), "")?;
        if refs.broken.contains(&format!("{TASKS}{name}")) {
            return Err(self.broken_record(name.as_str()));
        }
        let found = refs
            .readable
            .iter()
            .find(|found| found.name == name.as_str());
        found.map(|found| self.read_record(found)).transpose()
    }

    /// Returns the error for a damaged ref. It names the file to delete, because git cannot delete
    /// a ref that it cannot read.
    fn broken_record(&self, name: &str) -> RepoError {
        let name = name.strip_prefix(TASKS).unwrap_or(name);
        let file = self.common_dir.join(TASKS).join(name);
        RepoError::Record {
            name: name.into(),
            cause: format!("its ref is damaged; delete {} to drop it", file.display()),
        }
    }

    /// Returns every task. A record that cannot be read gives an error in its place, and hides no
    /// other.
    pub fn tasks(&self) -> Result<Vec<Result<Stored>>> {
        let refs = list_refs_with(&self.git, &[TASKS], "", "")?;
        let broken = refs.broken.iter().map(|name| Err(self.broken_record(name)));
        let records = refs.readable.iter().map(|found| self.read_record(found));
        Ok(records.chain(broken).collect())
    }

    /// Like `tasks`, but returns only the heading of a task that is neither running nor approved,
    /// which takes a third of the reading. The caller may have to update the others, so they come
    /// whole.
    pub fn headings(&self) -> Result<Vec<Result<Listed>>> {
        let read = |found: &Ref| match Heading::parse(&found.extra) {
            Some(heading)
                if heading.name.as_str() == found.name
                    && !matches!(heading.state, State::Running | State::Approved) =>
            {
                Ok(Listed::Heading(heading))
            }
            _ => Ok(Listed::Whole(self.read_record(found)?.into())),
        };
        // One commit that is missing or damaged makes git list none.
        let refs = list_refs_with(&self.git, &[TASKS], "", "%(body)")
            .or_else(|_| list_refs_with(&self.git, &[TASKS], "", ""))?;
        let broken = refs.broken.iter().map(|name| Err(self.broken_record(name)));
        Ok(refs.readable.iter().map(read).chain(broken).collect())
    }

    pub fn branch_tip(&self, name: &TaskName) -> Result<Option<CommitId>> {
        Ok(self.find_ref(BRANCHES, name)?.map(|found| found.commit))
    }

    fn find_ref(&self, prefix: &str, name: &TaskName) -> Result<Option<Ref>> {
        let refs = list_refs(&self.git, &[prefix], name.as_str())?;
        Ok(refs.into_iter().find(|found| found.name == name.as_str()))
    }

    /// Returns the names of the `ftl/*` branches, without `ftl/`.
    pub fn branch_names(&self) -> Result<BTreeSet<String>> {
        let refs = list_refs(&self.git, &[BRANCHES], "")?;
        Ok(refs.into_iter().map(|found| found.name).collect())
    }

    /// Returns the refs under `prefix`, by their full names. `prefix` must have three parts, as
    /// `refs/ftl/tasks/` does.
    pub(super) fn refs_below(&self, prefix: &str) -> Result<Vec<(String, CommitId)>> {
        let refs = list_refs(&self.git, &[prefix], "")?.into_iter();
        Ok(refs
            .map(|found| (format!("{prefix}{}", found.name), found.commit))
            .collect())
    }

    /// Whether nothing has changed the task since it was read.
    pub fn is_current(&self, stored: &Stored) -> Result<bool> {
        let found = self.find_ref(TASKS, &stored.task.name)?;
        Ok(found.is_some_and(|found| found.commit == stored.record))
    }

    /// Returns when the record was last saved, in seconds since 1970.
    pub fn last_saved(&self, stored: &Stored) -> Result<i64> {
        let bytes = self.read_object(stored.record.0, "commit")?;
        let fields = gix::objs::CommitRefIter::from_bytes(&bytes, stored.record.0.kind());
        Ok(fields.committer()?.seconds())
    }

    /// Deletes a task's record and its snapshot, unless the record has changed.
    pub fn delete_task(&self, Stored { task, record }: &Stored) -> Result<()> {
        let name = &task.name;
        let id = snapshot_id(&task.id);
        self.update_refs(format!(
            "delete {TASKS}{name} {record}\ndelete {SNAPSHOTS}{id}\n"
        ))
    }

    pub fn delete_snapshot(&self, id: &str) -> Result<()> {
        self.update_refs(format!("delete {SNAPSHOTS}{id}\n"))
    }

    fn write_record(&self, task: &Task) -> Result<CommitId> {
        let record = TaskRecord::from(task.clone());
        let json = serde_json::to_vec_pretty(&record).map_err(std::io::Error::other)?;
        let kind = Kind::Blob;
        let id = self.write_blob(&json)?;
        let edits = Edits::from([(RepoPath::new(RECORD)?, Some(Slot { kind, id }))]);
        let heading = serde_json::to_string(&Heading::of(task)).map_err(std::io::Error::other)?;
        let message = format!("FTL task {}: {}\n\n{heading}", task.name, task.state);
        self.commit_internally(
            self.edit(self.empty_tree(), &edits)?,
            &task.commits(),
            &message,
        )
    }

    fn read_record(&self, found: &Ref) -> Result<Stored> {
        let unreadable = |cause: &dyn ToString| RepoError::Record {
            name: found.name.clone(),
            cause: cause.to_string(),
        };
        let damaged = |cause: &dyn ToString| {
            let cause = cause.to_string();
            let name = &found.name;
            unreadable(&format!(
                "{cause}; `git update-ref -d {TASKS}{name}` drops it"
            ))
        };
        let read = || self.stored_file(self.tree_of(found.commit)?, &RepoPath::new(RECORD)?);
        let json = read().map_err(|error| damaged(&error))?;
        let json = json.ok_or_else(|| damaged(&"it has no task.json"))?;
        let task = match TaskRecord::parse(&json) {
            Ok(record) => Task::from(record),
            Err(error @ RecordError::Newer(_)) => return Err(unreadable(&error)),
            Err(error @ RecordError::Damaged(_)) => return Err(damaged(&error)),
        };
        if task.name.as_str() != found.name {
            return Err(damaged(&"it describes another task"));
        }
        let record = found.commit;
        Ok(Stored { task, record })
    }
}
