//! Tries the project's `setup` and `test` on the working tree, as a task's tests would run.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use super::hosts;
use crate::config::Config;
use crate::domain::event::{Answer, Event, Reporter};
use crate::domain::host::HostPattern;
use crate::domain::id::Token;
use crate::domain::proposal::Proposal;
use crate::domain::task::Outcome;
use crate::flow::environment::{self, Purpose, diagnosis, script};
use crate::flow::failure::Exit;
use crate::flow::launch::Launcher;
use crate::flow::project::Project;
use crate::flow::{Failure, Result};
use crate::sandbox::Runner;

pub struct Trial {
    /// None if both commands worked.
    pub failure: Option<Failure>,
    /// For the hosts that a failed command was refused.
    pub proposals: Vec<Proposal>,
}

/// Notes each host that no rule allows, in place of asking about it.
#[derive(Default)]
pub(super) struct Refusals {
    reporter: Option<Arc<dyn Reporter>>,
    places: Mutex<BTreeSet<String>>,
}

impl Refusals {
    /// Each is `host[:port]`, as a rule has it.
    pub fn take(&self) -> BTreeSet<String> {
        let places = self.places.lock();
        places
            .map(|mut places| std::mem::take(&mut *places))
            .unwrap_or_default()
    }
}

impl Reporter for Refusals {
    fn report(&self, event: Event) {
        if let Some(reporter) = &self.reporter {
            reporter.report(event);
        }
    }

    fn ask(&self, place: &HostPattern) -> Option<Answer> {
        let place = place.to_string();
        let usual = [":443", ":80"]
            .iter()
            .find_map(|port| place.strip_suffix(port));
        self.places
            .lock()
            .ok()?
            .insert(usual.unwrap_or(&place).into());
        None
    }
}

/// Fails only if interrupted.
pub fn run(project: &Project, config: &Config, reporter: Arc<dyn Reporter>) -> Result<Trial> {
    let refusals = Arc::new(Refusals {
        reporter: Some(reporter),
        ..Refusals::default()
    });
    let failure = match try_commands(project, config, refusals.clone()) {
        Err(failure) if failure.exit == Exit::Interrupted => return Err(failure),
        tried => tried.err(),
    };
    let refused = refusals.take();
    let proposals = if failure.is_none() || refused.is_empty() {
        Vec::new()
    } else {
        hosts::proposals(project, config, refused)?
    };
    Ok(Trial { failure, proposals })
}

fn try_commands(project: &Project, config: &Config, reporter: Arc<dyn Reporter>) -> Result<()> {
    let runner = Runner::probe(&config.settings.wishes(project.sandbox_variable()?))?;
    let launcher = Launcher::new(project, config, runner, reporter)?;
    let vault = script::vault(&launcher)?;
    let screen = project.screen(vault.known())?;
    let tree = project.repo.capture(project.repo.survey()?, &screen)?.tree;
    let store = environment::furnish(
        &launcher,
        &Token::random()?,
        tree,
        Purpose::Baseline,
        &vault,
    )?;
    script::open(&launcher, store, vault.clone(), |shell| {
        let Some(command) = config.settings.test() else {
            return Ok(());
        };
        let ran = shell.run(command)?;
        if ran.ending.outcome == Outcome::Ok {
            return Ok(());
        }
        let advice = "if it passes outside the sandbox, see docs/toolchains.md; \
            `ftl config set test COMMAND` sets another";
        Err(diagnosis::failure(&launcher, "test", command, &ran, advice))
    })
}
