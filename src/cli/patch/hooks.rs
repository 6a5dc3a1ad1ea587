use crate::flow::Result;
use crate::flow::ci::hooks;
use crate::ui;

/// Install or remove the git hooks that run `ftl check`
#[derive(clap::Subcommand)]
pub enum Command {
    /// Install hooks that check tasks' commits in full, and your own only for secrets
    Install {
        /// Check every commit in full
        #[arg(long)]
        all: bool,
    },
    /// Remove FTL's hooks, and put back the ones that you had
    Uninstall,
}

pub fn run(command: Command) -> Result<()> {
    let mut backups = Vec::new();
    let result = perform(command, &mut backups);
    for backup in backups {
        ui::warn(format!(
            "a hook that was edited, or that FTL did not write, no longer runs; it is saved as {}",
            backup.display()
        ));
    }
    result
}

fn perform(command: Command, backups: &mut hooks::Backups) -> Result<()> {
    ui::say(match command {
        Command::Install { all } => {
            let (folder, names) = hooks::install(all, backups)?;
            format!(
                "Installed {} in {}. Hooks that you had still run.",
                names.join(", "),
                folder.display()
            )
        }
        Command::Uninstall if hooks::uninstall(backups)? => "Removed FTL's hooks.".into(),
        Command::Uninstall => "FTL's hooks are not installed here.".into(),
    });
    Ok(())
}
