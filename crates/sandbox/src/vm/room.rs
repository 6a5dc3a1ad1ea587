//! Keeps machines from filling the host's disk or memory, which their guests cannot see.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::Mutex;

use ftl_guest::protocol::{GuestLimits, Limit};
use ftl_guest::vm::Order;

use super::Result;
use super::control::Control;
use super::disks::Disks;
use super::qemu::Machine;
use crate::unavailable;

const INTERVAL: Duration = Duration::from_millis(200);
/// How far the disks may grow beyond twice `limits.disk`. The guest enforces that limit itself,
/// but an agent can get around that.
const SLACK_BYTES: u64 = 1 << 30;
/// About how much memory the hypervisor of one machine needs for itself.
const HYPERVISOR_BYTES: u64 = 128 << 20;

/// Fails unless `count` copies of a machine that has used `memory` bytes leave the host enough room.
/// Otherwise the original would be what is stopped or killed.
pub fn require_for_copies(disks: &Disks, memory: u64, count: u64) -> Result<()> {
    let (free, size) = disks.space();
    let spare_disk = free.saturating_sub(GuestLimits::space_to_keep(u64::MAX, size));
    let meminfo = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let on_disk = memory + count * disks.bytes_used();
    require(
        "FTL's disk",
        on_disk,
        spare_disk,
        "make room with `ftl gc`, or make fewer copies",
    )?;
    let in_memory = count * (memory + HYPERVISOR_BYTES);
    let spare = spare_memory(&meminfo).unwrap_or(u64::MAX);
    let fix = "start the task with a lower `limits.memory`, or make fewer copies";
    require("this computer's memory", in_memory, spare, fix)
}

fn require(place: &str, needed: u64, spare: u64, fix: &str) -> Result<()> {
    if needed <= spare {
        return Ok(());
    }
    let [needed, spare] = [needed, spare].map(|bytes| bytes >> 20);
    let problem = format!("that needs {needed} MB of {place}, which can spare {spare} MB");
    Err(unavailable(problem, fix))
}

/// Returns nine tenths of what Linux says is available.
fn spare_memory(meminfo: &str) -> Option<u64> {
    let line = meminfo
        .lines()
        .find_map(|line| line.strip_prefix("MemAvailable:"))?;
    let kilobytes: u64 = line.split_whitespace().next()?.parse().ok()?;
    Some(kilobytes * 1024 / 10 * 9)
}

/// What is needed to watch one machine's disks, and to stop it.
pub struct Watcher {
    pub disks: Disks,
    pub disk_limit: u64,
    pub control: Arc<Mutex<Control>>,
    pub machine: Arc<Mutex<Machine>>,
    /// The limit at which this has stopped the machine's programs.
    pub reached: Arc<OnceLock<Limit>>,
}

impl Watcher {
    /// Ends the programs once the host's disk is nearly full, and the machine if it writes on.
    pub async fn watch(self) {
        let (free, size) = self.disks.space();
        let to_keep = GuestLimits::space_to_keep(free, size);
        let max_used = self.disks.bytes_used() + 2 * self.disk_limit + SLACK_BYTES;
        // Init may never answer, so this does not hold up the other check.
        let ask_to_stop = async {
            loop {
                tokio::time::sleep(INTERVAL).await;
                if self.disks.space().0 < to_keep {
                    self.reached.get_or_init(|| Limit::FreeSpace);
                    let _ = self.control.lock().await.give(Order::StopCommands).await;
                }
            }
        };
        let await_excess = async {
            let mut used_with_room = self.disks.bytes_used();
            loop {
                tokio::time::sleep(INTERVAL).await;
                let used = self.disks.bytes_used();
                if used > max_used {
                    return Limit::Disk;
                } else if self.disks.space().0 >= to_keep {
                    used_with_room = used;
                } else if used > used_with_room + to_keep / 2 {
                    return Limit::FreeSpace;
                }
            }
        };
        let limit = tokio::select! { limit = await_excess => limit, never = ask_to_stop => never };
        self.reached.get_or_init(|| limit);
        self.machine.lock().await.kill();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_may_take_most_of_the_available_memory_and_no_more() {
        let meminfo = "MemTotal: 9999999 kB\nMemAvailable:    1024000 kB\n";
        let spare = spare_memory(meminfo).unwrap();
        assert!(require("memory", 900 << 20, spare, "").is_ok());
        let refusal = require("memory", 901 << 20, spare, "").unwrap_err();
        assert_eq!(
            refusal.to_string(),
            "that needs 901 MB of memory, which can spare 900 MB"
        );
    }
}
