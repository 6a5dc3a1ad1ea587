//! Records what a layer held when it was built, so that damage to it can be noticed.
//!
//! A file with its recorded size and time counts as undamaged. If its time differs, as after a
//! copy, its checksum decides. Folders are listed first, since a folder's time changes when any
//! name in it does.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use ftl_core::domain::layer::LayerItem;
use ftl_core::domain::path::RepoPath;

use crate::folder;

const FILE: &str = "manifest.v1";
/// How many entries the quick check looks at.
const QUICK_CHECK_ENTRIES: usize = 160;
/// How much of the manifest the quick check reads, which is usually enough for those entries.
const QUICK_CHECK_BYTES: u64 = 32 << 10;

#[derive(Serialize, Deserialize)]
struct Entry {
    /// The path relative to the layer's folder.
    path: Vec<u8>,
    kind: Kind,
    modified: Option<SystemTime>,
}

#[derive(Serialize, Deserialize)]
enum Kind {
    Folder,
    File {
        size: u64,
        checksum: u32,
        executable: bool,
    },
    /// A link or a whiteout.
    Other,
}

impl Entry {
    fn full_path(&self, layer: &Path) -> PathBuf {
        layer.join(OsStr::from_bytes(&self.path))
    }

    /// Returns the entry's current metadata, or None if it is gone or has the wrong kind, size or
    /// mode.
    fn matching_metadata(&self, layer: &Path) -> Option<Metadata> {
        let metadata = fs::symlink_metadata(self.full_path(layer)).ok()?;
        let fits = match self.kind {
            Kind::Folder => metadata.is_dir(),
            Kind::File {
                size, executable, ..
            } => {
                metadata.is_file()
                    && metadata.len() == size
                    && is_executable(&metadata) == executable
            }
            Kind::Other => !metadata.is_dir() && !metadata.is_file(),
        };
        fits.then_some(metadata)
    }

    /// Whether the entry's kind, size, mode and time are as recorded.
    fn is_untouched(&self, layer: &Path) -> bool {
        let has_same_time = |metadata: Metadata| metadata.modified().ok() == self.modified;
        self.matching_metadata(layer)
            .is_some_and(|metadata| self.modified.is_none() || has_same_time(metadata))
    }

    fn has_same_content(&self, layer: &Path) -> bool {
        match self.kind {
            _ if self.matching_metadata(layer).is_none() => false,
            Kind::File { checksum, .. } => {
                checksum_of(&self.full_path(layer)).ok() == Some(checksum)
            }
            Kind::Folder | Kind::Other => true,
        }
    }

    /// Records the entry's current modification time.
    fn record_time(&mut self, layer: &Path) {
        if !matches!(self.kind, Kind::Other) {
            self.modified = self
                .matching_metadata(layer)
                .and_then(|metadata| metadata.modified().ok());
        }
    }
}

fn is_executable(file: &Metadata) -> bool {
    file.mode() & 0o100 != 0
}

fn checksum_of(file: &Path) -> io::Result<u32> {
    let mut summed = flate2::CrcWriter::new(io::sink());
    io::copy(&mut File::open(file)?, &mut summed)?;
    Ok(summed.crc().sum())
}

/// Writes the items of a new layer, and records each in the manifest.
pub struct Builder<'a> {
    layer: &'a Path,
    files: PathBuf,
    entries: Mutex<Vec<Entry>>,
}

impl<'a> Builder<'a> {
    pub fn new(layer: &'a Path, files: PathBuf) -> io::Result<Self> {
        fs::create_dir_all(&files)?;
        let entries = Mutex::default();
        let builder = Self {
            layer,
            files,
            entries,
        };
        builder.record(&builder.files, Kind::Folder, None);
        Ok(builder)
    }

    pub fn put(&self, path: &RepoPath, item: LayerItem<'_>) -> io::Result<()> {
        let full_path = self.files.join(path.as_path());
        let (kind, modified) = match item {
            LayerItem::FolderTime(_) => return folder::put(&self.files, path, item),
            LayerItem::Folder => (Some(Kind::Folder), None),
            LayerItem::File {
                content,
                executable,
                modified,
            } => {
                let mut checksum = flate2::Crc::new();
                checksum.update(content);
                let size = content.len() as u64;
                let kind = Kind::File {
                    size,
                    checksum: checksum.sum(),
                    executable,
                };
                (Some(kind), Some(modified))
            }
            LayerItem::Stream { .. } | LayerItem::SameAsFile(_) => (None, None),
            LayerItem::Link { .. } | LayerItem::Whiteout => (Some(Kind::Other), None),
        };
        folder::put(&self.files, path, item)?;
        let kind = match kind {
            Some(kind) => kind,
            // The content was never in memory, so it is read back from the disk.
            None => read_back(&full_path)?,
        };
        self.record(&full_path, kind, modified);
        Ok(())
    }

