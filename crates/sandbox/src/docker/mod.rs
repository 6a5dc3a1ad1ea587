//! The Docker back end.
//!
//! Nothing of the workspace or the channel is a host mount, so an engine in a virtual machine or
//! on another host takes the same path: layers are mirrored into volumes, the engine stacks them,
//! and the channel is the container's stdin and stdout.

mod archive;
mod container;
mod endpoint;
mod engine;
pub mod image;
mod lock_down;
mod mounts;
pub mod sweep;
mod volume_loader;
mod volume_registry;
mod volumes;

use ftl_core::domain::choice::{Limits, SandboxOptions};

use self::endpoint::Endpoint;
use self::engine::{Engine, block_on};
use self::image::Image;
use self::volume_registry::VolumeRegistry;
use crate::backend::Channel;
use crate::{SandboxError, Spec};

pub(super) use self::container::Container;
pub(super) use self::sweep::discard;
pub(super) use self::volumes::whereabouts;

type Result<T> = std::result::Result<T, SandboxError>;

/// An engine that has answered, and has the image and this version's guest.
pub struct Docker {
    endpoint: Endpoint,
    image: Image,
    options: SandboxOptions,
}

fn unavailable(problem: impl Into<String>, fix: impl Into<String>) -> SandboxError {
    SandboxError::Unavailable {
        problem: problem.into(),
        fix: fix.into(),
    }
}

/// The engine's name, version and address, once it has answered.
pub fn describe_engine() -> Result<String> {
    block_on(async { Engine::find()?.describe().await })
}

impl Docker {
    pub fn probe(options: &SandboxOptions) -> Result<Self> {
        block_on(async {
            let engine = Engine::find()?;
            Ok(Self {
                image: Image::require(&engine, options.image.as_deref()).await?,
                endpoint: engine.endpoint,
                options: options.clone(),
            })
        })
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    pub(super) fn limits(&self) -> &Limits {
        &self.options.limits
    }

    pub(super) async fn start(&self, spec: &Spec<'_>) -> Result<(Channel, Container)> {
        if let Some(mount) = spec.mounts.first().filter(|_| !self.endpoint.is_local()) {
            let path = mount.host.display();
            let host = &self.endpoint.host;
            return Err(unavailable(
                format!("{path} cannot be mounted: the Docker engine at {host} is not a local one"),
                "put those files in the image and drop the mount, or use a local engine",
            ));
        }
        let engine = Engine::connect(self.endpoint.clone())?;
        let registry = VolumeRegistry::beside(spec.store)?;
        let runtime = self.options.docker_runtime.as_deref();
        let (volumes, loader) = volumes::prepare(&engine, &registry, spec.store, runtime).await?;
        let start = async {
            let layout = mounts::lay_out(spec, &volumes, &registry)?;
            let mut wanted = lock_down::sandbox(&self.image.id, &self.options, layout.mounts);
            wanted.labels = Some(registry.task_labels(spec.store.id()));
            if let Some(host) = &mut wanted.host_config {
                host.tmpfs = Some(layout.scratch);
            }
            let container = Container::new(&engine, (&registry, spec.store.id()), layout.overlays);
            container.start(wanted, layout.links).await
        };
        // The task need not wait for the porter to leave.
        let (started, ()) = tokio::join!(start, loader.dismiss());
        started
    }
}
