//! Makes a later turn of a task follow the secrets and grants as they are now.
//!
//! A sandbox that holds a value which has since become secret, or that had a grant which has been
//! withdrawn, cannot be cleaned from outside, since the agent may have copied anything anywhere.
//! It is replaced by one made from the task's patch.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use gix::ObjectId;
use jiff::Timestamp;

use ftl_core::domain::event::Event;
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::{LeftOut, Omission, State, Task};
use ftl_core::trusted::known::{KnownSecrets, KnownValueKind, not_a_secret_hint};
use ftl_core::trusted::secrets::Vault;
use ftl_guest::protocol::ListedKind;
use ftl_repo::snapshot::{MaskedFile, SecretScreen};
use ftl_sandbox::store::TaskStore;
use ftl_sandbox::{Keep, discard};

use super::env_files::{SecretsGiven, first_versions};
use super::{Sandbox, SandboxInputs};
use crate::config::Config;
use crate::flow::access::granted;
use crate::flow::context::{Context, Project};
use crate::flow::records::finish;
use crate::flow::task::follow_up::start_new_patch;
use crate::flow::task::revise::workspace::WorkspaceNotes;
use crate::flow::task::turn::Turn;
use crate::flow::workspace::environment::{self, transfer};
use crate::flow::workspace::launch;
use crate::flow::{Failure, Result};

const MAX_LISTED_SECRETS: usize = 5;

/// Repeats the notices of a first turn about secrets and left-out files.
pub fn announce(project: &Project, turn: &Turn, task: &Task, vault: &Vault) -> Result<()> {
    let masked = project
        .repo
        .masked_in(project.repo.tree_of(task.snapshot)?)?;
    let notices = vault.notices().into_iter().chain(mask_notices(&masked));
    let left_out = task.left_out.iter().cloned().map(Event::LeftOut);
    for event in left_out.chain(notices.map(Event::Notice)) {
        turn.report(event);
    }
    Ok(())
}

/// Repeats the notices about what was left out of a reused sandbox's layers.
pub fn announce_layers(turn: &Turn, store: &TaskStore) {
    for notice in environment::notices(store) {
        turn.report(Event::Notice(notice));
    }
}

/// Whether the settings still grant everything that a running sandbox has had.
pub fn has_no_withdrawn_grant(sandbox: &Sandbox, config: &Config) -> Result<bool> {
    Ok(granted::withdrawn(&sandbox.store, config, &sandbox.inputs.vault)?.is_empty())
}

/// Returns a sentence for each masked file, and one on how to mark a value as not secret.
pub fn mask_notices(masked: &[MaskedFile]) -> Vec<String> {
    let notice = |file: &MaskedFile| {
        let place = |(line, name): &(usize, Option<String>)| {
            format!(
                "{} on line {line}",
                name.as_deref().unwrap_or("a credential")
            )
        };
        let mut places = Vec::from_iter(file.secrets.iter().take(MAX_LISTED_SECRETS).map(place));
        let more = file.secrets.len() - places.len();
        places.extend((more > 0).then(|| format!("{more} more")));
        format!(
            "{} enters the sandbox with a mask in place of {}.",
            file.path,
            places.join(", ")
        )
    };
    let mut notices = Vec::from_iter(masked.iter().map(notice));
    let mut names = masked
        .iter()
        .flat_map(|file| &file.secrets)
        .filter_map(|(_, name)| name.as_ref());
    if let (Some(name), Some(last)) = (names.next_back(), notices.last_mut()) {
        *last += &format!(
            " Your own files keep the real values. {}",
            not_a_secret_hint(name)
        );
    }
    notices
}

