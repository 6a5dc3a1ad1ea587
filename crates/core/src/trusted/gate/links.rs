//! Follows links as the kernel would, without leaving the tree.

pub mod aliases;

use std::io;

use bstr::ByteSlice;

use super::limits::MAX_PATH_BYTES;
use super::names::{fold, is_git_dir};
use super::tree::Tree;
use crate::domain::change::Node;
use crate::domain::path::RepoPath;

/// The most links that one route may pass. Linux has the same limit.
const MAX_HOPS: usize = 40;
/// Bounds the work on targets padded with `a/../a/../`.
const MAX_STEPS: usize = 512;

/// Where a path leads once its links are followed.
pub struct Route {
    /// The final path, or None if the route leaves the tree, enters `.git` or never ends.
    pub end: Option<RepoPath>,
    /// Each folder, link and file that the route visits, in order.
    pub through: Vec<RepoPath>,
}

pub fn follow(tree: &Tree, path: &RepoPath) -> io::Result<Route> {
    let mut through = Vec::new();
    let end = walk(tree, path, &mut through)?;
    Ok(Route { end, through })
}

fn walk(tree: &Tree, path: &RepoPath, through: &mut Vec<RepoPath>) -> io::Result<Option<RepoPath>> {
    let mut ahead: Vec<Vec<u8>> = path.components().rev().map(Vec::from).collect();
    let mut here = RepoPath::root();
    let mut hops = 0;
    while let Some(name) = ahead.pop() {
        match &name[..] {
            b"" | b"." => continue,
            b".." if here.is_root() => return Ok(None),
            b".." => {
                here = here.parent();
                continue;
            }
            _ if is_git_dir(&name) || through.len() > MAX_STEPS => return Ok(None),
            _ => {}
        }
        let Ok(spelled) = here.join(&name) else {
            return Ok(None);
        };
        // On macOS, `A/..` goes through a link called `a`.
        let listing = tree.list(&here)?;
        let same_name = listing.get(&fold(&name)).map_or(&[][..], Vec::as_slice);
        let found = same_name
            .iter()
            .find(|(path, _)| *path == spelled)
            .or(same_name.first());
        let (next, node) = found.cloned().unwrap_or((spelled, Node::Folder));
        through.push(next.clone());
        if node != Node::Link {
            here = next;
            continue;
        }
        hops += 1;
        let target = tree.link_target(&next)?;
        if hops > MAX_HOPS || !is_relative(&target) {
            return Ok(None);
        }
        ahead.extend(target.rsplit_str("/").map(Vec::from));
    }
    Ok(Some(here))
}

/// Whether a link's target is a relative path, even on Windows, where `C:` and a backslash have
/// meanings.
fn is_relative(target: &[u8]) -> bool {
    !matches!(target, [] | [b'/', ..] | [_, b':', ..])
        && target.len() <= MAX_PATH_BYTES
        && !target.contains(&b'\\')
}

/// Resolves a path that is written in a file against `folder`, without following links. Returns
/// None if the result is outside the repository.
pub fn resolve(folder: &RepoPath, written: &str) -> Option<RepoPath> {
    let written = written.replace('\\', "/");
    if !is_relative(written.as_bytes()) || written.starts_with('~') {
        return None;
    }
    written
        .split('/')
        .try_fold(folder.clone(), |here, name| match name {
            "" | "." => Some(here),
            ".." => (!here.is_root()).then(|| here.parent()),
            _ => here.join(name).ok(),
        })
}
