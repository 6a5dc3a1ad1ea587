//! Removes what nothing needs any more, from one `$FTL_HOME` and from its back ends.
//!
//! Anything that might still be needed is kept.

use std::collections::HashSet;
use std::fs;
use std::time::Duration;

use ftl_core::domain::id::Token;
use ftl_core::domain::io_error::IoContext;
use ftl_repo::Repo;
use ftl_sandbox::backend::{self, SandboxBackend};
use ftl_sandbox::store::{Claim, TaskStore};
use ftl_sandbox::{DISCARDED, Keep, Swept, discard, discard_outside, remove_folder};

use super::prune::prune;
use super::snapshots::{known_projects, known_repos};
use crate::config::home::{Home, ProjectHome};
use crate::flow::context::{Invocation, Project};
use crate::flow::records::crash_notes;
use crate::flow::supervisor::queue;
use crate::flow::workspace::caches::{
    mark_unwanted_layers, open_if_idle, remove_spare_copies_of_etc,
};
use crate::flow::workspace::reserve;
use crate::flow::{Failure, Result};

/// How old a folder must be to count as abandoned, since it is made a moment before it is locked.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);
/// The prefix of the folder in which `ftl doctor` runs a trial task.
pub const TRIAL_PREFIX: &str = "trial-";
const DESCRIPTION: &str = "sandbox.json";

/// What one collection removed, and what it had to leave.
#[derive(Default)]
pub struct GcSummary {
    pub tasks: usize,
    pub folders: usize,
    pub layers: usize,
    /// What was removed from the back ends, outside `$FTL_HOME`.
    pub outside: Vec<Swept>,
    /// Folders that stay because their task's repository may only have moved.
    pub orphans: usize,
    /// The errors that kept some things from being checked or removed.
    pub failures: Vec<Failure>,
}

/// Prunes each project by its `keep` setting, and then removes the leftovers.
pub fn collect(invocation: &Invocation, removes_orphans: bool) -> Result<GcSummary> {
    let home = Home::locate()?;
    let prune = |project: Project| prune(&project, project.load_config()?.settings.keep);
    // A project that cannot be opened is skipped here, and reported by `remove_leftovers`.
    let pruned: Vec<_> = known_projects(invocation, &home)
        .into_iter()
        .flatten()
        .map(prune)
        .collect();
    // FTL may have been killed here before it recorded the project.
    if let Ok(repo) = Repo::discover(None) {
        repo.remove_abandoned_objects();
    }
    for project_home in home.all_projects().into_iter().flatten() {
        mark_unwanted_layers(&project_home);
    }
    if reserve::is_low_on_space(home.path()) {
        remove_spare_copies_of_etc(&home);
    }
    let mut collected = remove_leftovers(&home, removes_orphans, backend::all())?;
    for pruned in pruned {
        match pruned {
            Ok(pruned) => {
                collected.tasks += pruned.tasks;
                collected.folders += pruned.sandboxes;
            }
            Err(failure) => collected.failures.push(failure),
        }
    }
    Ok(collected)
}

/// Removes the folders and layers in `home` that nothing needs, and then sweeps each of `backends`.
pub fn remove_leftovers(
    home: &Home,
    removes_orphans: bool,
    backends: impl IntoIterator<Item = &'static dyn SandboxBackend>,
) -> Result<GcSummary> {
    let mut collected = GcSummary::default();
    let mut results = vec![remove_folders(home, removes_orphans, &mut collected)];
    for project_home in home.all_projects().into_iter().flatten() {
        let pruned = prune_layers(&project_home, project_home.is_gone(), removes_orphans);
        results.push(pruned.map(|count| collected.layers += count));
    }
    results.push(remove_trials(home, &mut collected));
    for backend in backends {
        match backend.storage().sweep(home.path(), &home.tasks()) {
            Ok(swept) => collected.outside.extend(swept),
            Err(error) => results.push(Err(error.into())),
        }
    }
    queue::remove_abandoned(home);
    for (note, _) in home.recovery_markers().filter(|(_, root)| !root.exists()) {
        let _ = fs::remove_file(note);
    }
    collected
        .failures
        .extend(results.into_iter().filter_map(Result::err));
    for (file, error) in TaskStore::unreadable(&home.tasks()) {
        let failure = Failure::refused(format!("cannot read {}: {error}", file.display()));
        let hint = "it belongs to one task, whose folder stays until that is rejected and cleaned";
        collected.failures.push(failure.hint(hint));
    }
    Ok(collected)
}

