//! Reads the user's keys for a program in the sandbox, and picks out those that are meant for FTL.

use std::io::{self, PipeWriter};
use std::sync::Arc;

use bstr::ByteSlice;
use bytes::Bytes;
use rustix::event::{PollFd, PollFlags, poll};
use tokio::signal::unix::{SignalKind, signal};

use ftl_core::domain::terminal::Terminal;
use ftl_core::runtime::Scope;
use ftl_guest::protocol::{Input, TerminalSize};

/// Ctrl-\, as a terminal usually sends it, and in the two protocols for extended keys that a
/// program can switch on.
const LEAVE_KEY: [&[u8]; 3] = [b"\x1c", b"\x1b[92;5u", b"\x1b[27;5;92~"];
/// Pressing Ctrl-] three times in a row ends a program that will not end by itself.
const ESCAPE_KEY: u8 = 0x1d;
const ESCAPE_PRESSES: usize = 3;

/// What happened at the terminal.
pub enum Typed {
    /// Keys, or a new size, for the program.
    Input(Input),
    /// The user wants to leave the program running, and have their terminal back.
    Leave,
    /// The user wants the program ended.
    Escape,
    /// The terminal has been closed.
    Closed,
}

pub fn size(terminal: &dyn Terminal) -> TerminalSize {
    let (rows, columns) = terminal.size();
    TerminalSize { rows, columns }
}

/// Holds the terminal in raw mode. Once dropped it stops reading stdin, since the next key belongs
/// to the review or to the user's shell.
pub struct Keyboard {
    terminal: Arc<dyn Terminal>,
    /// Closing this pipe ends the thread that reads keys.
    _hang_up: PipeWriter,
    /// Holds the task that passes on changes of size.
    _scope: Scope,
}

impl Keyboard {
    /// Calls `handle` with all that happens at the terminal. It must not block on an `Input`.
    pub fn attach(
        terminal: Arc<dyn Terminal>,
        handle: impl Fn(Typed) + Clone + Send + 'static,
    ) -> io::Result<Self> {
        let (hung_up, _hang_up) = io::pipe()?;
        let scope = Scope::new()?;
        let mut resizes = scope.block_on(async { signal(SignalKind::window_change()) })?;
        let resized = terminal.clone();
        let handle_size = handle.clone();
        scope.spawn(async move {
            while resizes.recv().await.is_some() {
                handle_size(Typed::Input(Input::Resize(size(&*resized))));
            }
        });
        terminal.enter_raw_mode()?;
        let source = terminal.clone();
        std::thread::spawn(move || read_keys(&*source, &hung_up, handle));
        Ok(Self {
            terminal,
            _hang_up,
            _scope: scope,
        })
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        self.terminal.leave_raw_mode();
    }
}

fn read_keys(
    terminal: &dyn Terminal,
    hung_up: &io::PipeReader,
    handle: impl Fn(Typed),
) -> io::Result<()> {
    let stdin = io::stdin();
    let mut buffer = [0; 4096];
    let mut escapes = 0;
    loop {
        let mut watched = [
            PollFd::new(hung_up, PollFlags::IN),
            PollFd::new(&stdin, PollFlags::IN),
        ];
        rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
        if !watched[0].revents().is_empty() {
            return Ok(());
        }
        let Some(length) = terminal.take_keys(&mut buffer) else {
            continue;
        };
        let data = &buffer[..length];
        for &key in data {
            escapes = if key == ESCAPE_KEY { escapes + 1 } else { 0 };
        }
        if length == 0 || escapes >= ESCAPE_PRESSES {
            handle(if length == 0 {
                Typed::Closed
            } else {
                Typed::Escape
            });
            return Ok(());
        }
        let leave_at = LEAVE_KEY.iter().filter_map(|key| data.find(key)).min();
        let keys = &data[..leave_at.unwrap_or(length)];
        if !keys.is_empty() {
            handle(Typed::Input(Input::Data(Bytes::copy_from_slice(keys))));
        }
        if leave_at.is_some() {
            handle(Typed::Leave);
        }
    }
}
