//! Recovers withheld files from a task's layer, in a form that no tool will run.
//!
//! Tools recognise their files by name, so every name gets an ending. No file is executable, a link
//! becomes a file that holds its target, and no folder is named `.git`.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::{State, Task};
use ftl_core::domain::verdict::Withheld;
use ftl_core::trusted::gate::is_git_dir;
use ftl_guest::protocol::ListedKind;
use ftl_sandbox::session::Session;
use ftl_sandbox::store::Claim;

use crate::flow::context::Context;
use crate::flow::records::tasks;
use crate::flow::workspace::launch;
use crate::flow::{Failure, Result};

const ENDING: &str = ".withheld";
const LINK_ENDING: &str = ".withheld-link";
const MAX_FILE_BYTES: u64 = 1 << 30;
const MAX_TOTAL_BYTES: u64 = 16 << 30;
const BATCH_BYTES: u64 = 64 << 20;

/// What `recover` wrote.
#[derive(Default)]
pub struct Recovered {
    pub files: usize,
    /// A line for each file that was left behind or renamed, with the reason.
    pub notes: Vec<String>,
}

/// Copies the task's withheld files into `folder`, which must be new or empty.
pub fn recover(context: &Context, task: &Task, folder: &Path) -> Result<Recovered> {
    if task.state == State::Running {
        return Err(tasks::still_running(&task.name));
    }
    if fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some()) || folder.is_file() {
        return Err(
            Failure::usage(format!("`{}` is not empty", folder.display()))
                .hint("name a new folder"),
        );
    }
    if task.withheld.is_empty() {
        return Ok(Recovered::default());
    }
    let store = match context.claim(task)? {
        Claim::Claimed(store) => store,
        Claim::Busy => return Err(tasks::still_running(&task.name)),
        Claim::Missing => {
            return Err(Failure::refused(format!(
                "the sandbox of `{}` is gone",
                task.name
            )));
        }
    };
    fs::create_dir_all(folder).at(folder)?;
    let session = launch::inspect(context, &store)?;
    let wanted = task
        .withheld
        .iter()
        .filter_map(Withheld::repo_path)
        .collect();
    let recovered = copy_out(&session, &wanted, folder);
    session.close();
    recovered
}

/// Copies the `wanted` files, and all that is in the `wanted` folders, out of the sandbox.
fn copy_out(session: &Session, wanted: &HashSet<RepoPath>, folder: &Path) -> Result<Recovered> {
    let parent_folders: HashSet<_> = wanted.iter().flat_map(RepoPath::ancestors).collect();
    let mut recovered = Recovered::default();
    let mut files = Vec::new();
    let mut total = 0;
    let mut waiting = vec![(RepoPath::root(), false)];
    while let Some((parent, is_parent_wanted)) = waiting.pop() {
        let listing = match session.list(std::slice::from_ref(&parent)) {
            Ok(listing) => listing,
            Err(error) => {
                let note = format!("{parent}/ cannot be listed: {error}");
                recovered.notes.push(note);
                continue;
            }
        };
        for entry in listing.into_iter().flatten() {
            let path = parent.join(&entry.name)?;
            let is_wanted = is_parent_wanted || wanted.contains(&path);
            match entry.found {
                ListedKind::Folder if is_wanted || parent_folders.contains(&path) => {
                    waiting.push((path, is_wanted))
                }
                ListedKind::File { size, .. }
                    if is_wanted && size <= MAX_FILE_BYTES.min(MAX_TOTAL_BYTES - total) =>
                {
                    total += size;
                    files.push((path, size));
                }
                ListedKind::File { .. } if is_wanted => {
                    recovered.notes.push(format!(
                        "{path} is over the limit of 1 GiB a file or 16 GiB in all"
                    ));
                }
                ListedKind::Link { target } if is_wanted => recovered
                    .write(folder, &path, LINK_ENDING, &target)
                    .at(&folder.join(path.as_path()))?,
                ListedKind::Special if is_wanted => recovered
                    .notes
                    .push(format!("{path} is a special file, with no content")),
                _ => {}
            }
        }
    }
    let mut batch_bytes = 0;
    let ends_batch = |(_, size): &(RepoPath, u64)| {
        batch_bytes += size;
        let is_full = batch_bytes > BATCH_BYTES;
        if is_full {
            batch_bytes = 0;
        }
        is_full
    };
    for batch in files.split_inclusive(ends_batch) {
        for ((path, _), content) in batch.iter().zip(session.read(batch)?) {
            recovered
                .write(folder, path, ENDING, &content)
                .at(&folder.join(path.as_path()))?;
        }
    }
    Ok(recovered)
}

impl Recovered {
    /// Writes one file below `folder`, with `ending` added to its name.
    fn write(
        &mut self,
        folder: &Path,
        path: &RepoPath,
        ending: &str,
        content: &[u8],
    ) -> io::Result<()> {
        let mut destination = folder.to_owned();
        for name in path.parent().components() {
            let ending = if is_git_dir(name) { ENDING } else { "" };
            destination.push(OsStr::from_bytes(&[name, ending.as_bytes()].concat()));
        }
        let name = [path.name(), ending.as_bytes()].concat();
        let create = |destination: &Path| {
            OpenOptions::new()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(destination)
        };
        self.files += 1;
        let created = fs::create_dir_all(&destination)
            .and_then(|()| create(&destination.join(OsStr::from_bytes(&name))));
        // This file system may find the name too long, or treat it as the same as another name.
        let mut file = created.or_else(|_| {
            let name = format!("{}{ending}-renamed", self.files);
            self.notes.push(format!("{path} was saved as {name}"));
            create(&folder.join(name))
        })?;
        file.write_all(content)
    }
}
