//! The error that a command ends with: what went wrong, what to do next, and the exit code.

use std::error::Error;
use std::io;

use serde::{Deserialize, Serialize};

use ftl_core::domain::io_error::IoError;
use ftl_core::domain::path::PathError;
use ftl_core::trusted::gate::GateError;
use ftl_core::trusted::proxy::ProxyError;
use ftl_core::trusted::secrets::SecretsError;
use ftl_repo::RepoError;
use ftl_sandbox::SandboxError;

use crate::config::ConfigError;

/// FTL's exit codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Done = 0,
    Refused = 1,
    Usage = 2,
    AgentFailed = 3,
    NotReady = 4,
    Interrupted = 130,
}

/// An error as the user reads it.
///
/// An `io::Error` does not convert into a `Failure`, because it names no file. Add the path first,
/// with [`IoContext`](ftl_core::domain::io_error::IoContext).
#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    pub message: String,
    /// One line for each thing that is wrong.
    pub details: Vec<String>,
    /// Suggestions for what the user can do next.
    pub hints: Vec<String>,
    /// The error that led to this one. Secrets in its text are not masked.
    pub cause: Option<Box<dyn Error + Send + Sync>>,
}

impl Failure {
    fn new(exit: Exit, message: impl ToString) -> Self {
        Self {
            exit,
            message: message.to_string(),
            details: Vec::new(),
            hints: Vec::new(),
            cause: None,
        }
    }

    /// FTL understood the request, and would not or could not carry it out.
    pub fn refused(message: impl ToString) -> Self {
        Self::new(Exit::Refused, message)
    }

    /// The command line or a setting is wrong.
    pub fn usage(message: impl ToString) -> Self {
        Self::new(Exit::Usage, message)
    }

    /// The machine or the project lacks something that FTL needs.
    pub fn not_ready(message: impl ToString) -> Self {
        Self::new(Exit::NotReady, message)
    }

    pub fn interrupted() -> Self {
        Self::new(Exit::Interrupted, "interrupted")
    }

    pub fn details(mut self, lines: impl IntoIterator<Item = impl ToString>) -> Self {
        self.details
            .extend(lines.into_iter().map(|line| line.to_string()));
        self
    }

    pub fn hint(mut self, hint: impl ToString) -> Self {
        self.hints.push(hint.to_string());
        self
    }

    pub fn caused_by(mut self, error: impl Error + Send + Sync + 'static) -> Self {
        self.cause = Some(Box::new(error));
        self
    }

    /// Returns the text of each error that led to this one, outermost first. Secrets in it are not
    /// masked.
    pub fn causes(&self) -> impl Iterator<Item = String> {
        let first = self
            .cause
            .as_deref()
            .map(|cause| cause as &(dyn Error + 'static));
        std::iter::successors(first, |&cause| cause.source()).map(ToString::to_string)
    }
}

impl From<RepoError> for Failure {
    fn from(error: RepoError) -> Self {
        let failure = match &error {
            RepoError::NoGit(_) => Self::not_ready(&error).hint("install git 2.34 or newer"),
            RepoError::NotARepository(_) => {
                Self::not_ready(&error).hint("change to your project, or start one with `git init`")
            }
            RepoError::Raced(_) => Self::refused(&error).hint("run the command again"),
            _ => Self::refused(&error),
        };
        failure.caused_by(error)
    }
}

impl From<SandboxError> for Failure {
    fn from(error: SandboxError) -> Self {
        let failure = match &error {
            SandboxError::Unavailable { problem, fix } => Self::not_ready(problem).hint(fix),
            SandboxError::BadSetting { problem, fix } => Self::usage(problem).hint(fix),
            SandboxError::Storage { .. } => Self::not_ready(&error)
                .hint("check that disk's space and permissions, or set FTL_HOME to another place"),
            SandboxError::Stopped => Self::interrupted(),
            _ => Self::not_ready(&error),
        };
        failure.caused_by(error)
    }
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        let failure = match &error {
            ConfigError::NoHome => Self::not_ready(&error).hint("set FTL_HOME to a folder for FTL"),
            ConfigError::Refused(_) => Self::usage(&error),
            ConfigError::Io { .. } => Self::not_ready(&error),
            ConfigError::Invalid { .. } => {
                Self::usage(&error).hint("correct that file, then run the command again")
            }
        };
        failure.caused_by(error)
    }
}

impl From<SecretsError> for Failure {
    fn from(error: SecretsError) -> Self {
        let failure = match &error {
            SecretsError::NoAgentKey { .. } | SecretsError::SubscriptionToken => {
                Self::not_ready(&error)
            }
            _ => Self::usage(&error),
        };
        failure.caused_by(error)
    }
}

impl From<ProxyError> for Failure {
    fn from(error: ProxyError) -> Self {
        Self::usage(&error).caused_by(error)
    }
}

impl From<GateError> for Failure {
    fn from(error: GateError) -> Self {
        Self::refused(&error).caused_by(error)
    }
}

impl From<PathError> for Failure {
    fn from(error: PathError) -> Self {
        Self::refused(&error).caused_by(error)
    }
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        Self::refused(&error).caused_by(error)
    }
}

impl From<IoError> for Failure {
    fn from(error: IoError) -> Self {
        let failure = match error.kind() {
            io::ErrorKind::Interrupted => Self::interrupted(),
            _ => Self::refused(&error),
        };
        failure.caused_by(error)
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use ftl_core::domain::io_error::IoContext;

    use super::*;

    fn failure_of(error: io::Error) -> Failure {
        Err::<(), _>(error).at(Path::new("a/b")).unwrap_err().into()
    }

    #[test]
    fn an_io_error_keeps_its_path_and_its_cause() {
        let failure = failure_of(io::Error::other("the disk is full"));
        assert_eq!(failure.exit, Exit::Refused);
        assert_eq!(failure.message, "cannot use a/b: the disk is full");
        assert_eq!(failure.causes().last().unwrap(), "the disk is full");
    }

    #[test]
    fn an_interrupted_call_is_an_interruption() {
        let failure = failure_of(io::ErrorKind::Interrupted.into());
        assert_eq!(failure.exit, Exit::Interrupted);
    }
}
