//! Spaces the calls to a guardrail, so that a large patch stays within the account's quota.
//!
//! Retries alone are not enough: the SDK stops retrying once about a hundred calls were throttled.

use std::time::Duration;

/// The smallest quota of any region, in text units a second.
pub const SMALLEST_QUOTA: u32 = 25;
/// Bedrock counts each started 1,000 characters as a unit. Counting bytes errs on the safe side.
const UNIT_BYTES: usize = 1000;
/// How many units go out without a pause, so that an ordinary patch never waits. The SDK's retries
/// can absorb this many.
const UNPACED_UNITS: usize = 250;

/// Counts what one check has sent, and says how long to wait before each call.
#[derive(Default)]
pub struct Pace {
    sent_units: usize,
}

impl Pace {
    /// Counts a call of `bytes`, and returns the time in which the quota earns its units.
    pub fn pause_before(&mut self, bytes: usize, units_per_second: u32) -> Duration {
        let units = bytes.div_ceil(UNIT_BYTES);
        self.sent_units += units;
        if self.sent_units <= UNPACED_UNITS {
            return Duration::ZERO;
        }
        Duration::from_secs(units as u64) / units_per_second
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pauses(quota: u32, sizes: &[usize]) -> Vec<u128> {
        let mut pace = Pace::default();
        let pauses = sizes.iter().map(|&bytes| pace.pause_before(bytes, quota));
        pauses.map(|pause| pause.as_millis()).collect()
    }

    #[test]
    fn an_ordinary_patch_never_waits_and_a_large_one_keeps_to_the_quota() {
        let large = pauses(SMALLEST_QUOTA, &[24_000; 180]);
        assert_eq!(large[..10], [0; 10]);
        assert_eq!(large[10..], [960; 170]);
        assert_eq!(pauses(200, &[24_000; 11])[10], 120);
    }

    #[test]
    fn a_started_unit_counts_as_a_whole_one() {
        assert_eq!(
            pauses(SMALLEST_QUOTA, &[250_000, 1, 1000, 1001]),
            [0, 40, 40, 80]
        );
    }
}
