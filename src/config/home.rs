//! The layout of `$FTL_HOME`, and which part of it belongs to which repository.
//!
//! A repository's id is kept in the file `ftl-id` of its git folder. A move takes that file along,
//! and no clone, fetch or checkout can write it. Until FTL first stores something for the
//! repository there is no such file, and the id is derived from the git folder itself.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use ftl_core::domain::folder::create_private;
use ftl_core::domain::id::Token;

use super::ConfigError;

const ID_FILE: &str = "ftl-id";
const ID_PREFIX: &str = "v1 ";
/// The file that holds the repository's id, in a project folder that is not named after that id.
const OWNER_FILE: &str = "repository";

/// FTL's own folder: `$FTL_HOME`, or else `~/.ftl`.
#[derive(Clone)]
pub struct Home(PathBuf);

/// The part of `$FTL_HOME` that belongs to one repository.
#[derive(Clone)]
pub struct ProjectHome {
    home: Home,
    pub(super) folder: PathBuf,
    pub(super) root: PathBuf,
    pub(super) git_dir: PathBuf,
    /// The repository's id. It is `None` if this came from listing all projects, and not from
    /// opening the repository.
    id: Option<String>,
}

/// Replaces a leading `~` in a path from the settings with the user's home folder.
pub fn expand_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest).components().collect(),
        _ => path.components().collect(),
    }
}

fn path_digest(path: &Path) -> String {
    hex::encode(&Sha256::digest(path.as_os_str().as_encoded_bytes())[..8])
}

impl Home {
    pub fn locate() -> Result<Self, ConfigError> {
        let named = std::env::var_os("FTL_HOME").filter(|name| !name.is_empty());
        let path = named
            .map(PathBuf::from)
            .or_else(|| Some(std::env::home_dir()?.join(".ftl")))
            .ok_or(ConfigError::NoHome)?;
        Self::at(&path)
    }

    /// Uses `path` as FTL's folder. Links are resolved, so that a cached layer has the same path
    /// however the folder was reached.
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

    /// The folder of all tasks. It is shared by all projects, so that moving a repository does not
    /// lose its tasks' work.
    pub fn tasks(&self) -> PathBuf {
        self.0.join("tasks")
    }

    /// The folder with the locks and control sockets of all running and queued turns.
    pub fn running(&self) -> PathBuf {
        self.0.join("running")
    }

    /// The folder with a link to each working tree that FTL is changing, or was changing when it
    /// was killed.
    pub(super) fn recovery_marker_folder(&self) -> PathBuf {
        self.0.join("unsettled")
    }

    /// A file whose modification time is that of the last automatic `gc`.
    pub fn last_sweep(&self) -> PathBuf {
        self.0.join("last-sweep")
    }

    pub fn probe_cache(&self) -> PathBuf {
        self.0.join("bubblewrap-works")
    }

    /// A file that only takes up space, so that FTL can delete it when the disk is full.
    pub fn reserve_file(&self) -> PathBuf {
        self.0.join("reserve")
    }

    pub fn demo(&self) -> PathBuf {
        self.0.join("demo")
    }

    pub(super) fn projects(&self) -> PathBuf {
        self.0.join("projects")
    }

    /// Finds the part of FTL's folder that belongs to a repository. Nothing is written until
    /// `ProjectHome::create`.
    ///
    /// All working trees of a repository get the same part, which follows the repository if it is
    /// moved. A clone, a copy and a new repository at the same path each get their own.
    pub fn project(&self, root: &Path, git_dir: &Path) -> ProjectHome {
        let with_id = |id: String| ProjectHome {
            home: self.clone(),
            folder: self.project_folder(&id, git_dir),
            root: root.into(),
            git_dir: git_dir.into(),
            id: Some(id),
        };
        if let Some(id) = stored_id(git_dir) {
            let project = with_id(id.clone());
            let last_git_dir = project.state().unwrap_or_default().git_dir;
            if last_git_dir.is_empty() || !is_copy(git_dir, last_git_dir.as_ref(), &id) {
                return project;
            }
        }
        with_id(derived_id(git_dir))
    }

    /// Finds a repository's folder. It is named after the repository's id, unless FTL 0.2 made it
    /// and named it after the path.
    fn project_folder(&self, id: &str, git_dir: &Path) -> PathBuf {
        let by_id = self.projects().join(id);
        if by_id.exists() {
            return by_id;
        }
        let by_path = self.projects().join(path_digest(git_dir));
        let is_own = match owner(&by_path) {
            Some(owner) => owner == id,
            None => was_known_by_path(git_dir, &by_path),
        };
        if is_own {
            return by_path;
        }
        let mut folders = self.project_folders();
        let moved = folders.find(|folder| owner(folder).as_deref() == Some(id));
        moved.unwrap_or(by_id)
    }

    fn project_folders(&self) -> impl Iterator<Item = PathBuf> + use<> {
        let entries = fs::read_dir(self.projects()).into_iter().flatten();
        let paths = entries.flatten().map(|entry| entry.path());
        paths.filter(|path| path.is_dir())
    }

    /// Lists every project that FTL has run in, with the path where it was last used. A project
    /// whose state is damaged gives an error, and does not hide the others.
    pub fn all_projects(&self) -> Vec<Result<ProjectHome, ConfigError>> {
        let open = |folder: PathBuf| {
            let mut project = ProjectHome {
                home: self.clone(),
                folder,
                root: PathBuf::new(),
                git_dir: PathBuf::new(),
                id: None,
            };
            let state = project.state()?;
            if state.is_from_backup {
                let problem = "it is damaged; `ftl config` in that project restores it";
                return Err(ConfigError::invalid(&project.state_file(), problem));
            }
            project.root = state.root.into();
            project.git_dir = state.git_dir.into();
            Ok(project)
        };
        self.project_folders().map(open).collect()
    }
}

