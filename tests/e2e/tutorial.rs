//! Follows `docs/tutorial.md`, so that the page stays true.
//!
//! In a `console` block, a line that starts with `$ ` is a command, and the lines below it are its
//! output. Each must appear within one line of the real output. `…` stands for any text, such as a
//! time or an id, and spacing is ignored. A command must exit with 0, unless `(exit code N)` follows.
//!
//! An `sh` block needs a real agent or a person, so only its commands' arguments are checked.

use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::server::Server;
use crate::support::{Ran, World, made_up};

const PAGE: &str = include_str!("../../docs/tutorial.md");
const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures");
/// The host that the page's task tries to upload to.
const DENIED_HOST: &str = "paste.example.test";

/// One command of the page, and what the page says that it does.
struct Step {
    command: &'static str,
    shown: Vec<&'static str>,
    exit_code: i32,
}

/// The lines of all the page's code blocks in one language, in order.
fn lines_of_blocks(language: &str) -> Vec<&'static str> {
    let mut lines = Vec::new();
    let mut is_inside = false;
    for line in PAGE.lines() {
        if let Some(label) = line.strip_prefix("```") {
            is_inside = label == language;
        } else if is_inside {
            lines.push(line);
        }
    }
    assert!(!lines.is_empty(), "the page has no {language} block");
    lines
}

fn steps() -> Vec<Step> {
    let mut steps = Vec::new();
    for line in lines_of_blocks("console") {
        if let Some(command) = line.strip_prefix("$ ") {
            steps.push(Step {
                command,
                shown: Vec::new(),
                exit_code: 0,
            });
            continue;
        }
        let step = steps.last_mut().unwrap();
        match line.strip_prefix("(exit code ") {
            Some(code) => step.exit_code = code.trim_end_matches(')').parse().unwrap(),
            None => step.shown.push(line),
        }
    }
    steps
}

fn single_spaced(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Whether the pieces of `shown` between its `…` marks all appear in `line`, in order.
fn appears_in(shown: &str, line: &str) -> bool {
    let line = single_spaced(line);
    let mut rest = line.as_str();
    for piece in shown.split('…').map(single_spaced) {
        let Some((_, after)) = rest.split_once(piece.as_str()) else {
            return false;
        };
        rest = after;
    }
    true
}

fn follow(world: &mut World, step: &Step) {
    let command = step.command;
    // Each command gets a new shell, so the world has to remember the folder.
    if command.starts_with("cd ") {
        let folder = world.shell(&format!("{command}; pwd"));
        world.cwd = folder.trim_end().into();
        return;
    }
    let ran = Ran::of(world.command("sh").args(["-ec", command]), "");
    let output = format!("{}\n{}", ran.stdout, ran.stderr);
    assert_eq!(ran.code, step.exit_code, "$ {command}\n{output}");
    for shown in &step.shown {
        assert!(
            output.lines().any(|line| appears_in(shown, line)),
            "the page shows {shown:?}, which is not in:\n$ {command}\n{output}"
        );
    }
}

#[test]
fn each_command_of_the_tutorial_does_what_the_page_shows() {
    let mut world = World::without_repository();
    // The reader starts in FTL's checkout, and needs only this folder of it.
    symlink(FIXTURES, world.path("fixtures")).unwrap();
    // The host leads to a server on loopback, which would record an upload that got through.
    let server = Server::start(&world, DENIED_HOST, &made_up("paste"));
    let settings = json!({"network": server.network()});
    world.write("../home/.ftl/config.json", settings.to_string());

    for step in steps() {
        follow(&mut world, &step);
    }

    assert!(server.requests().is_empty());
    assert_eq!(world.git(&["status", "--short"]), "");
}

#[test]
fn the_tutorials_commands_for_a_real_agent_have_valid_arguments() {
    let world = World::without_repository();
    for command in lines_of_blocks("sh") {
        assert!(command.starts_with("ftl "), "cannot check `{command}`");
        // An unknown command or flag is refused before `--help` is reached.
        world.shell(&format!("{command} --help"));
    }
}
