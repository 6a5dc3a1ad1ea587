//! A task's transcript: all that its agents and commands said and ran, as JSON lines.
//!
//! It is kept in the task's notes, where no sandbox can change it. Secrets are masked before they
//! are written.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Mutex;

use bstr::ByteSlice;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use ftl_core::domain::event::Event;
use ftl_core::domain::folder::create_private;
use ftl_core::domain::id::Token;
use ftl_core::domain::io_error::{IoContext, IoError};
use ftl_core::trusted::known::KnownSecrets;

use crate::config::home::ProjectHome;
use crate::flow::context::account::lock;

const FORMAT_VERSION: u32 = 1;
/// The most text that one turn adds. The turn's last entry is written in any case.
const MAX_TURN_BYTES: usize = 32 << 20;
/// Output is masked in whole lines, since a chunk can end inside a secret. A longer line is split.
const MAX_LINE_BYTES: usize = 1 << 20;

/// One line of a transcript.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub version: u32,
    pub time: Timestamp,
    pub kind: Kind,
    pub text: String,
}

/// What an entry's text is.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// What the user asked for, which starts a turn.
    Request,
    /// What the user typed in an agent's UI, if the agent is to be believed.
    ReportedRequest,
    /// What the agent said.
    Message,
    /// A tool that the agent called, such as a shell command.
    Tool,
    ToolOutput,
    /// The output of a tool that failed.
    ToolError,
    Stdout,
    Stderr,
    /// Something that FTL has to say.
    Note,
    /// How the turn ended.
    End,
}

impl Entry {
    pub fn new(kind: Kind, text: String) -> Self {
        Self {
            version: FORMAT_VERSION,
            time: Timestamp::now(),
            kind,
            text,
        }
    }
}

pub fn path(home: &ProjectHome, task: &Token) -> PathBuf {
    home.task_notes(task).join("transcript.v1.jsonl")
}

/// Starts a fork's transcript with at most `length` bytes of its original's, if that has one.
pub fn copy(
    home: &ProjectHome,
    original: &Token,
    fork: &Token,
    length: u64,
) -> Result<(), IoError> {
    let folder = home.task_notes(fork);
    if path(home, original).exists() {
        create_private(&folder).at(&folder)?;
        let copied = std::fs::copy(path(home, original), path(home, fork)).at(&folder)?;
        let file = std::fs::File::options().write(true).open(path(home, fork));
        file.and_then(|file| file.set_len(copied.min(length)))
            .at(&folder)?;
    }
    Ok(())
}

/// Adds one turn's entries to a transcript.
pub struct Writer {
    path: PathBuf,
    /// None until the task is recorded, so that a task that never starts leaves no file.
    open: Mutex<Option<Open>>,
}

struct Open {
    file: File,
    known: KnownSecrets,
    written: usize,
    /// What stdout and stderr have printed since their last line break.
    partial_lines: [Vec<u8>; 2],
}

const STREAMS: [Kind; 2] = [Kind::Stdout, Kind::Stderr];

impl Writer {
    pub fn new(home: &ProjectHome, task: &Token) -> Self {
        Self {
            path: path(home, task),
            open: Mutex::default(),
        }
    }

    /// Starts writing, with the `known` secrets masked.
    pub fn open(&self, known: &KnownSecrets) -> io::Result<()> {
        self.path.parent().map_or(Ok(()), create_private)?;
        let mut options = File::options();
        let file = options
            .append(true)
            .create(true)
            .mode(0o600)
            .open(&self.path)?;
        *lock(&self.open) = Some(Open {
            file,
            known: known.clone(),
            written: 0,
            partial_lines: Default::default(),
        });
        Ok(())
    }

    pub fn add(&self, kind: Kind, text: &str) {
        if let Some(open) = &mut *lock(&self.open) {
            open.add(kind, text);
        }
    }