fn owner(folder: &Path) -> Option<String> {
    let id = fs::read_to_string(folder.join(OWNER_FILE)).ok()?;
    (!id.is_empty()).then_some(id)
}

impl ProjectHome {
    /// Creates the project's folder, and stores the id that links it to the repository.
    pub fn create(&self) -> io::Result<()> {
        create_private(&self.folder)?;
        let Some(id) = &self.id else {
            return Ok(());
        };
        if !self.folder.ends_with(id) && owner(&self.folder).is_none() {
            fs::write(self.folder.join(OWNER_FILE), id)?;
        }
        if stored_id(&self.git_dir).as_ref() != Some(id) && self.has_git_dir() {
            // A repository that cannot be written to keeps its derived id, until it moves.
            let _ = store_id(&self.git_dir, id);
        }
        Ok(())
    }

    /// Whether the git folder still exists. If that cannot be checked, it is assumed to.
    fn has_git_dir(&self) -> bool {
        self.git_dir.is_absolute() && self.git_dir.join("HEAD").try_exists().unwrap_or(true)
    }

    /// Whether its repository has been moved, deleted or replaced by another since its last use.
    pub fn is_gone(&self) -> bool {
        !self.has_git_dir() || self.home.project(&self.root, &self.git_dir).folder != self.folder
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn git_dir(&self) -> &Path {
        &self.git_dir
    }

    pub fn home(&self) -> &Home {
        &self.home
    }

    pub fn state_file(&self) -> PathBuf {
        self.folder.join("state.json")
    }

    /// The link that marks this working tree as being changed, and so as needing recovery if FTL is
    /// killed.
    pub fn recovery_marker(&self) -> PathBuf {
        self.home
            .recovery_marker_folder()
            .join(path_digest(&self.root))
    }

    /// A file that counts the runs since the project was last pruned, with one byte for each.
    pub fn run_counter(&self) -> PathBuf {
        self.folder.join("runs")
    }

    /// The cache of the layers that `setup`, `share` and installed packages make.
    pub fn environment(&self) -> PathBuf {
        self.folder.join("environment")
    }

    /// The folder of a task's transcript and other notes. It lasts as long as the task's record,
    /// whereas its sandbox's folder may go earlier. No sandbox sees it.
    pub fn task_notes(&self, task: &Token) -> PathBuf {
        self.folder.join("notes").join(task.as_str())
    }

    pub fn plans(&self) -> PathBuf {
        self.folder.join("plans")
    }

    pub fn layers(&self) -> PathBuf {
        self.folder.join("layers")
    }
}

/// The id that is stored in `git_dir`, if any.
fn stored_id(git_dir: &Path) -> Option<String> {
    let text = fs::read_to_string(git_dir.join(ID_FILE)).ok()?;
    // The id becomes a folder's name, so check its form.
    let id = Token::try_from(text.strip_prefix(ID_PREFIX)?.trim().to_owned()).ok()?;
    Some(id.as_str().into())
}

fn store_id(git_dir: &Path, id: &str) -> io::Result<()> {
    let mut temporary = tempfile::Builder::new()
        .permissions(fs::Permissions::from_mode(0o666))
        .tempfile_in(git_dir)?;
    writeln!(temporary, "{ID_PREFIX}{id}")?;
    temporary.persist(git_dir.join(ID_FILE))?;
    Ok(())
}

/// Computes an id for a repository that has none stored. Processes that start together get the same
/// id, and a new repository at the same path gets another.
fn derived_id(git_dir: &Path) -> String {
    let folder = fs::metadata(git_dir).ok();
    let inode = folder.as_ref().map(MetadataExt::ino);
    // Inode numbers are reused, so the creation time is included too. If the file system records
    // none, the modification time of git's `config` serves instead.
    let born = folder.and_then(|folder| folder.created().ok());
    let born = born.or_else(|| fs::metadata(git_dir.join("config")).ok()?.modified().ok());
    let digest = Sha256::digest(format!("{git_dir:?} {inode:?} {born:?}"));
    hex::encode(&digest[..8])
}

/// Whether `git_dir` is a copy of `original`, which still exists and has the same id.
fn is_copy(git_dir: &Path, original: &Path, id: &str) -> bool {
    let identity = |path| fs::metadata(path).map(|found| (found.dev(), found.ino()));
    git_dir != original
        && stored_id(original).as_deref() == Some(id)
        && identity(git_dir).ok() != identity(original).ok()
}

/// Whether FTL 0.2 made the project folder `folder` for the repository at `git_dir`. That version
/// identified a repository by its path alone. The test uses only facts that survive a restore from
/// backup.
fn was_known_by_path(git_dir: &Path, folder: &Path) -> bool {
    let Ok(saved) = fs::metadata(folder.join("state.json")).and_then(|file| file.modified()) else {
        return false;
    };
    let entries = fs::read_dir(git_dir).into_iter().flatten().flatten();
    let written = entries.filter_map(|entry| entry.metadata().ok()?.modified().ok());
    let born = fs::metadata(git_dir).and_then(|found| found.created());
    let existed_then = written.chain(born).any(|time| time <= saved);
    // Git keeps `refs/ftl` after its last ref is deleted. A reftable has no such folder to check.
    let has_had_tasks = ["refs/ftl", "reftable"].map(|name| git_dir.join(name).is_dir());
    existed_then && (has_had_tasks.contains(&true) || !folder.join("runs").exists())
}
