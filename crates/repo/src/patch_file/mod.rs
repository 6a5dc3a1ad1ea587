//! Reads a patch file, as `git diff` and `git format-patch` write them, entirely in memory.
//!
//! git2 parses and applies each file's hunks, under a neutral name and mode: judging the real ones
//! is the gate's job.

mod binary;
mod header;
mod prefixes;

use std::collections::BTreeMap;

use bstr::ByteSlice;
use bytes::Bytes;
use git2::{Delta, Diff, FileMode};

use ftl_core::domain::change::{Change, Entry};
use ftl_core::domain::path::{PathError, RepoPath};

use self::header::{Header, Subject};
use self::prefixes::Names;

const MARK: &[u8] = b"diff --git ";
const NEUTRAL_HEADER: &[u8] = b"diff --git a/f b/f\nindex 1111111..2222222 100644\n";
const NEUTRAL_NAMES: &[u8] = b"--- a/f\n+++ b/f\n";
/// Bounds the search for a hunk that has moved, in compared lines.
const MAX_COMPARISONS: usize = 50_000_000;
/// How many of a patch's first files are tried for the prefixes that it was made with.
const MAX_PREFIX_SAMPLES: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum PatchError {
    #[error("it has a change with no `diff --git` line, or no change at all")]
    NotGit,
    #[error("its line endings were changed to CRLF")]
    Crlf,
    #[error("it has a base64, quoted-printable or multipart mail")]
    Encoded,
    #[error("it is damaged: {0}")]
    Damaged(String),
    #[error("its change to `{0}` does not fit that file as it is here")]
    Misfit(RepoPath),
    #[error("it names the binary file `{0}` without its content")]
    NoContent(RepoPath),
    #[error("its prefixes cannot be told from the path in `{old}` and `{new}`")]
    Prefixes { old: String, new: String },
    #[error("it is over the limit of {0}")]
    Limit(String),
    #[error(transparent)]
    Path(#[from] PathError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl From<git2::Error> for PatchError {
    fn from(error: git2::Error) -> Self {
        Self::Damaged(error.message().into())
    }
}

type Result<T> = std::result::Result<T, PatchError>;

/// The files that a patch is meant for.
pub trait Originals {
    fn at(&self, path: &RepoPath) -> std::io::Result<Option<Entry>>;

    /// The blob that an `index` line names by the start of its id, if it is at hand.
    fn blob(&self, id: &str) -> Option<Bytes>;

    /// Only helps to tell unusual prefixes from paths, so it may say no when in doubt.
    fn has_folder(&self, _path: &RepoPath) -> bool {
        false
    }
}

pub struct Limits {
    pub files: usize,
    /// For all that the patch reads and makes.
    pub bytes: u64,
}

pub struct Parsed {
    /// One list for each commit of a series. `old` is what the patch was made against, which need
    /// not be what is there now.
    pub steps: Vec<Vec<Change>>,
    /// The same changes at the other paths where `git apply` would put them. It always takes the
    /// first folder for the prefix, so this is empty for the usual ones.
    pub misread_by_git: Vec<Change>,
    /// All that is not a diff, such as commit messages.
    pub prose: Vec<u8>,
}

pub fn parse(text: &[u8], originals: &dyn Originals, limits: &Limits) -> Result<Parsed> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    if split_before(text, |line| !matches!(line, [b' ' | b'\t', ..])).any(declares_encoding) {
        return Err(PatchError::Encoded);
    }
    // No line of a hunk can start with either of these.
    let is_start = |line: &[u8]| line.starts_with(MARK) || is_envelope(line);
    let mut reader = Reader {
        originals,
        limits,
        spent: 0,
        files: 0,
        comparisons: 0,
        earlier: BTreeMap::new(),
        step: BTreeMap::new(),
        prefixes: known_prefixes(split_before(text, is_start), originals),
        misread_by_git: BTreeMap::new(),
    };
    let mut steps = Vec::new();
    let mut prose = Vec::new();
    for section in split_before(text, is_start) {
        if section.starts_with(MARK) {
            reader.read_file(section)?;
        } else if section.lines().any(|line| line.starts_with(b"@@ -")) {
            // `git apply` would take this hunk, so it must not pass unseen.
            return Err(PatchError::NotGit);
        } else {
            steps.push(reader.end_step());
            prose.extend(section);
        }
    }
    steps.push(reader.end_step());
    steps.retain(|step| !step.is_empty());
    if reader.files == 0 && !text.trim().is_empty() {
        return Err(PatchError::NotGit);
    }
    Ok(Parsed {
        steps,
        misread_by_git: reader.misread_by_git.into_values().collect(),
        prose,
    })
}

