//! The checksums that the system's package manager recorded for its files in `/etc`.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use bstr::ByteSlice;
use md5::Md5;
use sha2::{Digest, Sha256};

use ftl_core::domain::path::RepoPath;

const DPKG: &str = "var/lib/dpkg/status";
/// Debian's packages install some files through ucf, such as PHP's.
const UCF: &str = "var/lib/ucf/hashfile";
const PACMAN: &str = "var/lib/pacman/local";
const RPM: &str = "var/lib/rpm/rpmdb.sqlite";
/// The package managers' databases. One of them changes whenever a package is installed or removed.
pub const DATABASES: [&str; 3] = [DPKG, PACMAN, RPM];

/// Each shipped file's MD5 or SHA-256 checksum in hex, by its path below `/etc`.
#[derive(Default)]
pub struct Shipped(HashMap<Vec<u8>, Vec<u8>>);

impl Shipped {
    /// Reads the package databases below `root`. One that cannot be read counts as empty.
    pub fn read(root: &Path) -> Self {
        let read = |file: &Path| fs::read(root.join(file)).unwrap_or_default();
        let mut shipped = Self::default();
        shipped.add(&read(DPKG.as_ref()), "/etc/", [0, 1]);
        shipped.add(&read(UCF.as_ref()), "/etc/", [1, 0]);
        let packages = fs::read_dir(root.join(PACMAN)).into_iter().flatten();
        for package in packages.flatten() {
            shipped.add(&read(&package.path().join("files")), "etc/", [0, 1]);
        }
        if root.join(RPM).exists() {
            let mut rpm = Command::new("/usr/bin/rpm");
            rpm.env_clear().current_dir("/").stdin(Stdio::null());
            rpm.args(["--query", "--all", "--configfiles", "--dump"]);
            if let Ok(listed) = rpm.output() {
                shipped.add(&listed.stdout, "/etc/", [0, 3]);
            }
        }
        shipped
    }

    /// Adds each line of `text` that has a path starting with `etc` and a checksum in the given
    /// columns.
    fn add(&mut self, text: &[u8], etc: &str, [path, sum]: [usize; 2]) {
        for line in text.lines().filter(|line| line.contains_str(etc)) {
            let words = Vec::from_iter(line.fields());
            if let Some(path) = words
                .get(path)
                .and_then(|path| path.strip_prefix(etc.as_bytes()))
                && let Some(sum) = words.get(sum)
                && sum.len() >= 32
                && sum.iter().all(u8::is_ascii_hexdigit)
            {
                self.0.insert(path.into(), sum.to_vec());
            }
        }
    }

    pub fn lists(&self, path: &RepoPath) -> bool {
        self.0.contains_key(path.as_bytes())
    }

    pub fn is_unchanged(&self, path: &RepoPath, content: &[u8]) -> bool {
        self.0.get(path.as_bytes()).is_some_and(|sum| {
            *sum == hex::encode(Md5::digest(content)).as_bytes()
                || *sum == hex::encode(Sha256::digest(content)).as_bytes()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ucf_and_pacman_vouch_for_their_files() {
        let root = tempfile::tempdir().unwrap();
        let sum = hex::encode(Md5::digest("stock"));
        for (file, content) in [
            (UCF.into(), format!("{sum}  /etc/a\n")),
            (
                format!("{PACMAN}/b-1-1/files"),
                format!("%FILES%\netc/b\netc/c\n\n%BACKUP%\netc/b\t{sum}\n"),
            ),
        ] {
            let place = root.path().join(file);
            fs::create_dir_all(place.parent().unwrap()).unwrap();
            fs::write(place, content).unwrap();
        }
        let shipped = Shipped::read(root.path());
        for (name, is_listed) in [("a", true), ("b", true), ("c", false)] {
            let path = RepoPath::new(name).unwrap();
            assert_eq!(shipped.is_unchanged(&path, b"stock"), is_listed);
            assert!(!shipped.is_unchanged(&path, b"edited"));
        }
    }
}
