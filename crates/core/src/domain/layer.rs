//! What a workspace layer is made of.

use std::io;
use std::path::Path;
use std::time::SystemTime;

use super::path::RepoPath;

pub enum Item<'a> {
    /// Comes before anything inside it.
    Folder,
    /// Dates a folder that was put earlier, once all that it holds is there.
    FolderTime(SystemTime),
    File {
        content: &'a [u8],
        executable: bool,
        modified: SystemTime,
    },
    /// A file that may not fit in memory.
    Stream {
        content: &'a mut dyn io::Read,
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
