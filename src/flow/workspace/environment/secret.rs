//! Decides which files of a shared or mounted folder are hidden from the sandbox.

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
/// Larger files are not searched. A mount may hold gigabytes of programs, and people keep secrets
/// in small files.
const MAX_SEARCHED_BYTES: u64 = 256 << 10;
/// Down to this many folders below a mount's top, each task looks for files that were edited in
/// place. Further down, a file is searched again once its folder changes.
const WATCHED_DEPTH: usize = 2;
/// A folder with more files than this is not checked for such edits. It probably holds programs,
/// headers or libraries.
const MAX_WATCHED_FILES: usize = 16;

/// The version of a saved `Scan`. It also changes with each release, which may treat more names as
/// secret.
pub const SCAN_FORMAT: &str = concat!("3-", env!("CARGO_PKG_VERSION"));
/// A stamp is trusted only once it is this old. A second change within one tick of a disk's clock
/// would leave the time as it was.
const MIN_STAMP_AGE_SECONDS: i64 = 3;

/// The device, inode and times by which a change to a file or folder is noticed.
type Stamp = (u64, u64, [i64; 4]);

/// Includes both times, since some disks, such as FAT and SMB ones, give a folder's creation time
/// as its ctime.
fn stamp(metadata: &fs::Metadata) -> Stamp {
    let times = [
        metadata.ctime(),
        metadata.ctime_nsec(),
        metadata.mtime(),
        metadata.mtime_nsec(),
    ];
    (metadata.dev(), metadata.ino(), times)
}

/// The files to hide, by their paths in the sandbox.
#[derive(Default)]
pub struct HiddenFiles {
    /// Files with a secret's name, and all sockets and pipes.
    pub by_name: Vec<PathBuf>,
    /// Files that hold a known secret.
    pub by_content: Vec<PathBuf>,
}

/// What a folder held when it was last listed, for one set of known secrets.
#[derive(Default, Serialize, Deserialize)]
pub struct Scan {
    /// The folder's stamp, which changes whenever a name in it does. None if it is too new to
    /// trust.
    stamp: Option<Stamp>,
    /// The entries that may be hidden by their name or kind. Each task checks these again.
    suspects: Vec<OsString>,
    /// The searched files that each task checks for edits: those near the top, and those that hold
    /// a secret.
    searched: BTreeMap<OsString, Searched>,
    folders: BTreeMap<OsString, Scan>,
}

#[derive(Default, Serialize, Deserialize)]
struct Searched {
    stamp: Option<Stamp>,
    holds_secret: bool,
}

impl Searched {
    /// Searches the file again if it has changed. Returns whether it had.
    fn update(&mut self, path: &Path, known: &KnownSecrets) -> bool {
        let Some(metadata) = fs::metadata(path).ok().filter(fs::Metadata::is_file) else {
            *self = Self::default();
            return false;
        };
        if self.stamp == Some(stamp(&metadata)) {
            return false;
        }
        self.stamp = is_stamp_reliable(&metadata).then(|| stamp(&metadata));
        self.holds_secret = metadata.len() <= MAX_SEARCHED_BYTES
            && fs::read(path).is_ok_and(|content| known.holds_real_value(&content));
        true
    }
}

fn is_stamp_reliable(metadata: &fs::Metadata) -> bool {
    jiff::Timestamp::now().as_second() - metadata.ctime().max(metadata.mtime())
        >= MIN_STAMP_AGE_SECONDS
}

impl Scan {
    /// Adds the files to hide below `host` to `hidden`, by their paths below `inside`. Returns
    /// whether the scan has changed, and so should be saved.
    pub fn update(
        &mut self,
        host: &Path,
        inside: &Path,
        known: &KnownSecrets,
        hidden: &mut HiddenFiles,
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
        hidden: &mut HiddenFiles,
    ) -> bool {
        let Ok(metadata) = fs::metadata(host) else {
            return false;
        };
        let mut has_changed = self.stamp != Some(stamp(&metadata));
        if has_changed {
            let is_whole = self.list(host, known.has_real_values()).is_ok();
            self.stamp = (is_whole && is_stamp_reliable(&metadata)).then(|| stamp(&metadata));
        }
        let suspects = self.suspects.iter();
        let suspects = suspects.filter(|name| is_hidden(&host.join(name)));
        hidden
            .by_name
            .extend(suspects.map(|name| inside.join(name)));
        let is_small = self.searched.len() <= MAX_WATCHED_FILES;
        let is_watched = depth == 0 || (depth <= WATCHED_DEPTH && is_small);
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

    fn list(&mut self, host: &Path, should_search: bool) -> std::io::Result<()> {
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
                    if should_search {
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

fn is_hidden(path: &Path) -> bool {
    !path.is_dir() && (!path.is_file() || is_secret(path))
}

pub fn has_secret_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    RepoPath::new(name.as_encoded_bytes()).is_ok_and(|name| {
        is_env_file(&name)
            || is_key_file(&name)
            || is_token_store(&name)
            || TOKEN_STORES.iter().any(|store| name.as_bstr() == store)
    })
}

/// Whether the file is secret by its name. A PEM file is secret only if it has a private key or
/// cannot be read.
pub fn is_secret(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    if !extension.eq_ignore_ascii_case("pem") {
        return has_secret_name(path);
    }
    // Libraries ship their root certificates under this ending, and break without them.
    let mut content = Vec::new();
    let read =
        fs::File::open(path).and_then(|file| file.take(MAX_PEM_BYTES).read_to_end(&mut content));
    read.is_err() || content.contains_str("PRIVATE KEY")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes the scan trust each folder's stamp, as if the folder had not changed for a long time.
    fn trust_stamps(scan: &mut Scan, host: &Path) {
        let metadata = fs::metadata(host).unwrap();
        scan.stamp = Some(stamp(&metadata));
        scan.folders
            .iter_mut()
            .for_each(|(name, scan)| trust_stamps(scan, &host.join(name)));
    }

    #[test]
    fn a_kept_scan_lists_nothing_again_and_misses_no_new_secret() {
        let top = tempfile::tempdir().unwrap();
        let host = top.path();
        let mut scan = Scan::default();
        let update = |scan: &mut Scan| {
            let mut hidden = HiddenFiles::default();
            let known = KnownSecrets::default();
            let was_listed = scan.update(host, Path::new(""), &known, &mut hidden);
            (was_listed, hidden.by_name)
        };
        fs::create_dir_all(host.join("a/b")).unwrap();
        fs::write(host.join("a/b/roots.pem"), "CERTIFICATE").unwrap();
        assert_eq!(update(&mut scan), (true, vec![]));
        trust_stamps(&mut scan, host);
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
