//! The user's terminal, as a command in a sandbox may use it.

use std::io;

pub trait Terminal: Send + Sync {
    /// Rows and columns.
    fn size(&self) -> (u16, u16);

    /// From now until `release`, every key arrives on stdin as it is typed.
    fn seize(&self) -> io::Result<()>;

    /// Reads keys that are waiting on stdin. None if a question of FTL's took them first.
    fn take_keys(&self, buffer: &mut [u8]) -> Option<usize>;

    fn draw(&self, output: &[u8]);

    fn release(&self);
}
