//! A task's disks, in its folder. The host copies and removes them, and never reads what is on them.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ftl_guest::vm::Disk;

use super::installed::Folder;
use super::{Result, idle, qemu, sparse};
use crate::storage::{Keep, Storage, Swept};
use crate::store::TaskStore;
use crate::{SandboxError, folder, unavailable};

const FOLDER: &str = "vm.v1";
const WRITABLE: [Disk; 2] = [Disk::Workspace, Disk::Home];
/// The file that a running machine keeps locked.
const LOCK: &str = "lock";
/// How long the machine of a killed FTL may take to end.
const LOCK_PATIENCE: Duration = Duration::from_secs(30);
const LOCK_INTERVAL: Duration = Duration::from_millis(10);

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

    pub fn file(&self, disk: Disk) -> PathBuf {
        match disk {
            Disk::Layer(_) => self.layers().join(disk.serial()),
            _ => self.0.join(disk.serial()).with_extension(qemu::DISK_FORMAT),
        }
    }

    /// The folder with links to the images of the running machine's layers.
    pub fn layers(&self) -> PathBuf {
        self.0.join("layers")
    }

    /// The saved state of a live copy that has yet to be resumed, on a machine that has this `key`.
    pub fn saved_machine(&self, key: &str) -> PathBuf {
        self.0.join(format!("live-{key}"))
    }

    /// Makes each disk that the task lacks, as a copy of `empty`.
    pub fn create_missing(&self, empty: &Path) -> io::Result<()> {
        fs::create_dir_all(&self.0)?;
        for disk in WRITABLE.map(|disk| self.file(disk)) {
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
        let path = self.0.join(LOCK);
        let file = fs::create_dir_all(&self.0).and_then(|()| File::create(&path));
        let file = file.map_err(SandboxError::storage(&path))?;
        lock_within(file, LOCK_PATIENCE).await.map_err(|error| {
            unavailable(
                format!("an earlier virtual machine may still have the task's disks ({error})"),
                format!("end the process that has {} open", path.display()),
            )
        })
    }

    /// Gives `copy` disks with the same content, and the same layers. No machine may be writing.
    pub fn copy_to(&self, copy: &Self) -> io::Result<()> {
        folder::link_files(&self.layers(), &copy.layers())?;
        WRITABLE.into_iter().try_for_each(|disk| {
            let from = File::open(self.file(disk))?;
            let to = File::create_new(copy.file(disk))?;
            let length = from.metadata()?.len();
            to.set_len(length)?;
            sparse::copy(&from, &to, length)
        })
    }

    /// How much of the host's disk the files take that a machine can write to. Its hypervisor
    /// has the lock open, and so could write to that too.
    pub fn bytes_used(&self) -> u64 {
        let files = WRITABLE.map(|disk| self.file(disk)).into_iter();
        let files = files.chain([self.0.join(LOCK)]);
        files
            .map(|file| sparse::bytes_used(fs::metadata(file)))
            .sum()
    }

    /// Returns the free and the total bytes of the host's disk.
    pub fn space(&self) -> (u64, u64) {
        folder::disk_space(&self.0).unwrap_or((u64::MAX, 0))
    }
}

/// Locks `file`, and waits at most `limit` for that.
pub async fn lock_within(file: File, limit: Duration) -> io::Result<File> {
    let began = Instant::now();
    while began.elapsed() < limit {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_INTERVAL).await,
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
    Err(io::ErrorKind::TimedOut.into())
}

/// The storage of tasks that run in virtual machines.
pub struct DiskStorage;

impl Storage for DiskStorage {
    fn locate(&self, store: &TaskStore) -> Result<String> {
        let disk = Disks::in_task_folder(&store.path("")).file(Disk::Workspace);
        Ok(format!("the disk image {}", disk.display()))
    }

    fn discard(&self, store: &TaskStore, _: Keep) -> Result<()> {
        // If the workspace is to go too, it goes with the task's folder.
        let home = Disks::in_task_folder(&store.path("")).file(Disk::Home);
        folder::remove(&home).map_err(SandboxError::storage(home))
    }

    fn sweep(&self, home: &Path, _: &Path) -> Result<Vec<Swept>> {
        let count = idle::remove_unused(&Folder::of_home(home).machines());
        let thing = "saved machine";
        Ok(Vec::from_iter(
            (count > 0).then_some(Swept { count, thing }),
        ))
    }

    fn discard_all(&self, _: &Path) -> Result<()> {
        Ok(())
    }
}
