//! What a workspace layer is made of.

use std::io;
use std::path::Path;
use std::time::SystemTime;

use super::path::RepoPath;

pub enum Item<'a> {
    /// Comes before anything inside it.
    Folder,
    File {
        content: &'a [u8],
        executable: bool,
        modified: SystemTime,
    },
    Link {
        target: &'a [u8],
    },
    /// The same as this file of another layer, with which it may share its place on the disk.
    Twin(&'a Path),
    /// Hides what the layers below have at this path.
    Whiteout,
}

/// Takes a layer's items, from several threads at once.
pub type Sink<'a> = &'a (dyn Fn(&RepoPath, Item<'_>) -> io::Result<()> + Sync);
