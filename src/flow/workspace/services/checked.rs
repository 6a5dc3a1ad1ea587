//! Checks the `services` setting as a whole, once its layers are merged.

use std::collections::BTreeMap;
use std::time::Duration;

use ftl_core::domain::service::Service;
use ftl_guest::protocol::PROXY_PORT;
use ftl_sandbox::ImageService;

use crate::config::settings::Settings;
use crate::flow::{Failure, Result};

/// How long a service may take to become ready, unless it has a `timeout`.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);
/// An image gets longer, since a database's image creates its files at every start.
const IMAGE_TIMEOUT: Duration = Duration::from_secs(120);

/// A service whose settings are complete, and fit with the others.
pub struct CheckedService<'a> {
    pub name: &'a str,
    pub port: u16,
    pub program: Program<'a>,
    pub ready: Option<&'a str>,
    pub timeout: Duration,
    pub env: &'a BTreeMap<String, String>,
}

/// What a service runs.
pub enum Program<'a> {
    Command(&'a str),
    Image(ImageService),
}

/// Returns the services that are not turned off.
pub fn services(settings: &Settings) -> Result<Vec<CheckedService<'_>>> {
    let mut checked: Vec<CheckedService> = Vec::new();
    for (name, service) in settings.services.iter().filter(|(_, s)| !s.is_off()) {
        let service = check(name, service)?;
        let port = service.port;
        let clash = |other: &str| {
            Failure::usage(format!("the service `{name}` has the port {port}, {other}"))
        };
        let move_it = format!("give it another port, and set `services.{name}.port` to that");
        if let Some(other) = checked.iter().find(|other| other.port == port) {
            return Err(clash(&format!("as the service `{}` has", other.name)).hint(move_it));
        }
        if port == PROXY_PORT {
            return Err(clash("which FTL's proxy uses").hint(move_it));
        }
        if settings.network.forward.contains(&port) {
            return Err(clash("which is also in `network.forward`").hint(
                "keep the service for a server in each sandbox, \
                 or `forward` for the one on this machine",
            ));
        }
        checked.push(service);
    }
    Ok(checked)
}

fn check<'a>(name: &'a str, service: &'a Service) -> Result<CheckedService<'a>> {
    let wrong = |problem: &str, fix: String| {
        Failure::usage(format!("the service `{name}` {problem}")).hint(fix)
    };
    let Some(port) = service.port.map(u16::from) else {
        let fix = format!("set `services.{name}.port` to the port that it listens on");
        return Err(wrong("has no `port`", fix));
    };
    let (program, default_timeout) = match (service.command(), service.image()) {
        (Some(_), Some(_)) => {
            let fix = "keep one of them; `args` gives an image its arguments";
            return Err(wrong("has both `command` and `image`", fix.into()));
        }
        (None, None) => {
            let fix = format!("set `services.{name}.command` to the command that starts it");
            return Err(wrong("has neither `command` nor `image`", fix));
        }
        (Some(_), None) if service.args().is_some() => {
            let fix = "put the arguments in its `command`";
            return Err(wrong("has `args`, which is only for an image", fix.into()));
        }
        (Some(command), None) => (Program::Command(command), COMMAND_TIMEOUT),
        (None, Some(image)) => {
            let Some(arguments) = shlex::split(service.args().unwrap_or_default()) else {
                let fix = format!("close the quote in `services.{name}.args`");
                return Err(wrong("has `args` that cannot be split into words", fix));
            };
            let image = ImageService {
                image: image.into(),
                port,
                arguments,
                environment: service.env.clone(),
            };
            (Program::Image(image), IMAGE_TIMEOUT)
        }
    };
    let timeout = service.timeout.map(|s| Duration::from_secs(s.get()));
    Ok(CheckedService {
        name,
        port,
        program,
        ready: service.ready(),
        timeout: timeout.unwrap_or(default_timeout),
        env: &service.env,
    })
}
