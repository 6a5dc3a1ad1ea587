//! Which package tools a project uses, and the registries that its files name.

use std::collections::{BTreeSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;
use url::Url;

use super::{Tool, bare_url, read};

const MAX_DEPTH: usize = 3;
const MAX_FOLDERS: usize = 2000;
/// Each becomes a question.
const MAX_HOSTS: usize = 12;
const OTHERS_FOLDERS: [&str; 5] = ["node_modules", "target", "vendor", "venv", "site-packages"];

/// A file's tool, and a pattern for what stands before a registry's URL in it. Other URLs, such as
/// a package's home page, are of no use to an installer.
fn kind(name: &str) -> Option<(Option<Tool>, Option<&'static str>)> {
    let pip = Some(Tool::Pip);
    let npm = Some(Tool::Npm);
    Some(match name {
        "package-lock.json" | "npm-shrinkwrap.json" => (npm, Some(r#""resolved"\s*:"#)),
        "yarn.lock" => (npm, Some(r"(?m)^\s+resolved")),
        "pnpm-lock.yaml" => (npm, Some("tarball:")),
        ".npmrc" => (npm, Some(r"(?m)^\s*(?:@\S+:)?registry\s*=")),
        "package.json" => (npm, None),
        "uv.lock" | "poetry.lock" | "pdm.lock" | "pylock.toml" => {
            (pip, Some(r"\b(?:url|registry|index)\s*="))
        }
        "Pipfile.lock" => (pip, Some(r#""url"\s*:"#)),
        "pyproject.toml" | "setup.py" => (pip, None),
        _ if name.starts_with("requirements") && name.ends_with(".txt") => {
            (pip, Some(r"(?m)^\s*(?:-i|--index-url|--extra-index-url)=?"))
        }
        "Cargo.lock" => (Some(Tool::Cargo), Some(r#"source\s*=\s*"sparse\+"#)),
        "Cargo.toml" => (Some(Tool::Cargo), None),
        "go.mod" => (Some(Tool::Go), None),
        "pom.xml" => (Some(Tool::Maven), None),
        "Gemfile.lock" => (None, Some(r"(?m)^GEM\s+remote:")),
        _ => return None,
    })
}

pub fn scan(root: &Path) -> (BTreeSet<Tool>, Vec<(String, Url)>) {
    let mut tools = BTreeSet::new();
    let mut found = Vec::<(String, Url)>::new();
    for path in files(root) {
        let Some((tool, before)) = path.file_name().and_then(|name| kind(name.to_str()?)) else {
            continue;
        };
        tools.extend(tool);
        let pattern = |before| Regex::new(&format!(r#"{before}\s*["']?(https?://[^\s"'/]+)"#)).ok();
        let Some(pattern) = before.and_then(pattern) else {
            continue;
        };
        let content = read(&root.join(&path));
        for url in pattern
            .captures_iter(&content)
            .filter_map(|hit| bare_url(&hit[1]))
        {
            if found.len() < MAX_HOSTS && found.iter().all(|(_, known)| *known != url) {
                found.push((path.display().to_string(), url));
            }
        }
    }
    (tools, found)
}

/// The files near the root, nearest first. Links are not followed.
fn files(root: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    let mut waiting = VecDeque::from([PathBuf::new()]);
    for _ in 0..MAX_FOLDERS {
        let Some(folder) = waiting.pop_front() else {
            break;
        };
        let entries = fs::read_dir(root.join(&folder)).into_iter().flatten();
        let mut entries: Vec<_> = entries.flatten().collect();
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_own = !name.starts_with('.') && !OTHERS_FOLDERS.contains(&name.as_str());
            match entry.file_type() {
                Ok(kind) if kind.is_file() => files.push(folder.join(name)),
                Ok(kind) if kind.is_dir() && is_own && folder.iter().count() < MAX_DEPTH => {
                    waiting.push_back(folder.join(name));
                }
                _ => {}
            }
        }
    }
    files
}
