//! Builds QEMU's command line. A machine has memory, processors, a console, two ports and its disks,
//! and no other device. A saved machine must be resumed with the same ones, in the same order.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use ftl_core::domain::vm::Accelerator;
use ftl_guest::vm::{CHANNEL_PORT, CONTROL_PORT, Disk, INIT};

use super::jail::{Access, Jail};
use super::{DISK_FORMAT, Result, TaskFiles};
use crate::Usage;
use crate::bubblewrap::cgroup::Cgroup;
use crate::vm::hardware::{Hardware, KVM_DEVICE};

/// The names of the machine's sockets.
pub const MONITOR: &str = "monitor";
pub const CONSOLE: &str = "console";
pub const CONTROL: &str = "control";
pub const CHANNEL: &str = "channel";

const IS_X86: bool = cfg!(target_arch = "x86_64");
const OWN_SANDBOX: &str = "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny";
/// A panic or a restart ends QEMU. Bounce buffers (swiotlb) and counting memory by cgroup are not
/// needed, and would cost memory and time.
const KERNEL_OPTIONS: &str = "quiet panic=-1 reboot=t swiotlb=noforce cgroup_disable=memory";
/// How many slots for virtio devices the machine has. Each has the interrupt line of its number.
const SLOTS: u32 = 24;
/// The lines of the console, the clock and the power button. They are on another controller, but under
/// KVM QEMU routes each line by its number alone.
const TAKEN_INTERRUPTS: [u32; 3] = [4, 8, 9];
const PAGE_BYTES: u64 = 4096;
const READ_ONLY: &str = "driver=raw,readonly=on";
/// The size that the kernel sees for each of a task's disks, since it looks only at boot. The real
/// ones are smaller, and it never reads past their ends.
const STAND_IN: &str = "driver=null-co,size=1T,read-zeroes=on";
/// The most that a machine which only reads may write to its scratch file, in replaying a journal.
const MAX_SCRATCH_BYTES: u64 = 512 << 20;

/// A command line that is still being put together.
pub struct CommandLine<'a> {
    hardware: &'a Hardware,
    jail: Jail,
    arguments: Vec<OsString>,
    /// How many virtio devices have been added.
    devices: usize,
}

impl<'a> CommandLine<'a> {
    pub fn new(hardware: &'a Hardware, private: &[PathBuf]) -> Result<Self> {
        let mut line = Self {
            hardware,
            devices: 0,
            jail: Jail::new(&hardware.qemu, private)?,
            arguments: ["-nodefaults", "-no-user-config", "-no-reboot"]
                .map(OsString::from)
                .into(),
        };
        // On microvm, the kernel does not set up the PIT timer, and a stray tick would crash it.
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
        line.add_device("virtio-serial-device,max_ports=3");
        for (name, number) in [(CONTROL, CONTROL_PORT), (CHANNEL, CHANNEL_PORT)] {
            line.option(
                "-device",
                format!("virtserialport,chardev={name},nr={number}"),
            );
        }
        let root = line
            .jail
            .show(&hardware.root, "/root.squashfs", Access::Read);
        line.add_disk(Disk::Root, READ_ONLY, Some(&root));
        Ok(line)
    }

    /// Makes the machine boot, with stand-ins for a task's disks.
    pub fn add_boot(&mut self, initramfs: &File) -> io::Result<()> {
        // QEMU 7.2 loads this file at the end of memory, over the firmware's tables in the last page,
        // unless its size is a whole number of pages.
        initramfs.set_len(initramfs.metadata()?.len().next_multiple_of(PAGE_BYTES))?;
        let number = self.jail.pass(initramfs)?;
        self.option("-initrd", format!("/dev/fd/{number}"));
        let console = if IS_X86 { "ttyS0" } else { "ttyAMA0" };
        // KVM tells the kernel the rate of the processor's clock itself.
        let is_told = self.hardware.accelerator == Accelerator::Kvm;
        let clock = (!is_told).then(clock_options).unwrap_or_default();
        let early = if IS_X86 {
            "earlyprintk=ttyS0"
        } else {
            "earlycon"
        };
        self.option(
            "-append",
            format!("console={console} {early} {KERNEL_OPTIONS} {clock} -- {INIT}"),
        );
        Disk::of_a_task().for_each(|disk| self.add_stand_in(disk));
        Ok(())
    }

