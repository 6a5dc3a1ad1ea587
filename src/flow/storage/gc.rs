//! Removes what nothing needs any more, from one `$FTL_HOME` and from its back ends.
//!
//! Whatever is in doubt stays.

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
use crate::flow::workspace::caches::{give_up_layers, open_if_idle, remove_spare_copies_of_etc};
use crate::flow::workspace::reserve;
use crate::flow::{Failure, Result};

/// A folder is made a moment before it is locked and described.
const SETTLING: Duration = Duration::from_secs(600);
/// Starts the name of the folder in which `ftl doctor` runs a trial task.
pub const TRIAL: &str = "trial-";
const DESCRIPTION: &str = "sandbox.json";

/// What one collection removed, and what it had to leave.
#[derive(Default)]
pub struct Collected {
    pub tasks: usize,
    pub folders: usize,
    pub layers: usize,
    /// What back ends kept outside `$FTL_HOME`.
    pub outside: Vec<Swept>,
    /// Folders that stay because their task's repository may only have moved.
    pub orphans: usize,
    /// What could not be looked at.
    pub failures: Vec<Failure>,
}

/// Prunes each project by its `keep` setting, and then removes the leftovers.
pub fn collect(invocation: &Invocation, removes_orphans: bool) -> Result<Collected> {
    let home = Home::locate()?;
    let prune = |project: Project| prune(&project, project.load_config()?.settings.keep);
    // One that cannot be opened is reported below.
    let pruned: Vec<_> = known_projects(invocation, &home)
        .into_iter()
        .flatten()
        .map(prune)
        .collect();
    for own in home.all_projects().into_iter().flatten() {
        give_up_layers(&own);
    }
    if reserve::is_short(home.path()) {
        remove_spare_copies_of_etc(&home);
    }
    let mut collected = leftovers(&home, removes_orphans, backend::all())?;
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

/// Of what is stored outside `home`, it sweeps only what `backends` have.
pub fn leftovers(
    home: &Home,
    removes_orphans: bool,
    backends: impl IntoIterator<Item = &'static dyn SandboxBackend>,
) -> Result<Collected> {
    let mut collected = Collected::default();
    let mut results = vec![remove_folders(home, removes_orphans, &mut collected)];
    for own in home.all_projects().into_iter().flatten() {
        let pruned = prune_layers(&own, own.is_gone(), removes_orphans);
        results.push(pruned.map(|count| collected.layers += count));
    }
    results.push(remove_trials(home, &mut collected));
    for backend in backends {
        match backend.storage().sweep(home.path(), &home.tasks()) {
            Ok(swept) => collected.outside.extend(swept),
            Err(error) => results.push(Err(error.into())),
        }
    }
    for (note, _) in home.unsettled().filter(|(_, root)| !root.exists()) {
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

fn remove_folders(home: &Home, removes_orphans: bool, collected: &mut Collected) -> Result<()> {
    let (recorded, unread) = recorded_tasks(home);
    collected.failures.extend(unread);
    let mut strays = Vec::new();
    for entry in fs::read_dir(home.tasks()).into_iter().flatten().flatten() {
        let path = entry.path();
        if path.extension().is_some_and(|ending| ending == DISCARDED) {
            remove_folder(&path).at(&path)?;
            collected.folders += 1;
        } else if let Ok(id) = Token::try_from(entry.file_name().to_string_lossy().into_owned())
            && !recorded.contains(id.as_str())
            && (path.join(DESCRIPTION).exists() || is_settled(&entry))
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
    // A task may have started and ended since the records were read. None of these can now.
    let (recorded, unread) = recorded_tasks(home);
    strays.retain(|store| !recorded.contains(store.id().as_str()));
    for store in strays {
        // A task's repository may have moved, and another may be in its place.
        let is_a_tasks = crash_notes::was_recorded(&store);
        if !unread.is_empty() && is_a_tasks {
            // It may belong to a record that cannot be read.
        } else if !removes_orphans && is_a_tasks {
            collected.orphans += 1;
        } else {
            discard(store, Keep::Nothing)?;
            collected.folders += 1;
        }
    }
    Ok(())
}

fn is_settled(entry: &fs::DirEntry) -> bool {
    let modified = entry.metadata().and_then(|found| found.modified());
    modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > SETTLING))
}

/// What an interrupted `ftl doctor` left.
fn remove_trials(home: &Home, collected: &mut Collected) -> Result<()> {
    for entry in fs::read_dir(home.path()).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let id = name
            .strip_prefix(TRIAL)
            .map(|id| Token::try_from(id.to_owned()));
        if matches!(id, Some(Ok(_))) && is_settled(&entry) {
            discard_outside(&entry.path().join("home"))?;
            remove_folder(&entry.path()).at(&entry.path())?;
            collected.folders += 1;
        }
    }
    Ok(())
}

/// The ids of the tasks of every project that can be found, and what could not be read.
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
        for record in records
            .map_err(|failure| failures.push(failure))
            .unwrap_or_default()
        {
            match record {
                Ok(stored) => drop(ids.insert(stored.task.id.as_str().to_owned())),
                Err(error) => failures.push(error.into()),
            }
        }
    }
    (ids, failures)
}

/// Returns how many of a project's layers went. `is_gone` is said of its repository.
pub fn prune_layers(own: &ProjectHome, is_gone: bool, removes_orphans: bool) -> Result<usize> {
    let tasks = own.home().tasks();
    let mut removed = 0;
    // A checkout can be made again. What tasks installed cannot, and a disk may come back.
    for (folder, is_expendable) in [(own.layers(), true), (own.environment(), removes_orphans)] {
        let Some(cache) = open_if_idle(&folder)? else {
            continue;
        };
        let count = || {
            let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
            entries.filter(|entry| entry.path().is_dir()).count()
        };
        let before = count();
        cache.prune_but(&tasks, Vec::new())?;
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
