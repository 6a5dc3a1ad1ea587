//! Tries the project's `setup` and `test` on the working tree, as a task's tests would run.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use ftl_core::domain::event::{Answer, Event, Reporter};
use ftl_core::domain::host::HostPattern;
use ftl_core::domain::id::Token;
use ftl_core::domain::proposal::Proposal;
use ftl_core::domain::task::Outcome;
use ftl_sandbox::Runner;

use super::hosts;
use crate::flow::context::Context;
use crate::flow::failure::Exit;
use crate::flow::workspace::environment::{self, Purpose, diagnosis, script};
use crate::flow::workspace::launch::Launcher;
use crate::flow::{Failure, Result};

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
pub fn run(context: &Context, reporter: Arc<dyn Reporter>) -> Result<Trial> {
    let refusals = Arc::new(Refusals {
        reporter: Some(reporter),
        ..Refusals::default()
    });
    let failure = match try_commands(context, refusals.clone()) {
        Err(failure) if failure.exit == Exit::Interrupted => return Err(failure),
        tried => tried.err(),
    };
    let refused = refusals.take();
    let proposals = if failure.is_none() || refused.is_empty() {
        Vec::new()
    } else {
        hosts::proposals(context, refused)?
    };
    Ok(Trial { failure, proposals })
}

fn try_commands(context: &Context, reporter: Arc<dyn Reporter>) -> Result<()> {
    let runner = Runner::probe(
        &context
            .config
            .settings
            .sandbox_options(context.sandbox_variable()?),
    )?;
    let launcher = Launcher::new(context, runner, reporter)?;
    let vault = script::vault(&launcher)?;
    let screen = context.screen(vault.known())?;
    let tree = context.repo.capture(context.repo.survey()?, &screen)?.tree;
    let store = environment::prepare_workspace(
        &launcher,
        &Token::random()?,
        tree,
        Purpose::Baseline,
        &vault,
    )?;
    script::open(&launcher, store, vault.clone(), |shell| {
        let Some(command) = context.config.settings.test() else {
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
