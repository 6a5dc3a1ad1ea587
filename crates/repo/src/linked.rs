//! Linked worktrees that hold unapproved code.
//!
//! Git runs filters and the file system monitor in the worktree, where a command such as
//! `./scripts/clean.sh` names the agent's version. So these worktrees are read without git, and are
//! checked out with each such command run from the user's own working tree.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use gix::ObjectId;

use ftl_core::domain::change::{Entry, Shape};
use ftl_core::domain::id::CommitId;
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::path::RepoPath;
use ftl_core::trusted::gate::limits::MAX_FILE_BYTES;

use crate::filters::{Driver, Source};
use crate::tree::{Kind, Slot, TreeView};
use crate::{Repo, Result};

/// A linked worktree of the repository.
#[derive(Clone)]
pub struct LinkedWorktree {
    pub folder: PathBuf,
    /// Git's own folder for the worktree. It is removed with the worktree.
    pub git_dir: PathBuf,
}

/// What a worktree has at each path that differs from a tree. None stands for a deletion.
pub type WorktreeChanges = BTreeMap<RepoPath, Option<Entry>>;

impl LinkedWorktree {
    /// Returns the linked worktree that `folder` is in, of whichever repository.
    pub fn around(folder: &Path) -> Option<Self> {
        let folder = folder.canonicalize().ok()?;
        let folder = folder.ancestors().find(|top| top.join(".git").exists())?;
        let pointer = fs::read(folder.join(".git")).ok()?;
        let git_dir = OsStr::from_bytes(pointer.strip_prefix(b"gitdir: ")?.trim_end());
        Some(Self {
            git_dir: folder.join(git_dir).canonicalize().ok()?,
            folder: folder.into(),
        })
    }
}

impl Repo {
    /// Adds a linked worktree at `folder`, detached at a commit that nobody has approved.
    pub fn add_unapproved_worktree(&self, folder: &Path, commit: CommitId) -> Result<()> {
        const FROM_ROOT: &str = r#"unset GIT_DIR GIT_WORK_TREE; cd "$FTL_PROJECT_ROOT" || exit;"#;
        let config = self.objects.config_snapshot();
        let mut settings = vec!["core.fsmonitor=false".to_owned()];
        for (name, driver) in self.drivers() {
            for role in ["smudge", "clean", "process"] {
                let key = format!("filter.{name}.{role}");
                let command = config.string(&*key).filter(|command| !command.is_empty());
                if let Some(command) = command.filter(|_| driver != Driver::LargeFiles) {
                    settings.push(format!("{key}={FROM_ROOT} {command}"));
                }
            }
        }
        self.git
            .call_with("worktree", &settings)
            .env("FTL_PROJECT_ROOT", self.root())
            .args(["add", "--quiet", "--"])
            .args([folder.as_os_str(), commit.to_string().as_ref()])
            .run()
            .map(drop)
    }

    /// Lists the linked worktrees whose folders still exist, without starting git.
    pub fn linked_worktrees(&self) -> Vec<LinkedWorktree> {
        let read = |entry: fs::DirEntry| {
            let git_dir = entry.path().canonicalize().ok()?;
            let pointer = fs::read(git_dir.join("gitdir")).ok()?;
            let dot_git = git_dir.join(OsStr::from_bytes(pointer.trim_end()));
            LinkedWorktree::around(dot_git.parent()?).filter(|found| found.git_dir == git_dir)
        };
        let entries = fs::read_dir(self.common_dir.join("worktrees"));
        entries
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(read)
            .collect()
    }

    /// Returns the commit that is checked out in one of this repository's worktrees.
    pub fn head_of(&self, worktree: &LinkedWorktree) -> Result<Option<CommitId>> {
        let name = worktree.git_dir.file_name().unwrap_or_default();
        self.resolve(&format!("worktrees/{}/HEAD", name.to_string_lossy()))
    }

