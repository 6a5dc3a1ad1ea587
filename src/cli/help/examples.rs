//! The examples at the end of each command's help.

use clap::Command;

/// What each example does, and its command line. The word after `ftl` says whose help it is in.
const EXAMPLES: &[(&str, &str)] = &[
    (
        "Start a task named login; in a terminal, the review follows",
        "ftl code --name login 'add a login form'",
    ),
    (
        "Ask for a further change to that task",
        "ftl code --continue login 'also check the email address'",
    ),
    (
        "Make three attempts, then choose the best",
        "ftl code -n 3 --name cache 'add a cache'",
    ),
    (
        "Start a long job in the background",
        "ftl run -d --name upgrade -- scripts/upgrade",
    ),
    (
        "Run a formatter in the sandbox, and review what it changes",
        "ftl run --name format -- black .",
    ),
    (
        "Fix something yourself in a task's sandbox",
        "ftl run --continue login -- bash",
    ),
    (
        "Bring your newer files into the task named login",
        "ftl sync login",
    ),
    (
        "Do that, and have the agent resolve any conflicts",
        "ftl sync login --resolve",
    ),
    (
        "Change a file of the task named login in your editor",
        "ftl edit login app.py",
    ),
    (
        "Take the edits that you made in its worktree",
        "ftl edit login --from ../shop-login",
    ),
    ("See the tasks of all your projects", "ftl watch"),
    (
        "Join the task named login; Ctrl-\\ leaves it again",
        "ftl attach login",
    ),
    (
        "Wait for two tasks, and print them for a script",
        "ftl wait login cache --json",
    ),
    (
        "End the task named login, and keep its work",
        "ftl stop login",
    ),
    (
        "See what is running in the task named login",
        "ftl exec login -- ps x",
    ),
    ("Open a shell beside its agent", "ftl exec login -- bash"),
    (
        "Follow what the agent of the task named login says and runs",
        "ftl transcript login -f",
    ),
    ("Remove the task named login", "ftl rm login"),
    ("List the tasks and their states", "ftl list"),
    ("Print them for a script", "ftl list --json"),
    ("See what the task named login did", "ftl show login"),
    (
        "See what a teammate's fetched branch does",
        "ftl show origin/ftl/login",
    ),
    ("Read the patch of the task named login", "ftl diff login"),
    (
        "See how much it changes in each file of one folder",
        "ftl diff login --stat src",
    ),
    (
        "Read the patch, ask questions about it, and decide",
        "ftl review login",
    ),
    (
        "Review a teammate's fetched branch",
        "ftl review origin/ftl/login",
    ),
    (
        "Commit the patch to the branch ftl/login; your files do not change",
        "ftl approve login",
    ),
    (
        "Choose its hunks, and word the commit yourself",
        "ftl approve login -p -m 'Add a login form'",
    ),
    (
        "Accept a held file that you have read, and leave another file out",
        "ftl approve login --allow .github/workflows/ci.yml --skip notes.txt",
    ),
    (
        "Reject a task; `ftl diff login` still prints its patch",
        "ftl reject login",
    ),
    ("Reject several", "ftl reject cache-1 cache-3"),
    (
        "Change your files, without staging or committing anything",
        "ftl apply login",
    ),
    ("Also commit the change", "ftl apply login --commit"),
    (
        "Write conflict markers where it conflicts with your edits",
        "ftl apply login --merge",
    ),
    (
        "Take back the last `ftl apply` or `ftl snapshots restore`",
        "ftl undo",
    ),
    ("See what FTL stops, in a throw-away project", "ftl demo"),
    (
        "Find a sandbox, and ask for the agent's API key",
        "ftl setup",
    ),
    (
        "Use Docker, with an image that also has Codex and Aider",
        "ftl setup --sandbox docker --target agents",
    ),
    (
        "Save a key, typed at a hidden prompt; it never enters a sandbox",
        "ftl auth ANTHROPIC_API_KEY",
    ),
    (
        "Answer a question for each setting that FTL proposes",
        "ftl init",
    ),
    ("Check the sandbox, the agent and its key", "ftl doctor"),
    ("Show what is set, and in which file", "ftl config"),
    (
        "Set this project's test command",
        "ftl config set test 'pytest -q'",
    ),
    (
        "Give agents two hours, in all your projects",
        "ftl config set timeout 7200 --global",
    ),
    (
        "Read the settings that could widen an agent's access, then answer",
        "ftl trust",
    ),
    (
        "Run the project's tests and the generated tests in a fresh sandbox",
        "ftl test login",
    ),
    (
        "Make the copies login-1 and login-2, and give both a follow-up",
        "ftl fork login -n 2 'add rate limiting'",
    ),
    (
        "Copy a task in a virtual machine twice, with its server still running",
        "ftl fork server --live -n 2",
    ),
    (
        "Rank cache-1, cache-2 and so on by tests, findings, size and cost",
        "ftl compare cache",
    ),
    (
        "Also show how two attempts differ",
        "ftl compare cache-1 cache-3",
    ),
    (
        "Try the task's code in a folder beside your project",
        "ftl worktree login",
    ),
    (
        "Print the patch in the form that `git am` takes",
        "ftl export login",
    ),
    (
        "Save the files that FTL kept out of the patch",
        "ftl export login --withheld ../withheld",
    ),
    (
        "List this project's snapshots, oldest first",
        "ftl snapshots",
    ),
    (
        "Put your files back as they were when the task login started",
        "ftl snapshots restore login",
    ),
    (
        "Allow downloads from one host",
        "ftl allow 'GET docs.example.com'",
    ),
    (
        "Let agents use a secret in requests to one host",
        "ftl allow --secret MAPS_KEY maps.example.com",
    ),
    (
        "List the rules, saved answers and secrets' hosts",
        "ftl allow",
    ),
    (
        "See which variables count as secrets; no value is printed",
        "ftl secrets",
    ),
    (
        "Show the last 50 events: tasks, tests, approvals and connections",
        "ftl logs -n 50",
    ),
    (
        "Push ftl/login and open a pull request, after asking you",
        "ftl pr login",
    ),
    (
        "Open a draft, with your own description",
        "ftl pr login --draft --body-file notes.md",
    ),
    (
        "Show the plan, and run nothing",
        "ftl plan --dry-run 'add a login form, open a PR, and Slack Brian'",
    ),
    ("Continue this project's last plan", "ftl plan --resume"),
    (
        "Add one person",
        "ftl contacts add 'Brian Smith' --email brian@example.com",
    ),
    (
        "Import the members of your Slack workspace",
        "ftl contacts import slack",
    ),
    ("Check the commits that main lacks", "ftl check main..HEAD"),
    ("Check what you are about to commit", "ftl check --staged"),
    (
        "In GitHub Actions, annotate the pull request",
        "ftl check origin/main..HEAD --format github",
    ),
    ("Check each commit, merge and push", "ftl hooks install"),
    (
        "What to give your editor as its agent's command",
        "ftl acp --agent codex",
    ),
    ("Free disk space; pending work is never removed", "ftl gc"),
    (
        "Print the script, to save where bash loads its completions",
        "ftl completions bash",
    ),
    (
        "Install the pages for your user",
        "ftl man ~/.local/share/man/man1",
    ),
];

/// Ends the help of `command` with its examples.
pub fn add_to(command: Command) -> Command {
    let header = command.get_styles().get_header();
    let examples: Vec<_> = examples_of(command.get_name())
        .map(|(purpose, line)| format!("  # {purpose}\n  {line}"))
        .collect();
    let text = format!("{header}Examples:{header:#}\n{}", examples.join("\n\n"));
    command.after_help(text)
}

fn examples_of(name: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    let all = EXAMPLES.iter().copied();
    all.filter(move |(_, line)| line.split(' ').nth(1) == Some(name))
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use super::*;
    use crate::cli::Arguments;

    #[test]
    fn every_example_is_a_valid_command_line() {
        for (_, line) in EXAMPLES {
            let words = shlex::split(line).unwrap();
            assert_eq!(words[0], "ftl");
            if let Err(error) = Arguments::try_parse_from(words) {
                panic!("`{line}` does not parse: {error}");
            }
        }
    }

    #[test]
    fn every_command_has_one_to_three_examples() {
        for command in Arguments::command().get_subcommands() {
            let name = command.get_name();
            let count = examples_of(name).count();
            assert!((1..=3).contains(&count), "`{name}` has {count} examples");
        }
    }
}
