//! Installs the hooks in `hooks-policy/hooks/`. They also run whatever hooks were there before.
//!
//! Hook managers find their files by a hook's name and folder. So an existing hook in `.git/hooks`
//! keeps its name and moves to `.git/hooks.before-ftl`, which gets links to the files that were
//! beside it.
//!
//! A hooks folder anywhere else may be tracked or shared, so FTL leaves it alone. Git is pointed at
//! `.git/ftl-hooks` instead, whose scripts run the hooks in that folder.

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
/// The name and script of each hook. A bare repository gets only the first.
const HOOKS: [(&str, &str); 4] = [
    script!("pre-receive"),
    script!("pre-commit"),
    script!("pre-merge-commit"),
    script!("pre-push"),
];
const COMMON: (&str, &str) = script!("ftl-common.sh");
/// A hook that only runs the user's hook of the same name.
const PASS_ON: &str = script!("pass-on").1;
/// Appears in every script that FTL writes.
const MARKER: &str = "# FTL hook, format 1.";
/// Hooks that get a [`PASS_ON`] script even if the user has no such hook yet. The others are left
/// out because they cost time, or change what git does merely by existing.
const USUAL_HOOKS: [&str; 7] = [
    "prepare-commit-msg",
    "commit-msg",
    "post-commit",
    "post-checkout",
    "post-merge",
    "post-rewrite",
    "pre-rebase",
];
/// The git setting in which FTL saves the repository's own `core.hooksPath`, if it had one.
const SAVED_HOOKS_PATH: &str = "ftl.localHooksPath";

/// The git setting and the file name of a config file that only linked worktrees include.
///
/// A relative `core.hooksPath` survives moving the repository, but leads nowhere from a linked
/// worktree. This file gives those the absolute path.
const WORKTREE_INCLUDE: (&str, &str) =
    ("includeIf.gitdir:./worktrees/.path", "ftl-worktrees.config");
const MAX_LINK_HOPS: usize = 40;

/// Whether FTL wrote this file. FTL never installs a hook as a link.
fn is_ours(path: &Path) -> bool {
    !path.is_symlink() && fs::read(path).is_ok_and(|content| content.contains_str(MARKER))
}

/// Whether a file is exactly as FTL wrote it, apart from the values of its two settings.
fn is_untouched(path: &Path) -> bool {
    let text = fs::read_to_string(path).unwrap_or_default();
    let is_same = |(line, original): (&str, &str)| {
        let is_setting = |key: &&str| line.starts_with(*key) && original.starts_with(*key);
        line == original || ["all=", "program="].iter().any(is_setting)
    };
    let mut scripts = HOOKS.iter().map(|hook| hook.1).chain([COMMON.1, PASS_ON]);
    !path.is_symlink()
        && scripts.any(|script| {
            text.lines().count() == script.lines().count()
                && text.lines().zip(script.lines()).all(is_same)
        })
}

/// The paths where files were saved because replacing them would have lost the user's content.
pub type Backups = Vec<PathBuf>;

/// Frees `path`. An unedited script of FTL's is deleted, and anything else is moved to a backup.
fn remove_or_back_up(repo: &Repo, path: &Path, backups: &mut Backups) -> Result<()> {
    if is_untouched(path) {
        fs::remove_file(path).at(path)?;
    } else if exists(path) {
        let folder = repo.common_dir().join("hooks.saved-by-ftl");
        fs::create_dir_all(&folder).at(&folder)?;
        let mut destination = folder.join(path.file_name().unwrap_or_default());
        while exists(&destination) {
            destination.as_mut_os_string().push("~");
        }
        fs::rename(path, &destination).at(path)?;
        backups.push(destination);
    }
    Ok(())
}

