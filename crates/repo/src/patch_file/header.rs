//! Parses a file's header: the lines from `diff --git` to the first hunk. git2 is not used for
//! this, because it misreads names with spaces and panics on a mode that it does not know.

use bstr::ByteSlice;
use git2::{Delta, FileMode};

use ftl_core::domain::path::RepoPath;

use super::prefixes::{MAX_PREFIX_BYTES, PrefixedNames};
use super::{DIFF_LINE, PatchError, Result};

/// The indexes of a file's two sides in an array.
const OLD: usize = 0;
const NEW: usize = 1;

/// What a patch says about one file, apart from its hunks.
pub struct Header<'a> {
    pub status: Delta,
    pub paths: FilePaths,
    /// Whether this is a binary file whose new content the patch leaves out.
    pub lacks_content: bool,
    /// The old and the new mode. A mode that the header does not state is `Unreadable`.
    pub modes: [FileMode; 2],
    /// The start of the old blob's id.
    pub blob: Option<&'a str>,
}

/// What a header says of the file's path.
pub enum FilePaths {
    /// A rename or a copy states both paths without prefixes.
    Moved { from: RepoPath, to: RepoPath },
    /// Any other change gives only names with prefixes, from which the path has to be worked out.
    InPlace(PrefixedNames),
}

pub fn damaged(what: &str) -> PatchError {
    PatchError::Damaged(format!("a file's header has {what}"))
}

/// Parses one file's header. `has_body` says whether hunks follow it. If none do, the header ends
/// at the first unknown line.
pub fn parse(text: &[u8], has_body: bool) -> Result<Header<'_>> {
    let mut lines = text.lines_with_terminator().map(super::without_newline);
    let both_names = &lines.next().unwrap_or(DIFF_LINE)[DIFF_LINE.len()..];
    if both_names.ends_with(b"\r") {
        return Err(PatchError::Crlf);
    }
    let mut status = Delta::Modified;
    let mut modes = [FileMode::Unreadable; 2];
    let mut blob = None;
    let mut moved_paths = [None, None];
    let mut name_lines = Vec::new();
    let mut lacks_content = false;
    for line in lines {
        let after = |start: &str| line.strip_prefix(start.as_bytes());
        if let Some(text) = after("old mode ") {
            modes[OLD] = mode(text)?;
        } else if let Some(text) = after("new mode ") {
            modes[NEW] = mode(text)?;
        } else if let Some(text) = after("deleted file mode ") {
            status = Delta::Deleted;
            modes[OLD] = mode(text)?;
        } else if let Some(text) = after("new file mode ") {
            status = Delta::Added;
            modes[NEW] = mode(text)?;
        } else if let Some(text) = after("rename from ").or(after("rename old ")) {
            status = Delta::Renamed;
            moved_paths[OLD] = Some(RepoPath::new(name(text)?)?);
        } else if let Some(text) = after("copy from ") {
            status = Delta::Copied;
            moved_paths[OLD] = Some(RepoPath::new(name(text)?)?);
        } else if let Some(text) = after("rename to ")
            .or(after("rename new "))
            .or(after("copy to "))
        {
            moved_paths[NEW] = Some(RepoPath::new(name(text)?)?);
        } else if let Some(text) = after("index ") {
            blob = text
                .split_once_str("..")
                .and_then(|(old, _)| old.to_str().ok());
            if let Some((_, text)) = text.split_once_str(" ") {
                let stated = mode(text)?;
                for side in &mut modes {
                    if *side == FileMode::Unreadable {
                        *side = stated;
                    }
                }
            }
        } else if let Some(text) = after("--- ") {
            name_lines.push((OLD, text));
        } else if let Some(text) = after("+++ ") {
            name_lines.push((NEW, text));
        } else if after("Binary files ").is_some() {
            lacks_content = true;
        } else if after("similarity index ")
            .or(after("dissimilarity index "))
            .is_none()
        {
            if has_body {
                return Err(damaged("a line that git does not write"));
            }
            break;
        }
    }

    let is_move = matches!(status, Delta::Renamed | Delta::Copied);
    // Git goes by the `---` and `+++` lines, so a file must not have one name there and another
    // above.
    let mut stated = Vec::new();
    for (side, text) in name_lines {
        let has_no_file = matches!((side, status), (OLD, Delta::Added) | (NEW, Delta::Deleted));
        if !has_no_file {
            stated.push((side, name(text)?));
        } else if !text.starts_with(b"/dev/null") {
            return Err(damaged("names that disagree"));
        }
    }
    let paths = match moved_paths {
        [Some(from), Some(to)] if is_move => {
            let paths = [from.as_bytes(), to.as_bytes()];
            let names_agree = stated
                .iter()
                .all(|(side, name)| name.ends_with(paths[*side]));
            if !names_agree {
                return Err(damaged("names that disagree"));
            }
            FilePaths::Moved { from, to }
        }
        [None, None] => FilePaths::InPlace(split_names(both_names, &stated)?),
        _ => return Err(damaged("no clear name")),
    };
    Ok(Header {
        status,
        paths,
        lacks_content: lacks_content && status != Delta::Deleted,
        modes,
        blob,
    })
}

fn mode(text: &[u8]) -> Result<FileMode> {
    Ok(match text {
        b"100644" | b"100664" => FileMode::Blob,
        b"100755" => FileMode::BlobExecutable,
        b"120000" => FileMode::Link,
        b"160000" => FileMode::Commit,
        _ => return Err(damaged("a file mode that git does not use")),
    })
}

/// Splits a `diff --git` line into its two names, which must agree with those `stated` on the `---`
/// and `+++` lines. Both may hold spaces, but they differ only in their prefixes, so the space
/// between them is near the middle.
fn split_names(line: &[u8], stated: &[(usize, Vec<u8>)]) -> Result<PrefixedNames> {
    let is_central = |space: &usize| space.abs_diff(line.len() / 2) <= MAX_PREFIX_BYTES;
    let split = |space: usize| {
        Some(PrefixedNames([
            name(&line[..space]).ok()?,
            name(&line[space + 1..]).ok()?,
        ]))
    };
    let agrees = |names: &PrefixedNames| stated.iter().all(|(side, name)| names.0[*side] == *name);
    let splits = line.find_iter(" ").filter(is_central).filter_map(split);
    let best = splits
        .filter(agrees)
        .max_by_key(PrefixedNames::shared_bytes);
    best.ok_or_else(|| damaged("names that disagree"))
}

/// Reads a name, which may be quoted. A tab ends it.
fn name(text: &[u8]) -> Result<Vec<u8>> {
    let text = text.split_str("\t").next().unwrap_or_default();
    match gix::quote::ansi_c::undo(text.as_bstr()) {
        Ok((name, length)) if length == text.len() => Ok(name.to_vec()),
        _ => Err(damaged("bad quoting")),
    }
}
