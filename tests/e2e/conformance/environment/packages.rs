use crate::support::World;

fn install(name: &str) -> String {
    format!(
        "mkdir -p ~/.local/bin
        echo 'echo {name}' > ~/.local/bin/{name}
        chmod +x ~/.local/bin/{name}
        echo x > {name}.txt"
    )
}

const INSTALLED: &str = "ls ~/.local/bin 2>/dev/null || true";

#[test]
fn packages_persist_once_approved_and_nothing_else_of_the_home_does() {
    let world = World::new();
    let litter =
        "mkdir -p ~/.local/state ~/.ssh; touch ~/.profile ~/.ssh/config ~/.local/state/history";
    world.task("kept", &format!("{}; {litter}", install("first")));
    world.task("dropped", &install("second"));
    assert_eq!(world.inside(INSTALLED), "");

    world.ftl(&["reject", "dropped"]).success();
    world.ftl(&["approve", "kept"]).success().says("--fresh");
    assert_eq!(
        world.inside("first; cd; find . -type f"),
        "first\n./.local/bin/first\n"
    );
    assert_eq!(
        world
            .ftl(&["run", "--fresh", "--", "sh", "-c", INSTALLED])
            .success()
            .stdout,
        ""
    );
}

#[test]
fn tasks_that_ran_side_by_side_each_add_and_remove_their_own() {
    let world = World::new();
    world.task("a", &install("one"));
    world.ftl(&["approve", "a"]).success();
    world.task("b", &install("two"));
    world.task("c", &format!("rm ~/.local/bin/one; {}", install("three")));
    world.ftl(&["approve", "b"]).success();
    world.ftl(&["approve", "c"]).success();
    assert_eq!(world.inside(INSTALLED), "three\ntwo\n");
}

#[test]
fn a_link_in_one_task_cannot_lead_anothers_files_out_of_the_cache() {
    let world = World::new();
    let target = world.outside("bin");
    world.task(
        "link",
        &format!(
            "mkdir ~/.local; ln -s {} ~/.local/bin; touch x",
            target.display()
        ),
    );
    world.task("file", &install("tool"));
    world.ftl(&["approve", "link"]).success();
    world.ftl(&["approve", "file"]).success();
    assert!(!target.join("tool").exists());
    assert_eq!(world.inside("tool"), "tool\n");
}

#[test]
fn a_task_that_only_installs_can_be_approved_for_its_packages() {
    let world = World::new();
    let task = world.task("t", &format!("{}; rm only.txt", install("only")));
    assert_eq!(task["state"], "empty");
    world.ftl(&["approve", "t"]).success();
    assert_eq!(world.inside("only"), "only\n");
    assert_eq!(world.git(&["branch", "--list", "ftl/*"]), "");
}

#[test]
fn a_fresh_task_starts_from_the_setup_layer() {
    let world = World::with(&[(".ftlconfig", r#"{"setup": "echo set up > ~/kept"}"#)]);
    world.task("t", &install("tool"));
    world.ftl(&["approve", "t"]).success();
    let script = format!("cat ~/kept; {INSTALLED}");
    assert_eq!(world.inside(&script), "set up\ntool\n");
    let fresh = world.ftl(&["run", "--fresh", "--", "sh", "-c", &script]);
    assert_eq!(fresh.success().stdout, "set up\n");
}
