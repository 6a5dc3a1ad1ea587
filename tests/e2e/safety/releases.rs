//! What each release stored, printed and accepted still works. `scripts/sample` makes the samples.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use crate::support::World;

/// A world for each release, with its sample unpacked.
fn samples() -> Vec<World> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/releases");
    let unpack = |archive: std::io::Result<fs::DirEntry>| {
        let world = World::without_repository();
        world.shell(&format!(
            "tar --xattrs --xattrs-include='user.*' --no-same-owner -C .. -xzf '{}'",
            archive.unwrap().path().display()
        ));
        world
    };
    let worlds: Vec<_> = fs::read_dir(folder).unwrap().map(unpack).collect();
    assert!(!worlds.is_empty());
    worlds
}

/// Runs a script where the sample was made, and returns what it printed.
#[track_caller]
fn in_place(world: &World, script: &str) -> String {
    let enter = "mount --bind .. /srv; export HOME=/srv/home; cd /srv/project";
    world
        .with_mounts(&format!("{enter}\n{script}"))
        .success()
        .stdout
}

/// The name and content of each file in a folder of what the release printed.
fn expected(world: &World, folder: &str) -> Vec<(String, String)> {
    let files = fs::read_dir(world.outside("expected").join(folder)).unwrap();
    let read = |file: fs::DirEntry| {
        let name = file.file_name().into_string().unwrap();
        (name, fs::read_to_string(file.path()).unwrap())
    };
    let found: Vec<_> = files.map(|file| read(file.unwrap())).collect();
    assert!(!found.is_empty());
    found
}

/// Fields may be added, at any depth.
fn covers(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => old
            .iter()
            .all(|(key, old)| new.get(key).is_some_and(|new| covers(new, old))),
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| covers(new, old))
        }
        _ => new == old,
    }
}

#[test]
fn records_of_earlier_releases_read_the_same() {
    for world in samples() {
        let log = in_place(&world, "ftl logs --json -n 1000");
        assert_eq!(log, world.read("../expected/log"));
        for (name, old) in expected(&world, "tasks") {
            let new = in_place(&world, &format!("ftl show {name} --json"));
            let [parsed_new, parsed_old] = [&new, &old].map(|json| json.parse::<Value>().unwrap());
            assert!(covers(&parsed_new, &parsed_old), "{old}\nbecame\n{new}");
        }
        let snapshots = in_place(&world, "ftl snapshots --json");
        assert_eq!(
            snapshots
                .parse::<Value>()
                .unwrap()
                .as_array()
                .unwrap()
                .len(),
            5
        );
    }
}

const GO_ON: &str = r#"{
    ftl gc
    ftl diff killed | grep -x +one
    ftl diff rejected | grep -x +one
    ftl undo
    ftl export pending --withheld ../withheld
    test -s ../withheld/blob.withheld
    ftl run --continue pending -- sh -c 'test -e blob && test ! -e removed.txt && echo two >> pending.txt'
    ftl approve pending --allow blob
    ftl apply pending
    ftl check main..ftl/approved --require-approval
    ftl apply approved
    ftl allow | grep own.example.test
    ftl run -- sh -c 'test -e ~/.local/bin/tool && env' | grep PAY_KEY=ftl_shadow_
    grep SAVED_KEY "${FTL_HOME:-$HOME/.ftl}/credentials"
    } >&2
    git status --short; cat pending.txt approved.txt"#;
const OUTCOME: &str = " M approved.txt\n M pending.txt\n D removed.txt\n?? blob\n\
                       start\none\ntwo\nstart\none\ntwo\n";

#[test]
fn tasks_of_earlier_releases_can_be_continued_and_applied() {
    for world in samples() {
        assert_eq!(in_place(&world, GO_ON), OUTCOME);
    }
}

#[test]
fn tasks_of_earlier_releases_can_be_continued_and_applied_after_a_move() {
    for world in samples() {
        in_place(&world, "ftl run -- true");
        assert_eq!(world.shell(GO_ON), OUTCOME);
    }
}

#[test]
fn another_repository_at_the_samples_path_inherits_nothing() {
    for world in samples() {
        let script = "rm -rf .git .ftlconfig; git init -q; ftl allow; ftl run -- ls -A /home/ftl";
        let printed = in_place(&world, script);
        assert!(
            !printed.contains("own.example.test") && !printed.contains(".local"),
            "{printed}"
        );
    }
}

#[test]
fn the_commands_and_flags_of_earlier_releases_remain() {
    let flags = |help: &str| -> BTreeSet<String> {
        let lines = help
            .lines()
            .filter(|line| line.trim_start().starts_with('-'));
        let words = lines.flat_map(|line| {
            line.split_whitespace()
                .take_while(|word| word.starts_with('-'))
        });
        words
            .map(|word| word.trim_end_matches([',', '.']).into())
            .collect()
    };
    for world in samples() {
        for (command, old) in expected(&world, "help") {
            let new = flags(&world.shell(&format!("{command} --help")));
            let lost: Vec<_> = flags(&old).difference(&new).cloned().collect();
            assert!(lost.is_empty(), "`{command}` has lost {lost:?}");
        }
    }
}
