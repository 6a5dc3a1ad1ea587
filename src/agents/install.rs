//! Finds the least of the host that an installed agent needs in order to run.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

pub struct Install {
    pub program: PathBuf,
    pub kind: Kind,
}

pub enum Kind {
    /// It runs by itself, from anywhere.
    Alone,
    /// It is part of this folder, which may be anywhere.
    Package { root: PathBuf, needs_node: bool },
    /// A Python program, whose environment and interpreter name each other by their paths.
    InPlace(Vec<PathBuf>),
}

/// Looks for `name` on the PATH.
pub fn locate(name: &str) -> Option<Install> {
    let program = which::which(name).ok()?.canonicalize().ok()?;
    let top = program.ancestors().nth(2).unwrap_or(Path::new("/"));
    let package = |root: &Path, needs_node| Kind::Package {
        root: root.into(),
        needs_node,
    };
    let kind = if let Some(root) = package_root(&program) {
        package(root, true)
    } else if top.ends_with("codex_cli_bin") {
        package(top, false)
    } else if top.join("pyvenv.cfg").is_file() {
        Kind::InPlace(
            [top.to_owned()]
                .into_iter()
                .chain(interpreter_folders(top))
                .collect(),
        )
    } else {
        Kind::Alone
    };
    Some(Install { program, kind })
}

/// The installation that a virtual environment's `python` leads to, by each name that it goes by.
fn interpreter_folders(environment: &Path) -> Vec<PathBuf> {
    let follow = |link: &PathBuf| Some(link.parent()?.join(std::fs::read_link(link).ok()?));
    let steps = std::iter::successors(Some(environment.join("bin/python")), follow).take(8);
    let tops = steps.filter_map(|step| Some(step.parent()?.parent()?.to_owned()));
    // Only a folder with a standard library: a link in `~/.local/bin` must not bring in `~/.local`.
    let has_library = |top: &PathBuf| {
        let mut libraries = std::fs::read_dir(top.join("lib"))
            .into_iter()
            .flatten()
            .flatten();
        libraries.any(|library| library.path().join("os.py").is_file())
    };
    tops.filter(has_library).collect()
}

/// The outermost Node package around `program`, which holds its dependencies too.
fn package_root(program: &Path) -> Option<&Path> {
    let is_modules = |folder: Option<&Path>| {
        folder.and_then(Path::file_name) == Some(OsStr::new("node_modules"))
    };
    let is_scope = |folder: &Path| {
        folder
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"@"))
    };
    let is_package = |folder: &&Path| match folder.parent() {
        Some(scope) if is_scope(scope) => is_modules(scope.parent()),
        parent => is_modules(parent) && !is_scope(folder),
    };
    program.ancestors().skip(1).filter(is_package).last()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_node_package_brings_its_folder() {
        let root = |program: &'static str| package_root(Path::new(program));
        assert_eq!(root("/u/.local/share/claude/versions/2.1"), None);
        assert_eq!(
            root("/n/lib/node_modules/@maker/agent/node_modules/native/bin/agent"),
            Some(Path::new("/n/lib/node_modules/@maker/agent"))
        );
    }
}
