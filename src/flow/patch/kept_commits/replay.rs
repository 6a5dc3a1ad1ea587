//! Gates the files of one commit after another, and leaves out those that may not go on the branch.

use std::collections::{BTreeMap, BTreeSet};

use ftl_core::domain::change::{Change, Entry};
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::Task;
use ftl_core::domain::verdict::{Finding, Level, Withheld};
use ftl_core::trusted::gate::{Answers, CheckedPatch};
use ftl_repo::approval::GatedTree;

use super::ApprovedPatch;
use super::series::{AgentCommit, Version};
use crate::flow::patch::approve::covers;
use crate::flow::{Result, cloud};

const MAX_NOTED_FILES: usize = 20;

/// The files that differ from the snapshot, or did so in an earlier commit.
type Files = BTreeMap<RepoPath, Version>;

/// The state of the branch while the commits are remade.
pub(super) struct Replay<'a> {
    patch: &'a ApprovedPatch<'a>,
    reviewed: BTreeMap<&'a RepoPath, &'a Option<Entry>>,
    /// The task, but starting from `beneath`, so that no commit needs anything carried.
    task: Task,
    /// The files as the agent's commits have them so far, and as the branch has them.
    committed: Files,
    accepted: Files,
    /// Why each file was left out of a commit.
    left_out: BTreeMap<RepoPath, String>,
}

impl<'a> Replay<'a> {
    pub fn new(patch: &'a ApprovedPatch<'a>) -> Result<Self> {
        let repo = &patch.context.repo;
        let mut task = patch.task.clone();
        task.base = Some(repo.commit_internally(patch.beneath, &[], "FTL: beneath a patch")?);
        let reviewed = patch.changes.iter();
        Ok(Self {
            patch,
            reviewed: reviewed.map(|change| (&change.path, &change.new)).collect(),
            task,
            committed: Files::new(),
            accepted: Files::new(),
            left_out: BTreeMap::new(),
        })
    }

    /// Returns the branch's tree after `commit`. The inner error lists why it may not have one.
    pub fn advance(
        &mut self,
        commit: &AgentCommit,
    ) -> Result<std::result::Result<GatedTree, Vec<String>>> {
        // The approval names the files that it leaves out whole, and no commit may bring them.
        let withheld = self.task.withheld.iter().filter_map(Withheld::repo_path);
        let dropped = Vec::from_iter(withheld.chain(self.patch.answers.skip.iter().cloned()));
        let is_wanted =
            |path: &RepoPath| self.reviewed.contains_key(path) || !covers(&dropped, path);
        let wanted = Vec::from_iter(commit.files.iter().filter(|(path, _)| is_wanted(path)));
        self.committed.extend(wanted.into_iter().cloned());

        let mut files = self.committed.clone();
        loop {
            let unfit = match self.try_files(&files)? {
                Attempt::Passed(tree) => {
                    self.accepted = files;
                    return Ok(Ok(tree));
                }
                Attempt::Blocked(findings) => {
                    return Ok(Err(findings.iter().map(Finding::to_string).collect()));
                }
                Attempt::Unfit(unfit) => unfit,
            };
            let mut has_progressed = false;
            for (path, reason) in &unfit {
                let before = self.accepted.get(path).unwrap_or(&Version::Unchanged);
                if let Some(version) = files.get_mut(path).filter(|version| *version != before) {
                    *version = before.clone();
                    self.left_out.insert(path.clone(), reason.clone());
                    has_progressed = true;
                }
            }
            if !has_progressed {
                let lines = unfit
                    .iter()
                    .map(|(path, reason)| format!("{path} [{reason}]"));
                return Ok(Err(lines.collect()));
            }
        }
    }

