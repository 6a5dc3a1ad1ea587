//! Decides whether the tasks that installed packages saw a file that is now hidden or secret.
//!
//! That takes a search of each task's tree, so the trees that passed are remembered. A later task
//! then pays only for what has changed in the project since the last one.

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
/// Agents differ in their keys, and each set of secrets has a record of its own.
const RECORDS_KEPT: usize = 4;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Record {
    /// Stands for the secrets that were searched for.
    secrets: String,
    /// The trees that held none of them.
    passed: BTreeSet<String>,
    /// The latest snapshot.
    tree: String,
    /// The files that those trees may have and that snapshot lacks. Only these can be hidden.
    gone: BTreeSet<RepoPath>,
}

/// Use it while the project's cache of layers is locked.
pub struct Checker<'a> {
    project: &'a Project,
    known: &'a KnownSecrets,
    snapshot: ObjectId,
    file: PathBuf,
    saved: Vec<Record>,
    record: Record,
}

impl<'a> Checker<'a> {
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
        if let Some(record) = checker.still_true() {
            checker.record = record;
        }
        checker
    }

    /// The saved record for these secrets, brought up to date. None if a file in it is now hidden.
    fn still_true(&self) -> Option<Record> {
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
            record.gone.iter().all(is_in_view).then_some(())?;
        }
        Some(record)
    }

    fn gone_from(&self, tree: ObjectId) -> Result<Vec<RepoPath>> {
        let differences = self.project.repo.diff(tree, self.snapshot)?.into_iter();
        let gone = differences.filter(|file| file.new.is_none());
        Ok(gone.map(|file| file.path).collect())
    }

    /// What a task that saw `tree` had and the next must not, if anything.
    pub fn objection(&mut self, tree: &str) -> Option<&'static str> {
        if self.record.passed.contains(tree) {
            return None;
        }
        let check = |seen| -> Result<_> {
            let repo = &self.project.repo;
            let is_unfit = repo.shows_too_much(seen, self.snapshot, self.known)?;
            (!is_unfit).then(|| self.gone_from(seen)).transpose()
        };
        match tree.parse().map(check) {
            Ok(Ok(Some(gone))) => {
                self.record.gone.extend(gone);
                self.record.passed.insert(tree.into());
                None
            }
            Ok(Ok(None)) => Some("a file that is now hidden or holds a secret"),
            _ => Some("files that git no longer has, and that so cannot be checked"),
        }
    }

    /// If this fails, the next task checks every tree again.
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
