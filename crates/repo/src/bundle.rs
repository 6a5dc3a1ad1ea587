//! Reads and writes snapshots as files: git bundles, and the archives of FTL's earlier Python
//! version.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use bstr::ByteSlice;
use flate2::read::GzDecoder;
use gix::ObjectId;
use tar::EntryType;

use ftl_core::domain::id::CommitId;
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::secret_file::{is_env_file, is_key_file, is_token_store};
use ftl_core::trusted::gate::is_git_dir;
use ftl_core::trusted::known::KnownSecrets;

use crate::git::parse_id;
use crate::tree::{Edits, Kind, Slot, file_kind};
use crate::{Repo, RepoError, Result};

const SNAPSHOTS: &str = "refs/ftl/snapshots/";
const MAX_ARCHIVE_BYTES: u64 = 4 << 30;
const MAX_ARCHIVED_FILE_BYTES: u64 = 512 << 20;
const MAX_ARCHIVED_FILES: usize = 1_000_000;
const MAX_ARCHIVED_PATH_BYTES: usize = 4096;
/// The Python FTL's own notes in an archive.
const ARCHIVE_NOTES: [&[u8]; 2] = [b".ftl_meta", b".ftl_manifest"];
/// The Python FTL left these out of every archive, so their absence does not mean that they were
/// deleted.
const NEVER_ARCHIVED: [&[u8]; 6] = [
    b"dist",
    b"build",
    b".next",
    b".coverage",
    b"coverage",
    b"htmlcov",
];

fn unusable(problem: impl Into<String>) -> RepoError {
    io::Error::other(problem.into()).into()
}

impl Repo {
    /// Returns the root commit that HEAD's first parents lead to, or None in a shallow clone or
    /// before the first commit.
    pub fn first_commit(&self) -> Result<Option<CommitId>> {
        let Some(head) = self.head.filter(|_| self.shallow_boundary().is_empty()) else {
            return Ok(None);
        };
        let call = self.git.call("rev-list").args([
            "--first-parent",
            "--max-parents=0",
            &head.to_string(),
        ]);
        Ok(Some(CommitId(parse_id(call.run()?.trim())?)))
    }

    /// Returns the host and path of `origin`, which are the same over SSH and HTTPS.
    pub fn origin_host_and_path(&self) -> Option<String> {
        let url = self.objects.config_snapshot().string("remote.origin.url")?;
        let url = gix::url::parse(url.as_bstr()).ok()?;
        let path = url.path.to_str_lossy();
        let path = path.trim_matches('/').trim_end_matches(".git");
        Some(format!("{}/{path}", url.host()?).to_lowercase())
    }

    /// Writes a bundle of one snapshot to a temporary file, without the objects that `base` has. No
    /// snapshot descends from another, so `git bundle create` would not name `base` as a
    /// prerequisite. That is why the header is written here.
    pub fn bundle(&self, id: &str, commit: CommitId, base: Option<CommitId>) -> Result<File> {
        let mut file = tempfile::tempfile().at(&std::env::temp_dir())?;
        let mut wanted = format!("{commit}\n");
        writeln!(
            file,
            "# v3 git bundle\n@object-format={}",
            self.objects.object_hash()
        )?;
        if let Some(base) = base {
            writeln!(file, "-{base} FTL snapshot")?;
            wanted += &format!("^{base}\n^{}\n", self.tree_of(base)?);
        }
        writeln!(file, "{commit} {SNAPSHOTS}{id}\n")?;
        // With `--shallow`, files are stored as changes to the base's, though it is no ancestor.
        let options = [
            "--stdout",
            "--quiet",
            "--revs",
            "--thin",
            "--shallow",
            "--no-sparse",
            "--delta-base-offset",
        ];
        let call = self.git.call("pack-objects").args(options).input(wanted);
        call.output_to(file.try_clone()?).run()?;
        Ok(file)
    }

    /// Whether `commit` is a snapshot that this repository has with all of its files. A commit with
    /// parents does not count, because its bundle would carry the project's history.
    pub fn has_whole_snapshot(&self, commit: CommitId) -> bool {
        let call = self
            .git
            .call("rev-list")
            .args(["--objects", "--quiet", &commit.to_string()]);
        self.has_object(commit.0)
            && self
                .commit(commit)
                .is_ok_and(|found| found.parents.is_empty())
            && call.run().is_ok()
    }

