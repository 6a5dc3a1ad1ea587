//! Writes the read-only images that a machine mounts: its root, and each layer of a workspace.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};

use backhand::compression::{CompressionOptions, Compressor, Lz4};
use backhand::{FilesystemCompressor, FilesystemWriter, NodeHeader};
use tar::EntryType;

use ftl_guest::pod::archive::{Kind, walk_layer};

use crate::USER_ID;

const NANOSECONDS: u64 = 1_000_000_000;
/// The only version of LZ4's format that the kernel reads.
const LZ4: Lz4 = Lz4 {
    version: 1,
    flags: 0,
};

/// What is at one path of an image.
#[derive(Clone)]
enum Node<'a> {
    Folder,
    HostFile(PathBuf),
    InArchive(Slice<'a>),
    Link(PathBuf),
    /// Hides what a lower layer has there.
    Whiteout,
}

/// The entries of an image, by path. A folder sorts before its contents.
type Nodes<'a> = BTreeMap<PathBuf, (Node<'a>, NodeHeader)>;

/// The part of a file that is still to be read.
#[derive(Clone)]
struct Slice<'a> {
    file: &'a File,
    start: u64,
    end: u64,
}

impl Read for Slice<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = (self.end - self.start).min(buffer.len() as u64) as usize;
        self.file.read_exact_at(&mut buffer[..length], self.start)?;
        self.start += length as u64;
        Ok(length)
    }
}

/// Makes `image` from the folders of `layers`, lowest first. Its files belong to the agent.
pub fn from_layers(layers: &[PathBuf], image: &Path) -> io::Result<()> {
    let mut nodes = Nodes::new();
    for layer in layers {
        add_layer(&mut nodes, layer)?;
    }
    write(nodes, image)
}

fn add_layer(nodes: &mut Nodes, layer: &Path) -> io::Result<()> {
    walk_layer(layer, |path, kind, _| {
        let (node, mode, modified) = match kind {
            Kind::Folder { mode, modified } => (Node::Folder, mode, modified),
            Kind::File { mode, modified } => (Node::HostFile(layer.join(path)), mode, modified),
            Kind::Link { target, modified } => {
                let target = std::ffi::OsStr::from_bytes(&target);
                (Node::Link(target.into()), 0o777, modified)
            }
            Kind::Special | Kind::Removed => (Node::Whiteout, 0, 0),
        };
        let header = header(mode, [USER_ID.into(); 2], modified / NANOSECONDS);
        let is_folder = matches!(node, Node::Folder);
        if let Some((Node::Folder, _)) = nodes.insert(path.into(), (node, header))
            && !is_folder
        {
            nodes.retain(|other, _| other == path || !other.starts_with(path));
        }
        Ok(())
    })
}

/// Makes `image` from a tar archive of a root file system. Devices and pipes are left out.
pub fn from_archive(archive: &File, image: &Path) -> io::Result<()> {
    let mut nodes = Nodes::new();
    for entry in tar::Archive::new(archive).entries_with_seek()? {
        let entry = entry?;
        let found = entry.header();
        let target = entry.link_name()?.unwrap_or_default();
        let start = entry.raw_file_position();
        let node = match found.entry_type() {
            EntryType::Directory => Node::Folder,
            EntryType::Symlink => Node::Link(target.into()),
            EntryType::Regular => Node::InArchive(Slice {
                file: archive,
                start,
                end: start + entry.size(),
            }),
            EntryType::Link => {
                let first = nodes.get(&relative(&target));
                first.ok_or(io::ErrorKind::InvalidData)?.0.clone()
            }
            _ => continue,
        };
        let header = header(found.mode()?, [found.uid()?, found.gid()?], found.mtime()?);
        nodes.insert(relative(&entry.path()?), (node, header));
    }
    nodes.remove(Path::new(""));
    write(nodes, image)
}

fn relative(path: &Path) -> PathBuf {
    let is_name = |part: &Component| matches!(part, Component::Normal(_));
    path.components().filter(is_name).collect()
}

fn header(mode: u32, [user, group]: [u64; 2], seconds: u64) -> NodeHeader {
    let seconds = seconds.try_into().unwrap_or(u32::MAX);
    NodeHeader::new((mode & 0o7777) as u16, user as u32, group as u32, seconds)
}

fn write(nodes: Nodes, image: &Path) -> io::Result<()> {
    let mut writer = FilesystemWriter::default();
    let options = Some(CompressionOptions::Lz4(LZ4));
    writer.set_compressor(FilesystemCompressor::new(Compressor::Lz4, options)?);
    writer.set_root_mode(0o755);
    // The crate would take two files for the same if a weak hash of them matched.
    writer.set_no_duplicate_files(false);
    for (path, (node, header)) in nodes {
        match node {
            Node::Folder => writer.push_dir(path, header),
            Node::HostFile(source) => writer.push_file_from_path(source, path, header),
            Node::InArchive(content) => writer.push_file(content, path, header),
            Node::Link(target) => writer.push_symlink(target, path, header),
            Node::Whiteout => writer.push_char_device(0, path, header),
        }?;
    }
    let mut file = BufWriter::new(File::create(image)?);
    writer.write(&mut file)?;
    file.into_inner()?.sync_data()
}
