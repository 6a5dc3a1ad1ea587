//! The `/etc` of a sandbox with no image: a cached copy of the host's, without what is private.
//!
//! A file enters if it is still as its package shipped it. One that was written on this machine
//! enters only if a toolchain needs it. Both kinds are searched for secrets.
//!
//! It is a copy because a view would show a file that is added or replaced while a task runs.

mod screen;
mod shipped;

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
use ftl_core::domain::layer::{Item, Sink};
use ftl_core::domain::path::RepoPath;
use ftl_core::trusted::secrets::Vault;
use ftl_sandbox::layers::{Layer, LayerCache};
use ftl_sandbox::{Etc, HOME, Mount, Spec, TRUST_BUNDLE, USER, USER_ID};

use self::shipped::Shipped;
use super::screened;
use crate::flow::workspace::launch::Launcher;
use crate::flow::{Failure, Result};

const ROLE: &str = "etc";
/// Changes with the rule, and with each release, whose detector may find more.
const FORMAT: &str = concat!("2-", env!("CARGO_PKG_VERSION"));
/// Projects share a copy, unless they live in `/etc` or mount a part of it.
const COPIES_KEPT: usize = 3;
const MAX_FILE_BYTES: u64 = 4 << 20;
/// Lists that block advertisers point thousands of names at the loopback.
const MAX_LOCAL_NAMES: usize = 64;

/// What sets up the machine, its accounts, network, services and logins, and not a program. It
/// stays out even as it was shipped. A name ending in `*` is a prefix.
const THE_MACHINES_OWN: &str = ".* anacrontab apt bash.bashrc bashrc cloud cron* crypttab default \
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
/// Programs with a built-in path to the system's roots then trust the proxy too.
const SYSTEM_ROOTS: [&str; 3] = [
    "ssl/certs/ca-certificates.crt",
    "pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "ca-certificates/extracted/tls-ca-bundle.pem",
];

/// What decides a copy's content, besides the host's files.
struct Rule<'a> {
    /// The folder that has `etc`, `usr` and `var`.
    root: &'a Path,
    /// Folders that must not show.
    private: &'a [PathBuf],
    /// Each needs a place to be mounted on, as the copy is read-only.
    mounts: Vec<&'a Mount>,
}

/// The `/etc` for the sandbox that `spec` describes.
pub fn copy(launcher: &Launcher, spec: &Spec, vault: &Vault) -> Result<Etc> {
    let is_below = |mount: &&Mount| {
        mount
            .inside
            .parent()
            .is_some_and(|up| up.starts_with("/etc"))
    };
    let rule = Rule {
        root: Path::new("/"),
        private: &spec.private,
        mounts: spec.mounts.iter().filter(is_below).collect(),
    };
    let folder = launcher.context.home.home().path().join(ROLE);
    let (etc, left_out) = rule.cached(&folder, vault)?;
    if let Some(notice) = screened::left_out_of("/etc", left_out) {
        launcher.reporter.report(Event::Notice(notice));
    }
    Ok(etc)
}

