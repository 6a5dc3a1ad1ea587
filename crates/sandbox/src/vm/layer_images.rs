//! The read-only images of a task's layers. Each is made once, and kept beside its layer's files, so
//! that the two are pruned together.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ftl_guest::vm::{Disk, HOME_LAYERS, WORKSPACE_LAYERS};

use super::disks::Disks;
use super::{Result, squashfs};
use crate::owner::short_digest;
use crate::store::Description;
use crate::{SandboxError, folder};

/// One image, and the layers that it is made of, lowest first.
struct Image<'a> {
    layers: &'a [PathBuf],
    file: PathBuf,
}

/// The images of one task, lowest first.
pub struct LayerImages<'a> {
    workspace: Vec<Image<'a>>,
    home: Vec<Image<'a>>,
}

impl<'a> LayerImages<'a> {
    pub fn of(description: &'a Description, disks: &Disks) -> Self {
        let images = |layers, most| {
            let groups = in_groups(layers, most).into_iter();
            groups.map(|layers| Image::of(layers, disks)).collect()
        };
        Self {
            workspace: images(&description.layers, WORKSPACE_LAYERS),
            home: images(&description.home_layers, HOME_LAYERS),
        }
    }

    /// How many the workspace has, and how many the home has.
    pub fn counts(&self) -> (usize, usize) {
        (self.workspace.len(), self.home.len())
    }

    /// Makes those that are missing, and gives each a name among the task's `disks`.
    pub fn link(&self, disks: &Disks) -> Result<()> {
        let links = disks.layers();
        let emptied = folder::remove(&links).and_then(|()| fs::create_dir(&links));
        emptied.map_err(SandboxError::storage(&links))?;
        for (number, image) in self.all().enumerate() {
            let link = disks.file(Disk::Layer(number));
            let linked = image.link_as(&link);
            linked.map_err(SandboxError::storage(&image.file))?;
        }
        Ok(())
    }

    /// Removes them, so that the next machine gets new ones.
    pub fn forget(&self) {
        for image in self.all() {
            let _ = fs::remove_file(&image.file);
        }
    }

    fn all(&self) -> impl Iterator<Item = &Image<'a>> {
        self.workspace.iter().chain(&self.home)
    }
}

impl<'a> Image<'a> {
    fn of(layers: &'a [PathBuf], disks: &Disks) -> Self {
        let top = layers.last().map_or(Path::new(""), PathBuf::as_path);
        // A layer can be built again under its name, and then has another time.
        let stamp = |layer: &PathBuf| {
            let built = fs::metadata(layer).and_then(|metadata| metadata.modified());
            format!("{layer:?} {:?}\n", built.ok())
        };
        let below = String::from_iter(layers.iter().rev().skip(1).map(stamp));
        let name = format!("{}.v1.squashfs", short_digest(&[below.as_bytes()]));
        let beside = top.with_extension(name);
        let file = match beside.file_name() {
            // Any other file at the top of a task's folder would count as one of its records.
            Some(name) if top.parent() == disks.folder().parent() => disks.folder().join(name),
            _ => beside,
        };
        Self { layers, file }
    }

    /// Gives the file a second name, and first makes it if it is missing. Tasks that start together
    /// wait for one of them to do that.
    fn link_as(&self, link: &Path) -> io::Result<()> {
        let lock = File::open(self.layers.last().ok_or(io::ErrorKind::NotFound)?)?;
        lock.lock()?;
        if !self.file.exists() {
            self.make()?;
        }
        folder::link_or_copy(&self.file, link)
    }

    fn make(&self) -> io::Result<()> {
        tracing::debug!("making the image of a layer");
        self.remove_outdated()?;
        let draft = self.file.with_extension("draft");
        let made = squashfs::from_layers(self.layers, &draft);
        let moved = made.and_then(|()| fs::rename(&draft, &self.file));
        moved.inspect_err(|_| drop(fs::remove_file(&draft)))
    }

    /// Removes the other images that have the same top layer, unless a task has a link to them.
    fn remove_outdated(&self) -> io::Result<()> {
        let name_of_top = |file: &Path| file.file_prefix().map(OsStr::to_owned);
        for entry in fs::read_dir(self.file.parent().unwrap_or(&self.file))? {
            let other = entry?.path();
            if other.extension() == self.file.extension()
                && name_of_top(&other) == name_of_top(&self.file)
                && other.metadata()?.nlink() == 1
            {
                fs::remove_file(other)?;
            }
        }
        Ok(())
    }
}

/// Gives each layer a group of its own. If there are more than `most`, the lowest share one.
fn in_groups(layers: &[PathBuf], most: usize) -> Vec<&[PathBuf]> {
    let shared = layers.len().saturating_sub(most - 1);
    let (lowest, rest) = layers.split_at(shared);
    let lowest = (!lowest.is_empty()).then_some(lowest);
    lowest.into_iter().chain(rest.chunks(1)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_layers_beyond_the_number_of_disks_share_an_image() {
        let layers = Vec::from_iter((0..6).map(|number| PathBuf::from(number.to_string())));
        for (count, sizes) in [(0, &[][..]), (2, &[1, 1]), (3, &[1, 1, 1]), (6, &[4, 1, 1])] {
            let groups = in_groups(&layers[..count], 3);
            assert_eq!(
                Vec::from_iter(groups.iter().map(|group| group.len())),
                sizes
            );
            assert_eq!(groups.concat(), layers[..count]);
        }
    }
}
