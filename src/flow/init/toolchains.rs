//! Finds toolchains outside `/usr`, which bubblewrap would otherwise hide.

use std::path::{Path, PathBuf};

use serde_json::json;

use crate::agents::install::{self, Install, Kind};
use crate::config::home::expand_home;
use crate::config::settings::Settings;
use crate::domain::choice::Backend;
use crate::domain::proposal::Proposal;
use crate::flow::environment::mounts::{TOOLCHAIN_HOMES, is_forbidden, toolchain_home};
use crate::flow::project::Project;

const PYTHON_FILES: &[&str] = &[
    "pyproject.toml",
    "requirements.txt",
    "setup.py",
    ".python-version",
];

/// The programs that a command may name, each with what it runs on. No other program is offered,
/// since a stranger may have written the command.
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

/// `commands` has the words of `setup` and `test`.
pub fn proposals(project: &Project, settings: &Settings, commands: &str) -> Vec<Proposal> {
    if settings.sandbox == Backend::Docker || settings.image.is_some() || !cfg!(target_os = "linux")
    {
        return Vec::new();
    }
    let [rustup, pyenv, uv_pythons, go, java, ..] =
        TOOLCHAIN_HOMES.map(|home| toolchain_home(project, home));
    let home = |variable, usual| toolchain_home(project, (variable, usual));
    // Only the programs: the rest of Cargo's home has the user's tokens.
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
        markers
            .iter()
            .any(|name| project.repo.root().join(name).exists())
    };
    let used = toolchains
        .into_iter()
        .filter(|(_, markers, _)| is_used(markers));
    let used = used.map(|(name, _, places)| (name, places));
    let named = named_programs(commands).into_iter();
    let named = named.filter_map(|name| Some((name, places_of(name)?)));

    let mut shown: Vec<_> = settings
        .mounts
        .iter()
        .map(|path| expand_home(path))
        .collect();
    shown.extend(["/usr", "/bin", "/sbin"].map(PathBuf::from));
    let mut proposals = Vec::new();
    for (name, mut places) in used.chain(named) {
        places.retain(|place| {
            place.is_absolute()
                && place
                    .canonicalize()
                    .is_ok_and(|real| !is_forbidden(project, &real))
                && !shown.iter().any(|folder| place.starts_with(folder))
        });
        if places.is_empty() {
            continue;
        }
        let names: Vec<_> = places
            .iter()
            .map(|place| place.display().to_string())
            .collect();
        proposals.push(Proposal {
            question: format!(
                "Show your {name} toolchain ({}) to agents, read-only?",
                names.join(", ")
            ),
            settings: json!({ "mounts": names }),
            is_personal: true,
            needs_answer: false,
        });
        shown.extend(places);
    }
    proposals
}

fn named_programs(commands: &str) -> Vec<&'static str> {
    let words: Vec<_> = commands
        .split(|c: char| !c.is_ascii_alphanumeric())
        .collect();
    let mut programs = Vec::new();
    for (base, tools) in PROGRAMS {
        let named: Vec<_> = tools.iter().filter(|tool| words.contains(tool)).collect();
        if !base.is_empty() && (words.contains(&base) || !named.is_empty()) {
            programs.push(base);
        }
        programs.extend(named);
    }
    programs
}

/// What has to be shown for the program to run by its name.
fn places_of(name: &str) -> Option<Vec<PathBuf>> {
    let on_path = which::which(name).ok()?;
    let Install { program, kind } = install::locate(name)?;
    let folder = on_path.parent()?;
    // Such as `~/.rbenv/shims` or `/opt/node/bin`, and not `~/.local/bin`.
    let own_top = |folder: &Path| {
        let top = folder.parent()?;
        let has_library = ["lib", "libexec", "pkg", "tools"]
            .iter()
            .any(|name| top.join(name).is_dir());
        let is_own = folder.ends_with("shims") || (folder.ends_with("bin") && has_library);
        (is_own && !top.ends_with(".local")).then(|| top.to_owned())
    };
    if let Some(top) = own_top(folder) {
        return Some(vec![top]);
    }
    let mut places = match kind {
        Kind::InPlace(folders) => folders,
        // It finds its package through its link, which only its whole folder keeps.
        Kind::Package { root, .. } => return Some(vec![folder.into(), root]),
        Kind::Alone => Vec::from_iter(program.parent().and_then(own_top)),
    };
    places.push(on_path);
    Some(places)
}
