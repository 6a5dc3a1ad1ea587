//! Builds the `/etc` of a sandbox with no image: a cached copy of the host's, without what is
//! private.
//!
//! A file is copied if it is still as its package shipped it. One that was written on this machine
//! is copied only if a toolchain needs it. Both kinds are searched for secrets.
//!
//! It is a copy because a mount would show a file that is added or replaced while a task runs.

mod screen;
mod shipped;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io;
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use ftl_core::domain::digest::key;
use ftl_core::domain::event::Event;
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::layer::{LayerItem, Sink};
use ftl_core::domain::path::RepoPath;
use ftl_core::trusted::secrets::Vault;
use ftl_sandbox::layers::{Layer, LayerCache};
use ftl_sandbox::{Etc, HOME, Mount, Spec, TRUST_BUNDLE, USER, USER_ID};

use self::shipped::Shipped;
use super::screened;
use crate::flow::workspace::launch::Launcher;
use crate::flow::{Failure, Result};

const ROLE: &str = "etc";
/// Part of a copy's cache key. It changes with the rules here, and with each release, whose
/// detector may find more secrets.
const FORMAT: &str = concat!("2-", env!("CARGO_PKG_VERSION"));
/// How many copies stay cached. Projects share one, unless they are in `/etc` or mount a part of
/// it.
const COPIES_KEPT: usize = 3;
const MAX_FILE_BYTES: u64 = 4 << 20;
/// How many loopback lines of `/etc/hosts` are copied. An ad blocker's list may have thousands.
const MAX_LOCAL_NAMES: usize = 64;

/// The files that configure the machine itself: its accounts, network, services and logins. They
/// are left out even if unchanged since they were shipped. A name ending in `*` is a prefix.
const MACHINE_SETTINGS: &str = ".* anacrontab apt bash.bashrc bashrc cloud cron* crypttab default \
    dhcp dnf docker environment* exports fstab gitconfig group* gshadow* hostname hosts* init.d \
    ipsec* kubernetes machine-id netplan network NetworkManager nixos nsswitch.conf openvpn pam.d \
    passwd* ppp profile* rancher rc.local rc0.d rc1.d rc2.d rc3.d rc4.d rc5.d rc6.d rcS.d \
    resolv* secrets selinux shadow* ssh subgid* subuid* sudoers* sysconfig systemd udev wireguard \
    wpa_supplicant yum* zypp";
/// Where toolchains keep settings that the user or an installer may have written.
const TOOLCHAINS: &str = "alternatives ca-certificates/extracted crypto-policies debian_version \
    fonts gnutls ImageMagick* inputrc java* ld.so.* locale.alias locale.conf localtime magic \
    maven/logging maven/m2.conf mime.types mono os-release papersize perl php* pki/ca-trust \
    pki/java pki/tls/certs pki/tls/openssl.cnf protocols python* R services sgml ssl/cert.pem \
    ssl/certs ssl/openssl.cnf terminfo texmf timezone xml";
/// The system's root certificates. Each becomes a link to FTL's bundle, so that programs with a
/// built-in path to them trust the proxy too.
const SYSTEM_ROOTS: [&str; 3] = [
    "ssl/certs/ca-certificates.crt",
    "pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "ca-certificates/extracted/tls-ca-bundle.pem",
];

/// Makes copies of `/etc`. Its fields are what decides a copy's content, besides the host's files.
struct EtcCopier<'a> {
    /// The folder that has `etc`, `usr` and `var`.
    root: &'a Path,
    /// Folders that must not show.
    private: &'a [PathBuf],
    /// The mounts below `/etc`. The copy is read-only, so it must already have their mount points.
    mounts: Vec<&'a Mount>,
}

/// Returns the `/etc` for the sandbox that `spec` describes.
pub fn copy(launcher: &Launcher, spec: &Spec, vault: &Vault) -> Result<Etc> {
    let is_below = |mount: &&Mount| {
        mount
            .inside
            .parent()
            .is_some_and(|up| up.starts_with("/etc"))
    };
    let copier = EtcCopier {
        root: Path::new("/"),
        private: &spec.private,
        mounts: spec.mounts.iter().filter(is_below).collect(),
    };
    let folder = launcher.context.home.home().path().join(ROLE);
    let (etc, left_out) = copier.cached(&folder, vault)?;
    if let Some(notice) = screened::left_out_notice("/etc", left_out) {
        launcher.reporter.report(Event::Notice(notice));
    }
    Ok(etc)
}

