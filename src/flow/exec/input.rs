//! Input for a command that has no terminal: text, or FTL's own stdin.

use std::io::Read;

use bytes::Bytes;
use tokio::sync::mpsc;

use ftl_guest::protocol::{CHUNK_BYTES, Input};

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
