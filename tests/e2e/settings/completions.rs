//! Tab completion, in a real bash with the script that `ftl completions` prints.

use crate::support::terminal::Terminal;
use crate::support::{Ran, World};

const GITS_COMPLETION: &str = "/usr/share/bash-completion/completions/git";

struct Bash(Terminal);

impl Bash {
    fn start(world: &World) -> Self {
        world.shell(&format!(
            "ftl completions bash > ~/ftl.bash
            echo 'PS1=ready:; . {GITS_COMPLETION}; . ~/ftl.bash' > ~/rc"
        ));
        let rc = world.outside("home/rc");
        let mut terminal = Terminal::of(world, "bash", &["--rcfile", rc.to_str().unwrap()]);
        terminal.expect("ready:");
        Self(terminal)
    }

    /// Types `start`, a Tab and an `X`, and checks the words that the line then has.
    #[track_caller]
    fn completes(&mut self, start: &str, words: &str) {
        let expected = format!("<{}>\r\n", words.replace(' ', "><").replace('_', " "));
        // Ctrl-A and Ctrl-E go to the start and to the end of the line.
        let keys = format!("{start}\tX\x01printf '<%s>' \x05; echo\r");
        self.0.press(&keys).expect(&expected).expect("ready:");
    }
}

/// What FTL offers for the last word of `line`.
fn offered(world: &World, line: &str) -> Vec<String> {
    let mut words: Vec<_> = line.split(' ').collect();
    let current = format!("--complete={}", words.pop().unwrap());
    let arguments = [&["completions", "bash", &current, "--"], &words[..]].concat();
    let Ran { stdout, stderr, .. } = world.ftl(&arguments).success();
    assert_eq!(stderr, "");
    let text = |line: &str| line.split_once('\t').unwrap().0.to_owned();
    stdout.lines().map(text).collect()
}

#[test]
fn bash_completes_commands_options_tasks_and_files() {
    let world = World::new();
    world.task("add-login", "touch login");
    world.write("my fix.patch", "");
    let mut bash = Bash::start(&world);
    bash.completes("ftl appr", "ftl approve X");
    bash.completes("ftl show ", "ftl show add-login X");
    bash.completes("ftl diff add-login --st", "ftl diff add-login --stat X");
    bash.completes("ftl code --continue a", "ftl code --continue add-login X");
    bash.completes("ftl code --continue=a", "ftl code --continue=add-login X");
    bash.completes("ftl code --continue=", "ftl code --continue=add-login X");
    bash.completes("ftl run --sandbox bub", "ftl run --sandbox bubblewrap X");
    bash.completes("ftl apply ad", "ftl apply add-login X");
    bash.completes("ftl apply my", "ftl apply my_fix.patch X");
    bash.completes("git ftl rev", "git ftl review X");
    bash.completes("git -C . ftl review a", "git -C . ftl review add-login X");
}

#[test]
fn names_are_offered_wherever_an_existing_task_is_expected() {
    let world = World::new();
    world.task("one", "touch one");
    world.task("other", "touch other");
    world.git(&["update-ref", "refs/remotes/origin/ftl/ours", "HEAD"]);
    let commands = "attach stop wait exec rm transcript sync edit reject compare fork pr";
    let longer = ["wait one", "run --continue", "code --after"];
    for start in commands.split(' ').chain(longer) {
        let names = offered(&world, &format!("{start} o"));
        assert_eq!(names, ["one", "other"], "{start}");
    }
    for start in ["show", "diff --stat", "review", "approve", "apply", "test"] {
        let names = offered(&world, &format!("{start} "));
        assert_eq!(names, ["one", "other", "ours"]);
    }
    assert_eq!(offered(&world, "apply ftl/on"), ["ftl/one"]);
    assert_eq!(offered(&world, "review origin/"), ["origin/ftl/ours"]);
    for line in ["run --name o", "show one o", "code o", "run -- o"] {
        assert_eq!(offered(&world, line), [""; 0], "{line}");
    }
}

#[test]
fn completing_changes_nothing() {
    let world = World::new();
    world.task("t", "touch new");
    // Any other command would notice the merge, and record the task as applied.
    world.shell("ftl approve t; git merge -q ftl/t");
    let everything = || world.shell("find .. -type f -printf '%p %s %T@\\n' | sort");
    let before = everything();
    assert_eq!(offered(&world, "show "), ["t"]);
    assert_eq!(everything(), before);
}

#[test]
fn outside_a_repository_there_are_commands_but_no_names_and_no_complaint() {
    let world = World::without_repository();
    assert_eq!(offered(&world, "appr"), ["approve"]);
    assert_eq!(offered(&world, "show "), [""; 0]);
    assert!(!world.outside("home/.ftl").exists());
}

#[test]
fn each_shells_script_asks_ftl_and_names_no_place_on_this_machine() {
    let world = World::without_repository();
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        let script = world.ftl(&["completions", shell]).success().stdout;
        assert!(script.contains(&format!("completions {shell} ")));
        assert!(!script.contains(crate::support::FTL));
    }
}
