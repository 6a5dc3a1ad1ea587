//! Gives QEMU commands in its machine protocol, QMP. A QEMU that its guest has taken over may answer
//! anything, so each answer is limited in size and time.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream as BlockingStream;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;
use tokio::time::timeout;
use uds::UnixStreamExt;

/// How long a command may take. Pausing waits for the disks.
const PATIENCE: Duration = Duration::from_secs(60);
/// The devices' state is some hundred kilobytes.
pub const MAX_STATE_BYTES: u64 = 32 << 20;
const MAX_LINE_BYTES: u64 = 64 << 10;
const LOOK_INTERVAL: Duration = Duration::from_millis(2);

/// The connection to QEMU's monitor.
pub struct Monitor {
    socket: BufReader<UnixStream>,
    /// How many commands have been sent. Each has its number as its id.
    sent: u64,
}

impl Monitor {
    pub fn new(socket: UnixStream) -> Self {
        let socket = BufReader::new(socket);
        Self { socket, sent: 0 }
    }

    /// Runs a command that takes no arguments.
    pub async fn run(&mut self, command: &str) -> io::Result<()> {
        let run = async {
            self.greet().await?;
            self.call(command, json!({}), None).await.map(drop)
        };
        timeout(PATIENCE, run).await?
    }

    /// Returns the state of all but the machine's memory.
    pub async fn save_devices(&mut self) -> io::Result<Vec<u8>> {
        let mut state = Vec::new();
        let save = async {
            let mut stream = self.start_migration("migrate").await?.take(MAX_STATE_BYTES);
            tokio::try_join!(stream.read_to_end(&mut state), self.await_migration())
        };
        timeout(PATIENCE, save).await??;
        Ok(state)
    }

    pub async fn load_devices(&mut self, state: &[u8]) -> io::Result<()> {
        let load = async {
            let mut stream = self.start_migration("migrate-incoming").await?;
            stream.write_all(state).await?;
            stream.shutdown().await?;
            self.await_migration().await
        };
        timeout(PATIENCE, load).await?
    }

    /// Runs `migrate` or `migrate-incoming`, and returns the stream that the state goes over.
    async fn start_migration(&mut self, command: &str) -> io::Result<UnixStream> {
        self.greet().await?;
        let without_memory = json!([{"capability": "x-ignore-shared", "state": true}]);
        let arguments = json!({"capabilities": without_memory});
        self.call("migrate-set-capabilities", arguments, None)
            .await?;
        let (ours, theirs) = BlockingStream::pair()?;
        self.call("getfd", json!({"fdname": "state"}), Some(theirs))
            .await?;
        self.call(command, json!({"uri": "fd:state"}), None).await?;
        ours.set_nonblocking(true)?;
        UnixStream::from_std(ours)
    }

    async fn await_migration(&mut self) -> io::Result<()> {
        loop {
            let progress = self.call("query-migrate", json!({}), None).await?;
            match progress["status"].as_str() {
                Some("completed") => return Ok(()),
                Some("failed") => return Err(refusal(&progress["error-desc"])),
                _ => tokio::time::sleep(LOOK_INTERVAL).await,
            }
        }
    }

    async fn greet(&mut self) -> io::Result<()> {
        if self.sent == 0 {
            self.call("qmp_capabilities", json!({}), None).await?;
        }
        Ok(())
    }

    async fn call(
        &mut self,
        command: &str,
        arguments: Value,
        passed: Option<BlockingStream>,
    ) -> io::Result<Value> {
        self.sent += 1;
        let request = json!({"execute": command, "arguments": arguments, "id": self.sent});
        let request = request.to_string().into_bytes();
        let mut written = 0;
        if let Some(passed) = passed {
            let socket = self.socket.get_ref();
            let same = BlockingStream::from(socket.as_fd().try_clone_to_owned()?);
            let send = || same.send_fds(&request, &[passed.as_raw_fd()]);
            written = socket.async_io(Interest::WRITABLE, send).await?;
        }
        self.socket.write_all(&request[written..]).await?;
        loop {
            let mut line = Vec::new();
            let mut limited = (&mut self.socket).take(MAX_LINE_BYTES);
            if limited.read_until(b'\n', &mut line).await? == 0 {
                return Err(io::Error::other("QEMU has ended"));
            }
            // The greeting and events have no id.
            let answer: Value = serde_json::from_slice(&line)?;
            if answer["id"] == self.sent {
                let failure = || refusal(&answer["error"]["desc"]);
                return answer.get("return").cloned().ok_or_else(failure);
            }
        }
    }
}

fn refusal(text: &Value) -> io::Error {
    let start = String::from_iter(text.as_str().unwrap_or_default().chars().take(500));
    io::Error::other(format!("QEMU says: {start}"))
}
