//! Finds and reads the project's env files, which enter a sandbox only with shadows.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};

use bstr::ByteSlice;

use ftl_core::domain::path::RepoPath;
use ftl_core::domain::secret_file::{
    is_backup, is_env_file, is_env_in_other_format, is_example_env_file,
};
use ftl_core::domain::text;
use ftl_core::trusted::known::{GuessedSecret, KnownSecrets};
use ftl_core::trusted::secrets::EnvFile;

use super::{CommittedPaths, WorktreeSurvey};
use crate::status::PathState;
use crate::tree::{Kind, Slot, TreeView};
use crate::{Repo, Result};

const MAX_ENV_FILE_BYTES: usize = 1 << 20;
/// How much of a file is read to tell text from binary data, as in git.
const SNIFFED_BYTES: usize = 8000;
/// Env files that are looked for even if git does not list them. Some password managers put a named
/// pipe at these paths, and git lists no pipes.
const USUAL_NAMES: [&str; 2] = [".env", ".env.local"];

impl Repo {
    /// Reads every env file, whether tracked, untracked or ignored, and those of submodules.
    pub fn env_files(&self, survey: &WorktreeSurvey) -> Result<Vec<EnvFile>> {
        let untracked = survey.status.ignored_files.iter().map(|path| (path, false));
        let dirty = survey
            .status
            .dirty
            .iter()
            .filter(|(_, state)| **state != PathState::Deleted)
            .map(|(path, state)| (path, *state != PathState::Untracked));
        let committed = survey.committed.env_files.iter().map(|path| (path, true));
        let found: BTreeMap<_, _> = committed
            .chain(dirty)
            .chain(untracked)
            .filter(|(path, _)| is_env_file(path))
            .collect();
        let head = self.view(self.tree_of(self.head)?);
        let mut wanted = Vec::new();
        for path in &survey.committed.env_files {
            if !survey.ftlignore.covers(path)? {
                wanted.extend(self.off_disk(&head, path)?);
            }
        }
        self.fetch_missing(wanted)?;

        let mut files = self.read_env_files(found, |path| survey.ftlignore.covers(path))?;
        let mut add = |top: &RepoPath, found: Vec<EnvFile>| {
            files.extend(found.into_iter().map(|file| EnvFile {
                path: top.append(&file.path),
                ..file
            }));
        };
        for submodule in &survey.submodules {
            if let Some((repo, survey)) = &submodule.checkout {
                add(&submodule.path, repo.env_files(survey)?);
            }
        }
        for path in &survey.committed.hidden_submodules {
            // It may be listed in `.ftlignore` just because git cannot open it.
            if let Ok(Some(repo)) = self.submodule_at(path) {
                add(path, repo.list_env_files(|_| Ok(true))?);
            }
        }
        Ok(files)
    }

    /// Adds to `found` the env files and submodules at or below a path that `.ftlignore` covers.
    /// Their secrets must still be known, because a file that does enter may hold a copy of one.
    pub(super) fn collect_hidden(
        &self,
        path: &RepoPath,
        slot: Slot,
        found: &mut CommittedPaths,
    ) -> Result<()> {
        match slot.kind {
            Kind::Commit => found.hidden_submodules.push(path.clone()),
            // A partial clone must not fetch a folder just for this.
            Kind::Tree if !self.has_object(slot.id) => {}
            Kind::Tree => self.for_each_entry(slot.id, |name, slot| {
                self.collect_hidden(&path.join(name)?, slot, found)
            })?,
            _ if is_env_file(path) => found.env_files.push(path.clone()),
            _ => {}
        }
        Ok(())
    }

    /// Reads the env files without a survey, because the survey's `git status` can run filters.
    pub fn listed_env_files(&self) -> Result<Vec<EnvFile>> {
        let ftlignore = self.ftlignore(None);
        self.list_env_files(|path| ftlignore.covers(path))
    }

    fn list_env_files(
        &self,
        is_hidden: impl Fn(&RepoPath) -> Result<bool>,
    ) -> Result<Vec<EnvFile>> {
        let list = |options: &[&str]| {
            let call =
                self.git
                    .call("ls-files")
                    .args(["-z", "-t", "--others", "--exclude-standard"]);
            call.args(options)
                .args(["--", ":(glob,icase)**/*.env*", ":(glob,icase)**/.dev.vars*"])
                .run()
        };
        let listed = [list(&["--cached"])?, list(&["--ignored", "--directory"])?].concat();
        let entry = |line: &[u8]| Some((RepoPath::new(line.get(2..)?).ok()?, line[0] != b'?'));
        let found: Vec<_> = listed.split(|&byte| byte == 0).filter_map(entry).collect();
        let found = found.iter().filter(|(path, _)| is_env_file(path));
        self.read_env_files(
            found.map(|(path, tracked)| (path, *tracked)).collect(),
            is_hidden,
        )
    }

    /// Reads the env files in `found`, which says for each path whether it is tracked.
    fn read_env_files(
        &self,
        found: BTreeMap<&RepoPath, bool>,
        is_hidden: impl Fn(&RepoPath) -> Result<bool>,
    ) -> Result<Vec<EnvFile>> {
        let head = self.view(self.tree_of(self.head)?);
        let usual = USUAL_NAMES.iter().flat_map(RepoPath::new);
        let unlisted =
            Vec::from_iter(usual.filter(|path| !found.contains_key(path) && self.is_special(path)));
        let mut files = Vec::new();
        for (path, tracked) in found
            .into_iter()
            .chain(unlisted.iter().map(|path| (path, false)))
        {
            if let Some(file) = self.read_env_file(&head, path, tracked)? {
                files.push(EnvFile {
                    committed: self.committed_env_text(&head, path)?,
                    tracked,
                    visible: file.visible && !is_hidden(path)?,
                    ..file
                });
            }
        }
        Ok(files)
    }

