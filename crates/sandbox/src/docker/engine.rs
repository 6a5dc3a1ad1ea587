//! The connection to the engine, and what its errors mean to a user.

use std::collections::HashMap;
use std::time::Duration;

use bollard::container::LogOutput;
use bollard::errors::Error;
use bollard::models::{ImageInspect, Volume, VolumeCreateRequest};
use bollard::query_parameters::{ListVolumesOptions, RemoveContainerOptions, RemoveVolumeOptions};
use bollard::{API_DEFAULT_VERSION, Docker};
use futures_util::{Stream, StreamExt};

use super::endpoint::Endpoint;
use super::{Result, SandboxError, unavailable};

/// How long the engine may take to begin an answer.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
/// The shorter timeout of the first request, so that an engine that hangs is noticed soon.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
/// The timeout of an upload, whose answer begins only when everything has been sent.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(4 * 3600);
const NOT_FOUND: u16 = 404;
const CONFLICT: u16 = 409;
pub const MAX_OUTPUT_BYTES: usize = 4096;

/// The labels of a container, volume or image, by name.
pub type Labels = HashMap<String, String>;
/// The conditions by which the engine lists containers or volumes.
pub type Filters = HashMap<String, Vec<String>>;

/// A client of one Docker engine.
#[derive(Clone)]
pub struct Engine {
    pub client: Docker,
    pub endpoint: Endpoint,
}

pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    ftl_core::runtime::block_on(work)?
}

/// What an engine's overlays can do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Overlays {
    /// A folder of a lower layer can be renamed. This needs a root engine and a runtime that shares
    /// the host's kernel: the guest finds a renamed folder by its inode number, which a runtime
    /// with its own kernel may make up.
    Renaming,
    /// A folder of a lower layer cannot be renamed, only copied.
    Plain,
    /// Like `Plain`, but the overlay must keep its marks in user attributes.
    Rootless,
}

impl Engine {
    pub fn find() -> Result<Self> {
        Self::connect(Endpoint::find()?)
    }

    pub fn connect(endpoint: Endpoint) -> Result<Self> {
        let host = &endpoint.host;
        let seconds = REQUEST_TIMEOUT.as_secs();
        let version = API_DEFAULT_VERSION;
        let client = match (host.split("://").next(), &endpoint.certificates) {
            (_, Some(folder)) => {
                // bollard takes the process's default provider, and panics if there is none.
                let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
                let [key, certificate, authority] =
                    ["key.pem", "cert.pem", "ca.pem"].map(|f| folder.join(f));
                Docker::connect_with_ssl(host, &key, &certificate, &authority, seconds, version)
            }
            (Some("unix"), _) => Docker::connect_with_unix(host, seconds, version),
            (Some("tcp" | "http"), _) => Docker::connect_with_http(host, seconds, version),
            (Some("ssh"), _) => Docker::connect_with_ssh(host, seconds, version, None),
            _ => {
                return Err(unavailable(
                    format!("FTL cannot reach a Docker engine at `{host}`"),
                    "give DOCKER_HOST as unix://PATH, tcp://HOST:PORT or ssh://USER@HOST",
                ));
            }
        };
        let client = client.map_err(|error| unreachable(&endpoint, &error))?;
        Ok(Self { client, endpoint })
    }

    pub fn for_upload(&self) -> Docker {
        self.client.clone().with_timeout(UPLOAD_TIMEOUT)
    }

    fn for_first_request(&self) -> Docker {
        self.client.clone().with_timeout(FIRST_REQUEST_TIMEOUT)
    }

    /// Returns a function for `map_err` that explains an engine's error. `job` completes the
    /// sentence "Docker could not".
    pub fn failed(&self, job: &str) -> impl Fn(Error) -> SandboxError {
        move |error| match error {
            Error::DockerResponseServerError { message, .. }
            | Error::DockerStreamError { error: message } => refused(job, &message),
            other => unreachable(&self.endpoint, &other),
        }
    }

    /// Returns the engine's version and address. Fails if the engine runs Windows containers.
    pub async fn describe(&self) -> Result<String> {
        let version = self.for_first_request().version().await;
        let version = version.map_err(self.failed("say its version"))?;
        let host = &self.endpoint.host;
        if version.os.as_deref() == Some("windows") {
            let problem = format!("the Docker engine at {host} runs Windows containers");
            return Err(unavailable(problem, "switch it to Linux containers"));
        }
        Ok(format!("{} at {host}", version.version.unwrap_or_default()))
    }

