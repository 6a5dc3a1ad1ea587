//! Keeps a machine from filling the host's disk, which its guest cannot see.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::Mutex;

use ftl_guest::protocol::{GuestLimits, Limit};
use ftl_guest::vm::Order;

use super::control::Control;
use super::disks::Disks;
use super::qemu::Machine;

const INTERVAL: Duration = Duration::from_millis(200);
/// How far the disks may grow beyond twice `limits.disk`. The guest enforces that limit itself,
/// but an agent can get around that.
const SLACK_BYTES: u64 = 1 << 30;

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
