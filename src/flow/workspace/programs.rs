//! Finds the host's agent, and works out the mounts that bring it into a sandbox without an image.

use std::path::{Path, PathBuf};

use bytes::Bytes;

use ftl_sandbox::{Mount, Runner};

use super::environment::mounts::{is_forbidden, mask};
use crate::agents::Profile;
use crate::agents::install::{self, Install, InstallKind};
use crate::flow::context::Project;
use crate::flow::{Failure, Result};

const FOLDER: &str = "/ftl/programs";

/// The mounts, links and files that a sandbox needs to run an agent.
#[derive(Default)]
pub struct Programs {
    pub mounts: Vec<Mount>,
    /// Secret files inside the mounts, which are shown as empty.
    pub masked: Vec<PathBuf>,
    /// The links that put each program on the `PATH`, each as its path and its target.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// Files to write in the sandbox before the agent starts, each with its path.
    pub files: Vec<(String, Bytes)>,
}

impl Programs {
    /// Finds the agent on the host. Nothing is needed if the sandbox has an image, which has its
    /// own programs, or if the agent is given as a path, which is a path in the sandbox.
    pub fn for_agent(runner: &Runner, profile: &Profile) -> Result<Self> {
        let mut programs = Self::default();
        let name = &profile.program;
        if runner.capabilities().uses_image || name.contains('/') {
            return Ok(programs);
        }
        let found = install::locate(name).ok_or_else(|| {
            Failure::not_ready(format!("{} is not installed", profile.title))
                .hint(format!("install it, so that `{name}` is on your PATH"))
        })?;
        let needs_node = matches!(
            found.kind,
            InstallKind::Package {
                needs_node: true,
                ..
            }
        );
        if needs_node && let Some(node) = install::locate("node") {
            programs.add("node", node, &[]);
        }
        programs.add(name, found, profile.companions);
        Ok(programs)
    }

    /// Fails if mounting the agent would expose a private folder, as when it is installed in the
    /// project or at the top of the user's home.
    pub fn check(self, project: &Project) -> Result<Self> {
        let mut folders = self.mounts.iter().filter(|mount| mount.host.is_dir());
        let Some(mount) = folders.find(|mount| is_forbidden(project, &mount.host)) else {
            return Ok(self);
        };
        let path = mount.host.display();
        Err(Failure::not_ready(format!(
            "the agent is installed in {path}, which a sandbox must not see"
        ))
        .hint("install it by itself, outside the project"))
    }

    fn add(&mut self, name: &str, install: Install, companions: &[&str]) {
        let Install { program, kind } = install;
        let folder = Path::new(FOLDER).join(name);
        let mut show = |host: PathBuf, inside| self.mounts.push(Mount { host, inside });
        let inside = match kind {
            _ if program.starts_with("/usr") => program,
            InstallKind::Standalone => {
                for companion in companions {
                    let file = program.with_file_name(companion);
                    if file.is_file() {
                        show(file, folder.join(companion));
                    }
                }
                show(program, folder.join(name));
                folder.join(name)
            }
            InstallKind::Package { root, .. } => {
                let inside = folder.join(program.strip_prefix(&root).unwrap_or(&program));
                mask(&root, &folder, &mut self.masked);
                show(root, folder);
                inside
            }
            InstallKind::InPlace(folders) => {
                for path in folders {
                    if !path.starts_with("/usr") {
                        mask(&path, &path, &mut self.masked);
                        show(path.clone(), path);
                    }
                }
                program
            }
        };
        self.links
            .push((Path::new(ftl_sandbox::PROGRAMS).join(name), inside));
    }
}
