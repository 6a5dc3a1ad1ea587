//! Turns the user's folders into layers that the agent can write over, for the settings `share` and
//! `instructions`.
//!
//! Each is a cached copy, not a mount. So the user's folder can change while a task runs, files are
//! left out by their content, and a remote Docker engine can have it too.

use std::path::Path;

use gix::ObjectId;

use ftl_core::domain::change::BaseTree;
use ftl_core::domain::digest::key;
use ftl_core::domain::event::Event;
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::path::RepoPath;
use ftl_core::trusted::secrets::Vault;
use ftl_guest::protocol::ListedKind;
use ftl_sandbox::layers::LayerCache;

use super::screened::Screened;
use super::secret::is_secret;
use super::{times, transfer};
use crate::flow::workspace::launch::Launcher;
use crate::flow::{Failure, Result};

/// Returns the layer of the shared folder `named`, or None if that folder does not exist.
pub fn layer(
    launcher: &Launcher,
    cache: &LayerCache,
    tree: ObjectId,
    named: &Path,
    vault: &Vault,
) -> Result<Option<Screened>> {
    let repo = &launcher.context.repo;
    let refuse = |problem| Failure::usage(format!("`share` names {}, {problem}", named.display()));
    let top = repo
        .relative(named)
        .ok_or_else(|| refuse("which is not inside the project"))?;
    if !repo.root().join(top.as_path()).is_dir() {
        let notice = format!("the shared folder {top} does not exist");
        launcher.reporter.report(Event::Notice(notice));
        return Ok(None);
    }
    let base = repo.base(tree, &[])?;
    let mut folders = top.ancestors().chain([top.clone()]);
    if !folders.any(|folder| base.is_ignored(&folder, true).unwrap_or(false)) {
        return Err(refuse("which git does not ignore")
            .hint("what git does not ignore is in the sandbox already"));
    }

    let ftl_home = launcher.context.home.home().path();
    let mut is_shown = |path: &RepoPath, found: &ListedKind| {
        let full_path = repo.root().join(path.as_path());
        let is_folder = *found == ListedKind::Folder;
        let is_hidden = !(path.is_within(&top) || top.is_within(path))
            || path.name() == b".git"
            || full_path == ftl_home
            || (matches!(found, ListedKind::File { .. }) && is_secret(&full_path))
            || base.is_left_out(path, is_folder).at(path.as_path())?;
        Ok(!is_hidden)
    };
    let listing = transfer::list_host(repo.root(), RepoPath::root(), &mut is_shown)?;
    cache_without_secrets(cache, &key([top.as_bytes()]), listing, vault).map(Some)
}

/// Returns the user's own instructions and skills as a layer of the agent's home. `names` are their
/// paths in the user's home.
pub fn instructions(cache: &LayerCache, names: &[&str], vault: &Vault) -> Result<Option<Screened>> {
    let Some(home) = std::env::home_dir().filter(|_| !names.is_empty()) else {
        return Ok(None);
    };
    let mut listing = transfer::Listing::new();
    for name in names {
        let top = RepoPath::new(name)?;
        // These are often links into a repository of dotfiles.
        let Ok(full_path) = home.join(name).canonicalize() else {
            continue;
        };
        let found =
            ListedKind::at(&full_path, &full_path.metadata().at(&full_path)?).at(&full_path)?;
        if found == ListedKind::Folder {
            let mut is_shown = |path: &RepoPath, found: &ListedKind| {
                let is_file = matches!(found, ListedKind::File { .. });
                Ok(path.name() != b".git"
                    && !(is_file && is_secret(&full_path.join(path.as_path()))))
            };
            for (path, source) in transfer::list_host(&full_path, RepoPath::root(), &mut is_shown)?
            {
                let in_home = [top.as_bytes(), b"/", path.as_bytes()].concat();
                listing.insert(RepoPath::new(in_home)?, source);
            }
        }
        let source = |found, on_host| transfer::ListingEntry { found, on_host };
        listing.extend(
            top.ancestors()
                .map(|folder| (folder, source(ListedKind::Folder, None))),
        );
        listing.insert(top, source(found, Some(full_path)));
    }
    cache_without_secrets(cache, &key(names), listing, vault).map(Some)
}

/// Finds or builds the layer of `listing`, without the files that hold a known secret.
fn cache_without_secrets(
    cache: &LayerCache,
    role: &str,
    mut listing: transfer::Listing,
    vault: &Vault,
) -> Result<Screened> {
    let states = listing
        .iter()
        .map(|(path, source)| format!("{path} {:?}", source.found));
    let known = vault.known();
    let layer = cache.layer(&format!(
        "share-{}",
        key(states.chain([known.digest().into(), times::FORMAT.into()]))
    ));
    if !layer.exists() {
        let holds_secret = |source: &transfer::ListingEntry| match (&source.found, &source.on_host)
        {
            // A larger file is not read, since writing the layer refuses it. An unreadable one is
            // left out.
            (ListedKind::File { size, .. }, Some(full_path))
                if *size <= transfer::MAX_FILE_BYTES =>
            {
                !std::fs::read(full_path).is_ok_and(|content| !known.holds_real_value(&content))
            }
            _ => false,
        };
        let is_tainted = |_: &RepoPath, source: &mut transfer::ListingEntry| {
            known.has_real_values() && holds_secret(source)
        };
        let left_out = listing.extract_if(.., is_tainted).map(|(path, _)| path);
        let notes = Screened::notes_of(&Vec::from_iter(left_out));
        cache.build(&layer, |sink| {
            times::write(sink, listing, None).map(|()| notes)
        })?;
    }
    cache.remember(&format!("share{role}"), &layer, 1)?;
    Screened::read(layer)
}
