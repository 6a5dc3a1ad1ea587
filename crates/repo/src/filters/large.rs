//! Converts files that may not fit in memory, as gix does for those that do.
//!
//! Line endings are converted in pieces, and a filter program reads and writes temporary files.
//! Only `ident` and `working-tree-encoding` still need the whole file in memory.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use bstr::ByteSlice;
use bytes::Bytes;
use gix::ObjectId;
use gix::filter::plumbing::driver::{self, Operation, Process};
use gix::filter::plumbing::eol::Stats;
use gix::filter::plumbing::pipeline::CrlfRoundTripCheck;
use gix::filter::plumbing::{Driver, Pipeline};

use ftl_core::domain::change::Entry;
use ftl_core::domain::path::RepoPath;

use super::{Filters, without_delay};
use crate::blobs::{Blob, scratch_file};
use crate::tree::{Kind, Slot};
use crate::{RepoError, Result};

const PIECE_BYTES: u64 = 1 << 20;

/// Which files get their line endings converted.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LineEndingScope {
    None,
    /// Those that look like text, as with `text=auto` or `core.autocrlf`.
    Text,
    All,
}

/// What the attributes and settings ask for at one path.
struct Conversion {
    driver: Option<Driver>,
    to_crlf: LineEndingScope,
    to_lf: LineEndingScope,
    needs_whole_file: bool,
}

