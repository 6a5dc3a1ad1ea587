//! How the file systems of macOS and Windows read a file name.

use bstr::ByteSlice;
use gix::validate::path::component;
use unicode_normalization::UnicodeNormalization;

use crate::domain::path::RepoPath;

const MAX_NAME_BYTES: usize = 255;

/// A path as the most forgiving file system reads it, so that `.VSCode./Tasks.json` meets the
/// same rules as `.vscode/tasks.json`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Folded(Vec<u8>);

impl Folded {
    pub fn new(path: &RepoPath) -> Self {
        Self(bstr::join(
            "/",
            path.as_bytes()
                .split(|byte| b"/\\".contains(byte))
                .map(fold),
        ))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn is_within(&self, folder: &Self) -> bool {
        self.0
            .strip_prefix(folder.as_bytes())
            .is_some_and(|rest| matches!(rest.first(), None | Some(b'/')))
    }
}

/// Normalises a name, so that two names which are one file on APFS, HFS+ or NTFS become equal.
pub fn fold(name: &[u8]) -> Vec<u8> {
    let mut folded = fold_case(name);
    // Windows drops trailing dots and spaces.
    if let Some(last) = folded.rfind_not_byteset(b". ") {
        folded.truncate(last + 1);
    }
    folded
}

pub fn fold_case(text: &[u8]) -> Vec<u8> {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }

    let mut folded = Vec::new();
    for chunk in text.utf8_chunks() {
        // Going through upper case makes a long s equal to `s`.
        let letters = chunk
            .valid()
            .nfd()
            .filter(|c| !is_ignored_by_hfs(*c))
            .flat_map(char::to_uppercase)
            .flat_map(char::to_lowercase);
        folded.extend(letters.collect::<String>().bytes());
        folded.extend(chunk.invalid());
    }
    folded
}

/// Whether HFS+ skips this invisible character when it compares names.
fn is_ignored_by_hfs(c: char) -> bool {
    matches!(c, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}')
}

/// Whether some file system reads `name` as `.git`. Windows splits at a backslash, has short names,
/// and reads what follows a colon as a stream of the same file.
pub fn is_git_dir(name: &[u8]) -> bool {
    name.split_str("\\").any(|part| {
        let file = part.split_str(":").next().unwrap_or_default();
        matches!(&fold(file)[..], b".git" | b"git~1")
    })
}

/// Whether `name` is too long to create, or leads out of its folder on Windows.
pub fn is_unsafe(name: &[u8]) -> bool {
    name.len() > MAX_NAME_BYTES
        || name.starts_with(b"\\")
        || name.split_str("\\").any(|part| part == b"..")
}

/// Whether a link may not have this name. Git refuses to check out `.gitmodules` as a link, in any
/// spelling.
pub fn is_unsafe_for_link(name: &[u8]) -> bool {
    let options = component::Options {
        protect_windows: false,
        ..Default::default()
    };
    name.split_str("\\")
        .any(|part| component(part.as_bstr(), Some(component::Mode::Symlink), options).is_err())
}

pub fn is_portable(name: &[u8]) -> bool {
    component(name.as_bstr(), None, component::Options::default()).is_ok()
}
