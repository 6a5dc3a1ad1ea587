//! From a goal to coding tasks and tool calls. The plan is fixed before any agent runs: afterwards
//! only each step's progress changes.

pub mod coding;
pub mod contacts;
pub mod draft;
pub mod journal;
pub mod pull_request;
mod screen;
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

/// Replaces a file whole, and returns once that would survive a power cut.
fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(content)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    File::open(folder)?.sync_all()
}

fn storage_failure(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| {
        Failure::not_ready(format!("cannot use {}: {error}", path.display()))
            .hint("check that disk's space, and the permissions")
    }
}