impl EtcCopier<'_> {
    /// Returns the host's full path for a `path` relative to `/etc`.
    fn full_path(&self, path: &[u8]) -> PathBuf {
        self.root.join("etc").join(OsStr::from_bytes(path))
    }

    /// Finds or builds the copy in the cache at `folder`. Also returns the files that are left out
    /// because they hold one of the vault's secrets.
    fn cached(&self, folder: &Path, vault: &Vault) -> Result<(Etc, Vec<RepoPath>)> {
        let cache = LayerCache::open(folder)?;
        // The last copy's notes list the paths to watch for changes, so `/etc` need not be walked.
        let noted = cache.recall(ROLE).map(|last| fs::read(last.notes()));
        let noted = noted.and_then(io::Result::ok).unwrap_or_default();
        let mut layer = cache.layer(&self.layer_name(&noted));
        if !layer.exists() {
            let mut found = Vec::new();
            self.list(&RepoPath::root(), &mut found);
            let watched = found.iter().filter(|(path, found)| is_watched(path, found));
            let notes = bstr::join("\0", watched.map(|(path, _)| path.as_bytes()));
            layer = cache.layer(&self.layer_name(&notes));
            if !layer.exists() {
                cache.build::<Failure>(&layer, |sink| self.write(&found, sink).map(|()| notes))?;
            }
        }
        cache.remember(ROLE, &layer, COPIES_KEPT)?;
        let shown = screened::screen(&cache, ROLE, layer, &BTreeSet::new(), vault)?;
        let in_use = File::open(shown.layer.notes()).at(&shown.layer.notes())?;
        in_use.lock_shared().at(&shown.layer.notes())?;
        if cache.has_grown() {
            let is_in_use = |layer: &Layer| {
                File::open(layer.notes()).is_ok_and(|notes| notes.try_lock().is_err())
            };
            let used = cache.newest("").filter(is_in_use);
            cache.prune(&used.map(|layer| layer.files()).collect())?;
        }
        let folder = shown.layer.files();
        Ok((Etc { folder, in_use }, shown.left_out))
    }

    /// Returns the name of the copy's layer. It changes when a package is installed, when a
    /// toolchain's settings appear, and when one of the `noted` paths changes. Any other file in a
    /// copy came from a package, and holds no secret.
    fn layer_name(&self, noted: &[u8]) -> String {
        let noted = noted.split_str("\0").filter(|path| !path.is_empty());
        let watched_paths = noted
            .chain([&b"hosts"[..]])
            .map(|path| self.full_path(path));
        let mut stamps = Vec::new();
        for full_path in watched_paths.chain(shipped::DATABASES.map(|path| self.root.join(path))) {
            let stamp = fs::metadata(full_path)
                .map(|found| [found.ino() as i64, found.ctime(), found.ctime_nsec()]);
            stamps.extend(stamp.unwrap_or_default().map(i64::to_le_bytes));
        }
        // The time of `/etc` itself cannot be used, since it changes whenever the network does.
        let entries = fs::read_dir(self.full_path(b"")).into_iter().flatten();
        let names = entries.flatten().map(|entry| entry.file_name());
        let toolchains: BTreeSet<_> = names
            .filter(|name| leads_to_toolchain(name.as_bytes()))
            .collect();

        let etc = self.full_path(b"");
        let private = Vec::from_iter(
            self.private
                .iter()
                .filter(|folder| folder.starts_with(&etc)),
        );
        let inputs = format!("{FORMAT} {toolchains:?} {private:?} {:?}", self.mounts);
        format!("{ROLE}-{}", key([inputs.as_bytes(), stamps.as_flattened()]))
    }

    /// Adds the candidates for copying below `folder` to `found`, each folder before its content.
    fn list(&self, folder: &RepoPath, found: &mut Vec<(RepoPath, Metadata)>) {
        let entries = fs::read_dir(self.full_path(folder.as_bytes()));
        for entry in entries.into_iter().flatten().flatten() {
            let path = folder.join(entry.file_name().as_bytes());
            let (Ok(path), Ok(mut metadata)) = (path, entry.metadata()) else {
                continue;
            };
            let full_path = entry.path();
            if matches_any(MACHINE_SETTINGS, path.as_bytes())
                || self.private.contains(&full_path)
                || self.mounts.iter().any(|mount| mount.inside == full_path)
            {
                continue;
            }
            if metadata.is_symlink() && matches_any(TOOLCHAINS, path.as_bytes()) {
                metadata = self.outside_target(&full_path).unwrap_or(metadata);
            }
            let is_entered = metadata.is_dir() && is_public(&metadata);
            found.push((path.clone(), metadata));
            if is_entered {
                self.list(&path, found);
            }
        }
    }

    /// Returns the metadata of a link's target, if the target is public and the sandbox would
    /// otherwise lack it.
    fn outside_target(&self, link: &Path) -> Option<Metadata> {
        let target = link.canonicalize().ok()?;
        let shown = ["etc", "usr"].map(|name| self.root.join(name));
        let mut excluded = shown.iter().chain(self.private);
        let mut ancestors = target
            .ancestors()
            .take_while(|full_path| *full_path != self.root);
        let is_safe = !excluded
            .any(|folder| target.starts_with(folder) || folder.starts_with(&target))
            && ancestors.all(|full_path| full_path.metadata().is_ok_and(|found| is_public(&found)));
        target.metadata().ok().filter(|_| is_safe)
    }

    /// Returns the content that the sandbox sees for a file, or None if the file is left out.
    fn content(&self, path: &RepoPath, found: &Metadata, shipped: &Shipped) -> Option<Vec<u8>> {
        let is_local_allowed = belongs_to_toolchain(path);
        let is_wanted = is_local_allowed || shipped.lists(path);
        if !is_wanted || !found.is_file() || found.len() > MAX_FILE_BYTES {
            return None;
        }
        let content = fs::read(self.full_path(path.as_bytes())).ok()?;
        if shipped.is_unchanged(path, &content) && !screen::holds_secret(path, &content) {
            return Some(content);
        }
        is_local_allowed.then(|| screen::local_file(path, content))?
    }

    fn write(&self, found: &[(RepoPath, Metadata)], sink: Sink) -> Result<()> {
        let shipped = Shipped::read(self.root);
        let mut folders = HashSet::new();
        let mut written = HashSet::new();
        for (path, metadata) in found.iter().filter(|(_, found)| is_public(found)) {
            if metadata.is_dir() {
                sink(path, LayerItem::Folder).at(path.as_path())?;
                folders.insert(path.clone());
            } else if SYSTEM_ROOTS.iter().any(|roots| path.as_bstr() == roots) {
                let target = TRUST_BUNDLE.as_bytes();
                sink(path, LayerItem::Link { target }).at(path.as_path())?;
            } else if metadata.is_symlink()
                && let Ok(target) = fs::read_link(self.full_path(path.as_bytes()))
            {
                let target = target.as_os_str().as_bytes();
                sink(path, LayerItem::Link { target }).at(path.as_path())?;
            } else if let Some(content) = self.content(path, metadata, &shipped) {
                let item = LayerItem::File {
                    content: &content,
                    executable: metadata.mode() & 0o001 != 0,
                    modified: metadata.modified().at(path.as_path())?,
                };
                sink(path, item).at(path.as_path())?;
            } else {
                continue;
            }
            written.insert(path.clone());
        }
        let hosts = fs::read_to_string(self.full_path(b"hosts")).unwrap_or_default();
        let libraries = fs::read(self.full_path(b"ld.so.cache")).unwrap_or_default();
        for (name, content) in generated_files(&hosts, &libraries) {
            let path = RepoPath::new(name)?;
            sink(&path, new_file(content.as_bytes())).at(path.as_path())?;
            written.insert(path);
        }
        self.write_mount_points(sink, folders, written)
    }

    /// Adds an empty file or folder for each mount. `written` has every path that is already in the
    /// copy, and `folders` has those that are folders.
    fn write_mount_points(
        &self,
        sink: Sink,
        mut folders: HashSet<RepoPath>,
        mut written: HashSet<RepoPath>,
    ) -> Result<()> {
        for mount in &self.mounts {
            let Ok(below) = mount.inside.strip_prefix(self.full_path(b"")) else {
                continue;
            };
            let mount_point = RepoPath::new(below.as_os_str().as_bytes())?;
            for path in mount_point.ancestors().chain([mount_point.clone()]) {
                let has_folder = path.parent().is_root() || folders.contains(&path.parent());
                if !has_folder || !written.insert(path.clone()) {
                    continue;
                }
                if path == mount_point && !mount.host.is_dir() {
                    sink(&path, new_file(b"")).at(path.as_path())?;
                } else {
                    sink(&path, LayerItem::Folder).at(path.as_path())?;
                    folders.insert(path);
                }
            }
        }
        Ok(())
    }
}

