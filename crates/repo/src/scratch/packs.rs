//! Reads packed objects through one cache for all threads, which also keeps each delta's base.
//!
//! gix inflates the start of a delta chain again for every version of a file, which makes checking
//! a range about a tenth slower. Whatever is unusual here is left to gix.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use gix::ObjectId;
use gix::objs::Kind;
use gix::odb::pack::data::entry::Header;
use gix::odb::pack::{Bundle, cache, data};
use gix::zlib::Inflate;

/// The size of each half of the cache. It is enough for the versions of a file that neighbouring
/// commits share, and more would cost page faults.
const GENERATION_BYTES: usize = 4 << 20;
const MAX_OBJECT_BYTES: usize = 4 << 20;
/// What the cache spends on an object besides its bytes.
const OVERHEAD_BYTES: usize = 128;
/// The longest chain of deltas that git writes.
const MAX_DEPTH: usize = 4095;

/// The number of a pack, and an offset in it.
type Location = (usize, data::Offset);
type Object = (Kind, Arc<Vec<u8>>);

/// A repository's packs, with a cache of recently read objects that all threads share.
pub struct Packs {
    bundles: Vec<Bundle>,
    recent: Mutex<Generations>,
}

/// A cache in two halves. When the young half is full it becomes the old one, and whatever was not
/// used since the last such turnover is dropped.
#[derive(Default)]
struct Generations {
    young: HashMap<Location, Object>,
    old: HashMap<Location, Object>,
    young_bytes: usize,
}

impl Generations {
    fn get(&mut self, location: Location) -> Option<Object> {
        if let Some(object) = self.old.remove(&location) {
            self.put(location, object);
        }
        self.young.get(&location).cloned()
    }

    fn put(&mut self, location: Location, object: Object) {
        if self.young_bytes > GENERATION_BYTES {
            self.old = std::mem::take(&mut self.young);
            self.young_bytes = 0;
        }
        self.young_bytes += object.1.len() + OVERHEAD_BYTES;
        self.young.insert(location, object);
    }
}

impl Packs {
    pub fn open<'a>(stores: impl Iterator<Item = &'a PathBuf>, hash: gix::hash::Kind) -> Self {
        let files = stores.filter_map(|store| store.join("pack").read_dir().ok());
        let paths = files.flatten().flatten().map(|file| file.path());
        let indexes = paths.filter(|path| path.extension().is_some_and(|end| end == "idx"));
        Self {
            bundles: Vec::from_iter(indexes.filter_map(|path| Bundle::at(path, hash).ok())),
            recent: Mutex::default(),
        }
    }

    /// Reads a packed object. Returns None if it is not packed, or is large or unusual, so that gix
    /// reads it instead.
    fn read(&self, id: &ObjectId, inflate: &mut Inflate) -> Option<Object> {
        let mut bundles = self.bundles.iter().enumerate();
        let (number, mut offset) = bundles.find_map(|(number, bundle)| {
            let position = bundle.index.lookup(id)?;
            Some((number, bundle.index.pack_offset_at_index(position)))
        })?;
        let pack = &self.bundles[number].pack;
        let mut inflated = |entry: &data::Entry| {
            let mut bytes = vec![0; bounded(entry.decompressed_size)?];
            pack.decompress_entry(entry, inflate, &mut bytes).ok()?;
            Some(bytes)
        };
        let remember = |offset, kind, bytes| {
            let object = (kind, Arc::new(bytes));
            self.recent
                .lock()
                .ok()?
                .put((number, offset), object.clone());
            Some(object)
        };

        let mut deltas = Vec::new();
        let mut object = loop {
            if let Some(known) = self.recent.lock().ok()?.get((number, offset)) {
                break known;
            }
            let entry = pack.entry(offset).ok()?;
            match entry.header {
                Header::OfsDelta { base_distance } if deltas.len() < MAX_DEPTH => {
                    let base = entry.checked_base_pack_offset(base_distance)?;
                    deltas.push((offset, entry));
                    offset = base;
                }
                header => break remember(offset, header.as_kind()?, inflated(&entry)?)?,
            }
        };
        for (offset, entry) in deltas.into_iter().rev() {
            let (kind, base) = object;
            let delta = inflated(&entry)?;
            object = remember(offset, kind, apply(&base, &delta)?)?;
        }
        Some(object)
    }
}

