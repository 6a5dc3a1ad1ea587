//! What a command in the sandbox reads: text, FTL's own stdin, or the user's keys.

use std::io::{self, PipeWriter, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use rustix::event::{PollFd, PollFlags, poll};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, mpsc};

use ftl_core::domain::terminal::Terminal;
use ftl_core::runtime::Scope;
use ftl_guest::protocol::{CHUNK_BYTES, Input, TerminalSize};

const CTRL_C: u8 = 0x03;
/// Pressing Ctrl-] three times in a row ends a program that will not end by itself.
const ESCAPE_KEY: u8 = 0x1d;
const ESCAPE_PRESSES: usize = 3;

/// Returns a channel that yields everything in `reader` as a command's input.
pub fn from_reader(mut reader: impl Read + Send + 'static) -> mpsc::Receiver<Input> {
    let (sender, receiver) = mpsc::channel(4);
    // A read of stdin cannot be cancelled, so the thread is left to end with the process.
    std::thread::spawn(move || {
        let mut buffer = vec![0; CHUNK_BYTES];
        while let Ok(length @ 1..) = reader.read(&mut buffer) {
            let data = Bytes::copy_from_slice(&buffer[..length]);
            if sender.blocking_send(Input::Data(data)).is_err() {
                break;
            }
        }
    });
    receiver
}

pub fn size(terminal: &dyn Terminal) -> TerminalSize {
    let (rows, columns) = terminal.size();
    TerminalSize { rows, columns }
}

/// Passes the user's keys and the terminal's size to a command. Once dropped it stops reading
/// stdin, since the next key belongs to the review.
pub struct Keyboard {
    terminal: Arc<dyn Terminal>,
    key_state: Arc<KeyState>,
    /// Closing this pipe ends the thread that reads keys.
    _hang_up: PipeWriter,
    /// Holds the task that passes on changes of size.
    _scope: Scope,
}

/// What the thread that reads keys has noticed.
#[derive(Default)]
struct KeyState {
    ended_with_ctrl_c: AtomicBool,
    escape: Notify,
}

impl Keyboard {
    pub fn attach(terminal: Arc<dyn Terminal>) -> io::Result<(Self, mpsc::Receiver<Input>)> {
        let (sender, receiver) = mpsc::channel(256);
        let (hung_up, _hang_up) = io::pipe()?;
        let scope = Scope::new()?;
        let mut resizes = scope.block_on(async { signal(SignalKind::window_change()) })?;
        let screen = terminal.clone();
        let sizes = sender.clone();
        scope.spawn(async move {
            while resizes.recv().await.is_some()
                && sizes.send(Input::Resize(size(&*screen))).await.is_ok()
            {}
        });
        terminal.enter_raw_mode()?;
        let key_state = Arc::new(KeyState::default());
        let screen = terminal.clone();
        let shared_state = key_state.clone();
        std::thread::spawn(move || pass_keys(&*screen, &hung_up, &sender, &shared_state));
        let keyboard = Self {
            terminal,
            key_state,
            _hang_up,
            _scope: scope,
        };
        Ok((keyboard, receiver))
    }

    /// Resolves when the user has pressed the escape keys, or the terminal has closed.
    pub async fn escaped(&self) {
        self.key_state.escape.notified().await;
    }

    /// Whether the last key that the user pressed was Ctrl-C.
    pub fn ended_with_ctrl_c(&self) -> bool {
        self.key_state.ended_with_ctrl_c.load(Ordering::SeqCst)
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        self.terminal.leave_raw_mode();
    }
}

fn pass_keys(
    terminal: &dyn Terminal,
    hung_up: &io::PipeReader,
    keys: &mpsc::Sender<Input>,
    key_state: &KeyState,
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
        // No more keys can come from a terminal that has been closed.
        if length == 0 || escapes >= ESCAPE_PRESSES {
            key_state.escape.notify_one();
            return Ok(());
        }
        key_state
            .ended_with_ctrl_c
            .store(data.ends_with(&[CTRL_C]), Ordering::SeqCst);
        // If the command is not reading, keys are dropped instead of waiting, so that the escape
        // keys always work.
        let _ = keys.try_send(Input::Data(Bytes::copy_from_slice(data)));
    }
}
