//! Shows long output in the pager that git would use.

use std::io::{self, Write};
use std::process::{Command, Stdio};

use super::To;

/// The options that git gives `less`: colours, and no paging of what fits on a screen.
pub const LIKE_GIT: &str = "FRX";
/// Options that keep `less` open even for a short text, for a caller that redraws the screen
/// afterwards.
pub const ALWAYS_WAIT: &str = "R";
/// The shell's exit codes for a command that is not executable or not found.
const CANNOT_RUN: [i32; 2] = [126, 127];

/// Shows `text` in `pager`, which is a shell command. `less_options` apply unless the user has set
/// `LESS`.
pub fn show(pager: &str, less_options: &str, text: &str, to: To) -> io::Result<()> {
    let mut command = Command::new("sh");
    for (name, options) in [("LESS", less_options), ("LV", "-c")] {
        command.env(name, std::env::var_os(name).unwrap_or(options.into()));
    }
    if to == To::Stderr {
        command.stdout(io::stderr());
    }
    let mut child = command.args(["-c", pager]).stdin(Stdio::piped()).spawn()?;
    if let Some(mut input) = child.stdin.take() {
        // The user may quit the pager before it has read everything.
        let _ = input.write_all(text.as_bytes());
    }
    match child.wait()?.code() {
        Some(code) if CANNOT_RUN.contains(&code) => Err(io::Error::other(format!(
            "the pager `{pager}` could not be run; set GIT_PAGER, core.pager or PAGER"
        ))),
        _ => Ok(()),
    }
}
