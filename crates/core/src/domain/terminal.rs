//! The user's terminal, as a command in a sandbox may use it.

use std::io;

/// Connects a command in a sandbox to the user's keyboard and screen.
pub trait Terminal: Send + Sync {
    /// Returns the number of rows and of columns.
    fn size(&self) -> (u16, u16);

    /// Switches to raw mode, in which every key arrives on stdin as it is typed.
    fn enter_raw_mode(&self) -> io::Result<()>;

    /// Reads the keys that are waiting on stdin, and returns how many bytes they take. Returns None
    /// if a question from FTL read them first.
    fn take_keys(&self, buffer: &mut [u8]) -> Option<usize>;

    /// Shows the command's output.
    fn draw(&self, output: &[u8]);

    /// Leaves raw mode.
    fn leave_raw_mode(&self);
}
