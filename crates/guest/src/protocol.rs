//! The messages between the host and the guest.
//!
//! Each stream starts with one message that says what it is for: a `Request` from the host, or a
//! `Destination` from the guest. A message is a 32-bit length and that many bytes of postcard.
//! Postcard encodes variants and fields by position, so their order is part of the protocol.

use std::io;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// The id of the agent's user, and of its group.
pub const USER_ID: u32 = 1000;
pub const WORKSPACE: &str = "/workspace";
pub const HOME: &str = "/home/ftl";
/// A read-only view of the overlay's upper layer.
pub const UPPER: &str = "/ftl/upper";
/// A read-only view of the workspace as it started. It exists only where the overlay can rename
/// folders.
pub const LOWER: &str = "/ftl/lower";
/// Where the workspace is a copy, this file replaces `UPPER`. It holds the `Manifest` of the files
/// that the workspace started with.
pub const MANIFEST: &str = "/ftl/manifest";
/// The environment variable in which the host gives the guest its limits.
pub const ALLOWANCE: &str = "FTL_ALLOWANCE";
/// The proxy's port on the sandbox's loopback.
pub const PROXY_PORT: u16 = 28_117;
/// The environment variable that is set if the host listens on the proxy's port itself. It holds
/// the descriptor over which the guest sends it the listening socket.
pub const HANDOFF_VARIABLE: &str = "FTL_HATCH";
/// A container inherits no descriptor, so it may have a socket at this path for the same purpose.
pub const HANDOFF_SOCKET: &str = "/ftl/handoff";

pub const MAX_MESSAGE_BYTES: usize = 8 << 20;
pub const CHUNK_BYTES: usize = 64 << 10;

/// What the host asks of the guest.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Prepares the sandbox for its commands.
    Setup(Setup),
    /// Runs a command. The guest sends its output and then `Exited`, while the host sends `Input`.
    Exec(Command),
    /// Ends every process but the guest.
    Stop,
    /// Lists folders. For each, the guest sends its entries and then `End`.
    List(Area, Vec<Bytes>),
    /// Reads files. For each, the guest sends its data and then `End`.
    Read(Area, Vec<Bytes>),
    /// Joins the stream to a port on the sandbox's loopback.
    Connect(u16),
    /// Like `Exec`, for a command that runs beside the main one. It can start before the main
    /// command, and ends with that at the latest.
    ExecBeside(Command, Role),
    /// Answers once the main command has started, and fails if it has ended.
    AwaitCommand,
    /// Like `Exec`, for the main command that a copied sandbox is already running.
    Follow,
}

/// Why a command runs beside the main one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// The next main command needs it. It goes on even if the host closes its stream.
    Service,
    /// The user looks into the sandbox. It is killed if the host closes its stream, and refused
    /// once the main command has ended, since the host then reads the workspace.
    Visit,
}

/// The files and ports that the guest sets up before any command runs.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Setup {
    /// Files to write outside the workspace, each with its absolute path.
    pub files: Vec<(String, Bytes)>,
    /// Ports to listen on for the host, besides the proxy's.
    pub forward: Vec<u16>,
}

/// A command to run in the sandbox.
#[derive(Debug, Serialize, Deserialize)]
pub struct Command {
    pub arguments: Vec<Bytes>,
    pub environment: Vec<(String, String)>,
    /// The working directory, relative to the workspace.
    pub folder: Bytes,
    /// The size of the command's terminal. If None, the command gets pipes instead.
    pub terminal: Option<TerminalSize>,
}

/// The size of a terminal.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TerminalSize {
    pub rows: u16,
    pub columns: u16,
}

/// The folder that the paths in a request are relative to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Area {
    Workspace,
    /// The sandbox's home. Changes to it are not tracked, so no entry is listed as `Untouched`.
    Home,
}

/// What the host sends to a running command.
#[derive(Debug, Serialize, Deserialize)]
pub enum Input {
    Data(Bytes),
    Resize(TerminalSize),
    End,
}

/// One message of the guest's answer. Every answer closes with `End` or `Failed`.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Data(Bytes),
    Stderr(Bytes),
    /// The command has ended. After a main command, so has every other process.
    Exited(i32),
    Entry(ListedEntry),
    End,
    Failed(String),
    /// The command reached a limit. This comes just before `Exited`.
    LimitReached(Limit),
}

/// A limit that can stop a command.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Limit {
    Memory,
    Pids,
    /// The bytes that the sandbox has written.
    Disk,
    /// The space that must stay free on the workspace's disk.
    FreeSpace,
    Output,
}

/// The limits that the guest enforces on each command. A field is None if the back end enforces
/// that limit itself.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct GuestLimits {
    pub disk: u64,
    pub output: u64,
    pub memory: Option<u64>,
    pub pids: Option<u64>,
    /// Whether the kernel counts the sandbox's processes apart from the user's others.
    pub has_own_count: bool,
}

