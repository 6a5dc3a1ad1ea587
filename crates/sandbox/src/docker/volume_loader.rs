//! A short-lived container through which volumes are filled: an engine takes files only for a
//! container. It seldom has to run.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bollard::models::Mount;
use bollard::query_parameters::{AttachContainerOptions, ContainerArchiveInfoOptions};
use futures_util::StreamExt;

use ftl_guest::helper_commands;

use super::archive::{self, Parcel, Parcels};
use super::engine::{Engine, Labels, printed, refused};
use super::{Result, container, image, lock_down};

const WHITEOUT_LIST: &str = "/whiteouts";

pub struct VolumeLoader {
    engine: Engine,
    name: String,
    labels: Labels,
    mounts: Vec<Mount>,
    is_present: bool,
}

/// Where the loader has a volume.
pub fn place(volume: &str) -> PathBuf {
    Path::new("/volumes").join(volume)
}

impl VolumeLoader {
    pub fn new(engine: &Engine, name: String, labels: Labels) -> Self {
        Self {
            engine: engine.clone(),
            name,
            labels,
            mounts: Vec::new(),
            is_present: false,
        }
    }

    pub fn hold(&mut self, mount: Mount) {
        self.mounts.push(mount);
    }

    pub async fn deliver(&mut self, parcels: Parcels) -> Result<()> {
        let list = vec![helper_commands::WHITEOUTS.into(), WHITEOUT_LIST.into()];
        self.call(list).await?;
        let whiteouts = archive::upload(&self.engine, &self.name, parcels).await?;
        // An engine in a user namespace skips devices without a word, and a file that the user
        // deleted or has since hidden would show again.
        if whiteouts.is_empty() || self.has(&whiteouts[0]).await {
            return Ok(());
        }
        let paths: Vec<_> = whiteouts.iter().map(|p| p.as_os_str().as_bytes()).collect();
        let list = vec![(WHITEOUT_LIST.into(), Parcel::File(paths.join(&0)))];
        archive::upload(&self.engine, &self.name, list).await?;
        self.run("mark deleted files").await
    }

    /// Makes plain copies in place of overlays, and the manifest by which changes are found.
    /// Each list is a folder, then the layers to copy there.
    pub async fn flatten(
        &mut self,
        manifest: PathBuf,
        workspace: Vec<PathBuf>,
        home: Vec<PathBuf>,
    ) -> Result<()> {
        let paths = [
            vec![manifest],
            workspace,
            vec![helper_commands::AND.into()],
            home,
        ]
        .into_iter()
        .flatten();
        let paths = paths.map(|path| path.to_string_lossy().into());
        self.call(
            [helper_commands::FLATTEN.into()]
                .into_iter()
                .chain(paths)
                .collect(),
        )
        .await?;
        self.run("copy the workspace").await
    }

    /// One that cannot be removed now goes with its task, or with `ftl gc`.
    pub async fn dismiss(self) {
        if self.is_present {
            let _ = self.engine.remove_container(&self.name).await;
        }
    }

    async fn call(&mut self, chore: Vec<String>) -> Result<()> {
        if std::mem::replace(&mut self.is_present, true) {
            self.engine.remove_container(&self.name).await?;
        }
        let mut wanted = lock_down::guest(&image::guest(), chore, self.mounts.clone());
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
        let complaint = printed(attached.output).await;
        match client.wait_container(&self.name, None).next().await {
            Some(Ok(ended)) if ended.status_code == 0 => Ok(()),
            Some(Err(error)) if complaint.is_empty() => Err(failed(error)),
            _ => Err(refused(job, &complaint)),
        }
    }
}
