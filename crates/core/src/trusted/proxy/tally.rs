//! Counts the proxy's decisions for the debug log, which names no host.

use std::collections::BTreeMap;
use std::sync::Mutex;

use tracing::{Level, debug, enabled};

use super::lock;

/// Logs its totals when it is dropped. A line for each decision would let the sandbox flood the log,
/// and would hold up the proxy whenever stderr is blocked.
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
        *lock(&self.counts).entry(kind).or_default() += 1;
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        for (&kind, &count) in lock(&self.counts).iter() {
            debug!(decision = self.decision, kind, count, "proxy total");
        }
    }
}