impl Rule<'_> {
    fn place(&self, path: &[u8]) -> PathBuf {
        self.root.join("etc").join(OsStr::from_bytes(path))
    }

    /// Also returns the files that stay out because they hold one of the vault's secrets.
    fn cached(&self, folder: &Path, vault: &Vault) -> Result<(Etc, Vec<RepoPath>)> {
        let cache = LayerCache::open(folder)?;
        // The notes list what the last copy has to be watched for, so its folders are not read.
        let noted = cache.recall(ROLE).map(|last| fs::read(last.notes()));
        let noted = noted.and_then(io::Result::ok).unwrap_or_default();
        let mut layer = cache.layer(&self.name(&noted));
        if !layer.exists() {
            let mut found = Vec::new();
            self.list(&RepoPath::root(), &mut found);
            let watched = found.iter().filter(|(path, found)| is_watched(path, found));
            let notes = bstr::join("\0", watched.map(|(path, _)| path.as_bytes()));
            layer = cache.layer(&self.name(&notes));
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

    /// Changes when a package is installed, when a toolchain's settings appear, and when one of the
    /// `noted` files or folders changes. Any other file in a copy is a package's, and no secret.
    fn name(&self, noted: &[u8]) -> String {
        let noted = noted.split_str("\0").filter(|path| !path.is_empty());
        let places = noted.chain([&b"hosts"[..]]).map(|path| self.place(path));
        let mut stamps = Vec::new();
        for place in places.chain(shipped::DATABASES.map(|path| self.root.join(path))) {
            let stamp = fs::metadata(place)
                .map(|found| [found.ino() as i64, found.ctime(), found.ctime_nsec()]);
            stamps.extend(stamp.unwrap_or_default().map(i64::to_le_bytes));
        }
        // The time of `/etc` itself would not do: it changes with the network.
        let entries = fs::read_dir(self.place(b"")).into_iter().flatten();
        let names = entries.flatten().map(|entry| entry.file_name());
        let toolchains: BTreeSet<_> = names
            .filter(|name| leads_to_toolchain(name.as_bytes()))
            .collect();

        let etc = self.place(b"");
        let private = Vec::from_iter(
            self.private
                .iter()
                .filter(|folder| folder.starts_with(&etc)),
        );
        let rule = format!("{FORMAT} {toolchains:?} {private:?} {:?}", self.mounts);
        format!("{ROLE}-{}", key([rule.as_bytes(), stamps.as_flattened()]))
    }

    /// Adds what is in `folder`, each folder before what it holds.
    fn list(&self, folder: &RepoPath, found: &mut Vec<(RepoPath, Metadata)>) {
        let entries = fs::read_dir(self.place(folder.as_bytes()));
        for entry in entries.into_iter().flatten().flatten() {
            let path = folder.join(entry.file_name().as_bytes());
            let (Ok(path), Ok(mut metadata)) = (path, entry.metadata()) else {
                continue;
            };
            let place = entry.path();
            if is_in(THE_MACHINES_OWN, path.as_bytes())
                || self.private.contains(&place)
                || self.mounts.iter().any(|mount| mount.inside == place)
            {
                continue;
            }
            if metadata.is_symlink() && is_in(TOOLCHAINS, path.as_bytes()) {
                metadata = self.distant_target(&place).unwrap_or(metadata);
            }
            let is_entered = metadata.is_dir() && is_public(&metadata);
            found.push((path.clone(), metadata));
            if is_entered {
                self.list(&path, found);
            }
        }
    }

    /// What a link leads to, if that is public and the sandbox would not have it otherwise.
    fn distant_target(&self, link: &Path) -> Option<Metadata> {
        let target = link.canonicalize().ok()?;
        let shown = ["etc", "usr"].map(|name| self.root.join(name));
        let mut excluded = shown.iter().chain(self.private);
        let mut way = target.ancestors().take_while(|place| *place != self.root);
        let is_fit = !excluded
            .any(|folder| target.starts_with(folder) || folder.starts_with(&target))
            && way.all(|place| place.metadata().is_ok_and(|found| is_public(&found)));
        target.metadata().ok().filter(|_| is_fit)
    }

    /// What the sandbox sees of a file, if anything.
    fn content(&self, path: &RepoPath, found: &Metadata, shipped: &Shipped) -> Option<Vec<u8>> {
        let is_local_allowed = is_toolchains(path);
        let is_wanted = is_local_allowed || shipped.lists(path);
        if !is_wanted || !found.is_file() || found.len() > MAX_FILE_BYTES {
            return None;
        }
        let content = fs::read(self.place(path.as_bytes())).ok()?;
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
                sink(path, Item::Folder).at(path.as_path())?;
                folders.insert(path.clone());
            } else if SYSTEM_ROOTS.iter().any(|roots| path.as_bstr() == roots) {
                let target = TRUST_BUNDLE.as_bytes();
                sink(path, Item::Link { target }).at(path.as_path())?;
            } else if metadata.is_symlink()
                && let Ok(target) = fs::read_link(self.place(path.as_bytes()))
            {
                let target = target.as_os_str().as_bytes();
                sink(path, Item::Link { target }).at(path.as_path())?;
            } else if let Some(content) = self.content(path, metadata, &shipped) {
                let item = Item::File {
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
        let hosts = fs::read_to_string(self.place(b"hosts")).unwrap_or_default();
        let libraries = fs::read(self.place(b"ld.so.cache")).unwrap_or_default();
        for (name, content) in generated(&hosts, &libraries) {
            let path = RepoPath::new(name)?;
            sink(&path, new_file(content.as_bytes())).at(path.as_path())?;
            written.insert(path);
        }
        for mount in &self.mounts {
            let Ok(below) = mount.inside.strip_prefix(self.place(b"")) else {
                continue;
            };
            let place = RepoPath::new(below.as_os_str().as_bytes())?;
            for path in place.ancestors().chain([place.clone()]) {
                let has_folder = path.parent().is_root() || folders.contains(&path.parent());
                if !has_folder || !written.insert(path.clone()) {
                    continue;
                }
                if path == place && !mount.host.is_dir() {
                    sink(&path, new_file(b"")).at(path.as_path())?;
                } else {
                    sink(&path, Item::Folder).at(path.as_path())?;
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

/// Whether `path` itself matches one of the patterns in `list`.
fn is_in(list: &str, path: &[u8]) -> bool {
    let mut patterns = list.split_ascii_whitespace();
    patterns.any(|pattern| match pattern.strip_suffix('*') {
        Some(start) => path.starts_with_str(start) && !path.contains(&b'/'),
        None => path == pattern.as_bytes(),
    })
}

fn is_toolchains(path: &RepoPath) -> bool {
    // Web applications such as phpMyAdmin keep their database's login under names like PHP's own.
    let top = path.components().next().unwrap_or_default();
    let is_application = top.starts_with(b"php") && top.get(3).is_some_and(u8::is_ascii_alphabetic);
    let mut way = path.ancestors().chain([path.clone()]);
    !is_application && way.any(|step| is_in(TOOLCHAINS, step.as_bytes()))
}

/// Whether `path` is in `TOOLCHAINS`, or is a folder on the way to something that is.
fn leads_to_toolchain(path: &[u8]) -> bool {
    let is_above = |pattern: &str| {
        let rest = pattern.as_bytes().strip_prefix(path);
        rest.is_some_and(|rest| rest.starts_with(b"/"))
    };
    is_in(TOOLCHAINS, path) || TOOLCHAINS.split_ascii_whitespace().any(is_above)
}

/// A link needs no look of its own if its folder gets one.
fn is_watched(path: &RepoPath, found: &Metadata) -> bool {
    leads_to_toolchain(path.as_bytes()) || is_toolchains(path) && !found.is_symlink()
}

/// Whether every user of the machine may read it. That FTL can says nothing, as it may be root.
fn is_public(found: &Metadata) -> bool {
    let needed = if found.is_dir() { 0o005 } else { 0o004 };
    found.is_symlink() || found.mode() & needed == needed
}

/// The sandbox's own account and names, with the loopback's names from the host's `hosts` file.
/// `libraries` is the loader's cache.
fn generated(hosts: &str, libraries: &[u8]) -> [(&'static str, String); 5] {
    // A module that is not installed turns "no such name" into a system error, which stops Ruby.
    let resolvers = match libraries.contains_str("libnss_myhostname.") {
        true => "files myhostname",
        false => "files",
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

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use md5::{Digest, Md5};

    use super::*;

    struct Machine(tempfile::TempDir);

    impl Machine {
        fn set_mode(&self, name: &str, mode: u32) {
            fs::set_permissions(self.0.path().join(name), fs::Permissions::from_mode(mode))
                .unwrap();
        }

        fn write(&self, name: &str, content: &str) {
            let place = self.0.path().join(name);
            fs::create_dir_all(place.parent().unwrap()).unwrap();
            fs::write(place, content).unwrap();
        }

        fn copy(&self) -> Etc {
            let rule = Rule {
                root: self.0.path(),
                private: &[self.0.path().join("etc/php/project")],
                mounts: Vec::new(),
            };
            let cache = self.0.path().join("cache");
            rule.cached(&cache, &Vault::default()).unwrap().0
        }
    }

    #[test]
    fn a_file_enters_whole_only_as_its_package_shipped_it() {
        let machine = Machine(tempfile::tempdir().unwrap());
        let stock = "# Set password = yours\nkpasswd 464/tcp\n";
        let in_house = "api_token = q7Zt2Lm9Xw4Rk8Vn3Hd6Jp1c\n";
        let mut status = String::from("Conffiles:\n");
        for (name, shipped, now) in [
            ("tool/stock", stock, stock),
            ("tool/edited", stock, "socks5 host 1080 bob swordfish"),
            ("tool/in-house", in_house, in_house),
            ("cron.d/stock", stock, stock),
        ] {
            machine.write(&format!("etc/{name}"), now);
            status += &format!(" /etc/{name} {}\n", hex::encode(Md5::digest(shipped)));
        }
        machine.write("etc/tool/local", "size = 1\n");
        machine.write("etc/phpmyadmin/local", "size = 1\n");
        assert!(!machine.copy().folder.join("tool/stock").exists());

        machine.write("var/lib/dpkg/status", &status);
        let folder = machine.copy().folder;
        assert_eq!(
            fs::read_to_string(folder.join("tool/stock")).unwrap(),
            stock
        );
        for hidden in [
            "tool/edited",
            "tool/in-house",
            "tool/local",
            "phpmyadmin/local",
            "cron.d",
        ] {
            assert!(!folder.join(hidden).exists(), "{hidden}");
        }
    }

    #[test]
    fn a_copy_follows_a_toolchains_public_settings_and_not_the_network() {
        let machine = Machine(tempfile::tempdir().unwrap());
        for name in ["php.ini", "closed.ini", "closed/open.ini", "project/notes"] {
            machine.write(&format!("etc/php/{name}"), "size = 1\n");
        }
        machine.set_mode("etc/php/closed.ini", 0o640);
        machine.set_mode("etc/php/closed", 0o750);

        let first = machine.copy();
        assert!(first.folder.join("php/php.ini").exists());
        for hidden in ["php/closed.ini", "php/closed", "php/project"] {
            assert!(!first.folder.join(hidden).exists(), "{hidden}");
        }
        machine.write("etc/resolv.conf", "");
        assert_eq!(machine.copy().folder, first.folder);

        machine.set_mode("etc/php/php.ini", 0o600);
        assert!(!machine.copy().folder.join("php/php.ini").exists());
        for number in 0..=COPIES_KEPT {
            let name = format!("java-{number}/jvm.cfg");
            machine.write(&format!("etc/{name}"), "size = 1\n");
            assert!(machine.copy().folder.join(name).exists());
        }
        assert!(first.folder.exists(), "a sandbox still has it");
    }

    #[test]
    fn a_link_to_where_the_sandbox_cannot_follow_brings_its_public_target() {
        let machine = Machine(tempfile::tempdir().unwrap());
        machine.write("etc/hosts", "");
        for (link, target) in [("localtime", "run/host/zone"), ("timezone", "closed/zone")] {
            machine.write(target, "TZif2");
            let root = machine.0.path();
            symlink(root.join(target), root.join("etc").join(link)).unwrap();
        }
        machine.set_mode("closed", 0o700);
        let folder = machine.copy().folder;
        assert!(!folder.join("localtime").is_symlink() && folder.join("localtime").exists());
        assert!(folder.join("timezone").is_symlink());
    }
}
