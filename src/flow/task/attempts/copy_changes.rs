//! Copies the file changes of one sandbox into another that has the same lower layers.
//!
//! Kernels mark deletions in an overlay's upper layer in ways that only root can copy, so this goes
//! through the two guests. The host writes no path that the agent chose.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use tar::{Builder, EntryType, Header};

use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::layer::LayerItem;
use ftl_core::domain::path::RepoPath;
use ftl_guest::protocol::{Area, Command, HOME, ListedKind, WORKSPACE};
use ftl_sandbox::Runner;
use ftl_sandbox::session::{ExecOutcome, Output, Session};
use ftl_sandbox::store::TaskStore;

use crate::flow::exec::input;
use crate::flow::workspace::environment::transfer::{self, Listing, ListingEntry};
use crate::flow::{Failure, Result};

const TIMEOUT: Duration = Duration::from_secs(3600);
const MAX_STDERR_BYTES: usize = 1000;
const REMOVE: &str = "rm -rf --";
const REMOVE_LINKS: &str =
    r#"sh -ec 'for path in "$@"; do if [ -L "$path" ]; then rm -- "$path"; fi; done' sh"#;

type Files = BTreeMap<RepoPath, ListedKind>;

/// Makes `area` in `to` match the same area in `from`. The changed files travel in an archive,
/// which is kept in `scratch` meanwhile.
pub fn copy_changes(
    from: &Session,
    to: &Session,
    area: Area,
    runner: &Runner,
    scratch: &TaskStore,
) -> Result<()> {
    let wanted = walk(from, area)?;
    let present = walk(to, area)?;
    let differs = |(path, found): &(&RepoPath, &ListedKind)| match found {
        ListedKind::Untouched | ListedKind::Special => false,
        ListedKind::Folder => true,
        _ => present.get(*path) != Some(found),
    };
    let source = |found: &ListedKind| ListingEntry {
        found: found.clone(),
        on_host: None,
    };
    let changed: Listing = wanted
        .iter()
        .filter(differs)
        .map(|(path, found)| (path.clone(), source(found)))
        .collect();
    let shell = AreaShell {
        session: to,
        area,
        runner,
    };

    let (folders, files): (Vec<_>, Vec<_>) = changed
        .keys()
        .partition(|path| changed[*path].found == ListedKind::Folder);
    // Remove each link that a folder replaces first. Otherwise, removing a path in that folder
    // would follow the link.
    let is_new = |path: &&RepoPath| present.get(*path) != Some(&ListedKind::Folder);
    shell.run_on(REMOVE_LINKS, folders.into_iter().filter(is_new))?;
    // An archive cannot put a file where a folder is.
    shell.run_on(REMOVE, files.into_iter())?;
    if !changed.is_empty() {
        let file = tempfile::tempfile_in(scratch.path("")).at(&scratch.path(""))?;
        shell.run("tar -xf -", pack(&changed, from, area, file)?)?;
    }
    let is_gone = |path: &&RepoPath| matches!(wanted.get(*path), None | Some(ListedKind::Special));
    shell.run_on(REMOVE, walk(to, area)?.keys().filter(is_gone))
}

/// Lists every entry of the folders that were touched.
fn walk(session: &Session, area: Area) -> Result<Files> {
    session.reset_read_limits();
    let mut files = Files::new();
    let mut level = vec![RepoPath::root()];
    while !level.is_empty() {
        let folders = std::mem::take(&mut level);
        for (folder, entries) in folders.iter().zip(session.list_in(area, &folders)?) {
            for entry in entries {
                let path = folder.join(&entry.name)?;
                level.extend((entry.found == ListedKind::Folder).then(|| path.clone()));
                files.insert(path, entry.found);
            }
        }
    }
    Ok(files)
}

