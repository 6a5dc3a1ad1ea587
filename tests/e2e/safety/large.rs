//! Files that are too large to hold in memory.

use crate::support::{World, changes, withheld};

/// The most memory that `ftl`, or any program that it starts, takes.
fn peak_megabytes(world: &World, arguments: &str) -> u64 {
    let measure = "import os, subprocess, sys
process = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
_, status, usage = os.wait4(process.pid, 0)
assert status == 0
print(usage.ru_maxrss >> 10)";
    let printed = world.shell(&format!("python3 -c '{measure}' ftl {arguments}"));
    printed.trim().parse().unwrap()
}

#[test]
fn a_large_file_is_checked_out_in_pieces_however_git_stores_it() {
    let world = World::new();
    let small = peak_megabytes(&world, "run -- true");
    world
        .shell("{ seq 100000; head -c 48m /dev/zero; } > data; git add data; git commit -qm loose");
    for store in [
        "true",
        "git gc -q",
        // The shorter version is stored as a delta of the longer.
        "sed -i 500d data; git commit -qam delta; git repack -qadf",
    ] {
        world.shell(&format!("{store}; rm -r ~/.ftl"));
        let peak = peak_megabytes(&world, "run -- true");
        assert!(
            peak < small + 24,
            "{store}: {peak} MB, and {small} MB without it"
        );
        let sums = "cksum < data; git cat-file blob HEAD:data | cksum; git status -s";
        assert_eq!(world.inside(sums), world.shell(sums), "{store}");
    }
}

#[test]
fn a_review_holds_a_large_file_once() {
    let world = World::new();
    world.task("small", "echo x > text");
    world.task("large", "yes $(seq 50) | head -c 24m > text");
    let [small, large] =
        ["small", "large"].map(|name| peak_megabytes(&world, &format!("review {name}")));
    assert!(large < small + 48, "{large} MB, and {small} MB without it");
}

#[test]
fn a_review_holds_each_side_of_a_large_edit_once() {
    let world = World::with(&[(".gitattributes", "text eol=crlf\n")]);
    world.task("small", "echo x > other");
    world
        .shell("yes $(seq 50) | head -c 11m > text; git add text; git commit -qm large; git gc -q");
    world.task("large", "sed -i 5d text");
    let [small, large] =
        ["small", "large"].map(|name| peak_megabytes(&world, &format!("review {name}")));
    assert!(large < small + 32, "{large} MB, and {small} MB without it");
}

#[test]
fn a_large_file_is_converted_in_pieces_as_git_would() {
    for setup in [
        "git config core.autocrlf true",
        "echo 'data text eol=crlf' > .gitattributes",
        "git config filter.swap.smudge 'tr 1a a1'; git config filter.swap.clean 'tr 1a a1'
        echo 'data filter=swap eol=crlf' > .gitattributes",
    ] {
        let world = World::new();
        let small = peak_megabytes(&world, "run -- true");
        // Git reads a file whole if it is as new as the index.
        world.shell(&format!(
            "{setup}; yes $(seq 900) | head -c 11m > data; git add -A; git commit -qm large
            rm data; git checkout -q data; touch -d yesterday data; git status"
        ));
        for edit in ["true", r"printf 'more\r\n' >> data"] {
            world.shell(edit);
            let peak = peak_megabytes(&world, "run -- true");
            assert!(
                peak < small + 16,
                "{setup}; {edit}: {peak} MB, and {small} MB without it"
            );
            assert_eq!(
                world.inside("cksum < data; git rev-parse HEAD:data"),
                world.shell("cksum < data; git hash-object data"),
                "{setup}; {edit}"
            );
        }
    }
}

#[test]
fn edits_to_tracked_files_have_first_claim_on_the_budget() {
    let world = World::new();
    // These alone would use up the budget exactly, and their paths come first.
    let script = "echo edit >> app.py; for n in $(seq 8); do truncate -s 64M $n.o; done";
    let task = world.task("t", script);
    assert_eq!(changes(&task), ["modified app.py"]);
    assert_eq!(withheld(&task).last().unwrap(), "8.o patch-too-large");
}
