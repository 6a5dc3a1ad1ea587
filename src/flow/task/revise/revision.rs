//! What an edit and a sync share: the task's new files are gated, saved and tested.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use bstr::ByteSlice;
use gix::ObjectId;

use ftl_core::domain::change::Change;
use ftl_core::domain::choice::Backend;
use ftl_core::domain::event::{Event, Reporter, Stage};
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::rule::RuleId;
use ftl_core::domain::task::{Activity, State, Task};
use ftl_core::domain::verdict::{Finding, Withheld};
use ftl_core::trusted::gate::{self, Answers, CheckedPatch, Gate, GateContext};
use ftl_core::trusted::secrets::EnvFile;
use ftl_repo::tasks::Stored;
use ftl_repo::{Repo, RepoError};
use ftl_sandbox::Runner;
use ftl_sandbox::store::TaskStore;

use super::withheld;
use super::workspace::WorkspaceNotes;
use crate::flow::access::audit::{self, AuditEvent};
use crate::flow::advice::{Advisers, testing};
use crate::flow::context::Context;
use crate::flow::context::agents::{agent_key, choose_agent};
use crate::flow::failure::Exit;
use crate::flow::records::{finish, proof, tasks};
use crate::flow::task::find_own;
use crate::flow::workspace::launch::Launcher;
use crate::flow::{Failure, Result};

/// A change to a task that is under way. It holds the lock on the task's folder.
pub struct Revision<'a> {
    context: &'a Context,
    reporter: &'a dyn Reporter,
    pub gate_context: GateContext,
    /// None if the task's sandbox has been removed. A follow-up then makes one from the patch.
    store: Option<TaskStore>,
}

/// A task's new files, before the gate has seen them.
pub struct Proposal {
    /// The task, with the snapshot that the files build on.
    pub task: Task,
    pub tree: ObjectId,
    /// The paths that the user has set by hand.
    pub edited: BTreeSet<RepoPath>,
    /// The edits that are not in `tree`, because the gate is sure to withhold them.
    pub unstored: Vec<Change>,
    /// The findings that the task had when `tree` was last its result, if it ever was.
    pub earlier_findings: Vec<Finding>,
}

/// Fails unless the task is one of the user's own, is idle, and is still as it was read.
pub fn require_revisable(context: &Context, stored: &Stored) -> Result<()> {
    tasks::require_idle(&stored.task)?;
    // A follow-up that is still starting may be making a sandbox from the present patch.
    let live = find_own(context, &stored.task.name)?.task.live;
    if live.is_some_and(|live| live.activity != Activity::Testing) {
        return Err(tasks::still_running(&stored.task.name));
    }
    require_current(context, stored)
}

fn require_current(context: &Context, stored: &Stored) -> Result<()> {
    if context.repo.is_current(stored)? {
        return Ok(());
    }
    let raced = RepoError::Raced(stored.task.name.to_string());
    Err(Failure::refused(raced))
}

/// Returns the tree of the task's snapshot with its patch.
pub fn result_of(repo: &Repo, task: &Task) -> Result<ObjectId> {
    Ok(repo.tree_of(task.commit.unwrap_or(task.snapshot))?)
}

impl<'a> Revision<'a> {
    pub fn start(
        context: &'a Context,
        stored: &Stored,
        env_files: &[EnvFile],
        reporter: &'a dyn Reporter,
    ) -> Result<Self> {
        let task = &stored.task;
        require_revisable(context, stored)?;
        let store = tasks::open_store(context, task)?;
        require_current(context, stored)?;
        // The agent's key is a secret too, but an edit must work where there is no key.
        let agent = task.agent.as_deref();
        let agent =
            agent.and_then(|name| choose_agent(context, Some(name), task.model.as_deref()).ok());
        let key = agent
            .filter(|agent| !agent.profile().key_variables.is_empty())
            .and_then(|agent| agent_key(agent).ok());
        let open = |key| context.task_vault(env_files, key, Some(&task.resume.seed));
        let vault = open(key.as_ref()).or_else(|_| open(None))?;
        Ok(Self {
            context,
            reporter,
            gate_context: context.gate_context(vault.known()),
            store,
        })
    }

