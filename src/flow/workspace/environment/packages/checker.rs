//! Decides whether the tasks that installed packages saw a file that is now hidden or secret.
//!
//! That takes a search of each task's tree, so the trees that passed are remembered. A later task
//! then checks only what has changed in the project since the last one.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use gix::ObjectId;
use serde::{Deserialize, Serialize};

use ftl_core::domain::change::BaseTree;
use ftl_core::domain::path::RepoPath;
use ftl_core::trusted::known::KnownSecrets;

use crate::flow::Result;
use crate::flow::context::Project;

const FILE: &str = "packages-checked.v1.json";
/// How many records are saved. Each set of secrets needs its own, and agents have different keys.
const RECORDS_KEPT: usize = 4;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Record {
    /// A digest of the secrets that were searched for.
    secrets: String,
    /// The trees that held none of them.
    passed: BTreeSet<String>,
    /// The tree of the latest snapshot.
    tree: String,
    /// The files that those trees may have and that snapshot lacks. Only these can be hidden.
    gone: BTreeSet<RepoPath>,
}

/// Checks earlier tasks' trees against one snapshot. Use it only while the project's layer cache is
/// locked.
pub struct OriginChecker<'a> {
    project: &'a Project,
    known: &'a KnownSecrets,
    snapshot: ObjectId,
    file: PathBuf,
    saved: Vec<Record>,
    record: Record,
}

impl<'a> OriginChecker<'a> {
    pub fn open(project: &'a Project, snapshot: ObjectId, known: &'a KnownSecrets) -> Self {
        let file = project.home.environment().join(FILE);
        let saved = fs::read(&file).unwrap_or_default();
        let mut checker = Self {
            project,
            known,
            snapshot,
            file,
            saved: serde_json::from_slice(&saved).unwrap_or_default(),
            record: Record {
                secrets: project.scan_key(known),
                tree: snapshot.to_string(),
                ..Record::default()
            },
        };
        if let Some(record) = checker.updated_record() {
            checker.record = record;
        }
        checker
    }

    /// Returns the saved record for these secrets, brought up to date. Returns None if there is
    /// none, or if one of its `gone` files is now hidden.
    fn updated_record(&self) -> Option<Record> {
        let mut saved = self.saved.iter();
        let mut record = saved
            .find(|one| one.secrets == self.record.secrets)?
            .clone();
        record
            .gone
            .extend(self.gone_from(record.tree.parse().ok()?).ok()?);
        record.tree = self.snapshot.to_string();
        if !record.gone.is_empty() {
            let base = self.project.repo.base(self.snapshot, &[]).ok()?;
            let is_shown =
                |path: &RepoPath, is_folder| matches!(base.is_left_out(path, is_folder), Ok(false));
            let is_in_view = |path: &RepoPath| {
                path.ancestors().all(|folder| is_shown(&folder, true)) && is_shown(path, false)
            };
            if !record.gone.iter().all(is_in_view) {
                return None;
            }
        }
        Some(record)
    }

    /// Returns the files that `tree` has and the snapshot lacks.
    fn gone_from(&self, tree: ObjectId) -> Result<Vec<RepoPath>> {
        let differences = self.project.repo.diff(tree, self.snapshot)?.into_iter();
        let gone = differences.filter(|file| file.new.is_none());
        Ok(gone.map(|file| file.path).collect())
    }

    /// Describes what a task that saw `tree` had and the next task must not have. Returns None if
    /// there is nothing.
    pub fn objection(&mut self, tree: &str) -> Option<&'static str> {
        if self.record.passed.contains(tree) {
            return None;
        }
        let check = |seen| -> Result<_> {
            let repo = &self.project.repo;
            let is_unfit = repo.exposes_hidden_content(seen, self.snapshot, self.known)?;
            (!is_unfit).then(|| self.gone_from(seen)).transpose()
        };
        match tree.parse().map(check) {
            Ok(Ok(Some(gone))) => {
                self.record.gone.extend(gone);
                self.record.passed.insert(tree.into());
                None
            }
            Ok(Ok(None)) => Some("a file that is now hidden or holds a secret"),
            _ => Some("files that cannot be checked because git no longer has them"),
        }
    }

    /// Saves the record. An error is ignored, since the next task then checks every tree again.
    pub fn save(mut self) {
        if self.saved.contains(&self.record) {
            return;
        }
        self.saved.retain(|one| one.secrets != self.record.secrets);
        self.saved.insert(0, self.record);
        self.saved.truncate(RECORDS_KEPT);
        if let Ok(content) = serde_json::to_vec(&self.saved) {
            let _ = fs::write(&self.file, content);
        }
    }
}