impl Filters<'_> {
    /// Opens what a checkout shows for a large blob that has no masks.
    pub fn open_large(&mut self, path: &RepoPath, id: ObjectId) -> Result<Blob> {
        let repo = self.repo;
        let conversion = self.conversion(path)?;
        if conversion.needs_whole_file {
            let stored = repo.read_blob(id)?;
            let file = self.scratch(path)?;
            let mut shown = self.open_shown(path, &stored)?;
            return fill(file, |file| io::copy(&mut shown, file).map(drop))
                .map_err(RepoError::file(path));
        }
        let converts = match conversion.to_crlf {
            LineEndingScope::Text => {
                let stats = stats_of(repo.open_blob(id)?).map_err(RepoError::file(path))?;
                !stats.is_binary() && stats.crlf == 0
            }
            LineEndingScope::All => true,
            LineEndingScope::None => false,
        };
        let mut content = repo.open_blob(id)?;
        if converts {
            content = with_line_ending(content, b"\r\n", self.scratch(path)?)
                .map_err(RepoError::file(path))?;
        }
        match &conversion.driver {
            Some(driver) => {
                let input = copy_to(content, self.scratch(path)?).map_err(RepoError::file(path))?;
                let output = self.run(driver, Operation::Smudge, path, input)?;
                from_start(output).map_err(RepoError::file(path))
            }
            None => Ok(content),
        }
    }

    /// Does what `load` does for a large file, with the content in memory only once.
    pub(super) fn load_large(&mut self, path: &RepoPath, slot: Slot) -> Result<Entry> {
        let mut shown = self.open_large(path, slot.id)?;
        let mut content = Vec::with_capacity(shown.size as usize);
        shown
            .read_to_end(&mut content)
            .map_err(RepoError::file(path))?;
        Ok(Entry::File {
            content: Bytes::from(content),
            executable: slot.kind == Kind::BlobExecutable,
        })
    }

    /// Stores a large file as `git add` would.
    pub fn store_large(&mut self, path: &RepoPath, mut file: File) -> Result<ObjectId> {
        let repo = self.repo;
        let conversion = self.conversion(path)?;
        if conversion.needs_whole_file {
            let mut content = Vec::new();
            file.read_to_end(&mut content)
                .map_err(RepoError::file(path))?;
            return repo.write_blob(&self.clean(path, &content)?);
        }
        if let Some(driver) = &conversion.driver {
            file = self.run(driver, Operation::Clean, path, file)?;
        }
        let open = || file.try_clone().and_then(from_start);
        let converts = match conversion.to_lf {
            LineEndingScope::None => false,
            LineEndingScope::Text => {
                let stats = open().and_then(stats_of).map_err(RepoError::file(path))?;
                stats.crlf > 0 && !stats.is_binary() && !self.is_stored_with_crlf(path)?
            }
            LineEndingScope::All => {
                let stats = open().and_then(stats_of).map_err(RepoError::file(path))?;
                stats.crlf > 0
            }
        };
        let mut content = open().map_err(RepoError::file(path))?;
        if converts {
            content = with_line_ending(content, b"\n", self.scratch(path)?)
                .map_err(RepoError::file(path))?;
        }
        repo.write_blob_from(content.size, content)
    }

    /// Whether the file was committed with CRLF. Git does not normalise such a file unless an
    /// attribute says that it is text.
    fn is_stored_with_crlf(&self, path: &RepoPath) -> Result<bool> {
        let Some(entry) = self.index.entry_by_path(path.as_bstr()) else {
            return Ok(false);
        };
        let stats = stats_of(self.repo.open_blob(entry.id)?).map_err(RepoError::file(path))?;
        Ok(!stats.is_binary() && stats.crlf > 0)
    }

    /// Finds out which conversions apply to `path`. gix does not say, so this tries samples on a
    /// pipeline that runs no filter program.
    fn conversion(&self, path: &RepoPath) -> Result<Conversion> {
        let objects = &self.repo.objects;
        let mut stack = objects.attributes_only(&self.index, self.source)?;
        let mut filter = stack.selected_attribute_matches(["filter"]);
        let attributes = stack.at_entry(path.as_bstr(), None)?;
        attributes.matching_attributes(&mut filter);

        let mut options = gix::filter::Pipeline::options(objects)?;
        options.crlf_roundtrip_check = CrlfRoundTripCheck::Skip;
        let driver = std::mem::take(&mut options.drivers)
            .into_iter()
            .find(|driver| {
                let mut matches = filter.iter_selected();
                matches.any(|found| found.assignment.state.as_bstr() == Some(driver.name.as_bstr()))
            });
        let mut pipeline = Pipeline::new(Default::default(), objects.object_hash(), options);
        let mut changes = |operation, sample: &str| {
            let sample = sample.as_bytes();
            let select = &mut |_: &bstr::BStr, found: &mut _| {
                attributes.matching_attributes(found);
            };
            match operation {
                Operation::Smudge => !pipeline
                    .convert_to_worktree(sample, path.as_bstr(), select, without_delay())
                    .is_ok_and(|shown| shown.as_bytes() == Some(sample)),
                Operation::Clean => !pipeline
                    .convert_to_git(sample, path.as_path(), select, &mut |_| Ok(None))
                    .is_ok_and(|stored| stored.as_bytes().is_none_or(|bytes| bytes == sample)),
            }
        };
        let mut converts = |operation, ending: &str| {
            if changes(operation, &format!("\0{ending}")) {
                LineEndingScope::All
            } else if changes(operation, ending) {
                LineEndingScope::Text
            } else {
                LineEndingScope::None
            }
        };
        Ok(Conversion {
            driver,
            to_crlf: converts(Operation::Smudge, "\n"),
            to_lf: converts(Operation::Clean, "\r\n"),
            // `ident` changes the `$Id$`, and every encoding changes the accented letter.
            needs_whole_file: changes(Operation::Smudge, "$Id$ \u{e9}")
                || changes(Operation::Clean, "\u{e9}"),
        })
    }

    /// Returns what the filter makes of `input`. As in git, one that is not required may fail, and
    /// then changes nothing.
    fn run(
        &self,
        filter: &Driver,
        operation: Operation,
        path: &RepoPath,
        mut input: File,
    ) -> Result<File> {
        let mut output = self.scratch(path)?;
        let mut programs = driver::State::new(self.repo.objects.command_context()?);
        input.rewind().map_err(RepoError::file(path))?;
        let launched = programs.maybe_launch_process(filter, operation, path.as_bstr());
        let has_output = match launched.map_err(RepoError::filter(path))? {
            None => false,
            // gix would read all of the input first.
            Some(Process::SingleFile { child, .. }) => {
                let status = pipe(&input, child, &mut output).map_err(RepoError::file(path))?;
                if !status.success() && filter.required {
                    return Err(RepoError::Filter {
                        path: path.clone(),
                        cause: format!("`{}` failed with {status}", filter.name),
                    });
                }
                status.success()
            }
            Some(Process::MultiFile { .. }) => {
                let context = driver::apply::Context {
                    rela_path: path.as_bstr(),
                    ref_name: None,
                    treeish: None,
                    blob: None,
                };
                let filtered = programs.apply(filter, &mut input, operation, context);
                let filtered = filtered.map_err(RepoError::filter(path))?;
                let copied = filtered.map(|mut filtered| io::copy(&mut filtered, &mut output));
                copied.transpose().map_err(RepoError::file(path))?.is_some()
            }
        };
        Ok(if has_output { output } else { input })
    }

    fn scratch(&self, path: &RepoPath) -> Result<File> {
        scratch_file(self.repo.objects.objects.store_ref().path()).map_err(RepoError::file(path))
    }
}

