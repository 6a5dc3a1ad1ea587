//! Turns what the user sees into a git tree, without touching their index.
//!
//! A snapshot is HEAD's tree with the dirty paths replaced. It takes two steps, because the env
//! files that `survey` finds say which values `capture` has to mask or keep out.

mod env_files;
pub(super) mod masks;
mod search;
mod uncommitted;

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;

use gix::ObjectId;

use ftl_core::domain::change::Entry;
use ftl_core::domain::id::CommitId;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::secret_file::is_env_file;
use ftl_core::domain::task::{LeftOut, Omission};
use ftl_core::domain::thread::joined;
use ftl_core::trusted::known::{Guess, KnownSecrets};

use self::uncommitted::{Admitted, Uncommitted};
use crate::ignore::IgnoreRules;
use crate::status::{Dirt, Status, Unwatched, status, unwatched};
use crate::submodules::{Submodule, Submodules};
use crate::tree::{Edits, Kind};
use crate::{Repo, RepoError, Result, is_absent};

pub use self::masks::{Aligner, Masked};

pub const MAX_UNTRACKED_BYTES: u64 = 10 << 20;

pub struct Survey<'r> {
    status: Status,
    ftlignore: IgnoreRules<'r>,
    committed: Committed,
    pub(super) submodules: Vec<Submodule<'r>>,
}

/// What needs attention in HEAD's own tree.
#[derive(Default)]
struct Committed {
    ftlignored: Vec<RepoPath>,
    env_files: Vec<RepoPath>,
    submodules: Vec<RepoPath>,
    hidden_submodules: Vec<RepoPath>,
}

/// A tree that a sandbox may see, and how it differs from what the user has.
#[derive(Clone)]
pub struct Captured {
    pub tree: ObjectId,
    pub head: Option<CommitId>,
    pub left_out: Vec<LeftOut>,
    pub masked: Vec<Masked>,
    /// Those that are not checked out.
    pub submodules: Vec<RepoPath>,
}

impl Captured {
    pub(super) fn of_tree(tree: ObjectId) -> Self {
        Self {
            tree,
            head: None,
            left_out: Vec::new(),
            masked: Vec::new(),
            submodules: Vec::new(),
        }
    }
}

/// What to keep out besides what the repository's own rules say.
pub struct Screen<'a> {
    pub known: &'a KnownSecrets,
    /// A tree already found free of those secrets, so that only what differs from it is read.
    pub clean_tree: Option<ObjectId>,
    /// `$FTL_HOME`, where the repository contains it.
    pub ftl_home: Option<RepoPath>,
}

/// Who a tree of the user's files is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reader {
    Sandbox,
    /// A merge on the host, which may have whatever git stores, an encrypted file too.
    Merge,
}

impl Screen<'_> {
    pub(super) fn is_ftls_own(&self, path: &RepoPath) -> bool {
        self.ftl_home.iter().any(|home| path.is_within(home))
    }
}

