//! Keeps cached build output from looking newer than its sources.
//!
//! A checkout's files are as old as their cached layer, which says nothing of when a shared folder
//! was built, or from what. So the files of `share` and `setup` are dated back to before any
//! checkout, in the same order, and a build tool that goes by times builds again.

use std::time::{Duration, SystemTime};

use bstr::ByteSlice;

use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::layer::{Item, Sink};
use ftl_core::domain::path::RepoPath;
use ftl_guest::protocol::{Area, Found};
use ftl_sandbox::session::Session;

use super::transfer::{self, Listing};
use crate::flow::Result;

/// Part of the key of each layer that is dated here.
pub const FORMAT: &str = "dated back 1";
const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
const SHIFT: Duration = YEAR.saturating_mul(20);
/// 1981. A zip file, such as a wheel or a jar, holds no time before 1980.
const EARLIEST: Duration = YEAR.saturating_mul(11);

/// As `transfer::write`, with every time dated back.
pub fn write(sink: Sink, mut listing: Listing, guest: Option<(&Session, Area)>) -> Result<()> {
    date_back(&mut listing);
    transfer::write(sink, &listing, guest)?;
    date_folders(sink, &listing)
}

/// A folder can be a build's target too.
pub fn date_folders(sink: Sink, listing: &Listing) -> Result<()> {
    let time = SystemTime::now() - SHIFT;
    for (path, source) in listing {
        if source.found == Found::Folder {
            sink(path, Item::FolderTime(time)).at(path.as_path())?;
        }
    }
    Ok(())
}

fn date_back(listing: &mut Listing) {
    // Python's own bytecode would pass for that of any source of the same size and second.
    let is_bytecode = |path: &RepoPath| path.components().any(|name| name == b"__pycache__");
    listing.retain(|path, _| is_installed_python(path) || !is_bytecode(path));
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    for (path, source) in listing {
        if let Found::File { modified, .. } = &mut source.found
            && !is_installed_python(path)
        {
            let time = Duration::from_nanos(*modified).min(now + YEAR);
            *modified = time.saturating_sub(SHIFT).max(EARLIEST).as_nanos() as u64;
        }
    }
}

/// The bytecode of installed modules names each one's exact time, and would all be compiled again.
fn is_installed_python(path: &RepoPath) -> bool {
    let is_module = path.name().ends_with(b".py") || path.name().ends_with(b".pyc");
    let is_library = path.components().any(|name| name == b"site-packages")
        || path.as_bytes().contains_str("/lib/python3");
    (is_module || path.name() == b"__pycache__") && is_library
}
