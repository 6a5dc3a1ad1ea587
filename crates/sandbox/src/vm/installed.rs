//! The folder in which `ftl setup` keeps what machines are made of, so that tasks need no Docker.
//!
//! Each part is named after the id of the image that it came from, and never changes. A record for
//! each name of an image says which parts go with it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use ftl_core::domain::choice::SandboxOptions;

use super::{Result, qemu};
use crate::docker::image::{self, guest_version};
use crate::owner::short_digest;
use crate::unavailable;

pub const RUN_SETUP: &str = "run `ftl setup --sandbox vm`";
/// The record of the parts that all images share.
pub const PARTS_RECORD: &str = "parts.v1.json";
pub const IMAGE_RECORD_END: &str = ".image.v1.json";

/// What `ftl setup` found out about an image.
#[derive(Serialize, Deserialize)]
pub struct ImageRecord {
    pub name: String,
    pub id: String,
    pub environment: Vec<(String, String)>,
}

/// The folder, with the names of the files in it.
pub struct Folder(pub PathBuf);

impl Folder {
    pub fn of(options: &SandboxOptions) -> Result<Self> {
        let missing = || unavailable("FTL has no folder for virtual machines", "set FTL_HOME");
        options
            .home
            .as_deref()
            .map(Self::of_home)
            .ok_or_else(missing)
    }

    /// Returns `$FTL_VM_DIR`, or else the folder in `home`.
    pub fn of_home(home: &Path) -> Self {
        let named = std::env::var_os("FTL_VM_DIR").and_then(|name| std::path::absolute(name).ok());
        Self(named.unwrap_or_else(|| home.join("vm")))
    }

    pub fn record_of(&self, image_name: &str) -> PathBuf {
        self.named(image_name, IMAGE_RECORD_END)
    }

    pub fn root(&self, image_id: &str) -> PathBuf {
        self.named(image_id, ".root.v1")
    }

    /// The folder with the `/parts` of this module's Dockerfile.
    pub fn parts(&self, image_id: &str) -> PathBuf {
        self.named(image_id, ".parts.v1")
    }

    pub fn guest(&self) -> PathBuf {
        self.named(&guest_version(), ".guest.v1")
    }

    /// The folder of the saved idle machines.
    pub fn machines(&self) -> PathBuf {
        self.0.join("machines.v1")
    }

    fn named(&self, key: &str, end: &str) -> PathBuf {
        self.0.join(short_digest(&[key.as_bytes()]) + end)
    }
}

/// The parts for the image that the settings choose.
pub struct Installed {
    pub folder: Folder,
    pub image: ImageRecord,
    pub parts: PathBuf,
    /// Shared locks, which keep a later `ftl setup` from removing these parts.
    _in_use: Vec<File>,
}

impl Installed {
    /// Fails if `ftl setup` has not made them for this image and this version of FTL.
    pub fn find(options: &SandboxOptions) -> Result<Self> {
        let folder = Folder::of(options)?;
        let name = image_name(options);
        let missing =
            |what: &str| unavailable(format!("the virtual machine lacks {what}"), RUN_SETUP);
        let parts_id: String = read_record(&folder.0.join(PARTS_RECORD))
            .ok_or_else(|| missing("its QEMU, kernel and image"))?;
        let image = read_record::<ImageRecord>(&folder.record_of(name))
            .filter(|image| folder.root(&image.id).exists())
            .ok_or_else(|| missing(&format!("a root made from the image `{name}`")))?;
        if !folder.guest().exists() {
            return Err(missing("the guest program of this version of FTL"));
        }
        let parts = folder.parts(&parts_id);
        let hold = |part: &PathBuf| {
            File::open(part)
                .ok()
                .filter(|file| file.lock_shared().is_ok())
        };
        let used = [folder.root(&image.id), folder.guest(), parts.clone()];
        Ok(Self {
            _in_use: used.iter().filter_map(hold).collect(),
            folder,
            image,
            parts,
        })
    }

    /// An ext4 with no files, in the form that the hypervisor takes.
    pub fn empty_disk(&self) -> Result<PathBuf> {
        let disk = Some(self.parts.join("disk").with_extension(qemu::DISK_FORMAT))
            .filter(|disk| disk.exists());
        disk.ok_or_else(|| unavailable("the virtual machine lacks its empty disk", RUN_SETUP))
    }

    /// The kernel that `ftl setup` has fetched.
    pub fn kernel(&self) -> Option<PathBuf> {
        let mut entries = fs::read_dir(self.parts.join("kernel/boot")).ok()?.flatten();
        let found =
            entries.find(|entry| entry.file_name().to_string_lossy().starts_with("vmlinuz-"));
        Some(found?.path())
    }
}

pub fn image_name(options: &SandboxOptions) -> &str {
    let own = options.image.as_deref();
    own.filter(|name| !image::is_ours(name))
        .unwrap_or(image::DEFAULT)
}

pub fn read_record<T: serde::de::DeserializeOwned>(file: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(file).ok()?).ok()
}
