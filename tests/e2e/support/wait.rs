//! Waits for something that a test can observe, so that no test depends on the machine's speed.

use std::time::{Duration, Instant};

/// Only a hung test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Calls `look` until it returns a value. `event` names what is awaited, for the failure message.
#[track_caller]
pub fn wait_for<T>(event: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {event}");
        std::thread::sleep(POLL_INTERVAL);
    }
}

#[track_caller]
pub fn wait_until(event: &str, mut has_happened: impl FnMut() -> bool) {
    wait_for(event, || has_happened().then_some(()));
}
