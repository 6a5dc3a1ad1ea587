//! Each capability that a back end states is true of it, and each that it denies is false.

use ftl_core::domain::choice::{Backend, SandboxOptions};
use ftl_sandbox::{Capabilities, Runner};
use serde_json::json;

use crate::BACKEND;
use crate::support::{World, changes};

/// Python that uses a quarter of a second of CPU time, and prints how many seconds that took.
const WORK_BRIEFLY: &str = "
import time
started = time.monotonic()
end = time.process_time() + 0.25
while time.process_time() < end:
    pass
print(time.monotonic() - started)
";

/// Lists every field, so that a new capability does not compile until it is given a test here.
fn stated() -> Capabilities {
    let stated = BACKEND.capabilities();
    let Capabilities {
        uses_image: _,
        has_overlay: _,
        has_host_mounts: _,
        has_cpu_limit: _,
        has_runtime_choice: _,
        stores_on_host: _,
        runs_service_images: _,
        keeps_checkpoints: _,
        is_virtual_machine: _,
    } = stated;
    stated
}

#[test]
fn the_programs_are_the_hosts_own_unless_it_uses_an_image() {
    let world = World::new();
    let identity = "stat -c %d:%i /usr/bin/env";
    let is_the_hosts = world.inside(identity) == world.shell(identity);
    assert_eq!(is_the_hosts, !stated().uses_image);
}

#[test]
fn the_workspace_is_an_overlay_or_the_user_is_told_that_it_is_a_copy() {
    let arguments = ["run", "--", "stat", "-f", "-c", "%T", "/workspace"];
    let ran = World::new().ftl(&arguments).success();
    if stated().has_overlay {
        assert_eq!(ran.stdout, "overlayfs\n");
        assert!(!ran.stderr.contains("full copy"), "{}", ran.stderr);
    } else {
        ran.says("full copy");
    }
}

#[test]
fn a_host_folder_is_shown_read_only_or_the_task_is_refused() {
    let world = World::new();
    world.write("../home/kit/notes", "from the host\n");
    world.configure(json!({"mounts": ["~/kit"]}));
    let script = format!(
        "cd {}; cat notes; touch new 2>/dev/null || echo read-only",
        world.outside("home/kit").display()
    );
    let ran = world.ftl(&["run", "--", "sh", "-ec", &script]);
    if stated().has_host_mounts {
        assert_eq!(ran.success().stdout, "from the host\nread-only\n");
    } else {
        assert_eq!(ran.exits(4).says("cannot be mounted").stdout, "");
    }
}

/// Bubblewrap can limit processors only where these tests, and so FTL, have a delegated cgroup.
fn can_limit_cpus_here() -> bool {
    if BACKEND.name != "bubblewrap" {
        return stated().has_cpu_limit;
    }
    let options = SandboxOptions {
        backend: Backend::Bubblewrap,
        limits: serde_json::from_value(json!({"cpus": 1})).unwrap(),
        ..SandboxOptions::default()
    };
    Runner::probe(&options)
        .unwrap()
        .capabilities()
        .has_cpu_limit
}

#[test]
fn a_cpu_limit_slows_the_agent_or_the_user_is_warned() {
    let world = World::new();
    world.configure(json!({"limits": {"cpus": 0.25}}));
    let arguments = ["run", "--", "python3", "-c", WORK_BRIEFLY];
    let ran = world.ftl(&arguments).success();
    if can_limit_cpus_here() {
        // A quarter of a CPU needs about a second. A busy machine can only make that longer.
        let seconds: f64 = ran.stdout.trim().parse().unwrap();
        assert!(seconds > 0.5, "it took only {seconds} s");
        assert!(!ran.stderr.contains("`limits.cpus`"), "{}", ran.stderr);
    } else {
        ran.says("`limits.cpus`");
    }
}

#[test]
fn the_named_runtime_is_required_or_the_user_is_warned() {
    let world = World::new();
    world.configure(json!({"docker_runtime": "no-such-runtime"}));
    let ran = world.ftl(&["run", "--", "echo", "ran"]);
    let ran = ran.says("`docker_runtime`");
    if stated().has_runtime_choice {
        assert_eq!(ran.exits(4).stdout, "");
    } else {
        assert_eq!(ran.success().stdout, "ran\n");
    }
}

#[test]
fn a_tasks_files_are_in_its_folder_or_else_with_the_back_end() {
    let world = World::new();
    world.task("t", "echo done > work.txt");
    let on_host = world.shell("cat ~/.ftl/tasks/*/upper/work.txt 2>/dev/null || true");
    let stores_on_host = stated().stores_on_host;
    assert_eq!(on_host, if stores_on_host { "done\n" } else { "" });
    let checkpoints =
        world.shell("cat ~/.ftl/tasks/*/checkpoints.v1/* 2>/dev/null | grep -ac done || true");
    let keeps_checkpoints = stated().keeps_checkpoints;
    assert_eq!(checkpoints != "0\n", keeps_checkpoints);
    assert_eq!(
        world.stored_outside().is_empty(),
        stores_on_host || keeps_checkpoints || stated().is_virtual_machine
    );
}

#[test]
fn a_running_task_is_copied_with_its_own_kernel_or_the_user_is_told_which_sandbox_can() {
    let world = World::new();
    world.hold("t", "true", "echo done > work.txt");
    let forked = world.ftl(&["fork", "--live", "t"]);
    if !stated().is_virtual_machine {
        forked.exits(2).says("only the sandbox `vm`");
        return;
    }
    assert_eq!(forked.success().stdout, "t-1\n");
    let version = world.ftl(&["exec", "t-1", "--", "uname", "-v"]).success();
    assert_ne!(version.stdout, world.shell("uname -v"));
    world.release("t-1");
    assert_eq!(changes(&world.wait("t-1", 0)), ["added work.txt"]);
    assert_eq!(world.show("t")["state"], "running");
}
