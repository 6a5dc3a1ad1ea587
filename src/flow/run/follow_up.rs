//! Opens a task for another turn, in the same workspace and the agent's same conversation.

use jiff::Timestamp;

use super::sandbox::{Outfit, Sandbox, current_secrets};
use super::turn::{Opened, Turn};
use crate::agents::Agent;
use crate::config::Config;
use crate::domain::choice::Backend;
use crate::domain::event::{Event, Stage};
use crate::domain::id::TaskName;
use crate::domain::path::RepoPath;
use crate::domain::task::{State, Task, Usage};
use crate::flow::access::audit::{self, Step};
use crate::flow::environment::{self, transfer};
use crate::flow::launch::Equipment;
use crate::flow::patch::{adopt, proof};
use crate::flow::project::Project;
use crate::flow::work::{Memory, Work};
use crate::flow::{Failure, Result, record, tasks};
use crate::guest::protocol::{Area, Found};
use crate::repo::tasks::Stored;
use crate::sandbox::session::Session;
use crate::sandbox::store::{Claim, TaskStore};
use crate::sandbox::{Keep, Runner, discard};

/// A task that can be taken further. A fetched branch of that name becomes one.
pub fn find_own(project: &Project, name: &TaskName) -> Result<Stored> {
    let stored = match tasks::find(project, name) {
        Ok(stored) => stored,
        Err(failure) => adopt::record_branch(project, name)?.ok_or(failure)?,
    };
    // A fork gets proofs of its own for the earlier approvals, so these must be real too.
    let is_proven = |round: &Task| proof::exists(project, round);
    let is_own = is_proven(&stored.task) && stored.task.earlier.iter().all(is_proven);
    match stored.task.state {
        State::Running => Err(tasks::still_running(name)),
        State::Rejected => Err(Failure::refused(format!(
            "`{name}` was rejected, and its sandbox is gone"
        ))
        .hint(format!("`ftl diff {name}` still prints its patch"))),
        _ if !is_own => Err(
            Failure::refused(format!("`{name}` was not started on this machine"))
                .hint("apply its change, and start a task from there"),
        ),
        _ => Ok(stored),
    }
}

/// The task's folder, unless it has been removed.
pub fn claim(project: &Project, task: &Task) -> Result<Option<TaskStore>> {
    match tasks::claim(project, task)? {
        Claim::Claimed(store) if store.is_furnished() => Ok(Some(store)),
        // FTL was killed while making it anew, so no agent has worked in it.
        Claim::Claimed(store) => Ok(discard(store, Keep::Nothing).map(|()| None)?),
        Claim::Missing => Ok(None),
        Claim::Busy => Err(
            Failure::refused(format!("`{}` is open in another FTL", task.name))
                .hint("go on with it there, or leave that one first"),
        ),
    }
}

/// Sets an approved patch aside, so that what comes next is reviewed and committed by itself.
pub fn start_new_patch(project: &Project, task: &mut Task) -> Result<()> {
    if task.approval.is_none() {
        return Ok(());
    }
    let approved = project.repo.tree_of(task.commit)?;
    let snapshot = project.repo.commit_snapshot(approved, Timestamp::now())?;
    Ok(task.start_round(snapshot)?)
}

pub(super) fn open(
    project: &Project,
    config: &Config,
    turn: &mut Turn,
    running: Option<Sandbox>,
) -> Result<Opened> {
    let mut stored =
        (turn.continued.clone()).ok_or_else(|| Failure::usage("there is no task to continue"))?;
    let started = turn.started(Stage::Boot);
    let running = running
        .filter(|sandbox| *sandbox.store.id() == stored.task.id)
        .filter(|_| !stored.task.has_outgrown_workspace());
    if let Some(round) = stored.task.branch_rounds().last()
        && let Some(tip) = project.repo.branch_tip(&stored.task.name)?
        && project.repo.tree_of(tip)? != project.repo.tree_of(round.approved_tip())?
    {
        turn.report(Event::Notice(format!(
            "{} has changed since its approval; the agent goes on from what was approved, and \
             its commit will go on top of the branch",
            stored.task.name.branch()
        )));
    }
    let (sandbox, is_rebuilt) = match running {
        Some(sandbox)
            if sandbox.suits(&turn.request.work, config)
                && sandbox.has_current_env_files(project)?
                && current_secrets::has_all_grants(&sandbox, config)? =>
        {
            current_secrets::announce(project, turn, &stored.task, &sandbox.outfit.vault)?;
            current_secrets::announce_layers(turn, &sandbox.store);
            turn.take_over(&sandbox.outfit.trace);
            (sandbox, false)
        }
        Some(Sandbox { guest, store, .. }) => {
            drop(guest);
            boot(project, config, turn, &mut stored, Some(store))?
        }
        None => {
            let mut store = claim(project, &stored.task)?;
            if let Some(old) = store.take_if(|_| stored.task.has_outgrown_workspace()) {
                discard_outgrown(turn, &stored.task, old)?;
            }
            boot(project, config, turn, &mut stored, store)?
        }
    };

    let (task, work) = (&mut stored.task, &turn.request.work);
    let mut memory = Memory::New;
    if let Work::Agent { agent, model, .. } = work {
        let is_same = task.agent.as_deref() == Some(agent.name()) && !is_rebuilt;
        let session = sandbox.guest.session()?;
        memory = match is_same.then(|| conversation(session, agent)).flatten() {
            Some(id) => Memory::Resumed(id),
            None => {
                turn.report(Event::Notice(format!(
                    "{} has no conversation in this sandbox, so it starts a new one on the task's files",
                    agent.profile().title
                )));
                task.sitting.spent = Usage::default();
                Memory::Told(
                    task.earlier
                        .iter()
                        .chain([&*task])
                        .map(Task::brief)
                        .collect(),
                )
            }
        };
        (task.agent, task.model) = (Some(agent.name().into()), model.clone());
    }
    start_new_patch(project, task)?;
    let prompt = record::prompt(project, work, task.snapshot, &sandbox.outfit.context)?;
    task.start_turn(prompt)?;

    // Before the record, or a crash would be recovered with the last turn's ending.
    sandbox.outfit.trace.keep_in(&sandbox.store, task);
    proof::keep(project, task)?;
    project.repo.save_task(&mut stored)?;
    turn.ended(Stage::Boot, started);
    audit::record(project, Step::FollowedUp, &stored.task)?;
    Ok(Opened {
        sandbox,
        stored,
        memory,
    })
}

