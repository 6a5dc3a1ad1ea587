//! What an agent needs inside a sandbox before it can start.

use std::path::{Path, PathBuf};

use bytes::Bytes;

use ftl_sandbox::{Mount, Runner};

use super::environment::mounts::{is_forbidden, mask};
use crate::agents::Profile;
use crate::agents::install::{self, Install, Kind};
use crate::flow::context::Project;
use crate::flow::{Failure, Result};

const FOLDER: &str = "/ftl/programs";

#[derive(Default)]
pub struct Programs {
    pub mounts: Vec<Mount>,
    pub masked: Vec<PathBuf>,
    pub links: Vec<(PathBuf, PathBuf)>,
    pub files: Vec<(String, Bytes)>,
}

impl Programs {
    /// An image brings its own programs, and a path names one that is inside already.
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
        if matches!(
            found.kind,
            Kind::Package {
                needs_node: true,
                ..
            }
        ) && let Some(node) = install::locate("node")
        {
            programs.add("node", node, &[]);
        }
        programs.add(name, found, profile.companions);
        Ok(programs)
    }

    /// An agent that is installed in the project or at the top of the home would bring those along.
    pub fn check(self, project: &Project) -> Result<Self> {
        let mut folders = self.mounts.iter().filter(|mount| mount.host.is_dir());
        let Some(mount) = folders.find(|mount| is_forbidden(project, &mount.host)) else {
            return Ok(self);
        };
        let place = mount.host.display();
        Err(Failure::not_ready(format!(
            "the agent is installed in {place}, which a sandbox must not see"
        ))
        .hint("install it by itself, outside the project"))
    }

    fn add(&mut self, name: &str, install: Install, companions: &[&str]) {
        let Install { program, kind } = install;
        let folder = Path::new(FOLDER).join(name);
        let mut show = |host: PathBuf, inside| self.mounts.push(Mount { host, inside });
        let inside = match kind {
            _ if program.starts_with("/usr") => program,
            Kind::Alone => {
                for other in companions
                    .iter()
                    .filter(|other| program.with_file_name(other).is_file())
                {
                    show(program.with_file_name(other), folder.join(other));
                }
                show(program, folder.join(name));
                folder.join(name)
            }
            Kind::Package { root, .. } => {
                let inside = folder.join(program.strip_prefix(&root).unwrap_or(&program));
                mask(&root, &folder, &mut self.masked);
                show(root, folder);
                inside
            }
            Kind::InPlace(folders) => {
                for place in folders
                    .into_iter()
                    .filter(|place| !place.starts_with("/usr"))
                {
                    mask(&place, &place, &mut self.masked);
                    show(place.clone(), place);
                }
                program
            }
        };
        self.links
            .push((Path::new(ftl_sandbox::PROGRAMS).join(name), inside));
    }
}
