//! Explains why one of the project's commands failed in the sandbox, and what would fix that.

use regex::Regex;

use ftl_core::domain::host::{Host, HostPattern};
use ftl_core::domain::task::Outcome;
use ftl_core::trusted::proxy::{Denial, DenialReason};

use super::script::ScriptResult;
use crate::flow::Failure;
use crate::flow::workspace::launch::Launcher;

const SHOWN_LINES: usize = 40;
/// The messages with which dash, bash, `env` and make report a program that they cannot find.
const NOT_FOUND: [&str; 2] = [
    r"(?m): ([\w.+-]+): (?:command )?not found\r?$",
    r"(?m)(?:env|make(?:\[\d+\])?): ['‘]?([\w.+-]+)['’]?: No such file or directory",
];

/// Returns the error for a failed `command`, which the setting `key` names. `advice` is the hint to
/// give if nothing suggests that the sandbox was the cause.
pub fn failure(
    launcher: &Launcher,
    key: &str,
    command: &str,
    ran: &ScriptResult,
    advice: &str,
) -> Failure {
    let code = ran.ending.exit_code.map(|code| format!("exit code {code}"));
    let cause = ran.ending.summary.clone().or(code).unwrap_or_default();
    let mut failure = Failure::not_ready(format!("the {key} command `{command}` failed ({cause})"))
        .details(last_lines(&ran.output));
    failure.hints = fixes(launcher, ran);
    if failure.hints.is_empty() {
        failure.hints.push(advice.into());
    }
    failure
}

/// Returns as much of the end of `output` as an error shows.
pub fn last_lines(output: &str) -> Vec<&str> {
    let mut lines: Vec<_> = output.lines().collect();
    lines.split_off(lines.len().saturating_sub(SHOWN_LINES))
}

fn fixes(launcher: &Launcher, ran: &ScriptResult) -> Vec<String> {
    let says = |texts: &[&str]| texts.iter().any(|text| ran.output.contains(text));
    let mut fixes = Vec::from_iter(missing_program_hint(launcher, &ran.output));
    fixes.extend(ran.denials.iter().filter_map(allow_hint));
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
            "if port {port} is a server on this machine, list it in `network.forward`, \
             or start one in the sandbox with `services`"
        ));
    }
    if ran.ending.outcome == Outcome::Timeout {
        fixes.push("raise `timeout` in the settings".into());
    }
    fixes.dedup();
    fixes
}

/// Returns a hint on how to get a program into the sandbox, if `output` says that one is missing.
pub fn missing_program_hint(launcher: &Launcher, output: &str) -> Option<String> {
    NOT_FOUND.iter().find_map(|pattern| {
        let last = Regex::new(pattern).ok()?.captures_iter(output).last()?;
        Some(install_hint(launcher, last.get(1)?.as_str()))
    })
}

/// Returns a hint on how to get the missing program `name` into the sandbox.
fn install_hint(launcher: &Launcher, name: &str) -> String {
    if launcher.runner.capabilities().uses_image {
        return format!(
            "the sandbox's image has no `{name}`: set `image` to one that does (see docs/docker.md)"
        );
    }
    match which::which(name) {
        Ok(path) => format!(
            "your `{name}` is at {}, which the sandbox does not show: \
             run `ftl init`, or list it in `mounts`",
            path.display()
        ),
        Err(_) => {
            format!("`{name}` is not installed on this machine: install it, then run `ftl init`")
        }
    }
}

/// Returns a hint on how to allow a request that the proxy denied.
fn allow_hint(denial: &Denial) -> Option<String> {
    let host: Host = denial.host.parse().ok()?;
    let destination = destination(denial)?;
    Some(match denial.reason {
        DenialReason::PrivateAddress if host.is_loopback() => format!(
            "{destination} is on this machine: list the port {} in `network.forward`",
            denial.port
        ),
        DenialReason::PrivateAddress if host.name().is_some() => format!(
            "{host} is on a private address: if it is your mirror, list it in `network.private`"
        ),
        DenialReason::NotAllowed | DenialReason::Declined | DenialReason::PrivateAddress => {
            format!("if it needs {destination}, run `ftl init`, or `ftl allow 'GET {destination}'`")
        }
        DenialReason::MethodOrPath => format!(
            "your rules for {destination} refused a request (a download-only rule refuses git's POST): \
             `ftl allow 'POST {destination}/*/git-upload-pack'` allows that POST, \
             and `ftl allow {destination}` allows everything"
        ),
        _ => return None,
    })
}

/// Returns `host[:port]` as a network rule spells it, or None if the denial names no host.
fn destination(denial: &Denial) -> Option<String> {
    let host: Host = denial.host.parse().ok()?;
    Some(match denial.port {
        80 | 443 => host.to_string(),
        port => HostPattern::exact(host, port).to_string(),
    })
}

/// Returns the loopback port that the command failed to connect to, according to its output. Such a
/// connection does not go through the proxy, so there is no denial for it.
fn local_port(ran: &ScriptResult) -> Option<u16> {
    let refused = Regex::new("(?i)connection refused|ECONNREFUSED|connect to server").ok()?;
    let address = Regex::new(r#"(?:localhost|127\.0\.0\.1)["')]*(?::|,? port[ =])(\d+)"#).ok()?;
    let port = address.captures(&ran.output)?[1].parse().ok();
    port.filter(|_| refused.is_match(&ran.output))
}
