//! The project that the sequences work on.
//!
//! An edit appends a mark to one line, so each line tells its whole history. Some of the lines that
//! are edited are neighbours, on which git conflicts, and some come and go. A rename appends a mark
//! to a file's name, which the model keeps as that file's first line.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// Two files of many lines, then two of one line that come and go.
pub const PATHS: [&str; 4] = ["app", "src/lib", "note", "src/extra"];
const LONG_FILES: usize = 2;
const LINES: usize = 16;
/// The lines that are edited, in groups of neighbours. The second of a group may be absent.
const GROUPS: [&[usize]; 3] = [&[3, 4], &[8, 9], &[13]];
const ABSENT_AT_FIRST: usize = 9;
/// Makes the lines long enough for git to know an edited file under a new name.
const FILLING: &str = "of the file, as it first was";
/// The name of the one file that is renamed.
pub const NAME: Place = ("src/lib", 0);
/// What each line of a long file reads while the file is deleted.
pub const GONE: &str = "(gone)";

/// A line that can be edited. In a file of one line it stands for the file, which may be absent.
pub type Place = (&'static str, usize);

/// A file is there under two names, as git leaves it when a stash takes half of a rename.
pub struct Twins;

/// The places in `path`, in groups of neighbours.
pub fn groups(path: &'static str) -> Vec<Vec<Place>> {
    if is_short(path) {
        return vec![vec![(path, 0)]];
    }
    let group = |lines: &[usize]| lines.iter().map(|&line| (path, line)).collect();
    let mut groups = GROUPS.map(group).to_vec();
    groups.extend((path == NAME.0).then(|| vec![NAME]));
    groups
}

pub fn places() -> Vec<Place> {
    PATHS.into_iter().flat_map(groups).flatten().collect()
}

pub fn is_short(path: &str) -> bool {
    PATHS[LONG_FILES..].contains(&path)
}

/// Whether the line may be absent from its file, or is the whole file.
pub fn is_optional((path, line): Place) -> bool {
    is_short(path) || GROUPS.iter().any(|group| group.get(1) == Some(&line))
}

/// Which of `PATHS` a file is, whatever it has been renamed to.
pub fn path_of(name: &str) -> Option<&'static str> {
    PATHS.into_iter().find(|path| name.starts_with(path))
}

/// How a line of a long file starts.
fn label((path, line): Place) -> String {
    format!("{} {line}:", path.trim_start_matches("src/"))
}

fn unedited(place: Place) -> String {
    match place {
        (path, 0) => path.into(),
        _ => format!("{} {FILLING}", label(place)),
    }
}

fn number_of(line: &str) -> usize {
    let number = line.split([' ', ':']).nth(1);
    number.and_then(|number| number.parse().ok()).unwrap_or(0)
}

fn first_text(path: &'static str) -> String {
    let numbers = usize::from(path != NAME.0)..=LINES;
    let numbers = numbers.filter(|&line| line != ABSENT_AT_FIRST);
    numbers.map(|line| unedited((path, line)) + "\n").collect()
}

/// The text of each file that is there.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Files(BTreeMap<&'static str, String>);

impl Files {
    pub fn first() -> Self {
        let mut files = Self::default();
        for path in &PATHS[..LONG_FILES] {
            files.0.insert(path, first_text(path));
        }
        files.edit((PATHS[LONG_FILES], 0), "+first_");
        files
    }

    /// Takes each file's name and content.
    pub fn named(found: Vec<(String, String)>) -> Result<Self, Twins> {
        let mut files = Self::default();
        for (name, mut text) in found {
            let path = path_of(&name).unwrap_or_else(|| panic!("nobody made {name}"));
            if path == NAME.0 {
                text = format!("{name}\n{text}");
            }
            if files.0.insert(path, text).is_some() {
                return Err(Twins);
            }
        }
        Ok(files)
    }

    /// The name and content of each file in the working tree `folder`, by name.
    pub fn list(folder: &Path) -> Vec<(String, String)> {
        let mut found = Vec::new();
        for start in ["", "src/"] {
            for entry in fs::read_dir(folder.join(start)).into_iter().flatten() {
                let entry = entry.unwrap();
                if entry.file_type().unwrap().is_file() {
                    let name = format!("{start}{}", entry.file_name().display());
                    found.push((name, fs::read_to_string(entry.path()).unwrap()));
                }
            }
        }
        found.sort();
        found
    }

    pub fn on_disk(folder: &Path) -> Self {
        Self::named(Self::list(folder)).unwrap_or_else(|Twins| panic!("a file is there twice"))
    }

