//! Finds the project's pull request template, in the places and spellings that GitHub accepts.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::Task;
use ftl_core::domain::text;

use crate::flow::context::Project;
use crate::flow::{Failure, Result};

/// Where a template may be, in the order that they are tried.
const FOLDERS: [&str; 3] = [".github", "", "docs"];
/// The name of the one template, or of the folder that has several. Letter case does not matter.
const NAME: &str = "pull_request_template";
const ENDINGS: [&str; 3] = [".md", ".txt", ""];

/// Returns the text of the template named `wanted`, or else of the project's usual one.
///
/// It comes from the user's checkout. That may hold the task's patch by now, so a template that the
/// task has changed is read as it was before the task.
pub fn read(project: &Project, task: &Task, wanted: Option<&str>) -> Result<Option<String>> {
    let mut usual = Vec::new();
    let mut named = Vec::new();
    for folder in FOLDERS {
        let folder = if folder.is_empty() {
            RepoPath::root()
        } else {
            RepoPath::new(folder)?
        };
        for path in entries(project, &folder)? {
            if is_named(&path, NAME) {
                named.extend(entries(project, &path)?);
                usual.push(path);
            }
        }
    }
    let readable = |paths: Vec<RepoPath>| -> Result<Vec<_>> {
        let mut templates = Vec::new();
        for path in paths {
            templates.extend(content(project, task, &path)?.map(|text| (path, text)));
        }
        Ok(templates)
    };
    let usual = readable(usual)?;
    let mut named = readable(named)?;
    let Some(wanted) = wanted else {
        // GitHub picks none of several templates by itself.
        let only = named.pop().filter(|_| named.is_empty());
        return Ok(usual.into_iter().next().or(only).map(|(_, text)| text));
    };
    named.extend(usual);
    let is_wanted =
        |path: &RepoPath| is_named(path, wanted) || path.as_bytes() == wanted.as_bytes();
    match named.iter().find(|(path, _)| is_wanted(path)) {
        Some((_, text)) => Ok(Some(text.clone())),
        None => Err(Failure::usage(format!(
            "the project has no pull request template named `{wanted}`"
        ))
        .details(named.iter().map(|(path, _)| format!("it has {path}")))
        .hint("name one in a PULL_REQUEST_TEMPLATE folder, or leave out --template")),
    }
}

fn is_named(path: &RepoPath, stem: &str) -> bool {
    let has = |ending: &&str| {
        path.name()
            .eq_ignore_ascii_case(format!("{stem}{ending}").as_bytes())
    };
    ENDINGS.iter().any(has)
}

/// Lists a folder of the checkout. A link is never followed, since it could lead to any file of the
/// user's.
fn entries(project: &Project, folder: &RepoPath) -> Result<BTreeSet<RepoPath>> {
    let place = project.repo.root().join(folder.as_path());
    if !folder.is_root() && !fs::symlink_metadata(&place).is_ok_and(|found| found.is_dir()) {
        return Ok(BTreeSet::new());
    }
    let mut paths = BTreeSet::new();
    for entry in fs::read_dir(&place).at(&place)? {
        paths.extend(folder.join(entry.at(&place)?.file_name().as_bytes()).ok());
    }
    Ok(paths)
}

/// Returns a template's text, or None if `path` is no plain file or has none.
fn content(project: &Project, task: &Task, path: &RepoPath) -> Result<Option<String>> {
    let repo = &project.repo;
    let first = task.rounds().next().unwrap_or(task);
    let before = repo.view(repo.tree_of(first.users_snapshot())?).get(path)?;
    let mut is_changed = false;
    for round in task.rounds().filter(|round| round.commit.is_some()) {
        is_changed |= repo.view(repo.tree_of(round.commit)?).get(path)? != before;
    }
    let place = repo.root().join(path.as_path());
    let bytes = if is_changed {
        repo.read_small_file(before)?
    } else if fs::symlink_metadata(&place).is_ok_and(|found| found.is_file()) {
        fs::read(&place).at(&place)?
    } else {
        Vec::new()
    };
    Ok(Some(text::decode(&bytes).into_owned()).filter(|text| !text.trim().is_empty()))
}
