//! `ftl plan`: turns a goal into coding tasks, pull requests and messages. The plan is fixed before
//! any agent runs. After that, only the progress of each step changes.

pub mod coding;
pub mod contacts;
mod credential_filter;
pub mod draft;
mod gh;
pub mod journal;
pub mod pull_request;
pub mod status;
pub mod tools;

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use ftl_core::domain::folder::create_private;
use ftl_services::outreach::OutreachError;

use super::Failure;

impl From<OutreachError> for Failure {
    fn from(error: OutreachError) -> Self {
        let failure = match &error {
            OutreachError::Setting(_) => Self::usage(&error),
            OutreachError::Refused(_) | OutreachError::Unknown(_) => Self::refused(&error),
        };
        failure.caused_by(error)
    }
}

/// Opens a folder that only the user can read, making it if need be.
fn private_folder(path: &Path) -> io::Result<File> {
    create_private(path)?;
    File::open(path)
}

/// Replaces a file atomically, and returns once the new content would survive a power cut.
fn write_atomically(path: &Path, content: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let mut temporary = tempfile::NamedTempFile::new_in(folder)?;
    temporary.write_all(content)?;
    temporary.as_file().sync_all()?;
    temporary.persist(path)?;
    File::open(folder)?.sync_all()
}

/// Returns a function that turns an I/O error on `path` into a failure.
fn storage_failure(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| {
        Failure::not_ready(format!("cannot use {}: {error}", path.display()))
            .hint("check that disk's space, and the permissions")
    }
}
