//! Finds the paths that cannot be written in a task's workspace without destroying a withheld file.
//! No commit has such a file, so the workspace's copy is the only one.

use std::collections::BTreeMap;

use gix::ObjectId;

use ftl_core::domain::id::TaskName;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::verdict::Withheld;
use ftl_guest::protocol::ListedKind;
use ftl_sandbox::session::Session;
use ftl_sandbox::store::TaskStore;

use crate::flow::context::Context;
use crate::flow::workspace::launch;
use crate::flow::{Failure, Result};

/// The folders that have been listed: their entries, each with whether it is a folder.
type Listings = BTreeMap<RepoPath, BTreeMap<RepoPath, bool>>;

/// Returns those of `paths` at which the workspace has something that is `withheld`, each with the
/// rule. `result` is the task's tree before the change.
pub fn in_the_way(
    context: &Context,
    store: &TaskStore,
    withheld: &[Withheld],
    result: ObjectId,
    paths: &[RepoPath],
) -> Result<Vec<Withheld>> {
    let tracked = context.repo.view(result);
    let mut suspects = BTreeMap::new();
    for file in withheld {
        let Some(place) = file.repo_path() else {
            continue;
        };
        for path in paths {
            // What the result has in a withheld folder is not withheld itself.
            if place.is_within(path) || (path.is_within(&place) && tracked.get(path)?.is_none()) {
                suspects.insert(path, &file.rule);
            }
        }
    }
    if suspects.is_empty() {
        return Ok(Vec::new());
    }
    let session = launch::inspect(context, store)?;
    let search = || -> Result<Vec<Withheld>> {
        let mut listings = Listings::new();
        let mut found = Vec::new();
        for (&path, &rule) in &suspects {
            if is_occupied(&session, &mut listings, path)? {
                found.push(Withheld {
                    path: path.to_string(),
                    rule: rule.clone(),
                });
            }
        }
        Ok(found)
    };
    let found = search();
    session.close();
    found
}

/// Whether the workspace has anything at `path`, or a file in place of one of its folders.
fn is_occupied(session: &Session, listings: &mut Listings, path: &RepoPath) -> Result<bool> {
    let mut folder = RepoPath::root();
    for step in path.ancestors().chain([path.clone()]) {
        if !listings.contains_key(&folder) {
            let mut entries = BTreeMap::new();
            let listing = session.list(std::slice::from_ref(&folder))?;
            for entry in listing.into_iter().flatten() {
                let is_folder = matches!(entry.found, ListedKind::Folder);
                entries.insert(folder.join(&entry.name)?, is_folder);
            }
            listings.insert(folder.clone(), entries);
        }
        match listings[&folder].get(&step).copied() {
            None => return Ok(false),
            Some(false) => return Ok(true),
            Some(true) => folder = step,
        }
    }
    Ok(true)
}

/// The refusal of an edit that would replace these `files`.
pub fn refusal(name: &TaskName, files: &[Withheld]) -> Failure {
    Failure::refused(
        "nothing was changed, since that would destroy the only copy of these withheld files",
    )
    .details(files.iter().map(|file| &file.path))
    .hint(format!("save them with `ftl export {name} --withheld DIR`"))
    .hint(format!(
        "then delete them with `ftl run --continue {name} -- rm -r PATH`, and take your edit again"
    ))
}
