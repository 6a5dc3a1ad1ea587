//! What a running task reports.

use std::time::Duration;

use super::host::HostPattern;
use super::task::LeftOut;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Snapshot,
    Setup,
    Boot,
    Agent,
    Collect,
    Tests,
}

impl Stage {
    /// The event that starts this stage. It goes to the debug log too.
    pub fn started(self) -> Event {
        tracing::debug!(stage = self.name(), "stage started");
        Event::StageStarted(self)
    }

    /// The event that ends this stage. It goes to the debug log too.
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

/// Any text in an event may have been chosen by the agent.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    StageStarted(Stage),
    StageEnded(Stage, Duration),
    Notice(String),
    Warning(String),
    LeftOut(LeftOut),
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    Said(String),
    ToolStarted { id: String, label: String },
    ToolEnded { id: String, failed: bool },
    Denied { host: String, reason: String },
}

/// Whether a sandbox may reach a host. Each holds for the rest of the task; all but `Once` are saved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Once,
    Always,
    Never,
}

/// Receives events, from any thread.
pub trait Reporter: Send + Sync {
    fn report(&self, event: Event);

    /// Blocks until the user answers. `None` means that nobody did.
    fn ask(&self, _place: &HostPattern) -> Option<Answer> {
        None
    }
}
