//! Lists a tree's files, and finds the code that a task is likely to be about.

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
const THIRD_PARTY_FOLDERS: [&str; 6] = [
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

    /// Returns the project's source files, with its tests and without third-party code.
    pub fn sources(&self) -> impl Iterator<Item = (&str, Language)> {
        let is_first_party = |path: &&str| {
            !path
                .split('/')
                .any(|name| THIRD_PARTY_FOLDERS.contains(&name) || name.ends_with(".min.js"))
        };
        self.paths()
            .filter(is_first_party)
            .filter_map(|path| Some((path, Language::of_file(path)?)))
    }

    /// Returns a file's content, or an empty string if there is no such file.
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

    /// Returns the path of the first of `names` in `folder`, or else in the nearest folder above
    /// it.
    pub fn nearest(&self, folder: &str, names: &[&str]) -> Option<String> {
        let folders = std::iter::successors(Some(folder), |folder| {
            (!folder.is_empty()).then(|| parent(folder))
        });
        folders
            .flat_map(|folder| names.iter().map(move |name| join(folder, name)))
            .find(|path| self.has(path))
    }

    /// Returns the source files other than tests, those most relevant to `task` first. A file
    /// scores for each word of the task in its path or content, and a word in few files scores
    /// more.
    pub fn rank(&self, task: &str) -> Result<Vec<&str>> {
        let task = task.to_lowercase();
        let mut seen = BTreeSet::new();
        let words = task.split(|c: char| !c.is_alphanumeric() && c != '_');
        let words: Vec<_> = words
            .filter(|word| word.len() > 2 && seen.insert(*word))
            .take(MAX_WORDS)
            .collect();
        let score_by_name = |path: &str| {
            let path = path.to_lowercase();
            let name = file_name(&path);
            let stem = name.split('.').next().unwrap_or_default();
            let weight = |word: &&str| {
                if stem == *word {
                    10.0
                } else if path.contains(word) {
                    2.0
                } else {
                    0.0
                }
            };
            let mentions =
                [path.as_str(), name].map(|spelling| f64::from(task.contains(spelling)) * 50.0);
            words.iter().map(weight).chain(mentions).sum::<f64>()
        };
        let mut files_by_language = BTreeMap::<Language, usize>::new();
        let mut files = Vec::new();
        for (path, language) in self.sources().filter(|(path, _)| !is_test(path)) {
            *files_by_language.entry(language).or_default() += 1;
            files.push((path, language, score_by_name(path)));
        }
        let sort = |files: &mut Vec<(&str, Language, f64)>| {
            // The highest score comes first. The project's commonest language wins a tie.
            files.sort_by(|(_, language, score), (_, other_language, other_score)| {
                other_score.total_cmp(score).then_with(|| {
                    files_by_language[other_language].cmp(&files_by_language[language])
                })
            });
        };
        sort(&mut files);

        let finder = AhoCorasick::builder()
            .ascii_case_insensitive(true)
            .build(&words);
        let finder = finder.map_err(Failure::refused)?;
        let mut words_by_file = Vec::new();
        let mut files_with_word = vec![0.0; words.len()];
        let mut bytes = 0;
        for (path, ..) in files.iter().take(MAX_SEARCHED_FILES) {
            let text = self.text(path)?;
            let found: BTreeSet<_> = finder
                .find_overlapping_iter(&text)
                .map(|hit| hit.pattern().as_usize())
                .collect();
            found.iter().for_each(|&word| files_with_word[word] += 1.0);
            words_by_file.push(found);
            bytes += text.len();
            if bytes > MAX_SEARCHED_BYTES {
                break;
            }
        }
        let rarity =
            |&word: &usize| f64::ln((words_by_file.len() + 1) as f64 / files_with_word[word]);
        for ((_, _, score), found) in files.iter_mut().zip(&words_by_file) {
            *score += found.iter().map(rarity).sum::<f64>();
        }
        sort(&mut files);
        Ok(files.into_iter().map(|(path, ..)| path).collect())
    }
}

/// Whether the file is named as a test, or is in a folder of tests.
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

/// Returns the folder that holds `path`. The root is the empty string.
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