/// One thread's reader of `Packs`. It poses as the thread's object cache, which gix asks before it
/// looks anywhere else.
pub struct PackReader(pub Arc<Packs>, pub Inflate);

impl cache::Object for PackReader {
    fn put(&mut self, _: ObjectId, _: Kind, _: &[u8]) {}

    fn get(&mut self, id: &ObjectId, out: &mut Vec<u8>) -> Option<Kind> {
        let (kind, bytes) = self.0.read(id, &mut self.1)?;
        out.clone_from(&bytes);
        Some(kind)
    }
}

fn bounded(size: u64) -> Option<usize> {
    usize::try_from(size)
        .ok()
        .filter(|&size| size <= MAX_OBJECT_BYTES)
}

/// Reads a size from the start of `delta`. It has seven bits to a byte, lowest first.
fn read_size(delta: &mut &[u8]) -> Option<usize> {
    let length = delta.iter().take(8).position(|byte| byte & 0x80 == 0)? + 1;
    let digits = delta.split_off(..length)?.iter().rev();
    bounded(digits.fold(0, |size, digit| size << 7 | u64::from(digit & 0x7f)))
}

/// Applies a delta to `base`, or returns None if it is damaged. A delta has the sizes of its base
/// and its result, and then instructions that each copy or insert bytes.
fn apply(base: &[u8], mut delta: &[u8]) -> Option<Vec<u8>> {
    let base_size = read_size(&mut delta)?;
    let size = read_size(&mut delta)?;
    if base_size != base.len() {
        return None;
    }
    let mut result = Vec::with_capacity(size);
    while let Some(&instruction) = delta.split_off_first() {
        let piece = match instruction {
            0 => return None,
            1..0x80 => delta.split_off(..usize::from(instruction))?,
            _ => {
                // Each of the low bits says whether one byte of the offset or the length follows.
                let mut bytes = [0; 8];
                for bit in (0..7).filter(|bit| instruction >> bit & 1 == 1) {
                    bytes[bit] = *delta.split_off_first()?;
                }
                let both = u64::from_le_bytes(bytes);
                let offset = both as u32 as usize;
                let length = match both >> 32 {
                    0 => 1 << 16,
                    length => length as usize,
                };
                base.get(offset..)?.get(..length)?
            }
        };
        if result.len() + piece.len() > size {
            return None;
        }
        result.extend_from_slice(piece);
    }
    (result.len() == size).then_some(result)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn every_object_of_a_pack_with_deep_chains_hashes_to_its_name() {
        let folder = tempfile::tempdir().unwrap();
        let script = "git init -q --bare . && seq 40000 >file && for n in $(seq 40); do
            sed -i \"$((n * 977))s/$/ edit/\" file && git hash-object -w file; done >names &&
            git pack-objects -q --delta-base-offset --window=2 objects/pack/pack <names";
        let mut shell = Command::new("sh");
        shell
            .env_clear()
            .envs(std::env::var("PATH").map(|path| ("PATH", path)));
        let made = shell.args(["-c", script]).current_dir(&folder).output();
        assert!(made.unwrap().status.success());

        let hash = gix::hash::Kind::Sha1;
        let packs = Packs::open([folder.path().join("objects")].iter(), hash);
        let Bundle { index, pack } = &packs.bundles[0];
        let is_delta = |offset| pack.entry(offset).unwrap().header.is_delta();
        assert!(index.iter().filter(|it| is_delta(it.pack_offset)).count() > 30);
        for listed in index.iter() {
            let (kind, bytes) = packs.read(&listed.oid, &mut Inflate::default()).unwrap();
            assert_eq!(
                gix::objs::compute_hash(hash, kind, &bytes).unwrap(),
                listed.oid
            );
        }
    }

    #[test]
    fn a_damaged_delta_gives_nothing() {
        let delta = b"\x05\x04\x91\x01\x03\x01!";
        assert_eq!(apply(b"hello", delta).unwrap(), b"ell!");
        assert!((0..delta.len()).all(|end| apply(b"hello", &delta[..end]).is_none()));
        assert_eq!(apply(b"hell", delta), None);
        assert_eq!(apply(b"hello", b"\x05\x04\x91\x03\x04"), None);
    }
}
