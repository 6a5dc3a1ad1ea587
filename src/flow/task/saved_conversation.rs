//! Finds the conversation that an agent has saved, for a follow-up to resume, and copies it to the
//! transcript. In its terminal UI an agent reports no steps, so its own files are the only account
//! of what it said and ran.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use ftl_core::domain::path::RepoPath;
use ftl_guest::protocol::{Area, ListedKind};
use ftl_sandbox::session::Session;
use ftl_sandbox::store::TaskStore;

use crate::agents::{Agent, SavedItem};
use crate::flow::exec::work::Work;
use crate::flow::supervisor::Supervisor;
use crate::flow::supervisor::transcript::Kind;
use crate::flow::workspace::environment::transfer;

/// A larger file is not read.
const MAX_FILE_BYTES: u64 = 64 << 20;
/// A larger file is taken to hold messages, without being read.
const MAX_BYTES_WITHOUT_MESSAGES: u64 = 1 << 20;

/// The record of an ACP agent's session, in the sandbox's folder. It lasts as long as the agent's
/// home does, and a fork gets both.
const SESSION_RECORD: &str = "acp-session.v1.json";

/// The content of `SESSION_RECORD`.
#[derive(Serialize, Deserialize)]
struct SessionRecord {
    agent: String,
    session: String,
}

/// Notes the session that an ACP agent is in.
pub fn remember(store: &TaskStore, agent: &Agent, session: String) -> io::Result<()> {
    let agent = agent.name().into();
    let record = serde_json::to_vec(&SessionRecord { agent, session })?;
    store.write(SESSION_RECORD, &record)
}

/// Returns the id of the agent's latest conversation, which is empty if the agent needs none. A
/// built-in agent's is read from its own files, because neither its terminal UI nor a killed turn
/// reports one.
pub fn latest(session: &Session, store: &TaskStore, agent: &Agent) -> Option<String> {
    if agent.speaks_acp() {
        let record = std::fs::read(store.path(SESSION_RECORD)).ok()?;
        let record: SessionRecord = serde_json::from_slice(&record).ok()?;
        return (record.agent == agent.name()).then_some(record.session);
    }
    if agent.profile().transcripts.is_none() {
        return Some(String::new());
    }
    let files = files(session, agent).into_iter();
    let latest = files.max_by_key(|file| (file.modified, file.id.clone()))?;
    (!lacks_messages(session, agent, &latest)).then_some(latest.id)
}

/// Whether `file` is known to hold nothing to resume. An agent that is stopped just after it starts
/// can leave a file with no message yet, and would then refuse every follow-up.
fn lacks_messages(session: &Session, agent: &Agent, file: &ConversationFile) -> bool {
    if file.size > MAX_BYTES_WITHOUT_MESSAGES {
        return false;
    }
    let is_message = |line: &[u8]| !agent.interpret_saved(line).is_empty();
    let read = session.read_in(Area::Home, &[(file.path.clone(), file.size)]);
    read.is_ok_and(|contents| !contents[0].lines().any(is_message))
}

/// A file in which an agent keeps one conversation.
struct ConversationFile {
    id: String,
    modified: u64,
    path: RepoPath,
    size: u64,
}

/// Lists the agent's conversations in the sandbox. A folder that cannot be read has none.
fn files(session: &Session, agent: &Agent) -> Vec<ConversationFile> {
    session.reset_read_limits();
    let list = |folder| {
        let top = RepoPath::new(folder).ok()?;
        transfer::list_guest(session, Area::Home, top, &mut |_, _| Ok(true)).ok()
    };
    let listing = agent
        .profile()
        .transcripts
        .and_then(list)
        .unwrap_or_default();
    let describe = |(path, entry): (RepoPath, transfer::ListingEntry)| match entry.found {
        ListedKind::File { modified, size, .. } => Some(ConversationFile {
            id: agent.conversation_in(&path)?,
            modified,
            path,
            size,
        }),
        _ => None,
    };
    listing.into_iter().filter_map(describe).collect()
}

/// Follows the files of one turn in an agent's UI.
pub struct SavedConversation {
    agent: Agent,
    supervisor: Arc<Supervisor>,
    /// The turn's own request, which the transcript has already.
    first_request: Option<String>,
    /// How many bytes of each file are from earlier turns, or have been copied.
    copied: BTreeMap<RepoPath, u64>,
}

impl SavedConversation {
    /// Call this before the agent starts. Returns None unless `work` is an agent's UI.
    pub fn of(work: &Work, session: &Session, supervisor: &Arc<Supervisor>) -> Option<Self> {
        let agent = work.agent().filter(|_| work.is_agents_ui())?;
        let earlier = files(session, agent).into_iter();
        Some(Self {
            agent: agent.clone(),
            supervisor: supervisor.clone(),
            first_request: work.texts().next(),
            copied: earlier.map(|file| (file.path, file.size)).collect(),
        })
    }

    /// Copies the whole lines that are new. A file that changes while it is read waits for the next
    /// call.
    pub fn copy_new(&mut self, session: &Session) {
        for ConversationFile { path, size, .. } in files(session, &self.agent) {
            let copied = self.copied.entry(path.clone()).or_default();
            if size <= *copied || size > MAX_FILE_BYTES {
                continue;
            }
            let Ok(contents) = session.read_in(Area::Home, &[(path, size)]) else {
                continue;
            };
            let lines = contents[0][*copied as usize..].lines_with_terminator();
            for line in lines.filter(|line| line.ends_with(b"\n")) {
                *copied += line.len() as u64;
                for item in self.agent.interpret_saved(line) {
                    let transcript = &self.supervisor.transcript;
                    match item {
                        SavedItem::Progress(event) => transcript.add_event(&event),
                        SavedItem::Request(text) => {
                            if self.first_request.take().as_ref() != Some(&text) {
                                transcript.add(Kind::ReportedRequest, &text);
                            }
                        }
                    }
                }
            }
        }
    }
}
