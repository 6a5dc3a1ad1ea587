//! Reads a patch file, as `git diff` and `git format-patch` write them, entirely in memory.
//!
//! `header` parses each file's header, `prefixes` finds its path, and `hunks` applies its changes.

mod binary;
mod header;
mod hunks;
mod prefixes;

use std::collections::BTreeMap;

use bstr::ByteSlice;
use bytes::Bytes;
use git2::{Delta, FileMode};

use ftl_core::domain::change::{Change, Entry};
use ftl_core::domain::path::{PathError, RepoPath};

use self::header::{FilePaths, Header};
use self::prefixes::PrefixedNames;

const DIFF_LINE: &[u8] = b"diff --git ";
/// How many of a patch's first files are tried for the prefixes that it was made with.
const MAX_PREFIX_SAMPLES: usize = 64;

/// Why a patch file cannot be used. In each message, "it" is the patch file.
#[derive(Debug, thiserror::Error)]
pub enum PatchError {
    #[error("it has no changes, or has one without a `diff --git` line")]
    NotGit,
    #[error("its line endings were changed to CRLF")]
    Crlf,
    #[error("it has a base64, quoted-printable or multipart mail, which FTL does not decode")]
    Encoded,
    #[error("it is damaged: {0}")]
    Damaged(String),
    #[error("its change to `{0}` does not apply to this version of the file")]
    DoesNotApply(RepoPath),
    #[error("it changes the binary file `{0}` but does not include the content")]
    NoContent(RepoPath),
    #[error("it is unclear where the prefixes end and the path starts in `{old}` and `{new}`")]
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
    /// Returns the file, link or gitlink at `path`, if there is one.
    fn at(&self, path: &RepoPath) -> std::io::Result<Option<Entry>>;

    /// Returns the blob that an `index` line names by the start of its id, if it is available.
    fn blob(&self, id: &str) -> Option<Bytes>;

    /// Whether `path` is a folder. This only helps to tell unusual prefixes from paths, so it may
    /// return false when in doubt.
    fn has_folder(&self, _path: &RepoPath) -> bool {
        false
    }
}

/// Bounds on the work that one patch file can cause.
pub struct PatchLimits {
    /// How many files the patch may change, counted over all of its commits.
    pub files: usize,
    /// How many bytes the patch may read and produce in total.
    pub bytes: u64,
}

/// The changes and the other text of a patch file.
pub struct ParsedPatch {
    /// The changes of each commit in the series. A change's `old` side is what the patch was made
    /// against, which need not be what the project has.
    pub commit_changes: Vec<Vec<Change>>,
    /// The same changes at the other paths where `git apply` would put them. Git always takes the
    /// first folder for the prefix, so this is empty for the usual `a/` and `b/`.
    pub misread_by_git: Vec<Change>,
    /// All that is not a diff, such as commit messages.
    pub prose: Vec<u8>,
}

/// Parses a patch file, and applies it in memory to the files in `originals`.
pub fn parse(text: &[u8], originals: &dyn Originals, limits: &PatchLimits) -> Result<ParsedPatch> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    if split_before(text, |line| !matches!(line, [b' ' | b'\t', ..])).any(declares_encoding) {
        return Err(PatchError::Encoded);
    }
    // No line of a hunk can start with either of these.
    let is_start = |line: &[u8]| line.starts_with(DIFF_LINE) || is_envelope(line);
    let mut parser = PatchParser {
        originals,
        limits,
        bytes_used: 0,
        files: 0,
        comparisons: 0,
        earlier_commits: BTreeMap::new(),
        current_commit: BTreeMap::new(),
        prefixes: known_prefixes(split_before(text, is_start), originals),
        misread_by_git: BTreeMap::new(),
    };
    let mut steps = Vec::new();
    let mut prose = Vec::new();
    for section in split_before(text, is_start) {
        if section.starts_with(DIFF_LINE) {
            parser.read_file(section)?;
        } else if section.lines().any(|line| line.starts_with(b"@@ -")) {
            // `git apply` would take this hunk, so it must not pass unseen.
            return Err(PatchError::NotGit);
        } else {
            steps.push(parser.end_commit());
            prose.extend(section);
        }
    }
    steps.push(parser.end_commit());
    steps.retain(|changes| !changes.is_empty());
    if parser.files == 0 && !text.trim().is_empty() {
        return Err(PatchError::NotGit);
    }
    Ok(ParsedPatch {
        commit_changes: steps,
        misread_by_git: parser.misread_by_git.into_values().collect(),
        prose,
    })
}

/// Returns the prefixes of the first file that has unusual ones and that exists in the project.
fn known_prefixes<'a>(
    sections: impl Iterator<Item = &'a [u8]>,
    originals: &dyn Originals,
) -> Option<[Vec<u8>; 2]> {
    let files = sections.filter(|section| section.starts_with(DIFF_LINE));
    files.take(MAX_PREFIX_SAMPLES).find_map(|section| {
        let (header, _) = split_section(section).ok()?;
        match header.paths {
            FilePaths::InPlace(names)
                if header.status != Delta::Added && !names.have_usual_prefixes() =>
            {
                Some(names.confirmed(originals, header.blob).ok()??.prefixes)
            }
            _ => None,
        }
    })
}

