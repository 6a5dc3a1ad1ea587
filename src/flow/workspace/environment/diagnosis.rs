//! Why one of the project's commands failed in the sandbox, and what would fix that.

use regex::Regex;

use ftl_core::domain::host::{Host, HostPattern};
use ftl_core::domain::task::Outcome;
use ftl_core::trusted::proxy::{Denial, Reason};

use super::script::Ran;
use crate::flow::Failure;
use crate::flow::workspace::launch::Launcher;

const SHOWN_LINES: usize = 40;
/// How dash, bash and `env`, and make name a program that they cannot find.
const NOT_FOUND: [&str; 2] = [
    r"(?m): ([\w.+-]+): (?:command )?not found\r?$",
    r"(?m)(?:env|make(?:\[\d+\])?): ['‘]?([\w.+-]+)['’]?: No such file or directory",
];

/// For the command of the setting `key`. `advice` is the hint where nothing points at the sandbox.
pub fn failure(launcher: &Launcher, key: &str, command: &str, ran: &Ran, advice: &str) -> Failure {
    let code = ran.ending.exit_code.map(|code| format!("exit code {code}"));
    let cause = ran.ending.summary.clone().or(code).unwrap_or_default();
    let lines: Vec<_> = ran.output.lines().collect();
    let mut failure = Failure::not_ready(format!("the {key} command `{command}` failed ({cause})"))
        .details(&lines[lines.len().saturating_sub(SHOWN_LINES)..]);
    failure.hints = fixes(launcher, ran);
    if failure.hints.is_empty() {
        failure.hints.push(advice.into());
    }
    failure
}

fn fixes(launcher: &Launcher, ran: &Ran) -> Vec<String> {
    let says = |texts: &[&str]| texts.iter().any(|text| ran.output.contains(text));
    let mut fixes = Vec::from_iter(missing_program(ran).map(|name| install(launcher, name)));
    fixes.extend(ran.denials.iter().filter_map(allow));
    if says(&["ensurepip is not available"]) {
        fixes.push("this Python cannot make a virtual environment: install python3-venv".into());
    }
    if says(&["UnknownIssuer", "invalid peer certificate"]) {
        fixes.push(
            "if a mirror has your company's certificate, name its authority in `network.extra_ca`"
                .into(),
        );
    }
    if let Some(port) = local_port(ran) {
        fixes.push(format!(
            "if port {port} is a server on this machine, list it in `network.forward`"
        ));
    }
    if ran.ending.outcome == Outcome::Timeout {
        fixes.push("raise `timeout` in the settings".into());
    }
    fixes.dedup();
    fixes
}

fn missing_program(ran: &Ran) -> Option<&str> {
    NOT_FOUND.iter().find_map(|pattern| {
        let last = Regex::new(pattern)
            .ok()?
            .captures_iter(&ran.output)
            .last()?;
        Some(last.get(1)?.as_str())
    })
}

fn install(launcher: &Launcher, name: &str) -> String {
    if launcher.runner.capabilities().uses_image {
        return format!(
            "the sandbox's image has no `{name}`: set `image` to one that does (see docs/docker.md)"
        );
    }
    match which::which(name) {
        Ok(place) => format!(
            "your `{name}` is at {}, which the sandbox does not show: \
             run `ftl init`, or list it in `mounts`",
            place.display()
        ),
        Err(_) => {
            format!("`{name}` is not installed on this machine: install it, then run `ftl init`")
        }
    }
}

fn allow(denial: &Denial) -> Option<String> {
    let host: Host = denial.host.parse().ok()?;
    let place = place(denial)?;
    Some(match denial.reason {
        Reason::PrivateAddress if host.is_loopback() => format!(
            "{place} is on this machine: list the port {} in `network.forward`",
            denial.port
        ),
        Reason::PrivateAddress if host.name().is_some() => format!(
            "{host} is on a private address: if it is your mirror, list it in `network.private`"
        ),
        Reason::NotAllowed | Reason::Declined | Reason::PrivateAddress => {
            format!("if it needs {place}, run `ftl init`, or `ftl allow 'GET {place}'`")
        }
        Reason::MethodOrPath => format!(
            "your rules for {place} refused a request, as a download-only one does git's POST: \
             `ftl allow 'POST {place}/*/git-upload-pack'` admits that, and `ftl allow {place}` all"
        ),
        _ => return None,
    })
}

/// `host[:port]`, as a rule has it. None where the denial names no host.
fn place(denial: &Denial) -> Option<String> {
    let host: Host = denial.host.parse().ok()?;
    Some(match denial.port {
        80 | 443 => host.to_string(),
        port => HostPattern::exact(host, port).to_string(),
    })
}

/// A server on the host's loopback is asked for without the proxy, so no denial tells of it.
fn local_port(ran: &Ran) -> Option<u16> {
    let refused = Regex::new("(?i)connection refused|ECONNREFUSED|connect to server").ok()?;
    let address = Regex::new(r#"(?:localhost|127\.0\.0\.1)["')]*(?::|,? port[ =])(\d+)"#).ok()?;
    let port = address.captures(&ran.output)?[1].parse().ok();
    port.filter(|_| refused.is_match(&ran.output))
}
