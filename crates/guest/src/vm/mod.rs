//! The guest in a virtual machine, and the messages that only such a machine exchanges with the host.
//!
//! The machine's first process is its *init*. It runs as root, mounts the disks, and follows the
//! host's [`Order`]s on the control port. It starts the usual guest as the agent's user, with the
//! channel on a second port. Both are idle when the host saves the machine for later tasks.

#[cfg(target_os = "linux")]
mod devices;
#[cfg(target_os = "linux")]
mod identity;
#[cfg(target_os = "linux")]
pub(crate) mod init;
#[cfg(target_os = "linux")]
mod mounts;
#[cfg(target_os = "linux")]
mod port;
#[cfg(target_os = "linux")]
mod serve;

use std::io;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufRead, AsyncReadExt};

use crate::protocol::GuestLimits;

/// The argument that runs the guest's program as a machine's init.
pub const INIT: &str = "--vm-init";
/// The folder of the initial file system whose kernel modules init loads, in the order of their names.
pub const MODULES: &str = "modules";
/// The numbers of the two virtio ports.
pub const CONTROL_PORT: u32 = 1;
pub const CHANNEL_PORT: u32 = 2;

/// How many disks a machine has for the layers of a workspace, and of a home.
pub const WORKSPACE_LAYERS: usize = 12;
pub const HOME_LAYERS: usize = 4;

/// A disk of the machine.
#[derive(Clone, Copy)]
pub enum Disk {
    /// The image's files, as a squashfs.
    Root,
    /// One layer, as a squashfs. The workspace's come first, lowest first, and then the home's.
    Layer(usize),
    /// What the task has written in its workspace, as an ext4.
    Workspace,
    Home,
}

impl Disk {
    /// The disks that differ from task to task.
    pub fn of_a_task() -> impl Iterator<Item = Self> {
        let layers = (0..WORKSPACE_LAYERS + HOME_LAYERS).map(Self::Layer);
        layers.chain([Self::Workspace, Self::Home])
    }

    /// The serial number by which init tells it from the others.
    pub fn serial(self) -> String {
        match self {
            Self::Root => "root".into(),
            Self::Layer(number) => format!("layer{number}"),
            Self::Workspace => "workspace".into(),
            Self::Home => "home".into(),
        }
    }
}

/// What the host asks of init. Init sends a `Done` once it has booted, and one for each order.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Gives the machine random numbers and ids that no other copy of it has, from this seed.
    Renew([u8; 32]),
    /// Sets the time since 1970.
    SetClock(Duration),
    /// Mounts a task's disks. A machine accepts this only once.
    Start(Layout),
    /// Makes the guest leave its channel and begin a new one. Each side first sends the marker, and
    /// skips what comes before the other's, which is the rest of the old channel.
    OpenChannel(Marker, GuestLimits),
    /// Holds the guest and all its programs still, and writes their files to the disks.
    Freeze,
    Thaw,
    /// Writes all files to the disks. It fails if any write has failed since the start.
    Flush,
    /// Ends every program but the guest.
    StopCommands,
    /// Ends the guest too, and writes all files to the disks.
    End,
}

/// Random bytes that mark the start of a channel.
pub type Marker = [u8; 16];

/// How a task's files are to be mounted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layout {
    /// How many layers the workspace has, and how many the home has.
    pub layers: usize,
    pub home_layers: usize,
    /// Whether the task works on a full copy instead of an overlay.
    pub is_copy: bool,
    /// A second path at which the workspace is shown.
    pub host_path: Option<Bytes>,
    /// The processor time that the programs may use in each second.
    pub cpu_time: Option<Duration>,
}

/// Reads up to the end of `marker`, and not a byte more.
pub async fn skip_past(marker: Marker, input: &mut (impl AsyncBufRead + Unpin)) -> io::Result<()> {
    let mut last = Marker::default();
    input.read_exact(&mut last).await?;
    while last != marker {
        last.rotate_left(1);
        last[last.len() - 1] = input.read_u8().await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn what_an_old_channel_left_is_skipped_even_if_it_starts_like_the_marker() {
        let marker = *b"aaaaaaaaaaaaaaab";
        for left in 0..40 {
            let wire = [&b"a".repeat(left)[..], &marker, b"new"].concat();
            let mut rest = wire.as_slice();
            skip_past(marker, &mut rest).await.unwrap();
            assert_eq!(rest, b"new");
        }
        assert!(skip_past(marker, &mut [0; 99].as_slice()).await.is_err());
    }
}
