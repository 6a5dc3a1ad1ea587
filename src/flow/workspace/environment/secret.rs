//! Which files of a shared or mounted folder stay hidden.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use ftl_core::domain::path::RepoPath;
use ftl_core::domain::secret_file::{is_env_file, is_key_file, is_token_store};
use ftl_core::trusted::known::KnownSecrets;

/// Where package managers and cloud tools keep a user's tokens.
const TOKEN_STORES: [&str; 6] = [
    "npmrc",
    "auth.json",
    "credentials",
    "credentials.toml",
    "pip.conf",
    "settings.xml",
];
const MAX_PEM_BYTES: u64 = 1 << 20;
/// A mount may hold gigabytes of programs, and people keep secrets in small files.
const MAX_SEARCHED_BYTES: u64 = 256 << 10;
/// Down to this many folders below a mount's top, each task looks for files that were edited in
/// place. Further down, a file is searched again once its folder changes.
const WATCHED_DEPTH: usize = 2;
/// A folder with more files holds programs, headers or libraries, and is not watched in that way.
const MAX_WATCHED_FILES: usize = 16;

/// Changes with `Scan`, and with each release, which may take more names for secret.
pub const SCAN_FORMAT: &str = concat!("3-", env!("CARGO_PKG_VERSION"));
/// A second change within one step of a disk's clock would leave a folder's time as it was.
const SETTLING_SECONDS: i64 = 3;

type Stamp = (u64, u64, [i64; 4]);

/// Some disks, such as FAT and SMB ones, may give a folder's birth as its ctime.
fn stamp(found: &fs::Metadata) -> Stamp {
    let times = [
        found.ctime(),
        found.ctime_nsec(),
        found.mtime(),
        found.mtime_nsec(),
    ];
    (found.dev(), found.ino(), times)
}

/// Files by their paths inside the sandbox.
#[derive(Default)]
pub struct Hidden {
    /// With the sockets and pipes.
    pub by_name: Vec<PathBuf>,
    pub by_content: Vec<PathBuf>,
}

/// What a folder held when it was last listed, for one set of known secrets.
#[derive(Default, Serialize, Deserialize)]
pub struct Scan {
    /// Changes whenever a name in the folder does. None if it cannot be relied on yet.
    stamp: Option<Stamp>,
    suspects: Vec<OsString>,
    /// The files that were searched and can change unseen, or that hold a secret.
    searched: BTreeMap<OsString, Searched>,
    folders: BTreeMap<OsString, Scan>,
}

#[derive(Default, Serialize, Deserialize)]
struct Searched {
    stamp: Option<Stamp>,
    holds_secret: bool,
}

impl Searched {
    /// Returns whether the file had to be read.
    fn update(&mut self, place: &Path, known: &KnownSecrets) -> bool {
        let Some(found) = fs::metadata(place).ok().filter(fs::Metadata::is_file) else {
            *self = Self::default();
            return false;
        };
        if self.stamp == Some(stamp(&found)) {
            return false;
        }
        self.stamp = is_settled(&found).then(|| stamp(&found));
        self.holds_secret = found.len() <= MAX_SEARCHED_BYTES
            && fs::read(place).is_ok_and(|content| known.holds_real_value(&content));
        true
    }
}

fn is_settled(found: &fs::Metadata) -> bool {
    jiff::Timestamp::now().as_second() - found.ctime().max(found.mtime()) >= SETTLING_SECONDS
}

impl Scan {
    /// Adds what to hide below `host`, by its path below `inside`. Returns whether anything had to
    /// be listed or read.
    pub fn update(
        &mut self,
        host: &Path,
        inside: &Path,
        known: &KnownSecrets,
        hidden: &mut Hidden,
    ) -> bool {
        if host.is_dir() {
            return self.update_folder(host, inside, 0, known, hidden);
        }
        let mut file = Searched::default();
        if is_hidden(host) {
            hidden.by_name.push(inside.into());
        } else if known.has_real_values() && file.update(host, known) && file.holds_secret {
            hidden.by_content.push(inside.into());
        }
        false
    }

