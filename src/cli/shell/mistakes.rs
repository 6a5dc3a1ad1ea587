//! Recognises a line that was meant as a command, so that it does not reach the agent and cost money.

use super::command::COMMANDS;
use crate::cli::help;
use crate::flow::Failure;

/// Commands that people type in any terminal out of habit.
const HABITS: [&str; 14] = [
    "cat", "cd", "clear", "cls", "dir", "history", "less", "ll", "ls", "nano", "pwd", "status",
    "vi", "vim",
];
/// FTL's commands whose work `merge` does in the shell.
const PARTS_OF_MERGE: [&str; 3] = ["review", "approve", "apply"];
/// A command with its argument has up to this many words besides its options. A request has more.
const MAX_COMMAND_WORDS: usize = 2;
/// A shorter name is one typo away from too many ordinary words.
const MIN_LETTERS_FOR_TYPO: usize = 4;

/// What a line that is no command of the shell was probably meant to be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Meant {
    /// This command of the shell.
    Shell(&'static str),
    /// This command of FTL, which the shell lacks.
    Ftl(String),
    /// A command of some other program.
    Other,
}

/// Returns None if the line reads as a request to the agent.
///
/// A line reads as a command if it starts with `ftl` or `git`. So does a short line that starts
/// with a `/`, or with the name of a command, give or take a typo.
pub fn meant_by(line: &str) -> Option<Meant> {
    let lowered = line.to_lowercase();
    let words: Vec<_> = lowered.split_whitespace().collect();
    // The word after an option may be its value.
    let previous_words = [""].iter().chain(&words);
    let pairs = previous_words.zip(&words);
    let plain_words = pairs.filter(|(previous, word)| !is_option(previous) && !is_option(word));
    match words[..] {
        ["ftl" | "git-ftl", name, ..] | ["git", "ftl", name, ..] => {
            Some(nearest(name, &ftl_commands()).map_or(Meant::Other, Meant::Ftl))
        }
        ["ftl" | "git", ..] => Some(Meant::Other),
        [first, ..] if plain_words.count() <= MAX_COMMAND_WORDS => {
            // The space may be the typo.
            let joined = words.concat();
            let split = COMMANDS.into_iter().find(|name| *name == joined);
            let name = first.trim_start_matches(['/', ':', '-']);
            let is_marked = name != first && !name.contains(['/', '.']);
            split
                .map(Meant::Shell)
                .or_else(|| command_named(name))
                .or(is_marked.then_some(Meant::Other))
        }
        _ => None,
    }
}

fn is_option(word: &str) -> bool {
    let name = word.trim_start_matches('-');
    name != word && name.starts_with(char::is_alphabetic)
}

fn command_named(word: &str) -> Option<Meant> {
    if HABITS.contains(&word) {
        return Some(Meant::Other);
    }
    let names = [COMMANDS.map(String::from).to_vec(), ftl_commands()].concat();
    let name = nearest(word, &names)?;
    if PARTS_OF_MERGE.contains(&name.as_str()) {
        return Some(Meant::Shell("merge"));
    }
    let own = COMMANDS.into_iter().find(|own| *own == name);
    Some(own.map_or(Meant::Ftl(name), Meant::Shell))
}

fn ftl_commands() -> Vec<String> {
    let command = help::command();
    let visible = command.get_subcommands().filter(|sub| !sub.is_hide_set());
    visible.map(|sub| sub.get_name().into()).collect()
}

/// Returns the name that `word` is, or else the first that is one typo away from it.
fn nearest(word: &str, names: &[String]) -> Option<String> {
    let typos = |name: &&String| strsim::osa_distance(word, name);
    let is_near = |name: &&String| typos(name) <= usize::from(name.len() >= MIN_LETTERS_FOR_TYPO);
    names.iter().filter(is_near).min_by_key(typos).cloned()
}

impl Meant {
    /// The failure does not repeat the line, which may hold a secret.
    pub fn failure(&self) -> Failure {
        let advice = match self {
            Self::Shell(name) => format!("did you mean `{name}`? `help` lists the commands"),
            Self::Ftl(name) => format!("run `ftl {name}` in another terminal, or after `exit`"),
            Self::Other => "`help` lists the commands of this shell".into(),
        };
        Failure::usage("that looks like a command, so it was not sent to the agent")
            .hint(advice)
            .hint("to send it, put the line in quotes")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistaken_command_is_recognised() {
        let ftl = |name: &str| Meant::Ftl(name.into());
        for (line, meant) in [
            ("aprove", Meant::Shell("merge")),
            ("/reveiw", Meant::Shell("merge")),
            ("approve t --allow .envrc", Meant::Shell("merge")),
            ("LSIT", Meant::Shell("list")),
            ("dif f", Meant::Shell("diff")),
            ("di ff", Meant::Shell("diff")),
            ("--help", Meant::Shell("help")),
            ("ftl list", ftl("list")),
            ("git ftl show add-login --json", ftl("show")),
            ("undo", ftl("undo")),
            ("fork x", ftl("fork")),
            ("git status", Meant::Other),
            ("git push origin main", Meant::Other),
            ("ls -la src", Meant::Other),
            ("/model opus", Meant::Other),
            (":wq", Meant::Other),
        ] {
            assert_eq!(meant_by(line), Some(meant), "{line}");
        }
    }

    #[test]
    fn a_short_request_is_no_mistake() {
        for line in [
            "add tests",
            "test the parser",
            "fix it",
            "do it",
            "yes",
            "continue",
            "refactor",
            "add --verbose",
            "test --verbose when it is piped",
            "run the tests - all of them",
            "/login returns 500",
            "/api/users fails",
            "clear the cache on logout",
        ] {
            assert_eq!(meant_by(line), None, "{line}");
        }
    }
}
