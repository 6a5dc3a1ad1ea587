//! Paths inside a repository, as the bytes that git stores.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bstr::{BStr, BString, ByteSlice};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The error for a path that is absolute, has a NUL, or has an empty, `.` or `..` component.
#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error("`{}` is not a path inside the repository", .0.escape_bytes())]
pub struct PathError(BString);

/// A `/`-separated path that cannot climb out of the repository by its spelling.
///
/// It may still name `.git`: the gate decides about that.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RepoPath(BString);

impl RepoPath {
    /// The top folder, which is the only empty path.
    pub fn root() -> Self {
        Self::default()
    }

    pub fn new(bytes: impl AsRef<[u8]>) -> Result<Self, PathError> {
        let bytes = bytes.as_ref();
        if bytes.split_str("/").all(is_name) {
            Ok(Self(bytes.into()))
        } else {
            Err(PathError(bytes.into()))
        }
    }

    /// Reads the form that `Display` writes.
    pub fn from_quoted(text: &str) -> Result<Self, PathError> {
        let (bytes, _) =
            gix::quote::ansi_c::undo(text.into()).map_err(|_| PathError(text.into()))?;
        Self::new(bytes.as_bytes())
    }

    /// Appends exactly one name.
    pub fn join(&self, name: impl AsRef<[u8]>) -> Result<Self, PathError> {
        let name = name.as_ref();
        if !is_name(name) {
            return Err(PathError(name.into()));
        }
        let separator: &[u8] = if self.is_root() { b"" } else { b"/" };
        Ok(Self([self.as_bytes(), separator, name].concat().into()))
    }

    /// Appends a path of any depth.
    pub fn append(&self, path: &Self) -> Self {
        let parts = [self, path].into_iter().filter(|part| !part.is_root());
        Self(bstr::join("/", parts.map(Self::as_bytes)).into())
    }

    /// Returns this path relative to `folder`, or None if it does not lie below that.
    pub fn below(&self, folder: &Self) -> Option<Self> {
        let rest = self.0.strip_prefix(folder.as_bytes())?;
        let separator: &[u8] = if folder.is_root() { b"" } else { b"/" };
        Self::new(rest.strip_prefix(separator)?).ok()
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn as_bstr(&self) -> &BStr {
        self.0.as_bstr()
    }

    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }

    /// The last component.
    pub fn name(&self) -> &[u8] {
        self.components().next_back().unwrap_or_default()
    }

    /// The folder that holds this path. The root is its own parent.
    pub fn parent(&self) -> Self {
        let end = self.0.rfind_byte(b'/').unwrap_or(0);
        Self(self.0[..end].into())
    }

    pub fn components(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.0
            .split(|&byte| byte == b'/')
            .filter(|name| !name.is_empty())
    }

    /// The folders above this path, outermost first, without the root.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> {
        self.0.find_iter("/").map(|end| Self(self.0[..end].into()))
    }

    /// Whether this is `folder` or lies below it.
    pub fn is_within(&self, folder: &Self) -> bool {
        let rest = self.0.strip_prefix(folder.as_bytes());
        folder.is_root() || rest.is_some_and(|rest| matches!(rest.first(), None | Some(b'/')))
    }
}

fn is_name(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..") && name.find_byteset(b"/\0").is_none()
}

/// Writes UTF-8 unchanged, even control characters, because escaping for a terminal is the job of
/// `ui`. A path that is not UTF-8, or that starts with a quote, is quoted as git quotes it.
impl fmt::Display for RepoPath {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.to_str() {
            Ok(text) if !text.starts_with('"') => out.pad(text),
            _ => out.pad(&gix::quote::ansi_c::quote(self.as_bstr()).to_string()),
        }
    }
}

impl Serialize for RepoPath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for RepoPath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_quoted(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_that_climb_or_hide_a_component_are_refused() {
        for bad in ["", "/a", "a/", "a//b", "..", "a/../b", "./a", "a\0b"] {
            assert!(RepoPath::new(bad).is_err(), "{bad:?}");
        }
        assert!(RepoPath::root().join("a/b").is_err());
        assert!(RepoPath::new("..a/b../...").is_ok());
    }

    #[test]
    fn a_sibling_with_a_longer_name_is_not_within() {
        let path = |text: &str| RepoPath::new(text).unwrap();
        assert!(path("a/b").is_within(&path("a")));
        assert!(path("a").is_within(&path("a")));
        assert!(!path("ab").is_within(&path("a")));
    }

    #[test]
    fn any_name_survives_quoting() {
        assert_eq!(
            RepoPath::new(b"caf\xe9").unwrap().to_string(),
            r#""caf\351""#
        );
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet = b"a\"\\\n\t\x01\x7f\xe9\xc3\xa9 7";
        for _ in 0..2000 {
            let name: Vec<u8> = (0..random.usize(1..8))
                .map(|_| alphabet[random.usize(..alphabet.len())])
                .collect();
            let path = RepoPath::new(name).unwrap();
            assert_eq!(RepoPath::from_quoted(&path.to_string()), Ok(path));
        }
    }
}
