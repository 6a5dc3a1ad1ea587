//! Finds the package registries that a project needs. FTL has no list of registries: it reads them
//! from the user's tools and the project's files.

mod defaults;
mod lock_files;
mod mirrors;

use std::collections::BTreeMap;
use std::path::Path;
use std::{fmt, fs};

use url::Url;

use ftl_core::domain::text;

pub use self::mirrors::Mirrors;

const MAX_FILE_BYTES: u64 = 64 << 20;

type Environment = BTreeMap<String, String>;

/// A package manager whose configuration FTL can read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tool {
    Pip,
    Npm,
    Cargo,
    Go,
    Maven,
}

/// A registry that one of the user's tools is set to use. Its URL has no credentials.
pub struct Registry {
    pub tool: Tool,
    pub url: Url,
    /// Whether it is the tool's built-in default.
    pub is_default: bool,
    /// Whether it is a cargo index that is fetched with git.
    pub is_git: bool,
}

/// The registries that a project may download from.
pub struct ProjectRegistries {
    /// The registries that the user's tools are set to use, for the tools that the project needs.
    pub configured: Vec<Registry>,
    /// The registries that the project's files name, each with the first file to do so.
    pub named_in_files: Vec<(String, Url)>,
}

impl ProjectRegistries {
    pub fn of(root: &Path, environment: &Environment) -> Self {
        let (tools, named_in_files) = lock_files::scan(root);
        let mirrors = Mirrors::read(environment);
        let mut configured = mirrors.registries;
        configured.retain(|registry| tools.contains(&registry.tool));
        for tool in tools {
            let is_replaced = mirrors.replaced.contains(&tool);
            let built_in =
                defaults::default_registries(tool, is_replaced, &configured, environment);
            configured.extend(built_in);
        }
        Self {
            configured,
            named_in_files,
        }
    }
}

impl fmt::Display for Tool {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Pip => "pip",
            Self::Npm => "npm",
            Self::Cargo => "cargo",
            Self::Go => "Go",
            Self::Maven => "Maven",
        })
    }
}

/// Parses an HTTP or HTTPS address, and removes its login, query and fragment.
fn bare_url(text: &str) -> Option<Url> {
    let mut url = Url::parse(text.trim().trim_start_matches("sparse+")).ok()?;
    url.set_username("").and(url.set_password(None)).ok()?;
    url.set_query(None);
    url.set_fragment(None);
    matches!(url.scheme(), "http" | "https").then_some(url)
}

/// Returns a file's text, or an empty string if it is unreadable, too large or not a regular file.
fn read(path: &Path) -> String {
    let is_sane = fs::metadata(path)
        .is_ok_and(|metadata| metadata.is_file() && metadata.len() <= MAX_FILE_BYTES);
    let bytes = is_sane.then(|| fs::read(path).ok()).flatten();
    text::decode(&bytes.unwrap_or_default()).into_owned()
}
