//! The command line of the static guest: it acts as the guest, or runs one of the helper commands.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use rustix::fs::{CWD, FileType, Mode, mknodat};

use crate::{copy, filter, helper_commands};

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
        (Some(crate::ARGUMENT), []) => match filter_system_calls() {
            Ok(()) => return crate::main(),
            failed => failed,
        },
        (Some(helper_commands::FLATTEN), [manifest, stacks @ ..]) => flatten(manifest, stacks),
        (Some(helper_commands::WHITEOUTS), [list]) => make_whiteouts(list),
        (Some(helper_commands::LIMITS), []) => print_limits_reached(),
        _ => Err(io::Error::other("only FTL runs this program")),
    };
    if let Err(error) = result {
        let _ = writeln!(io::stderr(), "ftl guest: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

/// Adds FTL's system call filter to the engine's own, which in an older engine lets vsock and
/// io_uring through.
fn filter_system_calls() -> io::Result<()> {
    let bytes = filter::compile().map_err(io::Error::other)?;
    let instruction = |&[c0, c1, jt, jf, k0, k1, k2, k3]: &[u8; 8]| seccompiler::sock_filter {
        code: u16::from_ne_bytes([c0, c1]),
        jt,
        jf,
        k: u32::from_ne_bytes([k0, k1, k2, k3]),
    };
    let program: Vec<_> = bytes.as_chunks().0.iter().map(instruction).collect();
    seccompiler::apply_filter(&program).map_err(io::Error::other)
}

fn flatten(manifest: &Path, stacks: &[PathBuf]) -> io::Result<()> {
    let stacks: Vec<_> = stacks.split(|word| word == helper_commands::AND).collect();
    let [[workspace, layers @ ..], [home, home_layers @ ..]] = stacks[..] else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    copy::flatten(home_layers, home)?;
    copy::write_manifest(&copy::flatten(layers, workspace)?, manifest)
}

fn make_whiteouts(list: &Path) -> io::Result<()> {
    let list = fs::read(list)?;
    let paths = list.split(|&byte| byte == 0);
    for path in paths.filter(|path| !path.is_empty()) {
        let path = OsStr::from_bytes(path);
        match mknodat(CWD, path, FileType::CharacterDevice, Mode::empty(), 0) {
            Ok(()) | Err(rustix::io::Errno::EXIST) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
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