fn new_file(content: &[u8]) -> LayerItem<'_> {
    LayerItem::File {
        content,
        executable: false,
        modified: std::time::SystemTime::now(),
    }
}

/// Whether `path` itself matches one of the patterns in `list`.
fn matches_any(list: &str, path: &[u8]) -> bool {
    let mut patterns = list.split_ascii_whitespace();
    patterns.any(|pattern| match pattern.strip_suffix('*') {
        Some(start) => path.starts_with_str(start) && !path.contains(&b'/'),
        None => path == pattern.as_bytes(),
    })
}

/// Whether `path` is, or is inside, one of `TOOLCHAINS`.
fn belongs_to_toolchain(path: &RepoPath) -> bool {
    // Web applications such as phpMyAdmin keep their database's login under names like PHP's own.
    let top = path.components().next().unwrap_or_default();
    let is_application = top.starts_with(b"php") && top.get(3).is_some_and(u8::is_ascii_alphabetic);
    let mut ancestors = path.ancestors().chain([path.clone()]);
    !is_application && ancestors.any(|step| matches_any(TOOLCHAINS, step.as_bytes()))
}

/// Whether `path` is in `TOOLCHAINS`, or is a folder on the way to something that is.
fn leads_to_toolchain(path: &[u8]) -> bool {
    let is_above = |pattern: &str| {
        let rest = pattern.as_bytes().strip_prefix(path);
        rest.is_some_and(|rest| rest.starts_with(b"/"))
    };
    matches_any(TOOLCHAINS, path) || TOOLCHAINS.split_ascii_whitespace().any(is_above)
}

