//! Lists folders, in a sandbox or on the host, and writes them into layers.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::layer::{LayerItem, Sink};
use ftl_core::domain::path::RepoPath;
use ftl_guest::protocol::{Area, ListedKind};
use ftl_sandbox::session::Session;

use crate::flow::{Failure, Result};

const MAX_ENTRIES: usize = 2_000_000;
pub const MAX_FILE_BYTES: u64 = 2 << 30;
const MAX_TOTAL_BYTES: u64 = 50 << 30;
/// How much is read from a sandbox before any of it is written.
const BATCH_BYTES: u64 = 32 << 20;

/// Files, links and folders by path. It is sorted, so each folder comes before its content.
pub type Listing = BTreeMap<RepoPath, ListingEntry>;
/// Decides whether an entry is listed. A folder that it refuses is not entered.
pub type Filter<'a> = &'a mut dyn FnMut(&RepoPath, &ListedKind) -> Result<bool>;

/// One entry of a listing: what it is, and where to read it.
#[derive(Clone)]
pub struct ListingEntry {
    pub found: ListedKind,
    /// Its full path on the host, or None if it is in the sandbox.
    pub on_host: Option<PathBuf>,
}

/// Lists what the sandbox has written below `top`.
pub fn list_guest(session: &Session, area: Area, top: RepoPath, keep: Filter) -> Result<Listing> {
    let mut listing = Listing::new();
    let mut level = vec![top];
    while !level.is_empty() {
        let folders = std::mem::take(&mut level);
        for (folder, entries) in folders.iter().zip(session.list_in(area, &folders)?) {
            for entry in entries {
                let path = folder.join(&entry.name)?;
                let found = entry.found;
                if !matches!(found, ListedKind::Untouched | ListedKind::Special)
                    && keep(&path, &found)?
                {
                    level.extend((found == ListedKind::Folder).then(|| path.clone()));
                    listing.insert(
                        path,
                        ListingEntry {
                            found,
                            on_host: None,
                        },
                    );
                }
            }
        }
        if listing.len() > MAX_ENTRIES {
            return Err(too_much("2,000,000 files"));
        }
    }
    Ok(listing)
}

/// Lists what is below `top` in the host folder `root`, without following links.
pub fn list_host(root: &Path, top: RepoPath, keep: Filter) -> Result<Listing> {
    let mut listing = Listing::new();
    let mut waiting = vec![top];
    while let Some(folder) = waiting.pop() {
        let full_path = root.join(folder.as_path());
        let unreadable =
            |error| Failure::not_ready(format!("cannot read {}: {error}", full_path.display()));
        for entry in fs::read_dir(&full_path).map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            let found = entry
                .metadata()
                .and_then(|metadata| ListedKind::at(&entry.path(), &metadata));
            let path = folder.join(entry.file_name().as_bytes())?;
            let found = found.map_err(unreadable)?;
            if found != ListedKind::Special && keep(&path, &found)? {
                waiting.extend((found == ListedKind::Folder).then(|| path.clone()));
                let on_host = Some(entry.path());
                listing.insert(path, ListingEntry { found, on_host });
            }
        }
    }
    Ok(listing)
}

/// Sends `listing` to `sink`. Each file keeps its time, which build tools and bytecode rely on.
/// Files that are not on the host are read from `guest`. Returns empty notes, for
/// [`ftl_sandbox::layers::LayerCache::build`].
pub fn write(sink: Sink, listing: &Listing, guest: Option<(&Session, Area)>) -> Result<Vec<u8>> {
    check_listing(listing)?;
    let put = |path: &RepoPath, content: &[u8]| {
        let item = match &listing[path].found {
            &ListedKind::File {
                executable,
                modified,
                ..
            } => LayerItem::File {
                content,
                executable,
                modified: SystemTime::UNIX_EPOCH + Duration::from_nanos(modified),
            },
            ListedKind::Link { target } => LayerItem::Link { target },
            _ => LayerItem::Folder,
        };
        sink(path, item)
            .map_err(|error| Failure::not_ready(format!("cannot cache `{path}`: {error}")))
    };
    let mut batch = Vec::new();
    let mut batch_bytes = 0;
    let fetch = |batch: &mut Vec<(RepoPath, u64)>| -> Result<()> {
        let contents = guest
            .map(|(session, area)| session.read_in(area, batch))
            .transpose()?;
        batch
            .drain(..)
            .zip(contents.unwrap_or_default())
            .try_for_each(|((path, _), content)| put(&path, &content))
    };
    for (path, source) in listing {
        match (&source.found, &source.on_host) {
            (ListedKind::File { .. }, Some(full_path)) => {
                put(path, &fs::read(full_path).at(full_path)?)?
            }
            (ListedKind::File { size, .. }, None) => {
                batch.push((path.clone(), *size));
                batch_bytes += size;
            }
            _ => put(path, b"")?,
        }
        if batch_bytes >= BATCH_BYTES {
            fetch(&mut batch)?;
            batch_bytes = 0;
        }
    }
    fetch(&mut batch).map(|()| Vec::new())
}

/// Fails if the listing is too large, or has an entry that is not inside one of its folders.
fn check_listing(listing: &Listing) -> Result<()> {
    let mut total = 0;
    for (path, source) in listing {
        // Anything below a link would be written wherever that leads.
        let above = listing.get(&path.parent()).map(|folder| &folder.found);
        if !path.parent().is_root() && above != Some(&ListedKind::Folder) {
            return Err(Failure::refused(format!("`{path}` is not in a folder")));
        }
        if let ListedKind::File { size, .. } = source.found {
            total += size.min(MAX_TOTAL_BYTES);
            if size > MAX_FILE_BYTES || total > MAX_TOTAL_BYTES {
                return Err(too_much("2 GiB in a file and 50 GiB in all"));
            }
        }
    }
    Ok(())
}

fn too_much(limit: &str) -> Failure {
    Failure::not_ready(format!("there is too much to cache: the limit is {limit}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_written_if_anything_lies_below_a_link() {
        let target = "/elsewhere".into();
        let entries = [
            ("x", ListedKind::Link { target }),
            ("x/y", ListedKind::Folder),
        ];
        let listing = entries.map(|(path, found)| {
            (
                RepoPath::new(path).unwrap(),
                ListingEntry {
                    found,
                    on_host: None,
                },
            )
        });
        let refusal = write(&|path, _| panic!("wrote {path}"), &listing.into(), None).unwrap_err();
        assert_eq!(refusal.message, "`x/y` is not in a folder");
    }
}
