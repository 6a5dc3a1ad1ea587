//! A task's record of *garbled* files: those that its agent edited or moved while their cached copy
//! was damaged.
//!
//! Each is withheld for as long as it shows the damage, so a follow-up that rewrites it frees it.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use ftl_core::domain::change::{Change, Entry};
use ftl_core::domain::path::RepoPath;
use ftl_core::trusted::gate::limits::MAX_FILE_BYTES;
use ftl_sandbox::store::TaskStore;

use super::is_executable;

const FILE: &str = "garbled.v1.json";
/// How many lines of each kind are recorded, which is enough to recognise the damage.
const MAX_LINES: usize = 256;

/// All of one task's garbled files.
#[derive(Default, Serialize, Deserialize)]
pub struct GarbledFiles(Vec<Garbled>);

#[derive(Serialize, Deserialize)]
struct Garbled {
    path: RepoPath,
    /// The damaged file, if the agent moved or copied it to `path`.
    source: Option<RepoPath>,
    damage: Damage,
    /// Checksums of some of its lines when it was last seen, by which a copy is recognised. None if
    /// there was no such file.
    sample: Option<HashSet<u32>>,
}

/// How a cached copy differed from the true file. Lines are kept as checksums.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Damage {
    lost_lines: BTreeSet<u32>,
    foreign_lines: BTreeSet<u32>,
    /// The copy's executable bit, if it was wrong.
    wrong_mode: Option<bool>,
}

impl GarbledFiles {
    pub fn read(store: &TaskStore) -> Self {
        let json = fs::read(store.path(FILE)).unwrap_or_default();
        serde_json::from_slice(&json).unwrap_or_default()
    }

    pub fn write(&self, store: &TaskStore) -> io::Result<()> {
        store.write(FILE, &serde_json::to_vec(self)?)
    }

    /// Records that `copy`, the cached copy beneath `change`, is damaged. It is None if it is
    /// missing.
    pub fn note(&mut self, change: &Change, copy: Option<&Path>) {
        let content = copy.and_then(read_file);
        let mut damage = Damage::default();
        if let Some(Entry::File {
            content: true_content,
            executable,
        }) = &change.old
        {
            let true_lines = lines_of(true_content);
            let lines = lines_of(content.as_deref().unwrap_or_default());
            damage = Damage {
                lost_lines: true_lines
                    .difference(&lines)
                    .copied()
                    .take(MAX_LINES)
                    .collect(),
                foreign_lines: lines
                    .difference(&true_lines)
                    .copied()
                    .take(MAX_LINES)
                    .collect(),
                wrong_mode: copy.map(is_executable).filter(|found| found != executable),
            };
        }
        self.0.push(Garbled {
            path: change.path.clone(),
            source: None,
            damage,
            sample: content.as_deref().map(sample_of),
        });
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Follows the damage into the files that it was moved or copied to, and forgets the files
    /// that no longer show it.
    pub fn update(&mut self, changes: &[Change]) {
        let earlier = std::mem::take(&mut self.0);
        for change in changes {
            let Some(new) = &change.new else {
                continue;
            };
            let start = self.0.len();
            let own = earlier.iter().filter(|file| file.path == change.path);
            let copied = earlier
                .iter()
                .filter(|file| file.was_copied_by(change, changes));
            for file in own.chain(copied).filter(|file| file.damage.shows_in(new)) {
                if self.0[start..]
                    .iter()
                    .any(|known| known.damage == file.damage)
                {
                    continue;
                }
                let source = file.source.as_ref().unwrap_or(&file.path);
                self.0.push(Garbled {
                    path: change.path.clone(),
                    source: Some(source.clone()).filter(|source| *source != change.path),
                    damage: file.damage.clone(),
                    sample: content_of(&change.new).map(sample_of),
                });
            }
        }
    }

    /// Whether the change writes a garbled file, or is the deletion that goes with moving one.
    pub fn covers(&self, change: &Change) -> bool {
        self.0.iter().any(|file| match change.new {
            Some(_) => file.path == change.path,
            None => file.source.as_ref() == Some(&change.path),
        })
    }
}

impl Garbled {
    /// Whether `change` copies or moves this file. It must give a file most of this one's lines,
    /// and more of them than it had. Unless this file is gone, they must also be most of the new
    /// file.
    fn was_copied_by(&self, change: &Change, all: &[Change]) -> bool {
        let Some((sample, new)) = self.sample.as_ref().zip(content_of(&change.new)) else {
            return false;
        };
        let has_gone = || match all.iter().find(|other| other.path == self.path) {
            Some(own) => own.new.is_none(),
            // With no change at this path, a new file has been removed, or an old one put back as
            // it was.
            None => self.source.is_some(),
        };
        if sample.is_empty() {
            return new.is_empty() && has_gone();
        }
        let shared = |content| sample.intersection(&lines_of(content)).count();
        let count = shared(new);
        2 * count > sample.len()
            && count > content_of(&change.old).map_or(0, shared)
            && (2 * count > sample_of(new).len() || has_gone())
    }
}

impl Damage {
    /// Whether `entry` still has this damage. Returns true if that cannot be told.
    fn shows_in(&self, entry: &Entry) -> bool {
        let Entry::File {
            content,
            executable,
        } = entry
        else {
            return true;
        };
        let lines = lines_of(content);
        let lost = self.lost_lines.iter().copied().collect();
        let is_unknown = *self == Self::default();
        let has_wrong_mode = self.wrong_mode == Some(*executable);
        let has_foreign_line = self.foreign_lines.iter().any(|line| lines.contains(line));
        let lacks_lost_lines = !self.lost_lines.is_empty() && !has_most_of(&lines, &lost);
        is_unknown || has_wrong_mode || has_foreign_line || lacks_lost_lines
    }
}

fn read_file(file_path: &Path) -> Option<Vec<u8>> {
    file_path
        .symlink_metadata()
        .ok()
        .filter(fs::Metadata::is_file)?;
    let mut content = Vec::new();
    let file = File::open(file_path).ok()?;
    file.take(MAX_FILE_BYTES).read_to_end(&mut content).ok()?;
    Some(content)
}

fn content_of(entry: &Option<Entry>) -> Option<&[u8]> {
    match entry {
        Some(Entry::File { content, .. }) => Some(content),
        _ => None,
    }
}

fn sample_of(content: &[u8]) -> HashSet<u32> {
    lines_of(content).into_iter().take(MAX_LINES).collect()
}

fn lines_of(content: &[u8]) -> HashSet<u32> {
    let checksum = |line| {
        let mut checksum = flate2::Crc::new();
        checksum.update(line);
        checksum.sum()
    };
    content.lines().map(checksum).collect()
}

/// Whether `lines` has more than half of `wanted`.
fn has_most_of(lines: &HashSet<u32>, wanted: &HashSet<u32>) -> bool {
    2 * wanted.intersection(lines).count() > wanted.len()
}
