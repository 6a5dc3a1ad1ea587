//! Learns where packages come from. FTL knows file formats, and no registry.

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tool {
    Pip,
    Npm,
    Cargo,
    Go,
    Maven,
}

/// One that the user's own tool uses. Its URL has no credentials.
pub struct Registry {
    pub tool: Tool,
    pub url: Url,
    /// Whether the tool came with it.
    pub is_default: bool,
    pub is_git: bool,
}

pub struct Survey {
    /// For the tools that the project needs.
    pub own: Vec<Registry>,
    /// What the project's files name, each with the first file to do so.
    pub locked: Vec<(String, Url)>,
}

impl Survey {
    pub fn of(root: &Path, environment: &Environment) -> Self {
        let (tools, locked) = lock_files::scan(root);
        let mirrors = Mirrors::read(environment);
        let mut own = mirrors.registries;
        own.retain(|registry| tools.contains(&registry.tool));
        for tool in tools {
            let is_replaced = mirrors.replaced.contains(&tool);
            let more = defaults::ask(tool, is_replaced, &own, environment);
            own.extend(more);
        }
        Self { own, locked }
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

/// A web address without its login, query and fragment.
fn bare_url(text: &str) -> Option<Url> {
    let mut url = Url::parse(text.trim().trim_start_matches("sparse+")).ok()?;
    url.set_username("").and(url.set_password(None)).ok()?;
    url.set_query(None);
    url.set_fragment(None);
    matches!(url.scheme(), "http" | "https").then_some(url)
}

/// Empty unless it is an ordinary file of a sane size.
fn read(path: &Path) -> String {
    let is_sane = fs::metadata(path).is_ok_and(|it| it.is_file() && it.len() <= MAX_FILE_BYTES);
    let bytes = is_sane.then(|| fs::read(path).ok()).flatten();
    text::decode(&bytes.unwrap_or_default()).into_owned()
}