    /// Gates the proposal, and saves it in place of `stored`. If this fails, nothing has changed.
    /// Returns the files that the gate has newly withheld.
    pub fn save(self, stored: &mut Stored, proposal: Proposal) -> Result<Vec<Withheld>> {
        let repo = &self.context.repo;
        let before = &stored.task;
        let Proposal {
            mut task,
            tree,
            edited,
            unstored,
            earlier_findings,
        } = proposal;
        let (patch, tree) = self.gate(&task, tree, unstored)?;
        self.list_withheld(&mut task, &patch, &edited)?;
        let replaced = task.commit.take();
        task.replaced.extend(replaced);
        finish::record_patch(self.context, &self.gate_context, &mut task, &patch, tree)?;
        let remembered = credentials_still_there(repo, before, &task)?;
        task.findings.extend(remembered);
        for finding in earlier_findings {
            if gate::is_credential_rule(&finding.rule) && !task.findings.contains(&finding) {
                task.findings.push(finding);
            }
        }
        // Kept tests are put back before each run, which must not undo an edit to them.
        if let Some(tests) = &mut task.generated {
            tests.kept &= !tests.files.iter().any(|path| edited.contains(path));
        }
        task.revise()?;
        task.drop_empty_round();

        let notes = self.note_changes(before, &mut task, &edited)?;
        let mut revised = stored.clone();
        revised.task = task;
        proof::keep(self.context, &revised.task)?;
        repo.save_task(&mut revised)?;
        *stored = revised;

        if let Some((store, notes)) = self.store.as_ref().zip(notes)
            && let Err(failure) = notes.catch_up(self.context, store, &stored.task)
        {
            self.reporter.report(Event::Warning(format!(
                "the patch has changed, but its sandbox gets the files only at the next follow-up: {}",
                failure.message
            )));
        }
        Ok(patch.withheld().to_vec())
    }

    /// Returns what the gate keeps of `tree`, as a patch and as a tree.
    fn gate(
        &self,
        task: &Task,
        tree: ObjectId,
        unstored: Vec<Change>,
    ) -> Result<(CheckedPatch, ObjectId)> {
        let repo = &self.context.repo;
        let snapshot = repo.tree_of(task.snapshot)?;
        let base = repo.base(snapshot, &task.left_out)?;
        let mut changes = repo.changes(snapshot, tree)?;
        changes.retain(|change| unstored.iter().all(|other| other.path != change.path));
        changes.extend(unstored);
        let patch = Gate::new(&base, &self.gate_context)?.check(changes, &Answers::default())?;
        let tree = repo.tree_with(snapshot, &patch, Some(tree))?;

        let shown = repo.under_attributes_of(snapshot, tree)?;
        let tainted = repo.secrets_by_filter(snapshot, shown, &self.gate_context.known)?;
        if !tainted.is_empty() {
            return Err(Failure::refused(
                "nothing was changed, since your filters would put a real secret in these files",
            )
            .details(tainted)
            .hint(format!(
                "delete them with `ftl run --continue {} -- rm PATH`",
                task.name
            )));
        }
        Ok((patch, tree))
    }

    /// Adds what `patch` withholds to what the task's workspace still holds of its withheld files.
    fn list_withheld(
        &self,
        task: &mut Task,
        patch: &CheckedPatch,
        edited: &BTreeSet<RepoPath>,
    ) -> Result<()> {
        let is_edited =
            |file: &Withheld| file.repo_path().is_some_and(|path| edited.contains(&path));
        task.withheld.retain(|file| !is_edited(file));
        task.withheld.extend_from_slice(patch.withheld());
        task.withheld.sort();
        task.withheld.dedup_by(|one, other| one.path == other.path);
        task.admissible.retain(|file| !edited.contains(&file.path));
        if let Some(store) = &self.store {
            for file in finish::save_admissible(store, patch)? {
                task.admissible.retain(|other| other.path != file.path);
                task.admissible.push(file);
            }
        }
        Ok(())
    }

