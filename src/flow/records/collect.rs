//! Asks the guest what changed, one level of folders at a time.
//!
//! Only touched folders are listed, and only what the gate wants is fetched, so the cost depends on
//! the size of the change. Neither the repository nor a new `node_modules` adds to it.

use std::collections::{BTreeMap, HashSet};

use ftl_core::domain::change::{BaseTree, Change, Entry, Node, Shape};
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::path::RepoPath;
use ftl_core::trusted::gate::Gate;
use ftl_core::trusted::gate::limits::{MAX_FILE_BYTES, MAX_PATCH_BYTES};
use ftl_guest::protocol::ListedKind;
use ftl_repo::base::GateBase;
use ftl_sandbox::session::Session;

use crate::agents::SCRATCH_PREFIXES;
use crate::flow::Result;

/// Limits the memory and the record space that file names can take. Each entry counts as its path
/// plus `ENTRY_BYTES`. It leaves room for more files than the gate admits.
const MAX_NOTED_BYTES: usize = 32 << 20;
const ENTRY_BYTES: usize = 64;
const MAX_GITIGNORE_BYTES: u64 = 1 << 20;
const MAX_HOOKS: usize = 100;
/// How far to look in withheld folders for files that the task moved there.
const MAX_SEARCHED_NAMES: usize = 50_000;
const MAX_SEARCHED_BYTES: u64 = 64 << 20;

/// The state of one walk through a workspace's changed folders.
struct Collector<'a> {
    session: &'a Session,
    base: &'a GateBase<'a>,
    gate: &'a Gate<'a>,
    /// Where the agent starts, which is made for it if the snapshot lacks it.
    start: RepoPath,
    /// The user's files that came into the workspace after its checkout, and their folders. They
    /// are read even if the gate would keep no change to them, to tell that there is none.
    brought_in: &'a HashSet<RepoPath>,
    /// What is now at each path that may differ. Files are unread until `fetch`.
    found: BTreeMap<RepoPath, Option<Entry>>,
    executables: HashSet<RepoPath>,
    wanted: Vec<(RepoPath, u64)>,
    bytes_noted: usize,
    has_used_git: bool,
}

/// A file to fetch if the patch's size limit allows. Tracked files sort first, and then the
/// smallest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct WantedFile {
    is_new: bool,
    size: u64,
    path: RepoPath,
}

/// What changed in the workspace, before the gate has checked it.
pub struct RawChanges {
    pub changes: Vec<Change>,
    /// Whether the agent moved a ref of its own, and so may have work that the files do not show.
    pub has_used_git: bool,
}

pub fn raw_changes(
    session: &Session,
    base: &GateBase,
    gate: &Gate,
    start: RepoPath,
    brought_in: &HashSet<RepoPath>,
) -> Result<RawChanges> {
    let mut collector = Collector {
        session,
        base,
        gate,
        start,
        brought_in,
        found: BTreeMap::new(),
        executables: HashSet::new(),
        wanted: Vec::new(),
        bytes_noted: 0,
        has_used_git: false,
    };
    // The project's own folders come first: they use each limit before new folders do, and all
    // deletions are known before a new project's ignore rules are used.
    let mut level = vec![RepoPath::root()];
    let mut new_folders = Vec::new();
    while !level.is_empty() {
        for folder in collector.enter(&std::mem::take(&mut level))? {
            if base.node(&folder).at(folder.as_path())? == Some(Node::Folder) {
                level.push(folder);
            } else {
                new_folders.push(folder);
            }
        }
    }
    while !new_folders.is_empty() {
        new_folders = collector.enter(&new_folders)?;
    }
    collector.fetch(MAX_PATCH_BYTES)?;

    let mut changes = collector.compare()?;
    if collector.look_for_moved_files(&changes)? {
        collector.fetch(MAX_SEARCHED_BYTES)?;
        changes = collector.compare()?;
    }
    Ok(RawChanges {
        changes,
        has_used_git: collector.has_used_git,
    })
}

