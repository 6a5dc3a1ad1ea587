//! `ftl setup` for virtual machines: builds the images with Docker, and takes the parts out of them.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use ftl_core::domain::choice::SandboxOptions;
use ftl_core::domain::folder::create_private;

use super::installed::{
    Folder, IMAGE_RECORD_END, ImageRecord, Installed, PARTS_RECORD, image_name, read_record,
};
use super::{Result, qemu, squashfs};
use crate::docker::{export, image};
use crate::store::replace_file;
use crate::{BuildOptions, BuildProgress, SandboxError, folder};

const PARTS_IMAGE: &str = "ftl-vm-parts";
const DOCKERFILE: &str = include_str!("Dockerfile");
/// The folder in which a part is made.
const DRAFT: &str = "draft.v1";

pub fn install(
    options: &SandboxOptions,
    build: &BuildOptions,
    report: &mut dyn FnMut(BuildProgress),
) -> Result<()> {
    image::build(options.image.as_deref(), build, report)?;
    image::build_beside(PARTS_IMAGE, DOCKERFILE, build, report)?;
    let place = Folder::of(options)?;
    let not_stored = || SandboxError::storage(&place.0);
    let lock = create_private(&place.0).and_then(|()| File::open(&place.0));
    let lock = lock.map_err(not_stored())?;
    lock.lock().map_err(not_stored())?;

    let guest = export::find(&image::guest())?;
    let parts = export::find(PARTS_IMAGE)?;
    let is_whole = |found: Installed| {
        found.kernel().is_some() && found.empty_disk().is_ok() && qemu::is_among(&found.parts)
    };
    if Installed::find(options).is_ok_and(|found| !is_whole(found)) {
        folder::remove(&place.parts(&parts.id)).map_err(not_stored())?;
    }
    for (image, path, target) in [
        (&guest, "/ftl/guest/guest", place.guest()),
        (&parts, "/parts", place.parts(&parts.id)),
    ] {
        if target.exists() {
            continue;
        }
        make(&place, &target, |draft| {
            let archive = export::archive(image, Some(path), draft)?;
            let unpacked = tar::Archive::new(archive).unpack(draft);
            unpacked.map_err(not_stored())?;
            Ok(draft.join(Path::new(path).file_name().unwrap_or_default()))
        })?;
    }

    let name = image_name(options);
    let root = export::find(name)?;
    if build.rebuild || !place.root(&root.id).exists() {
        let step = format!("Making the machine's root from {name}.");
        report(BuildProgress::NextStep(&step));
        make(&place, &place.root(&root.id), |draft| {
            let archive = export::archive(&root, None, draft)?;
            let file = draft.join("root");
            squashfs::from_archive(&archive, &file).map_err(not_stored())?;
            Ok(file)
        })?;
    }

    let record = ImageRecord {
        name: name.into(),
        id: root.id,
        environment: root.environment,
    };
    let finish = || {
        let record_name = place.record_of(name);
        let record_name = record_name
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        replace_file(&place.0, &record_name, &serde_json::to_vec(&record)?)?;
        replace_file(&place.0, PARTS_RECORD, &serde_json::to_vec(&parts.id)?)?;
        remove_unused(&place, &parts.id)
    };
    finish().map_err(not_stored())
}

/// Moves to `target` what `fill` has made in the empty folder that it is given.
fn make(place: &Folder, target: &Path, fill: impl FnOnce(&Path) -> Result<PathBuf>) -> Result<()> {
    let draft = place.0.join(DRAFT);
    let emptied = folder::remove(&draft).and_then(|()| fs::create_dir(&draft));
    emptied.map_err(SandboxError::storage(&draft))?;
    let made = fill(&draft);
    let moved =
        made.and_then(|made| fs::rename(made, target).map_err(SandboxError::storage(target)));
    let _ = folder::remove(&draft);
    moved
}

/// Removes the parts that no record names and no task uses.
fn remove_unused(place: &Folder, parts_id: &str) -> io::Result<()> {
    let entries = fs::read_dir(&place.0)?.map(|entry| Ok(entry?.path()));
    let entries = entries.collect::<io::Result<Vec<_>>>()?;
    let ends_with = |path: &Path, end| path.to_string_lossy().ends_with(end);
    let records = entries
        .iter()
        .filter(|path| ends_with(path, IMAGE_RECORD_END));
    let images = records.filter_map(|file| read_record::<ImageRecord>(file));
    let mut used = Vec::from_iter(images.map(|image| place.root(&image.id)));
    used.extend([place.guest(), place.parts(parts_id)]);
    // The folder may be the user's choice, and hold files of theirs.
    let is_part = |path: &Path| {
        let ends = [".root.v1", ".parts.v1", ".guest.v1"];
        ends.into_iter().any(|end| ends_with(path, end))
    };
    let mut unused = entries
        .iter()
        .filter(|path| is_part(path) && !used.contains(path));
    unused.try_for_each(|path| match File::open(path)?.try_lock() {
        Ok(()) => folder::remove(path),
        Err(_) => Ok(()),
    })
}
