//! The review's screen and the shell, on a pseudo-terminal and from a pipe.

mod comments;
mod editing;
mod hunks;
mod leaving;
mod models;
mod screen;
mod shell;

use serde_json::json;

use crate::support::terminal::Terminal;
use crate::support::{World, numbered};

const QUESTION: &str = "leave pending:";
const SCREEN_OPENS: &str = "\x1b[?1049h";
const SCREEN_CLOSES: &str = "\x1b[?1049l";
/// A script that changes `app.py` in two hunks.
const TWO_HUNKS: &str = "sed -i 's/^line 2$/two/; s/^line 18$/eighteen/' app.py";

/// A world without colours, whose agent runs each task and follow-up as a shell script.
fn scripted() -> World {
    let mut world = World::new();
    let command = ["sh", "-ec", "{task}"];
    let agents = json!({"script": {"command": command, "resume": command}});
    world.set("NO_COLOR", "1");
    world.write(".git/info/exclude", ".ftlconfig\n.env\n");
    world.configure(json!({"agent": "script", "agents": agents, "test": "test ! -e broken"}));
    world
}

fn reviewing(world: &World) -> Terminal {
    let mut terminal = Terminal::start(world, &["review", "t"]);
    terminal.expect(SCREEN_OPENS);
    terminal
}

/// The first `app.py`, with some of its lines replaced.
fn app_with(lines: &[(usize, &str)]) -> String {
    lines.iter().fold(numbered(20), |text, (number, new)| {
        text.replace(&format!("line {number}\n"), &format!("{new}\n"))
    })
}

/// What the review's screen showed just before it closed for the last time.
fn last_screen(output: &str) -> String {
    let mut terminal = vt100::Parser::new(24, 80, 0);
    terminal.process(&output.as_bytes()[..output.rfind(SCREEN_CLOSES).unwrap()]);
    let rows: Vec<_> = terminal.screen().rows(0, 80).collect();
    rows.join("\n")
}
