//! What a workspace layer is made of.

use std::io;
use std::path::Path;
use std::time::SystemTime;

use super::path::RepoPath;

/// One thing to write into a layer.
pub enum LayerItem<'a> {
    /// A folder. It must come before anything inside it.
    Folder,
    /// Sets the modification time of a folder that was written earlier. It must come after all that
    /// the folder holds.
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
    /// A file that is the same as this one in another layer. The two may be hard links.
    SameAsFile(&'a Path),
    /// Hides what the layers below have at this path.
    Whiteout,
}

/// A function that writes a layer's items. Several threads may call it at once.
pub type Sink<'a> = &'a (dyn Fn(&RepoPath, LayerItem<'_>) -> io::Result<()> + Sync);
