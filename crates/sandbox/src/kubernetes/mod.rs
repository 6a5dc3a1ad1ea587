//! The Kubernetes back end, which runs each sandbox as a pod.
//!
//! A pod can vanish at any time, so it stores nothing. What a task has written is kept in its folder
//! on the host, as checkpoints. Each turn gets a fresh pod, with the layers and then the checkpoints.

mod checkpoints;
mod cluster;
mod diagnosis;
mod image;
mod join;
mod lock_down;
mod pod_spec;
mod reader;
mod registry;
mod rescue;
mod running;
mod startup;
mod storage;
mod template;
mod upload;
mod warm;

use std::path::Path;

use futures_util::future::LocalBoxFuture;
use tokio::sync::OnceCell;

use ftl_core::domain::choice::{Backend, SandboxOptions};
use ftl_core::domain::event::Event;
use ftl_core::runtime;
use ftl_guest::pod::IMAGE_PATH;

use self::cluster::{Address, Cluster};
use self::join::Join;
use self::pod_spec::PodSpec;
use self::registry::Registry;
use self::running::RunningPod;
use self::storage::PodRecord;
use self::warm::WarmPods;
use crate::backend::{ProbedBackend, SandboxBackend, Started};
use crate::storage::Storage;
use crate::{BuildOptions, BuildProgress, Capabilities, SandboxError, Spec, Usage, unavailable};

type Result<T> = std::result::Result<T, SandboxError>;

/// The back end that runs each sandbox as a pod.
pub struct Kubernetes;

impl SandboxBackend for Kubernetes {
    fn name(&self) -> Backend {
        Backend::Kubernetes
    }

    fn title(&self) -> &'static str {
        "Kubernetes"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::OF_A_POD
    }

    fn storage(&self) -> &'static dyn Storage {
        &storage::PodStorage
    }

    /// This asks the cluster nothing, since a task's checkpoints must be readable without it.
    fn probe(&self, options: &SandboxOptions, _: Option<&Path>) -> Result<Box<dyn ProbedBackend>> {
        Ok(Box::new(ProbedKubernetes {
            options: options.clone(),
            cluster: OnceCell::new(),
        }))
    }

    fn check_installed(&self, options: &SandboxOptions) -> Result<String> {
        Ok(format!(
            "Kubernetes, {}",
            Address::chosen(&options.kubernetes)?
        ))
    }

    fn build_images(
        &self,
        options: &SandboxOptions,
        build: &BuildOptions,
        report: &mut dyn FnMut(BuildProgress),
    ) -> Result<()> {
        image::build(options, build, report)
    }
}

struct ProbedKubernetes {
    options: SandboxOptions,
    /// The tasks that start together share one login.
    cluster: OnceCell<Cluster>,
}

impl ProbedBackend for ProbedKubernetes {
    fn capabilities(&self) -> Capabilities {
        Capabilities::OF_A_POD
    }

    fn why_no_overlay(&self) -> &str {
        "a pod may not mount an overlay"
    }

    fn diagnose(&self) -> Result<String> {
        runtime::block_on(async { diagnosis::examine(self.cluster().await?, &self.options).await })?
    }

    fn system_id(&self) -> String {
        image::name(&self.options)
    }

    fn system_path(&self) -> &str {
        if self.uses_ftls_image() {
            crate::docker::image::DEFAULT_PATH
        } else {
            IMAGE_PATH
        }
    }

    fn uses_ftls_image(&self) -> bool {
        image::is_ours(&image::name(&self.options))
    }

    fn start<'a>(&'a self, spec: &'a Spec<'a>) -> LocalBoxFuture<'a, Result<Started>> {
        Box::pin(async move {
            let has_lost_work = rescue::fetch_work(spec.store, &self.options).await?;
            match spec.usage {
                Usage::Reading => reader::start(spec.store, has_lost_work).await,
                _ => self.start_pod(spec).await,
            }
        })
    }
}

impl ProbedKubernetes {
    async fn cluster(&self) -> Result<&Cluster> {
        let connect = async || Cluster::connect(Address::chosen(&self.options.kubernetes)?).await;
        self.cluster.get_or_try_init(connect).await
    }

    async fn start_pod(&self, spec: &Spec<'_>) -> Result<Started> {
        if let Some(mount) = spec.mounts.first() {
            return Err(unavailable(
                format!("{} cannot be mounted in a pod", mount.host.display()),
                "put those files in the image and drop the mount, or list them in `share`",
            ));
        }
        let wanted = PodSpec::new(&self.options, &spec.host_path)?;
        let cluster = self.cluster().await?;
        // A pod that could not be rescued must not add to the checkpoints after this one has.
        storage::end_recorded_pod(spec.store).await;
        let registry = Registry::for_task(spec.store)?;
        registry.note_cluster(&cluster.address)?;
        let warm = WarmPods::new(cluster, &registry, &wanted, self.options.kubernetes.warm);

        let (name, join) = match warm.take(spec.store.id()).await {
            Some(taken) => taken,
            None => {
                self.create_pod(cluster, &registry, &wanted, &warm, spec)
                    .await?
            }
        };
        let record = PodRecord {
            address: cluster.address.clone(),
            pod: name.clone(),
            can_run_unreadable: join.can_run_unreadable,
            was_behind: spec.store.is_behind(),
            is_given_up: false,
            failing_since: None,
        };
        let pod = RunningPod::new(cluster, record, spec.store, &self.options);
        let load = async {
            let join = diagnosis::require_cut(join, &self.options.kubernetes).await?;
            let has_cache = self.options.kubernetes.cache_claim.is_some();
            let layers = upload::Layers::of(spec.store, &registry, has_cache)?;
            let join = layers.send(cluster, &name, join).await?;
            pod.start(join, spec.usage, warm).await
        };
        let started = spec.stop.run_until_cancelled(load).await;
        let started = started.unwrap_or(Err(SandboxError::Stopped));
        if started.is_err() {
            pod.remove().await;
        }
        started
    }

    /// Creates a pod for the task, and returns its name and the first join to it.
    async fn create_pod(
        &self,
        cluster: &Cluster,
        registry: &Registry,
        wanted: &PodSpec,
        warm: &WarmPods,
        spec: &Spec<'_>,
    ) -> Result<(String, Join)> {
        let name = startup::new_name()?;
        let pod = wanted.named(&name, registry.task_labels(spec.store.id()));
        let tell = |notice| {
            if let Some(reporter) = &spec.reporter {
                reporter.report(Event::Notice(notice));
            }
        };
        let create = async {
            startup::run(cluster, &pod, &self.options.kubernetes, Some(warm), &tell).await?;
            startup::first_join(cluster, &name).await
        };
        match spec.stop.run_until_cancelled(create).await {
            Some(Ok(join)) => Ok((name, join)),
            failed => {
                let _ = cluster.delete(&name).await;
                Err(failed
                    .and_then(Result::err)
                    .unwrap_or(SandboxError::Stopped))
            }
        }
    }
}
