//! Tar archives for the engine to unpack.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use bollard::query_parameters::UploadToContainerOptions;
use tar::{EntryType, Header};
use tokio_util::io::{ReaderStream, SyncIoBridge};

use super::engine::Engine;
use super::{Result, unavailable};
use crate::USER_ID;

const BUFFER_BYTES: usize = 256 << 10;

/// Something to put at an absolute path. It belongs to the agent's user, unless it is `Shut`.
pub enum Parcel {
    Folder,
    /// A folder that only root can enter.
    Shut,
    /// A copy of this host folder.
    Layer(PathBuf),
    File(Vec<u8>),
    Link(PathBuf),
}

pub type Parcels = Vec<(PathBuf, Parcel)>;

/// Sends the parcels as they are packed, and returns the places of the whiteouts among them.
pub async fn upload(engine: &Engine, container: &str, parcels: Parcels) -> Result<Vec<PathBuf>> {
    let (reader, writer) = tokio::io::duplex(BUFFER_BYTES);
    let writer = io::BufWriter::with_capacity(BUFFER_BYTES, SyncIoBridge::new(writer));
    let packing = tokio::task::spawn_blocking(move || pack(parcels, writer));
    let options = UploadToContainerOptions {
        path: "/".into(),
        ..Default::default()
    };
    let body = bollard::body_try_stream(ReaderStream::with_capacity(reader, BUFFER_BYTES));
    let client = engine.for_upload();
    let sent = client.upload_to_container(container, Some(options), body);
    let sent = sent
        .await
        .map_err(engine.failed("take the sandbox's files"));
    // The engine may accept an archive that stops short, so both sides have to succeed.
    match packing.await.map_err(io::Error::other)? {
        Ok(whiteouts) => sent.map(|()| whiteouts),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => sent.and(Err(error.into())),
        Err(error) => Err(unavailable(
            format!("cannot read a cached layer: {error}"),
            "`ftl gc` removes the layers that no task uses, and the next task builds them again",
        )),
    }
}

pub fn header(kind: EntryType, mode: u32, owner: u32) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_uid(owner.into());
    header.set_gid(owner.into());
    header.set_size(0);
    header.set_mtime(jiff::Timestamp::now().as_second().max(0) as u64);
    header
}

struct Packer<W: Write> {
    archive: tar::Builder<W>,
    whiteouts: Vec<PathBuf>,
}

fn pack(parcels: Parcels, out: impl Write) -> io::Result<Vec<PathBuf>> {
    let mut packer = Packer {
        archive: tar::Builder::new(out),
        whiteouts: Vec::new(),
    };
    for (place, parcel) in parcels {
        let place = place.strip_prefix("/").unwrap_or(&place);
        match parcel {
            Parcel::Folder => packer.add(place, header(EntryType::Directory, 0o755, USER_ID))?,
            Parcel::Shut => packer.add(place, header(EntryType::Directory, 0o700, 0))?,
            Parcel::Layer(folder) => packer.add_layer(place, &folder)?,
            Parcel::Link(target) => packer.add_link(place, &target, 0)?,
            Parcel::File(content) => {
                let mut header = header(EntryType::Regular, 0o644, USER_ID);
                header.set_size(content.len() as u64);
                packer.archive.append_data(&mut header, place, &*content)?;
            }
        }
    }
    packer.archive.into_inner()?.flush()?;
    Ok(packer.whiteouts)
}

impl<W: Write> Packer<W> {
    fn add(&mut self, place: &Path, mut header: Header) -> io::Result<()> {
        self.archive.append_data(&mut header, place, io::empty())
    }

    fn add_link(&mut self, place: &Path, target: &Path, modified: u64) -> io::Result<()> {
        let mut header = header(EntryType::Symlink, 0o777, USER_ID);
        header.set_mtime(modified);
        // Git compares a target byte for byte, and `append_link` tidies one that is short.
        match header.set_link_name_literal(target.as_os_str().as_bytes()) {
            Ok(()) => self.add(place, header),
            Err(_) => self.archive.append_link(&mut header, place, target),
        }
    }

    fn add_layer(&mut self, place: &Path, layer: &Path) -> io::Result<()> {
        let mut waiting = vec![(place.to_owned(), layer.to_owned())];
        while let Some((place, path)) = waiting.pop() {
            let metadata = fs::symlink_metadata(&path)?;
            let kind = metadata.file_type();
            let mut header = header(EntryType::Regular, metadata.mode() & 0o777, USER_ID);
            // The workspace's git index knows each file by its time.
            let modified = metadata.mtime().max(0) as u64;
            header.set_mtime(modified);
            if kind.is_dir() {
                header.set_entry_type(EntryType::Directory);
                self.add(&place, header)?;
                for entry in fs::read_dir(path)? {
                    let entry = entry?;
                    waiting.push((place.join(entry.file_name()), entry.path()));
                }
            } else if kind.is_file() {
                header.set_size(metadata.len());
                self.archive
                    .append_data(&mut header, place, File::open(path)?)?;
            } else if kind.is_symlink() {
                self.add_link(&place, &fs::read_link(path)?, modified)?;
            } else if kind.is_char_device() || kind.is_fifo() {
                // A host that cannot make devices marks a whiteout with a named pipe.
                header.set_entry_type(EntryType::Char);
                header.set_device_major(0)?;
                header.set_device_minor(0)?;
                self.add(&place, header)?;
                self.whiteouts.push(Path::new("/").join(place));
            }
        }
        Ok(())
    }
}