    pub fn write(&self, folder: &Path) {
        let present = Self::on_disk(folder);
        fs::create_dir_all(folder.join("src")).unwrap();
        for path in present.differing(self) {
            if let Some((name, _)) = present.file(path) {
                fs::remove_file(folder.join(name)).unwrap();
            }
            if let Some((name, content)) = self.file(path) {
                fs::write(folder.join(name), content).unwrap();
            }
        }
    }

    /// A file's present name and its content.
    pub fn file(&self, path: &'static str) -> Option<(&str, &str)> {
        let text = self.text(path)?;
        if path == NAME.0 {
            return text.split_once('\n');
        }
        Some((path, text))
    }

    /// A shell script that turns these files into `new`.
    pub fn script_to(&self, new: &Self) -> String {
        let mut commands = vec!["mkdir -p src".to_owned()];
        for path in self.differing(new) {
            match (self.file(path), new.file(path)) {
                (Some((old_name, _)), Some((name, _))) if !is_short(path) => {
                    commands.extend((old_name != name).then(|| format!("mv {old_name} {name}")));
                    let edits = groups(path).into_iter().flatten();
                    let edits = edits.filter_map(|place| self.sed_command(new, place));
                    commands.extend(edits.map(|edit| format!("sed -i '{edit}' {name}")));
                }
                (_, Some((name, content))) => {
                    commands.push(format!("printf {content:?} > {name}"));
                }
                (old, None) => commands.push(format!("rm {}", old.unwrap().0)),
            }
        }
        commands.join("; ")
    }

    fn sed_command(&self, new: &Self, place: Place) -> Option<String> {
        match (self.get(place), new.get(place)) {
            (old, new) if old == new || place == NAME => None,
            (_, None) => Some(format!("/^{}/d", label(place))),
            (None, Some(text)) => Some(format!("/^{}/a {text}", label((place.0, place.1 - 1)))),
            (Some(_), Some(text)) => Some(format!("/^{}/c {text}", label(place))),
        }
    }

    pub fn text(&self, path: &str) -> Option<&str> {
        self.0.get(path).map(String::as_str)
    }

    /// The lines that can be edited, for a message.
    pub fn marked_lines(&self, path: &'static str) -> String {
        let lines = groups(path).into_iter().flatten();
        let lines: Vec<_> = lines.map(|place| self.get(place).unwrap_or("-")).collect();
        lines.join(" | ").replace(FILLING, "")
    }

    pub fn set_text(&mut self, path: &'static str, text: Option<&str>) {
        match text {
            Some(text) => self.0.insert(path, text.into()),
            None => self.0.remove(path),
        };
    }

    pub fn get(&self, (path, number): Place) -> Option<&str> {
        match self.text(path) {
            Some(text) => text.lines().find(|line| number_of(line) == number),
            None => (!is_short(path)).then_some(GONE),
        }
    }

    /// In a deleted long file, the other lines come back as they first were.
    pub fn set(&mut self, (path, number): Place, value: Option<&str>) {
        if is_short(path) || value == Some(GONE) {
            let line = value.filter(|value| *value != GONE);
            return self.set_text(path, line.map(|line| format!("{line}\n")).as_deref());
        }
        let text = self.0.remove(path).unwrap_or_else(|| first_text(path));
        let others = text.lines().filter(|line| number_of(line) != number);
        let mut lines: Vec<_> = others.chain(value).collect();
        lines.sort_by_key(|line| number_of(line));
        self.0.insert(path, lines.join("\n") + "\n");
    }

    /// Appends `mark` to a line, or makes that line. A deleted long file stays so.
    pub fn edit(&mut self, place: Place, mark: &str) {
        let line = self.get(place).map_or(unedited(place), String::from);
        if line != GONE {
            self.set(place, Some(&(line + mark)));
        }
    }

    /// The marks of the edits that were made in a task, and so need an approval.
    pub fn tasks_marks(&self) -> BTreeSet<String> {
        let marks = self.0.values().flat_map(|text| text.split(['+', '_']));
        let is_tasks = |mark: &&str| ["agent", "editor"].iter().any(|by| mark.starts_with(by));
        marks.filter(is_tasks).map(String::from).collect()
    }

    pub fn differing(&self, other: &Self) -> Vec<&'static str> {
        let differs = |path: &&str| self.text(path) != other.text(path);
        PATHS.into_iter().filter(differs).collect()
    }

    pub fn agrees_with(&self, other: &Self, places: &[Place]) -> bool {
        places.iter().all(|&at| self.get(at) == other.get(at))
    }
}
