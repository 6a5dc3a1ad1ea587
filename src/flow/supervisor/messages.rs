//! The messages on a supervisor's control socket, framed like those between host and guest.
//!
//! A connection starts with one `Request`. The two ends may be different releases of FTL, so new
//! variants go at the end, and a change to any other needs a new version in the socket's name.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use ftl_core::domain::event::{Event, NetworkAnswer};
use ftl_core::domain::id::Token;
use ftl_core::domain::task::{Activity, Usage};
use ftl_guest::protocol::{Input, TerminalSize};

/// What another command asks of a supervisor.
#[derive(Serialize, Deserialize)]
pub enum Request {
    Status,
    /// Interrupts the turn, as Ctrl-C would.
    Stop,
    /// Answers the question with this number.
    Answer(u64, NetworkAnswer),
    /// Follows the turn until it ends, and may send `FromViewer`. A viewer without a terminal can
    /// neither show the program's screen nor answer a question.
    Attach {
        has_terminal: bool,
    },
    /// Runs a command in the sandbox, and sends it `Input`.
    Exec {
        arguments: Vec<Bytes>,
        terminal: Option<TerminalSize>,
    },
    Inspect(Inspection),
}

/// Something to read from the sandbox's files while its agent runs.
#[derive(Serialize, Deserialize)]
pub enum Inspection {
    /// The task's record as it would be if the turn ended now.
    Work,
    /// Copies what an agent has said in its own UI to the transcript.
    Conversation,
    /// Saves a live copy of the sandbox in the folder of each of these new tasks.
    Copies(Vec<Token>),
}

/// What a supervisor sends back.
#[derive(Clone, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Failed(String),
    Status(Status),
    Event(Event),
    Ask(Question),
    /// Output for the viewer's terminal, which the program has from now on.
    Drawn(Bytes),
    /// The program has ended, so the viewer has its terminal back.
    ScreenClosed,
    Stdout(Bytes),
    Stderr(Bytes),
    Exited(i32),
    /// The JSON of a `TaskRecord`, or for `Inspection::Copies` of a `CopiedTurn`.
    Work(Bytes),
}

/// What an attached viewer sends.
#[derive(Serialize, Deserialize)]
pub enum FromViewer {
    Input(Input),
    /// The answer to the question with this number. None denies the request.
    Answer(u64, Option<NetworkAnswer>),
}

/// What a turn is doing. The agent may have chosen `last_step` and the question's host.
#[derive(Clone, Serialize, Deserialize)]
pub struct Status {
    pub activity: Activity,
    pub is_in_background: bool,
    /// Whether the turn's results are all saved, so that only its `notify` command is still running.
    pub has_ended: bool,
    /// Whether an agent reports its steps, as opposed to a program that prints or draws.
    pub reports_steps: bool,
    pub last_step: String,
    /// What the task has spent over all its turns, if that has changed in this one.
    pub usage: Option<Usage>,
    pub question: Option<Question>,
    /// The URLs of the sandbox's published ports.
    pub urls: Vec<String>,
}

/// An open question about whether the sandbox may reach a host.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    /// Ties an answer to the question that the user saw.
    pub number: u64,
    pub host: String,
}

impl Default for Status {
    fn default() -> Self {
        Self {
            activity: Activity::Working,
            is_in_background: false,
            has_ended: false,
            reports_steps: false,
            last_step: String::new(),
            usage: None,
            question: None,
            urls: Vec::new(),
        }
    }
}
