//! Tasks resume from one saved machine, and share the images of their layers.

use std::collections::BTreeSet;
use std::time::SystemTime;

use serde_json::json;

use super::{count_logged, own_parts};
use crate::support::{World, changes};

const BOOTING: &str = "booting a virtual machine";
const MAKING_AN_IMAGE: &str = "making the image of a layer";

#[test]
fn only_the_first_task_boots_and_a_damaged_saved_machine_is_replaced() {
    let mut world = World::new();
    own_parts(&mut world);
    assert_eq!([(); 2].map(|()| count_logged(&world, BOOTING)), [1, 0]);
    world.shell("truncate --size 1M ../parts/machines.v1/*");
    assert_eq!([(); 2].map(|()| count_logged(&world, BOOTING)), [1, 0]);

    world.ftl(&["gc"]).success();
    assert_eq!(world.shell("ls ../parts/machines.v1 | wc -l"), "1\n");
    world.shell("touch -d '8 days ago' ../parts/machines.v1/*");
    world.ftl(&["gc"]).success().says("1 saved machine");
}

#[test]
fn each_task_has_its_own_random_numbers_and_ids_and_the_present_time() {
    let world = World::new();
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let script = "date +%s; od -An -N16 -tx8 /dev/urandom; cat /proc/sys/kernel/random/boot_id /etc/machine-id";
    let mut seen = BTreeSet::new();
    for _ in 0..3 {
        let before = now();
        let printed = world.inside(script);
        let mut lines = printed.lines();
        let time: u64 = lines.next().unwrap().parse().unwrap();
        assert!(
            (before - 1..=now()).contains(&time),
            "{time} is not {before}"
        );
        seen.extend(lines.map(String::from));
    }
    assert_eq!(seen.len(), 9, "{seen:?}");
}

#[test]
fn a_further_task_needs_images_only_of_what_changed_and_little_disk() {
    let files = Vec::from_iter((0..20).map(|number| format!("file{number}")));
    let world = World::with(&Vec::from_iter(
        files.iter().map(|name| (name.as_str(), "text\n")),
    ));
    assert_eq!(
        [(); 2].map(|()| count_logged(&world, MAKING_AN_IMAGE)),
        [1, 0]
    );
    world.write("file0", "edited\n");
    assert_eq!(
        [(); 2].map(|()| count_logged(&world, MAKING_AN_IMAGE)),
        [1, 0]
    );

    let kilobytes = || -> u64 {
        world
            .shell("du -sk ~/.ftl | cut -f1")
            .trim()
            .parse()
            .unwrap()
    };
    let before = kilobytes();
    world.task("t", "echo more >> file1");
    assert!(kilobytes() - before < 5000);
}

#[test]
fn a_damaged_image_of_a_layer_is_made_again() {
    let world = World::new();
    world.task("t", "echo x > x");
    world.shell("for image in ~/.ftl/projects/*/layers/*/*.squashfs; do echo junk > $image; done");
    let follow_up = ["run", "--json", "--continue", "t", "--", "cp", "x", "y"];
    assert_eq!(
        changes(&world.ftl(&follow_up).success().json()),
        ["added x", "added y"]
    );
}

#[test]
fn a_workspace_can_have_more_layers_than_the_machine_has_disks() {
    let world = World::with(&[(".gitignore", "shared*\n")]);
    let folders = Vec::from_iter((0..20).map(|number| format!("shared{number:02}")));
    for folder in &folders {
        world.write(&format!("{folder}/name"), folder);
    }
    world.configure(json!({"share": folders}));
    assert_eq!(world.inside("cat shared*/name"), folders.concat());
    world.write("shared00/name", "new");
    assert_eq!(world.inside("cat shared00/name"), "new");
    let most_images = "for layer in ~/.ftl/projects/*/*/*/; do ls $layer | grep -c squashfs || true; done | sort | tail -1";
    assert_eq!(world.shell(most_images), "1\n");
}

#[test]
fn a_renamed_folder_comes_back_whole_even_under_the_name_of_another() {
    let world = World::with(&[("one/a", "1\n"), ("one/deep/b", "2\n"), ("two/a", "3\n")]);
    let swap = "import os; os.rename('one', 'x'); os.rename('two', 'one'); os.rename('x', 'two')";
    let task = world.task("t", &format!("python3 -c \"{swap}\""));
    assert_eq!(task["state"], "pending");
    // A new machine must tell the same from the disk.
    world
        .ftl(&["run", "--continue", "t", "--", "true"])
        .success();
    world.approve_and_apply("t");
    assert_eq!(
        world.shell("grep -r . one two | sort"),
        "one/a:3\ntwo/a:1\ntwo/deep/b:2\n"
    );
}