/// Removes a sandbox that lacks what the user has added to the branch. It may hold the only copy
/// of the withheld files.
fn discard_outgrown(turn: &Turn, task: &Task, store: TaskStore) -> Result<()> {
    let name = &task.name;
    if !task.withheld.is_empty() && !turn.request.is_fresh {
        return Err(Failure::refused(format!(
            "`{name}` needs a new sandbox for the branch as you last approved it, which would lack these withheld files"
        ))
        .details(task.withheld.iter().map(|file| &file.path))
        .hint(format!("`ftl export {name} --withheld DIR` saves them"))
        .hint("then run this again with `--fresh`"));
    }
    turn.report(Event::Notice(
        "the task gets a new sandbox, with the branch as you last approved it; the agent's \
         conversation and stashes end here"
            .into(),
    ));
    Ok(discard(store, Keep::Nothing)?)
}

/// Also says whether the workspace had to be made anew, from the task's patch.
fn boot(
    project: &Project,
    config: &Config,
    turn: &Turn,
    stored: &mut Stored,
    store: Option<TaskStore>,
) -> Result<(Sandbox, bool)> {
    let repo = &project.repo;
    // A task that was made of a branch has had no sandbox yet.
    if stored.task.sandbox == Backend::Auto {
        stored.task.sandbox = Runner::probe(&config.settings.wishes(turn.request.sandbox))?.kind();
    }
    let backend = stored.task.sandbox;
    if (turn.request.sandbox).is_some_and(|asked| asked != backend && asked != Backend::Auto) {
        turn.report(Event::Notice(format!(
            "the task stays on {backend}, which has its files"
        )));
    }
    let runner = Runner::probe(&config.settings.wishes(Some(backend)))?;
    let equipment = Equipment::new(project, config, runner, &*turn.trace)?;
    let launcher = turn.launcher(project, config, &equipment);
    let mut outfit = Outfit::new(
        project,
        config,
        equipment,
        &repo.env_files(&repo.survey()?)?,
        turn,
    )?;
    let store =
        current_secrets::keep_or_discard(project, config, turn, &mut stored.task, store, &outfit)?;
    let is_rebuilt = store.is_none();
    let store = match store {
        Some(store) => store,
        None => {
            let checkout = stored.task.commit.unwrap_or(stored.task.snapshot);
            let (snapshot, tree) = (repo.tree_of(stored.task.snapshot)?, repo.tree_of(checkout)?);
            // Saved first: changes are found by comparing the workspace with this commit.
            stored.task.sitting.checkout = checkout;
            repo.save_task(stored)?;
            // What `setup` builds from a patch that nobody has approved must serve no later task.
            let purpose = match stored.task.state {
                State::Pending => turn.purpose().with_patch_on(snapshot),
                _ => turn.purpose(),
            };
            environment::furnish(&launcher, &turn.id, tree, purpose, &outfit.vault)?
        }
    };
    let task = &stored.task;
    let session = outfit.boot(&launcher, &store, turn, task)?;
    let sandbox = Sandbox::new(outfit, store, session, &turn.request.work, task);
    Ok((sandbox, is_rebuilt))
}

/// The id of the agent's latest conversation. It comes from the agent's own files, since neither
/// its terminal UI nor a killed turn reports one.
fn conversation(session: &Session, agent: &Agent) -> Option<String> {
    let Some(folder) = agent.profile().transcripts else {
        return Some(String::new());
    };
    session.renew_allowance();
    let top = RepoPath::new(folder).ok()?;
    let listing = transfer::list_guest(session, Area::Home, top, &mut |_, _| Ok(true)).ok()?;
    let transcripts = listing
        .iter()
        .filter_map(|(path, source)| match source.found {
            Found::File { modified, .. } => Some((modified, agent.conversation_in(path)?)),
            _ => None,
        });
    transcripts.max().map(|(_, id)| id)
}