/// Splits one file's part of a patch into its parsed header and its hunks.
fn split_section(section: &[u8]) -> Result<(Header<'_>, &[u8])> {
    let is_body = |line: &[u8]| line.starts_with(b"@@ -") || line.starts_with(binary::BINARY_LINE);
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

/// Whether this is the line with which `git format-patch` starts each commit of a series.
fn is_envelope(line: &[u8]) -> bool {
    line.starts_with(b"From ") && line.trim_end().ends_with(b" Mon Sep 17 00:00:00 2001")
}

/// Splits `text` into sections, with a new one at each line for which `is_start` is true.
fn split_before(text: &[u8], is_start: impl Fn(&[u8]) -> bool) -> impl Iterator<Item = &[u8]> {
    let mut rest = text;
    std::iter::from_fn(move || {
        let mut lines = rest.lines_with_terminator();
        let first = lines.next()?.len();
        let more = lines.take_while(|line| !is_start(line)).map(<[u8]>::len);
        let (section, remainder) = rest.split_at(first + more.sum::<usize>());
        rest = remainder;
        Some(section)
    })
}

/// The state that is kept while the files of a patch are read in order.
struct PatchParser<'a> {
    originals: &'a dyn Originals,
    limits: &'a PatchLimits,
    bytes_used: u64,
    files: usize,
    comparisons: usize,
    /// The files as the earlier commits of the series left them. None means deleted.
    earlier_commits: BTreeMap<RepoPath, Option<Entry>>,
    /// The changes that the commit being read has made so far.
    current_commit: BTreeMap<RepoPath, Change>,
    /// The patch's unusual prefixes, if one of its files has shown what they are.
    prefixes: Option<[Vec<u8>; 2]>,
    misread_by_git: BTreeMap<RepoPath, Change>,
}

impl PatchParser<'_> {
    /// Finishes the commit being read, and returns its changes.
    fn end_commit(&mut self) -> Vec<Change> {
        let changes: Vec<_> = std::mem::take(&mut self.current_commit)
            .into_values()
            .collect();
        self.earlier_commits.extend(
            changes
                .iter()
                .map(|change| (change.path.clone(), change.new.clone())),
        );
        changes
    }

    /// Counts `bytes` towards the limit, and fails once that is passed.
    fn use_bytes(&mut self, bytes: u64) -> Result<()> {
        self.bytes_used = self.bytes_used.saturating_add(bytes);
        if self.bytes_used > self.limits.bytes {
            return Err(PatchError::Limit(format!(
                "{} MiB",
                self.limits.bytes >> 20
            )));
        }
        Ok(())
    }

    /// Returns what was at `path` before the commit being read.
    fn before_commit(&self, path: &RepoPath) -> Result<Option<Entry>> {
        match self.earlier_commits.get(path) {
            Some(entry) => Ok(entry.clone()),
            None => Ok(self.originals.at(path)?),
        }
    }

    /// Records a change. If this commit has changed `path` already, the first old side is kept.
    fn record(&mut self, path: RepoPath, old: Option<Entry>, new: Option<Entry>) {
        let first = Change {
            path: path.clone(),
            old,
            new: None,
        };
        self.current_commit.entry(path).or_insert(first).new = new;
    }

    /// Works out the path of a file from its prefixed names.
    fn path_of(&self, names: &PrefixedNames, header: &Header) -> Result<RepoPath> {
        if header.status != Delta::Added
            && !names.have_usual_prefixes()
            && let Some(split) = names.confirmed(self.originals, header.blob)?
        {
            return Ok(split.path);
        }
        names.guess(self.originals, self.prefixes.as_ref())
    }

    /// Whether `git apply` would find a file at `path` by this point in the patch.
    fn is_there_for_git(&self, path: &RepoPath) -> Result<bool> {
        Ok(self.misread_by_git.contains_key(path) || self.before_commit(path)?.is_some())
    }

    /// Applies one file's section of the patch, and records the change.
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
        let (from, to) = match &header.paths {
            FilePaths::Moved { from, to } => (from.clone(), to.clone()),
            FilePaths::InPlace(names) => {
                let path = self.path_of(names, &header)?;
                (path.clone(), path)
            }
        };
        if header.lacks_content {
            return Err(PatchError::NoContent(to));
        }

        let present = match (status, self.current_commit.get(&from)) {
            (Delta::Added, _) => None,
            (Delta::Renamed | Delta::Copied, _) | (_, None) => self.before_commit(&from)?,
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
            .chain(present.as_ref().map(content_of))
            .collect();
        candidates.extend((status == Delta::Added).then(Bytes::new));
        let mut fitted = None;
        for old in candidates {
            self.use_bytes(old.len() as u64)?;
            let new = self.apply(body, &old)?;
            let is_whole =
                |new: &Bytes| status != Delta::Deleted || body.is_empty() || new.is_empty();
            if let Some(new) = new.filter(is_whole) {
                fitted = Some((old, new));
                break;
            }
        }
        let (old, new) = fitted.ok_or_else(|| PatchError::DoesNotApply(from.clone()))?;

        let old = (status != Delta::Added).then(|| make_entry(old, old_mode, present.as_ref()));
        let new = (status != Delta::Deleted).then(|| make_entry(new, new_mode, old.as_ref()));
        if let FilePaths::InPlace(names) = &header.paths {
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
            let now = self
                .current_commit
                .get(&from)
                .and_then(|change| change.new.clone());
            self.current_commit.remove(&from);
            self.record(from, old, now);
        }
        self.record(to, None, new);
        Ok(())
    }
}

fn without_newline(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\n").unwrap_or(line)
}

/// Returns an entry's content as a patch writes it.
fn content_of(entry: &Entry) -> Bytes {
    match entry {
        Entry::File { content, .. } | Entry::Link { target: content } => content.clone(),
        Entry::Gitlink { commit } => format!("Subproject commit {commit}\n").into(),
        Entry::Special | Entry::Unread(_) => Bytes::new(),
    }
}

/// Makes an entry with `content` and `mode`. If the patch states no mode, the entry is of the same
/// kind as `like`.
fn make_entry(content: Bytes, mode: FileMode, like: Option<&Entry>) -> Entry {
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
