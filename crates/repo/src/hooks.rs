//! Where git looks for hooks, and the settings that say so.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::{Repo, Result};

/// The setting that remembers the value of `core.hooksPath` from before `ftl hooks install` pointed
/// it at FTL's own folder.
pub const KEPT_HOOKS: &str = "ftl.keptHooks";
pub const HOOKS_PATH: &str = "core.hooksPath";

impl Repo {
    /// Returns the path that the git setting `key` names, with `~` expanded.
    pub fn path_setting(&self, key: &str) -> Option<PathBuf> {
        self.objects
            .config_snapshot()
            .trusted_path(key)
            .ok()
            .flatten()
    }

    /// Returns the value of `key` in this repository's own config file.
    pub fn local_setting(&self, key: &str) -> Result<Option<String>> {
        let output = self
            .git
            .call("config")
            .args(["--local", "--get", key])
            .run_accepting(&[0, 1])?;
        let value = String::from_utf8_lossy(&output.stdout);
        Ok(output
            .status
            .success()
            .then(|| value.trim_end_matches('\n').into()))
    }

    /// Sets `key` in the git config file `file`.
    pub fn set_in_file(&self, file: &Path, key: &str, value: &OsStr) -> Result<()> {
        let call = self.git.call("config").args(["--file"]).args([file]);
        call.args(["--", key]).args([value]).run().map(drop)
    }

    /// Sets `key` in this repository's own config file, or removes it if `value` is None.
    pub fn set_local(&self, key: &str, value: Option<&OsStr>) -> Result<()> {
        let call = self.git.call("config").args(["--local"]);
        match value {
            Some(value) => call.args(["--", key]).args([value]).run().map(drop),
            None => call.args(["--unset", key]).run_accepting(&[0, 5]).map(drop),
        }
    }
}
