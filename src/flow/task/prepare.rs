//! Starts new tasks. Those that start together share one survey, one probe and one snapshot.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;

use ftl_core::domain::choice::Backend;
use ftl_core::domain::event::{Event, Stage};
use ftl_core::domain::task::Task;
use ftl_core::domain::thread::joined;
use ftl_core::trusted::known::KnownSecrets;
use ftl_repo::snapshot::{Captured, Survey};
use ftl_sandbox::{Keep, Runner, discard};

use super::naming;
use super::sandbox::{Sandbox, SandboxInputs, current_secrets};
use super::turn::{Opened, Turn};
use crate::config::Config;
use crate::config::state::Scanned;
use crate::flow::access::audit::{self, Step};
use crate::flow::context::{Context, Project};
use crate::flow::records::register;
use crate::flow::workspace::environment;
use crate::flow::workspace::launch::{ProbedHost, workspace_kind};
use crate::flow::{Failure, Result};

/// A task that has a snapshot and a name, but no sandbox or record yet.
pub struct Prepared {
    pub task: Task,
    inputs: SandboxInputs,
}

/// Finds out whatever would stop any of the tasks before it writes anything, then takes the
/// snapshot.
pub fn all(context: &Context, turns: &mut [&mut Turn]) -> Result<Vec<Prepared>> {
    let Some(first) = turns.first() else {
        return Ok(Vec::new());
    };
    let repo = &context.repo;
    let started = Instant::now();
    turns
        .iter()
        .for_each(|turn| turn.report(Stage::Snapshot.started()));
    let options = context
        .config
        .settings
        .sandbox_options(first.request.sandbox);
    let other = repo.clone();
    let probe_cache = context.home.home().probe_cache();
    let (survey, runner, taken) = std::thread::scope(|scope| {
        let checks = scope.spawn(move || {
            (
                Runner::probe_with(&options, Some(&probe_cache)),
                other.taken_names(),
            )
        });
        let survey = repo.survey();
        let (runner, taken) = joined(checks);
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

    let mut knowledge: Vec<_> = all_inputs
        .iter()
        .map(|inputs| inputs.vault.known())
        .collect();
    for (turn, known) in turns.iter().zip(&knowledge) {
        naming::refuse_secret_name(&turn.request, known)?;
    }
    let mut digests = BTreeSet::new();
    knowledge.retain(|known| digests.insert(known.digest()));
    let working_tree = capture(context, survey, &knowledge)?;
    let created = Timestamp::now();
    let working_commit = repo.commit_snapshot(working_tree.tree, created)?;
    let mut prepared = Vec::new();
    for (turn, inputs) in turns.iter().zip(all_inputs) {
        let mut snapshot = working_tree.clone();
        let mut commit = working_commit;
        if let Some(origin) = turn.request.from {
            snapshot.head = Some(origin.head);
            snapshot.tree = origin.tree;
            snapshot = repo.screened(snapshot, &context.screen(inputs.vault.known())?)?;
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
    naming::settle_names(named.collect(), taken)?;

    for (turn, (one, snapshot)) in turns.iter_mut().zip(&prepared) {
        turn.ended(Stage::Snapshot, started);
        announce(&context.config, turn, &one.inputs, snapshot);
    }
    Ok(prepared.into_iter().map(|(one, _)| one).collect())
}

/// Keeps out what any of the tasks knows to be secret: agents differ in their keys.
fn capture(project: &Project, survey: Survey, knowledge: &[&KnownSecrets]) -> Result<Captured> {
    let repo = &project.repo;
    let known = knowledge[0];
    let mut snapshot = repo.capture(survey, &project.screen(known)?)?;
    project.home.update(|state| {
        state.scanned = repo.searches_for(known).then(|| Scanned {
            secrets: project.scan_key(known),
            tree: snapshot.tree.to_string(),
        });
    })?;
    for known in &knowledge[1..] {
        snapshot = repo.screened(snapshot, &project.screen(known)?)?;
    }
    Ok(snapshot)
}

fn announce(config: &Config, turn: &Turn, inputs: &SandboxInputs, snapshot: &Captured) {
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
    if workspace_kind(runner, config) != settings.workspace {
        notices.push(
            "this bubblewrap has no overlays (0.11 has), so the workspace is a full copy".into(),
        );
    }
    let left_out = snapshot.left_out.iter().cloned().map(Event::LeftOut);
    left_out
        .chain(notices.into_iter().map(Event::Notice))
        .for_each(|event| turn.report(event));
    let needs_docker = settings.limits.cpus.is_some() || settings.docker_runtime.is_some();
    if needs_docker && runner.kind() != Backend::Docker {
        turn.report(Event::Warning(
            "`limits.cpus` and `docker_runtime` apply only under Docker, not to this task".into(),
        ));
    }
}

impl Prepared {
    /// The task is recorded only once it has a sandbox.
    pub fn open(self, context: &Context, turn: &mut Turn) -> Result<Opened> {
        let Self { task, mut inputs } = self;
        let started = turn.started(Stage::Boot);
        let launcher = turn.launcher(context, &inputs.probed_host);
        let tree = context.repo.tree_of(task.snapshot)?;
        let store = environment::prepare_workspace(
            &launcher,
            &turn.id,
            tree,
            turn.purpose(),
            &inputs.vault,
        )?;
        let booted =
            inputs.boot(&launcher, &store, turn, &task).and_then(
                |session| match register::register(context, task, turn.request.name.is_some()) {
                    Ok(stored) => Ok((session, stored)),
                    Err(failure) => {
                        session.close();
                        Err(failure)
                    }
                },
            );
        let (session, stored) = match booted {
            Ok(booted) => booted,
            Err(failure) => {
                let discarded = discard(store, Keep::Nothing);
                return discarded.map_err(Failure::from).and(Err(failure));
            }
        };
        let crash_notes = Arc::clone(&inputs.crash_notes);
        let sandbox = Sandbox::new(inputs, store, session, &turn.request.work, &stored.task);
        crash_notes.keep_in(&sandbox.store, &stored.task);
        turn.ended(Stage::Boot, started);
        audit::record(context, Step::Started, &stored.task)?;
        Ok(Opened {
            sandbox,
            stored,
            memory: Default::default(),
        })
    }
}
