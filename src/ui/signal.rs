//! Notices a signal, for code that has to tidy up before it ends.

use std::ffi::c_int;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::SigId;

/// Records whether a signal arrives, for as long as this value exists.
pub struct SignalFlag {
    handler: SigId,
    flag: Arc<AtomicBool>,
}

impl SignalFlag {
    pub fn new(signal: c_int) -> io::Result<Self> {
        let flag = Arc::new(AtomicBool::new(false));
        let handler = signal_hook::flag::register(signal, flag.clone())?;
        Ok(Self { handler, flag })
    }

    pub fn was_received(&self) -> bool {
        self.flag.load(Ordering::SeqCst)
    }
}

impl Drop for SignalFlag {
    fn drop(&mut self) {
        signal_hook::low_level::unregister(self.handler);
    }
}
