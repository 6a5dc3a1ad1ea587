//! Parses and completes the lines typed at the interactive shell.

use super::mistakes::{self, Meant};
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

A line that looks like some other command is not sent, unless it is in quotes.
Ctrl-C stops the agent, and keeps its work.
";

pub const COMMANDS: [&str; 10] = [
    "diff", "test", "merge", "done", "reject", "list", "restore", "help", "exit", "quit",
];

/// What a line typed at the interactive shell asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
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
    /// A mistyped command, or one that the shell lacks. It must not start a task either.
    Mistake(Meant),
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
            _ => match unquoted(line) {
                Some("") => Self::Nothing,
                Some(text) => Self::Text(text),
                None => mistakes::meant_by(line).map_or(Self::Text(line), Self::Mistake),
            },
        }
    }
}

/// Returns what is between the quotes, if the whole line is one quotation.
fn unquoted(line: &str) -> Option<&str> {
    ['"', '\''].into_iter().find_map(|quote| {
        let text = line.strip_prefix(quote)?.strip_suffix(quote)?;
        (!text.contains(quote)).then(|| text.trim())
    })
}

pub fn completions(invocation: &Invocation, start: &str) -> Vec<String> {
    if !start.starts_with("restore ") {
        let lines = COMMANDS.into_iter().chain(["list all"]);
        return lines
            .map(|line| line.replace("restore", "restore "))
            .collect();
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

    #[test]
    fn quotes_make_any_line_a_task() {
        assert_eq!(Command::parse("\"diff\""), Command::Text("diff"));
        assert_eq!(Command::parse("'run tests'"), Command::Text("run tests"));
        assert_eq!(Command::parse("\" \""), Command::Nothing);
        let two_quotations = r#""Save" should read "Send""#;
        assert_eq!(
            Command::parse(two_quotations),
            Command::Text(two_quotations)
        );
    }
}
