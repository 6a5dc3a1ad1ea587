//! `ftl edit` and `ftl sync`.

mod editor;
mod stacks;
mod sync;
mod worktrees;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::{Ran, World};

/// Runs `ftl edit` with an editor that is this shell script. Its arguments are the copies.
fn edit(world: &World, script: &str, arguments: &[&str]) -> Ran {
    let editor = world.outside("the editor");
    fs::write(&editor, script).unwrap();
    let mut command = world.command(crate::support::FTL);
    command.env("GIT_EDITOR", format!("sh -e '{}'", editor.display()));
    Ran::of(command.arg("edit").args(arguments), "")
}

/// Returns a file of the task `t`, as its patch leaves it.
fn patched(world: &World, path: &str) -> String {
    let task = world.show("t");
    world.git(&[
        "show",
        &format!("{}:{path}", task["commit"].as_str().unwrap()),
    ])
}

/// Whether any git object holds `text`, reachable or not.
fn is_stored(world: &World, text: &str) -> bool {
    world
        .git(&["cat-file", "--batch-all-objects", "--batch"])
        .contains(text)
}

/// Puts a program on the world's PATH.
fn install(world: &World, name: &str, script: &str) {
    let file = world.outside("bin").join(name);
    fs::write(&file, format!("#!/bin/sh\n{script}\n")).unwrap();
    fs::set_permissions(file, fs::Permissions::from_mode(0o755)).unwrap();
}
