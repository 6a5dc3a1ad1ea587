//! Removes what nothing needs any more, from one `$FTL_HOME` and its Docker engine.
//!
//! Whatever is in doubt stays.

use std::collections::HashSet;
use std::fs;
use std::time::Duration;

use super::doctor::TRIAL;
use crate::config::home::{Home, ProjectHome};
use crate::domain::id::Token;
use crate::flow::project::Project;
use crate::flow::storage::prune::prune;
use crate::flow::storage::snapshots::known_projects;
use crate::flow::{Failure, Result, trace};
use crate::repo::Repo;
use crate::sandbox::docker::sweep::{self, Needs, Swept};
use crate::sandbox::layers::LayerCache;
use crate::sandbox::store::{Claim, TaskStore};
use crate::sandbox::{DISCARDED, Keep, discard, remove_folder};

/// A folder is made a moment before it is locked and described.
const SETTLING: Duration = Duration::from_secs(600);
const DESCRIPTION: &str = "sandbox.json";

#[derive(Default)]
pub struct Collected {
    pub tasks: usize,
    pub folders: usize,
    pub layers: usize,
    pub docker: Swept,
    /// Folders that stay because their task's repository may only have moved.
    pub orphans: usize,
    /// What could not be looked at.
    pub failures: Vec<Failure>,
}

/// Prunes each project by its `keep` setting, and then removes the leftovers.
pub fn collect(removes_orphans: bool) -> Result<Collected> {
    let home = Home::locate()?;
    let prune = |project: Project| prune(&project, project.config()?.settings.keep);
    // One that cannot be opened is reported below.
    let pruned: Vec<_> = (known_projects(&home).into_iter().flatten().map(prune)).collect();
    let mut collected = leftovers(&home, removes_orphans, true)?;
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

pub fn leftovers(home: &Home, removes_orphans: bool, asks_docker: bool) -> Result<Collected> {
    let mut collected = Collected::default();
    let mut results = vec![remove_folders(home, removes_orphans, &mut collected)];
    for own in home.all_projects().into_iter().flatten() {
        let pruned = prune_layers(&own, own.is_gone(), removes_orphans);
        results.push(pruned.map(|count| collected.layers += count));
    }
    results.push(remove_trials(home, &mut collected));
    if asks_docker {
        results.push(sweep_docker(home).map(|swept| collected.docker = swept));
    }
    for (note, _) in home.unsettled().filter(|(_, root)| !root.exists()) {
        let _ = fs::remove_file(note);
    }
    collected.failures = results.into_iter().filter_map(Result::err).collect();
    Ok(collected)
}

fn sweep_docker(home: &Home) -> Result<Swept> {
    let swept = sweep::leftovers(home.path(), |task| {
        let claim = TaskStore::claim(&home.tasks(), task);
        let needs = match claim {
            Ok(Claim::Missing) => Needs::Nothing,
            Ok(Claim::Claimed(_)) => Needs::Volumes,
            Ok(Claim::Busy) | Err(_) => Needs::Everything,
        };
        (needs, claim)
    });
    Ok(swept?)
}

fn remove_folders(home: &Home, removes_orphans: bool, collected: &mut Collected) -> Result<()> {
    let (recorded, mut strays) = (recorded_tasks(home)?, Vec::new());
    for entry in fs::read_dir(home.tasks()).into_iter().flatten().flatten() {
        let path = entry.path();
        if path.extension().is_some_and(|ending| ending == DISCARDED) {
            remove_folder(&path)?;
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
    let recorded = recorded_tasks(home)?;
    strays.retain(|store| !recorded.contains(store.id().as_str()));
    for store in strays {
        // A task's repository may have moved, and another may be in its place.
        if !removes_orphans && trace::was_recorded(&store) {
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
            sweep::everything(&entry.path().join("home"))?;
            remove_folder(&entry.path())?;
            collected.folders += 1;
        }
    }
    Ok(())
}

/// The ids of the tasks of every project that can be found.
fn recorded_tasks(home: &Home) -> Result<HashSet<String>> {
    let mut repos = Vec::from_iter(Repo::discover(None));
    for project in known_projects(home) {
        let stays = |failure: Failure| failure.hint("no task's folder was removed");
        repos.push(project.map_err(stays)?.repo);
    }
    let mut ids = HashSet::new();
    for repo in repos {
        for stored in repo.tasks()? {
            ids.insert(stored?.task.id.as_str().to_owned());
        }
    }
    Ok(ids)
}

/// Returns how many of a project's layers went. `is_gone` is said of its repository.
pub fn prune_layers(own: &ProjectHome, is_gone: bool, removes_orphans: bool) -> Result<usize> {
    let (tasks, mut removed) = (own.home().tasks(), 0);
    // A checkout can be made again. What tasks installed cannot, and a disk may come back.
    for (folder, is_expendable) in [(own.layers(), true), (own.environment(), removes_orphans)] {
        // One that is in use is left for next time.
        if !fs::File::open(folder.join("lock")).is_ok_and(|lock| lock.try_lock().is_ok()) {
            continue;
        }
        let count = || {
            let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
            entries.filter(|entry| entry.path().is_dir()).count()
        };
        let cache = LayerCache::open(&folder)?;
        let before = count();
        cache.prune_but(&tasks, Vec::new())?;
        let is_unused = || {
            let used = TaskStore::layers_in_use(&tasks);
            used.is_ok_and(|used| !used.iter().any(|layer| layer.starts_with(&folder)))
        };
        if is_expendable && is_gone && is_unused() {
            remove_folder(&folder)?;
        }
        removed += before.saturating_sub(count());
    }
    Ok(removed)
}
