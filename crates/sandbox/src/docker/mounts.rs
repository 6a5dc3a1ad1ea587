//! What a sandbox's container has mounted, and where.

use std::collections::HashMap;
use std::path::Path;

use bollard::models::{
    ContainerCreateBody, Mount, MountBindOptions, MountType, MountVolumeOptions,
};

use ftl_guest::protocol::{HANDOFF_SOCKET, LOWER, MANIFEST, UPPER, WORKSPACE};

use super::archive::{ArchiveEntries, ArchiveEntry};
use super::facts::{EngineFacts, Overlays};
use super::lock_down::GUEST_FOLDER;
use super::volume_registry::VolumeRegistry;
use super::volumes::{self, VolumePath, Volumes};
use super::{Result, SandboxError};
use crate::host_path::can_mount_at;
use crate::{HOME, Spec, USER_ID, Workspace};

/// The names of a task's overlay volumes, which last as long as its container.
pub const OVERLAYS: [&str; 3] = ["workspace-overlay", "lower-overlay", "home-overlay"];
/// Where the task's `own` volume is mounted.
const OWN: &str = "/ftl/own";
const ROOT_HOME: &str = "/root";

/// The file system of one sandbox's container.
#[derive(Default)]
pub struct Layout {
    pub mounts: Vec<Mount>,
    /// The tmpfs folders, each with its mount options.
    pub scratch: HashMap<String, String>,
    /// The symbolic links and folders to upload before the container starts.
    pub uploads: ArchiveEntries,
    /// The overlay volumes that these mounts need, each with its name and its mount options.
    pub overlays: Vec<(String, String)>,
}

