//! The volumes that a task's sandbox is made of.
//!
//! The guest and each cached layer have one volume, which tasks share. A task has three of its
//! own, which outlive its container: `upper` for what it writes in the workspace, `home`, and
//! `own` for its private layers and the overlays' work folders.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use bollard::models::Volume;
use futures_util::future::try_join_all;

use super::archive::{Parcel, Parcels};
use super::engine::{Engine, Overlays};
use super::volume_loader::{self, VolumeLoader};
use super::volume_registry::{Record, VolumeRegistry};
use super::{Result, SandboxError, lock_down, mounts, sweep, unavailable};
use crate::Workspace;
use crate::store::{Description, TaskStore};

pub const UPPER: &str = "upper";
pub const HOME: &str = "home";
const OWN: &str = "own";
/// In the `own` volume.
pub const WORKSPACE_WORK: &str = "work";
pub const HOME_WORK: &str = "home-work";
pub const MANIFEST: &str = "manifest";
const HELD: &str = "held";

/// A volume, or a folder in one.
#[derive(Clone)]
pub struct Place {
    pub volume: String,
    folder: Option<String>,
}

pub struct Volumes {
    pub workspace: Workspace,
    pub guest: Place,
    pub upper: Place,
    pub home: Place,
    pub own: Place,
    /// Lowest first.
    pub layers: Vec<Place>,
    pub home_layers: Vec<Place>,
    pub overlays: Overlays,
    /// The shared volumes, each with the host folder that it mirrors.
    shared: HashMap<String, Option<PathBuf>>,
    /// The task's private layers.
    private: Vec<(Place, PathBuf)>,
    existing: HashMap<String, Volume>,
}

impl Place {
    fn whole(volume: String) -> Self {
        let folder = None;
        Self { volume, folder }
    }

    pub fn join(&self, folder: &str) -> Self {
        Self {
            volume: self.volume.clone(),
            folder: Some(folder.into()),
        }
    }

    /// Its path, where the volume is at `root`.
    pub fn below(&self, root: impl Into<PathBuf>) -> PathBuf {
        let mut path = root.into();
        path.extend(&self.folder);
        path
    }

    fn in_loader(&self) -> PathBuf {
        self.below(volume_loader::place(&self.volume))
    }
}

/// Makes what the task lacks in this engine. The caller must dismiss the loader.
pub async fn prepare(
    engine: &Engine,
    registry: &VolumeRegistry,
    store: &TaskStore,
    runtime: Option<&str>,
) -> Result<(Volumes, VolumeLoader)> {
    let name = registry.task_name(store.id(), "porter");
    let labels = registry.task_labels(store.id());
    let mut loader = VolumeLoader::new(engine, name, labels);
    let mut volumes = Volumes::name(registry, store, store.describe()?)?;
    let filling = volumes.fill(engine, registry, store, &mut loader);
    let (filled, overlays) = tokio::join!(filling, engine.overlays(runtime));
    match filled.and(overlays) {
        Ok(overlays) => {
            volumes.overlays = overlays;
            Ok((volumes, loader))
        }
        Err(error) => {
            loader.dismiss().await;
            Err(error)
        }
    }
}

impl Volumes {
    fn name(
        registry: &VolumeRegistry,
        store: &TaskStore,
        description: Description,
    ) -> Result<Self> {
        let [upper, home, own] =
            [UPPER, HOME, OWN].map(|part| Place::whole(registry.task_name(store.id(), part)));
        let guest = registry.guest_name();
        let mut shared = HashMap::from([(guest.clone(), None)]);
        let mut private = Vec::new();
        let mut place = |layer: PathBuf| {
            if layer.starts_with(store.path("")) {
                let place = own.join(&format!("layer-{}", private.len()));
                private.push((place.clone(), layer));
                return Ok(place);
            }
            let name = registry
                .mirror_name(&layer)
                .map_err(SandboxError::storage(&layer))?;
            shared.insert(name.clone(), Some(layer));
            Ok(Place::whole(name))
        };
        let mut stack = |layers: Vec<_>| layers.into_iter().map(&mut place).collect::<Result<_>>();
        Ok(Self {
            workspace: description.workspace,
            guest: Place::whole(guest),
            layers: stack(description.layers)?,
            home_layers: stack(description.home_layers)?,
            upper,
            home,
            own,
            overlays: Overlays::Plain,
            shared,
            private,
            existing: HashMap::new(),
        })
    }

    /// The path by which the engine's own machine knows `place`.
    pub fn in_engine(&self, place: &Place) -> PathBuf {
        let volume = self.existing.get(&place.volume);
        place.below(volume.map_or(Path::new(""), |v| Path::new(&v.mountpoint)))
    }

    /// The engine does not know that an overlay needs other volumes, and would let them be pruned
    /// from under it. So the container also mounts each, at the place given here. The agent cannot
    /// enter it: a lower layer still has the files that the user has since deleted or hidden.
    pub fn held(&self) -> impl Iterator<Item = (&str, Place)> {
        let stacked = self.layers.iter().chain(&self.home_layers);
        let stacked = stacked.chain([&self.home]).enumerate();
        stacked.map(|(n, place)| (&*place.volume, self.own.join(&format!("{HELD}/{n}"))))
    }

