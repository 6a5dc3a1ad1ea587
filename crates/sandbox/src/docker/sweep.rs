//! Removes containers and volumes. It finds them by the label of one `$FTL_HOME`, and so never
//! sees any other.

use std::path::Path;

use bollard::models::Volume;
use bollard::query_parameters::ListContainersOptions;
use futures_util::future::try_join_all;

use ftl_core::domain::id::Token;

use super::engine::{Engine, Filters, block_on};
use super::volume_registry::{Record, SOURCE, TASK, VolumeRegistry};
use super::{Result, mounts, unavailable, volumes};
use crate::Keep;
use crate::store::TaskStore;

#[derive(Default)]
pub struct Swept {
    pub containers: usize,
    pub volumes: usize,
}

/// What a task still needs in the engine.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Needs {
    /// It is running.
    Everything,
    Volumes,
    Nothing,
}

/// Removes what the tasks of `home` no longer need, and the mirrors of layers that are gone.
/// What `needs` returns beside its answer is held while that task's things are removed.
pub fn leftovers<Guard>(home: &Path, needs: impl Fn(&Token) -> (Needs, Guard)) -> Result<Swept> {
    let Some(registry) = VolumeRegistry::existing(home)? else {
        return Ok(Swept::default());
    };
    let task =
        |labels: Option<&super::engine::Labels>| Token::try_from(labels?.get(TASK)?.clone()).ok();
    block_on(async {
        let engine = Engine::find()?;
        let mut swept = Swept::default();
        for container in containers(&engine, registry.everything()).await? {
            if let (Some(id), Some(task)) = (&container.id, task(container.labels.as_ref()))
                && let (Needs::Volumes | Needs::Nothing, _guard) = needs(&task)
            {
                engine.remove_container(id).await?;
                swept.containers += 1;
            }
        }
        let _lock = registry.lock().await?;
        let volumes = engine.volumes(registry.everything()).await?;
        for volume in &volumes {
            let (is_needed, _guard) = match task(Some(&volume.labels)).map(|task| needs(&task)) {
                Some((Needs::Volumes, guard)) => (volume.options.is_empty(), Some(guard)),
                Some((needs, guard)) => (needs == Needs::Everything, Some(guard)),
                None => (is_current(&registry, volume), None),
            };
            if !is_needed && engine.remove_volume(&volume.name).await? {
                registry.forget(volume);
                swept.volumes += 1;
            }
        }
        Ok(swept)
    })
}

/// Removes all that `home` has in the engine, for when the home itself is about to go.
pub fn everything(home: &Path) -> Result<()> {
    let Some(registry) = VolumeRegistry::existing(home)? else {
        return Ok(());
    };
    block_on(async { remove(&Engine::find()?, registry.everything(), |_| true).await })
}

/// An engine that is down must not stop a rejection: what stays behind is `ftl gc`'s to remove.
pub fn discard(store: &TaskStore, keep: Keep) -> Result<()> {
    let Some(record) = Record::read(store)? else {
        return Ok(());
    };
    let registry = VolumeRegistry::beside(store)?;
    let home = registry.task_name(store.id(), volumes::HOME);
    let is_doomed = |v: &Volume| keep == Keep::Nothing || v.name == home || !v.options.is_empty();
    let _ = block_on(async {
        let engine = Engine::connect(record.endpoint)?;
        remove(&engine, registry.everything_of(store.id()), is_doomed).await
    });
    Ok(())
}

async fn remove(
    engine: &Engine,
    filters: Filters,
    is_doomed: impl Fn(&Volume) -> bool,
) -> Result<()> {
    remove_containers(engine, filters.clone()).await?;
    let volumes = engine.volumes(filters).await?;
    let doomed = volumes.iter().filter(|volume| is_doomed(volume));
    try_join_all(doomed.map(|volume| engine.remove_volume(&volume.name))).await?;
    Ok(())
}

/// Removes a task's containers and overlays, and none of its files.
pub(super) async fn end_containers(
    engine: &Engine,
    registry: &VolumeRegistry,
    task: &Token,
) -> Result<()> {
    let overlays = mounts::OVERLAYS.map(|overlay| registry.task_name(task, overlay));
    let is_overlay = |volume: &Volume| overlays.contains(&volume.name);
    remove(engine, registry.everything_of(task), is_overlay).await
}

/// Removes a shared volume whose upload was cut short, and the porter that was left holding it.
pub(super) async fn remove_incomplete(
    engine: &Engine,
    registry: &VolumeRegistry,
    name: &str,
) -> Result<()> {
    let mut holders = registry.everything();
    holders.insert("volume".into(), vec![name.into()]);
    holders.insert("status".into(), vec!["created".into(), "exited".into()]);
    remove_containers(engine, holders).await?;
    if engine.remove_volume(name).await? {
        return Ok(());
    }
    let problem = format!("the Docker volume {name} is incomplete, and a container has it");
    Err(unavailable(
        problem,
        "wait for running tasks, then run `ftl gc`",
    ))
}

/// Removes the mirrors of layers that the host has pruned. The ledger is locked.
pub(super) async fn prune_mirrors(
    engine: &Engine,
    registry: &VolumeRegistry,
    volumes: impl Iterator<Item = &Volume>,
) -> Result<()> {
    for volume in volumes.filter(|v| v.labels.contains_key(SOURCE) && !is_current(registry, v)) {
        if engine.remove_volume(&volume.name).await? {
            registry.forget(volume);
        }
    }
    Ok(())
}

/// Whether a task that started now could use this shared volume.
fn is_current(registry: &VolumeRegistry, volume: &Volume) -> bool {
    let name = match volume.labels.get(SOURCE) {
        Some(layer) => registry.mirror_name(Path::new(layer)).ok(),
        None => Some(registry.guest_name()),
    };
    name.as_ref() == Some(&volume.name) && registry.is_complete(volume)
}

async fn remove_containers(engine: &Engine, filters: Filters) -> Result<()> {
    let found = containers(engine, filters).await?;
    let ids = found.iter().filter_map(|container| container.id.as_ref());
    try_join_all(ids.map(|id| engine.remove_container(id))).await?;
    Ok(())
}

async fn containers(
    engine: &Engine,
    filters: Filters,
) -> Result<Vec<bollard::models::ContainerSummary>> {
    let options = ListContainersOptions {
        all: true,
        filters: Some(filters),
        ..Default::default()
    };
    let listed = engine.client.list_containers(Some(options)).await;
    listed.map_err(engine.failed("list its containers"))
}
