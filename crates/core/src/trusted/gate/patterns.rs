//! Lists of gitignore-style patterns, matched against folded paths.

use bstr::ByteSlice;
use gix::glob::pattern::{Case, Mode};
use gix::glob::{Pattern, wildmatch};
use serde::Deserialize;

use super::names::{Folded, fold_case};

const SLASHES: wildmatch::Mode = wildmatch::Mode::NO_MATCH_SLASH_LITERAL;

/// A list of gitignore-style patterns. The last one that matches a path decides.
#[derive(Default, Deserialize)]
#[serde(from = "Vec<String>")]
pub struct Patterns(Vec<Glob>);

struct Glob {
    pattern: Pattern,
    /// The last component if it has no wildcard, which rules out most paths at once.
    name: Option<Vec<u8>>,
}

impl From<Vec<String>> for Patterns {
    fn from(lines: Vec<String>) -> Self {
        let parse = |line: &String| {
            let line = line.trim();
            let line = line
                .strip_prefix("./")
                .map_or(line.to_owned(), |rest| format!("/{rest}"));
            let pattern = Pattern::from_bytes(&fold_case(line.as_bytes()))?;
            let last = pattern.text.rsplit_str("/").next()?;
            let name = last.find_byteset(b"*?[\\").is_none().then(|| last.to_vec());
            Some(Glob { pattern, name })
        };
        Self(lines.iter().filter_map(parse).collect())
    }
}

impl Patterns {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the list matches `path` itself.
    pub fn matches(&self, path: &Folded, is_folder: bool) -> bool {
        self.decide(path.as_bytes(), is_folder) == Some(true)
    }

    /// Whether the list matches `path` or a folder above it. The deepest match decides.
    pub fn covers(&self, path: &Folded, is_folder: bool) -> bool {
        let path = path.as_bytes();
        let above = || {
            path.rfind_iter("/")
                .find_map(|end| self.decide(&path[..end], true))
        };
        !self.is_empty() && self.decide(path, is_folder).or_else(above) == Some(true)
    }

    /// Whether a pattern spells a way through `folder`, as `dist/*.js` does and `*.js` does not.
    pub fn leads_through(&self, folder: &Folded) -> bool {
        let mut patterns = self.0.iter().map(|glob| &glob.pattern);
        patterns.any(|Pattern { text, mode, .. }| {
            let mut starts = text.find_iter("/").map(|end| text[..end].as_bstr());
            !mode.contains(Mode::NEGATIVE)
                && starts.any(|start| {
                    start != "**" && wildmatch(start, folder.as_bytes().as_bstr(), SLASHES)
                })
        })
    }

    /// Returns whether the last matching pattern includes or excludes `path`, or None if none
    /// matches.
    fn decide(&self, path: &[u8], is_folder: bool) -> Option<bool> {
        if self.is_empty() {
            return None;
        }
        let start = path.rfind_byte(b'/').map(|slash| slash + 1);
        let last = self.0.iter().rfind(|Glob { pattern, name }| {
            name.as_ref()
                .is_none_or(|name| *name == path[start.unwrap_or(0)..])
                && pattern.matches_repo_relative_path(
                    path.as_bstr(),
                    start,
                    Some(is_folder),
                    Case::Sensitive,
                    SLASHES,
                )
        });
        last.map(|glob| !glob.pattern.is_negative())
    }
}
