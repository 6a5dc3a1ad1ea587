//! What a running task reports.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::host::HostPattern;
use super::task::{LeftOut, Usage};

/// A part of a turn that FTL shows and times separately.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    Snapshot,
    Setup,
    Boot,
    Agent,
    Collect,
    Tests,
}

impl Stage {
    /// Logs the start of this stage for debugging, and returns the event to report.
    pub fn started(self) -> Event {
        tracing::debug!(stage = self.name(), "stage started");
        Event::StageStarted(self)
    }

    /// Logs the end of this stage for debugging, and returns the event to report.
    pub fn ended(self, elapsed: Duration) -> Event {
        tracing::debug!(stage = self.name(), ms = elapsed.as_millis(), "stage ended");
        Event::StageEnded(self, elapsed)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Snapshot => "snapshot",
            Self::Setup => "setup",
            Self::Boot => "boot",
            Self::Agent => "agent",
            Self::Collect => "collect",
            Self::Tests => "tests",
        }
    }
}

/// Something that a running task reports. The agent may have chosen any text in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    StageStarted(Stage),
    StageEnded(Stage, Duration),
    Notice(String),
    Warning(String),
    /// A file of the user's was kept out of the snapshot.
    LeftOut(LeftOut),
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    /// A message from the agent.
    AgentMessage(String),
    ToolStarted {
        id: String,
        label: String,
    },
    ToolEnded {
        id: String,
        failed: bool,
        /// What the tool gave back to the agent.
        output: String,
    },
    /// The proxy denied a connection.
    Denied {
        host: String,
        reason: String,
    },
    /// What the task has spent on models so far, over all its turns.
    Spent(Usage),
    /// A port of the sandbox can be reached at this URL on the host.
    Published {
        port: u16,
        url: String,
    },
    /// The open question about a host was answered elsewhere, or nobody answered in time.
    QuestionClosed,
}

/// The user's answer to whether a sandbox may reach a host. Every answer holds for the rest of the
/// task, and `Always` and `Never` are saved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NetworkAnswer {
    /// Only GET and HEAD requests, with no body.
    Downloads,
    Once,
    No,
    Always,
    Never,
}

impl NetworkAnswer {
    /// Every answer, in the order in which they are offered.
    pub const ALL: [Self; 5] = [
        Self::Downloads,
        Self::Once,
        Self::No,
        Self::Always,
        Self::Never,
    ];

    /// The key that gives this answer.
    pub fn key(self) -> char {
        match self {
            Self::Downloads => 'd',
            Self::Once => 'o',
            Self::No => 'n',
            Self::Always => 'a',
            Self::Never => 'v',
        }
    }

    /// The answer's name on the screen and in the audit log.
    pub fn word(self) -> &'static str {
        match self {
            Self::Downloads => "downloads",
            Self::Once => "once",
            Self::No => "no",
            Self::Always => "always",
            Self::Never => "never",
        }
    }

    /// Returns the answer whose key or word is `typed`, in either case.
    pub fn typed(typed: &str) -> Option<Self> {
        let typed = typed.to_lowercase();
        let is_named = |answer: &Self| typed == answer.word() || typed.chars().eq([answer.key()]);
        Self::ALL.into_iter().find(is_named)
    }
}

/// Receives events, from any thread.
pub trait Reporter: Send + Sync {
    fn report(&self, event: Event);

    /// Asks whether the sandbox may reach a host, and blocks until the user answers. Returns None
    /// if nobody does.
    fn ask(&self, _host: &HostPattern) -> Option<NetworkAnswer> {
        None
    }
}
