use crate::flow::Result;
use crate::flow::ci::hooks;
use crate::ui;

/// Install or remove the git hooks that run `ftl check`
#[derive(clap::Subcommand)]
pub enum Command {
    /// The whole gate on tasks' commits, and the credential lint on your own
    Install {
        /// The whole gate on every commit
        #[arg(long)]
        all: bool,
    },
    /// Put back the hooks from before
    Uninstall,
}

pub fn run(command: Command) -> Result<()> {
    let mut backups = Vec::new();
    let done = perform(command, &mut backups);
    for place in backups {
        ui::warn(format!(
            "a hook that FTL did not write that way no longer runs; it is saved as {}",
            place.display()
        ));
    }
    done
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
