//! The audit log, `$FTL_HOME/logs.jsonl`. It is append-only, with one JSON object on each line.
//!
//! A full file is rotated: it becomes `logs.1.jsonl`, the previous `logs.1.jsonl` becomes
//! `logs.2.jsonl`, and so on. The oldest file is dropped.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use ftl_core::domain::folder::create_private;
use ftl_core::domain::text;

const FORMAT_VERSION: u32 = 1;
const MAX_FILE_BYTES: u64 = 16 << 20;
const ROTATED_FILES: usize = 3;

/// The audit log at a given path, together with its rotated files.
#[derive(Clone)]
pub struct Log(PathBuf);

/// One line of the log. It keeps every field, so that nothing is lost from a line that an older or
/// newer FTL wrote.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct LogEntry(Map<String, Value>);

/// The most recent entries of the log, oldest first.
#[derive(Default)]
pub struct Tail {
    pub entries: VecDeque<LogEntry>,
    /// The number of lines read that were not valid entries.
    pub damaged: usize,
}

impl LogEntry {
    pub fn with(mut self, field: &str, value: impl Serialize) -> Self {
        let value = serde_json::to_value(value).unwrap_or_default();
        self.0.insert(field.into(), value);
        self
    }

    /// Adds all of `fields`, replacing any field of the same name.
    pub fn and(mut self, fields: Self) -> Self {
        self.0.extend(fields.0);
        self
    }

    /// Returns a field's text, or an empty string if the field is missing or is not text.
    pub fn text(&self, field: &str) -> &str {
        self.0
            .get(field)
            .and_then(Value::as_str)
            .unwrap_or_default()
    }

    /// Returns when the entry was written. Lines without a `version` field have no time zone, and
    /// are read as local time.
    pub fn time(&self) -> Option<Timestamp> {
        let written = self.text("timestamp");
        let local = || {
            TimeZone::system()
                .to_timestamp(written.parse::<DateTime>().ok()?)
                .ok()
        };
        written.parse().ok().or_else(local)
    }
}

impl Log {
    pub fn in_folder(home: &Path) -> Self {
        Self(home.join("logs.jsonl"))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Returns the path of the file that has been rotated `age` times. Age 0 is the current file.
    fn file(&self, age: usize) -> PathBuf {
        match age {
            0 => self.0.clone(),
            _ => self.0.with_extension(format!("{age}.jsonl")),
        }
    }

    /// Opens and locks the current file, rotating it first if it is full. Also returns its length.
    fn open_with_room(&self) -> io::Result<(File, u64)> {
        if let Some(home) = self.0.parent() {
            create_private(home)?;
        }
        let mut options = File::options();
        options.read(true).append(true).create(true).mode(0o600);
        loop {
            let file = options.open(&self.0)?;
            file.lock()?;
            let opened = file.metadata()?;
            if opened.len() < MAX_FILE_BYTES {
                return Ok((file, opened.len()));
            }
            // The previous holder of the lock may have rotated this file already.
            if fs::metadata(&self.0).is_ok_and(|named| named.ino() == opened.ino()) {
                self.rotate()?;
            }
        }
    }

    /// Moves each file up by one age, overwriting the oldest. The caller holds the lock.
    fn rotate(&self) -> io::Result<()> {
        for age in (0..ROTATED_FILES).rev() {
            if self.file(age).exists() {
                fs::rename(self.file(age), self.file(age + 1))?;
            }
        }
        Ok(())
    }

    /// Appends an entry for `event`, and returns it with its version and timestamp filled in.
    pub fn append(&self, event: &str, fields: LogEntry) -> io::Result<LogEntry> {
        let (mut file, length) = self.open_with_room()?;

        // The time is local and has its offset, so a reader that ignores the offset still shows the
        // right time.
        let now = Timestamp::now().to_zoned_datetime(TimeZone::system());
        let mut entry = LogEntry::default()
            .with("version", FORMAT_VERSION)
            .with(
                "timestamp",
                now.strftime("%Y-%m-%dT%H:%M:%S%.6f%:z").to_string(),
            )
            .with("event", event);
        entry.0.extend(fields.0);
        // A crash or a full disk may have cut the last line short. If so, end that line first.
        let mut last = [b'\n'];
        if let Some(end) = length.checked_sub(1) {
            file.read_exact_at(&mut last, end)?;
        }
        let start = if last == [b'\n'] { "" } else { "\n" };
        file.write_all(format!("{start}{}\n", serde_json::to_string(&entry)?).as_bytes())?;
        Ok(entry)
    }

    /// Returns the last `limit` entries that `is_wanted` accepts, oldest first.
    pub fn tail(&self, limit: usize, is_wanted: impl Fn(&LogEntry) -> bool) -> io::Result<Tail> {
        let mut tail = Tail::default();
        for age in 0..=ROTATED_FILES {
            let wanted = limit - tail.entries.len();
            if wanted == 0 {
                break;
            }
            let mut older = Self::tail_of(&self.file(age), wanted, &is_wanted)?;
            older.entries.append(&mut tail.entries);
            tail.entries = older.entries;
            tail.damaged += older.damaged;
        }
        Ok(tail)
    }

    fn tail_of(
        path: &Path,
        limit: usize,
        is_wanted: impl Fn(&LogEntry) -> bool,
    ) -> io::Result<Tail> {
        let mut tail = Tail::default();
        let file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(tail),
            other => other?,
        };
        for line in BufReader::new(file).split(b'\n') {
            let line = line?;
            match serde_json::from_str::<LogEntry>(&text::decode(&line)) {
                Ok(entry) if !entry.text("event").is_empty() => {
                    if is_wanted(&entry) {
                        tail.entries.push_back(entry);
                    }
                }
                _ if line.trim_ascii().is_empty() => {}
                _ => tail.damaged += 1,
            }
            if tail.entries.len() > limit {
                tail.entries.pop_front();
            }
        }
        Ok(tail)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn concurrent_writers_keep_their_lines_whole_even_after_a_truncated_one() {
        let home = tempfile::tempdir().unwrap();
        let log = Log::in_folder(home.path());
        std::fs::write(log.path(), r#"{"event": "mer"#).unwrap();
        let long = LogEntry::default().with("task", "a\n".repeat(5000));
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| (0..20).for_each(|_| drop(log.append("e", long.clone()).unwrap())));
            }
        });
        let tail = log
            .tail(usize::MAX, |entry| entry.time().is_some())
            .unwrap();
        assert_eq!((tail.entries.len(), tail.damaged), (160, 1));
    }
}
