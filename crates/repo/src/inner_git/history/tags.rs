//! The tags on the commits of a history.

use std::collections::{HashMap, HashSet};

use bstr::{BString, ByteSlice};
use gix::ObjectId;
use gix::objs::Kind;

use ftl_core::domain::layer::Sink;
use ftl_core::trusted::known::KnownSecrets;

use super::{NO_MESSAGE, headers, identity_without_secret};
use crate::git::parse_id;
use crate::inner_git::{ObjectWriter, file, put};
use crate::{Repo, Result};

/// A tag on one of the history's commits. Its `Debug` form is part of the layer's cache key.
#[derive(Debug)]
pub struct Tag {
    /// The full ref name, with `refs/tags/`.
    name: BString,
    /// The tag object, or the commit itself.
    target: ObjectId,
    commit: ObjectId,
}

/// Returns the tags on `commits`, except any whose name holds a secret.
pub fn find(repo: &Repo, commits: &HashSet<ObjectId>, known: &KnownSecrets) -> Result<Vec<Tag>> {
    let mut tags = list_files(repo).map_or_else(|| list_with_git(repo), Ok)?;
    tags.retain(|tag| commits.contains(&tag.commit) && !known.holds_real_value(&tag.name));
    Ok(tags)
}

/// Lists the tags with gix, which saves starting git and reading the objects of packed tags.
/// Returns None for a reftable, or on any error.
fn list_files(repo: &Repo) -> Option<Vec<Tag>> {
    if repo.common_dir().join("reftable").exists() {
        return None;
    }
    let mut tags = Vec::new();
    for reference in repo.objects.references().ok()?.tags().ok()? {
        let mut reference = reference.ok()?;
        tags.push(Tag {
            name: reference.name().as_bstr().into(),
            target: reference.try_id()?.detach(),
            commit: reference.peel_to_id().ok()?.detach(),
        });
    }
    Some(tags)
}

fn list_with_git(repo: &Repo) -> Result<Vec<Tag>> {
    let format = "--format=%(refname) %(objectname) %(*objectname)";
    let listed = repo
        .git
        .call("for-each-ref")
        .args([format, "refs/tags"])
        .run()?;
    let mut tags = Vec::new();
    for line in listed.lines() {
        let words: Vec<_> = line.trim_ascii_end().split_str(" ").collect();
        let ([name, target @ commit] | [name, target, commit]) = words[..] else {
            continue;
        };
        tags.push(Tag {
            name: name.into(),
            target: parse_id(target)?,
            commit: parse_id(commit)?,
        });
    }
    Ok(tags)
}

/// Writes the tags' objects and refs. `new_ids` maps each commit to its rewritten id.
pub fn write(
    repo: &Repo,
    tags: &[Tag],
    new_ids: &HashMap<ObjectId, ObjectId>,
    known: &KnownSecrets,
    writer: &mut ObjectWriter,
    sink: Sink,
) -> Result<()> {
    let mut refs = Vec::new();
    let mut written = HashSet::new();
    for tag in tags {
        let mut id = new_ids[&tag.commit];
        if tag.target != tag.commit {
            let text = rewrite(repo.read_object(tag.target, "tag")?, tag, id, known);
            id = gix::objs::compute_hash(id.kind(), Kind::Tag, &text)?;
            if written.insert(id) {
                writer.write(id, Kind::Tag, &text)?;
            }
        }
        refs.extend([format!("{id} ").as_bytes(), &tag.name, b"\n"].concat());
    }
    if refs.is_empty() {
        return Ok(());
    }
    put(sink, ".git/packed-refs", file(&refs))
}

/// Returns the tag object `text`, changed to name `commit` and to hold no secret.
fn rewrite(text: Vec<u8>, tag: &Tag, commit: ObjectId, known: &KnownSecrets) -> Vec<u8> {
    let start = format!("object {commit}\ntype commit\n");
    if text.starts_with_str(&start) && !known.holds_real_value(&text) {
        return text;
    }
    let name = tag.name.strip_prefix(b"refs/tags/").unwrap_or(&tag.name);
    let mut new = [start.as_bytes(), b"tag ", name, b"\n"].concat();
    // `git describe` goes by its time, where a commit has several tags.
    for tagger in headers(&text, "tagger") {
        let tagger = identity_without_secret(tagger, known);
        new.extend([b"tagger ".as_slice(), tagger.as_slice(), b"\n"].concat());
    }
    let message = text.split_once_str("\n\n").unwrap_or_default().1;
    // Any signature is dropped, because it would not match the new text.
    let unsigned = message
        .find("\n-----BEGIN ")
        .map_or(message, |end| &message[..=end]);
    new.push(b'\n');
    new.extend(if known.holds_real_value(unsigned) {
        NO_MESSAGE
    } else {
        unsigned
    });
    new
}