    pub fn add_event(&self, event: &Event) {
        let Some(open) = &mut *lock(&self.open) else {
            return;
        };
        match event {
            Event::AgentMessage(text) => open.add(Kind::Message, text),
            Event::ToolStarted { label, .. } => open.add(Kind::Tool, label),
            Event::ToolEnded {
                failed: true,
                output,
                ..
            } => open.add(Kind::ToolError, output),
            Event::ToolEnded { output, .. } => open.add(Kind::ToolOutput, output),
            Event::Stdout(data) => open.add_output(0, data),
            Event::Stderr(data) => open.add_output(1, data),
            Event::Notice(text) | Event::Warning(text) => open.add(Kind::Note, text),
            Event::Denied { host, reason } => {
                open.add(Kind::Note, &format!("denied {host}: {reason}"))
            }
            Event::Published { port, url } => {
                open.add(Kind::Note, &format!("port {port} is at {url}"))
            }
            Event::StageEnded(..) => {
                for (stream, kind) in STREAMS.into_iter().enumerate() {
                    let rest = std::mem::take(&mut open.partial_lines[stream]);
                    if !rest.is_empty() {
                        open.add(kind, &rest.to_str_lossy());
                    }
                }
            }
            _ => {}
        }
    }
}

impl Open {
    fn add_output(&mut self, stream: usize, data: &[u8]) {
        if self.written > MAX_TURN_BYTES {
            return;
        }
        let waiting = &mut self.partial_lines[stream];
        waiting.extend(data);
        let end = match data.rfind_byte(b'\n') {
            Some(at) => waiting.len() - data.len() + at + 1,
            None if waiting.len() > MAX_LINE_BYTES => waiting.len(),
            None => return,
        };
        let lines: Vec<_> = waiting.drain(..end).collect();
        self.add(STREAMS[stream], &lines.to_str_lossy());
    }

    fn add(&mut self, kind: Kind, text: &str) {
        if self.written > MAX_TURN_BYTES && kind != Kind::End {
            return;
        }
        self.write(Entry::new(kind, self.known.mask(text)));
        if self.written > MAX_TURN_BYTES && kind != Kind::End {
            let text = "this turn's transcript stops here, at its limit of 32 MiB";
            self.write(Entry::new(Kind::Note, text.into()));
        }
    }

    /// A failed write is ignored: a full disk should cost the transcript, and not the work.
    fn write(&mut self, entry: Entry) {
        // The line break comes first too, so that a line that a crash cut short spoils no other.
        let start = if self.written == 0 { "\n" } else { "" };
        let line = serde_json::to_string(&entry).unwrap_or_default();
        self.written += line.len();
        let _ = self.file.write_all(format!("{start}{line}\n").as_bytes());
    }
}

/// Reads a transcript, which may still be growing.
pub struct Reader {
    file: BufReader<File>,
    partial_line: Vec<u8>,
}

impl Reader {
    /// Returns None if the task has no transcript.
    pub fn open(path: &std::path::Path) -> io::Result<Option<Self>> {
        match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            file => Ok(Some(Self {
                file: BufReader::new(file?),
                partial_line: Vec::new(),
            })),
        }
    }

    /// Returns the next entry, or None if there is none yet.
    pub fn next_entry(&mut self) -> io::Result<Option<Entry>> {
        loop {
            self.file.read_until(b'\n', &mut self.partial_line)?;
            if !self.partial_line.ends_with(b"\n") {
                return Ok(None);
            }
            if let Ok(entry) = serde_json::from_slice(&std::mem::take(&mut self.partial_line)) {
                return Ok(Some(entry));
            }
        }
    }
}

/// Turns what a program draws on a terminal into plain lines.
#[derive(Default)]
pub struct PlainText {
    parser: anstyle_parse::Parser,
}

impl PlainText {
    pub fn of(&mut self, drawn: &[u8]) -> Vec<u8> {
        struct Letters(String);
        impl anstyle_parse::Perform for Letters {
            fn print(&mut self, letter: char) {
                self.0.push(letter);
            }
            fn execute(&mut self, byte: u8) {
                self.0
                    .extend(b"\n\t".contains(&byte).then_some(char::from(byte)));
            }
        }
        let mut letters = Letters(String::new());
        for &byte in drawn {
            self.parser.advance(&mut letters, byte);
        }
        letters.0.into_bytes()
    }
}
