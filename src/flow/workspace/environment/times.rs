//! Keeps cached build output from looking newer than its sources.
//!
//! A checkout's files are as old as their cached layer, which says nothing about when a shared
//! folder was built, or from what. So the files of `share` and `setup` are dated back to before any
//! checkout, keeping their order. A build tool that compares times then builds again.

use std::time::{Duration, SystemTime};

use bstr::ByteSlice;

use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::layer::{LayerItem, Sink};
use ftl_core::domain::path::RepoPath;
use ftl_guest::protocol::{Area, ListedKind};
use ftl_sandbox::session::Session;

use super::transfer::{self, Listing};
use crate::flow::Result;

/// Part of the key of each layer that is dated here.
pub const FORMAT: &str = "dated back 1";
const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
const SHIFT: Duration = YEAR.saturating_mul(20);
/// The earliest time that a file is given, in 1981. A zip file, such as a wheel or a jar, cannot
/// hold a time before 1980.
const EARLIEST: Duration = YEAR.saturating_mul(11);

/// Like [`transfer::write`], but dates every file and folder back.
pub fn write(sink: Sink, mut listing: Listing, guest: Option<(&Session, Area)>) -> Result<()> {
    date_back(&mut listing);
    transfer::write(sink, &listing, guest)?;
    date_folders(sink, &listing)
}

/// Dates back the folders of `listing`, since a folder can be a build's target too.
pub fn date_folders(sink: Sink, listing: &Listing) -> Result<()> {
    let time = SystemTime::now() - SHIFT;
    for (path, source) in listing {
        if source.found == ListedKind::Folder {
            sink(path, LayerItem::FolderTime(time)).at(path.as_path())?;
        }
    }
    Ok(())
}

fn date_back(listing: &mut Listing) {
    // The project's own Python bytecode is dropped. Python would take it as valid for any source
    // file of the same size and time.
    let is_bytecode = |path: &RepoPath| path.components().any(|name| name == b"__pycache__");
    listing.retain(|path, _| is_installed_python(path) || !is_bytecode(path));
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    for (path, source) in listing {
        if let ListedKind::File { modified, .. } = &mut source.found
            && !is_installed_python(path)
        {
            let time = Duration::from_nanos(*modified).min(now + YEAR);
            *modified = time.saturating_sub(SHIFT).max(EARLIEST).as_nanos() as u64;
        }
    }
}

/// Whether `path` is an installed Python module or its bytecode. These keep their times: bytecode
/// records its module's exact time, and would otherwise all be compiled again.
fn is_installed_python(path: &RepoPath) -> bool {
    let is_module = path.name().ends_with(b".py") || path.name().ends_with(b".pyc");
    let is_library = path.components().any(|name| name == b"site-packages")
        || path.as_bytes().contains_str("/lib/python3");
    (is_module || path.name() == b"__pycache__") && is_library
}
