//! What `ftl setup` puts in place, and what the user is told when a part is missing or does not work.

use serde_json::json;

use super::own_parts;
use crate::support::docker::docker;
use crate::support::{Ran, World, changes};

fn run(world: &World) -> Ran {
    world.ftl(&["run", "--", "echo", "ran"])
}

#[test]
fn tasks_need_no_docker_and_each_says_that_emulation_is_no_boundary() {
    let mut world = World::new();
    world.set("DOCKER_HOST", "unix:///no-engine.sock");
    world.environment.remove("FTL_VM_ACCEL");
    world.configure(json!({"vm": {"accel": "tcg"}}));
    let ran = run(&world)
        .success()
        .says("is slow, and is not a security boundary");
    assert_eq!(ran.stdout, "ran\n");
    world.ftl(&["setup"]).exits(4).says("is built with Docker");
}

#[test]
fn auto_uses_a_hypervisor_that_really_boots_or_refuses_and_never_emulates() {
    let mut world = World::new();
    own_parts(&mut world);
    world.environment.remove("FTL_VM_ACCEL");
    let ran = run(&world);
    assert!(!ran.stderr.contains("is emulated"), "{}", ran.stderr);
    if ran.code == 0 {
        assert_eq!(ran.stdout, "ran\n");
    } else {
        assert_eq!(ran.exits(4).says("KVM").says("`vm.accel`").stdout, "");
    }
    world.set("FTL_VM_ACCEL", "hvf");
    run(&world)
        .exits(4)
        .says("does not have Apple's hypervisor");
    world.set("FTL_VM_ACCEL", "fast");
    run(&world).exits(2).says("auto, kvm, hvf or tcg");
}

#[test]
fn a_cloned_project_cannot_choose_emulation_or_a_kernel_without_trust() {
    let world = World::new();
    for settings in [json!({"accel": "tcg"}), json!({"kernel": "app.py"})] {
        world.write(".ftlconfig", json!({"vm": settings}).to_string());
        assert_eq!(run(&world).exits(2).says("ftl trust").stdout, "");
    }
}

#[test]
fn each_missing_part_is_named_and_a_pending_task_stays_as_it_is() {
    let mut world = World::new();
    own_parts(&mut world);
    world.task("t", "echo x > x");
    let has_system_qemu =
        world.shell("ls /usr/bin/qemu-system-$(uname -m) 2>/dev/null | wc -l") != "0\n";
    let mut parts = vec![
        ("*.parts.v1/kernel", "lacks its kernel"),
        ("*.guest.v1", "the guest program"),
        ("*.root.v1", "a root made from the image `ftl-sandbox`"),
        ("parts.v1.json", "lacks its QEMU"),
    ];
    if !has_system_qemu {
        parts.insert(0, ("*.parts.v1/qemu", "needs QEMU"));
    }
    for (files, message) in parts {
        world.shell(&format!("rm ../parts/{files}"));
        let ran = world.ftl(&["run", "--continue", "t", "--", "true"]);
        ran.exits(4).says(message).says("ftl setup --sandbox vm");
    }
    assert_eq!(changes(&world.show("t")), ["added x"]);
    world.approve_and_apply("t");
}

#[test]
fn a_kernel_of_the_users_own_is_used_with_its_modules_or_what_is_wrong_with_it_is_said() {
    let mut world = World::new();
    own_parts(&mut world);
    world.shell(
        "mkdir -p ../own/boot ../own/lib/modules; set ../parts/*.parts.v1/kernel
        cp $1/boot/vmlinuz-* ../own/boot/vmlinuz-mine
        cp -r $1/lib/modules/* ../own/lib/modules/mine",
    );
    let with_kernel = |path: &str| {
        world.configure(json!({"vm": {"kernel": path}}));
        run(&world)
    };
    assert_eq!(
        with_kernel("../own/boot/vmlinuz-mine").success().stdout,
        "ran\n"
    );
    with_kernel("missing")
        .exits(4)
        .says("cannot read the kernel")
        .says("`vm.kernel`");
    with_kernel("app.py")
        .exits(4)
        .says("kernel app.py) did not boot")
        .says("`vm.kernel`");

    world.shell("mv ../own/boot/vmlinuz-mine ../own/boot/vmlinuz-other");
    with_kernel("../own/boot/vmlinuz-other")
        .exits(4)
        .says("no driver for virtio disks");
}

#[test]
fn an_image_of_the_users_own_becomes_the_root_with_its_variables() {
    let mut world = World::new();
    own_parts(&mut world);
    let image = format!("ftl-test-vm:{}", std::process::id());
    world.shell(&format!(
        r#"mkdir -p ../image/opt; cd ../image; echo mine > opt/mark; ln opt/mark opt/same
        for program in /bin/sh /bin/cat; do
            ldd $program | grep -o '/[^ ]*' | xargs cp -L --parents -t . $program
        done
        tar -c . | docker import --change 'ENV GREETING=hello PATH=/bin' - {image}"#
    ));
    world.configure(json!({"image": image}));
    run(&world)
        .exits(4)
        .says(&image)
        .says("ftl setup --sandbox vm");
    let set_up = world.ftl(&["setup"]);
    docker(&["image", "rm", &image]);
    set_up.success().says("It boots");
    assert_eq!(
        world.inside("cat /opt/mark /opt/same; echo $GREETING"),
        "mine\nmine\nhello\n"
    );
}