fn pack(listing: &Listing, from: &Session, area: Area, file: File) -> Result<File> {
    let archive = Mutex::new(Builder::new(BufWriter::new(file)));
    let poisoned = || io::Error::other("an earlier write failed");
    let sink = |path: &RepoPath, item: LayerItem| {
        append(
            &mut *archive.lock().map_err(|_| poisoned())?,
            path.as_path(),
            item,
        )
    };
    transfer::write(&sink, listing, Some((from, area)))?;
    let written = archive
        .into_inner()
        .map_err(|_| poisoned())
        .doing("pack the changes")?
        .into_inner()
        .doing("pack the changes")?;
    let mut file = written.into_inner().doing("pack the changes")?;
    file.rewind().doing("pack the changes")?;
    Ok(file)
}

/// Adds one file, link or folder to an archive that a sandbox will unpack.
pub fn append(
    archive: &mut Builder<impl io::Write>,
    path: &Path,
    item: LayerItem,
) -> io::Result<()> {
    let mut header = Header::new_gnu();
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(0);
    header.set_mode(0o755);
    header.set_mtime(jiff::Timestamp::now().as_second().unsigned_abs());
    match item {
        LayerItem::File {
            content,
            executable,
            modified,
        } => {
            header.set_size(content.len() as u64);
            header.set_mode(if executable { 0o755 } else { 0o644 });
            header.set_mtime(
                modified
                    .duration_since(UNIX_EPOCH)
                    .unwrap_or_default()
                    .as_secs(),
            );
            archive.append_data(&mut header, path, content)
        }
        LayerItem::Link { target } => {
            header.set_entry_type(EntryType::Symlink);
            // Git compares a target byte for byte, and `append_link` tidies one that is short.
            match header.set_link_name_literal(target) {
                Ok(()) => archive.append_data(&mut header, path, io::empty()),
                Err(_) => {
                    archive.append_link(&mut header, path, std::ffi::OsStr::from_bytes(target))
                }
            }
        }
        LayerItem::SameAsFile(other) => archive.append_path_with_name(other, path),
        _ => {
            header.set_entry_type(EntryType::Directory);
            archive.append_data(&mut header, path, io::empty())
        }
    }
}

/// Runs shell commands in a sandbox, at the top of its workspace or its home.
pub struct AreaShell<'a> {
    pub session: &'a Session,
    pub area: Area,
    pub runner: &'a Runner,
}

impl AreaShell<'_> {
    /// Runs `command` with `paths` as its arguments, unless there are none.
    pub fn run_on<'p>(
        &self,
        command: &str,
        paths: impl Iterator<Item = &'p RepoPath>,
    ) -> Result<()> {
        let list: Vec<u8> = paths
            .flat_map(|path| path.as_bytes().iter().copied().chain([0]))
            .collect();
        if list.is_empty() {
            return Ok(());
        }
        self.run(&format!("xargs -0 {command}"), io::Cursor::new(list))
    }

    pub fn run(&self, script: &str, stdin: impl Read + Send + 'static) -> Result<()> {
        let top = match self.area {
            Area::Workspace => WORKSPACE,
            Area::Home => HOME,
        };
        let words = ["sh".into(), "-c".into(), format!("cd {top} && {script}")];
        let command = Command {
            arguments: words.map(Bytes::from).into(),
            environment: vec![("PATH".into(), self.runner.system_path().into())],
            folder: Bytes::new(),
            terminal: None,
        };
        let mut stderr = Vec::new();
        let stop = async { tokio::time::sleep(TIMEOUT).await };
        let ended = self
            .session
            .exec(command, input::from_reader(stdin), stop, |output| {
                if let Output::Stderr(data) = output
                    && stderr.len() < MAX_STDERR_BYTES
                {
                    stderr.extend(data);
                }
                None
            })?;
        match ended {
            ExecOutcome::Exited(0) => Ok(()),
            _ => Err(Failure::not_ready(format!(
                "cannot copy the task's files: `{script}` failed in the sandbox"
            ))
            .details(String::from_utf8_lossy(&stderr).lines().take(5))
            .hint("that needs sh, tar, xargs and rm there, and room on the disk")),
        }
    }
}