impl GuestLimits {
    /// Returns how many bytes a task must leave free on a disk of this `size`, of which `free` were
    /// free at its start.
    pub fn space_to_keep(free: u64, size: u64) -> u64 {
        const RESERVE_BYTES: u64 = 1 << 30;
        // On a small disk a twentieth is enough. On a fuller one, a task may take half of the rest.
        RESERVE_BYTES.min(size / 20).min(free / 2)
    }

    /// Encodes the limits as text for an environment variable.
    pub fn encode(&self) -> String {
        let bytes = postcard::to_stdvec(self).unwrap_or_default();
        let numbers: Vec<_> = bytes.iter().map(u8::to_string).collect();
        numbers.join(",")
    }

    pub fn decode(text: &str) -> Option<Self> {
        let bytes: Option<Vec<u8>> = text.split(',').map(|byte| byte.parse().ok()).collect();
        postcard::from_bytes(&bytes?).ok()
    }
}

/// One entry of a folder.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListedEntry {
    pub name: Bytes,
    pub found: ListedKind,
}

impl ListedEntry {
    /// Returns how many bytes of memory this entry takes.
    pub fn bytes_in_memory(&self) -> usize {
        let target = match &self.found {
            ListedKind::Link { target } => target.len(),
            _ => 0,
        };
        size_of::<Self>() + self.name.len() + target
    }
}

/// What kind of thing an entry of a folder is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ListedKind {
    /// The entry, and all that is below it, is as the task received it.
    Untouched,
    Folder,
    File {
        size: u64,
        executable: bool,
        /// The modification time, in nanoseconds since 1970.
        modified: u64,
    },
    Link {
        target: Bytes,
    },
    /// A device, a socket, a pipe, or a path that is too long to use.
    Special,
}

impl ListedKind {
    /// Describes what is at `path`. `metadata` must be that of `path` itself, not of what it links
    /// to.
    pub fn at(path: &std::path::Path, metadata: &std::fs::Metadata) -> io::Result<Self> {
        use std::os::unix::fs::PermissionsExt;
        Ok(if metadata.is_dir() {
            Self::Folder
        } else if metadata.is_file() {
            let age = metadata.modified()?.duration_since(std::time::UNIX_EPOCH);
            Self::File {
                size: metadata.len(),
                executable: metadata.permissions().mode() & 0o100 != 0,
                modified: age.unwrap_or_default().as_nanos() as u64,
            }
        } else if metadata.is_symlink() {
            let target = std::fs::read_link(path)?.into_os_string();
            let target = target.into_encoded_bytes().into();
            Self::Link { target }
        } else {
            Self::Special
        })
    }
}

/// Where the host should send a connection that was made inside the sandbox.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Destination {
    Proxy,
    Forward(u16),
}

/// The stamp of each file that a copied workspace started with, by path.
pub type Manifest = std::collections::HashMap<Vec<u8>, Stamp>;

/// A file's inode number and change time. Any write, move or change of mode alters it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp(u64, i64, i64);

impl From<&std::fs::Metadata> for Stamp {
    fn from(metadata: &std::fs::Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        Self(metadata.ino(), metadata.ctime(), metadata.ctime_nsec())
    }
}

/// Writes one message.
pub async fn send(
    stream: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
) -> io::Result<()> {
    stream.write_all(&frame(message)?).await
}

/// Encodes one message, with its length.
pub(crate) fn frame(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
    let length = within_limit(frame.len() - 4)? as u32;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    Ok(frame)
}

/// Reads one message and not a byte more, since raw data may follow it.
pub async fn receive<T: DeserializeOwned>(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    let length = within_limit(stream.read_u32().await? as usize)?;
    // Grows with what arrives, so that a claimed length alone costs no memory.
    let mut body = Vec::with_capacity(length.min(2 * CHUNK_BYTES));
    if stream.take(length as u64).read_to_end(&mut body).await? < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    postcard::from_bytes(&body).map_err(io::Error::other)
}

pub(crate) fn within_limit(length: usize) -> io::Result<usize> {
    if length > MAX_MESSAGE_BYTES {
        let text = format!("a message of {length} bytes is over the limit of {MAX_MESSAGE_BYTES}");
        return Err(io::Error::other(text));
    }
    Ok(length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn what_follows_a_message_stays_unread() {
        let mut wire = Vec::new();
        send(&mut wire, &Destination::Forward(5432)).await.unwrap();
        wire.extend(b"raw");
        let mut rest = wire.as_slice();
        let read = receive(&mut rest).await.unwrap();
        assert!(matches!(read, Destination::Forward(5432)));
        assert_eq!(rest, b"raw");
    }

    #[tokio::test]
    async fn an_oversized_or_cut_message_is_an_error() {
        let oversized = receive::<Reply>(&mut [0xff; 4].as_slice()).await;
        assert!(oversized.unwrap_err().to_string().contains("limit"));
        let cut = receive::<Reply>(&mut [0, 0, 0, 9, 4].as_slice()).await;
        assert_eq!(cut.unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }
}
