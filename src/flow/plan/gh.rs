//! Borrows the user's login from `gh`, GitHub's own command-line program.

use std::process::{Command, Stdio};

use ftl_core::trusted::secrets::Credential;
use ftl_services::outreach::github;

use crate::flow::context::Project;

/// Returns the token that `gh` has for the host whose API FTL will call. Returns None if `gh` is
/// not installed, or not logged in there.
pub fn token(project: &Project) -> Option<Credential> {
    let endpoint = project.environment.get("GITHUB_API_URL");
    let host = github::login_host(endpoint.map(String::as_str))?;
    // A relative folder in PATH could find a `gh` that an agent's patch has put in the project.
    let program = which::which_all_global("gh")
        .ok()?
        .find(|path| path.is_absolute() && !path.starts_with(project.repo.root()))?;
    let output = Command::new(program)
        .args(["auth", "token", "--hostname", &host])
        .stdin(Stdio::null())
        .output()
        .ok()?;
    let token = str::from_utf8(&output.stdout).ok()?.trim();
    let is_token = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    (output.status.success() && is_token).then(|| Credential::new("GH_TOKEN", token))
}
