use crate::BACKEND;
use crate::support::{World, made_up, tool};

#[track_caller]
fn reports(world: &World, code: i32, parts: &[&str]) {
    let report = world.ftl(&["doctor"]).exits(code).stdout;
    for part in parts {
        assert!(report.contains(part), "no {part:?} in:\n{report}");
    }
}

#[test]
fn doctor_runs_a_trial_task_and_leaves_nothing_behind() {
    let mut world = World::without_repository();
    std::os::unix::fs::symlink(tool("claude"), world.outside("bin/claude")).unwrap();
    reports(&world, 4, &["✓ git", "✓ agent", "✗ key", "ftl auth"]);

    world.set("ANTHROPIC_API_KEY", &made_up("model"));
    let tested = format!("✓ {}", BACKEND.name);
    // No other world reaches an engine.
    let docker = if ["docker", "vm"].contains(&BACKEND.name) {
        "✓ docker"
    } else {
        "- docker     not needed"
    };
    reports(
        &world,
        0,
        &[
            "✓ bubblewrap",
            docker,
            &tested,
            "a trial task ran; tasks run here",
        ],
    );
    assert_eq!(world.shell("ls -A ~/.ftl"), "");
    assert_eq!(world.stored_outside(), [""; 0]);
}

#[test]
fn doctor_gives_the_fix_for_each_thing_that_fails() {
    let mut world = World::without_repository();
    world.write("../bin/git", "#!/bin/sh\necho git version 2.30.2");
    let denied = "echo bwrap: setting up uid map: Permission denied >&2; exit 1";
    world.write("../bin/bwrap", format!("#!/bin/sh\n{denied}"));
    world.shell("chmod +x ../bin/*");
    world.set("FTL_SANDBOX", "auto");
    world.set(
        "DOCKER_HOST",
        &format!("unix://{}", world.outside("none.sock").display()),
    );
    let fixes = [
        "git 2.34 or newer",
        "✗ bubblewrap",
        "Ubuntu 24.04",
        "✗ docker",
        "start Docker",
    ];
    reports(&world, 4, &fixes);

    world.write("../home/.ftl/config.json", "{");
    reports(&world, 4, &["✗ settings", "config.json"]);
}

#[test]
fn an_agent_from_the_settings_is_looked_for_and_needs_no_key() {
    let world = World::new();
    let choose =
        |program| serde_json::json!({"agent": "mine", "agents": {"mine": {"command": [program]}}});
    world.configure(choose("awk"));
    reports(&world, 0, &["✓ agent"]);
    world.ftl(&["setup"]).success().says("needs none");
    world.configure(choose("no-such-agent"));
    reports(&world, 4, &["✗ agent"]);
}
