//! The objects of the workspace's git, as a layer holds them.
//!
//! A file for each object would double the cost of a checkout, and one pack could not lose an
//! object that a later snapshot lacks. So they go into many small packs, in the order of their
//! paths. A layer hides an object by hiding its pack and writing the others again, unless another
//! delta has done just that. Nothing is compressed: that would take longer than all the rest.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use flate2::write::ZlibEncoder;
use gix::ObjectId;
use gix::objs::Kind;
use gix::odb::pack;
use gix::odb::pack::data::entry::Header;

use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::layer::{LayerItem, Sink};

use super::{Ids, LowerLayers, file, put};
use crate::blobs::Blob;
use crate::{RepoError, Result};

pub const PACKS: &str = ".git/objects/pack";
/// A larger object has a file of its own, so that no pack is costly to write again.
const MAX_PACKED_BYTES: usize = 64 << 10;
const FULL_PACK_BYTES: usize = 384 << 10;
const MIN_PACK_CAPACITY: usize = 32;
const PACK_HEADER_BYTES: usize = 12;

/// Writes git objects to a layer, in small packs. Call `finish` to write the last pack.
pub struct ObjectWriter<'a> {
    sink: Sink<'a>,
    /// How many objects make a pack full.
    capacity: usize,
    /// The encoder, which is reused because setting one up costs more than writing a small file.
    zlib: ZlibEncoder<Vec<u8>>,
    /// The bytes of the pack so far.
    data: Vec<u8>,
    /// The id, offset and checksum of each object in the pack so far.
    entries: Vec<(ObjectId, u32, u32)>,
}

impl<'a> ObjectWriter<'a> {
    /// Makes a writer for some of a layer's `total` objects. The size of the packs and their number
    /// both grow with the square root of `total`.
    pub fn new(sink: Sink<'a>, total: usize) -> Self {
        Self {
            sink,
            capacity: total.isqrt().max(MIN_PACK_CAPACITY),
            zlib: ZlibEncoder::new(Vec::new(), flate2::Compression::none()),
            data: vec![0; PACK_HEADER_BYTES],
            entries: Vec::new(),
        }
    }

    pub fn write(&mut self, id: ObjectId, kind: Kind, content: &[u8]) -> Result<()> {
        if content.len() > MAX_PACKED_BYTES {
            return self.write_loose(id, kind, content);
        }
        let header = match kind {
            Kind::Blob => Header::Blob,
            Kind::Tree => Header::Tree,
            Kind::Commit => Header::Commit,
            Kind::Tag => Header::Tag,
        };
        header.write_to(content.len() as u64, self.zlib.get_mut())?;
        self.zlib.write_all(content)?;
        let entry = self.zlib.reset(Vec::new())?;
        self.add(id, &entry);
        let is_full = self.entries.len() >= self.capacity || self.data.len() >= FULL_PACK_BYTES;
        if is_full {
            self.finish()?;
        }
        Ok(())
    }

    pub fn write_loose(&mut self, id: ObjectId, kind: Kind, content: &[u8]) -> Result<()> {
        let header = gix::objs::encode::loose_header(kind, content.len() as u64);
        self.zlib.write_all(&header)?;
        self.zlib.write_all(content)?;
        put_loose(self.sink, id, file(&self.zlib.reset(Vec::new())?))
    }

    /// Writes a blob that may not fit in memory as a loose object.
    pub fn write_large(&mut self, id: ObjectId, blob: Blob) -> Result<()> {
        let header = gix::objs::encode::loose_header(Kind::Blob, blob.size);
        let object = io::Cursor::new(header).chain(blob);
        let file = LayerItem::Stream {
            content: &mut flate2::read::ZlibEncoder::new(object, flate2::Compression::none()),
            executable: false,
            modified: SystemTime::now(),
        };
        put_loose(self.sink, id, file)
    }

    fn add(&mut self, id: ObjectId, entry: &[u8]) {
        let mut checksum = flate2::Crc::new();
        checksum.update(entry);
        self.entries
            .push((id, self.data.len() as u32, checksum.sum()));
        self.data.extend_from_slice(entry);
    }

    pub fn finish(&mut self) -> Result<()> {
        self.finish_as(None)
    }

    /// Writes the pack so far, with an index in git's second format. Its name is its checksum,
    /// unless one is given.
    fn finish_as(&mut self, name: Option<ObjectId>) -> Result<()> {
        let mut entries = std::mem::take(&mut self.entries);
        let Some(hash) = entries.first().map(|(id, ..)| id.kind()) else {
            return Ok(());
        };
        let header = pack::data::header::encode(pack::data::Version::V2, entries.len() as u32);
        self.data[..PACK_HEADER_BYTES].copy_from_slice(&header);
        let checksum = append_checksum(&mut self.data, hash)?;

        entries.sort();
        let mut index = b"\xfftOc\0\0\0\x02".to_vec();
        for byte in 0..=u8::MAX {
            let count = entries.partition_point(|(id, ..)| id.first_byte() <= byte);
            index.extend((count as u32).to_be_bytes());
        }
        index.extend(entries.iter().flat_map(|(id, ..)| id.as_bytes()));
        index.extend(entries.iter().flat_map(|(_, _, sum)| sum.to_be_bytes()));
        index.extend(entries.iter().flat_map(|(_, at, _)| at.to_be_bytes()));
        index.extend(checksum.as_bytes());
        append_checksum(&mut index, hash)?;

        let paths = pack_files(name.unwrap_or(checksum));
        for (path, content) in paths.into_iter().zip([&self.data, &index]) {
            put_once(self.sink, &path, file(content))?;
        }
        self.data.truncate(PACK_HEADER_BYTES);
        Ok(())
    }
}

