//! The commits that an approval makes.

mod drafted;
mod kept;
mod stacked;
mod typed;

use crate::support::World;

/// The messages of a task's commits without FTL's trailers, oldest first.
fn messages(world: &World, name: &str) -> Vec<String> {
    let range = format!("main..ftl/{name}");
    let log = world.git(&["log", "--reverse", "-z", "--format=%B", &range]);
    let text = |message: &str| {
        let (text, _) = message.rsplit_once("\nFTL-Task: ").unwrap();
        text.trim_end().to_owned()
    };
    log.split_terminator('\0').map(text).collect()
}

fn subjects(world: &World, name: &str) -> Vec<String> {
    let first_line = |message: &String| message.lines().next().unwrap().to_owned();
    messages(world, name).iter().map(first_line).collect()
}

#[track_caller]
fn assert_passes_check(world: &World, name: &str) {
    let range = format!("main..ftl/{name}");
    world
        .ftl(&["check", &range, "--require-approval"])
        .success();
}

/// Whether any object of the repository holds `text`, whether or not a ref leads to it.
fn is_in_git(world: &World, text: &str) -> bool {
    world
        .shell("git cat-file --batch-all-objects --batch | tr -cd '[:print:]'")
        .contains(text)
}
