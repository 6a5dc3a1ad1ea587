//! What a sandbox's container has mounted, and where.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use bollard::models::{
    Mount, MountBindOptions, MountType, MountVolumeOptions, MountVolumeOptionsDriverConfig,
};

use ftl_guest::protocol::{LOWER, MANIFEST, UPPER, WORKSPACE};

use super::archive::{Parcel, Parcels};
use super::engine::Overlays;
use super::lock_down::GUEST_FOLDER;
use super::volume_registry::VolumeRegistry;
use super::volumes::{self, Place, Volumes};
use super::{Result, SandboxError};
use crate::{HOME, Spec, USER_ID, Workspace};

/// The names of a task's overlay volumes, which last as long as its container.
pub const OVERLAYS: [&str; 3] = ["workspace-overlay", "lower-overlay", "home-overlay"];
/// Where the task's `own` volume is.
const OWN: &str = "/ftl/own";
const ROOTS_HOME: &str = "/root";

#[derive(Default)]
pub struct Layout {
    pub mounts: Vec<Mount>,
    /// Folders in memory, with their options.
    pub scratch: HashMap<String, String>,
    pub links: Parcels,
    pub overlays: Vec<String>,
}

pub fn lay_out(spec: &Spec, volumes: &Volumes, registry: &VolumeRegistry) -> Result<Layout> {
    let mut layout = Layout::default();
    let [workspace_overlay, lower_overlay, home_overlay] =
        OVERLAYS.map(|o| registry.task_name(spec.store.id(), o));
    let labels = registry.task_labels(spec.store.id());
    let mut overlay = |name: String, lower: &[Place], writable: Option<(&Place, &str)>| {
        let options = overlay_options(volumes, lower, writable);
        let mut mount = volume(&name, "");
        let own = mount.volume_options.get_or_insert_default();
        own.labels = Some(labels.clone());
        own.driver_config = Some(options);
        layout.overlays.push(name);
        mount
    };

    let mut mounts = vec![read_only(volume(&volumes.guest.volume, GUEST_FOLDER))];
    let workspace = match volumes.workspace {
        Workspace::Overlay => {
            mounts.push(read_only(volume(&volumes.upper.volume, UPPER)));
            if volumes.overlays == Overlays::Renaming {
                let lower = match &volumes.layers[..] {
                    // An overlay needs two layers.
                    [checkout] => volume(&checkout.volume, ""),
                    layers => overlay(lower_overlay, layers, None),
                };
                mounts.push(read_only(at(lower, LOWER)));
            }
            let writable = (&volumes.upper, volumes::WORKSPACE_WORK);
            overlay(workspace_overlay, &volumes.layers, Some(writable))
        }
        Workspace::Copy => {
            let manifest = volumes.own.join(volumes::MANIFEST).below(OWN);
            layout.links.push((MANIFEST.into(), Parcel::Link(manifest)));
            volume(&volumes.upper.volume, "")
        }
    };
    let home = if volumes.home_layers.is_empty() || volumes.workspace == Workspace::Copy {
        volume(&volumes.home.volume, "")
    } else {
        let writable = (&volumes.home, volumes::HOME_WORK);
        overlay(home_overlay, &volumes.home_layers, Some(writable))
    };
    // A second mount, since a link would cost each task a further upload.
    if is_free(&spec.host_path) {
        mounts.push(at(workspace.clone(), &spec.host_path));
    }
    mounts.extend([at(workspace, WORKSPACE), at(home, HOME)]);
    mounts.push(read_only(volume(&volumes.own.volume, OWN)));
    let held = volumes
        .held()
        .filter(|(name, _)| *name != volumes.own.volume);
    mounts.extend(held.map(|(name, place)| read_only(volume(name, place.below(OWN)))));

    mounts.extend(spec.mounts.iter().map(|m| bind(&m.host, &m.inside)));
    if !spec.masked.is_empty() {
        let empty = spec.store.path("empty");
        write_empty(&empty).map_err(SandboxError::storage(&empty))?;
        mounts.extend(spec.masked.iter().map(|file| bind(&empty, file)));
    }
    let links = spec.links.iter().cloned();
    layout
        .links
        .extend(links.map(|(place, target)| (place, Parcel::Link(target))));

    // An image keeps root's home shut, and with it whatever is mounted below.
    let mut targets = mounts.iter().filter_map(|m| m.target.as_deref());
    let needs_root = targets.any(|target| target.starts_with(&format!("{ROOTS_HOME}/")));
    let scratch = ["/tmp", "/ftl/run"].into_iter();
    for folder in scratch.chain(needs_root.then_some(ROOTS_HOME)) {
        let options = format!("exec,mode=1777,uid={USER_ID},gid={USER_ID}");
        layout.scratch.insert(folder.into(), options);
    }
    layout.mounts = mounts;
    Ok(layout)
}

