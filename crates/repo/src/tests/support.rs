//! A temporary repository, and short ways to fill it.
//!
//! In a test build, `git::command` and `Repo::open` ignore the environment and the user's and the
//! system's git configuration, so only the repository's own settings apply.

use std::ops::Deref;

use gix::ObjectId;
use tempfile::TempDir;

use ftl_core::domain::id::CommitId;
use ftl_core::domain::path::RepoPath;

use crate::Repo;
use crate::tree::{Edits, Kind, Slot};

/// A repository with no commits, which is deleted when this is dropped.
pub struct TestRepo {
    repo: Repo,
    folder: TempDir,
}

impl TestRepo {
    pub fn new() -> Self {
        Self::with_config("")
    }

    /// Makes a repository with the text `extra` at the end of its config file.
    pub fn with_config(extra: &str) -> Self {
        let folder = TempDir::with_prefix("ftl-repo-test-").unwrap();
        run_git(&folder, &["init", "--template=", "--object-format=sha1"]);
        let file = folder.path().join(".git/config");
        let config = std::fs::read_to_string(&file).unwrap();
        let identity = "[user]\nname = Dev\nemail = dev@example.test\n";
        std::fs::write(&file, format!("{config}{identity}{extra}")).unwrap();
        let repo = Repo::discover(Some(folder.path())).unwrap();
        Self { repo, folder }
    }

    /// Runs plain git in the repository, and returns what it prints, trimmed.
    pub fn run_git(&self, arguments: &[&str]) -> String {
        run_git(&self.folder, arguments)
    }

    /// Writes the blob of a regular file.
    pub fn file(&self, content: &str) -> Slot {
        Slot {
            kind: Kind::Blob,
            id: self.write_blob(content.as_bytes()).unwrap(),
        }
    }

    /// Writes the blob of an executable file.
    pub fn executable(&self, content: &str) -> Slot {
        Slot {
            kind: Kind::BlobExecutable,
            ..self.file(content)
        }
    }

    /// Writes a tree of regular files, each given as its path and its content.
    pub fn tree(&self, files: &[(&str, &str)]) -> ObjectId {
        let edits: Edits = files
            .iter()
            .map(|&(name, content)| (path(name), Some(self.file(content))))
            .collect();
        self.edit(self.empty_tree(), &edits).unwrap()
    }

    /// Writes a commit with no parents, whose one file holds `content`.
    pub fn commit_of(&self, content: &str) -> CommitId {
        let tree = self.tree(&[("file", content)]);
        self.commit_internally(tree, &[], content).unwrap()
    }
}

impl Deref for TestRepo {
    type Target = Repo;

    fn deref(&self) -> &Repo {
        &self.repo
    }
}

fn run_git(folder: &TempDir, arguments: &[&str]) -> String {
    let output = crate::git::command()
        .current_dir(folder)
        .args(arguments)
        .output()
        .unwrap();
    assert!(output.status.success(), "git {arguments:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

pub fn path(text: &str) -> RepoPath {
    RepoPath::new(text).unwrap()
}

/// Returns `line 1` to `line 20`, with other text at the numbers in `replaced`.
pub fn lines(replaced: &[(usize, &str)]) -> String {
    let mut all: Vec<_> = (1..=20).map(|number| format!("line {number}\n")).collect();
    for &(number, text) in replaced {
        all[number - 1] = format!("{text}\n");
    }
    all.concat()
}