    /// Gates the snapshot with these files, and moves the result onto the branch.
    fn try_files(&self, files: &Files) -> Result<Attempt> {
        let ApprovedPatch {
            context,
            gate_context,
            gate,
            answers,
            ..
        } = self.patch;
        let repo = &context.repo;
        let changes = self.changes(files)?;
        let is_as_reviewed =
            |change: &&Change| self.reviewed.get(&change.path) == Some(&&change.new);
        // Allowing a path allows all that is below it, which a deleted file may have by now.
        let has_files_below = |path: &RepoPath| {
            changes
                .iter()
                .any(|other| other.path != *path && other.path.is_within(path))
        };
        let reviewed = changes.iter().filter(is_as_reviewed);
        let allowed = reviewed.map(|change| change.path.clone());
        let allowed = allowed.filter(|path| covers(&answers.allow, path) && !has_files_below(path));
        let answers = Answers {
            allow: allowed.collect(),
            skip: Vec::new(),
        };
        let patch = gate.check(changes.clone(), &answers)?;
        let mut unfit = withheld_files(&changes, &patch);
        let mut obstacles = Vec::from_iter(patch.obstacles().into_iter().cloned());
        if unfit.is_empty() && obstacles.is_empty() {
            let is_new =
                |change: &&Change| files.get(&change.path) != self.accepted.get(&change.path);
            let unseen = changes
                .iter()
                .filter(|change| is_new(change) && !is_as_reviewed(change));
            let unseen = Vec::from_iter(unseen.cloned());
            let mut findings = Vec::new();
            if !unseen.is_empty() {
                cloud::check_with_guardrail(context, &gate_context.known, &unseen, &mut findings);
            }
            obstacles = match patch.clear(findings) {
                Ok(patch) => {
                    let snapshot = repo.tree_of(self.task.snapshot)?;
                    return self.transplant(repo.gated_tree(snapshot, &patch, snapshot)?);
                }
                Err(obstacles) => obstacles,
            };
        }
        let mut blocks = Vec::new();
        for finding in obstacles {
            match &finding.path {
                Some(path) if finding.level == Level::Hold => {
                    unfit.insert(path.clone(), finding.rule.to_string());
                }
                _ => blocks.push(finding),
            }
        }
        Ok(if blocks.is_empty() {
            Attempt::Unfit(unfit)
        } else {
            Attempt::Blocked(blocks)
        })
    }

    fn transplant(&self, tree: GatedTree) -> Result<Attempt> {
        let paths = match self.patch.context.repo.transplant(&self.task, tree.id())? {
            Ok(transplant) if transplant.carried.is_empty() => {
                return Ok(Attempt::Passed(tree.transplanted(&transplant)?));
            }
            Ok(transplant) => transplant.carried,
            Err(conflicts) => conflicts,
        };
        let with_reason = |path| (path, "needs your uncommitted edits".to_owned());
        Ok(Attempt::Unfit(paths.into_iter().map(with_reason).collect()))
    }

    /// Returns the change from the snapshot to `files`.
    fn changes(&self, files: &Files) -> Result<Vec<Change>> {
        let old = self.patch.base.load(&Vec::from_iter(files.keys()))?;
        let mut changes = Vec::new();
        for ((path, version), old) in files.iter().zip(old) {
            let new = match (version, self.reviewed.get(path)) {
                (Version::Unreviewed(entry), _) => entry.clone(),
                (Version::Reviewed, Some(&entry)) => entry.clone(),
                _ => continue,
            };
            if new != old {
                let path = path.clone();
                changes.push(Change { path, old, new });
            }
        }
        Ok(changes)
    }

    /// Says which files were left out of a commit.
    pub fn notices(&self) -> Vec<String> {
        let named = self.left_out.iter().take(MAX_NOTED_FILES);
        let mut notices = Vec::from_iter(named.map(|(path, reason)| {
            format!("the commits lack a version of {path} that you did not review [{reason}]")
        }));
        if let Some(more @ 1..) = self.left_out.len().checked_sub(MAX_NOTED_FILES) {
            notices.push(format!("the same goes for {more} more files"));
        }
        notices
    }
}

/// What became of one set of files.
enum Attempt {
    Passed(GatedTree),
    /// These files must stay as they were, each for its reason.
    Unfit(BTreeMap<RepoPath, String>),
    Blocked(Vec<Finding>),
}

/// Returns the `changes` that the gate did not keep, each with its rule.
fn withheld_files(changes: &[Change], patch: &CheckedPatch) -> BTreeMap<RepoPath, String> {
    let kept = BTreeSet::from_iter(patch.kept().iter().map(|change| &change.path));
    let rules = patch.withheld().iter();
    let rules = BTreeMap::from_iter(rules.filter_map(|file| Some((file.repo_path()?, &file.rule))));
    let with_rule = |path: &RepoPath| {
        let mut places = [path.clone()].into_iter().chain(path.ancestors());
        let rule = places.find_map(|place| rules.get(&place));
        (
            path.clone(),
            rule.map_or("withheld".into(), ToString::to_string),
        )
    };
    let paths = changes.iter().map(|change| &change.path);
    paths
        .filter(|path| !kept.contains(path))
        .map(with_rule)
        .collect()
}