    fn update_folder(
        &mut self,
        host: &Path,
        inside: &Path,
        depth: usize,
        known: &KnownSecrets,
        hidden: &mut Hidden,
    ) -> bool {
        let Ok(found) = fs::metadata(host) else {
            return false;
        };
        let mut has_changed = self.stamp != Some(stamp(&found));
        if has_changed {
            let is_whole = self.list(host, known.has_real_values()).is_ok();
            self.stamp = (is_whole && is_settled(&found)).then(|| stamp(&found));
        }
        let suspects = self.suspects.iter();
        let suspects = suspects.filter(|name| is_hidden(&host.join(name)));
        hidden
            .by_name
            .extend(suspects.map(|name| inside.join(name)));
        let is_small = self.searched.len() <= MAX_WATCHED_FILES;
        let is_watched = depth == 0 || depth <= WATCHED_DEPTH && is_small;
        self.searched.retain(|name, file| {
            has_changed |= file.update(&host.join(name), known);
            if file.holds_secret {
                hidden.by_content.push(inside.join(name));
            }
            file.holds_secret || is_watched
        });
        for (name, folder) in &mut self.folders {
            let host = host.join(name);
            let inside = inside.join(name);
            has_changed |= folder.update_folder(&host, &inside, depth + 1, known, hidden);
        }
        has_changed
    }

    fn list(&mut self, host: &Path, searches: bool) -> std::io::Result<()> {
        let mut earlier = std::mem::take(self);
        for entry in fs::read_dir(host)? {
            let entry = entry?;
            let name = entry.file_name();
            match entry.file_type() {
                Ok(kind) if kind.is_dir() => {
                    let folder = earlier.folders.remove(&name).unwrap_or_default();
                    self.folders.insert(name, folder);
                }
                Ok(kind) if kind.is_symlink() => {}
                Ok(kind) if kind.is_file() && !has_secret_name(name.as_ref()) => {
                    if searches {
                        let file = earlier.searched.remove(&name).unwrap_or_default();
                        self.searched.insert(name, file);
                    }
                }
                _ => self.suspects.push(name),
            }
        }
        Ok(())
    }
}

fn is_hidden(place: &Path) -> bool {
    !place.is_dir() && (!place.is_file() || is_secret(place))
}

pub fn has_secret_name(place: &Path) -> bool {
    let name = place.file_name().unwrap_or_default();
    RepoPath::new(name.as_encoded_bytes()).is_ok_and(|name| {
        is_env_file(&name)
            || is_key_file(&name)
            || is_token_store(&name)
            || TOKEN_STORES.iter().any(|store| name.as_bstr() == store)
    })
}

pub fn is_secret(place: &Path) -> bool {
    if !place
        .extension()
        .is_some_and(|ending| ending.eq_ignore_ascii_case("pem"))
    {
        return has_secret_name(place);
    }
    // Libraries ship their root certificates under this ending, and break without them.
    let mut content = Vec::new();
    let read =
        fs::File::open(place).and_then(|file| file.take(MAX_PEM_BYTES).read_to_end(&mut content));
    read.is_err() || content.contains_str("PRIVATE KEY")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As if each folder had been as it is for a long time.
    fn settle(scan: &mut Scan, host: &Path) {
        let found = fs::metadata(host).unwrap();
        scan.stamp = Some(stamp(&found));
        scan.folders
            .iter_mut()
            .for_each(|(name, scan)| settle(scan, &host.join(name)));
    }

    #[test]
    fn a_kept_scan_lists_nothing_again_and_misses_no_new_secret() {
        let top = tempfile::tempdir().unwrap();
        let host = top.path();
        let mut scan = Scan::default();
        let update = |scan: &mut Scan| {
            let mut hidden = Hidden::default();
            let known = KnownSecrets::default();
            let was_listed = scan.update(host, Path::new(""), &known, &mut hidden);
            (was_listed, hidden.by_name)
        };
        fs::create_dir_all(host.join("a/b")).unwrap();
        fs::write(host.join("a/b/roots.pem"), "CERTIFICATE").unwrap();
        assert_eq!(update(&mut scan), (true, vec![]));
        settle(&mut scan, host);
        let mut scan = postcard::from_bytes(&postcard::to_stdvec(&scan).unwrap()).unwrap();
        assert_eq!(update(&mut scan), (false, vec![]));

        fs::write(host.join("a/b/roots.pem"), "PRIVATE KEY").unwrap();
        assert_eq!(update(&mut scan), (false, vec!["a/b/roots.pem".into()]));

        fs::create_dir(host.join("a/new")).unwrap();
        fs::write(host.join("a/new/.npmrc"), "").unwrap();
        fs::remove_dir_all(host.join("a/b")).unwrap();
        fs::rename(host.join("a/new"), host.join("a/b")).unwrap();
        assert_eq!(update(&mut scan), (true, vec!["a/b/.npmrc".into()]));
    }
}