/// Whether a change to `path` must lead to a new copy. A link is watched through its folder.
fn is_watched(path: &RepoPath, found: &Metadata) -> bool {
    leads_to_toolchain(path.as_bytes()) || belongs_to_toolchain(path) && !found.is_symlink()
}

/// Whether every user of the machine may read it. That FTL can read it proves nothing, since FTL
/// may run as root.
fn is_public(found: &Metadata) -> bool {
    let needed = if found.is_dir() { 0o005 } else { 0o004 };
    found.is_symlink() || found.mode() & needed == needed
}

/// Returns the files that give the sandbox its own account and host name. `hosts` is the host's
/// `/etc/hosts`, whose loopback names are kept, and `libraries` is the loader's cache.
fn generated_files(hosts: &str, libraries: &[u8]) -> [(&'static str, String); 5] {
    // Naming a module that is not installed turns "no such name" into a system error, which stops
    // Ruby.
    let resolvers = if libraries.contains_str("libnss_myhostname.") {
        "files myhostname"
    } else {
        "files"
    };
    let mut names = String::from(
        "127.0.0.1 localhost localhost.localdomain ftl\n::1 localhost ip6-localhost ip6-loopback\n",
    );
    let local_line = |line: &str| {
        let mut words = line.split('#').next()?.split_whitespace();
        let address = words.next()?.parse().ok().filter(IpAddr::is_loopback)?;
        let own = Vec::from_iter(words.filter(|name| *name != "localhost"));
        (!own.is_empty()).then(|| format!("{address} {}\n", own.join(" ")))
    };
    names.extend(hosts.lines().filter_map(local_line).take(MAX_LOCAL_NAMES));
    [
        (
            "passwd",
            format!("{USER}:x:{USER_ID}:{USER_ID}::{HOME}:/bin/sh\n"),
        ),
        ("group", format!("{USER}:x:{USER_ID}:\n")),
        ("hostname", "ftl\n".into()),
        ("hosts", names),
        (
            "nsswitch.conf",
            format!("passwd: files\ngroup: files\nhosts: {resolvers}\n"),
        ),
    ]
}
