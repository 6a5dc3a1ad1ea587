//! Screens a cached layer: removes the files that hold a value which is now known to be secret.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs;
use std::os::unix::fs::MetadataExt;

use bstr::ByteSlice;

use ftl_core::domain::digest::key;
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::layer::LayerItem;
use ftl_core::domain::path::RepoPath;
use ftl_core::trusted::known::{KnownSecrets, KnownValueKind};
use ftl_core::trusted::secrets::Vault;
use ftl_guest::protocol::ListedKind;
use ftl_sandbox::layers::{Layer, LayerCache};

use super::times;
use super::transfer::{self, Listing};
use crate::flow::access::granted::passed_names;
use crate::flow::{Failure, Result};

/// The notes of a search that found nothing. No path starts with a slash, so this is no path.
const CLEAN: &[u8] = b"/clean";
const SHOWN_NAMES: usize = 10;
/// How many screened versions of a layer stay cached. An agent and its tests may know different
/// keys, and all projects share the copy of `/etc`.
const VERSIONS_KEPT: usize = 8;

/// A layer, and the files that it lacks because they hold a secret.
pub struct Screened {
    pub layer: Layer,
    pub left_out: Vec<RepoPath>,
}

impl Screened {
    /// Reads the left-out files from the notes of `layer`, which [`Self::notes_of`] made.
    pub fn read(layer: Layer) -> Result<Self> {
        let notes = fs::read(layer.notes()).at(&layer.notes())?;
        let paths = notes.split_str("\0").filter(|path| !path.is_empty());
        let left_out = paths
            .map(RepoPath::new)
            .collect::<std::result::Result<_, _>>()?;
        Ok(Self { layer, left_out })
    }

    pub fn notes_of(left_out: &[RepoPath]) -> Vec<u8> {
        bstr::join("\0", left_out.iter().map(RepoPath::as_bytes))
    }
}

/// Returns `source` without the files in `unwanted`, and without those that hold a real secret
/// which the user does not pass in. A layer is searched once for each set of secrets.
pub fn screen(
    cache: &LayerCache,
    role: &str,
    source: Layer,
    unwanted: &BTreeSet<RepoPath>,
    vault: &Vault,
) -> Result<Screened> {
    let known = vault.known();
    let whole = Screened {
        layer: source.clone(),
        left_out: Vec::new(),
    };
    if unwanted.is_empty() && !known.has_real_values() {
        return Ok(whole);
    }
    let passed = passed_names(vault);
    // A layer that was damaged or pruned is rebuilt under the same name, perhaps with other
    // content. So the key also identifies this build, by its notes file.
    let notes = fs::metadata(source.notes()).at(&source.notes())?;
    let build_id = (notes.ino(), notes.modified().at(&source.notes())?);
    let state = format!(
        "{} {build_id:?} {} {passed:?}",
        source.name(),
        known.digest()
    );
    let parts = unwanted.iter().map(RepoPath::as_bytes);
    let layer = cache.layer(&format!(
        "screened-{}",
        key(parts.chain([state.as_bytes()]))
    ));
    if !layer.exists() {
        let mut listing =
            transfer::list_host(&source.files(), RepoPath::root(), &mut |path, _| {
                Ok(!unwanted.contains(path))
            })?;
        if !unwanted.is_empty() {
            drop_empty_folders(&mut listing);
        }
        let mut left_out = Vec::new();
        for (path, source) in &listing {
            let content = match (&source.found, &source.on_host) {
                (ListedKind::File { .. }, Some(full_path)) => fs::read(full_path).at(full_path)?,
                (ListedKind::Link { target }, _) => target.to_vec(),
                _ => Vec::new(),
            };
            let has_secret_path = holds_secret(path.as_bytes(), known, &passed);
            if has_secret_path || holds_secret(&content, known, &passed) {
                left_out.push(path.clone());
            }
        }
        let is_clean = left_out.is_empty() && unwanted.is_empty();
        if is_clean {
            // The new layer only records that the search found nothing, and `source` itself is
            // shown.
            listing.clear();
        }
        for path in &left_out {
            listing.remove(path);
        }
        cache.build::<Failure>(&layer, |sink| {
            for (path, source) in &listing {
                let item = match (&source.found, &source.on_host) {
                    (ListedKind::File { .. }, Some(full_path)) => LayerItem::SameAsFile(full_path),
                    (ListedKind::Link { target }, _) => LayerItem::Link { target },
                    _ => LayerItem::Folder,
                };
                sink(path, item).at(path.as_path())?;
            }
            times::date_folders(sink, &listing)?;
            // A path that holds a secret must be neither stored nor shown.
            left_out.retain(|path| !known.holds_real_value(path.as_bytes()));
            Ok(if is_clean {
                CLEAN.into()
            } else {
                Screened::notes_of(&left_out)
            })
        })?;
    }
    cache.remember(&format!("screened{role}"), &layer, VERSIONS_KEPT)?;
    if fs::read(layer.notes()).at(&layer.notes())? == CLEAN {
        return Ok(whole);
    }
    Screened::read(layer)
}

/// Removes the folders that hold no file. FTL does not record which task made a folder, and its
/// name may hold something that only some tasks may see.
pub(super) fn drop_empty_folders(listing: &mut Listing) {
    let files = listing
        .iter()
        .filter(|(_, source)| source.found != ListedKind::Folder);
    let needed: BTreeSet<_> = files.flat_map(|(path, _)| path.ancestors()).collect();
    listing.retain(|path, source| source.found != ListedKind::Folder || needed.contains(path));
}

/// Whether `content` has a real secret that the user does not pass in. One value may have several
/// names, and passing any of them allows it.
fn holds_secret(content: &[u8], known: &KnownSecrets, passed: &BTreeSet<String>) -> bool {
    if !known.holds_real_value(content) {
        return false;
    }
    let reals: Vec<_> = known
        .find(content)
        .filter(|seen| seen.kind == KnownValueKind::Real)
        .collect();
    let allowed = reals.iter().filter(|seen| passed.contains(seen.name));
    let allowed: BTreeSet<_> = allowed.map(|seen| seen.span.start).collect();
    reals.is_empty() || reals.iter().any(|seen| !allowed.contains(&seen.span.start))
}

/// Returns a notice that lists the files left out of `source`, or None if there are none.
pub fn left_out_notice(
    source: &str,
    files: impl IntoIterator<Item = impl Display>,
) -> Option<String> {
    let names: Vec<_> = files.into_iter().map(|file| file.to_string()).collect();
    let mut listed = names.chunks(SHOWN_NAMES).next()?.join(", ");
    if names.len() > SHOWN_NAMES {
        listed += &format!(" and {} more", names.len() - SHOWN_NAMES);
    }
    Some(format!(
        "left out of {source}, for holding a real secret: {listed}"
    ))
}
