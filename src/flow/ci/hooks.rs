//! Installs the hooks in `hooks-policy/hooks/`, which run whatever hooks were there before.
//!
//! Hook managers find their files by a hook's name and folder. So a hook in `.git/hooks` moves,
//! under its own name, to a folder beside that one, among links to its old neighbours. A hooks
//! folder anywhere else may be tracked or shared, and is left alone: git is pointed at a folder of
//! FTL's instead, which passes each hook on.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use ftl_core::domain::io_error::IoContext;
use ftl_repo::Repo;
use ftl_repo::hooks::{HOOKS_PATH, KEPT_HOOKS};

use crate::flow::{Failure, Result};

macro_rules! script {
    ($name:literal) => {
        (
            $name,
            include_str!(concat!("../../../hooks-policy/hooks/", $name)),
        )
    };
}
const HOOKS: [(&str, &str); 4] = [
    script!("pre-receive"),
    script!("pre-commit"),
    script!("pre-merge-commit"),
    script!("pre-push"),
];
const COMMON: (&str, &str) = script!("ftl-common.sh");
const PASS_ON: &str = script!("pass-on").1;
const MARK: &str = "# FTL hook, format 1.";
/// Passed on even if they do not exist yet. Others cost time, or change what git does by existing.
const USUAL_HOOKS: [&str; 7] = [
    "prepare-commit-msg",
    "commit-msg",
    "post-commit",
    "post-checkout",
    "post-merge",
    "post-rewrite",
    "pre-rebase",
];
/// Holds this repository's own `core.hooksPath`, if it had one.
const LOCAL_BEFORE: &str = "ftl.localHooksPath";

/// A relative `core.hooksPath` survives a move, but leads nowhere from a linked worktree. Those
/// get the whole path, from a file that only they include.
const FOR_WORKTREES: (&str, &str) = ("includeIf.gitdir:./worktrees/.path", "ftl-worktrees.config");
const MAX_LINK_HOPS: usize = 40;

/// FTL writes no links.
fn is_ours(path: &Path) -> bool {
    !path.is_symlink() && fs::read(path).is_ok_and(|content| content.contains_str(MARK))
}

/// Whether a file is as FTL wrote it, whatever the two settings in it.
fn is_untouched(path: &Path) -> bool {
    let text = fs::read_to_string(path).unwrap_or_default();
    let is_same = |(line, own): (&str, &str)| {
        line == own
            || ["all=", "program="]
                .iter()
                .any(|key| line.starts_with(key) && own.starts_with(key))
    };
    let mut scripts = HOOKS.iter().map(|hook| hook.1).chain([COMMON.1, PASS_ON]);
    !path.is_symlink()
        && scripts.any(|own| {
            text.lines().count() == own.lines().count()
                && text.lines().zip(own.lines()).all(is_same)
        })
}

/// Where the files went that held something of the user's.
pub type Backups = Vec<PathBuf>;

/// Frees `path`, losing nothing.
fn clear(repo: &Repo, path: &Path, backups: &mut Backups) -> Result<()> {
    if is_untouched(path) {
        fs::remove_file(path).at(path)?;
    } else if exists(path) {
        let folder = repo.common_dir().join("hooks.saved-by-ftl");
        fs::create_dir_all(&folder).at(&folder)?;
        let mut place = folder.join(path.file_name().unwrap_or_default());
        while exists(&place) {
            place.as_mut_os_string().push("~");
        }
        fs::rename(path, &place).at(path)?;
        backups.push(place);
    }
    Ok(())
}

/// Whether `link` leads to a neighbour that one of `hooks` is about to replace.
fn is_alias(folder: &Path, link: &Path, hooks: &[(&str, &str)]) -> Result<bool> {
    let mut next = link.to_owned();
    let mut is_plain = true;
    for _ in 0..MAX_LINK_HOPS {
        let Ok(target) = fs::read_link(&next) else {
            break;
        };
        is_plain &= target.iter().filter(|&name| name != ".").count() == 1;
        next = folder.join(target);
        if next.parent().and_then(|above| above.canonicalize().ok()) != folder.canonicalize().ok() {
            break;
        }
        if hooks.iter().any(|(name, _)| next.ends_with(name)) {
            return is_plain.then_some(true).ok_or_else(|| {
                Failure::refused(format!(
                    "{} is a link to a hook that FTL moves",
                    link.display()
                ))
                .hint("make it a link by the hook's name alone, as in `ln -sf pre-commit LINK`")
            });
        }
    }
    Ok(false)
}

fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

fn names_in(folder: &Path) -> impl Iterator<Item = std::ffi::OsString> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.file_name())
}

fn folders(repo: &Repo) -> [PathBuf; 3] {
    ["hooks", "hooks.before-ftl", "ftl-hooks"].map(|name| repo.common_dir().join(name))
}

fn point_git_at(repo: &Repo, own: &Path) -> Result<()> {
    let common = repo.common_dir();
    let is_usual =
        common == repo.root().join(".git") || repo.is_bare() && !common.ends_with(".git");
    let relative = own.strip_prefix(repo.root()).ok().filter(|_| is_usual);
    repo.set_local(HOOKS_PATH, Some(relative.unwrap_or(own).as_os_str()))?;
    repo.set_in_file(&common.join(FOR_WORKTREES.1), HOOKS_PATH, own.as_os_str())?;
    Ok(repo.set_local(FOR_WORKTREES.0, Some(FOR_WORKTREES.1.as_ref()))?)
}

