//! Reads blobs that may not fit in memory. gix reads only whole objects.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use flate2::bufread::ZlibDecoder;
use gix::ObjectId;
use gix::odb::pack;
use gix::odb::pack::data::entry::Header;

use crate::{Repo, RepoError, Result};

/// A blob or file that is larger than this is read in pieces.
pub const LARGE_BYTES: u64 = 10 << 20;
const BUFFER_BYTES: usize = 256 << 10;
/// Git's own limit on a chain of deltas.
const MAX_DELTAS: usize = 4095;

/// A reader of one blob's content. Reading fails if the content ends before `size` bytes.
pub struct Blob<R = Box<dyn Read + Send>> {
    pub size: u64,
    content: io::Take<R>,
}

impl<R: Read> Blob<R> {
    pub fn exactly(size: u64, content: R) -> Self {
        let content = content.take(size);
        Self { size, content }
    }
}

impl Blob {
    pub(super) fn new(size: u64, content: impl Read + Send + 'static) -> Self {
        Self::exactly(size, Box::new(content))
    }

    /// Copies the content to a temporary file, which can be read in any order.
    fn spill(mut self, folder: &Path) -> io::Result<File> {
        let mut file = scratch_file(folder)?;
        io::copy(&mut self, &mut file)?;
        Ok(file)
    }
}

impl<R: Read> Read for Blob<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.content.read(buffer)?;
        if count == 0 && self.content.limit() > 0 && !buffer.is_empty() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(count)
    }
}

impl Repo {
    /// Whether the blob is too large to read whole.
    pub(super) fn is_large(&self, id: ObjectId) -> Result<bool> {
        let header = self.objects.try_find_header(id)?;
        Ok(header.is_some_and(|header| header.size() > LARGE_BYTES))
    }

    /// Opens a blob for reading, with at most `LARGE_BYTES` of it in memory.
    pub(super) fn open_blob(&self, id: ObjectId) -> Result<Blob> {
        if !self.is_large(id)? {
            let content = self.read_blob(id)?;
            return Ok(Blob::new(content.len() as u64, io::Cursor::new(content)));
        }
        let store = self.objects.objects.store_ref();
        let mut folders = vec![store.path().to_owned()];
        folders.extend(store.alternate_db_paths()?);
        // A `git gc` may move the object while it is being looked for.
        let found = open_in(&folders, id).or_else(|_| open_in(&folders, id));
        found.map_err(|error| RepoError::Objects(format!("cannot read the blob {id}: {error}")))
    }
}

/// Creates a temporary file with no name. It tries `folder` first, because the system's temporary
/// folder may be held in memory.
pub(super) fn scratch_file(folder: &Path) -> io::Result<File> {
    tempfile::tempfile_in(folder).or_else(|_| tempfile::tempfile())
}

/// Finds the blob `id` in the object folders `folders`, loose or packed. Temporary files go in the
/// first folder.
fn open_in(folders: &[PathBuf], id: ObjectId) -> io::Result<Blob> {
    let hex = id.to_string();
    for folder in folders {
        if let Ok(file) = File::open(folder.join(&hex[..2]).join(&hex[2..])) {
            return open_loose(file);
        }
        let files = folder.join("pack").read_dir().into_iter().flatten();
        for path in files.flatten().map(|file| file.path()) {
            if path.extension().is_some_and(|extension| extension == "idx")
                && let Ok(index) = pack::index::File::at(&path, id.kind())
                && index.lookup(id).is_some()
            {
                return open_packed(&index, id, &folders[0]);
            }
        }
    }
    Err(io::ErrorKind::NotFound.into())
}

fn open_loose(file: File) -> io::Result<Blob> {
    let mut content = inflate(BufReader::new(file));
    let mut header = Vec::new();
    content.by_ref().take(64).read_until(0, &mut header)?;
    let (_, size, _) = gix::objs::decode::loose_header(&header).map_err(|_| damaged())?;
    Ok(Blob::new(size, content))
}

