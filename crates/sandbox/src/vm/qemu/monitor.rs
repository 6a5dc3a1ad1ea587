//! Gives QEMU commands in its machine protocol, QMP. A QEMU that its guest has taken over may answer
//! anything, so each answer is limited in size and time.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;
use tokio::time::timeout;
use uds::UnixStreamExt;

/// How long a command may take. Pausing waits for the disks.
const PATIENCE: Duration = Duration::from_secs(60);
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

    /// Runs `migrate` or `migrate-incoming` to its end, with `file` for all but the machine's memory.
    pub async fn migrate(&mut self, command: &str, file: &File) -> io::Result<()> {
        let migrate = async {
            self.greet().await?;
            let without_memory = json!([{"capability": "x-ignore-shared", "state": true}]);
            let arguments = json!({"capabilities": without_memory});
            self.call("migrate-set-capabilities", arguments, None)
                .await?;
            self.call("getfd", json!({"fdname": "state"}), Some(file))
                .await?;
            self.call(command, json!({"uri": "fd:state"}), None).await?;
            loop {
                let progress = self.call("query-migrate", json!({}), None).await?;
                match progress["status"].as_str() {
                    Some("completed") => return Ok(()),
                    Some("failed") => return Err(refusal(&progress["error-desc"])),
                    _ => tokio::time::sleep(LOOK_INTERVAL).await,
                }
            }
        };
        timeout(PATIENCE, migrate).await?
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
        file: Option<&File>,
    ) -> io::Result<Value> {
        self.sent += 1;
        let request = json!({"execute": command, "arguments": arguments, "id": self.sent});
        let request = request.to_string().into_bytes();
        let mut written = 0;
        if let Some(file) = file {
            let socket = self.socket.get_ref();
            let same = std::os::unix::net::UnixStream::from(socket.as_fd().try_clone_to_owned()?);
            let send = || same.send_fds(&request, &[file.as_raw_fd()]);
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