/// The prefixes of the first file that has unusual ones and that the project has.
fn known_prefixes<'a>(
    sections: impl Iterator<Item = &'a [u8]>,
    originals: &dyn Originals,
) -> Option<[Vec<u8>; 2]> {
    let files = sections.filter(|section| section.starts_with(MARK));
    files.take(MAX_PREFIX_SAMPLES).find_map(|section| {
        let (header, _) = split_section(section).ok()?;
        match header.subject {
            Subject::InPlace(names)
                if header.status != Delta::Added && !names.have_usual_prefixes() =>
            {
                Some(names.confirmed(originals, header.blob).ok()??.prefixes)
            }
            _ => None,
        }
    })
}

/// One file's header and its hunks.
fn split_section(section: &[u8]) -> Result<(Header<'_>, &[u8])> {
    let is_body = |line: &[u8]| line.starts_with(b"@@ -") || line.starts_with(binary::MARK);
    let header = split_before(section, is_body).next().unwrap_or_default();
    let body = &section[header.len()..];
    Ok((header::parse(header, !body.is_empty())?, body))
}

/// Whether a line, with its continuations, is a mail header that has `git am` decode what follows.
/// No line of a hunk starts like one.
fn declares_encoding(header: &[u8]) -> bool {
    let value = |name: &str| {
        let (start, rest) = header.split_at_checked(name.len())?;
        start
            .eq_ignore_ascii_case(name.as_bytes())
            .then(|| rest.trim().to_ascii_lowercase())
    };
    value("content-transfer-encoding:")
        .is_some_and(|value| !matches!(&value[..], b"7bit" | b"8bit" | b"binary"))
        || value("content-type:").is_some_and(|value| {
            ["multipart/", "boundary", "=?"]
                .iter()
                .any(|mark| value.contains_str(mark))
        })
}

/// The line that starts each commit of a series.
fn is_envelope(line: &[u8]) -> bool {
    line.starts_with(b"From ") && line.trim_end().ends_with(b" Mon Sep 17 00:00:00 2001")
}

fn split_before(text: &[u8], is_start: impl Fn(&[u8]) -> bool) -> impl Iterator<Item = &[u8]> {
    let mut rest = text;
    std::iter::from_fn(move || {
        let mut lines = rest.lines_with_terminator();
        let first = lines.next()?.len();
        let more = lines.take_while(|line| !is_start(line)).map(<[u8]>::len);
        let section;
        (section, rest) = rest.split_at(first + more.sum::<usize>());
        Some(section)
    })
}

struct Reader<'a> {
    originals: &'a dyn Originals,
    limits: &'a Limits,
    spent: u64,
    files: usize,
    comparisons: usize,
    /// What earlier commits of the series left.
    earlier: BTreeMap<RepoPath, Option<Entry>>,
    step: BTreeMap<RepoPath, Change>,
    prefixes: Option<[Vec<u8>; 2]>,
    misread_by_git: BTreeMap<RepoPath, Change>,
}

