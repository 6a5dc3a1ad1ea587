//! What the secret detector does to real files, settings and text.

mod env_files;
mod later_turns;
mod masks;
mod stored_text;
mod whole_files;

use crate::support::World;

/// A made-up key that looks generated.
const KEY: &str = concat!("q7Zt2Lm9Xw4Rk8", "Vn3Hd6Jp1c5Ys0Fb");

/// A project with these committed files, whose ignored `.env` has `KEY`.
fn with_key(files: &[(&str, &str)]) -> World {
    let world = World::with(&[&[(".gitignore", ".env\n"), ("app.py", "a\n")], files].concat());
    world.write(".env", format!("PAY_KEY={KEY}\n"));
    world
}

/// The content of every object in the repository, reachable or not.
fn all_objects(world: &World) -> String {
    world.git(&["cat-file", "--batch-all-objects", "--batch"])
}
