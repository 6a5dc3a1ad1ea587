use std::os::unix::fs::{PermissionsExt, symlink};

use md5::{Digest, Md5};

use super::*;

struct Machine(tempfile::TempDir);

impl Machine {
    fn set_mode(&self, name: &str, mode: u32) {
        fs::set_permissions(self.0.path().join(name), fs::Permissions::from_mode(mode)).unwrap();
    }

    fn write(&self, name: &str, content: &str) {
        let full_path = self.0.path().join(name);
        fs::create_dir_all(full_path.parent().unwrap()).unwrap();
        fs::write(full_path, content).unwrap();
    }

    fn copy(&self) -> Etc {
        let copier = EtcCopier {
            root: self.0.path(),
            private: &[self.0.path().join("etc/php/project")],
            mounts: Vec::new(),
        };
        let cache = self.0.path().join("cache");
        copier.cached(&cache, &Vault::default()).unwrap().0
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