    /// Makes the machine wait for a saved state, with a task's disks.
    pub fn add_task(&mut self, task: TaskFiles) -> io::Result<()> {
        self.option("-incoming", "defer");
        self.jail.pass(task.lock)?;
        // With a full disk, QEMU would otherwise pause the machine.
        let common = format!("driver={DISK_FORMAT},discard=unmap,werror=report");
        let (options, access) = match task.usage {
            // Writes go to a scratch file, so reading works on a full disk, and changes nothing.
            Usage::Reading => (format!("{common},snapshot=on"), Access::Read),
            Usage::Disposable => (format!("{common},cache=unsafe"), Access::Write),
            Usage::Work | Usage::LiveCopy => (common, Access::Write),
        };
        if task.usage == Usage::Reading {
            self.jail.limit_file_size(MAX_SCRATCH_BYTES);
        }
        for disk in Disk::of_a_task() {
            let file = task.disks.file(disk);
            let inside = format!("/{}", disk.serial());
            match disk {
                Disk::Layer(_) if !file.exists() => self.add_stand_in(disk),
                Disk::Layer(_) => {
                    let file = self.jail.show(&file, &inside, Access::Read);
                    self.add_disk(disk, READ_ONLY, Some(&file));
                }
                _ => {
                    let file = self.jail.show(&file, &inside, access);
                    self.add_disk(disk, &options, Some(&file));
                }
            }
        }
        Ok(())
    }

    pub fn add_socket(&mut self, name: &str, socket: UnixStream) -> io::Result<()> {
        let number = self.jail.pass(socket)?;
        self.option("-chardev", format!("socket,id={name},fd={number}"));
        Ok(())
    }

    pub fn finish(mut self, memory: &File) -> io::Result<(Command, Option<Cgroup>)> {
        let number = self.jail.pass(memory)?;
        let size = self.hardware.memory_mib;
        let backend = format!("id=memory,size={size}M,mem-path=/dev/fd/{number},share=on");
        self.option("-object", format!("memory-backend-file,{backend}"));
        let (mut command, cgroup) = self.jail.finish(self.hardware.memory_bytes())?;
        command.args(self.arguments);
        Ok((command, cgroup))
    }

    fn add_stand_in(&mut self, disk: Disk) {
        let read_only = if matches!(disk, Disk::Layer(_)) {
            "on"
        } else {
            "off"
        };
        self.add_disk(disk, &format!("{STAND_IN},readonly={read_only}"), None);
    }

    fn add_disk(&mut self, disk: Disk, options: &str, file: Option<&Path>) {
        let name = disk.serial();
        let mut drive = OsString::from(format!("if=none,id={name},{options}"));
        if let Some(file) = file {
            drive.push(",file.locking=off,file.filename=");
            drive.push(escaped(file));
        }
        self.option("-drive", drive);
        self.add_device(&format!("virtio-blk-device,drive={name},serial={name}"));
    }

    /// Adds a virtio device in the next free slot.
    fn add_device(&mut self, device: &str) {
        let mut slots = (1..SLOTS)
            .rev()
            .filter(|slot| !TAKEN_INTERRUPTS.contains(slot));
        let slot = slots.nth(self.devices).unwrap_or_default();
        self.devices += 1;
        self.option("-device", format!("{device},bus=virtio-mmio-bus.{slot}"));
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

/// Returns the options that tell the kernel at what rate the processor counts time, which is the
/// host's. The machine has no timer to measure that against, so the kernel would hang.
#[cfg(target_arch = "x86_64")]
fn clock_options() -> String {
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
fn clock_options() -> String {
    String::new()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_disk_and_the_ports_have_a_slot() {
        let devices = Disk::of_a_task().chain([Disk::Root]).count() + 1;
        assert!(devices <= (1..SLOTS).count() - TAKEN_INTERRUPTS.len());
    }

    #[test]
    fn a_comma_in_a_path_cannot_start_another_option() {
        assert_eq!(escaped("/a,readonly=off/b".as_ref()), "/a,,readonly=off/b");
    }
}
