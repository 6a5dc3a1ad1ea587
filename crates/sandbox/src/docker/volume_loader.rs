//! Fills volumes through a short-lived container, since an engine accepts files only for a
//! container. The container seldom has to be started.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bollard::models::Mount;
use bollard::query_parameters::{AttachContainerOptions, ContainerArchiveInfoOptions};
use futures_util::StreamExt;

use ftl_guest::helper_commands;

use super::archive::{self, ArchiveEntries, ArchiveEntry};
use super::engine::{Engine, Labels, read_output, refused};
use super::{Result, container, image, lock_down};

const WHITEOUT_LIST: &str = "/whiteouts";

/// The container that one task's volumes are filled through.
pub struct VolumeLoader {
    engine: Engine,
    name: String,
    labels: Labels,
    mounts: Vec<Mount>,
    /// Whether the container may exist, and so has to be removed.
    has_container: bool,
}

/// Returns the path at which the loader mounts `volume`.
pub fn mount_point(volume: &str) -> PathBuf {
    Path::new("/volumes").join(volume)
}

impl VolumeLoader {
    pub fn new(engine: &Engine, name: String, labels: Labels) -> Self {
        Self {
            engine: engine.clone(),
            name,
            labels,
            mounts: Vec::new(),
            has_container: false,
        }
    }

    /// Adds a mount to the containers that the loader creates from here on.
    pub fn add_mount(&mut self, mount: Mount) {
        self.mounts.push(mount);
    }

    /// Uploads `entries` into the mounted volumes.
    pub async fn upload(&mut self, entries: ArchiveEntries) -> Result<()> {
        let list = vec![helper_commands::WHITEOUTS.into(), WHITEOUT_LIST.into()];
        self.create_container(list).await?;
        let whiteouts = archive::upload(&self.engine, &self.name, entries).await?;
        // An engine in a user namespace silently skips devices, and so whiteouts. A file that the
        // user deleted or has since hidden would then show again, so the guest makes them instead.
        if whiteouts.is_empty() || self.has(&whiteouts[0]).await {
            return Ok(());
        }
        let paths: Vec<_> = whiteouts.iter().map(|p| p.as_os_str().as_bytes()).collect();
        let list = vec![(WHITEOUT_LIST.into(), ArchiveEntry::File(paths.join(&0)))];
        archive::upload(&self.engine, &self.name, list).await?;
        self.run("mark deleted files").await
    }

    /// Makes full copies instead of overlays, and writes the manifest by which changes are found.
    /// `workspace` and `home` each list a destination folder, then the layers to copy there.
    pub async fn flatten(
        &mut self,
        manifest: PathBuf,
        workspace: Vec<PathBuf>,
        home: Vec<PathBuf>,
    ) -> Result<()> {
        let to_word = |path: &PathBuf| path.to_string_lossy().into_owned();
        let mut arguments: Vec<String> = vec![helper_commands::FLATTEN.into(), to_word(&manifest)];
        arguments.extend(workspace.iter().map(to_word));
        arguments.push(helper_commands::AND.into());
        arguments.extend(home.iter().map(to_word));
        self.create_container(arguments).await?;
        self.run("copy the workspace").await
    }

    /// Removes the container. If that fails, it is removed with its task, or by `ftl gc`.
    pub async fn remove_container(self) {
        if self.has_container {
            let _ = self.engine.remove_container(&self.name).await;
        }
    }

    /// Replaces the container with one that runs the guest with these arguments once it is started.
    async fn create_container(&mut self, arguments: Vec<String>) -> Result<()> {
        if std::mem::replace(&mut self.has_container, true) {
            self.engine.remove_container(&self.name).await?;
        }
        let mut wanted = lock_down::guest(&image::guest(), arguments, self.mounts.clone());
        wanted.labels = Some(self.labels.clone());
        container::create(&self.engine, &self.name, wanted).await
    }

    async fn has(&self, path: &Path) -> bool {
        let path = path.to_string_lossy().into();
        let client = &self.engine.client;
        let options = ContainerArchiveInfoOptions { path };
        let found = client.get_container_archive_info(&self.name, Some(options));
        found.await.is_ok()
    }

    /// Starts the container, and waits for it to succeed. `job` completes "Docker could not".
    async fn run(&self, job: &str) -> Result<()> {
        let client = &self.engine.client;
        let failed = self.engine.failed(job);
        let options = AttachContainerOptions {
            stream: true,
            stderr: true,
            ..Default::default()
        };
        let attached = client.attach_container(&self.name, Some(options)).await;
        let attached = attached.map_err(&failed)?;
        client
            .start_container(&self.name, None)
            .await
            .map_err(&failed)?;
        let message = read_output(attached.output).await;
        match client.wait_container(&self.name, None).next().await {
            Some(Ok(ended)) if ended.status_code == 0 => Ok(()),
            Some(Err(error)) if message.is_empty() => Err(failed(error)),
            _ => Err(refused(job, &message)),
        }
    }
}
