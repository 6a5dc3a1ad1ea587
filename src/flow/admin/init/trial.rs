//! Tries the project's `setup`, `services` and `test` on the working tree, as a task's tests would
//! run.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use ftl_core::domain::event::{Event, NetworkAnswer, Reporter};
use ftl_core::domain::host::HostPattern;
use ftl_core::domain::id::Token;
use ftl_core::domain::proposal::Proposal;
use ftl_core::domain::task::Outcome;
use ftl_sandbox::Runner;

use super::hosts;
use crate::flow::context::Context;
use crate::flow::failure::Exit;
use crate::flow::workspace::environment::{self, WorkspacePurpose, diagnosis, script};
use crate::flow::workspace::launch::Launcher;
use crate::flow::{Failure, Result};

/// The result of trying `setup` and `test`.
pub struct Trial {
    /// Why a command failed, or None if both worked.
    pub failure: Option<Failure>,
    /// Proposals to allow the hosts that a failed command was denied.
    pub proposals: Vec<Proposal>,
}

/// A reporter that records each host that no rule allows, instead of asking the user about it.
#[derive(Default)]
pub(super) struct DeniedHosts {
    reporter: Option<Arc<dyn Reporter>>,
    denied: Mutex<BTreeSet<String>>,
}

impl DeniedHosts {
    /// Returns and clears the recorded hosts, each as `host[:port]` as a network rule spells it.
    pub fn take(&self) -> BTreeSet<String> {
        let denied = self.denied.lock();
        denied
            .map(|mut denied| std::mem::take(&mut *denied))
            .unwrap_or_default()
    }
}

impl Reporter for DeniedHosts {
    fn report(&self, event: Event) {
        if let Some(reporter) = &self.reporter {
            reporter.report(event);
        }
    }

    fn ask(&self, host: &HostPattern) -> Option<NetworkAnswer> {
        let host = host.to_string();
        let without_default_port = [":443", ":80"]
            .iter()
            .find_map(|port| host.strip_suffix(port));
        self.denied
            .lock()
            .ok()?
            .insert(without_default_port.unwrap_or(&host).into());
        None
    }
}

/// Tries both commands. Their failure is part of the result, but an interruption is an error.
pub fn run(context: &Context, reporter: Arc<dyn Reporter>) -> Result<Trial> {
    let denied_hosts = Arc::new(DeniedHosts {
        reporter: Some(reporter),
        ..DeniedHosts::default()
    });
    let failure = match try_commands(context, denied_hosts.clone()) {
        Err(failure) if failure.exit == Exit::Interrupted => return Err(failure),
        tried => tried.err(),
    };
    let refused = denied_hosts.take();
    let proposals = if failure.is_none() || refused.is_empty() {
        Vec::new()
    } else {
        hosts::proposals(context, refused)?
    };
    Ok(Trial { failure, proposals })
}

fn try_commands(context: &Context, reporter: Arc<dyn Reporter>) -> Result<()> {
    let backend = context.sandbox_variable()?;
    let runner = Runner::probe(&context.config.settings.sandbox_options(backend))?;
    let launcher = Launcher::new(context, runner, reporter)?;
    let vault = script::vault(&launcher)?;
    let screen = context.screen(vault.known())?;
    let tree = context.repo.capture(context.repo.survey()?, &screen)?.tree;
    let store = environment::prepare_workspace(
        &launcher,
        &Token::random()?,
        tree,
        WorkspacePurpose::Baseline,
        &vault,
    )?;
    script::open(&launcher, store, vault.clone(), |shell| {
        let Some(command) = context.config.settings.test() else {
            return shell.start_services();
        };
        let ran = shell.run_tests(command)?;
        if ran.ending.outcome == Outcome::Ok {
            return Ok(());
        }
        let advice = "if it passes outside the sandbox, see docs/toolchains.md; \
            `ftl config set test COMMAND` sets another";
        Err(diagnosis::failure(&launcher, "test", command, &ran, advice))
    })
}
