//! Pins what users read. Each test types some commands, and compares the whole transcript with a
//! file in `snapshots/`.
//!
//! After a deliberate change, run `INSTA_UPDATE=always cargo test --test e2e output::` and read
//! the difference in git.

use regex::Regex;

use crate::support::{World, made_up};

/// What differs between runs or machines, and the text that replaces it. The help is always 100
/// columns wide, because a world's commands have no terminal and no `COLUMNS`.
const FILTERS: [(&str, &str); 6] = [
    // Notes describe the machine, such as a bubblewrap without overlays or a secret in its /etc.
    (r"(?m)^note: .*\n", ""),
    (
        r"(?m)^((?:snapshot|boot|agent|collect|tests) +)\d.* m?s$",
        "${1}[TIME]",
    ),
    (r"\d{4}-\d\d-\d\d \d\d:\d\d", "YYYY-MM-DD HH:MM"),
    (r"/\S*ftl-test-\w+", "[TEMP]"),
    (r"[0-9a-f]{12,}", "[ID]"),
    (r"\(not a git repository.*\)", "([GIT'S MESSAGE])"),
];

const APP: &str = "def greet():\n    return 'Hello'\n";

/// An agent that makes one good change.
const GREET: &str = "sed -i s/Hello/Welcome/ app.py\n";

/// An agent whose good change comes with a block, a hold, and withheld files of four kinds.
const CARELESS: &str = r#"
sed -i s/Hello/Welcome/ app.py
. ./.env
echo "KEY = '$PAY_KEY'" > pay.py
mkdir -p .github/workflows .git/hooks __pycache__ build
echo 'on: push' > .github/workflows/ci.yml
echo 'exit 0' > .git/hooks/pre-commit
printf 'a\0b' > logo.bin
printf 'a\0b' > __pycache__/app.pyc
echo built > build/out
"#;

/// The commands that were typed in one world, each with its exit code, stdout and stderr.
struct Transcript {
    world: World,
    text: String,
}

impl Transcript {
    fn new(world: World) -> Self {
        let text = String::new();
        Self { world, text }
    }

    /// Starts in a project that has the two agents' scripts, and a secret in its `.env`.
    fn in_project() -> Self {
        let world = World::with(&[
            (".gitignore", ".env\nbuild/\n"),
            ("app.py", APP),
            ("greet.sh", GREET),
            ("careless.sh", CARELESS),
        ]);
        world.write(".env", format!("PAY_KEY={}\n", made_up("pay")));
        Self::new(world)
    }

    /// Runs `ftl` with `arguments`, quoted as in a shell. The exit code is asserted here too, so
    /// that updating the snapshots cannot accept a scenario that has gone wrong.
    #[track_caller]
    fn ftl(&mut self, arguments: &str, code: i32) {
        self.ftl_with_input(arguments, "", code);
    }

    #[track_caller]
    fn ftl_with_input(&mut self, arguments: &str, input: &str, code: i32) {
        let words = shlex::split(arguments).unwrap();
        let words: Vec<_> = words.iter().map(String::as_str).collect();
        let ran = self.world.ftl_with_input(&words, input).exits(code);
        self.text += &format!("$ ftl {arguments}\n--- exit code {code}\n");
        for (stream, text) in [
            ("stdin", input),
            ("stdout", &*ran.stdout),
            ("stderr", &*ran.stderr),
        ] {
            if !text.is_empty() {
                self.text += &format!("--- {stream}\n{text}");
            }
        }
        self.text += "\n";
    }

    /// Compares the transcript with `snapshots/NAME.snap`.
    fn assert_matches(self, name: &str) {
        let mut text = self.text;
        for (pattern, replacement) in FILTERS {
            let pattern = Regex::new(pattern).unwrap();
            text = pattern.replace_all(&text, replacement).into_owned();
        }
        let mut settings = insta::Settings::clone_current();
        settings.set_prepend_module_to_snapshot(false);
        settings.set_omit_expression(true);
        settings.bind(|| insta::assert_snapshot!(name, text));
    }
}

#[test]
fn the_top_help_is_the_same_however_it_is_asked_for() {
    let world = World::without_repository();
    let help = |word: &str| world.ftl(&[word]).success().stdout;
    assert_eq!(help("-h"), help("--help"));
    assert_eq!(help("help"), help("--help"));

    let mut transcript = Transcript::new(world);
    transcript.ftl("--help", 0);
    transcript.assert_matches("top_help");
}

#[test]
fn the_help_of_the_main_commands() {
    let mut transcript = Transcript::new(World::without_repository());
    let commands = "code run list show diff review approve reject apply undo init check";
    for command in commands.split(' ') {
        transcript.ftl(&format!("{command} --help"), 0);
    }
    transcript.assert_matches("command_help");
}

#[test]
fn a_task_is_approved_applied_and_undone() {
    let mut transcript = Transcript::in_project();
    transcript.ftl("list", 0);
    transcript.ftl("run --name greet -- sh -e greet.sh", 0);
    transcript.ftl("list", 0);
    transcript.ftl("approve greet", 0);
    transcript.ftl("apply greet", 0);
    transcript.ftl("show greet", 0);
    transcript.ftl("undo", 0);
    transcript.ftl("undo", 1);
    transcript.assert_matches("approve_apply_undo");
}

#[test]
fn a_task_with_findings_and_withheld_files_is_reviewed() {
    let mut transcript = Transcript::in_project();
    transcript.ftl("run --name careless -- sh -e careless.sh", 0);
    transcript.ftl("show careless", 0);
    transcript.ftl_with_input("review careless", "q\n", 0);
    transcript.ftl("approve careless", 1);
    transcript.ftl(
        "approve careless --skip pay.py --allow .github/workflows/ci.yml",
        0,
    );
    transcript.ftl("check main..ftl/careless", 0);
    transcript.assert_matches("findings");
}

#[test]
fn an_apply_conflicts_with_the_users_edit() {
    let mut transcript = Transcript::in_project();
    transcript.world.task("greet", GREET);
    transcript.ftl("apply greet", 1);
    transcript.ftl_with_input("review greet", "b\n", 0);
    transcript.world.write("app.py", APP.replace("Hello", "Hi"));
    transcript.ftl("apply greet", 1);
    transcript.ftl("apply greet --merge", 1);
    transcript.ftl("undo", 0);
    transcript.assert_matches("conflict");
}

#[test]
fn a_check_fails_until_the_file_is_allowed() {
    let mut transcript = Transcript::in_project();
    transcript
        .world
        .commit(&[(".github/workflows/ci.yml", "on: push\n")]);
    transcript.ftl("check HEAD~1..HEAD", 1);
    transcript.ftl("check HEAD~1..HEAD --allow .github/workflows/ci.yml", 0);
    transcript.assert_matches("check");
}

#[test]
fn common_errors() {
    let mut transcript = Transcript::in_project();
    transcript.ftl("reviw greet", 2);
    transcript.ftl("code", 2);
    transcript.ftl("code 'add a login form'", 4);
    transcript.ftl("show missing", 2);
    transcript.ftl("config set tset pytest", 2);
    transcript.ftl("run --name broken -- sh -c 'exit 7'", 3);
    transcript.ftl("run --name broken -- true", 2);
    transcript.world.shell("rm -rf .git");
    transcript.ftl("list", 4);
    transcript.assert_matches("errors");
}
