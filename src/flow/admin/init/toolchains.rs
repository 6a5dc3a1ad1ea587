//! Finds toolchains outside `/usr`, which a sandbox would otherwise hide.

use std::path::{Path, PathBuf};

use serde_json::json;

use ftl_core::domain::choice::Backend;
use ftl_core::domain::proposal::Proposal;
use ftl_sandbox::backend::candidates;

use super::commands::ProjectFolder;
use crate::agents::install::{self, Install, InstallKind};
use crate::config::home::expand_home;
use crate::config::settings::Settings;
use crate::flow::context::Project;
use crate::flow::workspace::environment::mounts::{TOOLCHAIN_HOMES, is_forbidden, toolchain_home};

const PYTHON_FILES: &[&str] = &[
    "pyproject.toml",
    "requirements.txt",
    "setup.py",
    ".python-version",
];

/// The parts of an installation that its programs need. The rest is not mounted, since Homebrew's
/// and conda's also hold settings, databases and other projects' environments.
const PROGRAM_PARTS: &str =
    "bin sbin lib lib64 libexec include share opt Cellar pkg tools boot jmods release";
/// A folder that has one of these holds more than a toolchain.
const USER_DATA: [&str; 4] = ["etc", "var", "envs", "pyvenv.cfg"];

/// The runtimes that a command may name, each with the tools that run on it. No other program is
/// proposed, since a stranger may have written the command.
const PROGRAMS: [(&str, &[&str]); 9] = [
    (
        "python3",
        &["python", "poetry", "pdm", "pipenv", "hatch", "tox", "nox"],
    ),
    ("node", &["npm", "npx", "pnpm", "yarn"]),
    ("ruby", &["bundle", "rake"]),
    ("php", &["composer"]),
    ("java", &["mvn", "gradle", "mvnw", "gradlew", "sbt"]),
    ("erl", &["elixir", "mix"]),
    ("go", &[]),
    ("cargo", &[]),
    (
        "",
        &[
            "uv", "bun", "deno", "dotnet", "cmake", "meson", "just", "make",
        ],
    ),
];

/// Proposes a mount for each toolchain that the project needs and that the sandbox would hide.
/// `commands` is the text of `setup` and `test`.
pub fn proposals(
    project: &Project,
    settings: &Settings,
    backend: Backend,
    top: &ProjectFolder,
    commands: &str,
) -> Vec<Proposal> {
    let allowed = candidates(&settings.sandbox_options(Some(backend)));
    // An image brings its own toolchains.
    if allowed.iter().all(|one| one.capabilities().uses_image) {
        return Vec::new();
    }
    let [rustup, pyenv, uv_pythons, go, java, .., browsers] =
        TOOLCHAIN_HOMES.map(|home| toolchain_home(project, home));
    let home = |variable, usual| toolchain_home(project, (variable, usual));
    // Only Cargo's programs are mounted, since the rest of its home has the user's tokens.
    let on_path = which::which("cargo").ok();
    let on_path = on_path.filter(|cargo| cargo.with_file_name("rustup").exists());
    let cargo = on_path.and_then(|cargo| Some(cargo.parent()?.to_owned()));
    let cargo = cargo.unwrap_or_else(|| home("CARGO_HOME", "~/.cargo").join("bin"));
    let node = home("NVM_DIR", "~/.nvm").join("versions");
    let uv = ["uv", "uvx"]
        .into_iter()
        .filter_map(|name| which::which(name).ok());
    let toolchains: [(&str, &[&str], Vec<PathBuf>); 6] = [
        ("rustup", &["Cargo.toml"], vec![rustup, cargo]),
        ("nvm", &["package.json"], vec![node]),
        ("pyenv", PYTHON_FILES, vec![pyenv]),
        ("uv", PYTHON_FILES, uv.chain([uv_pythons]).collect()),
        ("Go", &["go.mod"], vec![go]),
        (
            "Java",
            &["pom.xml", "build.gradle", "build.gradle.kts"],
            vec![java],
        ),
    ];

    let is_used = |markers: &[&str]| {
        let folders = [top.0, project.repo.root()];
        markers
            .iter()
            .any(|name| folders.iter().any(|folder| folder.join(name).exists()))
    };
    let used = toolchains
        .into_iter()
        .filter(|(_, markers, _)| is_used(markers));
    let used = used.map(|(name, _, paths)| (name, paths));
    let named = named_programs(commands).into_iter();
    let named = named.filter_map(|name| Some((name, paths_to_mount(project, name)?)));
    let mut manifests = PYTHON_FILES
        .iter()
        .chain(&["requirements-dev.txt", "package.json"]);
    let has_playwright = manifests.any(|name| top.read(name).contains("playwright"));
    let playwright = has_playwright.then(|| ("Playwright", vec![browsers]));

    let mut shown: Vec<_> = settings
        .mounts
        .iter()
        .map(|path| expand_home(path))
        .collect();
    shown.extend(["/usr", "/bin", "/sbin"].map(PathBuf::from));
    let mut proposals = Vec::new();
    for (name, mut paths) in used.chain(named).chain(playwright) {
        paths.retain(|path| {
            path.is_absolute()
                && path
                    .canonicalize()
                    .is_ok_and(|real| !is_forbidden(project, &real))
                && !shown.iter().any(|folder| path.starts_with(folder))
        });
        if paths.is_empty() {
            continue;
        }
        let names: Vec<_> = paths
            .iter()
            .map(|path| path.display().to_string())
            .collect();
        proposals.push(Proposal {
            question: format!(
                "Show your {name} toolchain ({}) to agents, read-only?",
                names.join(", ")
            ),
            settings: json!({ "mounts": names }),
            is_personal: true,
            needs_answer: paths.iter().any(|path| has_user_data(path)),
        });
        shown.extend(paths);
    }
    proposals
}

