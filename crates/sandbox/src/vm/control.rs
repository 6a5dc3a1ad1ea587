//! The host's end of a machine's control port. The agent may have taken over the machine, so each
//! answer is limited in size and time.

use std::io;
use std::time::{Duration, SystemTime};

use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::time::timeout;

use ftl_guest::pod::Done;
use ftl_guest::protocol::{receive, send};
use ftl_guest::vm::Order;

use super::Result;
use crate::SandboxError;

/// How long init may take over an order. Most write some files to the disks.
const PATIENCE: Duration = Duration::from_secs(60);
/// How long it may take to mount a task's files, which may mean copying all of them.
const START_PATIENCE: Duration = Duration::from_secs(900);
const MAX_ANSWER_BYTES: u64 = 8 << 10;

/// The connection to init.
pub struct Control {
    port: UnixStream,
    /// How many answers are due. One that comes too late must not be taken for the next order's.
    answers_due: usize,
}

impl Control {
    pub fn new(port: UnixStream) -> Self {
        let answers_due = 0;
        Self { port, answers_due }
    }

    pub async fn await_boot(&mut self, limit: Duration) -> Result<()> {
        self.exchange(None, limit).await
    }

    /// Sends `order`, and waits until it is done.
    pub async fn give(&mut self, order: Order) -> Result<()> {
        let is_start = matches!(order, Order::Start(_));
        let limit = if is_start { START_PATIENCE } else { PATIENCE };
        self.exchange(Some(order), limit).await
    }

    pub async fn set_clock(&mut self) -> Result<()> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.give(Order::SetClock(now)).await
    }

    async fn exchange(&mut self, order: Option<Order>, limit: Duration) -> Result<()> {
        self.answers_due += 1;
        let exchange = async {
            if let Some(order) = order {
                send(&mut self.port, &order).await?;
            }
            loop {
                let done: Done = receive(&mut (&mut self.port).take(MAX_ANSWER_BYTES)).await?;
                self.answers_due -= 1;
                if self.answers_due == 0 {
                    return io::Result::Ok(done);
                }
            }
        };
        let done = timeout(limit, exchange).await.map_err(io::Error::from)??;
        done.map_err(|text| SandboxError::Guest(text.chars().take(500).collect()))
    }
}
