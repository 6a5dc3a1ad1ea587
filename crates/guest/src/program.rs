//! The command line of the static guest: it acts as the guest, or runs one of the helper commands.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use rustix::fs::Mode;

use crate::{container, copy, helper_commands, pod, proxy_socket, unpack, vm};

/// Where cgroups v2 and v1 count how often a limit was reached: the limit, the file, and the key in
/// that file.
const COUNTERS: [(&str, &str, &str); 4] = [
    (helper_commands::MEMORY, "memory.events", "oom_kill "),
    (
        helper_commands::MEMORY,
        "memory/memory.oom_control",
        "oom_kill ",
    ),
    (helper_commands::PIDS, "pids.events", "max "),
    (helper_commands::PIDS, "pids/pids.events", "max "),
];

pub fn main() -> ExitCode {
    let mut arguments = std::env::args_os().skip(1);
    let first = arguments.next().unwrap_or_default();
    let paths: Vec<_> = arguments.map(PathBuf::from).collect();
    let result = match (first.to_str(), paths.as_slice()) {
        (Some(crate::ARGUMENT), []) => match container::confine() {
            Ok(()) => {
                proxy_socket::offer_proxy_port();
                return crate::main();
            }
            failed => failed,
        },
        (Some(helper_commands::FLATTEN), [manifest, stacks @ ..]) => flatten(manifest, stacks),
        (Some(helper_commands::UNPACK), []) => {
            rustix::process::umask(Mode::empty());
            unpack::unpack(io::stdin().lock(), Path::new("/"))
        }
        (Some(helper_commands::LIMITS), []) => print_limits_reached(),
        (Some(pod::SERVE), []) => pod::serve::main(),
        (Some(pod::LOAD), []) => pod::load::main(),
        (Some(pod::JOIN), [role]) => pod::join::hand_over(&role.to_string_lossy()),
        (Some(pod::INSTALL), [folder]) => pod::install::install(folder),
        (Some(pod::namespace::TRY), []) => pod::namespace::enter(),
        (Some(pod::socket_filter::TRY), []) => pod::socket_filter::try_out(),
        (Some(vm::INIT), []) => vm::init::main(),
        _ => Err(io::Error::other("only FTL runs this program")),
    };
    crate::exit_code(result)
}

fn flatten(manifest: &Path, stacks: &[PathBuf]) -> io::Result<()> {
    let stacks: Vec<_> = stacks.split(|word| word == helper_commands::AND).collect();
    let [[workspace, layers @ ..], [home, home_layers @ ..]] = stacks[..] else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    copy::flatten(home_layers, home)?;
    copy::write_manifest(&copy::flatten(layers, workspace)?, manifest)
}

fn print_limits_reached() -> io::Result<()> {
    for (limit, file, key) in COUNTERS {
        let text = fs::read_to_string(Path::new("/sys/fs/cgroup").join(file)).unwrap_or_default();
        let mut counts = text.lines().filter_map(|line| line.strip_prefix(key));
        if counts.any(|count| count != "0") {
            writeln!(io::stdout(), "{limit}")?;
        }
    }
    Ok(())
}