/// Feeds `input` to a filter's process, and copies what it prints to `output`.
fn pipe(
    mut input: &File,
    mut child: std::process::Child,
    output: &mut File,
) -> io::Result<std::process::ExitStatus> {
    let stdin = child.stdin.take();
    let stdout = child.stdout.take();
    let copied = std::thread::scope(|scope| {
        // A filter may stop reading early. Its exit status tells whether that is a failure.
        scope.spawn(move || stdin.map(|mut stdin| io::copy(&mut input, &mut stdin)));
        stdout.map_or(Ok(0), |mut stdout| io::copy(&mut stdout, output))
    });
    let status = child.wait();
    copied.and(status)
}

fn copy_to(mut content: Blob, mut file: File) -> io::Result<File> {
    io::copy(&mut content, &mut file).map(|_| file)
}

fn from_start(mut file: File) -> io::Result<Blob> {
    file.rewind()?;
    Ok(Blob::new(file.metadata()?.len(), file))
}

/// Reads back what `write` puts in `file`.
fn fill(
    file: File,
    write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> io::Result<Blob> {
    let mut writer = BufWriter::with_capacity(PIECE_BYTES as usize, file);
    write(&mut writer)?;
    from_start(writer.into_inner()?)
}

/// Calls `visit` for each piece of `content`. No piece ends between a CR and its LF.
fn for_each_piece(
    content: impl Read,
    mut visit: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut content = BufReader::new(content);
    let mut piece = Vec::new();
    while content.by_ref().take(PIECE_BYTES).read_to_end(&mut piece)? > 0 {
        if piece.ends_with(b"\r") && content.fill_buf()?.starts_with(b"\n") {
            content.consume(1);
            piece.push(b'\n');
        }
        visit(&piece)?;
        piece.clear();
    }
    Ok(())
}

/// Counts the line endings and unprintable bytes in `content`.
fn stats_of(content: Blob) -> io::Result<Stats> {
    let mut all = Stats::default();
    for_each_piece(content, |piece| {
        let stats = Stats::from_bytes(piece);
        all.null += stats.null;
        all.lone_cr += stats.lone_cr;
        all.lone_lf += stats.lone_lf;
        all.crlf += stats.crlf;
        all.printable += stats.printable;
        all.non_printable += stats.non_printable;
        Ok(())
    })?;
    Ok(all)
}

/// Puts `ending` in place of each LF and each CRLF. The result is kept in the file `scratch`.
fn with_line_ending(content: Blob, ending: &[u8], scratch: File) -> io::Result<Blob> {
    fill(scratch, |output| {
        for_each_piece(content, |piece| {
            for line in piece.lines_with_terminator() {
                let text = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n"));
                output.write_all(text.unwrap_or(line))?;
                output.write_all(text.map_or(&[], |_| ending))?;
            }
            Ok(())
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_ending_across_two_pieces_is_one_ending() {
        let start = "a".repeat(PIECE_BYTES as usize - 1);
        let text = format!("{start}\r\nb\nc\rd\r");
        for (ending, rest) in [("\n", "\nb\nc\rd\r"), ("\r\n", "\r\nb\r\nc\rd\r")] {
            let content = Blob::new(text.len() as u64, io::Cursor::new(text.clone()));
            let scratch = tempfile::tempfile().unwrap();
            let converted = with_line_ending(content, ending.as_bytes(), scratch).unwrap();
            let converted = io::read_to_string(converted).unwrap();
            assert_eq!(converted.strip_prefix(&start), Some(rest));
        }
    }
}
