//! Finds the Docker engine's address by the same rules as the `docker` program.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use ftl_core::domain::text;

use super::{Result, unavailable};

const SYSTEM_SOCKET: &str = "/var/run/docker.sock";
/// Where rootless Docker, Docker Desktop, Colima and Podman listen, each as a variable and a path
/// below it. These are tried if no context is chosen.
const OTHER_SOCKETS: [(&str, &str); 6] = [
    ("XDG_RUNTIME_DIR", "docker.sock"),
    ("HOME", ".docker/run/docker.sock"),
    ("HOME", ".docker/desktop/docker.sock"),
    ("HOME", ".colima/default/docker.sock"),
    ("HOME", ".config/colima/default/docker.sock"),
    ("XDG_RUNTIME_DIR", "podman/podman.sock"),
];
const PODMAN_SYSTEM_SOCKET: &str = "/run/podman/podman.sock";

/// How to reach one Docker engine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    /// The engine's address, in the form that `DOCKER_HOST` takes.
    pub host: String,
    /// The folder with `ca.pem`, `cert.pem` and `key.pem`, if the engine speaks TLS.
    pub certificates: Option<PathBuf>,
}

type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

impl Endpoint {
    pub fn find() -> Result<Self> {
        let variable = |name: &str| {
            let value = std::env::var(name).ok()?;
            Some(value.trim().to_owned()).filter(|value| !value.is_empty())
        };
        Self::from(&variable, &Path::exists)
    }

    /// Whether the engine is reached through a Unix socket. Only such an engine can mount this
    /// machine's folders.
    pub fn is_local(&self) -> bool {
        self.host.starts_with("unix://")
    }

    fn from(variable: Variables, exists: &dyn Fn(&Path) -> bool) -> Result<Self> {
        let settings = variable("DOCKER_CONFIG")
            .map(PathBuf::from)
            .or_else(|| Some(Path::new(&variable("HOME")?).join(".docker")));
        if let Some(host) = variable("DOCKER_HOST") {
            let asks_for_tls = variable("DOCKER_TLS_VERIFY").or(variable("DOCKER_TLS"));
            let folder = variable("DOCKER_CERT_PATH").map(PathBuf::from).or(settings);
            let is_tls = asks_for_tls.is_some() || host.starts_with("https://");
            return Ok(Self::new(host, is_tls.then(|| folder.unwrap_or_default())));
        }
        if let Some(settings) = settings {
            let name = match variable("DOCKER_CONTEXT") {
                None => read_json(&settings.join("config.json"))?["currentContext"].clone(),
                Some(name) => name.into(),
            };
            if let Some(name) = name.as_str().filter(|name| !["", "default"].contains(name)) {
                return Self::of_context(&settings.join("contexts"), name);
            }
        }
        let others = OTHER_SOCKETS
            .iter()
            .filter_map(|(folder, socket)| Some(Path::new(&variable(folder)?).join(socket)));
        let mut sockets = std::iter::once(SYSTEM_SOCKET.into())
            .chain(others)
            .chain([PODMAN_SYSTEM_SOCKET.into()]);
        let socket = sockets
            .find(|socket| exists(socket))
            .unwrap_or(SYSTEM_SOCKET.into());
        Ok(Self::new(format!("unix://{}", socket.display()), None))
    }

    fn of_context(contexts: &Path, name: &str) -> Result<Self> {
        let id = hex::encode(Sha256::digest(name));
        let context = read_json(&contexts.join("meta").join(&id).join("meta.json"))?;
        let host = context["Endpoints"]["docker"]["Host"].as_str();
        let host = host.ok_or_else(|| {
            unavailable(
                format!("there is no Docker context named `{name}`"),
                "choose one from `docker context ls` with `docker context use`, or set DOCKER_HOST",
            )
        })?;
        let certificates = contexts.join("tls").join(id).join("docker");
        let certificates = certificates.is_dir().then_some(certificates);
        Ok(Self::new(host.into(), certificates))
    }

    fn new(host: String, certificates: Option<PathBuf>) -> Self {
        let host = if host.contains("://") {
            host
        } else if host.starts_with('/') {
            format!("unix://{host}")
        } else {
            format!("tcp://{host}")
        };
        let is_tcp = host.starts_with("tcp://") || host.starts_with("https://");
        let certificates = certificates.filter(|_| is_tcp);
        Self { host, certificates }
    }
}

/// Reads one of Docker's settings files. Returns null if it is missing or empty. An invalid file is
/// an error, since ignoring it could send a task to another engine.
fn read_json(path: &Path) -> Result<Value> {
    let read = match std::fs::read(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Value::Null),
        Ok(bytes) if bytes.trim_ascii().is_empty() => Ok(Value::Null),
        other => other.and_then(|bytes| Ok(serde_json::from_str(&text::decode(&bytes))?)),
    };
    read.map_err(|error| {
        let problem = format!("cannot read Docker's {}: {error}", path.display());
        unavailable(problem, "correct that file, or set DOCKER_HOST")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(variables: &[(&str, &str)], sockets: &[&str]) -> Result<Endpoint> {
        let variable = |name: &str| {
            let found = variables.iter().find(|(key, _)| *key == name);
            found.map(|(_, value)| value.to_string())
        };
        Endpoint::from(&variable, &|path| sockets.iter().any(|s| path == *s))
    }

    #[test]
    fn docker_host_is_taken_with_its_certificates() {
        let tls = [("DOCKER_TLS_VERIFY", "1"), ("DOCKER_CERT_PATH", "/certs")];
        for (typed, host, certificates) in [
            ("tcp://a.test:2376", "tcp://a.test:2376", Some("/certs")),
            ("a.test:2376", "tcp://a.test:2376", Some("/certs")),
            ("ssh://dev@a.test", "ssh://dev@a.test", None),
            ("/run/a.sock", "unix:///run/a.sock", None),
        ] {
            let found = find(&[("DOCKER_HOST", typed), tls[0], tls[1]], &[]).unwrap();
            assert_eq!(found.host, host);
            assert_eq!(found.certificates, certificates.map(PathBuf::from));
        }
    }

    #[test]
    fn without_a_context_the_first_socket_that_exists_is_taken() {
        let variables = [("HOME", "/missing"), ("XDG_RUNTIME_DIR", "/run/user/7")];
        let colima = "/missing/.colima/default/docker.sock";
        let podman = "/run/user/7/podman/podman.sock";
        for (sockets, taken) in [
            (&[podman, SYSTEM_SOCKET][..], SYSTEM_SOCKET),
            (&[podman, colima], colima),
            (&[podman, PODMAN_SYSTEM_SOCKET], podman),
            (&[], SYSTEM_SOCKET),
        ] {
            let found = find(&variables, sockets).unwrap();
            assert_eq!(found.host, format!("unix://{taken}"));
        }
    }

    #[test]
    fn a_missing_context_is_not_replaced_by_the_default() {
        let variables = [("HOME", "/missing"), ("DOCKER_CONTEXT", "work")];
        let error = find(&variables, &[SYSTEM_SOCKET]).unwrap_err();
        assert!(error.to_string().contains("context named `work`"));
    }
}