/// Whether `link` leads to a file in `folder` that one of `hooks` is about to replace. Fails if it
/// gets there through a longer path, since that link would not follow the hook when both move.
fn is_alias(folder: &Path, link: &Path, hooks: &[(&str, &str)]) -> Result<bool> {
    let mut next = link.to_owned();
    let mut is_by_name_alone = true;
    for _ in 0..MAX_LINK_HOPS {
        let Ok(target) = fs::read_link(&next) else {
            break;
        };
        is_by_name_alone &= target.iter().filter(|&name| name != ".").count() == 1;
        next = folder.join(target);
        if next.parent().and_then(|above| above.canonicalize().ok()) != folder.canonicalize().ok() {
            break;
        }
        if hooks.iter().any(|(name, _)| next.ends_with(name)) {
            if is_by_name_alone {
                return Ok(true);
            }
            return Err(Failure::refused(format!(
                "{} is a link to a hook that FTL moves",
                link.display()
            ))
            .hint("make it a link by the hook's name alone, as in `ln -sf pre-commit LINK`"));
        }
    }
    Ok(false)
}

/// Unlike `Path::exists`, this counts a broken link.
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

/// Returns git's default hooks folder, the folder that the user's hooks move to, and FTL's own.
fn folders(repo: &Repo) -> [PathBuf; 3] {
    ["hooks", "hooks.before-ftl", "ftl-hooks"].map(|name| repo.common_dir().join(name))
}

fn point_git_at(repo: &Repo, ftl_folder: &Path) -> Result<()> {
    let common = repo.common_dir();
    let has_usual_layout =
        common == repo.root().join(".git") || repo.is_bare() && !common.ends_with(".git");
    let relative = ftl_folder
        .strip_prefix(repo.root())
        .ok()
        .filter(|_| has_usual_layout);
    repo.set_local(HOOKS_PATH, Some(relative.unwrap_or(ftl_folder).as_os_str()))?;
    repo.set_in_file(
        &common.join(WORKTREE_INCLUDE.1),
        HOOKS_PATH,
        ftl_folder.as_os_str(),
    )?;
    Ok(repo.set_local(WORKTREE_INCLUDE.0, Some(WORKTREE_INCLUDE.1.as_ref()))?)
}

/// Installs the hooks, and returns their folder and their names. With `all`, they run the whole
/// gate on every commit.
pub fn install(all: bool, backups: &mut Backups) -> Result<(PathBuf, Vec<&'static str>)> {
    let repo = Repo::discover_any()?;
    let [default_folder, kept, ftl_folder] = folders(&repo);
    let hooks = if repo.is_bare() {
        &HOOKS[..1]
    } else {
        &HOOKS[..]
    };
    let custom_folder = match repo.path_setting(HOOKS_PATH) {
        Some(path) if path.ends_with("ftl-hooks") => repo.path_setting(KEPT_HOOKS),
        None if default_folder.is_symlink() => Some(default_folder.clone()),
        configured => configured,
    };
    let folder = if custom_folder.is_some() {
        &ftl_folder
    } else {
        &default_folder
    };
    fs::create_dir_all(folder).at(folder)?;

    if custom_folder.is_none() {
        move_existing_hooks(&repo, folder, &kept, hooks, backups)?;
        link_neighbours(folder, &kept)?;
    }

    let mut write = |path: &Path, script: &str| write_script(&repo, path, script, backups);
    write(&folder.join(COMMON.0), &common_script(all)?)?;
    if let Some(custom_folder) = &custom_folder {
        let existing = names_in(&repo.root().join(custom_folder))
            .filter(|name| !name.as_encoded_bytes().contains(&b'.'));
        for name in existing.chain(USUAL_HOOKS.map(Into::into)) {
            write(&folder.join(name), PASS_ON)?;
        }
    }
    for (name, script) in hooks {
        write(&folder.join(name), script)?;
    }
    if let Some(custom_folder) = custom_folder {
        let local = repo.local_setting(HOOKS_PATH)?;
        let is_redirected = local
            .as_ref()
            .is_some_and(|path| path.ends_with("ftl-hooks"));
        if !is_redirected {
            repo.set_local(SAVED_HOOKS_PATH, local.as_ref().map(AsRef::as_ref))?;
        }
        repo.set_local(KEPT_HOOKS, Some(custom_folder.as_os_str()))?;
        point_git_at(&repo, &ftl_folder)?;
    }
    let names = hooks.iter().map(|(name, _)| *name).collect();
    Ok((folder.clone(), names))
}

