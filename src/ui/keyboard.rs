//! Reads answers that are typed on a terminal.
//!
//! Keys are read in bursts: a burst is everything typed before a short pause. Only a burst that is
//! exactly one answer counts. So the `a` in a paste, in an arrow key's sequence or in a command
//! that was meant for another program approves nothing.

use std::io;
use std::time::Duration;

use rustix::stdio::stdin;
use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};

const CTRL_C: u8 = 3;
pub const CTRL_D: &str = "\u{4}";
const PAUSE_IN_TENTHS: u8 = 3;
/// The pause that ends a burst.
pub const PAUSE: Duration = Duration::from_millis(100 * PAUSE_IN_TENTHS as u64);
/// A burst is cut to this length, which is longer than any answer.
const MAX_BURST_BYTES: usize = 64;

/// The terminal, set up to read keys without echo. Dropping this restores its earlier modes.
pub struct Keyboard(Termios);

/// Whether FTL is a background job, which would be stopped if it read the terminal or set its
/// modes.
pub fn is_in_background() -> bool {
    termios::tcgetpgrp(stdin()).is_ok_and(|group| group != rustix::process::getpgrp())
}

impl Keyboard {
    /// Sets up the terminal, and drops the keys typed so far.
    pub fn open() -> io::Result<Self> {
        let before = termios::tcgetattr(stdin())?;
        let mut modes = before.clone();
        modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG;
        modes.special_codes[SpecialCodeIndex::VMIN] = 0;
        modes.special_codes[SpecialCodeIndex::VTIME] = PAUSE_IN_TENTHS;
        termios::tcsetattr(stdin(), OptionalActions::Flush, &modes)?;
        Ok(Self(before))
    }

    /// Returns what is typed before the next pause, which may be nothing. Ctrl-C gives an
    /// `Interrupted` error.
    pub fn read_burst(&self) -> io::Result<String> {
        let mut burst = Vec::new();
        let mut bytes = [0; 256];
        while let length @ 1.. =
            rustix::io::retry_on_intr(|| rustix::io::read(stdin(), &mut bytes))?
        {
            if bytes[..length].contains(&CTRL_C) {
                return Err(io::ErrorKind::Interrupted.into());
            }
            burst.extend(&bytes[..length]);
            burst.truncate(MAX_BURST_BYTES);
        }
        // A closed terminal also reads as a pause, so check that it is still there.
        termios::tcgetattr(stdin())?;
        Ok(String::from_utf8_lossy(&burst).trim().into())
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(stdin(), OptionalActions::Flush, &self.0);
    }
}