/// Opens a packed blob. It follows the chain of deltas to its base, and then applies them in turn,
/// with each intermediate version in a temporary file in `scratch`.
fn open_packed(index: &pack::index::File, id: ObjectId, scratch: &Path) -> io::Result<Blob> {
    let offset_of = |id| Some(index.pack_offset_at_index(index.lookup(id)?));
    let entry_at = |offset| {
        let mut file = BufReader::new(File::open(index.path().with_extension("pack"))?);
        file.seek(io::SeekFrom::Start(offset))?;
        let entry = pack::data::Entry::from_read(&mut file, offset, id.kind().len_in_bytes())?;
        io::Result::Ok((entry, file))
    };
    let mut deltas = Vec::new();
    let mut next = offset_of(id);
    let mut blob = loop {
        let offset = next.filter(|_| deltas.len() <= MAX_DELTAS);
        let offset = offset.ok_or_else(damaged)?;
        let (entry, file) = entry_at(offset)?;
        next = match entry.header {
            Header::OfsDelta { base_distance } => offset.checked_sub(base_distance),
            Header::RefDelta { base_id } => offset_of(base_id),
            _ => break Blob::new(entry.decompressed_size, inflate(file)),
        };
        deltas.push(offset);
    };
    for offset in deltas.into_iter().rev() {
        let (_, file) = entry_at(offset)?;
        blob = Delta::open(blob.spill(scratch)?, inflate(file))?;
    }
    Ok(blob)
}

fn inflate(file: BufReader<File>) -> BufReader<ZlibDecoder<BufReader<File>>> {
    BufReader::with_capacity(BUFFER_BYTES, ZlibDecoder::new(file))
}

fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the object is damaged")
}

/// A blob that a pack holds as instructions, each of which copies from `base` or inserts bytes.
struct Delta<R> {
    base: File,
    instructions: R,
    is_copying: bool,
    /// How many bytes the current instruction has yet to produce.
    remaining: u64,
}

impl<R: Read + Send + 'static> Delta<R> {
    fn open(base: File, instructions: R) -> io::Result<Blob> {
        let mut delta = Self {
            base,
            instructions,
            is_copying: false,
            remaining: 0,
        };
        let _base_size = delta.size()?;
        Ok(Blob::new(delta.size()?, delta))
    }

    fn byte(&mut self) -> io::Result<u8> {
        let mut byte = [0];
        self.instructions.read_exact(&mut byte)?;
        Ok(byte[0])
    }

    /// Reads a size, which is stored with seven bits to a byte, lowest first.
    fn size(&mut self) -> io::Result<u64> {
        let mut size = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            size |= u64::from(byte & 0x7f) << shift;
            if byte & 0x80 == 0 {
                return Ok(size);
            }
        }
        Err(damaged())
    }

    /// Reads a number whose zero bytes are omitted. Each bit of `present` says whether the
    /// corresponding byte is stored.
    fn sparse_number(&mut self, present: u8) -> io::Result<u64> {
        let mut number = 0;
        for byte_index in (0..4).filter(|byte_index| present & (1 << byte_index) != 0) {
            number |= u64::from(self.byte()?) << (8 * byte_index);
        }
        Ok(number)
    }
}

impl<R: Read + Send + 'static> Read for Delta<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.remaining == 0 {
            let code = self.byte()?;
            self.is_copying = code & 0x80 != 0;
            self.remaining = code.into();
            if self.is_copying {
                let offset = self.sparse_number(code & 0x0f)?;
                self.base.seek(io::SeekFrom::Start(offset))?;
                let size = self.sparse_number((code >> 4) & 0x07)?;
                self.remaining = if size == 0 { 0x10000 } else { size };
            }
        }
        let source: &mut dyn Read = if self.is_copying {
            &mut self.base
        } else {
            &mut self.instructions
        };
        let count = source.take(self.remaining).read(buffer)?;
        self.remaining -= count as u64;
        Ok(count)
    }
}
