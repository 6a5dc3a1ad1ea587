//! This crate's own files, from which the Dockerfile builds the static guest.

use include_dir::{Dir, include_dir};

static SOURCE: Dir = include_dir!("$CARGO_MANIFEST_DIR/src");

/// Returns each file's path in a checkout of FTL, and its content.
///
/// The lock file is a link to the workspace's. In a package, Cargo puts its own there.
pub fn files() -> Vec<(String, &'static [u8])> {
    let mut files: Vec<(String, &[u8])> = vec![
        ("Cargo.lock".into(), include_bytes!("../Cargo.lock")),
        (
            "crates/guest/Cargo.toml".into(),
            include_bytes!("../Cargo.toml"),
        ),
    ];
    let mut folders = vec![&SOURCE];
    while let Some(folder) = folders.pop() {
        folders.extend(folder.dirs());
        for file in folder.files() {
            let path = format!("crates/guest/src/{}", file.path().display());
            files.push((path, file.contents()));
        }
    }
    files
}
