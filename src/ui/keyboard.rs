//! Answers typed on a terminal. Only a key or a word with silence after it counts: the `a` in a
//! paste, an arrow key or a command that was meant for another program must not approve anything.

use std::io;
use std::time::Duration;

use rustix::stdio::stdin;
use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};

const CTRL_C: u8 = 3;
pub const CTRL_D: &str = "\u{4}";
const SILENCE_IN_TENTHS: u8 = 3;
pub const SILENCE: Duration = Duration::from_millis(100 * SILENCE_IN_TENTHS as u64);
/// Longer than any answer.
const MAX_BURST_BYTES: usize = 64;

/// Holds the terminal's modes as they were, and puts them back.
pub struct Keyboard(Termios);

/// The terminal stops a background job that touches it.
pub fn is_in_background() -> bool {
    termios::tcgetpgrp(stdin()).is_ok_and(|group| group != rustix::process::getpgrp())
}

impl Keyboard {
    /// Drops the keys typed so far.
    pub fn take() -> io::Result<Self> {
        let before = termios::tcgetattr(stdin())?;
        let mut modes = before.clone();
        modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG;
        modes.special_codes[SpecialCodeIndex::VMIN] = 0;
        modes.special_codes[SpecialCodeIndex::VTIME] = SILENCE_IN_TENTHS;
        termios::tcsetattr(stdin(), OptionalActions::Flush, &modes)?;
        Ok(Self(before))
    }

    /// What is typed before the next silence, which may be nothing. Ctrl-C is `Interrupted`.
    pub fn burst(&self) -> io::Result<String> {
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
        // A terminal that has been closed reads as silent too.
        termios::tcgetattr(stdin())?;
        Ok(String::from_utf8_lossy(&burst).trim().into())
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(stdin(), OptionalActions::Flush, &self.0);
    }
}
