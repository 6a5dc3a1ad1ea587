//! The audit log, `$FTL_HOME/logs.jsonl`: one JSON object a line, only ever added to.
//!
//! A full file becomes `logs.1.jsonl`, that one `logs.2.jsonl`, and so on until the oldest goes.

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
const FULL_BYTES: u64 = 16 << 20;
const OLDER_FILES: usize = 3;

#[derive(Clone)]
pub struct Log(PathBuf);

/// Holds whatever a line has, so that the lines of older and newer versions stay whole.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Entry(Map<String, Value>);

#[derive(Default)]
pub struct Tail {
    pub entries: VecDeque<Entry>,
    /// How many lines of the files that were read are not entries.
    pub damaged: usize,
}

impl Entry {
    pub fn with(mut self, field: &str, value: impl Serialize) -> Self {
        let value = serde_json::to_value(value).unwrap_or_default();
        self.0.insert(field.into(), value);
        self
    }

    pub fn and(mut self, fields: Self) -> Self {
        self.0.extend(fields.0);
        self
    }

    /// Empty for a field that is missing or is not text.
    pub fn text(&self, field: &str) -> &str {
        self.0
            .get(field)
            .and_then(Value::as_str)
            .unwrap_or_default()
    }

    /// Lines with no version have local time and no zone.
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

    /// The file of this age. The one that is being written has 0.
    fn file(&self, age: usize) -> PathBuf {
        match age {
            0 => self.0.clone(),
            _ => self.0.with_extension(format!("{age}.jsonl")),
        }
    }

    /// Locks the file to write to, and returns it with its length.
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
            if opened.len() < FULL_BYTES {
                return Ok((file, opened.len()));
            }
            // Whoever had the lock before may have put this file aside already.
            if fs::metadata(&self.0).is_ok_and(|named| named.ino() == opened.ino()) {
                for age in (0..OLDER_FILES)
                    .rev()
                    .filter(|&age| self.file(age).exists())
                {
                    fs::rename(self.file(age), self.file(age + 1))?;
                }
            }
        }
    }

    /// Returns the line as it was written.
    pub fn append(&self, event: &str, fields: Entry) -> io::Result<Entry> {
        let (mut file, length) = self.open_with_room()?;

        // With its offset, a reader that expects local time still shows the right one.
        let now = Timestamp::now().to_zoned_datetime(TimeZone::system());
        let mut entry = Entry::default()
            .with("version", FORMAT_VERSION)
            .with(
                "timestamp",
                now.strftime("%Y-%m-%dT%H:%M:%S%.6f%:z").to_string(),
            )
            .with("event", event);
        entry.0.extend(fields.0);
        // A line that a crash or a full disk cut short must not swallow this one.
        let mut last = [b'\n'];
        if let Some(end) = length.checked_sub(1) {
            file.read_exact_at(&mut last, end)?;
        }
        let start = if last == [b'\n'] { "" } else { "\n" };
        file.write_all(format!("{start}{}\n", serde_json::to_string(&entry)?).as_bytes())?;
        Ok(entry)
    }

    /// The last `limit` entries that are wanted, oldest first.
    pub fn tail(&self, limit: usize, is_wanted: impl Fn(&Entry) -> bool) -> io::Result<Tail> {
        let mut tail = Tail::default();
        for age in 0..=OLDER_FILES {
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

    fn tail_of(path: &Path, limit: usize, is_wanted: impl Fn(&Entry) -> bool) -> io::Result<Tail> {
        let mut tail = Tail::default();
        let file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(tail),
            other => other?,
        };
        for line in BufReader::new(file).split(b'\n') {
            let line = line?;
            match serde_json::from_str::<Entry>(&text::decode(&line)) {
                Ok(entry) if !entry.text("event").is_empty() => {
                    tail.entries.extend(Some(entry).filter(&is_wanted));
                }
                _ => tail.damaged += usize::from(!line.trim_ascii().is_empty()),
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
    fn writers_at_once_keep_their_lines_whole_even_after_a_torn_one() {
        let home = tempfile::tempdir().unwrap();
        let log = Log::in_folder(home.path());
        std::fs::write(log.path(), r#"{"event": "mer"#).unwrap();
        let long = Entry::default().with("task", "a\n".repeat(5000));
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
