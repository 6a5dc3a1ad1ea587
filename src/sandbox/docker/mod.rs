//! The Docker back end.
//!
//! Nothing of the workspace or the channel is a host mount, so an engine in a virtual machine or
//! on another host takes the same path: layers are mirrored into volumes, the engine stacks them,
//! and the channel is the container's stdin and stdout.

mod archive;
#[path = "guest/chore.rs"]
mod chore;
mod container;
mod endpoint;
mod engine;
pub mod image;
mod ledger;
mod lock_down;
mod mounts;
mod porter;
pub mod sweep;
mod volumes;

use super::backend::Channel;
use super::{SandboxError, Spec};
use crate::domain::choice::{Limits, Wishes};
use endpoint::Endpoint;
use engine::{Engine, block_on};
use image::Image;
use ledger::Ledger;

pub(super) use container::Container;
pub(super) use sweep::discard;
pub(super) use volumes::whereabouts;

type Result<T> = std::result::Result<T, SandboxError>;

/// An engine that has answered, and has the image and this version's guest.
pub struct Docker {
    endpoint: Endpoint,
    image: Image,
    wishes: Wishes,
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
    pub fn probe(wishes: &Wishes) -> Result<Self> {
        block_on(async {
            let engine = Engine::find()?;
            Ok(Self {
                image: Image::require(&engine, wishes.image.as_deref()).await?,
                endpoint: engine.endpoint,
                wishes: wishes.clone(),
            })
        })
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    pub(super) fn limits(&self) -> &Limits {
        &self.wishes.limits
    }

    pub(super) async fn start(&self, spec: &Spec<'_>) -> Result<(Channel, Container)> {
        if let Some(mount) = spec.mounts.first().filter(|_| !self.endpoint.is_local()) {
            let (path, host) = (mount.host.display(), &self.endpoint.host);
            return Err(unavailable(
                format!("{path} cannot be mounted: the Docker engine at {host} is not a local one"),
                "put those files in the image and drop the mount, or use a local engine",
            ));
        }
        let engine = Engine::connect(self.endpoint.clone())?;
        let ledger = Ledger::beside(spec.store)?;
        let runtime = self.wishes.docker_runtime.as_deref();
        let (volumes, porter) = volumes::furnish(&engine, &ledger, spec.store, runtime).await?;
        let start = async {
            let layout = mounts::lay_out(spec, &volumes, &ledger)?;
            let mut wanted = lock_down::sandbox(&self.image.id, &self.wishes, layout.mounts);
            wanted.labels = Some(ledger.task_labels(spec.store.id()));
            if let Some(host) = &mut wanted.host_config {
                host.tmpfs = Some(layout.scratch);
            }
            let container = Container::new(&engine, (&ledger, spec.store.id()), layout.overlays);
            container.start(wanted, layout.links).await
        };
        // The task need not wait for the porter to leave.
        let (started, ()) = tokio::join!(start, porter.dismiss());
        started
    }
}
