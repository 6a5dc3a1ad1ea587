//! Finds an agent's program on the host, and the fewest files around it that it needs in order to
//! run.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

/// A program that is installed on the host.
pub struct Install {
    /// The program's path, with links resolved.
    pub program: PathBuf,
    pub kind: InstallKind,
}

/// How a program is installed, which decides what else a sandbox needs in order to run it.
pub enum InstallKind {
    /// A standalone executable, which runs from any path.
    Standalone,
    /// A program that needs its package folder, `root`. The folder can be mounted at any path.
    Package { root: PathBuf, needs_node: bool },
    /// A Python program, with the folders of its virtual environment and interpreter. They refer to
    /// each other by absolute path, so they must be mounted where they are.
    InPlace(Vec<PathBuf>),
}

/// Looks for `name` on the PATH.
pub fn locate(name: &str) -> Option<Install> {
    let program = which::which(name).ok()?.canonicalize().ok()?;
    let prefix = program.ancestors().nth(2).unwrap_or(Path::new("/"));
    let package = |root: &Path, needs_node| InstallKind::Package {
        root: root.into(),
        needs_node,
    };
    let kind = if let Some(root) = package_root(&program) {
        package(root, true)
    } else if prefix.ends_with("codex_cli_bin") || prefix.join("codex-package.json").is_file() {
        package(prefix, false)
    } else if prefix.join("pyvenv.cfg").is_file() {
        let mut folders = vec![prefix.to_owned()];
        folders.extend(interpreter_folders(prefix));
        InstallKind::InPlace(folders)
    } else {
        InstallKind::Standalone
    };
    Some(Install { program, kind })
}

/// Explains that `name` may have failed because it only starts another program. Returns None unless
/// the one on the PATH is a script by itself, or a version manager's shim.
pub fn wrapper_problem(name: &str) -> Option<String> {
    const SHIMS: [&str; 3] = ["mise", "proto-shim", "volta-shim"];
    let Install { program, kind } = locate(name).filter(|_| !name.contains('/'))?;
    let mut start = [0; 2];
    File::open(&program).ok()?.read_exact(&mut start).ok()?;
    let is_script = start == *b"#!" && matches!(kind, InstallKind::Standalone);
    let is_shim = SHIMS.iter().any(|shim| program.ends_with(shim));
    (is_script || is_shim).then(|| {
        format!(
            "`{name}` is the wrapper {}, and may start something that the sandbox lacks; put the real program first on your PATH, or list its folder in `mounts`",
            program.display()
        )
    })
}

/// Follows the links from a virtual environment's `python`, and returns each path by which they
/// reach a Python installation.
fn interpreter_folders(environment: &Path) -> Vec<PathBuf> {
    let follow = |link: &PathBuf| Some(link.parent()?.join(std::fs::read_link(link).ok()?));
    let links = std::iter::successors(Some(environment.join("bin/python")), follow).take(8);
    let prefixes = links.filter_map(|link| Some(link.parent()?.parent()?.to_owned()));
    // Keep only folders with a standard library, so that a link in `~/.local/bin` does not bring in
    // all of `~/.local`.
    let has_library = |prefix: &PathBuf| {
        let mut libraries = std::fs::read_dir(prefix.join("lib"))
            .into_iter()
            .flatten()
            .flatten();
        libraries.any(|library| library.path().join("os.py").is_file())
    };
    prefixes.filter(has_library).collect()
}

/// Returns the outermost Node package around `program`, which holds its dependencies too.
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
