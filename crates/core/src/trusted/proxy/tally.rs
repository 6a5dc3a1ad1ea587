//! Counts the proxy's decisions for the debug log, which names no host.

use std::collections::BTreeMap;
use std::sync::Mutex;

use tracing::{Level, debug, enabled};

use super::lock;

/// Logs the first decision of each kind, and the totals when it is dropped. A line for every
/// decision would let the sandbox flood the log.
pub(super) struct Tally {
    decision: &'static str,
    counts: Mutex<BTreeMap<&'static str, u64>>,
}

impl Tally {
    pub fn new(decision: &'static str) -> Self {
        Self {
            decision,
            counts: Mutex::default(),
        }
    }

    pub fn add(&self, kind: &'static str) {
        if !enabled!(Level::DEBUG) {
            return;
        }
        let mut counts = lock(&self.counts);
        let count = counts.entry(kind).or_default();
        *count += 1;
        if *count == 1 {
            debug!(decision = self.decision, kind, "first proxy decision");
        }
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        for (&kind, &count) in lock(&self.counts).iter() {
            debug!(decision = self.decision, kind, count, "proxy total");
        }
    }
}
