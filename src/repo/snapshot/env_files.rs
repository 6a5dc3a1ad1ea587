//! Finds and reads the project's env files, which enter a sandbox only with shadows.

use std::collections::BTreeMap;
use std::fs;

use gix::ObjectId;

use super::Survey;
use crate::domain::change::Entry;
use crate::domain::path::RepoPath;
use crate::domain::secret_file::is_env_file;
use crate::repo::filters::Source;
use crate::repo::ignore::IgnoreRules;
use crate::repo::status::Dirt;
use crate::repo::tree::Slot;
use crate::repo::{Repo, RepoError, Result};
use crate::trusted::secrets::EnvFile;

const MAX_ENV_FILE_BYTES: u64 = 1 << 20;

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
        let mut files = self.read_env_files(found, &survey.ftlignore)?;
        files.extend(self.env_files_off_disk(survey)?);
        for submodule in &survey.submodules {
            if let Some((repo, survey)) = &submodule.checkout {
                files.extend(repo.env_files(survey)?.into_iter().map(|file| EnvFile {
                    path: submodule.path.append(&file.path),
                    ..file
                }));
            }
        }
        Ok(files)
    }

    /// For a folder that stays out: a copy of one of its secrets may be in a file that does not.
    pub(super) fn find_env_files(
        &self,
        tree: ObjectId,
        folder: &RepoPath,
        found: &mut Vec<RepoPath>,
    ) -> Result<()> {
        // A partial clone is not to fetch what `.ftlignore` lists.
        if !self.has_object(tree) {
            return Ok(());
        }
        self.walk(tree, folder, &mut |path, slot| {
            found.extend((slot.is_file() && is_env_file(path)).then(|| path.clone()));
            Ok(slot.is_folder() && self.has_object(slot.id))
        })
    }

    /// Those outside a sparse checkout.
    fn env_files_off_disk(&self, survey: &Survey) -> Result<Vec<EnvFile>> {
        let (head, mut files) = (self.view(self.tree_of(survey.status.head)?), Vec::new());
        for path in &survey.committed.env_files {
            if survey.status.dirty.contains_key(path) || self.on_disk(path).exists() {
                continue;
            }
            let visible = !survey.ftlignore.covers(path)?;
            let is_at_hand = |slot: &Slot| slot.is_file() && (visible || self.has_object(slot.id));
            if let Some(slot) = head.get(path)?.filter(is_at_hand)
                && let Entry::File { content, .. } =
                    (self.filters(&head, [path], Source::IdMapping)?).load(path, slot)?
                && is_within_limit(path, content.len() as u64, visible)?
            {
                files.push(EnvFile {
                    path: path.clone(),
                    content: content.into(),
                    tracked: true,
                    visible,
                });
            }
        }
        Ok(files)
    }

    /// The same as `env_files` without a survey, whose `git status` can run filters.
    pub fn listed_env_files(&self) -> Result<Vec<EnvFile>> {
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
            &self.ftlignore(None),
        )
    }

    fn read_env_files(
        &self,
        found: BTreeMap<&RepoPath, bool>,
        ftlignore: &IgnoreRules,
    ) -> Result<Vec<EnvFile>> {
        let mut files = Vec::new();
        for (path, tracked) in found {
            let place = self.on_disk(path);
            // A cloned repository must not get to name a file of the user's as its `.env`.
            if !place.is_file() || (tracked && self.relative(&place).is_none()) {
                continue;
            }
            let visible = !ftlignore.covers(path)?;
            let size = fs::metadata(&place).map_err(RepoError::file(path))?.len();
            if is_within_limit(path, size, visible)? {
                files.push(EnvFile {
                    path: path.clone(),
                    content: fs::read(&place).map_err(RepoError::file(path))?,
                    tracked,
                    visible,
                });
            }
        }
        Ok(files)
    }
}

/// One that is too large is an error, unless `.ftlignore` lists it.
fn is_within_limit(path: &RepoPath, size: u64, visible: bool) -> Result<bool> {
    if size > MAX_ENV_FILE_BYTES && visible {
        let text = "an env file is limited to 1 MiB; shorten it, or list it in .ftlignore";
        return Err(RepoError::file(path)(std::io::Error::other(text)));
    }
    Ok(size <= MAX_ENV_FILE_BYTES)
}
