//! Tab completion for the user's shell.
//!
//! Each shell has a short script in this folder. On every Tab, it runs
//!
//! ```text
//! ftl completions SHELL --complete=WORD -- EARLIER-WORDS…
//! ```
//!
//! and gets a line for each candidate: its text, a tab and its description. If there is none, the
//! shell completes file names. Users save these scripts, so that exchange must never change. This is
//! also why they are not clap's own scripts, which work only with the build that printed them.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use clap::{Arg, Command, ValueHint};
use clap_complete::engine::{self, ArgValueCompleter, CompletionCandidate};

use ftl_core::domain::id::TaskName;
use ftl_core::domain::task::Heading;
use ftl_repo::Repo;
use ftl_repo::tasks::Listed;

use crate::cli::help;
use crate::flow::Result;
use crate::flow::patch::fetched::TaskOrBranchName;
use crate::ui::{self, escape};

/// Print a script that adds tab completion to your shell
#[derive(clap::Args)]
pub struct Arguments {
    /// Your shell
    shell: Shell,
    /// Print what this word could become, instead of the script
    #[arg(long, hide = true)]
    complete: Option<OsString>,
    /// The words between `ftl` and that one
    #[arg(last = true, hide = true, requires = "complete")]
    earlier: Vec<OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Shell {
    Bash,
    Elvish,
    Fish,
    Powershell,
    Zsh,
}

/// Which names an argument takes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Names {
    Tasks,
    TasksAndBranches,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let text = match arguments.complete {
        Some(word) => candidates(arguments.earlier, word),
        None => script(arguments.shell).into(),
    };
    Ok(ui::output(text)?)
}

fn script(shell: Shell) -> &'static str {
    match shell {
        Shell::Bash => include_str!("ftl.bash"),
        Shell::Elvish => include_str!("ftl.elv"),
        Shell::Fish => include_str!("ftl.fish"),
        Shell::Powershell => include_str!("ftl.ps1"),
        Shell::Zsh => include_str!("ftl.zsh"),
    }
}

/// Returns a line for each way to complete `word`. Options count only once their `-` is typed.
fn candidates(earlier: Vec<OsString>, word: OsString) -> String {
    let wants_options = word.as_encoded_bytes().starts_with(b"-");
    let words = [vec!["ftl".into()], earlier, vec![word]].concat();
    let position = words.len() - 1;
    let mut command = with_completers(help::command());
    let found = engine::complete(&mut command, words, position, None).unwrap_or_default();
    let line = |candidate: &CompletionCandidate| {
        let text = candidate.get_value().to_str()?;
        let help = candidate.get_help().map(ToString::to_string);
        let description = help.as_deref().and_then(|help| help.lines().next());
        (wants_options || !text.starts_with('-'))
            .then(|| format!("{text}\t{}\n", description.unwrap_or_default()))
    };
    found.iter().filter_map(line).collect()
}

/// Teaches every argument of `command` and of its subcommands to complete the names that it takes.
fn with_completers(command: Command) -> Command {
    let teach = |argument: Arg| match Names::of(&argument) {
        Some(names) => argument.add(ArgValueCompleter::new(move |start: &OsStr| {
            names.starting_with(&start.to_string_lossy())
        })),
        // The shell knows best how to quote the names of files.
        None if argument.get_value_hint() == ValueHint::AnyPath => {
            argument.value_hint(ValueHint::Other)
        }
        None => argument,
    };
    command.mut_args(teach).mut_subcommands(with_completers)
}

impl Names {
    /// Returns None unless the argument names a task that exists. `--name` names a new one.
    fn of(argument: &Arg) -> Option<Self> {
        let value_type = argument.get_value_parser().type_id();
        // An argument such as that of `apply`, which may also be a file.
        let mut labels = argument.get_value_names().into_iter().flatten();
        let has_alternatives = labels.any(|label| label.starts_with("NAME|"));
        if value_type == TypeId::of::<TaskOrBranchName>() || has_alternatives {
            return Some(Self::TasksAndBranches);
        }
        let is_new = argument.get_long() == Some("name");
        (value_type == TypeId::of::<TaskName>() && !is_new).then_some(Self::Tasks)
    }

    /// Each task is offered by its plain name, and as a branch only once a `/` has been typed.
    fn starting_with(self, start: &str) -> Vec<CompletionCandidate> {
        let mut names = self.read().unwrap_or_default();
        names
            .retain(|name, _| name.starts_with(start) && name.contains('/') == start.contains('/'));
        let candidate = |(name, description): (String, String)| {
            CompletionCandidate::new(name).help(Some(escape::line(&description).into()))
        };
        names.into_iter().map(candidate).collect()
    }

    /// Returns each spelling of each name, with a description. It reads the records as they are,
    /// since bringing them up to date would take time and change them.
    fn read(self) -> ftl_repo::Result<BTreeMap<String, String>> {
        let repo = Repo::discover(None)?;
        let mut names = BTreeMap::new();
        if self == Self::TasksAndBranches {
            for (label, name) in repo.task_branches()? {
                let description = format!("the branch {label}");
                let spellings = [name.to_string(), name.branch(), label];
                names.extend(spellings.map(|spelling| (spelling, description.clone())));
            }
        }
        for listed in repo.headings()?.into_iter().flatten() {
            let heading = match listed {
                Listed::Heading(heading) => heading,
                Listed::Whole(stored) => Heading::of(&stored.task),
            };
            let description = format!("{}: {}", heading.state, heading.title);
            let spellings = [heading.name.to_string(), heading.name.branch()];
            names.extend(spellings.map(|spelling| (spelling, description.clone())));
        }
        Ok(names)
    }
}
