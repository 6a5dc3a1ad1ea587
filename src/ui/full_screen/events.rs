//! Reads the terminal's events in a way that notices when the terminal is closed.
//!
//! crossterm never returns from reading a closed terminal. So it reads on a thread of its own, and
//! only when asked, which leaves the keys to an editor or a pager in between.

use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

use crossterm::event::{self, Event};

/// How often to check the terminal while the thread has not answered.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// The keys, pastes and changes of size that come from the terminal.
pub struct Events {
    requests: Sender<Duration>,
    replies: Receiver<io::Result<Option<Event>>>,
}

impl Events {
    pub fn start() -> Self {
        let (requests, timeouts) = channel();
        let (sender, replies) = channel();
        std::thread::spawn(move || {
            for timeout in timeouts {
                let ready = event::poll(timeout);
                let _ =
                    sender.send(ready.and_then(|is_ready| is_ready.then(event::read).transpose()));
            }
        });
        Self { requests, replies }
    }

    /// The next event, if one comes within `timeout`. A closed terminal gives an `Interrupted` error.
    pub fn next(&self, timeout: Duration) -> io::Result<Option<Event>> {
        self.requests.send(timeout).map_err(io::Error::other)?;
        while !is_terminal_closed() {
            match self.replies.recv_timeout(CHECK_INTERVAL) {
                Err(RecvTimeoutError::Timeout) => {}
                reply => return reply.map_err(io::Error::other)?,
            }
        }
        Err(io::ErrorKind::Interrupted.into())
    }
}

pub fn is_terminal_closed() -> bool {
    rustix::termios::tcgetattr(io::stdin()).is_err()
}
