//! Finds and reads the project's env files, which enter a sandbox only with shadows.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;

use bstr::ByteSlice;

use super::{Committed, Survey};
use crate::domain::path::RepoPath;
use crate::domain::secret_file::is_env_file;
use crate::repo::status::Dirt;
use crate::repo::tree::{Kind, Slot, TreeView};
use crate::repo::{Repo, RepoError, Result};
use crate::trusted::secrets::EnvFile;

const MAX_ENV_FILE_BYTES: usize = 1 << 20;

impl Repo {
    /// Reads every env file, whether tracked, untracked or ignored, and those of submodules.
    pub fn env_files(&self, survey: &Survey) -> Result<Vec<EnvFile>> {
        let untracked = survey.status.ignored_files.iter().map(|path| (path, false));
        let dirty = (survey.status.dirty.iter())
            .filter(|(_, dirt)| **dirt != Dirt::Deleted)
            .map(|(path, dirt)| (path, *dirt != Dirt::Untracked));
        let committed = survey.committed.env_files.iter().map(|path| (path, true));
        let found: BTreeMap<_, _> = (committed.chain(dirty).chain(untracked))
            .filter(|(path, _)| is_env_file(path))
            .collect();
        let (head, mut wanted) = (self.view(self.tree_of(self.head)?), Vec::new());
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

    /// For what `.ftlignore` lists: a copy of one of its secrets may be in a file that enters.
    pub(super) fn note_hidden(
        &self,
        path: &RepoPath,
        slot: Slot,
        found: &mut Committed,
    ) -> Result<()> {
        match slot.kind {
            Kind::Commit => found.hidden_submodules.push(path.clone()),
            // A partial clone is not to fetch it.
            Kind::Tree if !self.has_object(slot.id) => {}
            Kind::Tree => self.for_each_entry(slot.id, |name, slot| {
                self.note_hidden(&path.join(name)?, slot, found)
            })?,
            _ => found
                .env_files
                .extend(is_env_file(path).then(|| path.clone())),
        }
        Ok(())
    }

    /// The same as `env_files` without a survey, whose `git status` can run filters.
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

    fn read_env_files(
        &self,
        found: BTreeMap<&RepoPath, bool>,
        is_hidden: impl Fn(&RepoPath) -> Result<bool>,
    ) -> Result<Vec<EnvFile>> {
        let (head, mut files) = (self.view(self.tree_of(self.head)?), Vec::new());
        for (path, tracked) in found {
            let place = self.on_disk(path);
            // A cloned repository must not get to name a file of the user's as its `.env`.
            let (mut content, visible) =
                if place.is_file() && (!tracked || self.relative(&place).is_some()) {
                    let mut content = Vec::new();
                    let read = |file: File| {
                        file.take(MAX_ENV_FILE_BYTES as u64 + 1)
                            .read_to_end(&mut content)
                    };
                    (File::open(&place).and_then(read)).map_err(RepoError::file(path))?;
                    (content, !is_hidden(path)?)
                } else if let Some(slot) = self
                    .off_disk(&head, path)?
                    .filter(|slot| self.has_object(slot.id))
                {
                    (self.read_blob(slot.id)?, false)
                } else {
                    continue;
                };
            if content.len() > MAX_ENV_FILE_BYTES {
                if visible {
                    let text =
                        "an env file is limited to 1 MiB; shorten it, or list it in .ftlignore";
                    return Err(RepoError::file(path)(std::io::Error::other(text)));
                }
                content.truncate(content[..MAX_ENV_FILE_BYTES].rfind_byte(b'\n').unwrap_or(0));
            }
            files.push(EnvFile {
                path: path.clone(),
                content,
                tracked,
                visible,
            });
        }
        Ok(files)
    }

    /// A committed file that is outside a sparse checkout.
    fn off_disk(&self, head: &TreeView, path: &RepoPath) -> Result<Option<Slot>> {
        match self.is_sparse() && !self.on_disk(path).exists() {
            true => Ok(head.get(path)?.filter(|slot| slot.is_file())),
            false => Ok(None),
        }
    }
}
