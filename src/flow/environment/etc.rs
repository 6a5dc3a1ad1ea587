//! The `/etc` of a bubblewrap sandbox: a cached copy of the host's, without what is private.
//!
//! It is a copy because a view would show a file that is added or replaced while a task runs.

mod screen;

use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::key;
use crate::config::home::Home;
use crate::domain::layer::{Item, Sink};
use crate::domain::path::RepoPath;
use crate::flow::{Failure, Result};
use crate::sandbox::layers::{Layer, LayerCache};
use crate::sandbox::{Etc, HOME, Mount, TRUST_BUNDLE, USER, USER_ID};
use crate::trusted::known::KnownSecrets;

const ETC: &str = "/etc";
const ROLE: &str = "etc";
/// Changes with the rule, and with each release, whose detector may find more.
const FORMAT: &str = concat!("1-", env!("CARGO_PKG_VERSION"));
/// Each project's secrets have a copy of their own.
const COPIES_KEPT: usize = 6;
const MAX_FILE_BYTES: u64 = 4 << 20;

/// What sets up the machine, its accounts, network, services and logins, and not a program. Much
/// of it is private in ways that no search finds. A name ending in `*` is a prefix.
const THE_MACHINES_OWN: &str = ".* anacrontab apt bash.bashrc bashrc cloud cron* crypttab default \
    dhcp dnf docker environment* exports fstab gitconfig group* gshadow* hostname hosts* init.d \
    ipsec* kubernetes machine-id netplan network NetworkManager nixos nsswitch.conf openvpn pam.d \
    passwd* ppp profile* rancher rc.local rc0.d rc1.d rc2.d rc3.d rc4.d rc5.d rc6.d rcS.d \
    resolv* secrets selinux shadow* ssh subgid* subuid* sudoers* sysconfig systemd udev wireguard \
    wpa_supplicant yum* zypp";
/// Programs with a built-in path to the system's roots then trust the proxy too.
const SYSTEM_ROOTS: [&str; 3] = [
    "ssl/certs/ca-certificates.crt",
    "pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "ca-certificates/extracted/tls-ca-bundle.pem",
];

/// What decides a copy's content, besides the host's files.
struct Rule<'a> {
    source: &'a Path,
    known: &'a KnownSecrets,
    /// Folders that must not show.
    private: Vec<PathBuf>,
    /// Each needs a place to be mounted on, as the copy is read-only.
    mounts: Vec<&'a Mount>,
}

pub fn copy(
    home: &Home,
    known: &KnownSecrets,
    private: &[PathBuf],
    mounts: &[Mount],
) -> Result<Etc> {
    let source = Path::new(ETC);
    let private = private.iter().filter(|folder| folder.starts_with(source));
    let mounts = mounts.iter().filter(|one| one.inside.starts_with(source));
    let rule = Rule {
        source,
        known,
        private: private.cloned().collect(),
        mounts: mounts.collect(),
    };
    rule.cached(&home.path().join(ROLE))
}

impl Rule<'_> {
    fn cached(&self, folder: &Path) -> Result<Etc> {
        let cache = LayerCache::open(folder)?;
        // The notes list all that the last copy was made from, so no folder has to be read.
        let noted = cache.recall(ROLE).map(|last| fs::read(last.notes()));
        let noted = noted.and_then(io::Result::ok).unwrap_or_default();
        let mut layer = cache.layer(&self.name(&noted));
        if !layer.exists() {
            let mut found = Vec::new();
            self.list(&RepoPath::root(), &mut found);
            let files = found.iter().filter(|(_, found)| !found.is_symlink());
            let notes = bstr::join("\0", files.map(|(path, _)| path.as_bytes()));
            layer = cache.layer(&self.name(&notes));
            if !layer.exists() {
                cache.build::<Failure>(&layer, |sink| self.write(&found, sink).map(|()| notes))?;
            }
        }
        cache.remember(ROLE, &layer, COPIES_KEPT)?;
        let in_use = File::open(layer.notes())?;
        in_use.lock_shared()?;
        if cache.has_grown() {
            let is_in_use = |layer: &Layer| {
                File::open(layer.notes()).is_ok_and(|notes| notes.try_lock().is_err())
            };
            let used = cache.newest(ROLE).filter(is_in_use);
            cache.prune(&used.map(|layer| layer.files()).collect())?;
        }
        Ok(Etc {
            folder: layer.files(),
            in_use,
        })
    }

    /// Changes whenever one of the `noted` files or folders does, and so when one gains a name.
    fn name(&self, noted: &[u8]) -> String {
        let mut stamps = Vec::new();
        for path in [&b""[..]].into_iter().chain(noted.split_str("\0")) {
            let place = self.source.join(std::ffi::OsStr::from_bytes(path));
            let stamp = fs::symlink_metadata(place)
                .map(|found| [found.ino() as i64, found.ctime(), found.ctime_nsec()]);
            stamps.extend(stamp.unwrap_or_default().map(i64::to_le_bytes));
        }
        let rule = format!(
            "{FORMAT} {} {:?} {:?}",
            self.known.digest(),
            self.private,
            self.mounts
        );
        format!("{ROLE}-{}", key([rule.as_bytes(), stamps.as_flattened()]))
    }

    /// Adds what is in `folder`, each folder before what it holds.
    fn list(&self, folder: &RepoPath, found: &mut Vec<(RepoPath, Metadata)>) {
        let entries = fs::read_dir(self.source.join(folder.as_path()));
        for entry in entries.into_iter().flatten().flatten() {
            let path = folder.join(entry.file_name().as_bytes());
            let (Ok(path), Ok(metadata)) = (path, entry.metadata()) else {
                continue;
            };
            let place = entry.path();
            if (folder.is_root() && is_the_machines_own(path.name()))
                || self.private.contains(&place)
                || self.mounts.iter().any(|mount| mount.inside == place)
            {
                continue;
            }
            let is_entered = metadata.is_dir() && is_public(&metadata);
            found.push((path.clone(), metadata));
            if is_entered {
                self.list(&path, found);
            }
        }
    }

    fn write(&self, found: &[(RepoPath, Metadata)], sink: Sink) -> Result<()> {
        let mut folders = HashSet::new();
        let mut written = HashSet::new();
        for (path, metadata) in found.iter().filter(|(_, found)| is_public(found)) {
            let place = self.source.join(path.as_path());
            if metadata.is_dir() {
                sink(path, Item::Folder)?;
                folders.insert(path.clone());
            } else if SYSTEM_ROOTS.iter().any(|roots| path.as_bstr() == roots) {
                let target = TRUST_BUNDLE.as_bytes();
                sink(path, Item::Link { target })?;
            } else if let Ok(target) = fs::read_link(&place) {
                let target = target.as_os_str().as_bytes();
                sink(path, Item::Link { target })?;
            } else if metadata.is_file()
                && metadata.len() <= MAX_FILE_BYTES
                && let Ok(content) = fs::read(&place)
                && let Some(content) = screen::fit_to_show(path, content, self.known)
            {
                let item = Item::File {
                    content: &content,
                    executable: metadata.mode() & 0o001 != 0,
                    modified: metadata.modified()?,
                };
                sink(path, item)?;
            } else {
                continue;
            }
            written.insert(path.clone());
        }
        for (name, content) in generated() {
            let path = RepoPath::new(name)?;
            sink(&path, new_file(content.as_bytes()))?;
            written.insert(path);
        }
        for mount in &self.mounts {
            let below = mount
                .inside
                .strip_prefix(self.source)
                .unwrap_or(Path::new(""));
            let place = RepoPath::new(below.as_os_str().as_bytes())?;
            for path in place.ancestors().chain([place.clone()]) {
                let has_folder = path.parent().is_root() || folders.contains(&path.parent());
                if !has_folder || !written.insert(path.clone()) {
                    continue;
                }
                if path == place && !mount.host.is_dir() {
                    sink(&path, new_file(b""))?;
                } else {
                    sink(&path, Item::Folder)?;
                    folders.insert(path);
                }
            }
        }
        Ok(())
    }
}

