//! Recovers withheld files from a task's layer, in a form that nothing runs.
//!
//! Tools know their files by name, so every name gets an ending. Nothing is executable, a link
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
use ftl_guest::protocol::Found;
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

#[derive(Default)]
pub struct Recovered {
    pub files: usize,
    /// What was left behind or renamed, and why.
    pub notes: Vec<String>,
}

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

fn copy_out(session: &Session, wanted: &HashSet<RepoPath>, folder: &Path) -> Result<Recovered> {
    let on_the_way: HashSet<_> = wanted.iter().flat_map(RepoPath::ancestors).collect();
    let mut recovered = Recovered::default();
    let mut files = Vec::new();
    let mut total = 0;
    let mut waiting = vec![(RepoPath::root(), false)];
    while let Some((parent, is_inside)) = waiting.pop() {
        let listing = session
            .list(std::slice::from_ref(&parent))
            .unwrap_or_else(|error| {
                recovered
                    .notes
                    .push(format!("{parent}/ cannot be listed: {error}"));
                Vec::new()
            });
        for entry in listing.into_iter().flatten() {
            let path = parent.join(&entry.name)?;
            let is_wanted = is_inside || wanted.contains(&path);
            match entry.found {
                Found::Folder if is_wanted || on_the_way.contains(&path) => {
                    waiting.push((path, is_wanted))
                }
                Found::File { size, .. }
                    if is_wanted && size <= MAX_FILE_BYTES.min(MAX_TOTAL_BYTES - total) =>
                {
                    total += size;
                    files.push((path, size));
                }
                Found::File { .. } if is_wanted => {
                    recovered.notes.push(format!(
                        "{path} is over the limit of 1 GiB a file or 16 GiB in all"
                    ));
                }
                Found::Link { target } if is_wanted => recovered
                    .write(folder, &path, LINK_ENDING, &target)
                    .at(&folder.join(path.as_path()))?,
                Found::Special if is_wanted => recovered
                    .notes
                    .push(format!("{path} is a special file, with no content")),
                _ => {}
            }
        }
    }
    let mut bytes = 0;
    let ends_batch = |(_, size): &(RepoPath, u64)| {
        bytes += size;
        bytes > BATCH_BYTES && std::mem::take(&mut bytes) > 0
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
    fn write(
        &mut self,
        folder: &Path,
        path: &RepoPath,
        ending: &str,
        content: &[u8],
    ) -> io::Result<()> {
        let mut place = folder.to_owned();
        for name in path.parent().components() {
            let ending = if is_git_dir(name) { ENDING } else { "" };
            place.push(OsStr::from_bytes(&[name, ending.as_bytes()].concat()));
        }
        let name = [path.name(), ending.as_bytes()].concat();
        let create = |place: &Path| {
            OpenOptions::new()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(place)
        };
        self.files += 1;
        let created =
            fs::create_dir_all(&place).and_then(|()| create(&place.join(OsStr::from_bytes(&name))));
        // This disk may find the name too long, or take it for another.
        let mut file = created.or_else(|_| {
            let name = format!("{}{ending}-renamed", self.files);
            self.notes.push(format!("{path} is in {name}"));
            create(&folder.join(name))
        })?;
        file.write_all(content)
    }
}
