//! Finds the scripts and package sources that a manifest newly names, and ignores the rest of it.
//!
//! `hooks-policy/manifests.toml` says where each kind of manifest names such things. Both versions
//! of a file are searched, and what only the new one names is reported.

use std::collections::BTreeSet;
use std::io;

use bstr::ByteSlice;
use gix::glob::wildmatch;
use serde::Deserialize;
use serde_json::Value;

use crate::domain::change::{Change, Entry};
use crate::domain::path::RepoPath;
use crate::domain::rule::RuleId;
use crate::domain::text::decode;
use crate::domain::verdict::Finding;
use crate::trusted::gate::content::{bytes, is_link};
use crate::trusted::gate::links;
use crate::trusted::gate::names::{Folded, fold};
use crate::trusted::gate::patterns::Patterns;
use crate::trusted::gate::rules::{LazyRegex, Rules};
use crate::trusted::gate::tree::Tree;

/// The contents of `hooks-policy/manifests.toml`. `docs/gate.md` explains each field.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifests {
    manifest: Vec<Manifest>,
    /// Scripts that run because they lie beside a manifest.
    pair: Vec<ScriptPair>,
}

/// The file names of a manifest, and of a script that runs if it is in the same folder.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ScriptPair {
    script: String,
    manifest: String,
}

/// One kind of manifest, such as `Cargo.toml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Manifest {
    paths: Patterns,
    format: Format,
    watch: Vec<WatchedField>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    Json,
    Toml,
    Yaml,
    Text,
}

/// One place in a manifest that names a script or a source.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WatchedField {
    rule: RuleId,
    #[serde(default)]
    keys: Vec<String>,
    pattern: Option<LazyRegex>,
    unless: Option<LazyRegex>,
    names: Option<PathKind>,
    /// How many values a file that had none may gain without a finding. Every lock file names its
    /// usual registry, for example.
    #[serde(default)]
    expected: usize,
}

/// What kind of path a watched value is.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum PathKind {
    /// A file that is held along with the manifest, if the patch writes it.
    Script,
    /// A folder, which counts only outside the repository, where no review sees it.
    Folder,
}

/// A value in a manifest.
struct Item {
    /// The path of keys to the value, joined with `/`. It is None in a plain-text manifest.
    key: Option<String>,
    value: String,
}

/// One version of a manifest.
enum Content {
    Parsed(Vec<Item>),
    /// The text of a file that does not parse. It is still searched, because the tool's own parser
    /// may accept it.
    Unparsed(String),
}

impl Manifests {
    pub fn lists(&self, path: &Folded) -> bool {
        self.manifest
            .iter()
            .any(|kind| kind.paths.matches(path, false))
    }

    pub fn findings(
        &self,
        rules: &Rules,
        tree: &Tree,
        change: &Change,
    ) -> io::Result<Vec<Finding>> {
        if change.new.is_none() {
            return Ok(Vec::new());
        }
        let mut found = Vec::from_iter(self.new_pair(rules, tree, change)?);
        let path = Folded::new(&change.path);
        for kind in self
            .manifest
            .iter()
            .filter(|kind| kind.paths.matches(&path, false))
        {
            found.extend(kind.findings(rules, tree, change));
        }
        Ok(found)
    }

    /// Returns a finding for a new script beside its manifest, or for a new manifest beside a
    /// script that was there already.
    fn new_pair(&self, rules: &Rules, tree: &Tree, change: &Change) -> io::Result<Option<Finding>> {
        if change.old.is_some() {
            return Ok(None);
        }
        let name = fold(change.path.name());
        for ScriptPair { script, manifest } in &self.pair {
            let is_script = name == script.as_bytes();
            if !is_script && name != manifest.as_bytes() {
                continue;
            }
            let other = if is_script { manifest } else { script };
            let listing = tree.list(&change.path.parent())?;
            let mut beside = listing.get(other.as_bytes()).into_iter().flatten();
            if beside.any(|(path, _)| is_script || !tree.changes(path)) {
                let rule = rules.get(&RuleId::NEW_BUILD_SCRIPT);
                return Ok(Some(rule.finding(Some(&change.path))));
            }
        }
        Ok(None)
    }

    #[cfg(test)]
    pub fn assert_sound(&self, rules: &Rules) {
        for watch in self.manifest.iter().flat_map(|kind| &kind.watch) {
            assert_eq!(rules.get(&watch.rule).id, watch.rule);
            let mut regexes = watch.pattern.iter().chain(&watch.unless);
            assert!(
                regexes.all(|regex| regex.get().is_some()),
                "{:?}",
                watch.keys
            );
        }
    }
}

impl Manifest {
    fn findings(&self, rules: &Rules, tree: &Tree, change: &Change) -> Vec<Finding> {
        if is_link(&change.new) {
            // The tool would read the link's target, which this search does not see.
            let first = self.watch.first().map(|watch| rules.get(&watch.rule));
            return Vec::from_iter(first.map(|rule| rule.finding(Some(&change.path))));
        }
        let text = decode(bytes(&change.new).unwrap_or_default());
        let folder = change.path.parent();
        let old = self.format.read(&change.old);
        let new = self.format.read(&change.new);
        // A file that did not parse may have had values that the search misses.
        let may_hide_values = matches!(&old, Content::Unparsed(text) if !text.trim().is_empty());
        let mut found = Vec::new();
        for watch in &self.watch {
            let before = watch.search(&old, &folder);
            let after = watch.search(&new, &folder);
            if before.is_empty() && !may_hide_values && after.len() <= watch.expected {
                continue;
            }
            let rule = rules.get(&watch.rule);
            let added: Vec<_> = after.difference(&before).collect();
            found.extend(added.first().map(|named| Finding {
                line: line_of(&text, named),
                ..rule.finding(Some(&change.path))
            }));
            if watch.names == Some(PathKind::Script) {
                let scripts = added
                    .iter()
                    .filter_map(|named| links::resolve(&folder, named));
                for script in scripts.filter(|script| tree.changes(script)) {
                    let mut finding = rule.finding(Some(&script));
                    finding.message += &format!(" `{}` names this file.", change.path);
                    found.push(finding);
                }
            }
        }
        found
    }
}

