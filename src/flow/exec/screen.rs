//! The terminal of a program in the sandbox, which the user can leave and join again.
//!
//! It starts out connected to the terminal that FTL was started on. It also keeps a picture of what
//! the program has drawn, for a viewer who joins later.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, broadcast, mpsc};

use ftl_core::domain::terminal::Terminal;
use ftl_guest::protocol::{Input, TerminalSize};

use super::keyboard::{self, Keyboard, Typed};
use crate::drawing::DrawingFilter;
use crate::flow::context::account::lock;
use crate::flow::detach::Detacher;

const CTRL_C: u8 = 0x03;
const KEYS_IN_FLIGHT: usize = 256;
const DRAWINGS_IN_FLIGHT: usize = 64;
/// The picture has at least and at most this many rows and columns.
const SIZES: [u16; 2] = [2, 500];
/// How long the picture may take over one piece of output, and how much it reads between two looks
/// at the clock. It skips the rest, so that output which is costly to draw cannot hold up a stop.
const PICTURE_PATIENCE: Duration = Duration::from_millis(250);
const PICTURE_STEP_BYTES: usize = 256;
/// Moves below what a program has drawn, and clears what it left there.
pub const MAKE_ROOM: &[u8] = b"\r\n\x1b[J";

/// Receives all that the program draws.
type Recorder = Box<dyn Fn(&[u8]) + Send + Sync>;

/// One program's terminal.
pub struct Screen {
    /// The terminal that FTL was started on, until the user leaves it.
    local: Mutex<Option<Local>>,
    /// What the screen shows before its program has drawn anything.
    first: Picture,
    filter: Mutex<DrawingFilter>,
    /// None unless the program is running.
    open: Mutex<Option<Open>>,
    viewers: broadcast::Sender<Drawing>,
    recorder: OnceLock<Recorder>,
    escape: Notify,
    detacher: Option<Arc<Detacher>>,
}

/// A screen's size, and what draws its content.
#[derive(Clone, Serialize, Deserialize)]
pub struct Picture {
    size: TerminalSize,
    drawing: Bytes,
}

struct Local {
    terminal: Arc<dyn Terminal>,
    keyboard: Option<Keyboard>,
}

struct Open {
    picture: vt100::Parser<Queries>,
    keys: mpsc::Sender<Input>,
    was_last_key_ctrl_c: bool,
}

/// What a viewer is told.
#[derive(Clone)]
pub enum Drawing {
    /// The program has started, or has drawn this.
    Output(Bytes),
    Closed,
}

/// Collects the answers to a program's questions about its terminal. Some programs give up if none
/// comes, so FTL sends these while no real terminal is there to answer.
#[derive(Default)]
struct Queries {
    answers: Vec<u8>,
}

impl vt100::Callbacks for Queries {
    fn unhandled_csi(
        &mut self,
        screen: &mut vt100::Screen,
        first_mark: Option<u8>,
        _: Option<u8>,
        numbers: &[&[u16]],
        command: char,
    ) {
        match (first_mark, numbers, command) {
            (None, [[6]], 'n') => {
                let (row, column) = screen.cursor_position();
                let position = format!("\x1b[{};{}R", row + 1, column + 1);
                self.answers.extend(position.bytes());
            }
            (None, [] | [[0]], 'c') => self.answers.extend(b"\x1b[?6c"),
            _ => {}
        }
    }
}

impl Screen {
    pub fn new(terminal: Arc<dyn Terminal>, detacher: Option<Arc<Detacher>>) -> Arc<Self> {
        let blank = Picture {
            size: keyboard::size(&*terminal),
            drawing: Bytes::new(),
        };
        let keyboard = None;
        Self::with(blank, Some(Local { terminal, keyboard }), detacher)
    }

    /// Returns the screen of a live copy, which starts in the background with its original's picture.
    pub fn showing(picture: Picture) -> Arc<Self> {
        Self::with(picture, None, None)
    }

    fn with(first: Picture, local: Option<Local>, detacher: Option<Arc<Detacher>>) -> Arc<Self> {
        Arc::new(Self {
            first,
            local: local.into(),
            filter: Mutex::default(),
            open: Mutex::default(),
            viewers: broadcast::Sender::new(DRAWINGS_IN_FLIGHT),
            recorder: OnceLock::new(),
            escape: Notify::new(),
            detacher,
        })
    }

    pub fn record_with(&self, recorder: impl Fn(&[u8]) + Send + Sync + 'static) {
        // The program of a live copy has drawn already, and may be waiting for a key.
        if !self.first.drawing.is_empty() {
            recorder(&[]);
        }
        self.recorder.get_or_init(|| Box::new(recorder));
    }