    /// Reads one env file, or returns None if what is at `path` turns out not to be one. A file
    /// that cannot be read is no error: it is returned with the reason in `unread`.
    fn read_env_file(
        &self,
        head: &TreeView,
        path: &RepoPath,
        tracked: bool,
    ) -> Result<Option<EnvFile>> {
        let disk_path = self.on_disk(path);
        let mut file = EnvFile::new(path.clone(), Vec::new());
        // A cloned repository must not get to name a file of the user's as its `.env`.
        if disk_path.is_file() && (!tracked || self.relative(&disk_path).is_some()) {
            match self.read_start(path, MAX_ENV_FILE_BYTES + 1) {
                Ok(content) => file.content = content.into(),
                Err(_) => file.unread = Some("you cannot read it"),
            }
        } else if self.is_special(path) {
            // Reading a pipe could wait for ever, or use up what another program is to get.
            file.unread = Some(
                "it is a pipe or a device, which FTL does not read; export its variables and list them in `shadow_env`",
            );
        } else if let Some(slot) = self
            .off_disk(head, path)?
            .filter(|slot| self.has_object(slot.id))
        {
            file.content = self.read_blob(slot.id)?.into();
            file.visible = false;
        } else {
            return Ok(None);
        }
        if is_binary(&file.content) {
            if tracked && !has_setting(&file.content) {
                return Ok(None);
            }
            file.unread =
                Some("it is not text (an env file is UTF-8, or UTF-16 with a byte-order mark)");
            // UTF-16 with no mark still shows its values this way. An editor's swap file does not.
            file.content.retain(|byte| *byte != 0);
            if is_backup(path) {
                file.content.clear();
            }
        }
        if file.content.len() > MAX_ENV_FILE_BYTES {
            file.unread = Some("an env file is limited to 1 MiB");
            let last_line = file.content[..MAX_ENV_FILE_BYTES].rfind_byte(b'\n');
            file.content.truncate(last_line.unwrap_or(0));
        }
        Ok(Some(file))
    }

    /// Returns the secrets that the credential lint finds in ignored files such as `.env.yaml`.
    pub(super) fn guesses_in_ignored_settings(
        &self,
        survey: &WorktreeSurvey,
        known: &KnownSecrets,
    ) -> Vec<GuessedSecret> {
        let mut guesses = Vec::new();
        for path in &survey.status.ignored_files {
            if is_env_in_other_format(path)
                && self.on_disk(path).is_file()
                && let Ok(text) = self.read_start(path, MAX_ENV_FILE_BYTES)
            {
                let suspects = known.suspects(Some(path), &text);
                guesses.extend(
                    suspects
                        .iter()
                        .filter_map(|suspect| GuessedSecret::of(suspect, &text)),
                );
            }
        }
        guesses
    }

    /// Returns the text that HEAD has for an env file, and for the example env files in its folder.
    fn committed_env_text(&self, head: &TreeView, path: &RepoPath) -> Result<String> {
        let mut committed = String::new();
        let is_there = |slot: Slot| self.has_object(slot.id);
        // A partial clone must not fetch anything just for this.
        for folder in path.ancestors() {
            if !head.get(&folder)?.is_some_and(is_there) {
                return Ok(committed);
            }
        }
        for (name, &slot) in head.folder(&path.parent())?.iter() {
            let is_related = name == path.name() || is_example_env_file(name);
            if is_related && slot.is_file() && is_there(slot) && !self.is_large(slot.id)? {
                committed.extend([&text::decode(&self.read_blob(slot.id)?), "\n"]);
            }
        }
        Ok(committed)
    }

    /// Whether a file with an env file's name is something else, such as a texture or ciphertext.
    pub(super) fn is_binary_on_disk(&self, path: &RepoPath) -> bool {
        let is_file = self
            .on_disk(path)
            .symlink_metadata()
            .is_ok_and(|found| found.is_file());
        is_file
            && self
                .read_start(path, SNIFFED_BYTES)
                .is_ok_and(|start| is_binary(&start) && !has_setting(&start))
    }

    /// Whether `path` leads to a pipe, a socket or a device.
    fn is_special(&self, path: &RepoPath) -> bool {
        self.on_disk(path)
            .metadata()
            .is_ok_and(|found| !found.is_file() && !found.is_dir())
    }

    fn read_start(&self, path: &RepoPath, limit: usize) -> io::Result<Vec<u8>> {
        let mut content = Vec::new();
        File::open(self.on_disk(path))?
            .take(limit as u64)
            .read_to_end(&mut content)?;
        Ok(content)
    }

    /// Returns HEAD's file at `path`, if a sparse checkout keeps it off the disk.
    fn off_disk(&self, head: &TreeView, path: &RepoPath) -> Result<Option<Slot>> {
        if !self.is_sparse() || self.on_disk(path).exists() {
            return Ok(None);
        }
        Ok(head.get(path)?.filter(|slot| slot.is_file()))
    }
}

fn is_binary(content: &[u8]) -> bool {
    text::decode(&content[..content.len().min(SNIFFED_BYTES)]).contains('\0')
}

/// Whether a line near the start reads as `NAME=value` once the NULs are gone, as in an env file
/// that is damaged, or UTF-16 with no byte-order mark.
fn has_setting(content: &[u8]) -> bool {
    let start = content[..content.len().min(SNIFFED_BYTES)].replace("\0", "");
    let is_name = |name: &[u8]| {
        let name = name.strip_prefix(b"export ").unwrap_or(name).trim_ascii();
        name.len() >= 4
            && name
                .iter()
                .all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_')
    };
    start
        .lines()
        .filter_map(|line| line.split_once_str("="))
        .any(|(name, _)| is_name(name))
}
