//! Why a command stopped, what to do next, and the exit code that says so.

use ftl_core::domain::path::PathError;
use ftl_core::trusted::gate::GateError;
use ftl_core::trusted::proxy::ProxyError;
use ftl_core::trusted::secrets::SecretsError;
use ftl_repo::RepoError;
use ftl_sandbox::SandboxError;

use crate::config::ConfigError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Refused = 1,
    Usage = 2,
    AgentFailed = 3,
    NotReady = 4,
    Interrupted = 130,
}

#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    pub message: String,
    /// One line for each thing that is wrong.
    pub details: Vec<String>,
    pub hints: Vec<String>,
}

impl Failure {
    fn new(exit: Exit, message: impl ToString) -> Self {
        Self {
            exit,
            message: message.to_string(),
            details: Vec::new(),
            hints: Vec::new(),
        }
    }

    pub fn refused(message: impl ToString) -> Self {
        Self::new(Exit::Refused, message)
    }

    pub fn usage(message: impl ToString) -> Self {
        Self::new(Exit::Usage, message)
    }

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
}

impl From<RepoError> for Failure {
    fn from(error: RepoError) -> Self {
        match error {
            RepoError::NoGit(_) => Self::not_ready(error).hint("install git 2.38 or newer"),
            RepoError::NotARepository(_) => {
                Self::not_ready(error).hint("change to your project, or start one with `git init`")
            }
            RepoError::Raced(_) => Self::refused(error).hint("run the command again"),
            _ => Self::refused(error),
        }
    }
}

impl From<SandboxError> for Failure {
    fn from(error: SandboxError) -> Self {
        match error {
            SandboxError::Unavailable { problem, fix } => Self::not_ready(problem).hint(fix),
            SandboxError::Storage { .. } => Self::not_ready(error)
                .hint("check that disk's space and permissions, or set FTL_HOME to another place"),
            _ => Self::not_ready(error),
        }
    }
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        match error {
            ConfigError::NoHome => Self::not_ready(error).hint("set FTL_HOME to a folder for FTL"),
            ConfigError::Refused(_) => Self::usage(error),
            ConfigError::Io { .. } => Self::not_ready(error),
            ConfigError::Invalid { .. } => {
                Self::usage(error).hint("correct that file, then run the command again")
            }
        }
    }
}

impl From<SecretsError> for Failure {
    fn from(error: SecretsError) -> Self {
        match error {
            SecretsError::NoAgentKey { .. } | SecretsError::SubscriptionToken => {
                Self::not_ready(error)
            }
            _ => Self::usage(error),
        }
    }
}

impl From<ProxyError> for Failure {
    fn from(error: ProxyError) -> Self {
        Self::usage(error)
    }
}

impl From<GateError> for Failure {
    fn from(error: GateError) -> Self {
        Self::refused(error)
    }
}

impl From<PathError> for Failure {
    fn from(error: PathError) -> Self {
        Self::refused(error)
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::Interrupted => Self::interrupted(),
            _ => Self::refused(error),
        }
    }
}
