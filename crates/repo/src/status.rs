//! How the working tree differs from HEAD, as `git status` tells it.

use std::collections::BTreeMap;

use bstr::ByteSlice;
use gix::ObjectId;

use ftl_core::domain::id::CommitId;
use ftl_core::domain::path::RepoPath;

use crate::Result;
use crate::blobs::LARGE_BYTES;
use crate::git::{Git, parse_id, unreadable};
use crate::tree::{Kind, Slot};

#[derive(Default)]
pub struct Status {
    pub head: Option<CommitId>,
    pub dirty: BTreeMap<RepoPath, Dirt>,
    /// Those outside ignored folders, which git does not enter.
    pub ignored_files: Vec<RepoPath>,
    pub nested_repositories: Vec<RepoPath>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dirt {
    Deleted,
    /// The index has what the working tree has.
    Staged(Slot),
    /// Tracked, with the kind that git sees on disk.
    Edited(Kind),
    Untracked,
}

/// A tracked path that `git status` has been told not to look at.
pub struct Unwatched {
    pub path: RepoPath,
    /// With skip-worktree, a missing file is not a deleted one.
    pub may_be_absent: bool,
}

pub fn unwatched(git: &Git) -> Result<Vec<Unwatched>> {
    let listed = git.call("ls-files").args(["-z", "-v", "--sparse"]).run()?;
    let mut found = Vec::new();
    for line in listed.split_str("\0").filter(|line| !line.ends_with(b"/")) {
        if let [tag @ (b'h' | b's' | b'S'), b' ', path @ ..] = line {
            let path = RepoPath::new(path)?;
            let may_be_absent = *tag != b'h';
            found.push(Unwatched {
                path,
                may_be_absent,
            });
        }
    }
    Ok(found)
}

pub fn status(git: &Git, lists_untracked: bool) -> Result<Status> {
    // Git maps a smaller file into memory whole, to see whether it has changed.
    let streams = [format!("core.bigFileThreshold={LARGE_BYTES}")];
    let output = git
        .call_with("status", &streams)
        .args(["--porcelain=v2", "-z", "--branch", "--no-ahead-behind"])
        .args(match lists_untracked {
            true => ["--untracked-files=all", "--ignored=matching"],
            false => ["--untracked-files=no", "--ignored=no"],
        })
        .args(["--no-renames", "--ignore-submodules=dirty"])
        .run()?;
    let mut status = Status::default();
    for line in output.split_str("\0").filter(|line| !line.is_empty()) {
        let fields = |count| line.splitn_str(count, " ").collect::<Vec<_>>();
        let rest = line.get(2..).unwrap_or_default();
        match (line[0], rest.strip_suffix(b"/")) {
            (b'#', _) => {
                if let Some(head) = rest.strip_prefix(b"branch.oid ") {
                    status.head = ObjectId::from_hex(head).ok().map(CommitId);
                }
            }
            (b'!', Some(_)) => {}
            (b'!', None) => status.ignored_files.push(RepoPath::new(rest)?),
            (b'?', Some(folder)) => status.nested_repositories.push(RepoPath::new(folder)?),
            // Untracked paths come last, so after `git rm --cached` this replaces the deletion.
            (b'?', None) => drop(status.dirty.insert(RepoPath::new(rest)?, Dirt::Untracked)),
            (b'1', _) => {
                let [_, states, _, _, in_index, on_disk, _, id, path] = fields(9)[..] else {
                    return Err(unreadable(line));
                };
                let is_staged = states.ends_with(b".");
                let dirt = tracked(if is_staged { in_index } else { on_disk }, is_staged, id)?;
                status.dirty.insert(RepoPath::new(path)?, dirt);
            }
            (b'u', _) => {
                let [_, _, _, _, _, _, on_disk, _, ours, _, path] = fields(11)[..] else {
                    return Err(unreadable(line));
                };
                status
                    .dirty
                    .insert(RepoPath::new(path)?, tracked(on_disk, false, ours)?);
            }
            _ => return Err(unreadable(line)),
        }
    }
    Ok(status)
}

fn tracked(mode: &[u8], is_staged: bool, id: &[u8]) -> Result<Dirt> {
    let kind = match mode {
        b"100644" => Kind::Blob,
        b"100755" => Kind::BlobExecutable,
        b"120000" => Kind::Link,
        b"160000" => Kind::Commit,
        _ => return Ok(Dirt::Deleted),
    };
    let id = parse_id(id)?;
    Ok(match kind {
        Kind::Commit if id.is_null() => Dirt::Deleted,
        kind if is_staged || kind == Kind::Commit => Dirt::Staged(Slot { kind, id }),
        kind => Dirt::Edited(kind),
    })
}