/// Works out the mounts and links of the container for `spec`, under `runtime` if that is named.
pub fn lay_out(
    spec: &Spec,
    volumes: &Volumes,
    registry: &VolumeRegistry,
    facts: &EngineFacts,
    runtime: Option<&str>,
) -> Result<Layout> {
    let mut layout = Layout::default();
    let [workspace_overlay, lower_overlay, home_overlay] =
        OVERLAYS.map(|o| registry.task_name(spec.store.id(), o));
    let overlays = facts.overlays(runtime);
    let mut overlay =
        |name: String, lower: &[VolumePath], writable: Option<(&VolumePath, &str)>| {
            let mount = volume(&name, "");
            let options = overlay_options(volumes, overlays, lower, writable);
            layout.overlays.push((name, options));
            mount
        };

    let mut mounts = vec![read_only(volume(&volumes.guest.volume, GUEST_FOLDER))];
    let workspace = match volumes.workspace {
        Workspace::Overlay => {
            mounts.push(read_only(volume(&volumes.upper.volume, UPPER)));
            if overlays == Overlays::Renaming {
                let lower = match &volumes.layers[..] {
                    // A read-only overlay needs two layers, so a single one is mounted directly.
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
            layout
                .uploads
                .push((MANIFEST.into(), ArchiveEntry::Link(manifest)));
            volume(&volumes.upper.volume, "")
        }
    };
    let home = if volumes.home_layers.is_empty() || volumes.workspace == Workspace::Copy {
        volume(&volumes.home.volume, "")
    } else {
        let writable = (&volumes.home, volumes::HOME_WORK);
        overlay(home_overlay, &volumes.home_layers, Some(writable))
    };
    // The workspace is mounted again at the project's host path. A link would cost each task
    // another upload.
    if can_mount_at(&spec.host_path) {
        mounts.push(at(workspace.clone(), &spec.host_path));
    }
    mounts.extend([at(workspace, WORKSPACE), at(home, HOME)]);
    if facts.is_podman() {
        // Podman gives a new volume the owner and mode of the image's folder that it covers.
        let writable = mounts.iter().filter(|mount| mount.read_only.is_none());
        let folders = writable.filter_map(|mount| mount.target.as_ref());
        let folders = folders.map(|folder| (folder.into(), ArchiveEntry::Folder));
        layout.uploads.extend(folders);
    }
    mounts.push(read_only(volume(&volumes.own.volume, OWN)));
    for (name, pin) in volumes.pinned() {
        if name != volumes.own.volume {
            mounts.push(read_only(volume(name, pin.below(OWN))));
        }
    }

    mounts.extend(spec.mounts.iter().map(|m| bind(&m.host, &m.inside)));
    if !spec.masked.is_empty() {
        let empty = spec.store.path("empty");
        write_empty(&empty).map_err(SandboxError::storage(&empty))?;
        mounts.extend(spec.masked.iter().map(|file| bind(&empty, file)));
    }
    for (link, target) in &spec.links {
        layout
            .uploads
            .push((link.clone(), ArchiveEntry::Link(target.clone())));
    }

    // In an image, only root can enter `/root`, so the agent could not reach a mount below it. A
    // tmpfs at `/root` opens the way.
    let mut targets = mounts.iter().filter_map(|m| m.target.as_deref());
    let needs_root = targets.any(|target| target.starts_with(&format!("{ROOT_HOME}/")));
    // A guest that limits memory counts all that is on the file system of `/var/tmp` as memory.
    let var_tmp = (!facts.limits_each_process(runtime)).then_some("/var/tmp");
    let scratch = ["/tmp", "/ftl/run"].into_iter().chain(var_tmp);
    let options = if facts.is_podman() {
        // `U` is Podman's word for the container's user. It would also copy in the image's files.
        "exec,mode=1777,U,notmpcopyup".into()
    } else {
        format!("exec,mode=1777,uid={USER_ID},gid={USER_ID}")
    };
    for folder in scratch.chain(needs_root.then_some(ROOT_HOME)) {
        layout.scratch.insert(folder.into(), options.clone());
    }
    layout.mounts = mounts;
    Ok(layout)
}

/// Mounts the socket through which the guest hands out the proxy's port.
pub fn handoff(socket: &Path) -> Mount {
    bind(socket, Path::new(HANDOFF_SOCKET))
}

/// Returns the request that gives `wanted` on any engine. Podman fills an empty home from the image
/// in spite of `NoCopy`, but obeys the same option in the older form of a mount.
pub fn as_request(mut wanted: ContainerCreateBody) -> ContainerCreateBody {
    let host = wanted.host_config.get_or_insert_default();
    let mounts = host.mounts.get_or_insert_default();
    let is_home =
        |mount: &mut Mount| mount.volume_options.is_some() && mount.target.as_deref() == Some(HOME);
    let volumes = mounts
        .extract_if(.., is_home)
        .filter_map(|home| home.source);
    host.binds = Some(
        volumes
            .map(|name| format!("{name}:{HOME}:nocopy"))
            .collect(),
    );
    wanted
}

/// Creates an empty file that the agent's user can read, whatever the umask is.
fn write_empty(path: &Path) -> std::io::Result<()> {
    use std::os::unix::fs::PermissionsExt;
    std::fs::File::create(path)?.set_permissions(PermissionsExt::from_mode(0o644))
}

/// Returns the mount options of an overlay. `writable` is the upper layer and the name of
/// its work folder.
///
/// FTL finds changes by the names in the upper layer. So every feature that lets the kernel change
/// a file without copying it there is turned off, whatever the machine's defaults are.
fn overlay_options(
    volumes: &Volumes,
    overlays: Overlays,
    lower: &[VolumePath],
    writable: Option<(&VolumePath, &str)>,
) -> String {
    let path = |layer: &VolumePath| volumes.in_engine(layer).to_string_lossy().into_owned();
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
    options += match overlays {
        Overlays::Renaming => ",redirect_dir=on",
        Overlays::Plain => ",redirect_dir=nofollow",
        Overlays::Rootless => ",redirect_dir=nofollow,userxattr",
    };
    options
}

/// Mounts a volume at `target`, without copying what the image has there.
pub fn volume(name: &str, target: impl AsRef<Path>) -> Mount {
    let mut mount = seeded_volume(name, target);
    mount.volume_options = Some(MountVolumeOptions {
        no_copy: Some(true),
        ..Default::default()
    });
    mount
}

/// Mounts a volume at `target`. If the volume is empty, the engine first fills it with what the
/// image has there.
pub fn seeded_volume(name: &str, target: impl AsRef<Path>) -> Mount {
    let mount = Mount {
        typ: Some(MountType::VOLUME),
        source: Some(name.into()),
        ..Default::default()
    };
    at(mount, target)
}

fn bind(host: &Path, target: &Path) -> Mount {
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
    read_only(at(mount, target))
}

fn at(mut mount: Mount, target: impl AsRef<Path>) -> Mount {
    mount.target = Some(target.as_ref().to_string_lossy().into());
    mount
}

fn read_only(mut mount: Mount) -> Mount {
    mount.read_only = Some(true);
    mount
}
