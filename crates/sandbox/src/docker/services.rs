//! The containers that run a sandbox's `image` services.
//!
//! Each joins the sandbox's network namespace, which has only loopback, and shares nothing else
//! with it. They carry the task's labels, so whatever removes a task's containers removes them too.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bollard::query_parameters::AttachContainerOptions;
use futures_util::StreamExt;
use futures_util::future::join_all;
use tokio::sync::mpsc;

use ftl_core::domain::choice::SandboxOptions;
use ftl_core::domain::id::Token;

use super::engine::{Engine, Labels};
use super::image::Image;
use super::volume_registry::VolumeRegistry;
use super::{Result, container, lock_down};
use crate::ImageService;
use crate::backend::ServiceEnding;
use crate::session::Output;

/// The service containers of one sandbox.
pub struct ServiceContainers {
    engine: Engine,
    /// What their names start with. Each ends with the service's port.
    name_start: String,
    labels: Labels,
    options: SandboxOptions,
    /// The names of those that may exist.
    names: Mutex<BTreeSet<String>>,
}

impl ServiceContainers {
    pub fn new(
        engine: &Engine,
        registry: &VolumeRegistry,
        task: &Token,
        options: &SandboxOptions,
    ) -> Self {
        Self {
            engine: engine.clone(),
            name_start: registry.task_name(task, "service"),
            labels: registry.task_labels(task),
            options: options.clone(),
            names: Mutex::default(),
        }
    }

    /// Starts `service` beside the container `sandbox`. It replaces the one that an earlier command
    /// had, so each command finds it as the image made it.
    pub async fn start(
        &self,
        sandbox: &str,
        service: &ImageService,
        outputs: mpsc::Sender<Output>,
    ) -> Result<ServiceEnding> {
        let client = &self.engine.client;
        let failed = self.engine.failed("start the service");
        let image = Image::require_for_service(&self.engine, &service.image).await?;
        let inspected = client.inspect_container(sandbox, None).await;
        // The engine records the id, whichever name it is given.
        let sandbox = inspected.map_err(&failed)?.id.unwrap_or(sandbox.into());
        let mut wanted = lock_down::service(&image.id, service, &sandbox, &self.options);
        wanted.labels = Some(self.labels.clone());

        let name = format!("{}-{}", self.name_start, service.port);
        let is_new = self.names().insert(name.clone());
        if !is_new {
            self.engine.remove_container(&name).await?;
        }
        container::create(&self.engine, &name, wanted).await?;
        let options = AttachContainerOptions {
            stream: true,
            stdout: true,
            stderr: true,
            ..Default::default()
        };
        let attached = client.attach_container(&name, Some(options)).await;
        let mut printed = attached.map_err(&failed)?.output;
        client.start_container(&name, None).await.map_err(failed)?;

        let engine = self.engine.clone();
        Ok(Box::pin(async move {
            while let Some(Ok(chunk)) = printed.next().await {
                let _ = outputs.send(Output::Stdout(chunk.into_bytes())).await;
            }
            exit_code(&engine, &name).await
        }))
    }

    /// Removes them all, with their anonymous volumes. One that stays behind is tried again at the
    /// next call, and `ftl gc` removes it too.
    pub async fn remove(&self) {
        let names = self.names().clone();
        let removals = names.iter().map(|name| async move {
            if self.engine.remove_container(name).await.is_ok() {
                self.names().remove(name);
            }
        });
        join_all(removals).await;
    }

    fn names(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.names.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Waits for a container to end, and returns its exit code.
async fn exit_code(engine: &Engine, name: &str) -> Result<i32> {
    use bollard::errors::Error::DockerContainerWaitError;
    match engine.client.wait_container(name, None).next().await {
        Some(Err(DockerContainerWaitError { code, .. })) => Ok(code as i32),
        Some(Err(error)) => Err(engine.failed("follow the service")(error)),
        Some(Ok(_)) | None => Ok(0),
    }
}
