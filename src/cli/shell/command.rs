//! Parses and completes the lines typed at the interactive shell.

use crate::flow::context::Invocation;
use crate::flow::storage::snapshots;

pub const HELP: &str = "\
Text starts a task, or follows up the active one in the same sandbox.

  diff          show the active task's patch
  test          run its tests again
  merge, done   review it, then approve or reject it
  reject        drop it; its patch stays recoverable
  list [all]    this project's snapshots, or every project's
  restore ID    put your files back as a snapshot has them
  help          show this
  exit          leave, as Ctrl-D does; the active task stays pending

Ctrl-C stops the agent, and keeps its work.
";

const WORDS: [&str; 11] = [
    "diff", "test", "merge", "done", "reject", "list", "list all", "restore ", "help", "exit",
    "quit",
];

/// What a line typed at the interactive shell asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command<'a> {
    Nothing,
    Diff,
    Test,
    Merge,
    Reject,
    List {
        all: bool,
    },
    Restore(Option<&'a str>),
    Help,
    Exit,
    /// An answer to a review, typed when no review is open. It must not start a task.
    ReviewAnswer,
    /// Anything else, which starts a task or follows up the active one.
    Text(&'a str),
}

impl<'a> Command<'a> {
    /// Only a whole line is a command, so "test the parser" is a task.
    pub fn parse(line: &'a str) -> Self {
        let lowered = line.to_lowercase();
        match lowered.split_whitespace().take(3).collect::<Vec<_>>()[..] {
            [] => Self::Nothing,
            ["diff"] => Self::Diff,
            ["test"] => Self::Test,
            ["merge" | "done"] => Self::Merge,
            ["reject"] => Self::Reject,
            ["list"] => Self::List { all: false },
            ["list", "all"] => Self::List { all: true },
            ["restore"] | ["restore", _] => Self::Restore(line.split_whitespace().nth(1)),
            ["help" | "?"] => Self::Help,
            ["exit" | "quit"] => Self::Exit,
            ["a" | "approve" | "b" | "branch" | "r" | "q"] => Self::ReviewAnswer,
            _ => Self::Text(line),
        }
    }
}

pub fn completions(invocation: &Invocation, start: &str) -> Vec<String> {
    if !start.starts_with("restore ") {
        return WORDS.map(String::from).into();
    }
    let (snapshots, _) = snapshots::list(invocation, false).unwrap_or_default();
    let line = |id| format!("restore {id}");
    snapshots
        .into_iter()
        .map(|snapshot| line(snapshot.id))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_line_is_a_command() {
        assert_eq!(Command::parse("List  ALL"), Command::List { all: true });
        assert_eq!(Command::parse("Restore Ab1"), Command::Restore(Some("Ab1")));
        for task in ["test the parser", "list all users", "restore the old form"] {
            assert_eq!(Command::parse(task), Command::Text(task));
        }
    }
}
