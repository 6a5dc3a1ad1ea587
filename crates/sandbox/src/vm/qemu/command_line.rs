//! Builds QEMU's command line. A machine has memory, processors, a console, two ports and four disks,
//! and no other device. A saved machine must be resumed with the same ones, in the same order.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use ftl_core::domain::vm::Accelerator;
use ftl_guest::vm::{CHANNEL_PORT, CONTROL_PORT, Disk, INIT};

use super::jail::{Access, Jail};
use super::{Result, TaskFiles};
use crate::Usage;
use crate::vm::hardware::{Hardware, KVM_DEVICE};

/// The names of the machine's sockets.
pub const MONITOR: &str = "monitor";
pub const CONSOLE: &str = "console";
pub const CONTROL: &str = "control";
pub const CHANNEL: &str = "channel";

const IS_X86: bool = cfg!(target_arch = "x86_64");
const OWN_SANDBOX: &str = "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny";
/// A panic or a restart ends QEMU. The kernel needs no buffers for devices with short addresses.
const KERNEL_OPTIONS: &str = "quiet panic=-1 reboot=t swiotlb=noforce cgroup_disable=memory";
/// The size that the kernel sees for each of a task's disks, since it looks only at boot. The real
/// ones are smaller, and it never reads past their ends.
const STAND_IN: &str = "driver=null-co,size=1T,read-zeroes=on";
const SECTOR_BYTES: u64 = 512;

/// A command line that is still being put together.
pub struct CommandLine<'a> {
    hardware: &'a Hardware,
    jail: Jail,
    arguments: Vec<OsString>,
}

impl<'a> CommandLine<'a> {
    pub fn new(hardware: &'a Hardware, private: &[PathBuf]) -> Result<Self> {
        let mut line = Self {
            hardware,
            jail: Jail::new(&hardware.qemu, private)?,
            arguments: ["-nodefaults", "-no-user-config", "-no-reboot"]
                .map(OsString::from)
                .into(),
        };
        // The kernel does not set up the old timer there, and a stray tick would crash it.
        let machine = if IS_X86 {
            "microvm,pit=off,pic=off"
        } else {
            "virt,gic-version=max"
        };
        line.option("-machine", format!("{machine},memory-backend=memory"));
        let (accelerator, processor) = match hardware.accelerator {
            Accelerator::Tcg => ("tcg", "max"),
            Accelerator::Hvf => ("hvf", "host"),
            Accelerator::Kvm | Accelerator::Auto => {
                line.jail
                    .show(KVM_DEVICE.as_ref(), KVM_DEVICE, Access::Device);
                // The agent gets no hypervisor of its own, whose state could not be saved.
                (
                    "kvm",
                    if IS_X86 {
                        "host,vmx=off,svm=off"
                    } else {
                        "host"
                    },
                )
            }
        };
        line.option("-accel", accelerator);
        line.option("-cpu", processor);
        line.option("-smp", hardware.processors.to_string());
        line.option("-m", hardware.memory_mib.to_string());
        line.option("-nic", "none");
        line.option("-display", "none");
        if cfg!(target_os = "linux") {
            line.option("-sandbox", OWN_SANDBOX);
        }
        let kernel = line.jail.show(&hardware.kernel, "/kernel", Access::Read);
        line.option("-kernel", kernel);
        line.option("-global", "virtio-mmio.force-legacy=false");
        line.option("-serial", format!("chardev:{CONSOLE}"));
        line.option("-mon", format!("{MONITOR},mode=control"));
        line.option("-device", "virtio-serial-device,max_ports=3");
        for (name, number) in [(CONTROL, CONTROL_PORT), (CHANNEL, CHANNEL_PORT)] {
            line.option(
                "-device",
                format!("virtserialport,chardev={name},nr={number}"),
            );
        }
        let root = line
            .jail
            .show(&hardware.root, "/root.squashfs", Access::Read);
        line.add_disk(Disk::Root, "driver=raw,readonly=on", Some(&root));
        Ok(line)
    }

    /// Makes the machine boot, with stand-ins for a task's disks.
    pub fn add_boot(&mut self, initramfs: &Path) {
        let initramfs = self.jail.show(initramfs, "/initramfs", Access::Read);
        self.option("-initrd", initramfs);
        let console = if IS_X86 { "ttyS0" } else { "ttyAMA0" };
        let clock = self
            .hardware
            .is_emulated()
            .then(emulated_clock)
            .unwrap_or_default();
        let early = if IS_X86 {
            "earlyprintk=ttyS0"
        } else {
            "earlycon"
        };
        self.option(
            "-append",
            format!("console={console} {early} {KERNEL_OPTIONS} {clock} -- {INIT}"),
        );
        self.add_disk(Disk::Layers, &format!("{STAND_IN},readonly=on"), None);
        self.add_disk(Disk::Workspace, STAND_IN, None);
        self.add_disk(Disk::Home, STAND_IN, None);
    }