    /// Imports the objects of a bundle, and checks that it holds the snapshot `commit`. The
    /// bundle's refs are ignored.
    pub fn unbundle(&self, file: &Path, commit: CommitId) -> Result<()> {
        self.git
            .call("bundle")
            .args(["unbundle"])
            .args([file])
            .run()?;
        if !self.has_whole_snapshot(commit) {
            return Err(unusable(
                "the bundle lacks the snapshot that its name promises",
            ));
        }
        // Anyone who can write to the bucket could have chosen these paths.
        for difference in self.diff(self.empty_tree(), self.tree_of(commit)?)? {
            if difference.path.components().any(is_git_dir) {
                return Err(unusable(format!(
                    "the snapshot holds `{}`, which is inside a git folder",
                    difference.path
                )));
            }
        }
        Ok(())
    }

    /// Points the ref of the snapshot `id` at `commit`.
    pub fn save_snapshot_ref(&self, id: &str, commit: CommitId) -> Result<()> {
        self.update_refs(format!("update {SNAPSHOTS}{id} {commit}\n"))
    }

    /// Writes a tree from a `.tar.gz` of `folder`. Paths that such an archive never covers keep
    /// HEAD's files. Nothing is unpacked to disk, and git folders, secret files and special files
    /// are skipped.
    pub fn tree_of_archive(
        &self,
        archive: &File,
        folder: &RepoPath,
        known: &KnownSecrets,
    ) -> Result<ObjectId> {
        let mut files = Edits::new();
        let mut total = 0;
        let mut archive = tar::Archive::new(GzDecoder::new(archive));
        for (count, entry) in archive.entries()?.enumerate() {
            let mut entry = entry?;
            total += entry.size().min(MAX_ARCHIVE_BYTES);
            if entry.size() > MAX_ARCHIVED_FILE_BYTES
                || total > MAX_ARCHIVE_BYTES
                || count >= MAX_ARCHIVED_FILES
            {
                return Err(unusable(
                    "the archive is over a limit: 512 MiB a file, 4 GiB in all, or a million files",
                ));
            }
            let path = archived_path(folder, &entry.path_bytes())?;
            let is_secret = is_env_file(&path) || is_key_file(&path) || is_token_store(&path);
            if is_secret
                || path.components().any(is_git_dir)
                || ARCHIVE_NOTES.contains(&path.name())
            {
                continue;
            }
            let mut content = entry.link_name_bytes().unwrap_or_default().into_owned();
            let kind = match entry.header().entry_type() {
                EntryType::Symlink => Kind::Link,
                EntryType::Link => {
                    let first = files.get(&archived_path(folder, &content)?).copied();
                    files.extend(first.map(|slot| (path, slot)));
                    continue;
                }
                EntryType::Regular => {
                    content.clear();
                    entry.read_to_end(&mut content)?;
                    file_kind(entry.header().mode()? & 0o100 != 0)
                }
                _ => continue,
            };
            if !known.holds_real_value(&content) {
                let id = self.write_blob(&content)?;
                files.insert(path, Some(Slot { kind, id }));
            }
        }
        let folders: BTreeSet<_> = files.keys().flat_map(RepoPath::ancestors).collect();
        if let Some(path) = files
            .keys()
            .find(|path| *path == folder || folders.contains(path))
        {
            return Err(unusable(format!(
                "the archive has `{path}` both as a folder and as a file or link"
            )));
        }

        // Remove from HEAD's tree whatever the archive would hold if it had existed.
        let head = self.tree_of(self.head)?;
        let mut edits = Edits::new();
        for file in self.diff(self.empty_tree(), head)? {
            let first = file.path.components().nth(folder.components().count());
            let is_secret = is_key_file(&file.path) || is_token_store(&file.path);
            let is_never_archived =
                is_secret || first.is_some_and(|name| NEVER_ARCHIVED.contains(&name));
            let is_submodule = file.new.is_some_and(|slot| slot.kind == Kind::Commit);
            if is_submodule {
                files.retain(|path, _| !path.is_within(&file.path));
            } else if is_env_file(&file.path) || (file.path.is_within(folder) && !is_never_archived)
            {
                edits.insert(file.path, None);
            }
        }
        edits.extend(files);
        self.edit(head, &edits)
    }
}

/// Returns the path in the project for a name in an archive of `folder`. Fails if the name leads
/// outside.
fn archived_path(folder: &RepoPath, name: &[u8]) -> Result<RepoPath> {
    if name.len() > MAX_ARCHIVED_PATH_BYTES {
        return Err(unusable("the archive has a name of more than 4,096 bytes"));
    }
    let mut parts = name
        .split_str("/")
        .filter(|part| !matches!(*part, b"" | b"."));
    let path = parts
        .try_fold(folder.clone(), |path, part| path.join(part))
        .ok();
    path.filter(|_| !name.starts_with(b"/")).ok_or_else(|| {
        unusable(format!(
            "the archive's `{}` leads out of the project",
            name.escape_bytes()
        ))
    })
}
