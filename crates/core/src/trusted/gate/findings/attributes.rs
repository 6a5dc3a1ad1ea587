//! Finds changes to the git attributes that make a file's bytes mean something else.
//!
//! With `working-tree-encoding=UTF-7`, git commits a reviewed comment as a command. Taking such an
//! attribute away counts too: without its filter, an encrypted file is committed in the clear.

use std::collections::HashSet;
use std::io;

use bstr::ByteSlice;

use crate::domain::change::Change;
use crate::domain::path::RepoPath;
use crate::domain::rule::RuleId;
use crate::domain::verdict::Finding;
use crate::trusted::gate::content::bytes;
use crate::trusted::gate::names::fold;
use crate::trusted::gate::rules::Rules;
use crate::trusted::gate::tree::Tree;

const FILE_NAME: &[u8] = b".gitattributes";
const CONVERTING: [&[u8]; 4] = [
    b"working-tree-encoding",
    b"filter",
    b"ident",
    b"export-subst",
];
/// How deep one macro may use another before every macro counts as converting.
const MAX_MACRO_DEPTH: usize = 8;

/// One attribute, as it is written after one pattern.
#[derive(PartialEq, Eq, Hash)]
struct Assignment<'a> {
    pattern: &'a [u8],
    attribute: &'a [u8],
}

/// Returns a finding if `change` adds, removes or reorders a converting attribute.
pub fn changed(rules: &Rules, tree: &Tree, change: &Change) -> io::Result<Option<Finding>> {
    if fold(change.path.name()) != FILE_NAME {
        return Ok(None);
    }
    let top = tree.read(&RepoPath::new(FILE_NAME).map_err(io::Error::other)?)?;
    let names = converting_names(bytes(&top).unwrap_or_default());
    let [old, new] = [&change.old, &change.new].map(|entry| {
        let all = assignments(bytes(entry).unwrap_or_default());
        let converting = all.filter(|(_, assignment)| names.contains(assignment.name()));
        converting.collect::<Vec<_>>()
    });
    // The rule `git-driver` reports a line that newly names a filter, so such lines are dropped.
    let known: HashSet<_> = old.iter().map(|(_, assignment)| assignment).collect();
    let new: Vec<_> = new
        .iter()
        .filter(|(_, added)| known.contains(added) || !added.attribute.starts_with(b"filter="))
        .collect();
    let before = old.iter().map(|(_, assignment)| assignment);
    if before.eq(new.iter().map(|(_, assignment)| assignment)) {
        return Ok(None);
    }
    let added = new.iter().find(|(_, added)| !known.contains(added));
    Ok(Some(Finding {
        line: added.map(|&&(line, _)| line),
        ..rules
            .get(&RuleId::GIT_CONVERSION)
            .finding(Some(&change.path))
    }))
}

/// The converting attributes, and the macros that use them. Only the top file can define a macro.
fn converting_names(top: &[u8]) -> HashSet<&[u8]> {
    let macros: Vec<_> = assignments(top)
        .filter_map(|(_, used)| Some((used.pattern.strip_prefix(b"[attr]")?, used.name())))
        .collect();
    let mut names = HashSet::from(CONVERTING);
    for _ in 0..MAX_MACRO_DEPTH {
        let count = names.len();
        for &(name, used) in &macros {
            if names.contains(used) {
                names.insert(name);
            }
        }
        if names.len() == count {
            return names;
        }
    }
    names.extend(macros.iter().map(|&(name, _)| name));
    names
}

/// Returns each assignment with its line number. Part of a quoted pattern may be mistaken for an
/// attribute, which is safe: it can only cause an extra hold.
fn assignments(content: &[u8]) -> impl Iterator<Item = (u32, Assignment<'_>)> {
    let content = content
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(content);
    let lines = (1..).zip(content.lines().map(<[u8]>::trim_ascii));
    let lines = lines.filter(|(_, line)| !line.starts_with(b"#"));
    lines.flat_map(|(number, line)| {
        let start = line.find_byteset(b" \t\r").unwrap_or(line.len());
        let quoted = line
            .strip_prefix(b"\"")
            .and_then(|rest| rest.find_byte(b'"'));
        let (pattern, rest) = line.split_at(quoted.map_or(start, |end| end + 2));
        let pattern = pattern
            .trim_start_with(|c| c == '"')
            .trim_end_with(|c| c == '"');
        let words = rest.split(|byte| b" \t\r\"".contains(byte));
        words.map(move |attribute| (number, Assignment { pattern, attribute }))
    })
}

impl<'a> Assignment<'a> {
    /// Returns the attribute without its value, and without a `-` or `!` that unsets it.
    fn name(&self) -> &'a [u8] {
        let name = self.attribute.trim_start_with(|c| c == '-' || c == '!');
        name.split_str("=").next().unwrap_or_default()
    }
}
