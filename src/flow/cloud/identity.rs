//! The ids under which a project's data is stored in AWS. Other clones of the project compute the
//! same ids, so they find that data.

use md5::Md5;
use sha2::{Digest, Sha256};

use ftl_repo::Repo;

use crate::flow::Result;

const LENGTH: usize = 12;

/// The ids of one project, most stable first.
pub struct ProjectIds {
    /// The id from the first commit. None in a shallow clone, which lacks that commit.
    pub root: Option<String>,
    /// The id from the URL of `origin`, which is the same over SSH and HTTPS.
    pub origin: Option<String>,
    /// The id from the project's folder, as the Python FTL computed it.
    pub path: String,
}

impl ProjectIds {
    pub fn of(repo: &Repo) -> Result<Self> {
        let short = |digest: &[u8]| hex::encode(digest)[..LENGTH].to_owned();
        Ok(Self {
            root: repo
                .first_commit()?
                .map(|commit| short(commit.0.as_bytes())),
            origin: repo
                .origin_host_and_path()
                .map(|place| short(&Sha256::digest(place))),
            path: of_folder(repo.root()),
        })
    }

    /// Returns the id to write under, which is the most stable one that the project has.
    pub fn preferred(&self) -> &str {
        self.root
            .as_ref()
            .or(self.origin.as_ref())
            .unwrap_or(&self.path)
    }

    /// Returns every id to read under.
    pub fn all(&self) -> impl Iterator<Item = &String> {
        self.root.iter().chain(&self.origin).chain([&self.path])
    }
}

/// Returns the id that the Python FTL gave to a project in `folder`.
pub fn of_folder(folder: &std::path::Path) -> String {
    hex::encode(Md5::digest(folder.as_os_str().as_encoded_bytes()))[..LENGTH].into()
}
