//! Works out which limits the guest enforces, and describes a limit that was reached.

use ftl_core::domain::choice::Limits;
use ftl_core::domain::limits::Size;
use ftl_guest::protocol::{GuestLimits, Limit};

/// From this version on, Linux counts processes for each user namespace.
const PER_NAMESPACE_COUNT_SINCE: [u32; 2] = [5, 14];

/// The memory limit on this machine. The setting may depend on how much memory the machine has.
pub fn memory(limits: &Limits) -> Size {
    // SAFETY: takes no pointers.
    let [pages, page] =
        [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|name| unsafe { libc::sysconf(name) });
    limits.memory_of(pages as u64 * page as u64)
}

/// A machine's memory is fixed when it starts, and a large one is slow to copy. So unless the
/// settings give a limit, it is that of another machine, or less if this one is small.
pub fn of_virtual_machine(limits: &Limits) -> Limits {
    let sizes = [memory(limits), memory(&limits.for_other_machine())];
    Limits {
        memory: sizes.into_iter().min_by_key(|size| size.bytes()),
        ..limits.clone()
    }
}

/// The limits for the guest to enforce when the back end limits memory and processes with cgroups.
pub fn with_cgroups(limits: &Limits) -> GuestLimits {
    GuestLimits {
        disk: limits.disk.bytes().unsigned_abs(),
        output: limits.output.bytes().unsigned_abs(),
        memory: None,
        pids: None,
        has_own_count: false,
    }
}

/// The limits for the guest to enforce when it also samples memory and processes itself.
pub fn without_cgroups(limits: &Limits) -> GuestLimits {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let version = release
        .split(['.', '-'])
        .map_while(|n| n.parse::<u32>().ok());
    GuestLimits {
        memory: Some(memory(limits).bytes().unsigned_abs()),
        pids: Some(limits.pids.count().unsigned_abs()),
        has_own_count: version.ge(PER_NAMESPACE_COUNT_SINCE),
        ..with_cgroups(limits)
    }
}

/// Tells the user which limit was reached, and how to raise it.
pub fn describe(reached: Limit, limits: &Limits) -> String {
    let (key, what) = match reached {
        Limit::Memory => ("memory", format!("memory limit of {}", memory(limits))),
        Limit::Pids => ("pids", format!("limit of {} processes", limits.pids)),
        Limit::Disk => ("disk", format!("disk limit of {}", limits.disk)),
        Limit::Output => ("output", format!("output limit of {}", limits.output)),
        Limit::FreeSpace => {
            return "stopped because the sandbox's disk is nearly full; \
                    `ftl gc` and `ftl snapshots clean` make room"
                .into();
        }
    };
    format!("the sandbox reached its {what}; `limits.{key}` allows more")
}
