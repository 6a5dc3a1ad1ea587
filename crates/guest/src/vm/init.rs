//! The first process of a virtual machine: prepares it, and follows the host's orders.
//!
//! If the host or the guest goes away, it ends every program, writes their files to the disks, and
//! ends the machine.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::system::{RebootCommand, reboot, sethostname};

use super::devices::DiskNames;
use super::mounts::{self, CGROUPS, MountedDisks};
use super::{CHANNEL_PORT, CONTROL_PORT, Layout, Order, devices, identity, serve};
use crate::pod::{Done, namespace, wire};

/// The cgroup of the guest and all its programs.
const CGROUP: &str = "sandbox";
const CPU_PERIOD: Duration = Duration::from_millis(100);
/// How long the programs may take to freeze or to end.
const STOP_PATIENCE: Duration = Duration::from_secs(20);
const LOOK_INTERVAL: Duration = Duration::from_millis(1);
const MAX_OPEN_FILES: u64 = 1 << 20;
const KERNEL_SETTINGS: [(&str, &str); 5] = [
    // Files go to the disks within a second, so that a killed machine loses little.
    ("vm/dirty_expire_centisecs", "50"),
    ("vm/dirty_writeback_centisecs", "50"),
    ("vm/dirty_bytes", "67108864"),
    ("vm/dirty_background_bytes", "16777216"),
    // As under Docker, a server may listen on port 80.
    ("net/ipv4/ip_unprivileged_port_start", "0"),
];

struct Init {
    control: File,
    /// The connection to the guest.
    link: UnixStream,
    /// None once a task has started.
    disk_names: Option<DiskNames>,
    disks: MountedDisks,
    /// The first failure to write to the disks. The kernel reports each only once.
    write_failure: Option<String>,
}

pub fn main() -> io::Result<()> {
    crate::require_process_1()?;
    let ended = Init::boot().and_then(|mut init| {
        let _ = init.follow_orders();
        init.end()
    });
    if let Err(error) = ended {
        writeln!(io::stderr(), "ftl guest: {error}")?;
        rustix::termios::tcdrain(io::stderr())?;
    }
    // The host has told its hypervisor to exit instead of starting again.
    Ok(reboot(RebootCommand::Restart)?)
}

impl Init {
    fn boot() -> io::Result<Self> {
        mounts::mount_kernel_folders()?;
        devices::load_drivers()?;
        for (name, value) in KERNEL_SETTINGS {
            fs::write(Path::new("/proc/sys").join(name), value)?;
        }
        let most = Some(MAX_OPEN_FILES);
        let open_files = Rlimit {
            current: most,
            maximum: most,
        };
        setrlimit(Resource::Nofile, open_files)?;
        // The kernel's default depends on the memory. The guest sets the task's own limit.
        let unlimited = Rlimit {
            current: None,
            maximum: None,
        };
        setrlimit(Resource::Nproc, unlimited)?;
        sethostname(b"ftl")?;
        namespace::raise_loopback()?;
        let disk_names = DiskNames::find()?;
        let channel = devices::open_port(CHANNEL_PORT)?;
        let control = devices::open_port(CONTROL_PORT)?;
        mounts::enter_image(&disk_names)?;

        let (mut link, guests_link) = UnixStream::pair()?;
        let Some(guest) = fork_in_new_namespace()? else {
            drop((control, link));
            let served = crate::exit_code(serve::main(channel, guests_link));
            std::process::exit(i32::from(served != std::process::ExitCode::SUCCESS));
        };
        drop((channel, guests_link));
        fs::create_dir(Path::new(CGROUPS).join(CGROUP))?;
        write_to_cgroup("../cgroup.subtree_control", "+cpu")?;
        write_to_cgroup("cgroup.procs", &guest.to_string())?;
        wire::read::<()>(&mut link)?;
        Ok(Self {
            control,
            link,
            disk_names: Some(disk_names),
            disks: MountedDisks::default(),
            write_failure: None,
        })
    }

    /// Returns only with an error, once the host or the guest has gone.
    fn follow_orders(&mut self) -> io::Result<()> {
        let mut done: Done = Ok(());
        loop {
            wire::write(&mut self.control, &done)?;
            let mut polled = [
                PollFd::new(&self.control, PollFlags::IN),
                PollFd::new(&self.link, PollFlags::IN),
            ];
            retry_on_intr(|| poll(&mut polled, None))?;
            if !polled[1].revents().is_empty() {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            let order = wire::read(&mut self.control)?;
            done = self.follow(order).map_err(|error| error.to_string());
        }
    }

    fn follow(&mut self, order: Order) -> io::Result<()> {
        match order {
            Order::Renew(seed) => identity::renew(seed),
            Order::SetClock(now) => identity::set_clock(now),
            Order::Start(layout) => self.start(&layout),
            Order::OpenChannel(..) | Order::StopCommands => wire::write(&mut self.link, &order),
            Order::Freeze => {
                write_to_cgroup("cgroup.freeze", "1")?;
                wait_for_cgroup("frozen 1")?;
                self.flush()
            }
            Order::Thaw => write_to_cgroup("cgroup.freeze", "0"),
            Order::Flush => self.flush(),
            Order::End => self.end(),
        }
    }

    fn start(&mut self, layout: &Layout) -> io::Result<()> {
        let names = self.disk_names.take().ok_or(io::ErrorKind::AlreadyExists)?;
        self.disks = MountedDisks::mount(&names, layout)?;
        let Some(time) = layout.cpu_time else {
            return Ok(());
        };
        let allowed = time.mul_f64(CPU_PERIOD.as_secs_f64());
        let limit = format!("{} {}", allowed.as_micros(), CPU_PERIOD.as_micros());
        write_to_cgroup("cpu.max", &limit)
    }

    fn flush(&mut self) -> io::Result<()> {
        if let Err(error) = self.disks.flush() {
            self.write_failure.get_or_insert(error.to_string());
        }
        let failure = self.write_failure.clone();
        failure.map_or(Ok(()), |text| Err(io::Error::other(text)))
    }

    fn end(&mut self) -> io::Result<()> {
        let killed = write_to_cgroup("cgroup.kill", "1");
        let emptied = killed.and_then(|()| wait_for_cgroup("populated 0"));
        self.flush().and(emptied)
    }
}

/// Returns the child's id, or None in the child, which is process 1 of a namespace of its own.
fn fork_in_new_namespace() -> io::Result<Option<i32>> {
    // SAFETY: neither call takes a pointer, and this process has one thread.
    let child = unsafe {
        match libc::unshare(libc::CLONE_NEWPID) {
            0 => libc::fork(),
            failed => failed,
        }
    };
    if child < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok((child > 0).then_some(child))
}

fn write_to_cgroup(file: &str, value: &str) -> io::Result<()> {
    fs::write(Path::new(CGROUPS).join(CGROUP).join(file), value)
}

fn wait_for_cgroup(state: &str) -> io::Result<()> {
    let events = Path::new(CGROUPS).join(CGROUP).join("cgroup.events");
    let began = Instant::now();
    while !fs::read_to_string(&events)?.contains(state) {
        if began.elapsed() > STOP_PATIENCE {
            return Err(io::Error::other("a program does not stop"));
        }
        std::thread::sleep(LOOK_INTERVAL);
    }
    Ok(())
}