impl Reader<'_> {
    fn end_step(&mut self) -> Vec<Change> {
        let step: Vec<_> = std::mem::take(&mut self.step).into_values().collect();
        self.earlier
            .extend(step.iter().map(|c| (c.path.clone(), c.new.clone())));
        step
    }

    fn spend(&mut self, bytes: u64) -> Result<()> {
        self.spent = self.spent.saturating_add(bytes);
        if self.spent > self.limits.bytes {
            return Err(PatchError::Limit(format!(
                "{} MiB",
                self.limits.bytes >> 20
            )));
        }
        Ok(())
    }

    fn before_step(&self, path: &RepoPath) -> Result<Option<Entry>> {
        match self.earlier.get(path) {
            Some(entry) => Ok(entry.clone()),
            None => Ok(self.originals.at(path)?),
        }
    }

    fn record(&mut self, path: RepoPath, old: Option<Entry>, new: Option<Entry>) {
        let first = Change {
            path: path.clone(),
            old,
            new: None,
        };
        self.step.entry(path).or_insert(first).new = new;
    }

    fn path_of(&self, names: &Names, header: &Header) -> Result<RepoPath> {
        if header.status != Delta::Added
            && !names.have_usual_prefixes()
            && let Some(reading) = names.confirmed(self.originals, header.blob)?
        {
            return Ok(reading.path);
        }
        names.guess(self.originals, self.prefixes.as_ref())
    }

    fn is_there_for_git(&self, path: &RepoPath) -> Result<bool> {
        Ok(self.misread_by_git.contains_key(path) || self.before_step(path)?.is_some())
    }

    fn read_file(&mut self, section: &[u8]) -> Result<()> {
        self.files += 1;
        if self.files > self.limits.files {
            return Err(PatchError::Limit(format!("{} files", self.limits.files)));
        }
        let (header, body) = split_section(section)?;
        let Header {
            status,
            modes: [old_mode, new_mode],
            blob,
            ..
        } = header;
        let (from, to) = match &header.subject {
            Subject::Moved { from, to } => (from.clone(), to.clone()),
            Subject::InPlace(names) => {
                let path = self.path_of(names, &header)?;
                (path.clone(), path)
            }
        };
        if header.lacks_content {
            return Err(PatchError::NoContent(to));
        }

        let present = match (status, self.step.get(&from)) {
            (Delta::Added, _) => None,
            (Delta::Renamed | Delta::Copied, _) | (_, None) => self.before_step(&from)?,
            (_, Some(change)) => change.new.clone(),
        };
        // A named blob is only ever a merge base, or a patch could copy out any blob by its id.
        let is_edit = matches!(status, Delta::Modified | Delta::Renamed)
            && !body.is_empty()
            && present.is_some();
        let named = blob.filter(|_| is_edit || status == Delta::Deleted);
        let named = named.and_then(|id| self.originals.blob(id));
        // The version that the patch names comes first: a hunk can also fit the wrong place.
        let mut candidates: Vec<_> = named
            .into_iter()
            .chain(present.as_ref().map(bytes))
            .collect();
        candidates.extend((status == Delta::Added).then(Bytes::new));
        let mut fitted = None;
        for old in candidates {
            self.spend(old.len() as u64)?;
            let new = self.apply(body, &old)?;
            let is_whole =
                |new: &Bytes| status != Delta::Deleted || body.is_empty() || new.is_empty();
            if let Some(new) = new.filter(is_whole) {
                fitted = Some((old, new));
                break;
            }
        }
        let (old, new) = fitted.ok_or_else(|| PatchError::Misfit(from.clone()))?;

        let old = (status != Delta::Added).then(|| entry(old, old_mode, present.as_ref()));
        let new = (status != Delta::Deleted).then(|| entry(new, new_mode, old.as_ref()));
        if let Subject::InPlace(names) = &header.subject {
            for path in names.for_git_apply().filter(|path| *path != to) {
                if status == Delta::Added || self.is_there_for_git(&path)? {
                    let change = Change {
                        path: path.clone(),
                        old: old.clone(),
                        new: None,
                    };
                    self.misread_by_git.entry(path).or_insert(change).new = new.clone();
                }
            }
        }
        if from == to {
            self.record(to, old, new);
            return Ok(());
        }
        // When two files trade names, the other half has already put something here.
        if status != Delta::Copied {
            let now = self.step.get(&from).and_then(|change| change.new.clone());
            self.step.remove(&from);
            self.record(from, old, now);
        }
        self.record(to, None, new);
        Ok(())
    }

    /// None if the change does not fit `old`.
    fn apply(&mut self, body: &[u8], old: &Bytes) -> Result<Option<Bytes>> {
        let mut patch = NEUTRAL_HEADER.to_vec();
        if body.is_empty() {
            return Ok(Some(old.clone()));
        } else if body.starts_with(binary::MARK) {
            let size = binary::unpacked_size(body, self.limits.bytes - self.spent);
            self.spend(size.ok_or_else(|| PatchError::Damaged("bad binary data".into()))?)?;
            if body.lines().any(|line| line.starts_with(b"@@ -")) {
                return Err(PatchError::NotGit);
            }
            patch.extend(body);
        } else {
            let Some(hunks) = self.relocate(body, old)? else {
                return Ok(None);
            };
            self.spend(body.len() as u64)?;
            patch.extend(NEUTRAL_NAMES.iter().chain(&hunks));
        }

        let store = git2::Odb::new()?;
        store.add_new_mempack_backend(1)?;
        let scratch = git2::Repository::from_odb(store)?;
        let mut tree = scratch.treebuilder(None)?;
        tree.insert("f", scratch.blob(old)?, FileMode::Blob.into())?;
        let tree = scratch.find_tree(tree.write()?)?;
        let index = match scratch.apply_to_tree(&tree, &Diff::from_buffer(&patch)?, None) {
            Err(error) if error.code() == git2::ErrorCode::ApplyFail => return Ok(None),
            other => other?,
        };
        let blob = index.get(0).map(|file| scratch.find_blob(file.id));
        Ok(blob
            .transpose()?
            .map(|blob| Bytes::copy_from_slice(blob.content())))
    }

    /// git2 applies a hunk only at the line that it states. This restates each at the nearest
    /// place where it fits, as `git apply` would.
    fn relocate(&mut self, body: &[u8], old: &[u8]) -> Result<Option<Vec<u8>>> {
        let diff = Diff::from_buffer(&[NEUTRAL_HEADER, NEUTRAL_NAMES, body].concat())?;
        let patch = git2::Patch::from_diff(&diff, 0)?.ok_or(PatchError::NotGit)?;
        let lines: Vec<_> = old.lines_with_terminator().map(without_newline).collect();
        let mut restated = Vec::new();
        let mut free = 0;
        let mut written = 0;
        for (number, text) in split_before(body, |line| line.starts_with(b"@@ -")).enumerate() {
            let (hunk, length) = patch.hunk(number)?;
            let mut expected = Vec::new();
            for index in 0..length {
                let line = patch.line_in_hunk(number, index)?;
                if matches!(line.origin(), ' ' | '-') {
                    expected.push(without_newline(line.content()));
                }
            }
            let stated = (hunk.old_start() as usize).saturating_sub((!expected.is_empty()).into());
            let stated = stated.min(lines.len());
            let mut places = (0..=lines.len())
                .flat_map(|distance| [Some(stated + distance), stated.checked_sub(distance)])
                .flatten();
            let fits = |&start: &usize| {
                let here = lines.get(start..).unwrap_or_default().iter().zip(&expected);
                let same = here.take_while(|(one, other)| one == other).count();
                self.comparisons += same + 1;
                let is_free = (free..=lines.len()).contains(&start);
                self.comparisons > MAX_COMPARISONS || is_free && same == expected.len()
            };
            let Some(start) = places
                .find(fits)
                .filter(|_| self.comparisons <= MAX_COMPARISONS)
            else {
                return Ok(None);
            };
            written += start - free;
            let old_lines = hunk.old_lines();
            let new_lines = hunk.new_lines();
            let place = format!(
                "@@ -{},{old_lines} +{},{new_lines} @@\n",
                start + 1,
                written + 1
            );
            restated.extend(place.bytes());
            restated.extend(text.lines_with_terminator().skip(1).flatten());
            free = start + expected.len();
            written += new_lines as usize;
        }
        Ok(Some(restated))
    }
}

fn without_newline(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\n").unwrap_or(line)
}

/// An entry as a patch spells it.
fn bytes(entry: &Entry) -> Bytes {
    match entry {
        Entry::File { content, .. } | Entry::Link { target: content } => content.clone(),
        Entry::Gitlink { commit } => format!("Subproject commit {commit}\n").into(),
        Entry::Special | Entry::Unread(_) => Bytes::new(),
    }
}

/// Where the patch states no mode, the entry is of the same kind as `like`.
fn entry(content: Bytes, mode: FileMode, like: Option<&Entry>) -> Entry {
    let is_unstated = mode == FileMode::Unreadable;
    match (mode, like.filter(|_| is_unstated)) {
        (FileMode::Link, _) | (_, Some(Entry::Link { .. })) => Entry::Link { target: content },
        (FileMode::Commit, _) | (_, Some(Entry::Gitlink { .. })) => {
            let commit = content.fields().last().unwrap_or_default();
            let commit = commit.to_str_lossy().into();
            Entry::Gitlink { commit }
        }
        (_, Some(&Entry::File { executable, .. })) => Entry::File {
            content,
            executable,
        },
        _ => Entry::File {
            content,
            executable: mode == FileMode::BlobExecutable,
        },
    }
}
