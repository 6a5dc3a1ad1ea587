//! The names that a project goes by in AWS, which other clones of it arrive at too.

use md5::Md5;
use sha2::{Digest, Sha256};

use ftl_repo::Repo;

use crate::flow::Result;

const LENGTH: usize = 12;

pub struct Identity {
    /// From the first commit, which a shallow clone lacks.
    pub root: Option<String>,
    /// From the URL of `origin`, however that is spelled.
    pub origin: Option<String>,
    /// From the folder, as in the Python FTL.
    pub path: String,
}

impl Identity {
    pub fn of(repo: &Repo) -> Result<Self> {
        let short = |digest: &[u8]| hex::encode(digest)[..LENGTH].to_owned();
        Ok(Self {
            root: repo
                .first_commit()?
                .map(|commit| short(commit.0.as_bytes())),
            origin: repo
                .origin_place()
                .map(|place| short(&Sha256::digest(place))),
            path: of_folder(repo.root()),
        })
    }

    /// The one that it writes under.
    pub fn own(&self) -> &str {
        self.root
            .as_ref()
            .or(self.origin.as_ref())
            .unwrap_or(&self.path)
    }

    /// Those that it reads under.
    pub fn all(&self) -> impl Iterator<Item = &String> {
        self.root.iter().chain(&self.origin).chain([&self.path])
    }
}

pub fn of_folder(folder: &std::path::Path) -> String {
    hex::encode(Md5::digest(folder.as_os_str().as_encoded_bytes()))[..LENGTH].into()
}
