//! The project that the sequences work on.
//!
//! An edit appends a mark to one line, so each line tells its whole history. The lines that are
//! edited lie far enough apart for git to merge them one by one.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use crate::support::{Ran, World};

/// Two files of many lines, then two of one line that come and go.
pub const PATHS: [&str; 4] = ["app", "src/lib", "note", "src/extra"];
const LONG_FILES: usize = 2;
const LINES: usize = 13;
const EDITED_LINES: [usize; 3] = [1, 6, 11];

/// A line that can be edited. In a file of one line it stands for the file, which may be absent.
pub type Place = (&'static str, usize);

pub fn places() -> Vec<Place> {
    let (long, short) = PATHS.split_at(LONG_FILES);
    let long = long
        .iter()
        .flat_map(|&path| EDITED_LINES.map(|line| (path, line)));
    long.chain(short.iter().map(|&path| (path, 0))).collect()
}

pub fn is_short(path: &str) -> bool {
    PATHS[LONG_FILES..].contains(&path)
}

/// The text of each file that is there.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Files(BTreeMap<&'static str, String>);

impl Files {
    pub fn first() -> Self {
        let mut files = Self::default();
        for path in &PATHS[..LONG_FILES] {
            let lines = (0..LINES).map(|line| format!("{path} {line}:\n"));
            files.0.insert(path, lines.collect());
        }
        files.set((PATHS[LONG_FILES], 0), Some("first note:"));
        files
    }

    pub fn on_disk(folder: &Path) -> Self {
        let read = |path| Some((path, fs::read_to_string(folder.join(path)).ok()?));
        Self(PATHS.into_iter().filter_map(read).collect())
    }

    pub fn in_commit(world: &World, revision: &str) -> Self {
        let asked = PATHS.map(|path| format!("{revision}:{path}\n")).concat();
        let mut git = world.command("git");
        let printed = Ran::of(git.args(["cat-file", "--batch=%(objectsize)"]), &asked)
            .success()
            .stdout;
        let mut rest = printed.as_str();
        let mut files = Self::default();
        for path in PATHS {
            let (header, after) = rest.split_once('\n').unwrap();
            rest = after;
            if let Ok(size) = header.parse::<usize>() {
                files.0.insert(path, rest[..size].into());
                rest = &rest[size + 1..];
            }
        }
        files
    }

    pub fn write(&self, folder: &Path) {
        let present = Self::on_disk(folder);
        for path in present.differing(self) {
            let place = folder.join(path);
            fs::create_dir_all(place.parent().unwrap()).unwrap();
            match self.text(path) {
                Some(text) => fs::write(place, text).unwrap(),
                None => fs::remove_file(place).unwrap(),
            }
        }
    }

    /// A shell script that turns these files into `new`.
    pub fn script_to(&self, new: &Self) -> String {
        let mut script = "true".to_owned();
        for (path, line) in places() {
            script += &match new.get((path, line)) {
                text if text == self.get((path, line)) => continue,
                None => format!("; rm {path}"),
                Some(text) if is_short(path) => format!("; echo '{text}' > {path}"),
                Some(text) => format!("; sed -i '{}c {text}' {path}", line + 1),
            };
        }
        script
    }

    pub fn text(&self, path: &str) -> Option<&str> {
        self.0.get(path).map(String::as_str)
    }

    pub fn set_text(&mut self, path: &'static str, text: Option<&str>) {
        match text {
            Some(text) => self.0.insert(path, text.into()),
            None => self.0.remove(path),
        };
    }

    pub fn get(&self, (path, line): Place) -> Option<&str> {
        self.text(path)?.lines().nth(line)
    }

    pub fn set(&mut self, (path, line): Place, value: Option<&str>) {
        let text = value.map(|value| {
            let mut lines: Vec<_> = self.text(path).unwrap_or("\n").lines().collect();
            lines[line] = value;
            lines.join("\n") + "\n"
        });
        self.set_text(path, text.as_deref());
    }

    /// Appends `mark` to a line, or makes its file.
    pub fn edit(&mut self, place: Place, mark: &str) {
        let line = format!("{}{mark}", self.get(place).unwrap_or(place.0));
        self.set(place, Some(&line));
    }

    pub fn differing(&self, other: &Self) -> Vec<&'static str> {
        let differs = |path: &&str| self.text(path) != other.text(path);
        PATHS.into_iter().filter(differs).collect()
    }
}
