//! Takes the snapshot for new tasks, and names them.
//!
//! Tasks that start together share one scan of the working tree, one probe of the back end and
//! one snapshot.

use std::collections::BTreeSet;
use std::time::Instant;

use jiff::Timestamp;

use ftl_core::domain::event::{Event, Stage};
use ftl_core::domain::task::Task;
use ftl_core::domain::thread::join_scoped;
use ftl_core::trusted::known::KnownSecrets;
use ftl_repo::snapshot::{CapturedTree, WorktreeSurvey};
use ftl_sandbox::Runner;

use super::naming;
use super::sandbox::{SandboxInputs, current_secrets};
use super::turn::Turn;
use crate::config::Config;
use crate::config::state::ScannedTree;
use crate::flow::Result;
use crate::flow::context::{Context, Project};
use crate::flow::workspace::launch::ProbedHost;

/// A task that has a snapshot and a name, but no sandbox or record yet.
pub struct Prepared {
    pub task: Task,
    pub inputs: SandboxInputs,
}

/// Takes the snapshot and names each task. It first checks for anything that would stop any of the
/// tasks, so that such a failure writes nothing.
pub fn all(context: &Context, turns: &mut [&mut Turn]) -> Result<Vec<Prepared>> {
    let Some(first) = turns.first() else {
        return Ok(Vec::new());
    };
    let repo = &context.repo;
    let started = Instant::now();
    for turn in turns.iter() {
        turn.report(Stage::Snapshot.started());
    }
    let options = context
        .config
        .settings
        .sandbox_options(first.request.sandbox);
    let thread_repo = repo.clone();
    let probe_cache = context.home.home().probe_cache();
    let (survey, runner, taken) = std::thread::scope(|scope| {
        let checks = scope.spawn(move || {
            (
                Runner::probe_with(&options, Some(&probe_cache)),
                thread_repo.taken_names(),
            )
        });
        let survey = repo.survey();
        let (runner, taken) = join_scoped(checks);
        (survey, runner, taken)
    });
    let survey = survey?;
    let taken = taken?;
    for turn in turns.iter() {
        naming::check_chosen_name(&turn.request, &taken)?;
    }
    let probed_host = ProbedHost::new(context, runner?, &*first.crash_notes)?;
    let env_files = repo.env_files(&survey)?;
    let all_inputs = turns
        .iter()
        .map(|turn| SandboxInputs::new(context, probed_host.clone(), &env_files, turn));
    let all_inputs = all_inputs.collect::<Result<Vec<_>>>()?;

    let mut secret_sets: Vec<_> = all_inputs
        .iter()
        .map(|inputs| inputs.vault.known())
        .collect();
    for (turn, known) in turns.iter().zip(&secret_sets) {
        naming::refuse_secret_name(&turn.request, known)?;
    }
    let mut digests = BTreeSet::new();
    secret_sets.retain(|known| digests.insert(known.digest()));
    let working_tree = capture(context, survey, &secret_sets)?;
    let created = Timestamp::now();
    let working_commit = repo.commit_snapshot(working_tree.tree, created)?;
    let mut prepared = Vec::new();
    for (turn, inputs) in turns.iter().zip(all_inputs) {
        let mut snapshot = working_tree.clone();
        let mut commit = working_commit;
        if let Some(origin) = turn.request.from {
            let captured =
                repo.capture_tree(origin.tree, &context.screen(inputs.vault.known())?)?;
            // The user's own files that stayed out must still be safe from the patch.
            let mut left_out = snapshot.left_out;
            left_out.retain(|file| !captured.left_out.contains(file));
            snapshot = captured;
            snapshot.head = Some(origin.head);
            snapshot.left_out.extend(left_out);
            commit = repo.commit_snapshot(snapshot.tree, created)?;
        }
        let draft = naming::Draft {
            id: turn.id.clone(),
            sandbox: probed_host.runner.kind(),
            created,
            snapshot: commit,
            prompt: naming::prompt(context, &turn.request.work, commit, &inputs.gate_context)?,
        };
        let task = naming::new_task(context, &turn.request, draft, &snapshot);
        prepared.push((Prepared { task, inputs }, snapshot));
    }
    let named = turns.iter().zip(&mut prepared);
    let named = named.map(|(turn, (one, _))| (&turn.request, &mut one.task));
    naming::assign_final_names(named.collect(), taken)?;

    for (turn, (one, snapshot)) in turns.iter_mut().zip(&prepared) {
        turn.ended(Stage::Snapshot, started);
        announce(&context.config, turn, &one.inputs, snapshot);
    }
    Ok(prepared.into_iter().map(|(one, _)| one).collect())
}

/// Captures the working tree without the secrets in any of `secret_sets`. The sets can differ,
/// because each agent has its own key.
fn capture(
    project: &Project,
    survey: WorktreeSurvey,
    secret_sets: &[&KnownSecrets],
) -> Result<CapturedTree> {
    let repo = &project.repo;
    let known = secret_sets[0];
    let mut snapshot = repo.capture(survey, &project.screen(known)?)?;
    project.home.update(|state| {
        state.scanned = repo.must_search_for(known).then(|| ScannedTree {
            secrets: project.scan_key(known),
            tree: snapshot.tree.to_string(),
        });
    })?;
    for known in &secret_sets[1..] {
        snapshot = repo.screen_secrets(snapshot, &project.screen(known)?)?;
    }
    Ok(snapshot)
}

/// Tells the user what the sandbox will lack, and which settings its back end cannot follow.
fn announce(config: &Config, turn: &Turn, inputs: &SandboxInputs, snapshot: &CapturedTree) {
    let settings = &config.settings;
    let runner = &inputs.probed_host.runner;
    let mut notices = inputs.vault.notices();
    notices.extend(current_secrets::mask_notices(&snapshot.masked));
    notices.extend(snapshot.submodules.iter().map(|path| {
        format!(
            "the submodule {path} is not checked out, so it is an empty folder in the sandbox; \
             `git submodule update --init --recursive` fetches it"
        )
    }));
    notices.extend(runner.workspace_notice(settings.workspace));
    let left_out = snapshot.left_out.iter().cloned().map(Event::LeftOut);
    for event in left_out.chain(notices.into_iter().map(Event::Notice)) {
        turn.report(event);
    }
    let options = settings.sandbox_options(turn.request.sandbox);
    if let Some(warning) = runner.ignored_settings_warning(&options) {
        turn.report(Event::Warning(warning));
    }
}