    /// Finds out what this engine's overlays can do under `runtime`, or under its default runtime.
    pub async fn overlays(&self, runtime: Option<&str>) -> Result<Overlays> {
        let info = self.client.info().await;
        let info = info.map_err(self.failed("describe itself"))?;
        let mut security_options = info.security_options.iter().flatten();
        if security_options.any(|option| option == "name=rootless") {
            return Ok(Overlays::Rootless);
        }
        Ok(match runtime.or(info.default_runtime.as_deref()) {
            Some("runc" | "crun" | "io.containerd.runc.v2") => Overlays::Renaming,
            _ => Overlays::Plain,
        })
    }

    pub async fn image(&self, name: &str) -> Result<Option<ImageInspect>> {
        let found = self.for_first_request().inspect_image(name).await;
        none_on_status(&[NOT_FOUND], found).map_err(self.failed("look up the image"))
    }

    pub async fn volumes(&self, filters: Filters) -> Result<Vec<Volume>> {
        let filters = Some(filters);
        let listed = self
            .client
            .list_volumes(Some(ListVolumesOptions { filters }));
        let listed = listed.await.map_err(self.failed("list its volumes"))?;
        Ok(listed.volumes.unwrap_or_default())
    }

    pub async fn create_volume(&self, name: &str, labels: Labels) -> Result<Volume> {
        let created = self.client.create_volume(VolumeCreateRequest {
            name: Some(name.into()),
            driver: Some("local".into()),
            labels: Some(labels),
            ..Default::default()
        });
        created.await.map_err(self.failed("create a volume"))
    }

    /// Removes a volume. Returns false if it is already gone, or a container still uses it.
    pub async fn remove_volume(&self, name: &str) -> Result<bool> {
        let removed = self.client.remove_volume(name, None::<RemoveVolumeOptions>);
        let removed = none_on_status(&[NOT_FOUND, CONFLICT], removed.await);
        Ok(removed.map_err(self.failed("remove a volume"))?.is_some())
    }

    /// Kills and removes a container, if it exists. Its named volumes stay.
    pub async fn remove_container(&self, name: &str) -> Result<()> {
        let options = RemoveContainerOptions {
            force: true,
            v: true,
            ..Default::default()
        };
        let removed = self.client.remove_container(name, Some(options)).await;
        none_on_status(&[NOT_FOUND], removed).map_err(self.failed("remove a container"))?;
        Ok(())
    }
}

/// Waits for a program's output to end, and returns the start of it.
pub async fn read_output(
    mut output: impl Stream<Item = std::result::Result<LogOutput, Error>> + Unpin,
) -> String {
    let mut text = Vec::new();
    while let Some(Ok(chunk)) = output.next().await {
        text.extend(chunk.into_bytes());
        text.truncate(MAX_OUTPUT_BYTES);
    }
    String::from_utf8_lossy(&text).trim().into()
}

/// Turns an error with one of these HTTP `statuses` into None.
fn none_on_status<T>(
    statuses: &[u16],
    answer: std::result::Result<T, Error>,
) -> std::result::Result<Option<T>, Error> {
    match answer {
        Err(Error::DockerResponseServerError { status_code, .. })
            if statuses.contains(&status_code) =>
        {
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// Turns an error message from the engine into a cause and a fix.
pub fn refused(job: &str, message: &str) -> SandboxError {
    let lower = message.to_lowercase();
    let says = |words: &[&str]| words.iter().any(|word| lower.contains(word));
    let fix = if says(&["no space left"]) {
        "free some of the engine's disk, starting with `ftl gc`"
    } else if says(&["unknown runtime", "invalid runtime"]) {
        "install that runtime in the engine, or remove `docker_runtime` from the settings"
    } else if says(&["range of cpus"]) {
        "lower `limits.cpus` in the settings"
    } else if says(&["lowerdir="]) {
        "this engine cannot mount overlays: set \"workspace\": \"copy\" in the settings"
    } else if says(&["reference format"]) {
        "correct `image` in the settings"
    } else if says(&["bind source path", "mounts denied"]) {
        "share that folder with the engine's virtual machine, or remove it from `mounts`"
    } else {
        "`ftl doctor` tests the engine and the image"
    };
    unavailable(format!("Docker could not {job}: {}", message.trim()), fix)
}

/// Explains a failure to reach the engine, with the likely fix.
fn unreachable(endpoint: &Endpoint, error: &Error) -> SandboxError {
    let mut cause: &dyn std::error::Error = error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    let host = &endpoint.host;
    let cause = cause.to_string();
    let fix = if endpoint.is_local() && cause.contains("Permission denied") {
        "join the `docker` group (`sudo usermod -aG docker $USER`), then log in again"
    } else if endpoint.is_local() {
        "start Docker (Docker Desktop, `colima start` or `sudo systemctl start docker`), \
         or point DOCKER_HOST at an engine"
    } else {
        "start that engine, and check that `docker version` reaches it from here"
    };
    let problem = format!("the Docker engine at {host} does not answer ({cause})");
    unavailable(problem, fix)
}