/// Whatever the umask is, the agent's user can read it.
fn write_empty(path: &Path) -> std::io::Result<()> {
    use std::os::unix::fs::PermissionsExt;
    std::fs::File::create(path)?.set_permissions(PermissionsExt::from_mode(0o644))
}

/// Changes are found by the names in the upper layer, so whatever lets the kernel change a file
/// without copying it there is turned off, whatever the machine's defaults are. `writable` is the
/// upper layer, and the name of its work folder.
fn overlay_options(
    volumes: &Volumes,
    lower: &[Place],
    writable: Option<(&Place, &str)>,
) -> MountVolumeOptionsDriverConfig {
    let path = |place: &Place| volumes.in_engine(place).to_string_lossy().into_owned();
    let lower: Vec<_> = lower.iter().rev().map(path).collect();
    let mut options = format!(
        "lowerdir={},index=off,metacopy=off,nosuid,nodev",
        lower.join(":")
    );
    if let Some((upper, work)) = writable {
        let upper = path(upper);
        let work = path(&volumes.own.join(work));
        options += &format!(",upperdir={upper},workdir={work}");
    }
    options += match volumes.overlays {
        Overlays::Renaming => ",redirect_dir=on",
        Overlays::Plain => ",redirect_dir=nofollow",
        Overlays::Rootless => ",redirect_dir=nofollow,userxattr",
    };
    let options = [("type", "overlay"), ("device", "overlay"), ("o", &options)];
    MountVolumeOptionsDriverConfig {
        name: Some("local".into()),
        options: Some(options.map(|(k, v)| (k.into(), v.into())).into()),
    }
}

pub fn volume(name: &str, place: impl AsRef<Path>) -> Mount {
    let mut mount = seeded_volume(name, place);
    mount.volume_options = Some(MountVolumeOptions {
        no_copy: Some(true),
        ..Default::default()
    });
    mount
}

/// A volume that, while empty, is given what the image has at `place`.
pub fn seeded_volume(name: &str, place: impl AsRef<Path>) -> Mount {
    let mount = Mount {
        typ: Some(MountType::VOLUME),
        source: Some(name.into()),
        ..Default::default()
    };
    at(mount, place)
}

fn bind(host: &Path, place: &Path) -> Mount {
    let mount = Mount {
        typ: Some(MountType::BIND),
        source: Some(host.to_string_lossy().into()),
        // Before Docker 25, a mount below a read-only one stays writable.
        bind_options: Some(MountBindOptions {
            non_recursive: Some(true),
            ..Default::default()
        }),
        ..Default::default()
    };
    read_only(at(mount, place))
}

fn at(mut mount: Mount, place: impl AsRef<Path>) -> Mount {
    mount.target = Some(place.as_ref().to_string_lossy().into());
    mount
}

fn read_only(mut mount: Mount) -> Mount {
    mount.read_only = Some(true);
    mount
}

/// Whether the workspace can be mounted at `path` without covering what the sandbox needs.
fn is_free(path: &Path) -> bool {
    let closed = [
        "/bin",
        "/dev",
        "/etc",
        "/ftl",
        "/lib",
        "/lib64",
        "/proc",
        "/sbin",
        "/sys",
        "/usr/bin",
        "/usr/lib",
        "/usr/local/bin",
        "/usr/local/lib",
        HOME,
        WORKSPACE,
    ];
    let is_clear = |used: &str| !path.starts_with(used) && !Path::new(used).starts_with(path);
    let is_shared = ["/opt", "/tmp", "/var", ROOTS_HOME].map(PathBuf::from);
    closed.into_iter().all(is_clear) && !is_shared.contains(&path.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_path_never_covers_what_the_sandbox_needs() {
        for taken in ["/", "/home", "/workspace/app", "/usr", "/etc/app", "/tmp"] {
            assert!(!is_free(Path::new(taken)), "{taken}");
        }
        for free in ["/Users/dev/app", "/tmp/app", "/usr/src/app", "/root/app"] {
            assert!(is_free(Path::new(free)), "{free}");
        }
    }
}
