//! Generates the man pages.

use std::path::PathBuf;

use crate::cli::help;
use crate::flow::{Failure, Result};
use crate::ui;

/// Write the man pages, which `git ftl --help` shows
#[derive(clap::Args)]
pub struct Arguments {
    /// A `man1` folder that `man` searches, such as ~/.local/share/man/man1
    folder: PathBuf,
}

pub fn run(Arguments { folder }: Arguments) -> Result<()> {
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