    fn record(&self, full_path: &Path, kind: Kind, modified: Option<SystemTime>) {
        let path = full_path.strip_prefix(self.layer).unwrap_or(full_path);
        let path = path.as_os_str().as_bytes().to_vec();
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        entries.push(Entry {
            path,
            kind,
            modified,
        });
    }

    /// Writes the manifest. It also covers `notes`, a file that is already beside the layer's
    /// files.
    pub fn finish(self, notes: &Path) -> io::Result<()> {
        self.record(notes, read_back(notes)?, None);
        let mut entries = self
            .entries
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner);
        for entry in entries.iter_mut().filter(|entry| entry.modified.is_none()) {
            entry.record_time(self.layer);
        }
        let depth = |entry: &Entry| entry.path.iter().filter(|&&byte| byte == b'/').count();
        entries.sort_by_cached_key(|entry| (!matches!(entry.kind, Kind::Folder), depth(entry)));
        write(self.layer, &entries)
    }
}

fn read_back(file: &Path) -> io::Result<Kind> {
    let metadata = fs::metadata(file)?;
    Ok(Kind::File {
        size: metadata.len(),
        executable: is_executable(&metadata),
        checksum: checksum_of(file)?,
    })
}

fn write(layer: &Path, entries: &[Entry]) -> io::Result<()> {
    let bytes = postcard::to_stdvec(entries).map_err(io::Error::other)?;
    let draft = tempfile::NamedTempFile::new_in(layer)?;
    fs::write(&draft, bytes)?;
    draft.persist(layer.join(FILE))?;
    Ok(())
}

/// The result of checking only a layer's first entries, which takes the same time for a layer of
/// any size.
#[derive(PartialEq, Eq)]
pub enum QuickCheck {
    /// All of the layer's entries were checked, and are untouched.
    Untouched,
    /// The entries that were checked are untouched, but the layer has more.
    Unfinished,
    /// An entry differs from its record, or the manifest cannot be read.
    Suspect,
}

pub fn quick_check(layer: &Path) -> QuickCheck {
    let mut bytes = Vec::with_capacity(QUICK_CHECK_BYTES as usize);
    let loaded = File::open(layer.join(FILE))
        .and_then(|file| file.take(QUICK_CHECK_BYTES).read_to_end(&mut bytes));
    if loaded.is_err() {
        return QuickCheck::Suspect;
    }
    let Ok((count, mut rest)) = postcard::take_from_bytes::<usize>(&bytes) else {
        return QuickCheck::Suspect;
    };
    let is_cut_short = bytes.len() as u64 == QUICK_CHECK_BYTES;
    for _ in 0..count.min(QUICK_CHECK_ENTRIES) {
        match postcard::take_from_bytes::<Entry>(rest) {
            Ok((entry, after)) if entry.is_untouched(layer) => rest = after,
            Err(_) if is_cut_short => return QuickCheck::Unfinished,
            _ => return QuickCheck::Suspect,
        }
    }
    if count == 0 {
        QuickCheck::Suspect
    } else if count <= QUICK_CHECK_ENTRIES {
        QuickCheck::Untouched
    } else {
        QuickCheck::Unfinished
    }
}

/// Checks every entry. A layer that an older FTL built has no manifest, and passes if it has its
/// `files` and `notes`.
pub fn passes_full_check(layer: &Path) -> bool {
    let mut entries = match read(layer) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return layer.join("files").is_dir() && layer.join("notes").is_file();
        }
        Ok(entries) if !entries.is_empty() => entries,
        _ => return false,
    };
    let mut has_new_times = false;
    for entry in entries
        .iter_mut()
        .filter(|entry| !entry.is_untouched(layer))
    {
        if !entry.has_same_content(layer) {
            return false;
        }
        entry.record_time(layer);
        has_new_times = true;
    }
    if has_new_times {
        // Save the new times, so that the next check need not read those files again.
        let _ = write(layer, &entries);
    }
    true
}

/// Whether the file at `full_path` is known to hold what it was built with, whatever its time says.
pub fn is_file_intact(layer: &Path, full_path: &Path) -> bool {
    let entries = read(layer).unwrap_or_default();
    let entry = entries
        .iter()
        .find(|entry| entry.full_path(layer) == full_path);
    entry.is_some_and(|entry| entry.has_same_content(layer))
}

fn read(layer: &Path) -> io::Result<Vec<Entry>> {
    postcard::from_bytes(&fs::read(layer.join(FILE))?).map_err(io::Error::other)
}