    async fn fill(
        &mut self,
        engine: &Engine,
        registry: &VolumeRegistry,
        store: &TaskStore,
        loader: &mut VolumeLoader,
    ) -> Result<()> {
        let record = Record::read(store)?;
        if record.is_some() {
            // A container that a killed FTL left must not go on writing.
            sweep::end_containers(engine, registry, store.id()).await?;
        }
        self.look(engine, registry).await?;
        let mut parcels = Parcels::new();
        let prepared = record.filter(|record| record.is_prepared);
        let mut record = Record {
            endpoint: engine.endpoint.clone(),
            is_prepared: false,
        };
        match &prepared {
            Some(record) => self.require_work(record)?,
            None => {
                record.write(store)?;
                let folders = [WORKSPACE_WORK, HOME_WORK].map(|name| self.own.join(name));
                let folders = [&self.upper, &self.own].into_iter().chain(&folders);
                parcels.extend(folders.map(|place| (place.in_loader(), Parcel::Folder)));
                parcels.push((self.own.join(HELD).in_loader(), Parcel::Shut));
                parcels.extend(self.held().map(|(_, at)| (at.in_loader(), Parcel::Shut)));
                let layers = self.private.iter().cloned();
                parcels.extend(layers.map(|(to, from)| (to.in_loader(), Parcel::Layer(from))));
            }
        }
        // A rejected task has lost its home, and may still be asked for its files.
        if prepared.is_none() || !self.existing.contains_key(&self.home.volume) {
            parcels.push((self.home.in_loader(), Parcel::Folder));
        }

        let mut _lock = None;
        if !self.lacking(registry).is_empty() {
            // Tasks that start together wait for one upload instead of each making their own.
            _lock = Some(registry.lock().await?);
            self.look(engine, registry).await?;
        }
        let lacking = self.lacking(registry);
        if parcels.is_empty() && lacking.is_empty() {
            return Ok(());
        }
        self.create(engine, registry, store, &lacking).await?;
        for (name, source) in &self.shared {
            match source {
                // An empty volume takes what the image has at its place.
                None => loader.hold(mounts::seeded_volume(name, lock_down::GUEST_FOLDER)),
                Some(_) => loader.hold(mounts::volume(name, volume_loader::place(name))),
            }
            let source = source.clone().filter(|_| lacking.contains(name));
            parcels.extend(source.map(|layer| (volume_loader::place(name), Parcel::Layer(layer))));
        }
        for place in [&self.upper, &self.home, &self.own] {
            loader.hold(mounts::volume(&place.volume, place.in_loader()));
        }
        loader.deliver(parcels).await?;
        for volume in lacking.iter().filter_map(|name| self.existing.get(name)) {
            registry.mark_complete(volume)?;
        }
        if _lock.is_some() {
            sweep::prune_mirrors(engine, registry, self.existing.values()).await?;
        }
        drop(_lock);

        if prepared.is_none() {
            if self.workspace == Workspace::Copy {
                let copy = |into: &Place, layers: &[Place]| {
                    [into]
                        .into_iter()
                        .chain(layers)
                        .map(Place::in_loader)
                        .collect()
                };
                let workspace = copy(&self.upper, &self.layers);
                let home = copy(&self.home, &self.home_layers);
                let manifest = self.own.join(MANIFEST).in_loader();
                loader.flatten(manifest, workspace, home).await?;
            }
            record.is_prepared = true;
            record.write(store)?;
        }
        Ok(())
    }

    async fn look(&mut self, engine: &Engine, registry: &VolumeRegistry) -> Result<()> {
        let volumes = engine.volumes(registry.everything()).await?.into_iter();
        self.existing = volumes
            .map(|volume| (volume.name.clone(), volume))
            .collect();
        Ok(())
    }

    /// The shared volumes that are missing or incomplete.
    fn lacking(&self, registry: &VolumeRegistry) -> Vec<String> {
        let is_ready = |name: &String| {
            self.existing
                .get(name)
                .is_some_and(|v| registry.is_complete(v))
        };
        let names = self.shared.keys();
        names.filter(|name| !is_ready(name)).cloned().collect()
    }

    /// The engine would make a missing volume anew, and the task would seem to have done nothing.
    fn require_work(&self, record: &Record) -> Result<()> {
        let mut names = [&self.upper.volume, &self.own.volume].into_iter();
        let Some(name) = names.find(|name| !self.existing.contains_key(*name)) else {
            return Ok(());
        };
        let host = &record.endpoint.host;
        Err(unavailable(
            format!("this Docker engine lacks the task's volume {name}"),
            format!(
                "the task ran at {host}: point DOCKER_HOST there, or if the volume was removed, reject the task"
            ),
        ))
    }

    async fn create(
        &mut self,
        engine: &Engine,
        registry: &VolumeRegistry,
        store: &TaskStore,
        lacking: &[String],
    ) -> Result<()> {
        let mut wanted = Vec::new();
        for name in lacking {
            if self.existing.contains_key(name) {
                sweep::remove_incomplete(engine, registry, name).await?;
            }
            let source = self.shared.get(name).and_then(Option::as_deref);
            wanted.push((name, registry.shared_labels(source)?));
        }
        let own = [&self.upper, &self.home, &self.own];
        wanted.extend(own.map(|place| (&place.volume, registry.task_labels(store.id()))));
        let creations = wanted.into_iter();
        let created =
            try_join_all(creations.map(|(name, l)| engine.create_volume(name, l))).await?;
        self.existing
            .extend(created.into_iter().map(|v| (v.name.clone(), v)));
        Ok(())
    }
}
