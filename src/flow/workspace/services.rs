//! Starts the project's `services` in a sandbox, and waits until they are ready.
//!
//! A `command` runs in the sandbox, beside the agent or the tests. An `image` runs in a container
//! that shares only the sandbox's loopback. Nothing that a service does or says is trusted.

mod checked;
mod problem;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::future::pending;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use tokio::sync::mpsc;

use ftl_core::domain::io_error::IoContext;
use ftl_sandbox::backend::ServiceEnding;
use ftl_sandbox::session::{Output, Session};

use self::checked::{CheckedService, Program};
use self::problem::Observed;
use super::environment::script::{Tail, settings_folder};
use super::launch::Launcher;
use crate::flow::interrupt::InterruptListener;
use crate::flow::{Failure, Result};

/// The pause between two looks at a service. It doubles from the first to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(160);
const OUTPUTS_IN_FLIGHT: usize = 16;

/// Prints each TCP port that something listens on, in hexadecimal. A trial connection would not do:
/// the guest does not confirm one, so a silent server would look the same as a slow refusal.
const LIST_PORTS: &str = r#"for table in /proc/net/tcp /proc/net/tcp6; do
    [ -r $table ] || continue
    while read -r _ address _ state _; do
        [ "$state" != 0A ] || echo "${address##*:}"
    done < $table
done"#;

/// Starts each service with these variables, and returns once all are ready. They end with the
/// sandbox's next main command. If an image cannot start, the others still do.
pub fn start(
    launcher: &Launcher,
    session: &Session,
    environment: &BTreeMap<String, String>,
) -> Result<()> {
    let services = checked::services(&launcher.context.config.settings)?;
    if services.is_empty() {
        return Ok(());
    }
    let mut interrupts =
        InterruptListener::catch(&launcher.context.stop).doing("handle signals")?;
    let starter = Starter {
        launcher,
        session,
        environment,
    };
    session.scope().block_on(async {
        // No launch is cut short, since its container could then appear after the clean-up.
        let launched = join_all(services.iter().map(|service| starter.launch(service))).await;
        let mut waits = Vec::new();
        let mut failures = Vec::new();
        for (service, launched) in services.iter().zip(launched) {
            match launched {
                Ok(process) => waits.push(starter.wait_for(service, process)),
                Err(failure) => failures.push(failure),
            }
        }
        // A command starts only once it is waited for.
        tokio::select! {
            ready = try_join_all(waits) => failures.extend(ready.err()),
            () = interrupts.next() => return Err(Failure::interrupted()),
        }
        failures.into_iter().reduce(joined).map_or(Ok(()), Err)
    })
}

/// Adds what `next` says to `first`.
fn joined(mut first: Failure, next: Failure) -> Failure {
    first.details.push(next.message);
    first.details.extend(next.details);
    first.hints.extend(next.hints);
    first
}

/// A program that runs beside the main command. It goes on running if this is dropped.
struct Process {
    ending: ServiceEnding,
    printed: mpsc::Receiver<Output>,
}

impl Process {
    /// Adds its output to `tail` until it ends, and returns its exit code.
    async fn follow(mut self, tail: &Tail) -> Result<i32> {
        let collect = async {
            while let Some(Output::Stdout(data) | Output::Stderr(data)) = self.printed.recv().await
            {
                tail.add(&data);
            }
        };
        let (code, ()) = tokio::join!(self.ending, collect);
        Ok(code?)
    }
}

/// Starts services in one sandbox.
struct Starter<'a> {
    launcher: &'a Launcher<'a>,
    session: &'a Session,
    environment: &'a BTreeMap<String, String>,
}

impl Starter<'_> {
    async fn launch(&self, service: &CheckedService<'_>) -> Result<Process> {
        let image = match &service.program {
            Program::Command(command) => return Ok(self.run(command, service.env)),
            Program::Image(image) => image,
        };
        let (outputs, printed) = mpsc::channel(OUTPUTS_IN_FLIGHT);
        let started = self.session.start_service(image, outputs).await;
        let ending = started.map_err(|error| {
            let mut failure = Failure::from(error);
            let name = service.name;
            failure.message = format!("the service `{name}` cannot start: {}", failure.message);
            failure
        })?;
        Ok(Process { ending, printed })
    }

    /// Runs `script` with `sh`, in the folder of the settings file, with `more` variables.
    fn run(&self, script: &str, more: &BTreeMap<String, String>) -> Process {
        let mut environment = self.environment.clone();
        environment.extend(more.clone());
        let folder = settings_folder(self.launcher.context);
        let settings = self.launcher.run_settings(environment, &folder);
        let command = settings.command(&["sh", "-c", script].map(OsString::from), false);
        let connector = self.session.connector();
        let (outputs, printed) = mpsc::channel(OUTPUTS_IN_FLIGHT);
        let (_, no_input) = mpsc::channel(1);
        let role = ftl_guest::protocol::Role::Service;
        let ending = async move {
            connector
                .exec_beside(command, role, no_input, outputs)
                .await
        };
        Process {
            ending: Box::pin(ending),
            printed,
        }
    }

    /// Waits until the service is ready, has failed, or has used up its time.
    async fn wait_for(&self, service: &CheckedService<'_>, process: Process) -> Result<()> {
        let output = Tail::default();
        let mut observed = Observed::default();
        let failed = async {
            match (process.follow(&output).await, &service.program) {
                // It may have left a daemon behind.
                (Ok(0), Program::Command(_)) => pending().await,
                (ended, _) => ended,
            }
        };
        let exit_code = tokio::select! {
            ready = self.look_until_ready(service, &mut observed) => return ready,
            code = failed => Some(code?),
            () = tokio::time::sleep(service.timeout.min(self.launcher.limit)) => None,
        };
        Err(match exit_code {
            Some(code) => problem::exited(self.launcher, service, code, output),
            None => problem::timed_out(self.launcher, service, observed, output),
        })
    }

    async fn look_until_ready(
        &self,
        service: &CheckedService<'_>,
        observed: &mut Observed,
    ) -> Result<()> {
        let mut pause = FIRST_PAUSE;
        loop {
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
            observed.listening = self.listening_ports().await?;
            if !observed.listening.contains(&service.port) {
                continue;
            }
            let Some(ready) = service.ready else {
                return Ok(());
            };
            let output = Tail::default();
            if self.run(ready, service.env).follow(&output).await? == 0 {
                return Ok(());
            }
            observed.ready_output = output;
        }
    }

    async fn listening_ports(&self) -> Result<BTreeSet<u16>> {
        const NO_SHELL: i32 = 127;
        let output = Tail::default();
        let listing = self.run(LIST_PORTS, &BTreeMap::new());
        if listing.follow(&output).await? == NO_SHELL {
            return Err(Failure::not_ready("services need `sh` in the sandbox")
                .hint("set `image` to one that has a shell"));
        }
        let text = output.into_text();
        let ports = text.lines().map(|port| u16::from_str_radix(port, 16));
        Ok(ports.flatten().collect())
    }
}