    /// Notes, in the task's folder, where its workspace is about to fall behind its record. A
    /// withheld file of the agent's is never written over: a sync leaves it, and an edit fails.
    fn note_changes(
        &self,
        before: &Task,
        task: &mut Task,
        edited: &BTreeSet<RepoPath>,
    ) -> Result<Option<WorkspaceNotes>> {
        let Some(store) = &self.store else {
            return Ok(None);
        };
        let repo = &self.context.repo;
        let mut notes = WorkspaceNotes::read(store)?;
        let result = result_of(repo, task)?;
        let old_result = result_of(repo, before)?;
        let mut old_trees = vec![old_result];
        if before.has_outgrown_workspace() {
            // The workspace holds the result of some earlier round, and lacks the branch's.
            old_trees.push(repo.tree_of(before.resume.checkout)?);
            for round in &before.earlier {
                old_trees.push(result_of(repo, round)?);
            }
            notes.snapshots.push(task.snapshot);
        }
        let mut admissible = task.admissible.clone();
        admissible.retain(|file| edited.contains(&file.path));
        let mut changed = BTreeSet::from_iter(admissible.iter().map(|file| file.path.clone()));
        for old in old_trees {
            changed.extend(repo.diff(old, result)?.into_iter().map(|file| file.path));
        }
        let (by_hand, others): (Vec<_>, Vec<_>) =
            changed.into_iter().partition(|path| edited.contains(path));

        notes
            .by_hand
            .retain(|file| before.admissible.contains(file));
        let mut replacing = by_hand.clone();
        replacing.retain(|path| notes.by_hand.iter().all(|own| own.path != *path));
        // An approval keeps what it skipped in git, unless the gate had withheld that before.
        let is_only_copy = |file: &&Withheld| {
            let is_admissible = |path| before.admissible.iter().any(|kept| kept.path == path);
            file.rule != RuleId::SKIPPED || file.repo_path().is_some_and(is_admissible)
        };
        let only_copies = Vec::from_iter(before.withheld.iter().filter(is_only_copy).cloned());
        let lost = withheld::in_the_way(self.context, store, &only_copies, old_result, &replacing)?;
        if !lost.is_empty() {
            return Err(withheld::refusal(&task.name, &lost));
        }
        notes.by_hand.extend(admissible);
        notes.unwritten.extend(by_hand);
        notes
            .unwritten
            .extend(self.spare_withheld(store, task, old_result, others)?);
        if task.earlier.is_empty() && task.snapshot != before.snapshot {
            let [old, new] = [before.snapshot, task.snapshot].map(|commit| repo.tree_of(commit));
            let moved = repo.diff(old?, new?)?.into_iter();
            notes.uncommitted.extend(moved.map(|file| file.path));
            notes.snapshots.push(task.snapshot);
        }
        notes.write(store)?;
        Ok(Some(notes))
    }

    /// Returns the `paths` that can be written without harm to a withheld file. The others are
    /// listed as withheld, so that later changes spare them too.
    fn spare_withheld(
        &self,
        store: &TaskStore,
        task: &mut Task,
        old_result: ObjectId,
        mut paths: Vec<RepoPath>,
    ) -> Result<Vec<RepoPath>> {
        let listed = |files: &[Withheld]| -> BTreeSet<RepoPath> {
            files.iter().filter_map(Withheld::repo_path).collect()
        };
        let mut spared = listed(&task.withheld);
        let mut unlisted = paths.clone();
        unlisted.retain(|path| !spared.contains(path));
        let found =
            withheld::in_the_way(self.context, store, &task.withheld, old_result, &unlisted)?;
        spared.extend(listed(&found));
        task.withheld.extend(found);
        task.withheld.sort();
        for path in paths.iter().filter(|path| spared.contains(*path)) {
            self.reporter.report(Event::Warning(format!(
                "{path} is withheld, so the task's sandbox keeps its own version of it"
            )));
        }
        paths.retain(|path| !spared.contains(path));
        Ok(paths)
    }
}

