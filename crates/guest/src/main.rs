//! The guest as a static program of its own, for the back ends that cannot run `ftl` itself.

use std::process::ExitCode;

#[cfg(target_os = "linux")]
fn main() -> ExitCode {
    ftl_guest::program::main()
}

/// A sandbox is always Linux, whatever the host is.
#[cfg(not(target_os = "linux"))]
fn main() -> ExitCode {
    ExitCode::FAILURE
}
