//! Reads the user's repository in this process, which costs far less than starting git.

use std::panic::resume_unwind;

use git2::{ObjectType, Oid, Repository, TreeWalkMode, TreeWalkResult};
use serde_json::Value;

use super::Sequence;
use super::files::Files;

impl Sequence {
    fn repository(&self) -> Repository {
        Repository::open(self.world.outside("project")).unwrap()
    }

    pub fn commit_id(&self, revision: &str) -> Option<Oid> {
        let repository = self.repository();
        let object = repository.revparse_single(revision).ok()?;
        Some(object.id())
    }

    /// Whether `line` has the commit `revision`. False if either does not exist.
    pub fn contains(&self, line: &str, revision: &str) -> bool {
        let (Some(tip), Some(commit)) = (self.commit_id(line), self.commit_id(revision)) else {
            return false;
        };
        tip == commit || self.repository().graph_descendant_of(tip, commit).unwrap()
    }

    /// Ends the sequence early if the user's git has committed a file under two names.
    pub fn files_in(&self, revision: &str) -> Files {
        Files::named(self.list_in(revision)).unwrap_or_else(|twins| resume_unwind(Box::new(twins)))
    }

    /// The name and content of each file in a commit.
    pub fn list_in(&self, revision: &str) -> Vec<(String, String)> {
        let repository = self.repository();
        let object = repository.revparse_single(revision).unwrap();
        let mut found = Vec::new();
        let tree = object.peel_to_tree().unwrap();
        let walked = tree.walk(TreeWalkMode::PreOrder, |folder, entry| {
            if entry.kind() == Some(ObjectType::Blob) {
                let blob = repository.find_blob(entry.id()).unwrap();
                let name = format!("{folder}{}", String::from_utf8_lossy(entry.name_bytes()));
                found.push((name, String::from_utf8_lossy(blob.content()).into()));
            }
            TreeWalkResult::Ok
        });
        walked.unwrap();
        found
    }

    /// A task as FTL has stored it.
    pub fn record(&self, name: &str) -> Value {
        let repository = self.repository();
        let file = repository.revparse_single(&format!("refs/ftl/tasks/{name}:task.json"));
        serde_json::from_slice(file.unwrap().as_blob().unwrap().content()).unwrap()
    }
}