    /// Readies the screen for its program. Returns its size, and the program's input.
    pub(super) fn open(self: &Arc<Self>) -> io::Result<(TerminalSize, mpsc::Receiver<Input>)> {
        let (keys, input) = mpsc::channel(KEYS_IN_FLIGHT);
        let mut local = lock(&self.local);
        let size = local
            .as_ref()
            .map_or(self.first.size, |local| keyboard::size(&*local.terminal));
        let mut picture = blank_picture(size);
        picture.process(&self.first.drawing);
        *lock(&self.open) = Some(Open {
            picture,
            keys,
            was_last_key_ctrl_c: false,
        });
        if let Some(local) = &mut *local {
            let screen = self.clone();
            let handle = move |typed| screen.handle_local(typed);
            local.keyboard = Some(Keyboard::attach(local.terminal.clone(), handle)?);
        }
        let _ = self.viewers.send(Drawing::Output(Bytes::new()));
        Ok((size, input))
    }

    fn handle_local(&self, typed: Typed) {
        match typed {
            Typed::Input(input) => self.send(input),
            Typed::Leave => self.detacher.iter().for_each(|detacher| detacher.request()),
            Typed::Escape | Typed::Closed => self.escape.notify_one(),
        }
    }

    /// Resolves when the user has pressed the escape keys, or their terminal has closed.
    pub(super) async fn escaped(&self) {
        self.escape.notified().await;
    }

    /// Passes keys or a new size to the program.
    pub fn send(&self, input: Input) {
        let Some(open) = &mut *lock(&self.open) else {
            return;
        };
        match &input {
            Input::Data(keys) => open.was_last_key_ctrl_c = keys.ends_with(&[CTRL_C]),
            Input::Resize(size) => {
                let [rows, columns] = within_limits(*size);
                open.picture.screen_mut().set_size(rows, columns);
            }
            Input::End => return,
        }
        // If the program is not reading, keys are dropped instead of waiting, so that the keys for
        // FTL always work.
        let _ = open.keys.try_send(input);
    }

    pub(super) fn draw(&self, output: &[u8]) {
        let output = Bytes::from(lock(&self.filter).allowed(output));
        let local = lock(&self.local);
        let has_terminal = local.is_some() || self.viewers.receiver_count() > 0;
        local.iter().for_each(|local| local.terminal.draw(&output));
        drop(local);
        self.recorder
            .get()
            .into_iter()
            .for_each(|record| record(&output));
        let Some(open) = &mut *lock(&self.open) else {
            return;
        };
        let began = Instant::now();
        let steps = output
            .chunks(PICTURE_STEP_BYTES)
            .take_while(|_| began.elapsed() < PICTURE_PATIENCE);
        let paint = || steps.for_each(|step| open.picture.process(step));
        // The program chose these bytes, and a wrong picture is no reason to end its turn.
        if catch_unwind(AssertUnwindSafe(paint)).is_err() {
            let (rows, columns) = open.picture.screen().size();
            open.picture = blank_picture(TerminalSize { rows, columns });
        }
        let answers = std::mem::take(&mut open.picture.callbacks_mut().answers);
        if !has_terminal && !answers.is_empty() {
            let _ = open.keys.try_send(Input::Data(answers.into()));
        }
        let _ = self.viewers.send(Drawing::Output(output));
    }

    /// Returns what redraws the whole screen, if the program is running, and all that it draws next.
    pub fn join(&self) -> (Option<Bytes>, broadcast::Receiver<Drawing>) {
        let open = lock(&self.open);
        let redraw = open.as_ref().map(|open| open.snapshot().drawing);
        (redraw, self.viewers.subscribe())
    }

    /// Returns what the screen shows, if the program is running.
    pub fn picture(&self) -> Option<Picture> {
        lock(&self.open).as_ref().map(Open::snapshot)
    }

    /// Stops using the terminal that FTL was started on, and restores it.
    pub fn leave_local(&self) {
        let local = lock(&self.local).take();
        if let Some(Local {
            terminal,
            keyboard: Some(keyboard),
        }) = local
        {
            drop(keyboard);
            terminal.draw(MAKE_ROOM);
        }
    }

    /// Gives the terminal back once the program has ended. Returns whether the last key that the
    /// program got was Ctrl-C.
    pub(super) fn close(&self) -> bool {
        let keyboard = lock(&self.local)
            .as_mut()
            .and_then(|local| local.keyboard.take());
        drop(keyboard);
        let open = lock(&self.open).take();
        let _ = self.viewers.send(Drawing::Closed);
        open.is_some_and(|open| open.was_last_key_ctrl_c)
    }
}

impl Open {
    fn snapshot(&self) -> Picture {
        let screen = self.picture.screen();
        let switch = if screen.alternate_screen() {
            "\x1b[?1049h"
        } else {
            ""
        };
        let (rows, columns) = screen.size();
        Picture {
            size: TerminalSize { rows, columns },
            drawing: [switch.as_bytes(), &screen.state_formatted()]
                .concat()
                .into(),
        }
    }
}

fn within_limits(size: TerminalSize) -> [u16; 2] {
    let [least, most] = SIZES;
    [size.rows, size.columns].map(|length| length.clamp(least, most))
}

fn blank_picture(size: TerminalSize) -> vt100::Parser<Queries> {
    let [rows, columns] = within_limits(size);
    vt100::Parser::new_with_callbacks(rows, columns, 0, Queries::default())
}
