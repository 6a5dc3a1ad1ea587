//! What a layer held when it was built, so that damage to it can be noticed.
//!
//! Sizes and times say that nothing has happened. Where a time differs, as after a copy, the
//! checksum decides. Folders come first, since a folder's time changes with any name in it.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use ftl_core::domain::layer::Item;
use ftl_core::domain::path::RepoPath;

use crate::folder;

const FILE: &str = "manifest.v1";
/// How many entries a glance takes in, and enough bytes to hold them.
const GLANCE_ENTRIES: usize = 160;
const GLANCE_BYTES: u64 = 32 << 10;

#[derive(Serialize, Deserialize)]
struct Entry {
    /// From the layer's own folder.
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
    fn place(&self, layer: &Path) -> PathBuf {
        layer.join(OsStr::from_bytes(&self.path))
    }

    /// What is there now, if it is of the right kind, size and mode.
    fn look(&self, layer: &Path) -> Option<Metadata> {
        let found = fs::symlink_metadata(self.place(layer)).ok()?;
        let fits = match self.kind {
            Kind::Folder => found.is_dir(),
            Kind::File {
                size, executable, ..
            } => found.is_file() && found.len() == size && is_executable(&found) == executable,
            Kind::Other => !found.is_dir() && !found.is_file(),
        };
        fits.then_some(found)
    }

    fn is_untouched(&self, layer: &Path) -> bool {
        let is_as_old = |found: Metadata| found.modified().ok() == self.modified;
        self.look(layer)
            .is_some_and(|found| self.modified.is_none() || is_as_old(found))
    }

    fn has_same_content(&self, layer: &Path) -> bool {
        match self.kind {
            _ if self.look(layer).is_none() => false,
            Kind::File { checksum, .. } => checksum_of(&self.place(layer)).ok() == Some(checksum),
            Kind::Folder | Kind::Other => true,
        }
    }

    fn take_time(&mut self, layer: &Path) {
        if !matches!(self.kind, Kind::Other) {
            self.modified = self.look(layer).and_then(|found| found.modified().ok());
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

/// Writes the items of a new layer, and notes each.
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
        builder.note(&builder.files, Kind::Folder, None);
        Ok(builder)
    }

    pub fn put(&self, path: &RepoPath, item: Item<'_>) -> io::Result<()> {
        let place = self.files.join(path.as_path());
        let (kind, modified) = match item {
            Item::FolderTime(_) => return folder::put(&self.files, path, item),
            Item::Folder => (Some(Kind::Folder), None),
            Item::File {
                content,
                executable,
                modified,
            } => {
                let mut checksum = flate2::Crc::new();
                checksum.update(content);
                let size = content.len() as u64;
                let checksum = checksum.sum();
                (
                    Some(Kind::File {
                        size,
                        checksum,
                        executable,
                    }),
                    Some(modified),
                )
            }
            Item::Stream { .. } | Item::Twin(_) => (None, None),
            Item::Link { .. } | Item::Whiteout => (Some(Kind::Other), None),
        };
        folder::put(&self.files, path, item)?;
        self.note(
            &place,
            kind.map_or_else(|| read_back(&place), Ok)?,
            modified,
        );
        Ok(())
    }

    fn note(&self, place: &Path, kind: Kind, modified: Option<SystemTime>) {
        let path = place.strip_prefix(self.layer).unwrap_or(place);
        let path = path.as_os_str().as_bytes().to_vec();
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        entries.push(Entry {
            path,
            kind,
            modified,
        });
    }

    /// `notes` is a file that has been written beside the layer's files.
    pub fn finish(self, notes: &Path) -> io::Result<()> {
        self.note(notes, read_back(notes)?, None);
        let mut entries = self
            .entries
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner);
        for entry in entries.iter_mut().filter(|entry| entry.modified.is_none()) {
            entry.take_time(self.layer);
        }
        let depth = |entry: &Entry| entry.path.iter().filter(|&&byte| byte == b'/').count();
        entries.sort_by_cached_key(|entry| (!matches!(entry.kind, Kind::Folder), depth(entry)));
        write(self.layer, &entries)
    }
}

fn read_back(file: &Path) -> io::Result<Kind> {
    let found = fs::metadata(file)?;
    Ok(Kind::File {
        size: found.len(),
        executable: is_executable(&found),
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

/// What a look at the first entries shows. It takes the same time for a layer of any size.
#[derive(PartialEq, Eq)]
pub enum Glance {
    Untouched,
    /// Those entries are untouched, and there are more.
    Unfinished,
    Suspect,
}

pub fn glance(layer: &Path) -> Glance {
    let look = || {
        let mut bytes = Vec::with_capacity(GLANCE_BYTES as usize);
        let file = File::open(layer.join(FILE)).ok()?;
        file.take(GLANCE_BYTES).read_to_end(&mut bytes).ok()?;
        let (count, mut rest) = postcard::take_from_bytes::<usize>(&bytes).ok()?;
        for _ in 0..count.min(GLANCE_ENTRIES) {
            let Ok((entry, after)) = postcard::take_from_bytes::<Entry>(rest) else {
                return (bytes.len() as u64 == GLANCE_BYTES).then_some(false);
            };
            entry.is_untouched(layer).then_some(())?;
            rest = after;
        }
        (count > 0).then_some(count <= GLANCE_ENTRIES)
    };
    match look() {
        Some(true) => Glance::Untouched,
        Some(false) => Glance::Unfinished,
        None => Glance::Suspect,
    }
}

/// Looks at every entry. A layer from before there were manifests passes if it has its parts.
pub fn is_intact(layer: &Path) -> bool {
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
        entry.take_time(layer);
        has_new_times = true;
    }
    if has_new_times {
        // Otherwise the next look reads those files again.
        let _ = write(layer, &entries);
    }
    true
}

/// Whether the file at `place` is known to hold what it was built with, whatever its time says.
pub fn vouches_for(layer: &Path, place: &Path) -> bool {
    let entries = read(layer).unwrap_or_default();
    let entry = entries.iter().find(|entry| entry.place(layer) == place);
    entry.is_some_and(|entry| entry.has_same_content(layer))
}

fn read(layer: &Path) -> io::Result<Vec<Entry>> {
    postcard::from_bytes(&fs::read(layer.join(FILE))?).map_err(io::Error::other)
}
