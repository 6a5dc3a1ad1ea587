//! Puts the project's own tools on a command's `PATH`.

use bytes::Bytes;

use ftl_core::domain::path::RepoPath;
use ftl_guest::protocol::{Command, WORKSPACE};
use ftl_sandbox::PROGRAMS;

const PROJECT_FOLDERS: [&str; 2] = [".venv/bin", "node_modules/.bin"];
/// Runs `$1` as found on the search path `$0`, and leaves `PATH` as it is.
const START_AGENT: &str = r#"program=$(PATH=$0; command -v "$1") || {
    echo "cannot run \"$1\" in the sandbox: No such file or directory" >&2; exit 127; }
shift; exec "$program" "$@""#;

/// Adds the tool folders in the command's working folder, and in each folder above it, to its
/// `PATH`. They come before the system's programs, but never replace the agent itself, except in
/// the user's own image. `is_agent_in_ftls_image` is true if the command is an agent that runs in
/// FTL's image.
pub fn add_project_folders(command: &mut Command, is_agent_in_ftls_image: bool) {
    let mut variables = command.environment.iter_mut();
    let Some((_, path)) = variables.find(|(name, _)| name == "PATH") else {
        return;
    };
    // Without an image, the agent is in `PROGRAMS`, which stays first. In FTL's image, a shell
    // finds it on the original `PATH`. The user's own image may have no shell to do that.
    if is_agent_in_ftls_image {
        let start = ["/bin/sh", "-c", START_AGENT, path];
        let start = start.map(|word| Bytes::copy_from_slice(word.as_bytes()));
        command.arguments.splice(..0, start);
    }
    let start = RepoPath::new(&command.folder).unwrap_or_else(|_| RepoPath::root());
    let mut folders = vec![PROGRAMS.to_owned()];
    for folder in start.as_path().ancestors() {
        for tools in PROJECT_FOLDERS {
            let tools = folder.join(tools);
            // A colon cannot be written in a `PATH`.
            let tools = tools.to_str().filter(|tools| !tools.contains(':'));
            folders.extend(tools.map(|tools| format!("{WORKSPACE}/{tools}")));
        }
    }
    let others = path.split(':').filter(|folder| *folder != PROGRAMS);
    folders.extend(others.map(String::from));
    *path = folders.join(":");
}