/// Returns the task's stored sandbox if it is safe for another turn. Otherwise this removes the
/// sandbox, and takes the new secrets out of the task's snapshot and patch. The caller saves the
/// task.
pub fn keep_or_discard(
    context: &Context,
    turn: &Turn,
    task: &mut Task,
    store: Option<TaskStore>,
    inputs: &SandboxInputs,
) -> Result<Option<TaskStore>> {
    announce(context, turn, task, &inputs.vault)?;
    let known = secrets_now(context, task, &inputs.vault)?;
    let screen = context.screen(&known)?;
    let Some(store) = store else {
        remove_new_secrets(context, turn, task, &screen)?;
        return Ok(None);
    };
    let mut reason = reason_to_replace(context, task, &store, &inputs.vault, &screen)?;
    if reason.is_none() {
        reason = catch_up(context, turn, task, &store)?;
    }
    let Some(reason) = reason else {
        announce_layers(turn, &store);
        return Ok(Some(store));
    };
    let name = &task.name;
    if !task.withheld.is_empty() && !turn.request.is_fresh {
        return Err(Failure::refused(format!(
            "the sandbox of `{name}` {reason}, and a new one would lack these withheld files"
        ))
        .details(task.withheld.iter().map(|file| &file.path))
        .hint(format!("`ftl export {name} --withheld DIR` saves them"))
        .hint("then run this again with `--fresh`"));
    }
    turn.report(Event::Notice(format!(
        "the task's sandbox {reason}, so the task goes on in a new one, made from its patch"
    )));
    remove_new_secrets(context, turn, task, &screen)?;
    discard(store, Keep::Nothing)?;
    Ok(None)
}

/// Returns why the sandbox in `store` is not safe with the present secrets and grants, if it is not.
pub fn why_unsafe(
    context: &Context,
    task: &Task,
    store: &TaskStore,
    vault: &Vault,
) -> Result<Option<String>> {
    let known = secrets_now(context, task, vault)?;
    reason_to_replace(context, task, store, vault, &context.screen(&known)?)
}

/// The user's uncommitted work may hold a value that was marked as not secret when the task started,
/// and that the credential lint would find with the current settings. This adds those to the vault's.
fn secrets_now(project: &Project, task: &Task, vault: &Vault) -> Result<KnownSecrets> {
    let repo = &project.repo;
    let first = task.earlier.first().unwrap_or(task);
    let guesses = repo.guesses_in(
        repo.tree_of(first.base)?,
        repo.tree_of(first.snapshot)?,
        vault.known(),
    )?;
    Ok(vault.known().with_guesses(&guesses))
}

/// Gives the workspace what an edit or a sync has not yet written there. If that fails, no turn may
/// run in it: with `--fresh`, this returns the reason to replace it.
fn catch_up(
    context: &Context,
    turn: &Turn,
    task: &Task,
    store: &TaskStore,
) -> Result<Option<String>> {
    match WorkspaceNotes::read(store)?.catch_up(context, store, task) {
        Ok(()) => Ok(None),
        Err(_) if turn.request.is_fresh => Ok(Some("cannot take the changes to its patch".into())),
        Err(failure) => Err(failure.hint(
            "the sandbox still lacks an edit or a sync; `--fresh` makes a new one from the patch",
        )),
    }
}

/// Returns why the sandbox is not safe for another turn, or None if it is safe.
fn reason_to_replace(
    context: &Context,
    task: &Task,
    store: &TaskStore,
    vault: &Vault,
    screen: &SecretScreen,
) -> Result<Option<String>> {
    if launch::is_behind(context, store)? {
        return Ok(Some("lost its latest files".into()));
    }
    if holds_new_secret(context, task, store, vault, screen)? {
        return Ok(Some("held something that is now secret".into()));
    }
    let withdrawn = granted::withdrawn(store, &context.config, vault)?;
    Ok((!withdrawn.is_empty())
        .then(|| format!("had what is no longer granted ({})", withdrawn.join(", "))))
}

