//! Keeps a task's env files up to date from turn to turn, and records what the sandbox was given.

use std::collections::{BTreeMap, BTreeSet};
use std::{fs, io};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::path::RepoPath;
use ftl_core::trusted::secrets::{EnvFile, Vault};
use ftl_guest::protocol::{ListedKind, WORKSPACE};
use ftl_sandbox::store::{SEED, TaskStore};

use crate::flow::context::Project;
use crate::flow::records::crash_notes;
use crate::flow::workspace::environment::transfer;
use crate::flow::{Failure, Result};

const FILE: &str = "secrets.json";
const FORMAT_VERSION: u32 = 1;

/// A record of the variables and env files that a task's sandbox has been given. It holds digests,
/// never values.
#[derive(Default, Serialize, Deserialize)]
pub struct SecretsGiven {
    version: u32,
    /// A digest of the secrets that the sandbox's layers were last found to be free of. None if
    /// that is unknown.
    pub known: Option<String>,
    /// The digests of the real values that have entered the sandbox, over all turns.
    pub passed: BTreeSet<String>,
    /// For each env file that FTL has rewritten since the sandbox was made, its content's digest.
    latest: BTreeMap<String, String>,
}

impl SecretsGiven {
    pub fn read(store: &TaskStore) -> Result<Self> {
        let given: Self = match fs::read(store.path(FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Self::default(),
            read => serde_json::from_slice(&read.at(&store.path(FILE))?).at(&store.path(FILE))?,
        };
        if given.version > FORMAT_VERSION {
            return Err(
                Failure::not_ready("a newer FTL made this task's sandbox").hint("upgrade FTL")
            );
        }
        Ok(given)
    }

    pub fn write(&self, store: &TaskStore) -> Result<()> {
        let json = serde_json::to_vec(self)?;
        Ok(store.write(FILE, &json).at(&store.path(FILE))?)
    }

    /// Notes that the sandbox gets what `vault` holds. Returns the files to write into its workspace.
    pub fn bring_up_to_date(
        &mut self,
        store: &TaskStore,
        vault: &Vault,
    ) -> Result<Vec<(String, Bytes)>> {
        self.version = FORMAT_VERSION;
        self.known = Some(vault.known().digest().into());
        self.passed.extend(vault.passed_digests().map(String::from));
        if !crash_notes::was_recorded(store) {
            return Ok(Vec::new());
        }
        let first = first_versions(store)?;
        let mut present = BTreeMap::from_iter(
            first
                .iter()
                .map(|(path, content)| (path.to_string(), digest_of(content))),
        );
        present.extend(self.latest.clone());
        // The guest can only write, so a file that is gone becomes empty.
        let mut wanted = BTreeMap::from_iter(present.keys().map(|path| (path.clone(), Vec::new())));
        wanted.extend(
            vault
                .files()
                .into_iter()
                .map(|(path, content)| (path.to_string(), content)),
        );

        let mut files = Vec::new();
        for (path, content) in wanted {
            if present.get(&path) != Some(&digest_of(&content)) {
                let place = RepoPath::from_quoted(&path)?;
                self.latest.insert(path, digest_of(&content));
                files.push((format!("{WORKSPACE}/{}", place.as_bstr()), content.into()));
            }
        }
        Ok(files)
    }

    /// The paths of the env files that FTL has rewritten since the sandbox was made.
    pub fn rewritten(&self) -> BTreeSet<String> {
        self.latest.keys().cloned().collect()
    }
}

/// Returns the env files that the sandbox was made with.
pub fn first_versions(store: &TaskStore) -> Result<Vec<(RepoPath, Vec<u8>)>> {
    let folder = store.path(SEED);
    let mut files = Vec::new();
    if folder.exists() {
        for (path, source) in transfer::list_host(&folder, RepoPath::root(), &mut |_, _| Ok(true))?
        {
            if let (ListedKind::File { .. }, Some(place)) = (source.found, source.on_host) {
                files.push((path, fs::read(&place).at(&place)?));
            }
        }
    }
    Ok(files)
}

/// Returns a digest of the project's env files and its `.ftlignore`.
pub fn digest(project: &Project, files: &[EnvFile]) -> String {
    let ftlignore = fs::read(project.repo.root().join(".ftlignore"));
    let mut digest = Sha256::new_with_prefix(ftlignore.unwrap_or_default());
    for file in files {
        digest.update(format!(
            "\0{} {} {}\0",
            file.path,
            file.visible,
            file.content.len()
        ));
        digest.update(&file.content);
    }
    hex::encode(digest.finalize())
}

fn digest_of(content: &[u8]) -> String {
    hex::encode(Sha256::digest(content))
}
