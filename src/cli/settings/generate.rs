//! Generates the shell completions and the man pages.

use std::path::PathBuf;

use crate::cli::help;
use crate::flow::{Failure, Result};
use crate::ui;

/// Print a script that adds tab completion to your shell
#[derive(clap::Args)]
pub struct Completions {
    /// Your shell
    shell: clap_complete::Shell,
}

/// Write the man pages, which `git ftl --help` shows
#[derive(clap::Args)]
pub struct Man {
    /// A `man1` folder that `man` searches, such as ~/.local/share/man/man1
    folder: PathBuf,
}

pub fn completions(Completions { shell }: Completions) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut help::command(), "ftl", &mut script);
    Ok(ui::output(script)?)
}

pub fn man(Man { folder }: Man) -> Result<()> {
    let write = || {
        std::fs::create_dir_all(&folder)?;
        clap_mangen::generate_to(help::command(), &folder)?;
        std::fs::copy(folder.join("ftl.1"), folder.join("git-ftl.1"))
    };
    write().map_err(|error| {
        Failure::refused(format!("cannot write in {}: {error}", folder.display()))
    })?;
    ui::say(format!("Wrote the man pages in {}.", folder.display()));
    Ok(())
}
