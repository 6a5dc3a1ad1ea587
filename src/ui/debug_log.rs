//! The diagnostic log on stderr, which `FTL_LOG=debug` turns on.
//!
//! Nothing is masked here, so an event may hold only what cannot be a secret: FTL's own words,
//! numbers, and text that has been masked. Only a failure's masked cause may name a host or a path.

use std::io::{self, Write};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt;
use tracing_subscriber::layer::SubscriberExt;

use super::{To, escape};

/// The prefix of FTL's crate names. Only their events are logged, because a dependency's could hold
/// a request's headers.
const OWN_CRATES: &str = "ftl";

pub fn start() {
    let lines = fmt::layer()
        .with_timer(fmt::time::uptime())
        .with_writer(|| EscapedLines);
    let subscriber = tracing_subscriber::registry()
        .with(lines)
        .with(Targets::new().with_target(OWN_CRATES, Level::DEBUG));
    // This fails only if the log has been started already.
    let _ = tracing::subscriber::set_global_default(subscriber);
}

/// Writes each event to stderr as one escaped line. It relies on getting a whole event in each
/// write.
struct EscapedLines;

impl Write for EscapedLines {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        To::Stderr.write(escape::line(String::from_utf8_lossy(event).trim()) + "\n");
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