/// Removes the sandbox folders that no task's record names.
fn remove_folders(home: &Home, removes_orphans: bool, collected: &mut GcSummary) -> Result<()> {
    let (recorded, unreadable_records) = recorded_tasks(home);
    collected.failures.extend(unreadable_records);
    let mut strays = Vec::new();
    for entry in fs::read_dir(home.tasks()).into_iter().flatten().flatten() {
        let path = entry.path();
        if path.extension().is_some_and(|ending| ending == DISCARDED) {
            remove_folder(&path).at(&path)?;
            collected.folders += 1;
        } else if let Ok(id) = Token::try_from(entry.file_name().to_string_lossy().into_owned())
            && !recorded.contains(id.as_str())
            && (path.join(DESCRIPTION).exists() || is_old_enough(&entry))
        {
            match TaskStore::claim(&home.tasks(), &id)? {
                Claim::Claimed(store) => strays.push(store),
                // Its FTL was killed before it made the lock.
                Claim::Missing => collected.folders += usize::from(fs::remove_dir(path).is_ok()),
                Claim::Busy => {}
            }
        }
    }
    if strays.is_empty() {
        return Ok(());
    }
    // A task may have started and ended since the records were read, so read them again. These
    // folders are locked, so that cannot happen to them a second time.
    let (recorded, unreadable_records) = recorded_tasks(home);
    strays.retain(|store| !recorded.contains(store.id().as_str()));
    for store in strays {
        // A folder that once had a record is kept by default: its repository may only have moved.
        let had_record = crash_notes::was_recorded(&store);
        if had_record && !unreadable_records.is_empty() {
            // It may belong to a record that cannot be read.
            continue;
        }
        if had_record && !removes_orphans {
            collected.orphans += 1;
        } else {
            discard(store, Keep::Nothing)?;
            collected.folders += 1;
        }
    }
    Ok(())
}

fn is_old_enough(entry: &fs::DirEntry) -> bool {
    let modified = entry.metadata().and_then(|found| found.modified());
    modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > ABANDONED_AFTER))
}

/// Removes the trial folders that an interrupted `ftl doctor` left behind.
fn remove_trials(home: &Home, collected: &mut GcSummary) -> Result<()> {
    for entry in fs::read_dir(home.path()).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let id = name
            .strip_prefix(TRIAL_PREFIX)
            .map(|id| Token::try_from(id.to_owned()));
        if matches!(id, Some(Ok(_))) && is_old_enough(&entry) {
            discard_outside(&entry.path().join("home"))?;
            remove_folder(&entry.path()).at(&entry.path())?;
            collected.folders += 1;
        }
    }
    Ok(())
}

/// Returns the task ids of every project that can be found, and an error for whatever cannot be
/// read.
fn recorded_tasks(home: &Home) -> (HashSet<String>, Vec<Failure>) {
    let repos = known_repos(home).into_iter();
    let mut seen = HashSet::new();
    let mut ids = HashSet::new();
    let mut failures = Vec::new();
    for repo in repos.chain(Repo::discover(None).ok().map(Ok)) {
        let records = repo.and_then(|repo: Repo| -> Result<_> {
            let is_new = seen.insert(repo.common_dir().to_owned());
            Ok(if is_new { repo.tasks()? } else { Vec::new() })
        });
        let records = match records {
            Ok(records) => records,
            Err(failure) => {
                failures.push(failure);
                continue;
            }
        };
        for record in records {
            match record {
                Ok(stored) => {
                    ids.insert(stored.task.id.as_str().to_owned());
                }
                Err(error) => failures.push(error.into()),
            }
        }
    }
    (ids, failures)
}

/// Prunes a project's cached layers, and returns how many were removed. `is_gone` says whether the
/// project's repository has disappeared.
pub fn prune_layers(
    project_home: &ProjectHome,
    is_gone: bool,
    removes_orphans: bool,
) -> Result<usize> {
    let tasks = project_home.home().tasks();
    let mut removed = 0;
    // A checkout can be rebuilt. What tasks installed cannot, and the repository may be on a disk
    // that is only unplugged.
    for (folder, is_expendable) in [
        (project_home.layers(), true),
        (project_home.environment(), removes_orphans),
    ] {
        let Some(cache) = open_if_idle(&folder)? else {
            continue;
        };
        let count = || {
            let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
            entries.filter(|entry| entry.path().is_dir()).count()
        };
        let before = count();
        cache.prune_unused(&tasks, Vec::new())?;
        let is_unused = || {
            let used = TaskStore::layers_in_use(&tasks);
            used.is_ok_and(|used| !used.iter().any(|layer| layer.starts_with(&folder)))
        };
        if is_expendable && is_gone && is_unused() {
            remove_folder(&folder).at(&folder)?;
        }
        removed += before.saturating_sub(count());
    }
    Ok(removed)
}
