//! Explains why a service did not become ready, and what to do next.

use std::collections::BTreeSet;

use ftl_guest::protocol::PROXY_PORT;

use super::checked::{CheckedService, Program};
use crate::flow::Failure;
use crate::flow::workspace::environment::diagnosis;
use crate::flow::workspace::environment::script::Tail;
use crate::flow::workspace::launch::Launcher;

/// The exit code of a program that was killed with SIGKILL.
const KILLED: i32 = 137;

/// What FTL has seen of a service while waiting for it.
#[derive(Default)]
pub struct Observed {
    /// The ports that something in the sandbox listened on, at the last look.
    pub listening: BTreeSet<u16>,
    /// What its `ready` command printed when it last failed.
    pub ready_output: Tail,
}

/// The error for a service that ended with `code` before it was ready.
pub fn exited(launcher: &Launcher, service: &CheckedService, code: i32, output: Tail) -> Failure {
    let what = format!("ended with exit code {code} before it was ready");
    let mut failure = with_output(launcher, service, &what, output);
    if code == KILLED {
        failure = failure.hint("it was killed, perhaps at `limits.memory` or `limits.pids`");
    }
    let name = service.name;
    failure.hint(match service.program {
        Program::Command(_) => format!("correct `services.{name}.command`; see docs/services.md"),
        Program::Image(_) => {
            format!("give it what it needs in `services.{name}.env` or `services.{name}.args`")
        }
    })
}

/// The error for a service that used up its time.
pub fn timed_out(
    launcher: &Launcher,
    service: &CheckedService,
    observed: Observed,
    output: Tail,
) -> Failure {
    let CheckedService { name, port, .. } = service;
    let seconds = service.timeout.min(launcher.limit).as_secs();
    let more_time = if launcher.limit < service.timeout {
        "if it is only slow, raise the run's own limit with --timeout".into()
    } else {
        format!("if it is only slow, raise `services.{name}.timeout`")
    };
    if observed.listening.contains(port) {
        let what = format!("was not ready after {seconds} s: its `ready` command did not succeed");
        return with_output(launcher, service, &what, output)
            .details(diagnosis::last_lines(&masked(
                launcher,
                observed.ready_output,
            )))
            .hint(format!("correct `services.{name}.ready`"))
            .hint(more_time);
    }
    let what = format!("was not ready after {seconds} s: nothing listens on port {port}");
    let settings = &launcher.context.config.settings;
    let is_expected = |port: u16| {
        let mut services = settings.services.values();
        port == PROXY_PORT
            || settings.network.forward.contains(&port)
            || services.any(|service| service.port.is_some_and(|own| own.get() == port))
    };
    let fix = match observed.listening.into_iter().find(|&p| !is_expected(p)) {
        Some(other) => {
            format!("something listens on port {other}: if that is it, set `services.{name}.port`")
        }
        None => format!("check that `services.{name}.port` is the TCP port that it listens on"),
    };
    with_output(launcher, service, &what, output)
        .hint(fix)
        .hint(more_time)
}

fn with_output(launcher: &Launcher, service: &CheckedService, what: &str, output: Tail) -> Failure {
    let output = masked(launcher, output);
    let mut failure = Failure::not_ready(format!("the service `{}` {what}", service.name))
        .details(diagnosis::last_lines(&output));
    if let Program::Command(_) = service.program {
        failure.hints = Vec::from_iter(diagnosis::missing_program_hint(launcher, &output));
    }
    failure
}

/// The output may show a real value that the user passed in, and a test result stores it.
fn masked(launcher: &Launcher, output: Tail) -> String {
    output.masked(&launcher.context.latest_secrets())
}