fn has_user_data(path: &Path) -> bool {
    USER_DATA.iter().any(|name| path.join(name).exists())
}

/// Returns the folders of the installation whose programs are in `folder`, such as `~/.rbenv/shims`
/// or `/opt/node/bin`. Returns None if `folder` does not look like part of one.
fn installation(project: &Project, folder: &Path) -> Option<Vec<PathBuf>> {
    let top = folder.parent()?;
    if top.ends_with(".local") || is_forbidden(project, top) {
        return None;
    }
    // A version manager, Go, Java and a virtual environment need all of their folder.
    let has = |names: &[&str]| names.iter().any(|name| top.join(name).exists());
    let is_bin = folder.ends_with("bin");
    let markers = ["pkg/tool", "lib/jvm.cfg", "bin/m2.conf", "pyvenv.cfg"];
    if folder.ends_with("shims") || (is_bin && has(&markers)) {
        return Some(vec![top.into()]);
    }
    let parts = PROGRAM_PARTS.split(' ').map(|name| top.join(name));
    (is_bin && has(&["lib", "libexec", "pkg", "tools"]))
        .then(|| parts.filter(|part| part.exists()).collect())
}

fn named_programs(commands: &str) -> Vec<&'static str> {
    let words: Vec<_> = commands
        .split(|c: char| !c.is_ascii_alphanumeric())
        .collect();
    let mut programs = Vec::new();
    for (runtime, tools) in PROGRAMS {
        let named: Vec<_> = tools.iter().filter(|tool| words.contains(tool)).collect();
        if !runtime.is_empty() && (words.contains(&runtime) || !named.is_empty()) {
            programs.push(runtime);
        }
        programs.extend(named);
    }
    programs
}

/// Returns the paths that must be mounted for the program to run by its name.
fn paths_to_mount(project: &Project, name: &str) -> Option<Vec<PathBuf>> {
    let on_path = which::which(name).ok()?;
    let Install { program, kind } = install::locate(name)?;
    let folder = on_path.parent()?;
    if let Some(paths) = installation(project, folder) {
        return Some(paths);
    }
    let mut paths = match kind {
        InstallKind::InPlace(folders) => folders,
        // The program finds its package through its link, which survives only if its whole folder
        // is mounted.
        InstallKind::Package { root, .. } => return Some(vec![folder.into(), root]),
        InstallKind::Standalone => installation(project, program.parent()?).unwrap_or_default(),
    };
    paths.push(on_path);
    Some(paths)
}
