//! The Docker back end, which also serves Podman through its Docker API.
//!
//! Neither the workspace nor the channel is a host mount, so an engine in a virtual machine or on
//! another host works like a local one. Each layer is copied into a volume, called its *mirror*.
//! The engine stacks the mirrors, and the channel is the container's stdin and stdout.

mod api_version;
mod archive;
mod container;
mod endpoint;
mod engine;
pub mod export;
mod facts;
mod handoff;
pub mod image;
mod lock_down;
mod mounts;
mod services;
mod sweep;
mod volume_loader;
mod volume_registry;
mod volumes;

use std::path::Path;

use futures_util::future::LocalBoxFuture;

use ftl_core::domain::choice::{Backend, SandboxOptions};

use self::api_version::ApiVersion;
use self::container::Container;
use self::endpoint::Endpoint;
use self::engine::{Engine, with_engine};
use self::facts::EngineFacts;
use self::handoff::SocketFile;
use self::image::Image;
use self::services::ServiceContainers;
use self::sweep::EngineStorage;
use self::volume_registry::VolumeRegistry;
use self::volumes::Volumes;
use crate::backend::{ProbedBackend, SandboxBackend, Started};
use crate::storage::Storage;
use crate::{BuildOptions, BuildProgress, Capabilities, SandboxError, Spec, unavailable};

pub use self::image::guest as guest_image;

type Result<T> = std::result::Result<T, SandboxError>;

/// The back end that runs each sandbox as a container.
pub struct Docker;

impl SandboxBackend for Docker {
    fn name(&self) -> Backend {
        Backend::Docker
    }

    fn title(&self) -> &'static str {
        "Docker"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            uses_image: true,
            has_overlay: true,
            has_host_mounts: true,
            has_cpu_limit: true,
            has_runtime_choice: true,
            stores_on_host: false,
            runs_service_images: true,
            keeps_checkpoints: false,
            is_virtual_machine: false,
        }
    }

    fn storage(&self) -> &'static dyn Storage {
        &EngineStorage
    }

    fn probe(&self, options: &SandboxOptions, _: Option<&Path>) -> Result<Box<dyn ProbedBackend>> {
        let probed = with_engine(Endpoint::find()?, async |engine| {
            let image = Image::require(engine, options.image.as_deref());
            let (facts, image) = tokio::join!(EngineFacts::ask(engine), image);
            Ok(ProbedDocker {
                facts: facts?,
                image: image?,
                endpoint: engine.endpoint.clone(),
                version: engine.version,
                options: options.clone(),
            })
        })?;
        Ok(Box::new(probed))
    }

    fn check_installed(&self, _: &SandboxOptions) -> Result<String> {
        describe_engine()
    }

    fn build_images(
        &self,
        options: &SandboxOptions,
        build: &BuildOptions,
        report: &mut dyn FnMut(BuildProgress),
    ) -> Result<()> {
        image::build(options.image.as_deref(), build, report)
    }
}

/// An engine that has answered, and that has the sandbox's image and this version's guest.
struct ProbedDocker {
    endpoint: Endpoint,
    version: ApiVersion,
    facts: EngineFacts,
    image: Image,
    options: SandboxOptions,
}

impl ProbedBackend for ProbedDocker {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            has_host_mounts: self.endpoint.is_local(),
            has_cpu_limit: self.facts.has_cgroups(),
            ..Docker.capabilities()
        }
    }

    fn diagnose(&self) -> Result<String> {
        let mut found = format!("{}, image {}", describe_engine()?, self.image.name);
        if self.image.is_outdated() {
            found += " (`ftl setup` would update it)";
        }
        if !self.facts.has_cgroups() {
            found += ", no cgroups (limits are checked by sampling)";
        }
        Ok(found)
    }

    fn system_id(&self) -> String {
        self.image.id.clone()
    }

    fn system_path(&self) -> &str {
        self.image.path()
    }

    fn system_environment(&self) -> &[(String, String)] {
        &self.image.environment
    }

    fn uses_ftls_image(&self) -> bool {
        image::is_ours(&self.image.name)
    }

    fn start<'a>(&'a self, spec: &'a Spec<'a>) -> LocalBoxFuture<'a, Result<Started>> {
        Box::pin(self.start_container(spec))
    }
}

impl ProbedDocker {
    async fn start_container(&self, spec: &Spec<'_>) -> Result<Started> {
        if !self.capabilities().has_host_mounts
            && let Some(mount) = spec.mounts.first()
        {
            let path = mount.host.display();
            let host = &self.endpoint.host;
            return Err(unavailable(
                format!("{path} cannot be mounted: the Docker engine at {host} is not a local one"),
                "put those files in the image and drop the mount, or use a local engine",
            ));
        }
        let engine = Engine::connect(self.endpoint.clone(), self.version)?;
        let registry = VolumeRegistry::for_task(spec.store)?;
        let (volumes, loader) =
            volumes::prepare(&engine, &registry, spec.store, &self.facts).await?;
        let start = async {
            let start = |hands_off| self.start_on(&engine, &registry, &volumes, spec, hands_off);
            match start(self.can_hand_off()).await {
                // The engine may have another view of the files, or no right to the task's folder.
                Err(error) if error.to_string().contains(handoff::NAME) => start(false).await,
                started => started,
            }
        };
        // The task need not wait for the loader's container to be removed.
        let (started, ()) = tokio::join!(start, loader.remove_container());
        started
    }

    /// Whether a socket that the guest makes could work in this process.
    fn can_hand_off(&self) -> bool {
        let runtime = self.options.docker_runtime.as_deref();
        self.endpoint.is_local()
            && self.facts.is_on_this_machine()
            && self.facts.shares_kernel(runtime)
    }

    /// Starts the container on volumes that are filled. If it `hands_off`, it gets the socket of
    /// [`handoff`].
    async fn start_on(
        &self,
        engine: &Engine,
        registry: &VolumeRegistry,
        volumes: &Volumes,
        spec: &Spec<'_>,
        hands_off: bool,
    ) -> Result<Started> {
        let task = spec.store.id();
        let options = &self.options;
        let runtime = options.docker_runtime.as_deref();
        let mut layout = mounts::lay_out(spec, volumes, registry, &self.facts, runtime)?;
        // Some file systems cannot hold a socket.
        let bound = hands_off.then(|| SocketFile::bind(spec.store).ok());
        let (socket, handoff) = bound.flatten().unzip();
        let socket_mount = socket.as_ref().map(|file| mounts::handoff(file.path()));
        layout.mounts.extend(socket_mount);

        let mut wanted = lock_down::sandbox(&self.image.id, options, &self.facts, layout.mounts);
        wanted.labels = Some(registry.task_labels(task));
        wanted.host_config.get_or_insert_default().tmpfs = Some(layout.scratch);
        let name = registry.task_name(task, "sandbox");
        let services = ServiceContainers::new(engine, registry, task, options);
        let limits = &options.limits;
        let container = Container::new(engine, name, layout.overlays, handoff, limits, services);
        container.start(wanted, layout.uploads).await
    }
}

/// Asks the engine for its name and version, and returns those with its address.
fn describe_engine() -> Result<String> {
    with_engine(Endpoint::find()?, async |engine| engine.describe().await)
}
