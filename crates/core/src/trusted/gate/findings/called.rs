//! Finds changed files that a hook, a tool's settings or an install script calls, and those
//! that an agent's instructions import.
//!
//! Only the folders above a changed file are searched for callers, so the cost follows the patch.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::sync::LazyLock;

use regex::Regex;

use crate::domain::change::{Change, Entry, Node};
use crate::domain::path::RepoPath;
use crate::domain::text::decode;
use crate::domain::verdict::Finding;
use crate::trusted::gate::content::bytes;
use crate::trusted::gate::names::Folded;
use crate::trusted::gate::rules::{Rule, Rules};
use crate::trusted::gate::tree::Tree;
use crate::trusted::gate::{links, scripts};

/// Commands that run the file named next. `run` stands for `deno run`, `go run` and `uv run`.
const RUNNERS: [&str; 23] = [
    ".",
    "source",
    "_.source",
    "source_env",
    "source_env_if_exists",
    "sh",
    "bash",
    "dash",
    "zsh",
    "pwsh",
    "node",
    "bun",
    "tsx",
    "ts-node",
    "zx",
    "jiti",
    "run",
    "python",
    "python3",
    "ruby",
    "perl",
    "php",
    "@php",
];
/// Bounds the files that are read on behalf of one caller.
const MAX_FOLLOWED: usize = 64;

/// A word in a caller that may name a file.
struct Mention {
    path: String,
    /// Whether one of `RUNNERS` comes before it. If not, it counts only if the file is executable.
    is_run: bool,
}

/// Returns a finding for each written file that one of a rule's callers uses.
pub fn scripts(rules: &Rules, tree: &Tree, kept: &[&Change]) -> io::Result<Vec<Finding>> {
    let written: HashMap<_, _> = kept
        .iter()
        .filter(|change| change.new.is_some())
        .map(|change| (Folded::new(&change.path), &change.path))
        .collect();
    let mut folders = BTreeSet::from([RepoPath::root()]);
    folders.extend(written.values().flat_map(|path| path.ancestors()));

    let mut found = Vec::new();
    for rule in rules.all.iter().filter(|rule| !rule.callers.is_empty()) {
        for folder in &folders {
            for caller in callers(rule, tree, folder)? {
                for called in called_by(rule, tree, folder, &caller)? {
                    if let Some(path) = written.get(&Folded::new(&called)) {
                        let mut finding = rule.finding(Some(path));
                        finding.message += &format!(" `{caller}` uses this file.");
                        found.push(finding);
                    }
                }
            }
        }
    }
    Ok(found)
}

/// Returns the paths of the rule's callers, for a project in `folder`. The files need not exist.
fn callers(rule: &Rule, tree: &Tree, folder: &RepoPath) -> io::Result<Vec<RepoPath>> {
    let mut found = Vec::new();
    for name in &rule.callers {
        let path = RepoPath::new(name.trim_end_matches('/')).map_err(io::Error::other)?;
        let path = folder.append(&path);
        if name.ends_with('/') {
            let listing = tree.list(&path)?;
            let files = listing
                .values()
                .flatten()
                .filter(|(_, node)| *node != Node::Folder);
            found.extend(files.map(|(file, _)| file.clone()));
        } else {
            found.push(path);
        }
    }
    Ok(found)
}

/// The files that `first` uses, and those that the shell scripts and instructions among them use.
fn called_by(
    rule: &Rule,
    tree: &Tree,
    folder: &RepoPath,
    first: &RepoPath,
) -> io::Result<HashSet<RepoPath>> {
    let mut found = HashSet::new();
    let mut waiting = vec![first.clone()];
    for _ in 0..MAX_FOLLOWED {
        let Some(caller) = waiting.pop() else {
            break;
        };
        let entry = read_through_links(tree, &caller)?.map(|(_, entry)| entry);
        let text = decode(bytes(&entry).unwrap_or_default());
        let mentions = if caller.name().ends_with(b".md") {
            imports(&text)
        } else if caller == *first && !rule.json.is_empty() {
            commands(&scripts::automatic_commands(rule, &text))
        } else if caller.name().ends_with(b".json") || caller.name().ends_with(b".toml") {
            commands(&as_commands(&text))
        } else {
            commands(&text)
        };
        for Mention { path, is_run } in mentions {
            for start in [folder, &caller.parent()] {
                let Some(named) = links::resolve(start, &path) else {
                    continue;
                };
                let Some((file, entry)) = read_through_links(tree, &named)? else {
                    continue;
                };
                let is_executable = matches!(
                    entry,
                    Entry::File {
                        executable: true,
                        ..
                    }
                );
                if !is_run && !is_executable {
                    continue;
                }
                let name = file.name();
                let calls_more = name.ends_with(b".sh") || name.ends_with(b".md");
                if found.insert(file.clone()) && calls_more {
                    waiting.push(file);
                }
                found.insert(named);
            }
        }
    }
    Ok(found)
}

/// The file at `path`, or the one that a link there leads to, with its real path.
fn read_through_links(tree: &Tree, path: &RepoPath) -> io::Result<Option<(RepoPath, Entry)>> {
    let end = match tree.read(path)? {
        Some(Entry::Link { .. }) => links::follow(tree, path)?.end,
        entry => return Ok(entry.map(|entry| (path.clone(), entry))),
    };
    let Some(end) = end else {
        return Ok(None);
    };
    Ok(tree.read(&end)?.map(|entry| (end, entry)))
}

/// Finds the Markdown files that an agent's instructions import as `@PATH`. A README does not
/// count: it is written for people, and changes often.
fn imports(text: &str) -> Vec<Mention> {
    text.split_whitespace()
        .filter_map(|word| word.trim_end_matches(['.', ',', ')']).strip_prefix('@'))
        .filter(|path| path.ends_with(".md") && !path.ends_with("README.md"))
        .map(|path| Mention {
            path: path.into(),
            is_run: true,
        })
        .collect()
}

/// Rewrites JSON or TOML so that its commands read as a shell's. There a program's arguments may
/// come under a key of their own, before or after the program and on any number of lines.
fn as_commands(settings: &str) -> String {
    static ARGUMENTS: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r#"\bargs"?\s*[:=]\s*\[([^\]]*)"#).ok());
    let lists = ARGUMENTS.iter().flat_map(|key| key.captures_iter(settings));
    let runs = lists.map(|list| format!("\nrun {}", list[1].replace('\n', " ")));
    let whole = settings.replace("\":", "\": ").replace('=', " ");
    whole + &runs.collect::<String>()
}

/// The words that may be files in shell commands, or in YAML or JSON that holds such commands.
fn commands(text: &str) -> Vec<Mention> {
    let mut found = Vec::new();
    for line in text
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'))
    {
        let line = line.replace(['"', '\'', '\\'], "");
        let words = line.split(|c: char| c.is_whitespace() || ";&|()[],`".contains(c));
        let mut is_run = false;
        for word in words.filter(|word| !word.is_empty() && !word.starts_with('-')) {
            let word = word.trim_end_matches('}');
            // A variable at the start is taken for the project's folder or the caller's.
            let path = match word.split_once('/') {
                Some((start, rest)) if start.is_empty() || start.starts_with('$') => rest,
                _ => word,
            };
            if is_run {
                // Node adds the ending itself.
                let paths = [path.into(), format!("{path}.js")];
                found.extend(paths.map(|path| Mention { path, is_run }));
            } else if word.contains('/') {
                let path = path.into();
                found.push(Mention { path, is_run });
            }
            is_run = RUNNERS.contains(&word.rsplit('/').next().unwrap_or(word));
        }
    }
    found
}
