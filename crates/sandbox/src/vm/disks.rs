//! A task's disks, in its folder. The host copies and removes them, and never reads what is on them.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::{Result, squashfs};
use crate::storage::{Keep, Storage, Swept};
use crate::store::TaskStore;
use crate::{SandboxError, folder, unavailable};

const FOLDER: &str = "vm.v1";
/// What replaces the extension of a layer's folder, in the name of its image.
const IMAGE_EXTENSION: &str = "v1.squashfs";
/// How long the machine of a killed FTL may take to end.
const LOCK_PATIENCE: Duration = Duration::from_secs(30);
const LOCK_INTERVAL: Duration = Duration::from_millis(10);
const BLOCK_BYTES: u64 = 512;

/// The folder of one task's disks.
#[derive(Clone)]
pub struct Disks(PathBuf);

impl Disks {
    pub fn in_task_folder(task: &Path) -> Self {
        Self(task.join(FOLDER))
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    pub fn workspace(&self) -> PathBuf {
        self.0.join("workspace.qcow2")
    }

    pub fn home(&self) -> PathBuf {
        self.0.join("home.qcow2")
    }

    /// The folder with links to the images of the running machine's layers, named 0, 1 and so on.
    pub fn layers(&self) -> PathBuf {
        self.0.join("layers")
    }

    /// The folder with the memory of a live copy that has yet to be resumed.
    pub fn saved_machine(&self) -> PathBuf {
        self.0.join("live")
    }

    /// Makes each disk that the task lacks, as a copy of `empty`.
    pub fn create_missing(&self, empty: &Path) -> io::Result<()> {
        fs::create_dir_all(&self.0)?;
        for disk in [self.workspace(), self.home()] {
            if !disk.exists() {
                let draft = disk.with_extension("draft");
                fs::copy(empty, &draft)?;
                fs::rename(draft, disk)?;
            }
        }
        Ok(())
    }

    /// Waits until no machine has the disks. The lock lasts while any process has the file open.
    pub async fn lock(&self) -> Result<File> {
        let lock = File::open(self.workspace()).map_err(SandboxError::storage(&self.0))?;
        let began = Instant::now();
        while began.elapsed() < LOCK_PATIENCE {
            match lock.try_lock() {
                Ok(()) => return Ok(lock),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_INTERVAL).await,
                Err(TryLockError::Error(error)) => Err(SandboxError::storage(&self.0)(error))?,
            }
        }
        Err(unavailable(
            "an earlier virtual machine still has the task's disks",
            format!(
                "end the process that has {} open",
                self.workspace().display()
            ),
        ))
    }

    /// Fills [`Self::layers`] with the images of `layers`, and makes each that is missing.
    pub fn link_layers(&self, layers: &[PathBuf]) -> Result<()> {
        let links = self.layers();
        let emptied = folder::remove(&links).and_then(|()| fs::create_dir(&links));
        emptied.map_err(SandboxError::storage(&links))?;
        for (number, layer) in layers.iter().enumerate() {
            let image = self.image_of(layer);
            let link = || {
                make_image(layer, &image)?;
                folder::link_or_copy(&image, &links.join(number.to_string()))
            };
            link().map_err(SandboxError::storage(&image))?;
        }
        Ok(())
    }

    /// The sizes of the images in [`Self::layers`], in order.
    pub fn layer_sizes(&self) -> Vec<u64> {
        let size = |number: usize| fs::metadata(self.layers().join(number.to_string())).ok();
        (0..).map_while(size).map(|image| image.len()).collect()
    }

    /// Removes the images of `layers`, so that the next machine gets new ones.
    pub fn forget_images(&self, layers: &[PathBuf]) {
        for layer in layers {
            let _ = fs::remove_file(self.image_of(layer));
        }
    }

    /// A cached layer has its image beside its files, so that the two are pruned together.
    fn image_of(&self, layer: &Path) -> PathBuf {
        let beside = layer.with_extension(IMAGE_EXTENSION);
        match beside.file_name() {
            Some(name) if layer.parent() == self.0.parent() => self.0.join(name),
            _ => beside,
        }
    }

    /// Gives `copy` disks with the same content, and the same layers. No machine may be writing.
    pub fn copy_to(&self, copy: &Self) -> io::Result<()> {
        fs::create_dir_all(copy.layers())?;
        fs::copy(self.workspace(), copy.workspace())?;
        fs::copy(self.home(), copy.home())?;
        folder::link_files(&self.layers(), &copy.layers())
    }

    /// How much of the host's disk the task's two disks take.
    pub fn bytes_used(&self) -> u64 {
        let blocks = |disk| fs::metadata(disk).map_or(0, |metadata| metadata.blocks());
        (blocks(self.workspace()) + blocks(self.home())) * BLOCK_BYTES
    }
}

/// Makes `image` from `layer`, unless it exists. Tasks that start together wait for one of them.
fn make_image(layer: &Path, image: &Path) -> io::Result<()> {
    let lock = File::open(layer)?;
    lock.lock()?;
    if image.exists() {
        return Ok(());
    }
    tracing::debug!("making the image of a layer");
    let draft = image.with_extension("draft");
    let made = squashfs::from_layer(layer, &draft).and_then(|()| fs::rename(&draft, image));
    made.inspect_err(|_| drop(fs::remove_file(&draft)))
}

/// The storage of tasks that run in virtual machines.
pub struct DiskStorage;

impl Storage for DiskStorage {
    fn locate(&self, store: &TaskStore) -> Result<String> {
        let disk = Disks::in_task_folder(&store.path("")).workspace();
        Ok(format!("the disk image {}", disk.display()))
    }

    fn discard(&self, store: &TaskStore, _: Keep) -> Result<()> {
        // If the workspace is to go too, it goes with the task's folder.
        let home = Disks::in_task_folder(&store.path("")).home();
        folder::remove(&home).map_err(SandboxError::storage(home))
    }

    fn sweep(&self, _: &Path, _: &Path) -> Result<Vec<Swept>> {
        Ok(Vec::new())
    }

    fn discard_all(&self, _: &Path) -> Result<()> {
        Ok(())
    }
}
