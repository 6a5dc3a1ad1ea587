//! Finds the code that a task is likely to be about.

use std::collections::{BTreeMap, BTreeSet};

use aho_corasick::AhoCorasick;
use gix::ObjectId;

use ftl_core::domain::change::Entry;
use ftl_core::domain::language::Language;
use ftl_repo::Repo;
use ftl_repo::tree::Difference;

use crate::flow::{Failure, Result};

const MAX_WORDS: usize = 64;
const MAX_SEARCHED_FILES: usize = 3000;
const MAX_SEARCHED_BYTES: usize = 32 << 20;
const FOREIGN_FOLDERS: [&str; 6] = [
    "node_modules",
    "vendor",
    "third_party",
    "dist",
    ".venv",
    "site-packages",
];

/// The regular files of a tree whose names are plain text.
pub struct Listing<'a> {
    repo: &'a Repo,
    files: BTreeMap<String, Difference>,
}

impl<'a> Listing<'a> {
    pub fn of(repo: &'a Repo, tree: ObjectId) -> Result<Self> {
        let named = |file: Difference| {
            let name = str::from_utf8(file.path.as_bytes()).ok()?.to_owned();
            (file.new?.is_file() && !name.contains(char::is_control)).then_some((name, file))
        };
        let files = repo
            .diff(repo.empty_tree(), tree)?
            .into_iter()
            .filter_map(named)
            .collect();
        Ok(Self { repo, files })
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.files.keys().map(String::as_str)
    }

    pub fn has(&self, path: &str) -> bool {
        self.files.contains_key(path)
    }

    /// The project's own source files, tests included.
    pub fn sources(&self) -> impl Iterator<Item = (&str, Language)> {
        let is_own = |path: &&str| {
            !path
                .split('/')
                .any(|name| FOREIGN_FOLDERS.contains(&name) || name.ends_with(".min.js"))
        };
        self.paths()
            .filter(is_own)
            .filter_map(|path| Some((path, Language::of_file(path)?)))
    }

    /// Empty if there is no such file.
    pub fn text(&self, path: &str) -> Result<String> {
        let Some(file) = self.files.get(path) else {
            return Ok(String::new());
        };
        let change = self.repo.stored_changes(std::slice::from_ref(file))?.pop();
        Ok(match change.and_then(|change| change.new) {
            Some(Entry::File { content, .. }) => {
                ftl_core::domain::text::decode(&content).into_owned()
            }
            _ => String::new(),
        })
    }

    /// The first of `names` in `folder`, or else in the nearest folder above it.
    pub fn nearest(&self, folder: &str, names: &[&str]) -> Option<String> {
        let folders = std::iter::successors(Some(folder), |folder| {
            (!folder.is_empty()).then(|| parent(folder))
        });
        folders
            .flat_map(|folder| names.iter().map(move |name| join(folder, name)))
            .find(|path| self.has(path))
    }

    /// The source files that are no tests, the most relevant first. A word counts for more the
    /// fewer files hold it.
    pub fn rank(&self, task: &str) -> Result<Vec<&str>> {
        let task = task.to_lowercase();
        let mut seen = BTreeSet::new();
        let words = task.split(|one: char| !one.is_alphanumeric() && one != '_');
        let words: Vec<_> = words
            .filter(|word| word.len() > 2 && seen.insert(*word))
            .take(MAX_WORDS)
            .collect();
        let by_name = |path: &str| {
            let path = path.to_lowercase();
            let name = file_name(&path);
            let stem = name.split('.').next().unwrap_or_default();
            let weight = |word: &&str| match () {
                () if stem == *word => 10.0,
                () if path.contains(word) => 2.0,
                () => 0.0,
            };
            let mentions =
                [path.as_str(), name].map(|spelling| f64::from(task.contains(spelling)) * 50.0);
            words.iter().map(weight).chain(mentions).sum::<f64>()
        };
        let mut counts = BTreeMap::<_, usize>::new();
        let mut files = Vec::new();
        for (path, language) in self.sources().filter(|(path, _)| !is_test(path)) {
            *counts.entry(language).or_default() += 1;
            files.push((path, language, by_name(path)));
        }
        let sort = |files: &mut Vec<(&str, Language, f64)>| {
            files.sort_by(|one, other| {
                other
                    .2
                    .total_cmp(&one.2)
                    .then_with(|| counts[&other.1].cmp(&counts[&one.1]))
            });
        };
        sort(&mut files);

        let finder = AhoCorasick::builder()
            .ascii_case_insensitive(true)
            .build(&words);
        let finder = finder.map_err(Failure::refused)?;
        let mut held = Vec::new();
        let mut holders = vec![0.0; words.len()];
        let mut bytes = 0;
        for (path, ..) in files.iter().take(MAX_SEARCHED_FILES) {
            let text = self.text(path)?;
            let found: BTreeSet<_> = finder
                .find_overlapping_iter(&text)
                .map(|hit| hit.pattern().as_usize())
                .collect();
            found.iter().for_each(|&word| holders[word] += 1.0);
            held.push(found);
            bytes += text.len();
            if bytes > MAX_SEARCHED_BYTES {
                break;
            }
        }
        let rarity = |&word: &usize| f64::ln((held.len() + 1) as f64 / holders[word]);
        for ((_, _, score), found) in files.iter_mut().zip(&held) {
            *score += found.iter().map(rarity).sum::<f64>();
        }
        sort(&mut files);
        Ok(files.into_iter().map(|(path, ..)| path).collect())
    }
}

/// Whether the file is a test, or lives among them.
pub fn is_test(path: &str) -> bool {
    is_named_as_test(path)
        || parent(path)
            .split('/')
            .any(|folder| matches!(folder, "test" | "tests" | "__tests__" | "testdata"))
}

pub fn is_named_as_test(path: &str) -> bool {
    let stem = file_name(path)
        .rsplit_once('.')
        .map_or("", |(stem, _)| stem);
    stem.starts_with("test_")
        || ["_test", ".test", ".spec", "Test", "Tests"]
            .iter()
            .any(|end| stem.ends_with(end))
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Empty for the root.
pub fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

pub fn join(folder: &str, name: &str) -> String {
    format!("{folder}/{name}").trim_matches('/').into()
}

pub fn is_within(path: &str, folder: &str) -> bool {
    folder.is_empty()
        || path
            .strip_prefix(folder)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