/// Moves the user's hooks that FTL's would replace from `folder` to `kept`, and leaves a script in
/// each one's place that runs it.
fn move_existing_hooks(
    repo: &Repo,
    folder: &Path,
    kept: &Path,
    hooks: &[(&str, &str)],
    backups: &mut Backups,
) -> Result<()> {
    // A link to a hook that moves goes with it, or it would run FTL's hook under another name.
    let mut moving = Vec::new();
    for name in names_in(folder).filter(|name| !is_ours(&folder.join(name))) {
        if is_alias(folder, &folder.join(&name), hooks)?
            || hooks.iter().any(|(hook, _)| name == *hook)
        {
            moving.push(name);
        }
    }
    for name in &moving {
        let hook = folder.join(name);
        let destination = kept.join(name);
        if exists(&destination) && fs::read(&destination).ok() != fs::read(&hook).ok() {
            return Err(Failure::refused(format!(
                "both {} and {} exist",
                hook.display(),
                destination.display()
            ))
            .hint("remove the one that you no longer use, then run this again"));
        }
        fs::create_dir_all(kept).at(kept)?;
        fs::rename(&hook, destination).at(&hook)?;
    }
    for name in &moving {
        write_script(repo, &folder.join(name), PASS_ON, backups)?;
    }
    Ok(())
}

/// Adds a link in `kept` to each of the user's other files in `folder`, so that a moved hook still
/// finds them beside itself.
fn link_neighbours(folder: &Path, kept: &Path) -> Result<()> {
    if !kept.exists() {
        return Ok(());
    }
    // FTL's own files get no link: a kept hook that ran one of them would loop forever.
    for name in names_in(folder).filter(|name| !is_ours(&folder.join(name))) {
        let link = kept.join(&name);
        if !exists(&link) {
            symlink(Path::new("../hooks").join(&name), &link).at(&link)?;
        }
    }
    Ok(())
}

/// Returns the script that the hooks share, with its two settings filled in.
fn common_script(all: bool) -> Result<String> {
    let program = std::env::current_exe()
        .doing("find the path of this program")?
        .display()
        .to_string();
    let program = shlex::try_quote(&program).unwrap_or("ftl".into());
    Ok(COMMON
        .1
        .replace("\nall=false\n", &format!("\nall={all}\n"))
        .replace("\nprogram=ftl\n", &format!("\nprogram={program}\n")))
}

fn write_script(repo: &Repo, path: &Path, script: &str, backups: &mut Backups) -> Result<()> {
    remove_or_back_up(repo, path, backups)?;
    fs::write(path, script).at(path)?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755)).at(path)?)
}

/// Removes FTL's hooks and puts the user's back. Returns whether any of FTL's were installed.
pub fn uninstall(backups: &mut Backups) -> Result<bool> {
    let repo = Repo::discover_any()?;
    let [default_folder, kept, ftl_folder] = folders(&repo);
    let local = repo.local_setting(HOOKS_PATH)?;
    if local.is_some_and(|path| path.ends_with("ftl-hooks")) {
        let previous = repo.local_setting(SAVED_HOOKS_PATH)?;
        repo.set_local(HOOKS_PATH, previous.as_ref().map(AsRef::as_ref))?;
    }
    repo.set_local(SAVED_HOOKS_PATH, None)?;
    repo.set_local(KEPT_HOOKS, None)?;
    repo.set_local(WORKTREE_INCLUDE.0, None)?;
    let _ = fs::remove_file(repo.common_dir().join(WORKTREE_INCLUDE.1));
    let mut was_installed = false;
    for folder in [&default_folder, &ftl_folder] {
        if folder.is_symlink() {
            continue;
        }
        for name in names_in(folder) {
            let path = folder.join(name);
            if is_ours(&path) {
                remove_or_back_up(&repo, &path, backups)?;
                was_installed = true;
            }
        }
    }
    for name in names_in(&kept) {
        let path = kept.join(&name);
        if fs::read_link(&path).is_ok_and(|target| target == Path::new("../hooks").join(&name)) {
            fs::remove_file(&path).at(&path)?;
        } else if !exists(&default_folder.join(&name)) {
            fs::rename(&path, default_folder.join(&name)).at(&path)?;
        }
    }
    // A folder stays if it holds something of the user's.
    let _ = fs::remove_dir(kept);
    let _ = fs::remove_dir(ftl_folder);
    Ok(was_installed)
}
