//! The Docker back end.
//!
//! Neither the workspace nor the channel is a host mount, so an engine in a virtual machine or on
//! another host works like a local one. Each layer is copied into a volume, called its *mirror*.
//! The engine stacks the mirrors, and the channel is the container's stdin and stdout.

mod archive;
mod container;
mod endpoint;
mod engine;
mod image;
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

use self::container::Container;
use self::endpoint::Endpoint;
use self::engine::{Engine, block_on};
use self::image::Image;
use self::services::ServiceContainers;
use self::sweep::EngineStorage;
use self::volume_registry::VolumeRegistry;
use crate::backend::{ProbedBackend, SandboxBackend, Started};
use crate::storage::Storage;
use crate::{BuildOptions, BuildProgress, Capabilities, SandboxError, Spec};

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
        }
    }

    fn storage(&self) -> &'static dyn Storage {
        &EngineStorage
    }

    fn probe(&self, options: &SandboxOptions, _: Option<&Path>) -> Result<Box<dyn ProbedBackend>> {
        let probed = block_on(async {
            let engine = Engine::find()?;
            Ok(ProbedDocker {
                image: Image::require(&engine, options.image.as_deref()).await?,
                endpoint: engine.endpoint,
                options: options.clone(),
            })
        })?;
        Ok(Box::new(probed))
    }

    fn check_installed(&self, _: &SandboxOptions) -> Result<String> {
        Ok(format!("Docker {}", describe_engine()?))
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
    image: Image,
    options: SandboxOptions,
}

impl ProbedBackend for ProbedDocker {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            has_host_mounts: self.endpoint.is_local(),
            ..Docker.capabilities()
        }
    }

    fn diagnose(&self) -> Result<String> {
        let mut found = format!("{}, image {}", describe_engine()?, self.image.name);
        if self.image.is_outdated() {
            found += " (`ftl setup` would update it)";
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
        let engine = Engine::connect(self.endpoint.clone())?;
        let registry = VolumeRegistry::for_task(spec.store)?;
        let runtime = self.options.docker_runtime.as_deref();
        let (volumes, loader) = volumes::prepare(&engine, &registry, spec.store, runtime).await?;
        let start = async {
            let layout = mounts::lay_out(spec, &volumes, &registry)?;
            let mut wanted = lock_down::sandbox(&self.image.id, &self.options, layout.mounts);
            wanted.labels = Some(registry.task_labels(spec.store.id()));
            if let Some(host) = &mut wanted.host_config {
                host.tmpfs = Some(layout.scratch);
            }
            let name = registry.task_name(spec.store.id(), "sandbox");
            let services =
                ServiceContainers::new(&engine, &registry, spec.store.id(), &self.options);
            let limits = &self.options.limits;
            let container = Container::new(&engine, name, layout.overlays, limits, services);
            container.start(wanted, layout.links).await
        };
        // The task need not wait for the loader's container to be removed.
        let (started, ()) = tokio::join!(start, loader.remove_container());
        started
    }
}

fn unavailable(problem: impl Into<String>, fix: impl Into<String>) -> SandboxError {
    SandboxError::Unavailable {
        problem: problem.into(),
        fix: fix.into(),
    }
}

/// Asks the engine for its version, and returns that with its address.
fn describe_engine() -> Result<String> {
    block_on(async { Engine::find()?.describe().await })
}
