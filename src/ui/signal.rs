//! Notices a signal, for code that has to tidy up before it ends.

use std::ffi::c_int;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::SigId;

use crate::signals::terminating;

/// Records whether a signal arrives, for as long as this value exists.
pub struct SignalFlag {
    handlers: Vec<SigId>,
    flag: Arc<AtomicBool>,
}

impl SignalFlag {
    pub fn new(signal: c_int) -> io::Result<Self> {
        Self::for_any([signal])
    }

    /// A flag for the signals that tell FTL to end, and not only to stop what it is doing.
    pub fn termination() -> io::Result<Self> {
        Self::for_any(terminating())
    }

    fn for_any(signals: impl IntoIterator<Item = c_int>) -> io::Result<Self> {
        let flag = Arc::new(AtomicBool::new(false));
        let register = |signal| signal_hook::flag::register(signal, flag.clone());
        let handlers = signals
            .into_iter()
            .map(register)
            .collect::<io::Result<_>>()?;
        Ok(Self { handlers, flag })
    }

    pub fn was_received(&self) -> bool {
        self.flag.load(Ordering::SeqCst)
    }
}

impl Drop for SignalFlag {
    fn drop(&mut self) {
        for &handler in &self.handlers {
            signal_hook::low_level::unregister(handler);
        }
    }
}