fn pack_files(name: ObjectId) -> [String; 2] {
    ["pack", "idx"].map(|extension| format!("{PACKS}/pack-{name}.{extension}"))
}

/// Makes objects that the layers `beneath` hold unreadable.
pub fn hide(mut unwanted: Ids, beneath: &LowerLayers, sink: Sink) -> Result<()> {
    let hash = beneath.tree.kind();
    for (name, index_path) in packs(&beneath.layers)? {
        if unwanted.is_empty() {
            break;
        }
        let index = pack::index::File::at(&index_path, hash)?;
        let ids = (0..index.num_objects()).map(|number| index.oid_at_index(number).to_owned());
        let gone: Vec<_> = ids.filter(|id| unwanted.remove(id)).collect();
        if gone.is_empty() {
            continue;
        }
        // The new pack is named after the old one and the removed objects, so that a sibling's copy
        // can be found without making it.
        let mut recipe = Vec::from(name.as_str());
        recipe.extend(gone.iter().flat_map(|id| id.as_bytes()));
        let new_name = append_checksum(&mut recipe, hash)?;
        let files = pack_files(new_name);
        let has_it = |layer: &&PathBuf| files.iter().all(|path| layer.join(path).is_file());
        match beneath.siblings.iter().find(has_it) {
            Some(layer) => files
                .iter()
                .try_for_each(|path| put(sink, path, LayerItem::SameAsFile(&layer.join(path))))?,
            None => copy_without(&gone, &index, &index_path, sink)?.finish_as(Some(new_name))?,
        }
        for extension in ["pack", "idx"] {
            put(
                sink,
                &format!("{PACKS}/{name}.{extension}"),
                LayerItem::Whiteout,
            )?;
        }
    }
    unwanted
        .into_iter()
        .try_for_each(|id| put_loose(sink, id, LayerItem::Whiteout))
}

/// Starts a pack with the objects that `index` lists, except those in `gone`, which must be sorted.
fn copy_without<'a>(
    gone: &[ObjectId],
    index: &pack::index::File,
    index_path: &Path,
    sink: Sink<'a>,
) -> Result<ObjectWriter<'a>> {
    let pack = index_path.with_extension("pack");
    let data = fs::read(&pack).at(&pack)?;
    let mut entries: Vec<_> = index.iter().collect();
    entries.sort_by_key(|entry| entry.pack_offset);
    let starts = entries.iter().map(|entry| entry.pack_offset as usize);
    let last = data
        .len()
        .saturating_sub(index.object_hash().len_in_bytes());
    let ends = starts.clone().skip(1).chain([last]);

    let mut writer = ObjectWriter::new(sink, 0);
    for ((entry, start), end) in entries.iter().zip(starts).zip(ends) {
        let damaged = || RepoError::Objects(format!("{} is damaged", index_path.display()));
        if gone.binary_search(&entry.oid).is_err() {
            writer.add(entry.oid, data.get(start..end).ok_or_else(damaged)?);
        }
    }
    Ok(writer)
}

/// Returns the path of the index of each pack that shows through `layers`, by the pack's name.
fn packs(layers: &[PathBuf]) -> io::Result<BTreeMap<String, PathBuf>> {
    let mut packs = BTreeMap::new();
    for layer in layers {
        let folder = layer.join(PACKS);
        for entry in fs::read_dir(&folder).at(&folder)? {
            let entry = entry.at(&folder)?;
            if let Some(name) = entry.file_name().to_string_lossy().strip_suffix(".idx") {
                // Anything but a file is a whiteout, which hides the pack of a lower layer.
                if entry.file_type()?.is_file() {
                    packs.insert(name.into(), entry.path());
                } else {
                    packs.remove(name);
                }
            }
        }
    }
    Ok(packs)
}

/// Appends the checksum that ends each of git's binary files, and returns it.
pub fn append_checksum(content: &mut Vec<u8>, hash: gix::hash::Kind) -> Result<ObjectId> {
    let mut hasher = gix::hash::hasher(hash);
    hasher.update(content);
    let checksum = hasher.try_finalize()?;
    content.extend(checksum.as_bytes());
    Ok(checksum)
}

pub fn put_loose(sink: Sink, id: ObjectId, item: LayerItem<'_>) -> Result<()> {
    let hex = id.to_string();
    let folder = format!(".git/objects/{}", &hex[..2]);
    put_once(sink, &folder, LayerItem::Folder)?;
    put_once(sink, &format!("{folder}/{}", &hex[2..]), item)
}

/// Sends an item unless its path exists already. Use it for what is named after its content, where
/// the existing one must be the same.
fn put_once(sink: Sink, path: &str, item: LayerItem<'_>) -> Result<()> {
    match put(sink, path, item) {
        Err(RepoError::File { source, .. }) if source.kind() == io::ErrorKind::AlreadyExists => {
            Ok(())
        }
        other => other,
    }
}
