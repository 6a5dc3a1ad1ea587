//! What an agent changed, and the tree that it started from.

use std::io;

use bstr::BString;
use bytes::Bytes;

use super::path::RepoPath;

/// The content at one path, on either side of a change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    File {
        content: Bytes,
        executable: bool,
    },
    Link {
        target: Bytes,
    },
    /// A submodule's commit, in hexadecimal.
    Gitlink {
        commit: String,
    },
    /// A device, socket or pipe.
    Special,
    /// Something whose content was never fetched, because the gate did not want it.
    Unread(Shape),
}

/// What is known of a path before it is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    File { size: u64 },
    Folder,
}

/// One path that differs. A rename is a deletion and an addition.
///
/// Folders have no changes of their own: when a folder replaces a file, the file is deleted and
/// each file in the folder is added.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub path: RepoPath,
    pub old: Option<Entry>,
    pub new: Option<Entry>,
}

/// The kind of thing at a path, without its content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Node {
    File,
    Link,
    Gitlink,
    Folder,
}

/// Files of the user's that git ignores now, and would see after a change to an ignore file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unignored {
    pub ignore_file: RepoPath,
    /// The files, as `RepoPath` displays them. A folder ends in `/`.
    pub names: Vec<String>,
}

/// A read-only view of the project as it was before a change.
pub trait BaseTree {
    /// Returns the names in `folder`, or none if it is not a folder.
    fn list(&self, folder: &RepoPath) -> io::Result<Vec<(BString, Node)>>;

    /// Returns the kind of thing at `path`. Links are never followed.
    fn node(&self, path: &RepoPath) -> io::Result<Option<Node>>;

    /// Returns the file, link or gitlink at `path`.
    fn read(&self, path: &RepoPath) -> io::Result<Option<Entry>>;

    /// Whether git's ignore rules match `path` itself. Tracked paths can match too.
    fn is_ignored(&self, path: &RepoPath, is_folder: bool) -> io::Result<bool>;

    /// Whether `path` itself was kept out of the snapshot: by `.ftlignore`, or as a file of the
    /// user's that was too large or held a secret. The sandbox never saw what is there.
    fn is_left_out(&self, path: &RepoPath, is_folder: bool) -> io::Result<bool>;

    /// Whether a file of the user's somewhere in `folder` was kept out of the snapshot.
    fn has_left_out_below(&self, folder: &RepoPath) -> bool;

    /// Returns the path of every link in the tree.
    fn links(&self) -> io::Result<Vec<RepoPath>>;

    /// Returns the ignored files in the user's working tree that these changes would show to git.
    fn unignored_by(&self, changes: &[&Change]) -> io::Result<Vec<Unignored>>;
}
