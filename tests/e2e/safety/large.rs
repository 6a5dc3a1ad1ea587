//! Files that are too large to hold in memory.

use crate::support::World;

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
