//! A task's record of the files that its agent edited or moved when their cached copy was damaged.
//!
//! Each is withheld for as long as it shows the damage, so a follow-up that writes it anew lifts that.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::is_executable;
use crate::domain::change::{Change, Entry};
use crate::domain::path::RepoPath;
use crate::sandbox::store::TaskStore;
use crate::trusted::gate::limits::MAX_FILE_BYTES;

const FILE: &str = "garbled.v1.json";
/// How many lines of each kind are enough to know the damage by.
const MAX_LINES: usize = 256;

#[derive(Default, Serialize, Deserialize)]
pub struct GarbledFiles(Vec<Garbled>);

#[derive(Serialize, Deserialize)]
struct Garbled {
    path: RepoPath,
    /// The damaged file, if the agent moved or copied it to `path`.
    source: Option<RepoPath>,
    damage: Damage,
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

    /// Notes the files among `all` that come from `copy`, the damaged copy beneath `change`.
    pub fn note(&mut self, change: &Change, copy: Option<&Path>, all: &[Change]) {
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
        let mut add = |path: &RepoPath, source: Option<&RepoPath>| {
            self.0.push(Garbled {
                path: path.clone(),
                source: source.cloned(),
                damage: damage.clone(),
            });
        };
        if change.new.is_some() {
            add(&change.path, None);
        }
        let Some(content) = content else {
            return;
        };
        let lines = lines_of(&content);
        for other in all.iter().filter(|other| other.path != change.path) {
            if let Some(Entry::File { content: new, .. }) = &other.new
                && other.old.is_none()
                && (*new == content || has_most_of(&lines_of(new), &lines))
            {
                add(&other.path, Some(&change.path));
            }
        }
    }

    /// Forgets the files that no longer show their damage, and returns whether there were any.
    pub fn forget_mended(&mut self, changes: &[Change]) -> bool {
        let before = self.0.len();
        self.0.retain(|file| {
            let change = changes.iter().find(|change| change.path == file.path);
            let new = change.and_then(|change| change.new.as_ref());
            new.is_some_and(|new| file.damage.shows_in(new))
        });
        self.0.len() < before
    }

    /// Whether the change writes a garbled file, or is the deletion that goes with moving one.
    pub fn covers(&self, change: &Change) -> bool {
        self.0.iter().any(|file| match change.new {
            Some(_) => file.path == change.path,
            None => file.source.as_ref() == Some(&change.path),
        })
    }
}

impl Damage {
    /// In doubt, it does.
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
        *self == Self::default()
            || self.wrong_mode == Some(*executable)
            || self.foreign_lines.iter().any(|line| lines.contains(line))
            || !self.lost_lines.is_empty() && !has_most_of(&lines, &lost)
    }
}

fn read_file(place: &Path) -> Option<Vec<u8>> {
    place
        .symlink_metadata()
        .ok()
        .filter(fs::Metadata::is_file)?;
    let mut content = Vec::new();
    let file = File::open(place).ok()?;
    file.take(MAX_FILE_BYTES).read_to_end(&mut content).ok()?;
    Some(content)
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