impl Collector<'_> {
    fn list(&self, folders: &[RepoPath]) -> Result<Vec<BTreeMap<RepoPath, ListedKind>>> {
        let mut listings = Vec::new();
        for (folder, listing) in folders.iter().zip(self.session.list(folders)?) {
            let entries = listing
                .into_iter()
                .map(|e| Ok((folder.join(&e.name)?, e.found)));
            listings.push(entries.collect::<Result<_>>()?);
        }
        Ok(listings)
    }

    /// Notes what is in these folders, and returns the folders in them that are worth entering.
    fn enter(&mut self, folders: &[RepoPath]) -> Result<Vec<RepoPath>> {
        let mut below = Vec::new();
        for (folder, listing) in folders.iter().zip(self.list(folders)?) {
            self.note_deletions(folder, &listing)?;
            if self.overflows(folder, &listing)? {
                continue;
            }
            self.note_new_project(folder, &listing)?;
            for (path, found) in listing {
                below.extend(self.note(path, found)?);
            }
        }
        Ok(below)
    }

    /// Hands the gate a new project's `.gitignore`, so that its build output is never fetched.
    fn note_new_project(
        &self,
        folder: &RepoPath,
        listing: &BTreeMap<RepoPath, ListedKind>,
    ) -> Result<()> {
        let gitignore = folder.join(".gitignore")?;
        if let Some(&ListedKind::File { size, .. }) = listing.get(&gitignore)
            && size <= MAX_GITIGNORE_BYTES
            && self.gate.is_new_project(folder)?
        {
            let content = self.session.read(&[(gitignore, size)])?.remove(0);
            self.gate.ignore_in_new_project(folder.clone(), &content)?;
        }
        Ok(())
    }

    fn note_deletions(
        &mut self,
        folder: &RepoPath,
        now: &BTreeMap<RepoPath, ListedKind>,
    ) -> Result<()> {
        for (name, node) in self.base.list(folder).at(folder.as_path())? {
            let path = folder.join(name)?;
            let is_gone = match (now.get(&path), node) {
                (None, _) => true,
                (Some(ListedKind::Untouched), _)
                | (Some(ListedKind::Folder), Node::Folder | Node::Gitlink) => false,
                (Some(ListedKind::Folder), _) | (Some(_), Node::Folder) => true,
                (Some(_), _) => false,
            };
            match node {
                Node::Folder if is_gone => self.note_deletions(&path, &BTreeMap::new())?,
                _ if is_gone => {
                    self.gate.note_deleted(&path);
                    self.found.insert(path, None);
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Returns true if a new folder has more entries than there is room for. It is then noted as
    /// one unread entry.
    fn overflows(
        &mut self,
        folder: &RepoPath,
        listing: &BTreeMap<RepoPath, ListedKind>,
    ) -> Result<bool> {
        let bytes: usize = listing
            .keys()
            .map(|path| path.as_bytes().len() + ENTRY_BYTES)
            .sum();
        let overflows = self.bytes_noted + bytes > MAX_NOTED_BYTES
            && self.base.node(folder).at(folder.as_path())?.is_none();
        if overflows {
            self.found
                .insert(folder.clone(), Some(Entry::Unread(Shape::Folder)));
        }
        Ok(overflows)
    }

    /// Notes one entry. Returns its path if it is a folder to enter.
    fn note(&mut self, path: RepoPath, found: ListedKind) -> Result<Option<RepoPath>> {
        let is_litter = |start: &&str| path.as_bytes().starts_with(start.as_bytes());
        if found == ListedKind::Untouched
            || (SCRATCH_PREFIXES.iter().any(is_litter)
                && !self.brought_in.contains(&path)
                && self.base.node(&path).at(path.as_path())?.is_none())
        {
            return Ok(None);
        }
        if found == ListedKind::Folder && path.as_bytes() == b".git" {
            return self.note_git_folder(&path).map(|()| None);
        }
        self.bytes_noted += path.as_bytes().len() + ENTRY_BYTES;
        let has_room = self.bytes_noted <= MAX_NOTED_BYTES
            || self.base.node(&path).at(path.as_path())?.is_some();
        let entry = match found {
            ListedKind::Folder if has_room && self.wants(&path, Shape::Folder)? => {
                return Ok(Some(path));
            }
            ListedKind::Folder if self.is_empty_start_path(&path)? => return Ok(None),
            ListedKind::Folder => Entry::Unread(Shape::Folder),
            ListedKind::File {
                size, executable, ..
            } => {
                let shape = Shape::File { size };
                if has_room && self.wants(&path, shape)? {
                    self.want(&path, size, executable);
                }
                Entry::Unread(shape)
            }
            ListedKind::Link { target } => Entry::Link { target },
            ListedKind::Special | ListedKind::Untouched => Entry::Special,
        };
        self.found.insert(path, Some(entry));
        Ok(None)
    }

    fn wants(&self, path: &RepoPath, shape: Shape) -> Result<bool> {
        Ok(self.brought_in.contains(path) || self.gate.wants(path, shape)?)
    }

    /// Whether `folder` exists only because FTL made it on the way to the agent's start folder.
    fn is_empty_start_path(&self, folder: &RepoPath) -> Result<bool> {
        if !self.start.is_within(folder) {
            return Ok(false);
        }
        for (path, found) in self.list(std::slice::from_ref(folder))?.remove(0) {
            if found != ListedKind::Untouched
                && !(found == ListedKind::Folder && self.is_empty_start_path(&path)?)
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn want(&mut self, path: &RepoPath, size: u64, executable: bool) {
        if size <= MAX_FILE_BYTES {
            self.wanted.push((path.clone(), size));
            self.executables.extend(executable.then(|| path.clone()));
        }
    }

    /// Notes two things in the agent's own `.git`, which it may otherwise use freely: a hook, and a
    /// stash, which is work that the files do not show.
    fn note_git_folder(&mut self, git: &RepoPath) -> Result<()> {
        let hooks = self.touched_below(git, "hooks")?.into_keys();
        // `git init` writes the samples.
        let hooks = hooks.filter(|path| !path.name().ends_with(b".sample"));
        let refs = self.touched_below(git, "refs")?;
        // Any commit, even on a detached HEAD, leaves a log; a stash's outlasts `git gc`.
        let logs = git.join("logs")?;
        let logged = self.touched_below(git, "logs")?;
        self.has_used_git = !refs.is_empty() || !logged.is_empty();
        let has_stash = logged.get(&logs.join("refs")?) == Some(&ListedKind::Folder)
            && self
                .touched_below(&logs, "refs")?
                .keys()
                .any(|path| path.name() == b"stash");
        let stash = has_stash
            .then(|| RepoPath::new(".git/refs/stash"))
            .transpose()?;
        for path in hooks.take(MAX_HOOKS).chain(stash) {
            self.found
                .insert(path, Some(Entry::Unread(Shape::File { size: 0 })));
        }
        Ok(())
    }

    /// Returns the touched entries of the folder `name` in `git`. If that is not a folder, returns
    /// whatever has taken its place.
    fn touched_below(&self, git: &RepoPath, name: &str) -> Result<BTreeMap<RepoPath, ListedKind>> {
        let folder = git.join(name)?;
        let mut touched = self.list(std::slice::from_ref(git))?.remove(0);
        touched.retain(|path, _| *path == folder);
        if touched.get(&folder) == Some(&ListedKind::Folder) {
            touched = self.list(&[folder])?.remove(0);
        }
        touched.retain(|_, found| *found != ListedKind::Untouched);
        Ok(touched)
    }

    /// Reads as many of the wanted files as `budget` allows.
    fn fetch(&mut self, budget: u64) -> Result<()> {
        let mut queue = Vec::new();
        for (path, size) in std::mem::take(&mut self.wanted) {
            let is_new = self.base.node(&path).at(path.as_path())?.is_none();
            queue.push(WantedFile { is_new, size, path });
        }
        let wanted = within_budget(queue, budget);
        let contents = self.session.read(&wanted)?;
        for ((path, _), content) in wanted.into_iter().zip(contents) {
            let executable = self.executables.contains(&path);
            let file = Entry::File {
                content,
                executable,
            };
            self.found.insert(path, Some(file));
        }
        Ok(())
    }

    /// Returns the noted paths that really differ. Opening a file for writing is enough to touch
    /// it, so some turn out to be unchanged.
    fn compare(&self) -> Result<Vec<Change>> {
        let old = self.base.load(&self.found.keys().collect::<Vec<_>>())?;
        let changes = self.found.iter().zip(old).map(|((path, new), old)| Change {
            path: path.clone(),
            old,
            new: new.clone(),
        });
        let mut differing = Vec::new();
        for change in changes.filter(|change| change.old != change.new) {
            // The workspace's git has none of the user's filters, so it restores a file as it is
            // stored. To pass that through a filter again could garble it.
            let is_restored = matches!(change.new, Some(Entry::File { .. }))
                && self.base.read(&change.path).at(change.path.as_path())? == change.new;
            differing.extend((!is_restored).then_some(change));
        }
        Ok(differing)
    }

    /// Asks for the withheld files that have the name or size of a deleted file, and returns
    /// whether there are any. The gate pairs the two by content, so that a file that was moved into
    /// a withheld place does not come back as a plain deletion.
    fn look_for_moved_files(&mut self, changes: &[Change]) -> Result<bool> {
        let mut names = HashSet::new();
        let mut sizes = HashSet::new();
        let mut level = Vec::new();
        let mut loose = Vec::new();
        for Change { path, old, new } in changes {
            match (old, new) {
                (Some(Entry::File { content, .. }), None) => {
                    names.insert(path.name());
                    sizes.insert(content.len() as u64);
                }
                (_, Some(Entry::Unread(Shape::Folder))) => level.push(path.clone()),
                (None, Some(Entry::Unread(Shape::File { size }))) if *size > 0 => {
                    loose.push((path, *size))
                }
                _ => {}
            }
        }
        if names.is_empty() {
            return Ok(false);
        }
        for (path, size) in loose {
            self.want(path, size, false);
        }
        let mut searched = 0;
        while !level.is_empty() && searched < MAX_SEARCHED_NAMES {
            // A withheld folder need not be one that can be listed.
            let listings = self.list(&std::mem::take(&mut level)).unwrap_or_default();
            for (path, found) in listings.into_iter().flatten() {
                searched += 1;
                match found {
                    ListedKind::Folder => level.push(path),
                    ListedKind::File {
                        size, executable, ..
                    } if names.contains(path.name()) || sizes.contains(&size) => {
                        self.want(&path, size, executable);
                    }
                    _ => {}
                }
            }
        }
        Ok(!self.wanted.is_empty())
    }
}

fn within_budget(mut wanted: Vec<WantedFile>, mut budget: u64) -> Vec<(RepoPath, u64)> {
    wanted.sort();
    let mut granted = Vec::new();
    for WantedFile { size, path, .. } in wanted {
        if size <= budget {
            budget -= size;
            granted.push((path, size));
        }
    }
    granted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edits_come_first_and_then_small_files_whatever_their_paths() {
        let files = [
            ("a.o", true, 50),
            ("b.o", true, 45),
            ("new.py", true, 5),
            ("old.py", false, 50),
        ];
        let wanted = files.map(|(path, is_new, size)| WantedFile {
            is_new,
            size,
            path: RepoPath::new(path).unwrap(),
        });
        let granted = within_budget(wanted.into(), 100);
        let paths: Vec<_> = granted.iter().map(|(path, _)| path.to_string()).collect();
        assert_eq!(paths, ["old.py", "new.py", "b.o"]);
    }
}