/// Returns the folder and the hooks in it.
pub fn install(all: bool, backups: &mut Backups) -> Result<(PathBuf, Vec<&'static str>)> {
    let repo = Repo::discover_any()?;
    let [usual, kept, own] = folders(&repo);
    let hooks = if repo.is_bare() {
        &HOOKS[..1]
    } else {
        &HOOKS[..]
    };
    let elsewhere = match repo.path_setting(HOOKS_PATH) {
        Some(path) if path.ends_with("ftl-hooks") => repo.path_setting(KEPT_HOOKS),
        None if usual.is_symlink() => Some(usual.clone()),
        configured => configured,
    };
    let folder = if elsewhere.is_some() { &own } else { &usual };
    fs::create_dir_all(folder).at(folder)?;

    let mut write = |path: &Path, script: &str| -> Result<()> {
        clear(&repo, path, backups)?;
        fs::write(path, script).at(path)?;
        Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755)).at(path)?)
    };

    // A link to a hook that moves goes with it, or it would run FTL's hook under another name.
    let mut moving = Vec::new();
    let is_in_place = elsewhere.is_none();
    for name in names_in(folder).filter(|name| is_in_place && !is_ours(&folder.join(name))) {
        if is_alias(folder, &folder.join(&name), hooks)?
            || hooks.iter().any(|(hook, _)| name == *hook)
        {
            moving.push(name);
        }
    }
    for name in &moving {
        let hook = folder.join(name);
        let place = kept.join(name);
        if exists(&place) && fs::read(&place).ok() != fs::read(&hook).ok() {
            return Err(Failure::refused(format!(
                "both {} and {} exist",
                hook.display(),
                place.display()
            ))
            .hint("remove the one that you no longer use, then run this again"));
        }
        fs::create_dir_all(&kept).at(&kept)?;
        fs::rename(&hook, place).at(&hook)?;
    }
    for name in &moving {
        write(&folder.join(name), PASS_ON)?;
    }
    // FTL's own files get no link: a kept hook that ran one of them would never end.
    for name in
        names_in(folder).filter(|name| is_in_place && kept.exists() && !is_ours(&folder.join(name)))
    {
        if !exists(&kept.join(&name)) {
            symlink(Path::new("../hooks").join(&name), kept.join(&name)).at(&kept.join(&name))?;
        }
    }

    let program = std::env::current_exe()
        .doing("find the path of this program")?
        .display()
        .to_string();
    let program = shlex::try_quote(&program).unwrap_or("ftl".into());
    let common = COMMON
        .1
        .replace("\nall=false\n", &format!("\nall={all}\n"))
        .replace("\nprogram=ftl\n", &format!("\nprogram={program}\n"));
    write(&folder.join(COMMON.0), &common)?;
    if let Some(elsewhere) = &elsewhere {
        let existing = names_in(&repo.root().join(elsewhere))
            .filter(|name| !name.as_encoded_bytes().contains(&b'.'));
        for name in existing.chain(USUAL_HOOKS.map(Into::into)) {
            write(&folder.join(name), PASS_ON)?;
        }
    }
    for (name, script) in hooks {
        write(&folder.join(name), script)?;
    }
    if let Some(elsewhere) = elsewhere {
        let local = repo.local_setting(HOOKS_PATH)?;
        if !local
            .as_ref()
            .is_some_and(|path| path.ends_with("ftl-hooks"))
        {
            repo.set_local(LOCAL_BEFORE, local.as_ref().map(AsRef::as_ref))?;
        }
        repo.set_local(KEPT_HOOKS, Some(elsewhere.as_os_str()))?;
        point_git_at(&repo, &own)?;
    }
    Ok((
        folder.clone(),
        hooks.iter().map(|(name, _)| *name).collect(),
    ))
}

/// Returns whether any were installed.
pub fn uninstall(backups: &mut Backups) -> Result<bool> {
    let repo = Repo::discover_any()?;
    let [usual, kept, own] = folders(&repo);
    if repo
        .local_setting(HOOKS_PATH)?
        .is_some_and(|path| path.ends_with("ftl-hooks"))
    {
        repo.set_local(
            HOOKS_PATH,
            repo.local_setting(LOCAL_BEFORE)?
                .as_ref()
                .map(AsRef::as_ref),
        )?;
    }
    repo.set_local(LOCAL_BEFORE, None)?;
    repo.set_local(KEPT_HOOKS, None)?;
    repo.set_local(FOR_WORKTREES.0, None)?;
    let _ = fs::remove_file(repo.common_dir().join(FOR_WORKTREES.1));
    let mut any = false;
    for folder in [&usual, &own]
        .into_iter()
        .filter(|folder| !folder.is_symlink())
    {
        for path in names_in(folder)
            .map(|name| folder.join(name))
            .filter(|path| is_ours(path))
        {
            clear(&repo, &path, backups)?;
            any = true;
        }
    }
    for name in names_in(&kept) {
        let place = kept.join(&name);
        if fs::read_link(&place).is_ok_and(|target| target == Path::new("../hooks").join(&name)) {
            fs::remove_file(&place).at(&place)?;
        } else if !exists(&usual.join(&name)) {
            fs::rename(&place, usual.join(&name)).at(&place)?;
        }
    }
    // A folder stays if it holds something of the user's.
    let _ = (fs::remove_dir(kept), fs::remove_dir(own));
    Ok(any)
}