/// Finds the line of `named`, which is a value or `KEY=VALUE`. A finding gives the line instead of
/// quoting the value, since a URL may hold a password.
fn line_of(text: &str, named: &str) -> Option<u32> {
    let key = named
        .split_once('=')
        .and_then(|(key, _)| key.rsplit('/').next());
    [Some(named), key].into_iter().flatten().find_map(|wanted| {
        let mut lines = (1..).zip(text.lines());
        lines.find_map(|(number, line)| line.contains(wanted).then_some(number))
    })
}

impl Format {
    fn read(self, entry: &Option<Entry>) -> Content {
        let text = decode(bytes(entry).unwrap_or_default()).into_owned();
        let document = match self {
            Self::Json => serde_json::from_str(&text).ok(),
            Self::Toml => toml::from_str(&text).ok(),
            Self::Yaml => serde_saphyr::from_str(&text).ok(),
            Self::Text => {
                let value = text.replace("\\\r\n", "").replace("\\\n", "");
                return Content::Parsed(vec![Item { key: None, value }]);
            }
        };
        let Some(document) = document else {
            return Content::Unparsed(text);
        };
        let mut items = Vec::new();
        flatten(&document, "", &mut items);
        Content::Parsed(items)
    }
}

/// Adds each value below `value` to `items`. The items of a list all have the list's key. An empty
/// table is an item, as it can turn a hook on.
fn flatten(value: &Value, key: &str, items: &mut Vec<Item>) {
    match value {
        Value::Object(table) if !table.is_empty() => {
            let separator = if key.is_empty() { "" } else { "/" };
            for (name, inner) in table {
                let name = name.replace('/', "~");
                flatten(inner, &format!("{key}{separator}{name}"), items);
            }
        }
        Value::Array(list) => list.iter().for_each(|inner| flatten(inner, key, items)),
        _ if key.is_empty() => {}
        _ => items.push(Item {
            key: Some(key.into()),
            value: value
                .as_str()
                .map_or_else(|| value.to_string(), String::from),
        }),
    }
}

impl WatchedField {
    /// Returns every value that `content` has in this field, for a manifest in `folder`.
    fn search(&self, content: &Content, folder: &RepoPath) -> BTreeSet<String> {
        let mut found = BTreeSet::new();
        match content {
            Content::Parsed(items) => {
                for item in items.iter().filter(|item| self.covers(item)) {
                    found.extend(self.named_in(item));
                }
            }
            Content::Unparsed(text) => {
                let lines = text.lines().map(str::trim);
                return lines
                    .filter(|line| self.may_be_in(line))
                    .map(String::from)
                    .collect();
            }
        }
        if self.names == Some(PathKind::Folder) {
            found.retain(|named| links::resolve(folder, named).is_none());
        }
        found
    }

    /// Whether this field includes the item's key. The last of `keys` that matches decides, and one
    /// that starts with `!` excludes.
    fn covers(&self, item: &Item) -> bool {
        let Some(key) = &item.key else {
            return true;
        };
        let mode = wildmatch::Mode::NO_MATCH_SLASH_LITERAL;
        let matches = |glob: &&String| {
            wildmatch(
                glob.trim_start_matches('!').into(),
                key.as_str().into(),
                mode,
            )
        };
        self.keys
            .iter()
            .rfind(matches)
            .is_some_and(|glob| !glob.starts_with('!'))
    }

    fn named_in(&self, Item { key, value }: &Item) -> Vec<String> {
        let is_excused = |text: &[u8]| {
            let unless = self.unless.as_ref().and_then(LazyRegex::get);
            unless.is_some_and(|unless| unless.is_match(text))
        };
        let Some(pattern) = self.pattern.as_ref().and_then(LazyRegex::get) else {
            let named = format!("{}={value}", key.as_deref().unwrap_or_default());
            return Vec::from_iter((!is_excused(value.as_bytes())).then_some(named));
        };
        pattern
            .captures_iter(value.as_bytes())
            .filter(|groups| !is_excused(&groups[0]))
            .filter_map(|groups| groups.iter().flatten().last())
            .map(|named| named.as_bytes().to_str_lossy().into())
            .collect()
    }

    /// Guesses whether a line of a file that does not parse sets this field, by looking for an
    /// escape, a URL or a watched key.
    fn may_be_in(&self, line: &str) -> bool {
        let mut names = self
            .keys
            .iter()
            .filter_map(|glob| glob.rsplit('/').find(|name| *name != "**"));
        if self.pattern.is_some() && self.names != Some(PathKind::Script) {
            return line.contains("://") || line.contains("\\u");
        }
        self.keys.iter().any(|glob| glob == "**") && line.contains(':')
            || names.any(|name| line.contains(name))
    }
}
