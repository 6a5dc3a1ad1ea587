//! Starts new tasks. Those that start together share one survey, one probe and one snapshot.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;

use super::sandbox::{Outfit, Sandbox, current_secrets};
use super::turn::{Opened, Turn};
use crate::config::Config;
use crate::config::state::Scanned;
use crate::domain::choice::Backend;
use crate::domain::event::{Event, Stage};
use crate::domain::task::Task;
use crate::flow::access::audit::{self, Step};
use crate::flow::launch::{Equipment, workspace_kind};
use crate::flow::project::Project;
use crate::flow::{Failure, Result, environment, joined, record};
use crate::repo::snapshot::{Captured, Survey};
use crate::sandbox::{Keep, Runner, discard};
use crate::trusted::known::KnownSecrets;

/// A task that has a snapshot and a name, but no sandbox or record yet.
pub struct Prepared {
    pub task: Task,
    outfit: Outfit,
}

/// Finds out whatever would stop any of the tasks before it writes anything, then takes the
/// snapshot.
pub fn all(project: &Project, config: &Config, turns: &mut [&mut Turn]) -> Result<Vec<Prepared>> {
    let Some(first) = turns.first() else {
        return Ok(Vec::new());
    };
    let (repo, started) = (&project.repo, Instant::now());
    (turns.iter()).for_each(|turn| turn.report(Event::StageStarted(Stage::Snapshot)));
    let (wishes, other) = (config.settings.wishes(first.request.sandbox), repo.clone());
    let memo = project.home.home().sandbox_memo();
    let (survey, runner, taken) = std::thread::scope(|scope| {
        let checks = scope.spawn(move || {
            (
                Runner::probe_with(&wishes, Some(&memo)),
                other.taken_names(),
            )
        });
        let survey = repo.survey();
        let (runner, taken) = joined(checks);
        (survey, runner, taken)
    });
    let (survey, taken) = (survey?, taken?);
    for turn in turns.iter() {
        record::check_chosen_name(&turn.request, &taken)?;
    }
    let equipment = Equipment::new(project, config, runner?, &*first.trace)?;
    let env_files = repo.env_files(&survey)?;
    let outfits = turns
        .iter()
        .map(|turn| Outfit::new(project, config, equipment.clone(), &env_files, turn));
    let outfits = outfits.collect::<Result<Vec<_>>>()?;

    let mut knowledge: Vec<_> = outfits.iter().map(|outfit| outfit.vault.known()).collect();
    for (turn, known) in turns.iter().zip(&knowledge) {
        record::refuse_secret_name(&turn.request, known)?;
    }
    let mut digests = BTreeSet::new();
    knowledge.retain(|known| digests.insert(known.digest()));
    let (working_tree, created) = (capture(project, survey, &knowledge)?, Timestamp::now());
    let working_commit = repo.commit_snapshot(working_tree.tree, created)?;
    let mut prepared = Vec::new();
    for (turn, outfit) in turns.iter().zip(outfits) {
        let (mut snapshot, mut commit) = (working_tree.clone(), working_commit);
        if let Some(origin) = turn.request.from {
            snapshot.head = Some(origin.head);
            snapshot.tree = origin.tree;
            snapshot = repo.screened(snapshot, &project.screen(outfit.vault.known())?)?;
            commit = repo.commit_snapshot(snapshot.tree, created)?;
        }
        let draft = record::Draft {
            id: turn.id.clone(),
            sandbox: equipment.runner.kind(),
            created,
            snapshot: commit,
            prompt: record::prompt(project, &turn.request.work, commit, &outfit.context)?,
        };
        let task = record::new_task(project, &turn.request, draft, &snapshot);
        prepared.push((Prepared { task, outfit }, snapshot));
    }
    let named = turns.iter().zip(&mut prepared);
    let named = named.map(|(turn, (one, _))| (&turn.request, &mut one.task));
    record::settle_names(named.collect(), taken)?;

    for (turn, (one, snapshot)) in turns.iter_mut().zip(&prepared) {
        turn.ended(Stage::Snapshot, started);
        announce(config, turn, &one.outfit, snapshot);
    }
    Ok(prepared.into_iter().map(|(one, _)| one).collect())
}

/// Keeps out what any of the tasks knows to be secret: agents differ in their keys.
fn capture(project: &Project, survey: Survey, knowledge: &[&KnownSecrets]) -> Result<Captured> {
    let (repo, known) = (&project.repo, knowledge[0]);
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

fn announce(config: &Config, turn: &Turn, outfit: &Outfit, snapshot: &Captured) {
    let (settings, runner) = (&config.settings, &outfit.equipment.runner);
    let mut notices = outfit.vault.notices();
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
    (left_out.chain(notices.into_iter().map(Event::Notice))).for_each(|event| turn.report(event));
    let needs_docker = settings.limits.cpus.is_some() || settings.docker_runtime.is_some();
    if needs_docker && runner.kind() != Backend::Docker {
        turn.report(Event::Warning(
            "`limits.cpus` and `docker_runtime` apply only under Docker, not to this task".into(),
        ));
    }
}

impl Prepared {
    /// The task is recorded only once it has a sandbox.
    pub fn open(self, project: &Project, config: &Config, turn: &mut Turn) -> Result<Opened> {
        let (Self { task, mut outfit }, started) = (self, turn.started(Stage::Boot));
        let launcher = turn.launcher(project, config, &outfit.equipment);
        let tree = project.repo.tree_of(task.snapshot)?;
        let store = environment::furnish(&launcher, &turn.id, tree, turn.purpose(), &outfit.vault)?;
        let booted =
            (outfit.boot(&launcher, &store, turn, &task)).and_then(
                |session| match record::register(project, task, turn.request.name.is_some()) {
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
        let trace = Arc::clone(&outfit.trace);
        let sandbox = Sandbox::new(outfit, store, session, &turn.request.work, &stored.task);
        trace.keep_in(&sandbox.store, &stored.task);
        turn.ended(Stage::Boot, started);
        audit::record(project, Step::Started, &stored.task)?;
        Ok(Opened {
            sandbox,
            stored,
            memory: Default::default(),
        })
    }
}