    /// Makes the machine wait for a saved state, with a task's disks.
    pub fn add_task(&mut self, task: TaskFiles) -> io::Result<()> {
        self.option("-incoming", "defer");
        self.jail.pass(task.lock)?;
        let layers = task.disks.layers();
        fs::write(layers.join("all.vmdk"), joined(&task.disks.layer_sizes()))?;
        let layers = self
            .jail
            .show(&layers, "/layers", Access::Read)
            .join("all.vmdk");
        self.add_disk(Disk::Layers, "driver=vmdk,readonly=on", Some(&layers));

        // With a full disk, QEMU would otherwise pause the machine.
        let common = "driver=qcow2,discard=unmap,werror=report";
        let (options, access) = match task.usage {
            // Writes go to a scratch file, so reading works on a full disk, and changes nothing.
            Usage::Reading => (format!("{common},snapshot=on"), Access::Read),
            Usage::Disposable => (format!("{common},cache=unsafe"), Access::Write),
            Usage::Work | Usage::LiveCopy => (common.into(), Access::Write),
        };
        for (disk, file) in [
            (Disk::Workspace, task.disks.workspace()),
            (Disk::Home, task.disks.home()),
        ] {
            let file = self
                .jail
                .show(&file, &format!("/{}.qcow2", disk.serial()), access);
            self.add_disk(disk, &options, Some(&file));
        }
        Ok(())
    }

    pub fn add_socket(&mut self, name: &str, socket: UnixStream) -> io::Result<()> {
        let number = self.jail.pass(socket)?;
        self.option("-chardev", format!("socket,id={name},fd={number}"));
        Ok(())
    }

    pub fn finish(mut self, memory: &File) -> io::Result<Command> {
        let number = self.jail.pass(memory)?;
        let size = self.hardware.memory_mib;
        let backend = format!("id=memory,size={size}M,mem-path=/dev/fd/{number},share=on");
        self.option("-object", format!("memory-backend-file,{backend}"));
        let mut command = self.jail.finish()?;
        command.args(self.arguments);
        Ok(command)
    }

    fn add_disk(&mut self, disk: Disk, options: &str, file: Option<&Path>) {
        let name = disk.serial();
        let mut drive = OsString::from(format!("if=none,id={name},{options}"));
        if let Some(file) = file {
            drive.push(",file.locking=off,file.filename=");
            drive.push(escaped(file));
        }
        self.option("-drive", drive);
        self.option(
            "-device",
            format!("virtio-blk-device,drive={name},serial={name}"),
        );
    }

    fn option(&mut self, name: &str, value: impl Into<OsString>) {
        self.arguments.extend([name.into(), value.into()]);
    }
}

/// In an option's value, a comma is written twice.
fn escaped(path: &Path) -> OsString {
    let parts = Vec::from_iter(path.as_os_str().as_bytes().split(|&byte| byte == b','));
    OsString::from_vec(parts.join(&b",,"[..]))
}

/// Describes one disk that is the files 0, 1 and so on, of these sizes, one after another. A machine
/// can then have any number of layers with the same devices.
fn joined(sizes: &[u64]) -> String {
    let mut text =
        "version=1\nCID=0\nparentCID=ffffffff\ncreateType=\"monolithicFlat\"\n".to_owned();
    for (name, size) in sizes.iter().enumerate() {
        text += &format!("RW {} FLAT \"{name}\" 0\n", size / SECTOR_BYTES);
    }
    text
}

/// Returns the kernel's options for an emulated machine, whose processor counts time at the host's
/// rate. The kernel cannot measure that rate there, and would hang.
#[cfg(target_arch = "x86_64")]
fn emulated_clock() -> String {
    use std::time::{Duration, Instant};
    // SAFETY: every x86-64 processor has this instruction.
    let ticks = || unsafe { std::arch::x86_64::_rdtsc() };
    // The best of several readings, since this thread can be held up in the middle of one.
    let read_both = || {
        let readings = [(); 5].map(|()| (ticks(), Instant::now(), ticks()));
        let spread = |&(before, _, after): &(u64, Instant, u64)| after.wrapping_sub(before);
        let best = readings
            .into_iter()
            .min_by_key(spread)
            .unwrap_or(readings[0]);
        (best.0, best.1)
    };
    let (first_ticks, first_time) = read_both();
    std::thread::sleep(Duration::from_millis(20));
    let (last_ticks, last_time) = read_both();
    let milliseconds = (last_time - first_time).as_secs_f64() * 1000.0;
    let rate = last_ticks.wrapping_sub(first_ticks) as f64 / milliseconds;
    format!("tsc_early_khz={rate:.0} tsc=reliable no_timer_check")
}

#[cfg(not(target_arch = "x86_64"))]
fn emulated_clock() -> String {
    String::new()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comma_in_a_path_cannot_start_another_option() {
        assert_eq!(escaped("/a,readonly=off/b".as_ref()), "/a,,readonly=off/b");
    }
}
