//! Each rule has a hostile case and an innocent twin, over a tree in memory.

mod credentials;
mod indirect;
mod manual;
mod random;
mod reported;
mod withheld;

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use bstr::BString;
use bytes::Bytes;

use super::*;
use crate::domain::change::{Entry, Node, Unignored};

const PNG: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR";

/// Ignores the names `dist` and `*.log`, and leaves out the name `private`.
#[derive(Clone, Default)]
struct Memory(BTreeMap<RepoPath, Entry>);

impl BaseTree for Memory {
    fn list(&self, folder: &RepoPath) -> io::Result<Vec<(BString, Node)>> {
        let depth = folder.components().count();
        let inside = self.0.keys().filter(|path| path.is_within(folder));
        let names: BTreeSet<_> = inside
            .filter_map(|path| path.components().nth(depth))
            .collect();
        let node = |name| self.node(&folder.join(name).unwrap()).unwrap().unwrap();
        Ok(names
            .into_iter()
            .map(|name| (name.into(), node(name)))
            .collect())
    }

    fn node(&self, path: &RepoPath) -> io::Result<Option<Node>> {
        Ok(match self.0.get(path) {
            Some(Entry::Link { .. }) => Some(Node::Link),
            Some(Entry::Gitlink { .. }) => Some(Node::Gitlink),
            Some(_) => Some(Node::File),
            None => self
                .0
                .keys()
                .any(|file| file.is_within(path))
                .then_some(Node::Folder),
        })
    }

    fn read(&self, path: &RepoPath) -> io::Result<Option<Entry>> {
        Ok(self.0.get(path).cloned())
    }

    fn is_ignored(&self, path: &RepoPath, _: bool) -> io::Result<bool> {
        Ok(path.name() == b"dist" || path.name().ends_with(b".log"))
    }

    fn is_left_out(&self, path: &RepoPath, _: bool) -> io::Result<bool> {
        Ok(path.name() == b"private")
    }

    fn has_left_out_below(&self, folder: &RepoPath) -> bool {
        folder.name() == b"has-private"
    }

    fn links(&self) -> io::Result<Vec<RepoPath>> {
        let is_link = |(_, entry): &(_, &Entry)| matches!(entry, Entry::Link { .. });
        Ok(self
            .0
            .iter()
            .filter(is_link)
            .map(|(path, _)| path.clone())
            .collect())
    }

    fn unignored_by(&self, _: &[&Change]) -> io::Result<Vec<Unignored>> {
        Ok(Vec::new())
    }
}

fn path(text: &str) -> RepoPath {
    RepoPath::new(text).unwrap()
}

fn file(content: impl AsRef<[u8]>) -> Entry {
    Entry::File {
        content: Bytes::copy_from_slice(content.as_ref()),
        executable: false,
    }
}

fn link(target: &str) -> Entry {
    Entry::Link {
        target: Bytes::copy_from_slice(target.as_bytes()),
    }
}

/// A project, and what an agent does to it.
#[derive(Clone, Default)]
struct Case {
    base: Memory,
    edits: Vec<(RepoPath, Option<Entry>)>,
    context: GateContext,
    answers: Answers,
}

fn case() -> Case {
    Case::default()
}

impl Case {
    fn has(mut self, at: &str, entry: Entry) -> Self {
        self.base.0.insert(path(at), entry);
        self
    }

    fn put(mut self, at: &str, entry: Entry) -> Self {
        self.edits.push((path(at), Some(entry)));
        self
    }

    fn add(self, at: &str) -> Self {
        self.put(at, file(format!("new {}", at.len())))
    }

    fn edit(self, at: &str) -> Self {
        self.has(at, file("old")).add(at)
    }

    fn delete(mut self, at: &str, entry: Entry) -> Self {
        self.edits.push((path(at), None));
        self.has(at, entry)
    }

    fn rename(self, from: &str, to: &str, content: impl AsRef<[u8]>) -> Self {
        self.delete(from, file(&content)).put(to, file(&content))
    }

    fn policy(mut self, json: &str) -> Self {
        self.context.policy = serde_json::from_str(json).unwrap();
        self
    }

    fn allow(mut self, at: &str) -> Self {
        self.answers.allow.push(path(at));
        self
    }

    fn skip(mut self, at: &str) -> Self {
        self.answers.skip.push(path(at));
        self
    }

    fn gate(&self) -> Gate<'_> {
        Gate::new(&self.base, &self.context).unwrap()
    }

    fn check(&self) -> CheckedPatch {
        let change = |(path, new): &(RepoPath, Option<Entry>)| Change {
            path: path.clone(),
            old: self.base.0.get(path).cloned(),
            new: new.clone(),
        };
        self.gate()
            .check(self.edits.iter().map(change).collect(), &self.answers)
            .unwrap()
    }

    /// Asserts all that is withheld and found, each as `path rule` or `path:line rule`.
    #[track_caller]
    fn gives(&self, expected: &[&str]) {
        let patch = self.check();
        let withheld = patch
            .withheld()
            .iter()
            .map(|entry| format!("{} {}", entry.path, entry.rule));
        let found = patch.findings().iter().map(|finding| {
            let line = finding
                .line
                .map(|line| format!(":{line}"))
                .unwrap_or_default();
            format!("{}{line} {}", finding.path.as_ref().unwrap(), finding.rule)
        });
        assert_eq!(withheld.chain(found).collect::<Vec<_>>(), expected);
        if patch.withheld().is_empty() {
            assert_eq!(patch.kept().len(), self.edits.len());
        }
    }

    #[track_caller]
    fn passes(&self) {
        self.gives(&[]);
    }
}

fn paths(changes: &[Change]) -> Vec<String> {
    changes
        .iter()
        .map(|change| change.path.to_string())
        .collect()
}

fn utf16(text: &str) -> Vec<u8> {
    "\u{feff}"
        .encode_utf16()
        .chain(text.encode_utf16())
        .flat_map(u16::to_le_bytes)
        .collect()
}
