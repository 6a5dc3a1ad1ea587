//! Starts the guest in a box, and talks to it.
//!
//! A back end turns a `Spec` into a running guest and hands back its stdio; [`backend`] says how to
//! add one. Only shadows come this way; nothing here can name a real secret.

pub mod backend;
mod bubblewrap;
mod capabilities;
mod confine;
mod docker;
mod folder;
mod image_build;
pub mod layers;
mod limits;
mod probe_cache;
mod proxy_socket;
mod runner;
pub mod session;
mod storage;
pub mod store;

use std::io;
use std::path::PathBuf;

use ftl_core::domain::choice::Workspace;

pub use self::capabilities::Capabilities;
pub use self::docker::guest_image;
pub use self::folder::remove as remove_folder;
pub use self::image_build::{BuildOptions, BuildProgress};
pub use self::runner::Runner;
pub use self::storage::{DISCARDED, Keep, Storage, Swept, discard, discard_outside};

/// The agent's user and home, the same under every back end.
pub const USER: &str = "ftl";
pub const USER_ID: u32 = 1000;
pub const HOME: &str = ftl_guest::protocol::HOME;
/// Where programs that FTL brings in are found first.
pub const PROGRAMS: &str = "/ftl/bin";
pub const TRUST_BUNDLE: &str = "/ftl/run/ca.pem";

/// Why a sandbox could not be made, reached or removed.
#[derive(Debug, thiserror::Error)]
pub enum SandboxError {
    #[error("{problem}")]
    Unavailable { problem: String, fix: String },
    #[error("lost contact with the sandbox: {0}")]
    Channel(#[from] io::Error),
    #[error("the sandbox reported: {0}")]
    Guest(String),
    #[error("cannot write the sandbox's files in {}: {source}", .path.display())]
    Storage { path: PathBuf, source: io::Error },
}

impl SandboxError {
    fn storage(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        |source| Self::Storage {
            path: path.into(),
            source,
        }
    }
}

/// Everything that one sandbox is made of.
pub struct Spec<'a> {
    pub store: &'a store::TaskStore,
    /// The project's place on the host, where the workspace also appears.
    pub host_path: PathBuf,
    /// Host folders that must not show, even where they lie inside a system folder.
    pub private: Vec<PathBuf>,
    pub mounts: Vec<Mount>,
    /// Files inside those mounts to show as empty.
    pub masked: Vec<PathBuf>,
    /// Links to make inside, as place and target.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// For a back end that has no image, where more than the guest is to run.
    pub etc: Option<Etc>,
}

/// A host folder to show as `/etc`.
pub struct Etc {
    pub folder: PathBuf,
    /// While this is open, the folder is not removed.
    pub in_use: std::fs::File,
}

/// A host file or folder, shown read-only.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub host: PathBuf,
    pub inside: PathBuf,
}