/// Whether the sandbox was given a value, in a variable or a file, that has since become secret.
fn holds_new_secret(
    project: &Project,
    task: &Task,
    store: &TaskStore,
    vault: &Vault,
    screen: &SecretScreen,
) -> Result<bool> {
    let given = SecretsGiven::read(store)?;
    let known = vault.known();
    let checkout = project.repo.tree_of(task.resume.checkout)?;
    if given
        .passed
        .iter()
        .any(|digest| vault.is_now_shadowed(digest))
        || project.repo.capture_tree(checkout, screen)?.tree != checkout
    {
        return Ok(true);
    }
    for synced in WorkspaceNotes::read(store)?.snapshots {
        // A snapshot that is gone cannot be shown to be free of secrets.
        let Ok(tree) = project.repo.tree_of(synced) else {
            return Ok(true);
        };
        if project.repo.capture_tree(tree, screen)?.tree != tree {
            return Ok(true);
        }
    }
    if given.known.as_deref() == Some(known.digest()) {
        return Ok(false);
    }
    let passed_now = secrets_in(&vault.files(), known);
    if !secrets_in(&first_versions(store)?, known).is_subset(&passed_now) {
        return Ok(true);
    }
    let description = store.describe()?;
    for layer in description.layers.iter().chain(&description.home_layers) {
        let name = layer
            .parent()
            .and_then(Path::file_name)
            .unwrap_or_default()
            .to_string_lossy();
        let is_searched = ["base-", "delta-"]
            .iter()
            .any(|kind| name.starts_with(kind))
            || layer.starts_with(store.path(""));
        // History is compressed, and so cannot be searched as files.
        let is_old_history = name.starts_with("history-") && given.known.is_some();
        if is_old_history || !is_searched && holds_secret(layer, known)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Returns the names of the secrets whose real values are in `files`.
fn secrets_in<'a>(files: &[(RepoPath, Vec<u8>)], known: &'a KnownSecrets) -> BTreeSet<&'a str> {
    let sightings = files.iter().flat_map(|(_, content)| known.find(content));
    sightings
        .filter(|seen| seen.kind == KnownValueKind::Real)
        .map(|seen| seen.name)
        .collect()
}

fn holds_secret(layer: &Path, known: &KnownSecrets) -> Result<bool> {
    if !known.has_real_values() || !layer.exists() {
        return Ok(false);
    }
    for source in transfer::list_host(layer, RepoPath::root(), &mut |_, _| Ok(true))?.into_values()
    {
        if let (ListedKind::File { .. }, Some(place)) = (source.found, source.on_host)
            && known.holds_real_value(&fs::read(&place).at(&place)?)
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Masks or leaves out the current secrets in both the task's snapshot and its result, so that the
/// patch between them stays the same change.
fn remove_new_secrets(
    project: &Project,
    turn: &Turn,
    task: &mut Task,
    screen: &SecretScreen,
) -> Result<()> {
    let repo = &project.repo;
    let latest = repo.tree_of(task.commit.unwrap_or(task.snapshot))?;
    if task.state == State::Pending
        && repo.under_attributes_of(repo.tree_of(task.snapshot)?, latest)? != latest
    {
        return Err(Failure::refused(
            "the task needs a new sandbox, and its patch changes a .gitattributes",
        )
        .hint("approve it first: a new sandbox would run filters that the agent chose"));
    }
    let result = repo.capture_tree(latest, screen)?;
    if result.tree == latest {
        return Ok(());
    }
    // Start a new round first, so that an approved one is not rewritten.
    start_new_patch(project, task)?;
    let mut gone = BTreeSet::from_iter(removed_paths(project, latest, result.tree)?);
    // A file that a filter decrypts leaves a stand-in at its path.
    gone.extend(result.left_out.iter().map(|file| file.path.clone()));
    let lost = Vec::from_iter(
        task.changes
            .iter()
            .map(|change| &change.path)
            .filter(|path| gone.contains(*path)),
    );
    if !lost.is_empty() {
        return Err(Failure::refused(
            "the task's patch changes files that may not enter a new sandbox",
        )
        .details(lost)
        .hint(format!(
            "approve or reject it first: `ftl review {}`",
            task.name
        )));
    }
    let snapshot = repo.capture_tree(repo.tree_of(task.snapshot)?, screen)?;
    task.snapshot = repo.commit_snapshot(snapshot.tree, Timestamp::now())?;
    finish::record_tree(repo, task, result.tree)?;
    task.left_out.extend(gone.into_iter().map(|path| LeftOut {
        path,
        reason: Omission::HoldsSecret,
    }));
    let left_out = result.left_out.into_iter().map(Event::LeftOut);
    for event in left_out.chain(mask_notices(&result.masked).into_iter().map(Event::Notice)) {
        turn.report(event);
    }
    crate::flow::records::proof::keep(project, task)
}

fn removed_paths(project: &Project, from: ObjectId, to: ObjectId) -> Result<Vec<RepoPath>> {
    let differences = project.repo.diff(from, to)?.into_iter();
    Ok(differences
        .filter(|file| file.new.is_none())
        .map(|file| file.path)
        .collect())
}
