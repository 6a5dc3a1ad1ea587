//! Finds which package tools a project uses, and the registries that its files name.

use std::collections::{BTreeSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;
use url::Url;

use super::{Tool, bare_url, read};

const MAX_DEPTH: usize = 3;
const MAX_FOLDERS: usize = 2000;
/// The most registries to report, since each becomes a question to the user.
const MAX_HOSTS: usize = 12;
const DEPENDENCY_FOLDERS: [&str; 5] = ["node_modules", "target", "vendor", "venv", "site-packages"];

/// For a known file name, returns its tool and a pattern for the text before a registry's URL in
/// it. Other URLs, such as a package's home page, are of no use to an installer.
fn file_format(name: &str) -> Option<(Option<Tool>, Option<&'static str>)> {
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

/// Returns the project's tools, and each registry that its files name with the first file to do so.
pub fn scan(root: &Path) -> (BTreeSet<Tool>, Vec<(String, Url)>) {
    let mut tools = BTreeSet::new();
    let mut found = Vec::<(String, Url)>::new();
    for path in files(root) {
        let Some((tool, url_prefix)) = path
            .file_name()
            .and_then(|name| file_format(name.to_str()?))
        else {
            continue;
        };
        tools.extend(tool);
        let pattern =
            |url_prefix| Regex::new(&format!(r#"{url_prefix}\s*["']?(https?://[^\s"'/]+)"#)).ok();
        let Some(pattern) = url_prefix.and_then(pattern) else {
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

/// Lists the files near the root, nearest first. Links are not followed.
fn files(root: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    let mut queue = VecDeque::from([PathBuf::new()]);
    for _ in 0..MAX_FOLDERS {
        let Some(folder) = queue.pop_front() else {
            break;
        };
        let entries = fs::read_dir(root.join(&folder)).into_iter().flatten();
        let mut entries: Vec<_> = entries.flatten().collect();
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_searched =
                !name.starts_with('.') && !DEPENDENCY_FOLDERS.contains(&name.as_str());
            match entry.file_type() {
                Ok(kind) if kind.is_file() => files.push(folder.join(name)),
                Ok(kind) if kind.is_dir() && is_searched && folder.iter().count() < MAX_DEPTH => {
                    queue.push_back(folder.join(name));
                }
                _ => {}
            }
        }
    }
    files
}