impl Repo {
    pub fn survey(&self) -> Result<Survey<'_>> {
        self.survey_under(self.ftlignore(None))
    }

    pub(super) fn survey_under<'r>(&self, ftlignore: IgnoreRules<'r>) -> Result<Survey<'r>> {
        let git = &self.git;
        let lists_untracked = !self.is_for_dotfiles();
        let (status, unwatched, committed) = std::thread::scope(|scope| {
            let status = scope.spawn(|| status(git, lists_untracked));
            let unwatched = scope.spawn(|| unwatched(git));
            let committed = self
                .tree_of(self.head)
                .and_then(|tree| self.inspect(tree, &ftlignore));
            (joined(status), joined(unwatched), committed)
        });
        let mut status = status?;
        let committed = if status.head == self.head {
            committed?
        } else {
            self.inspect(self.tree_of(status.head)?, &ftlignore)?
        };
        self.look_at(unwatched?, &mut status)?;

        let is_gitlink =
            |dirt: &Dirt| matches!(dirt, Dirt::Staged(slot) if slot.kind == Kind::Commit);
        let gitlinks: BTreeSet<_> = committed
            .submodules
            .iter()
            .chain(status.dirty.keys())
            .filter(|path| status.dirty.get(path).is_none_or(is_gitlink))
            .cloned()
            .collect();
        Ok(Survey {
            submodules: self.survey_submodules(gitlinks, &ftlignore)?,
            status,
            ftlignore,
            committed,
        })
    }

    /// Whether the working tree is the user's home, of which git is told to see only what it tracks.
    fn is_for_dotfiles(&self) -> bool {
        let setting = self
            .objects
            .config_snapshot()
            .string("status.showUntrackedFiles");
        let home = || std::env::home_dir()?.canonicalize().ok();
        (setting.is_some_and(|value| value == "no")
            || !self.setting_is_on("status.showUntrackedFiles", true))
            && home().is_some_and(|home| home.starts_with(self.root()))
    }

    /// Takes each file that git does not watch for an edited one.
    fn look_at(&self, unwatched: Vec<Unwatched>, status: &mut Status) -> Result<()> {
        let head = self.view(self.tree_of(status.head)?);
        let trusts_modes = self.setting_is_on("core.fileMode", true);
        let has_links = self.setting_is_on("core.symlinks", true);
        for Unwatched {
            path,
            may_be_absent,
        } in unwatched
        {
            let found = fs::symlink_metadata(self.on_disk(&path)).ok();
            if found.is_none() && may_be_absent {
                continue;
            }
            let tracked = match status.dirty.get(&path) {
                Some(Dirt::Staged(slot)) => Some(slot.kind),
                Some(_) => None,
                None => head.get(&path)?.map(|slot| slot.kind),
            };
            // Behind a link, the file would be another one, perhaps outside the project.
            let parent = path.parent();
            let is_in_place =
                || parent.is_root() || self.relative(parent.as_path()) == Some(parent.clone());
            let dirt = match (tracked, found.filter(|_| is_in_place())) {
                (None | Some(Kind::Commit), _) => continue,
                (_, None) => Dirt::Deleted,
                (Some(Kind::Link), _) if !has_links => Dirt::Edited(Kind::Link),
                (Some(kind), _) if !trusts_modes && kind != Kind::Link => Dirt::Edited(kind),
                (_, Some(file)) if file.permissions().mode() & 0o100 != 0 => {
                    Dirt::Edited(Kind::BlobExecutable)
                }
                _ => Dirt::Edited(Kind::Blob),
            };
            status.dirty.insert(path, dirt);
        }
        Ok(())
    }

    fn inspect(&self, tree: ObjectId, ftlignore: &IgnoreRules) -> Result<Committed> {
        let mut found = Committed::default();
        let mut waiting = vec![(RepoPath::root(), tree)];
        while let Some((folder, tree)) = waiting.pop() {
            let has_rules = ftlignore.apply_in(&folder)?;
            self.for_each_entry(tree, |name, slot| {
                let path = folder.join(name)?;
                let is_folder = slot.is_folder() || slot.kind == Kind::Commit;
                if has_rules && ftlignore.matches(&path, is_folder)? {
                    self.note_hidden(&path, slot, &mut found)?;
                    found.ftlignored.push(path);
                } else if !is_folder && is_env_file(&path) {
                    found.env_files.push(path);
                } else if slot.kind == Kind::Commit {
                    found.submodules.push(path);
                } else if is_folder {
                    waiting.push((path, slot.id));
                }
                Ok(())
            })?;
        }
        Ok(found)
    }

    /// Writes the snapshot's tree. What is left out or masked never reaches a git object.
    pub fn capture(&self, survey: Survey, screen: &Screen) -> Result<Captured> {
        let mut captured = self.gather(&survey, screen, Reader::Sandbox)?;
        let submodules = Submodules::gather(&survey.submodules, screen)?;
        captured.left_out.extend(submodules.left_out);
        captured.masked.extend(submodules.masked);
        captured.submodules = submodules.empty;
        self.screened(captured, screen)
    }

    /// The working tree for a merge. Only its uncommitted secrets are masked or left out, to keep
    /// them out of git's objects.
    pub fn capture_for_merge(&self, survey: &Survey, screen: &Screen) -> Result<Captured> {
        self.gather(survey, screen, Reader::Merge)
    }

    /// A stored tree, such as a commit's or an earlier snapshot's, as a snapshot would have it now.
    pub fn capture_tree(&self, tree: ObjectId, screen: &Screen) -> Result<Captured> {
        let committed = self.inspect(tree, &self.ftlignore(None))?;
        let shown = self.edit(tree, &self.hiding(&committed, screen))?;
        self.screened(Captured::of_tree(shown), screen)
    }

    /// The same for a tree that someone else made from `snapshot`. A search runs the user's filters,
    /// so it goes by the attributes of `snapshot`.
    pub fn capture_unreviewed(
        &self,
        snapshot: ObjectId,
        patched: ObjectId,
        screen: &Screen,
    ) -> Result<ObjectId> {
        let shown = self.under_attributes_of(snapshot, patched)?;
        let differences = self.diff(shown, self.capture_tree(shown, screen)?.tree)?;
        let edits = differences.into_iter().map(|file| (file.path, file.new));
        self.edit(patched, &edits.collect())
    }

    /// The edits that remove what stays out because of its name.
    fn hiding(&self, committed: &Committed, screen: &Screen) -> Edits {
        let env_files = committed
            .env_files
            .iter()
            .filter(|path| !self.is_binary_on_disk(path));
        let hidden = committed
            .ftlignored
            .iter()
            .chain(env_files)
            .chain(&screen.ftl_home);
        hidden.map(|path| (path.clone(), None)).collect()
    }

    /// The tree of what the user sees, with its committed files not yet searched for secrets.
    pub(super) fn gather(
        &self,
        survey: &Survey,
        screen: &Screen,
        reader: Reader,
    ) -> Result<Captured> {
        let (captured, mut guesses) = self.gather_once(survey, screen, reader)?;
        guesses.extend(self.guesses_in_ignored_settings(survey, screen.known));
        if guesses.is_empty() {
            return Ok(captured);
        }
        // Another uncommitted file may have the same value where the lint does not notice it.
        let screen = Screen {
            known: &screen.known.with_guesses(&guesses),
            clean_tree: None,
            ftl_home: screen.ftl_home.clone(),
        };
        Ok(self.gather_once(survey, &screen, reader)?.0)
    }

    fn gather_once(
        &self,
        survey: &Survey,
        screen: &Screen,
        reader: Reader,
    ) -> Result<(Captured, Vec<Guess>)> {
        let Survey {
            status, ftlignore, ..
        } = survey;
        let head = self.view(self.tree_of(status.head)?);
        let git_folders: Vec<_> = self.git_folders().collect();
        let mut edits = self.hiding(&survey.committed, screen);
        let mut masked = Vec::new();
        let mut left_out = Vec::new();
        let mut leave_out = |path: &RepoPath, reason| {
            let path = path.clone();
            left_out.push(LeftOut { path, reason });
        };
        for path in &status.nested_repositories {
            if !ftlignore.covers(path)? && !ftlignore.matches(path, true)? {
                leave_out(path, Omission::NestedRepository);
            }
        }
        if let Some(home) = &screen.ftl_home {
            leave_out(home, Omission::FtlHome);
        }

        let mut uncommitted =
            Uncommitted::new(self, &head, status.dirty.keys(), screen.known, reader)?;
        for (path, &dirt) in &status.dirty {
            let is_hidden = is_env_file(path)
                || screen.is_ftls_own(path)
                || git_folders.iter().any(|folder| path.is_within(folder))
                || ftlignore.covers(path)?;
            let admitted = if is_hidden {
                Admitted::Nothing
            } else {
                uncommitted.admit(path, dirt)?
            };
            let slot = match admitted {
                Admitted::Nothing => None,
                Admitted::Whole(slot) => Some(slot),
                Admitted::Masked(slot, file) => {
                    masked.push(file);
                    Some(slot)
                }
                Admitted::Decrypted => {
                    leave_out(path, Omission::HoldsSecret);
                    Some(self.stand_in()?)
                }
                Admitted::LeftOut(reason) => {
                    leave_out(path, reason);
                    None
                }
            };
            edits.insert(path.clone(), slot);
        }
        let captured = Captured {
            tree: self.edit(head.id(), &edits)?,
            head: status.head,
            left_out,
            masked,
            submodules: Vec::new(),
        };
        Ok((captured, uncommitted.guesses))
    }

    /// What is at `path` in the working tree. A folder counts as special.
    pub(super) fn read_from_disk(&self, path: &RepoPath) -> Result<Option<Entry>> {
        let place = self.on_disk(path);
        let read = fs::symlink_metadata(&place).and_then(|metadata| {
            Ok(if metadata.is_symlink() {
                let target = fs::read_link(&place)?.into_os_string().into_vec().into();
                Entry::Link { target }
            } else if metadata.is_file() {
                Entry::File {
                    content: fs::read(&place)?.into(),
                    executable: metadata.permissions().mode() & 0o100 != 0
                        && self.setting_is_on("core.fileMode", true),
                }
            } else {
                Entry::Special
            })
        });
        match read {
            Err(error) if is_absent(&error) => Ok(None),
            other => other.map(Some).map_err(RepoError::file(path)),
        }
    }
}
