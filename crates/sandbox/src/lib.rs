//! Starts the guest in a sandbox, and talks to it.
//!
//! A back end turns a [`Spec`] into a running guest and returns the guest's stdin and stdout.
//! [`backend`] says how to add one. This crate receives only shadows, never a real secret.

pub mod backend;
mod bubblewrap;
mod capabilities;
mod confine;
mod docker;
mod folder;
mod host_path;
mod image_build;
#[cfg_attr(not(feature = "kubernetes"), path = "kubernetes/absent.rs")]
mod kubernetes;
pub mod layers;
mod limits;
mod owner;
mod probe_cache;
mod proxy_socket;
mod runner;
pub mod session;
mod storage;
pub mod store;
mod vm;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use ftl_core::domain::choice::Workspace;
use ftl_core::domain::event::Reporter;

pub use self::bubblewrap::is_restricted_by_apparmor;
pub use self::capabilities::Capabilities;
pub use self::docker::guest_image;
pub use self::folder::remove as remove_folder;
pub use self::image_build::{BuildOptions, BuildProgress};
pub use self::runner::Runner;
pub use self::storage::{DISCARDED, Keep, Storage, Swept, discard, discard_outside};

/// The agent's user and home, the same under every back end.
pub const USER: &str = "ftl";
pub const USER_ID: u32 = ftl_guest::protocol::USER_ID;
pub const HOME: &str = ftl_guest::protocol::HOME;
/// The folder, first on the sandbox's `PATH`, that links to the programs that FTL brings in.
pub const PROGRAMS: &str = "/ftl/bin";
/// The root certificates that programs in the sandbox trust, including the proxy's.
pub const TRUST_BUNDLE: &str = "/ftl/run/ca.pem";

/// Why a sandbox could not be made, reached or removed.
#[derive(Debug, thiserror::Error)]
pub enum SandboxError {
    /// The sandbox cannot be used until the user does what `fix` says.
    #[error("{problem}")]
    Unavailable { problem: String, fix: String },
    /// A setting has a value that means nothing.
    #[error("{problem}")]
    BadSetting { problem: String, fix: String },
    /// The channel broke or timed out, or the guest broke the protocol.
    #[error("lost contact with the sandbox: {0}")]
    Channel(#[from] io::Error),
    /// The guest reported an error, or exceeded a limit on its answers. The text is untrusted.
    #[error("the sandbox reported: {0}")]
    Guest(String),
    #[error("cannot write the sandbox's files in {}: {source}", .path.display())]
    Storage { path: PathBuf, source: io::Error },
    /// The `stop` of the `Spec` was cancelled.
    #[error("the sandbox was stopped before it started")]
    Stopped,
}

impl SandboxError {
    /// Returns a function for `map_err` that adds `path` to an I/O error.
    fn storage(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        |source| Self::Storage {
            path: path.into(),
            source,
        }
    }
}

fn unavailable(problem: impl Into<String>, fix: impl Into<String>) -> SandboxError {
    SandboxError::Unavailable {
        problem: problem.into(),
        fix: fix.into(),
    }
}

/// Everything that one sandbox is made of.
pub struct Spec<'a> {
    pub store: &'a store::TaskStore,
    /// The project's path on the host. The workspace also appears at this path in the sandbox.
    pub host_path: PathBuf,
    /// Host folders that must stay hidden, even if they are inside a system folder such as `/usr`.
    pub private: Vec<PathBuf>,
    pub mounts: Vec<Mount>,
    /// Files inside those mounts to show as empty.
    pub masked: Vec<PathBuf>,
    /// Symbolic links to make in the sandbox, each as its path and its target.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// The `/etc` for a back end without an image. A sandbox that runs only the guest needs none.
    pub etc: Option<Etc>,
    pub usage: Usage,
    /// Told why the start takes long, as when a cluster has no room.
    pub reporter: Option<Arc<dyn Reporter>>,
    /// Cancelling this ends such a wait.
    pub stop: CancellationToken,
}

/// What a sandbox is for. A back end that pays to keep or to reach files can then do less.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Usage {
    /// What its commands write must be there for the task's next sandbox.
    Work,
    /// What its commands write is not needed once it has ended.
    Disposable,
    /// It only lists and reads files.
    Reading,
    /// Like `Work`, for a copy that `Session::save_copies` has left in the task's folder.
    LiveCopy,
}

/// A server that runs from an image of its own, and shares only a sandbox's loopback.
pub struct ImageService {
    pub image: String,
    /// The port that it listens on, which also tells it from the sandbox's other services.
    pub port: u16,
    /// What replaces the image's `CMD`, unless it is empty.
    pub arguments: Vec<String>,
    /// Its variables, besides those of the image.
    pub environment: BTreeMap<String, String>,
}

/// A host folder to show as `/etc`.
pub struct Etc {
    pub folder: PathBuf,
    /// A locked file that keeps the folder from being pruned for as long as it is open.
    pub in_use: std::fs::File,
}

/// A host file or folder, shown read-only.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub host: PathBuf,
    pub inside: PathBuf,
}