fn new_file(content: &[u8]) -> Item<'_> {
    Item::File {
        content,
        executable: false,
        modified: std::time::SystemTime::now(),
    }
}

fn is_the_machines_own(name: &[u8]) -> bool {
    let mut patterns = THE_MACHINES_OWN.split_whitespace();
    patterns.any(|pattern| match pattern.strip_suffix('*') {
        Some(start) => name.starts_with_str(start),
        None => name == pattern.as_bytes(),
    })
}

/// Whether every user of the machine may read it. That FTL can says nothing, as it may be root.
fn is_public(found: &Metadata) -> bool {
    let needed = if found.is_dir() { 0o005 } else { 0o004 };
    found.is_symlink() || found.mode() & needed == needed
}

/// The sandbox's own account and names.
fn generated() -> [(&'static str, String); 5] {
    let hosts = "127.0.0.1 localhost localhost.localdomain ftl\n\
        ::1 localhost ip6-localhost ip6-loopback\n";
    [
        (
            "passwd",
            format!("{USER}:x:{USER_ID}:{USER_ID}::{HOME}:/bin/sh\n"),
        ),
        ("group", format!("{USER}:x:{USER_ID}:\n")),
        ("hostname", "ftl\n".into()),
        ("hosts", hosts.into()),
        (
            "nsswitch.conf",
            "passwd: files\ngroup: files\nhosts: files myhostname\n".into(),
        ),
    ]
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_copy_has_what_any_user_may_read_and_follows_changes() {
        let top = tempfile::tempdir().unwrap();
        let source = top.path().join("etc");
        let set_mode = |name: &str, mode| {
            fs::set_permissions(source.join(name), fs::Permissions::from_mode(mode)).unwrap();
        };
        let write = |name: &str, mode| {
            let place = source.join(name);
            fs::create_dir_all(place.parent().unwrap()).unwrap();
            fs::write(place, "size = 1\n").unwrap();
            set_mode(name, mode);
        };
        write("tool/tool.conf", 0o644);
        write("tool/closed.conf", 0o640);
        write("closed/open.conf", 0o644);
        write("cron.d/backup", 0o644);
        write("project/notes", 0o644);
        set_mode("tool", 0o755);
        set_mode("closed", 0o750);
        let known = KnownSecrets::default();
        let rule = Rule {
            source: &source,
            known: &known,
            private: vec![source.join("project")],
            mounts: Vec::new(),
        };
        let copy = || rule.cached(&top.path().join("cache")).unwrap();

        let first = copy();
        assert!(first.folder.join("tool/tool.conf").exists());
        for hidden in ["tool/closed.conf", "closed", "cron.d", "project"] {
            assert!(!first.folder.join(hidden).exists(), "{hidden}");
        }
        assert_eq!(copy().folder, first.folder);

        set_mode("tool/tool.conf", 0o600);
        assert!(!copy().folder.join("tool/tool.conf").exists());
        for number in 0..=COPIES_KEPT {
            let name = format!("tool/{number}.conf");
            write(&name, 0o644);
            assert!(copy().folder.join(name).exists());
        }
        assert!(first.folder.exists(), "a sandbox still has it");
    }
}
