//! The layout of `$FTL_HOME`.

use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::ConfigError;

#[derive(Clone)]
pub struct Home(PathBuf);

/// The part of `$FTL_HOME` that belongs to one repository.
#[derive(Clone)]
pub struct ProjectHome {
    home: Home,
    pub(super) folder: PathBuf,
    pub(super) root: PathBuf,
    pub(super) git_dir: PathBuf,
}

/// A path from the settings, with a leading `~` as the user's home.
pub fn expand_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest).components().collect(),
        _ => path.components().collect(),
    }
}

fn key(path: &Path) -> String {
    hex::encode(&Sha256::digest(path.as_os_str().as_encoded_bytes())[..8])
}

impl Home {
    pub fn locate() -> Result<Self, ConfigError> {
        let named = std::env::var_os("FTL_HOME").filter(|name| !name.is_empty());
        let path = (named.map(PathBuf::from))
            .or_else(|| Some(std::env::home_dir()?.join(".ftl")))
            .ok_or(ConfigError::NoHome)?;
        Self::at(&path)
    }

    /// Links are resolved, so that a layer goes by one name however the folder was reached.
    pub fn at(path: &Path) -> Result<Self, ConfigError> {
        let resolved = gix::path::realpath(path).map_err(std::io::Error::other);
        resolved.map(Self).map_err(ConfigError::io(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn settings_file(&self) -> PathBuf {
        self.0.join("config.json")
    }

    /// Not per project, so that moving a repository does not lose its tasks' work.
    pub fn tasks(&self) -> PathBuf {
        self.0.join("tasks")
    }

    /// Holds a link to each working tree that FTL is changing, or was when it was killed.
    pub(super) fn unsettled_notes(&self) -> PathBuf {
        self.0.join("unsettled")
    }

    /// Its time is that of the last automatic `gc`.
    pub fn last_sweep(&self) -> PathBuf {
        self.0.join("last-sweep")
    }

    pub fn sandbox_memo(&self) -> PathBuf {
        self.0.join("bubblewrap-works")
    }

    pub fn demo(&self) -> PathBuf {
        self.0.join("demo")
    }

    pub(super) fn projects(&self) -> PathBuf {
        self.0.join("projects")
    }

    /// The working trees of one repository share its git folder, and so this.
    pub fn project(&self, root: &Path, git_dir: &Path) -> ProjectHome {
        ProjectHome {
            home: self.clone(),
            folder: self.projects().join(key(git_dir)),
            root: root.into(),
            git_dir: git_dir.into(),
        }
    }
}

impl ProjectHome {
    pub fn home(&self) -> &Home {
        &self.home
    }

    pub fn state_file(&self) -> PathBuf {
        self.folder.join("state.json")
    }

    pub fn unsettled_note(&self) -> PathBuf {
        self.home.unsettled_notes().join(key(&self.root))
    }

    /// Has a byte for each run since the project was last pruned.
    pub fn tally(&self) -> PathBuf {
        self.folder.join("runs")
    }

    /// The layers that `setup`, `share` and installed packages make.
    pub fn environment(&self) -> PathBuf {
        self.folder.join("environment")
    }

    pub fn layers(&self) -> PathBuf {
        self.folder.join("layers")
    }
}
