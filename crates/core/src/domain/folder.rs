//! Creates folders that only the user can enter.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

/// Creates a folder, and any missing parents, that no other user can enter. FTL's folders hold
/// source code, and an agent can leave a set-user-id program in one.
pub fn create_private(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}