    /// Compares the files in `folder` with `tree`, under the attributes of `snapshot`.
    ///
    /// A file of `tree` whose inode has not changed since the second `since` is not read. Nor is a
    /// new file or folder that `wants` refuses, which is returned as unread.
    pub fn changes_in_folder(
        &self,
        folder: &Path,
        [snapshot, tree]: [ObjectId; 2],
        since: i64,
        wants: &dyn Fn(&RepoPath, Shape) -> bool,
    ) -> Result<WorktreeChanges> {
        let view = self.view(tree);
        let mut changes = WorktreeChanges::new();
        let mut to_read = Vec::new();
        // Moving a folder leaves the times of its files as they were.
        let mut waiting = vec![(RepoPath::root(), false)];
        while let Some((parent, may_have_moved)) = waiting.pop() {
            let place = folder.join(parent.as_path());
            let mut missing = (*view.folder(&parent)?).clone();
            for entry in fs::read_dir(&place).at(&place)? {
                let entry = entry.at(&place)?;
                let path = parent.join(entry.file_name().as_bytes())?;
                let found = entry.metadata().at(&entry.path())?;
                let slot = missing.remove(path.name().as_bstr());
                if path.name() == b".git" || slot.is_some_and(|slot| slot.kind == Kind::Commit) {
                    continue;
                }
                if let Some(slot) = slot.filter(|slot| slot.is_folder() != found.is_dir()) {
                    self.note_deleted(&path, slot, &mut changes)?;
                }
                let is_new = slot.is_none_or(|slot| slot.is_folder() != found.is_dir());
                let is_touched = may_have_moved || found.ctime() >= since;
                let shape = if found.is_dir() {
                    Shape::Folder
                } else {
                    Shape::File { size: found.len() }
                };
                if is_new && !wants(&path, shape) {
                    changes.insert(path, Some(Entry::Unread(shape)));
                } else if found.is_dir() {
                    waiting.push((path, is_touched));
                } else if is_new || is_touched {
                    to_read.push((path, found));
                }
            }
            for (name, slot) in missing {
                self.note_deleted(&parent.join(name)?, slot, &mut changes)?;
            }
        }
        self.compare_files(folder, snapshot, &view, to_read, &mut changes)?;
        Ok(changes)
    }

    fn note_deleted(
        &self,
        path: &RepoPath,
        slot: Slot,
        changes: &mut WorktreeChanges,
    ) -> Result<()> {
        let mut note = |path: &RepoPath, slot: Slot| {
            if !slot.is_folder() && slot.kind != Kind::Commit {
                changes.insert(path.clone(), None);
            }
            Ok(true)
        };
        note(path, slot)?;
        if slot.is_folder() {
            self.walk(slot.id, path, &mut note)?;
        }
        Ok(())
    }

    /// Reads `files`, and adds to `changes` those that differ from `tree`.
    fn compare_files(
        &self,
        folder: &Path,
        snapshot: ObjectId,
        tree: &TreeView,
        files: Vec<(RepoPath, Metadata)>,
        changes: &mut WorktreeChanges,
    ) -> Result<()> {
        let paths = files.iter().map(|(path, _)| path);
        let mut filters = self.filters(&self.view(snapshot), paths, Source::IdMapping)?;
        let trusts_modes = self.setting_is_on("core.fileMode", true);
        for (path, found) in files {
            let place = folder.join(path.as_path());
            let slot = tree.get(&path)?.filter(|slot| !slot.is_folder());
            let entry = if found.is_symlink() {
                let target = fs::read_link(&place).at(&place)?.into_os_string();
                let target = target.into_vec().into();
                Entry::Link { target }
            } else if !found.is_file() {
                // Git ignores sockets and pipes too.
                continue;
            } else if found.len() > MAX_FILE_BYTES {
                Entry::Unread(Shape::File { size: found.len() })
            } else {
                let executable = if trusts_modes {
                    found.permissions().mode() & 0o100 != 0
                } else {
                    slot.is_some_and(|slot| slot.kind == Kind::BlobExecutable)
                };
                let content = fs::read(&place).at(&place)?.into();
                Entry::File {
                    content,
                    executable,
                }
            };
            let is_same = match slot {
                None => false,
                Some(slot) => {
                    self.stored_entry_up_to(slot, MAX_FILE_BYTES)? == entry
                        || filters.load(&path, slot)? == entry
                }
            };
            if !is_same {
                changes.insert(path, Some(entry));
            }
        }
        Ok(())
    }
}
