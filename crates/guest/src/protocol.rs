//! What the host and the guest say to each other.
//!
//! Each stream starts with one message that says what it is for: a `Request` from the host, or a
//! `Destination` from the guest. A message is a 32-bit length and that many bytes of postcard.

use std::io;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

pub const WORKSPACE: &str = "/workspace";
pub const HOME: &str = "/home/ftl";
/// A read-only view of the overlay's upper layer.
pub const UPPER: &str = "/ftl/upper";
/// Where the overlay can rename folders: a read-only view of the workspace as it started.
pub const LOWER: &str = "/ftl/lower";
/// Stands in for `UPPER` where the workspace is a copy: a `Manifest` of it as it was made.
pub const MANIFEST: &str = "/ftl/manifest";
/// The guest's variable that holds its `Allowance`.
pub const ALLOWANCE: &str = "FTL_ALLOWANCE";
pub const PROXY_PORT: u16 = 28_117;
/// This variable is set where the host listens on that port itself.
pub const HANDOFF_VARIABLE: &str = "FTL_HATCH";

pub const MAX_MESSAGE_BYTES: usize = 8 << 20;
pub const CHUNK_BYTES: usize = 64 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Setup(Setup),
    /// Answered by output and `Exited`, while the host sends `Input`.
    Exec(Command),
    /// Ends every process but the guest.
    Stop,
    /// Answered, for each folder, by its entries and `End`.
    List(Area, Vec<Bytes>),
    /// Answered, for each file, by its data and `End`.
    Read(Area, Vec<Bytes>),
    /// Joins the stream to a port on the sandbox's loopback.
    Connect(u16),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Setup {
    /// Written outside the workspace, by absolute path.
    pub files: Vec<(String, Bytes)>,
    /// Ports to listen on for the host, besides the proxy's.
    pub forward: Vec<u16>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Command {
    pub arguments: Vec<Bytes>,
    pub environment: Vec<(String, String)>,
    /// Relative to the workspace.
    pub folder: Bytes,
    /// Without one, the command gets pipes.
    pub terminal: Option<Size>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Size {
    pub rows: u16,
    pub columns: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Area {
    Workspace,
    /// Here nothing is `Untouched`.
    Home,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Input {
    Data(Bytes),
    Resize(Size),
    End,
}

/// The answer to any request closes with `End` or `Failed`.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Data(Bytes),
    Stderr(Bytes),
    /// The command has ended, and so has everything that it started.
    Exited(i32),
    Entry(Listed),
    End,
    Failed(String),
    /// Comes just before `Exited`.
    Overstepped(Limit),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Limit {
    Memory,
    Pids,
    Disk,
    FreeSpace,
    Output,
}

/// What the guest holds each command to. None is a limit that the back end enforces itself.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Allowance {
    pub disk: u64,
    pub output: u64,
    pub memory: Option<u64>,
    pub pids: Option<u64>,
    /// Whether the kernel counts the sandbox's processes apart from the user's others.
    pub has_own_count: bool,
}

impl Allowance {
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

#[derive(Debug, Serialize, Deserialize)]
pub struct Listed {
    pub name: Bytes,
    pub found: Found,
}

impl Listed {
    /// The memory that this takes.
    pub fn weight(&self) -> usize {
        let target = match &self.found {
            Found::Link { target } => target.len(),
            _ => 0,
        };
        size_of::<Self>() + self.name.len() + target
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Found {
    /// As the task received it, with all that is below it.
    Untouched,
    Folder,
    File {
        size: u64,
        executable: bool,
        /// In nanoseconds since 1970.
        modified: u64,
    },
    Link {
        target: Bytes,
    },
    Special,
}

impl Found {
    /// `metadata` is that of `place` itself, not of what it links to.
    pub fn at(place: &std::path::Path, metadata: &std::fs::Metadata) -> io::Result<Self> {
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
            let target = std::fs::read_link(place)?.into_os_string();
            let target = target.into_encoded_bytes().into();
            Self::Link { target }
        } else {
            Self::Special
        })
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Destination {
    Proxy,
    Forward(u16),
}

/// For each path, what any write, move or change of mode would alter.
pub type Manifest = std::collections::HashMap<Vec<u8>, Stamp>;

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp(u64, i64, i64);

impl From<&std::fs::Metadata> for Stamp {
    fn from(metadata: &std::fs::Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        Self(metadata.ino(), metadata.ctime(), metadata.ctime_nsec())
    }
}

pub async fn send(
    stream: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
) -> io::Result<()> {
    let mut frame = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
    let length = within_limit(frame.len() - 4)? as u32;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    stream.write_all(&frame).await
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

fn within_limit(length: usize) -> io::Result<usize> {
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
