//! Input and output errors that say what they are about. An `io::Error` alone names no file.

use std::io;
use std::path::Path;

/// An `io::Error`, with the file or the action that failed. [`IoContext`] makes one.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {source}")]
pub struct IoError {
    action: String,
    source: io::Error,
}

impl IoError {
    pub fn kind(&self) -> io::ErrorKind {
        self.source.kind()
    }
}

impl From<IoError> for io::Error {
    fn from(error: IoError) -> Self {
        Self::new(error.kind(), error)
    }
}

/// Adds the file or the action to an `io::Error`.
pub trait IoContext<T> {
    /// Names the file or folder that the error is about.
    fn at(self, path: &Path) -> Result<T, IoError>;

    /// Names the action that failed, where there is no file to name. `action` follows "cannot", as
    /// in "read stdin".
    fn doing(self, action: &str) -> Result<T, IoError>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T, IoError> {
        self.or_else(|error| Err(error).doing(&format!("use {}", path.display())))
    }

    fn doing(self, action: &str) -> Result<T, IoError> {
        self.map_err(|error| IoError {
            action: action.into(),
            source: error.into(),
        })
    }
}
