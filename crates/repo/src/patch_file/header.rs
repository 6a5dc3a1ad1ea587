//! The lines between `diff --git` and a file's first hunk. git2 misreads names with spaces there,
//! and panics on a mode that it does not know.

use bstr::ByteSlice;
use git2::{Delta, FileMode};

use ftl_core::domain::path::RepoPath;

use super::prefixes::{MAX_PREFIX_BYTES, Names};
use super::{MARK, PatchError, Result};

pub struct Header<'a> {
    pub status: Delta,
    pub subject: Subject,
    /// Whether this is a binary file whose new content the patch leaves out.
    pub lacks_content: bool,
    /// Old and new; `Unreadable` where the header states none.
    pub modes: [FileMode; 2],
    /// The start of the old blob's id.
    pub blob: Option<&'a str>,
}

/// What a header says of the file's path.
pub enum Subject {
    /// A rename or a copy states both paths without prefixes.
    Moved {
        from: RepoPath,
        to: RepoPath,
    },
    InPlace(Names),
}

pub fn damaged(what: &str) -> PatchError {
    PatchError::Damaged(format!("a file's header has {what}"))
}

pub fn parse(text: &[u8], has_body: bool) -> Result<Header<'_>> {
    let mut lines = text.lines_with_terminator().map(super::without_newline);
    let both = &lines.next().unwrap_or(MARK)[MARK.len()..];
    if both.ends_with(b"\r") {
        return Err(PatchError::Crlf);
    }
    let mut status = Delta::Modified;
    let mut modes = [FileMode::Unreadable; 2];
    let mut blob = None;
    let mut names = [None, None];
    let mut repeated = Vec::new();
    let mut lacks_content = false;
    for line in lines {
        let after = |start: &str| line.strip_prefix(start.as_bytes());
        if let Some(text) = after("old mode ") {
            modes[0] = mode(text)?;
        } else if let Some(text) = after("new mode ") {
            modes[1] = mode(text)?;
        } else if let Some(text) = after("deleted file mode ") {
            status = Delta::Deleted;
            modes[0] = mode(text)?;
        } else if let Some(text) = after("new file mode ") {
            status = Delta::Added;
            modes[1] = mode(text)?;
        } else if let Some(text) = after("rename from ").or(after("rename old ")) {
            status = Delta::Renamed;
            names[0] = Some(RepoPath::new(name(text)?)?);
        } else if let Some(text) = after("copy from ") {
            status = Delta::Copied;
            names[0] = Some(RepoPath::new(name(text)?)?);
        } else if let Some(text) = after("rename to ")
            .or(after("rename new "))
            .or(after("copy to "))
        {
            names[1] = Some(RepoPath::new(name(text)?)?);
        } else if let Some(text) = after("index ") {
            blob = text
                .split_once_str("..")
                .and_then(|(old, _)| old.to_str().ok());
            if let Some((_, text)) = text.split_once_str(" ") {
                let stated = mode(text)?;
                modes = modes.map(|own| {
                    if own == FileMode::Unreadable {
                        stated
                    } else {
                        own
                    }
                });
            }
        } else if let Some(text) = after("--- ").or(after("+++ ")) {
            repeated.push((usize::from(line[0] == b'+'), text));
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
    // Git goes by the `---` and `+++` lines, so a file must not have one name there and another above.
    let mut stated = Vec::new();
    for (side, text) in repeated {
        if status != [Delta::Added, Delta::Deleted][side] {
            stated.push((side, name(text)?));
        } else if !text.starts_with(b"/dev/null") {
            return Err(damaged("names that disagree"));
        }
    }
    let subject = match names {
        [Some(from), Some(to)] if is_move => {
            let paths = [from.as_bytes(), to.as_bytes()];
            if !stated
                .iter()
                .all(|(side, name)| name.ends_with(paths[*side]))
            {
                return Err(damaged("names that disagree"));
            }
            Subject::Moved { from, to }
        }
        [None, None] => Subject::InPlace(split_names(both, &stated)?),
        _ => return Err(damaged("no clear name")),
    };
    Ok(Header {
        status,
        subject,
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
        _ => return Err(damaged("a mode that git lacks")),
    })
}

/// The two names on a `diff --git` line. Both may hold spaces, but they differ only in their
/// prefixes, so the space between them is near the middle.
fn split_names(line: &[u8], stated: &[(usize, Vec<u8>)]) -> Result<Names> {
    let is_central = |space: &usize| space.abs_diff(line.len() / 2) <= MAX_PREFIX_BYTES;
    let split = |space: usize| {
        Some(Names([
            name(&line[..space]).ok()?,
            name(&line[space + 1..]).ok()?,
        ]))
    };
    let agrees = |names: &Names| stated.iter().all(|(side, name)| names.0[*side] == *name);
    let splits = line.find_iter(" ").filter(is_central).filter_map(split);
    let best = splits.filter(agrees).max_by_key(Names::shared_bytes);
    best.ok_or_else(|| damaged("names that disagree"))
}

/// A tab ends a name.
fn name(text: &[u8]) -> Result<Vec<u8>> {
    let text = text.split_str("\t").next().unwrap_or_default();
    match gix::quote::ansi_c::undo(text.as_bstr()) {
        Ok((name, length)) if length == text.len() => Ok(name.to_vec()),
        _ => Err(damaged("bad quoting")),
    }
}
