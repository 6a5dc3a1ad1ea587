//! Decides whether a sandbox that is made from an image can show the project at its host path.

use std::path::{Path, PathBuf};

use ftl_guest::protocol::{HOME, WORKSPACE};

/// Whether the workspace can be mounted at `path` without covering what the sandbox needs.
pub fn can_mount_at(path: &Path) -> bool {
    let reserved = [
        "/bin",
        "/dev",
        "/etc",
        "/ftl",
        "/lib",
        "/lib64",
        "/proc",
        "/sbin",
        "/sys",
        "/usr/bin",
        "/usr/lib",
        "/usr/local/bin",
        "/usr/local/lib",
        HOME,
        WORKSPACE,
    ];
    let is_clear = |used: &str| !path.starts_with(used) && !Path::new(used).starts_with(path);
    let shared_folders = ["/opt", "/tmp", "/var", "/var/tmp", "/root"].map(PathBuf::from);
    reserved.into_iter().all(is_clear) && !shared_folders.contains(&path.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_path_never_covers_what_the_sandbox_needs() {
        for taken in ["/", "/home", "/workspace/app", "/usr", "/etc/app", "/tmp"] {
            assert!(!can_mount_at(Path::new(taken)), "{taken}");
        }
        for free in ["/Users/dev/app", "/tmp/app", "/usr/src/app", "/root/app"] {
            assert!(can_mount_at(Path::new(free)), "{free}");
        }
    }
}