/// Returns the findings of `before` on credentials whose lines the patch of `task` still has. The
/// run that made them may have known secrets and shadows that this process does not.
fn credentials_still_there(repo: &Repo, before: &Task, task: &Task) -> Result<Vec<Finding>> {
    let [old, new] = [before, task].map(|task| result_of(repo, task));
    let [old, new] = [old?, new?];
    let snapshot = repo.tree_of(task.snapshot)?;
    let mut found = Vec::<Finding>::new();
    if before.approval.is_some() {
        return Ok(found);
    }
    for finding in &before.findings {
        let Some(path) = finding.path.as_ref() else {
            continue;
        };
        if !gate::is_credential_rule(&finding.rule) {
            continue;
        }
        let [original, old, new] = [snapshot, old, new].map(|tree| repo.stored_file(tree, path));
        let [original, old, new] = [original?, old?, new?].map(Option::unwrap_or_default);
        let text = finding
            .line
            .and_then(|number| old.lines().nth((number as usize).saturating_sub(1)));
        let line_in = |content: &[u8]| {
            let same = content
                .lines()
                .zip(1..)
                .find(|(line, _)| Some(*line) == text);
            same.map(|(_, number): (_, u32)| number)
        };
        let line = if new == old {
            finding.line
        } else {
            line_in(&new)
        };
        let is_gone = new != old && line.is_none();
        if is_gone || new == original || line_in(&original).is_some() {
            continue;
        }
        let is_known = |other: &Finding| {
            other.rule == finding.rule && other.path == finding.path && other.line == line
        };
        if !task.findings.iter().chain(&found).any(is_known) {
            found.push(Finding {
                line,
                ..finding.clone()
            });
        }
    }
    Ok(found)
}

/// Runs the tests that the task already has, and calls no model. The change is saved by now, so
/// only an interrupt is a failure.
pub fn test_again(
    context: &Context,
    stored: &mut Stored,
    reporter: Arc<dyn Reporter>,
) -> Result<()> {
    let advisers = Advisers::without_models();
    let task = &stored.task;
    let is_ready = task.state == State::Pending && task.unresolved.is_empty();
    if !is_ready || !advisers.have_work(&context.config, task) {
        return Ok(());
    }
    let name = task.name.clone();
    let backend = Some(task.sandbox).filter(|&backend| backend != Backend::Auto);
    let mut run = || -> Result<()> {
        let runner = Runner::probe(&context.config.settings.sandbox_options(backend))?;
        let launcher = Launcher::new(context, runner, reporter.clone())?;
        let started = Instant::now();
        reporter.report(Stage::Tests.started());
        let checked = testing::check(&launcher, &advisers, &mut stored.task);
        reporter.report(Stage::Tests.ended(started.elapsed()));
        testing::save_results(context, stored)?;
        checked?;
        if stored.task.tests.is_empty() {
            return Ok(());
        }
        audit::record(context, AuditEvent::Tested, &stored.task)
    };
    match run() {
        Err(failure) if failure.exit == Exit::Interrupted => {
            Err(failure.hint(format!("the patch has changed; `ftl test {name}` tests it")))
        }
        Err(failure) => {
            reporter.report(Event::Warning(format!(
                "the tests did not run: {}; `ftl test {name}` tries again",
                failure.message
            )));
            Ok(())
        }
        Ok(()) => Ok(()),
    }
}
