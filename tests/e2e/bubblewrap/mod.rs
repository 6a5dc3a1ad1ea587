//! What depends on the machine's bubblewrap and kernel. `scripts/backends/old-bubblewrap` also runs
//! the conformance suite on a real old version.

mod apparmor;
mod versions;

use crate::support::{World, changes};

/// Puts a `bwrap` on the world's PATH that lacks the options which came after 0.6.1. It runs the
/// shell code `first`, and then the real program.
fn use_oldest_bubblewrap(world: &World, first: &str) {
    let real = world.shell("command -v bwrap");
    let real = real.trim();
    let script = format!(
        r#"#!/bin/sh
for word; do
    case $word in
    --help) {real} --help | grep -v -e --overlay -e --size -e --disable-userns; exit ;;
    --overlay* | --size | --disable-userns) echo "bwrap: Unknown option $word" >&2; exit 1 ;;
    esac
done
{first}
exec {real} "$@"
"#
    );
    world.write("../bwrap", script);
    // By another process: a file that this one has open for writing cannot be run.
    world.shell("install ../bwrap ../bin/bwrap");
}

/// Shell code that fails in FTL's own user namespace, as where only `bwrap` may make one.
const REFUSE_OUTER_NAMESPACE: &str = "if grep -q ' /dev/pts tmpfs ' /proc/mounts; then exit 1; fi";

#[test]
fn a_home_that_is_on_an_overlay_gets_full_copies() {
    let world = World::new();
    world.write(
        "../script",
        r#"mkdir ../disk; mount -t tmpfs none ../disk; d=$(cd ../disk; pwd)
        mkdir $d/lower $d/upper $d/work $d/top
        mount -t overlay -o lowerdir=$d/lower,upperdir=$d/upper,workdir=$d/work none $d/top
        FTL_HOME=$d/top/home ftl run --json -- touch new.txt"#,
    );
    let ran = world.with_mounts(". ../script");
    let ran = ran.success().says("cannot hold an overlay");
    assert_eq!(changes(&ran.json()), ["added new.txt"]);
}
