//! What is remembered of trust, and the restrictions that a project's file cannot drop unasked.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::{World, withheld};

const RUN: [&str; 3] = ["run", "--", "true"];

fn get(world: &World, key: &str) -> Value {
    world
        .ftl(&["config", "get", key, "--json"])
        .success()
        .json()
}

#[test]
fn a_nested_file_keeps_the_restrictions_above_it_and_none_of_the_grants() {
    let mut world = World::with(&[("web/.ftlconfig", r#"{"test": "true"}"#)]);
    world.configure(json!({
        "policy": {"withhold": ["infra/"], "allow": ["*.png"]},
        "network": {"allow": ["a.test"]}, "limits": {"pids": 500}, "tester": "",
    }));
    world.cwd = world.path("web");
    let task = world.task("t", "mkdir ../infra; echo x > ../infra/a");
    assert_eq!(withheld(&task), ["infra/ policy-withhold"]);
    let keys = ["limits.pids", "tester", "network.allow", "policy.allow"];
    assert_eq!(
        keys.map(|key| get(&world, key)),
        [json!(500), json!(""), json!([]), json!([])]
    );

    world.write("../.ftlconfig", "{}");
    assert_eq!(get(&world, "policy.withhold"), json!(["infra/"]));
}

#[test]
fn a_restriction_stays_in_force_until_its_loss_is_agreed() {
    for loss in ["echo {} > .ftlconfig", "rm .ftlconfig"] {
        let world = World::new();
        world.configure(json!({"policy": {"hold": ["db/"]}}));
        world.shell(loss);
        world
            .ftl(&RUN)
            .exits(2)
            .says("policy.hold")
            .says("ftl trust");
        assert_eq!(get(&world, "policy.hold"), json!(["db/"]));
        world.ftl(&["trust", "--yes"]).success().says("db/");
        assert_eq!(get(&world, "policy.hold"), json!([]));

        world.configure(json!({"policy": {"hold": ["api/"]}}));
        world.shell(loss);
        world.ftl(&RUN).exits(2).says("api/");
    }
}

#[test]
fn a_grant_may_go_without_a_question() {
    let world = World::new();
    world.configure(json!({"network": {"allow": ["a.test"]}}));
    world.shell("rm .ftlconfig");
    world.ftl(&RUN).success();
}

#[test]
fn a_project_file_asks_before_it_loosens_the_users_own_choices() {
    let mut world = World::new();
    world.set("FTL_MODELS", "");
    world.write(
        "../home/.ftl/config.json",
        r#"{"timeout": 60, "reviewer": null}"#,
    );
    world.write(".ftlconfig", r#"{"timeout": 30}"#);
    world.ftl(&RUN).success();
    world.write(".ftlconfig", r#"{"timeout": 90, "reviewer": "some-model"}"#);
    world
        .ftl(&RUN)
        .exits(2)
        .says("`timeout` goes from 60 to 90")
        .says("reviewer");
    assert_eq!(
        [get(&world, "timeout"), get(&world, "reviewer")],
        [json!(60), json!("")]
    );
    world.ftl(&["trust", "--yes"]).success();
    assert_eq!(get(&world, "timeout"), json!(90));

    world.ftl(&["config", "set", "timeout", "120"]).success();
    world.ftl(&["config", "set", "tester", ""]).success();
    assert_eq!(get(&world, "timeout"), json!(120));
    world.write(".ftlconfig", r#"{"timeout": 120}"#);
    world.ftl(&RUN).exits(2).says("tester");
}

#[test]
fn trust_goes_by_content_across_branches_and_worktrees() {
    let mut world = World::new();
    world.shell(
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -keyout /dev/null -out ca.crt",
    );
    world.configure(json!({"network": {"extra_ca": "ca.crt"}}));
    world.commit(&[]);
    world.git(&["switch", "--quiet", "--create", "other"]);
    world.configure(json!({"policy": {"hold": ["db/"]}}));
    world.commit(&[]);
    world.git(&["worktree", "add", "--quiet", "../second", "main"]);
    world.ftl(&RUN).success();

    world.cwd = world.outside("second");
    // Its keys are trusted. That it lacks a restriction of the other branch is asked once.
    world
        .ftl(&RUN)
        .exits(2)
        .says("loosens your settings")
        .says("db/");
    world.ftl(&["trust", "--yes"]).success();
    world.ftl(&RUN).success();
    world.cwd = world.outside("project");
    world.ftl(&RUN).success();
    world.cwd = world.outside("second");
    world.ftl(&RUN).success();
}

#[test]
fn trust_that_the_first_release_stored_still_counts() {
    let keys = r#"{"policy":{"hold":["db/"]}}"#;
    for is_seen_first in [true, false] {
        let world = World::new();
        world.ftl(&["allow", "a.test"]).success();
        let file = world.shell("ls ~/.ftl/projects/*/state.json");
        let mut state: Value = serde_json::from_str(&world.read(file.trim())).unwrap();
        let place = world.path(".ftlconfig").display().to_string();
        state["trusted"] = json!({place: hex::encode(Sha256::digest(keys))});
        state.as_object_mut().unwrap().remove("trust");
        world.write(file.trim(), state.to_string());
        if is_seen_first {
            world.write(".ftlconfig", keys);
            world.ftl(&RUN).success();
        }
        world.write(".ftlconfig", "{}");
        world.ftl(&RUN).exits(2).says("ftl trust");
        world.ftl(&["trust", "--yes"]).success();
        world.ftl(&RUN).success();
    }
}

#[test]
fn what_config_set_says_of_secrets_is_trusted_and_keeps_its_letter_case() {
    let world = World::new();
    world
        .ftl(&["config", "set", "secrets.Site_NAME.secret", "false"])
        .success();
    world
        .ftl(&["config", "set", "export_env", "false"])
        .success();
    let keys = ["secrets.Site_NAME.secret", "export_env"];
    assert_eq!(
        keys.map(|key| get(&world, key)),
        [json!(false), json!(false)]
    );
    world.ftl(&RUN).success();
}

#[test]
fn content_that_was_trusted_once_asks_before_it_loosens_in_any_place() {
    let rows = [
        (
            json!({"secrets": {"DB": {"pass": true}}}),
            json!({"secrets": {"DB": {"pass": false}}}),
            "secrets.DB.pass",
            json!(false),
        ),
        (
            json!({"limits": {"pids": 900}}),
            json!({"limits": {"pids": 500}}),
            "limits.pids",
            json!(500),
        ),
        (
            json!({"policy": {"allow": ["db/"]}}),
            json!({"policy": {"hold": ["db/"]}}),
            "policy.allow",
            json!([]),
        ),
    ];
    for (loose, strict, key, in_force) in rows {
        for folder in [".", "web"] {
            let mut world = World::with(&[("web/a", "")]);
            for settings in [&loose, &strict] {
                world.write(".ftlconfig", settings.to_string());
                world.ftl(&["trust", "--yes"]).success();
            }
            world.cwd = world.path(folder);
            world.write(".ftlconfig", loose.to_string());
            world.ftl(&RUN).exits(2).says(key);
            assert_eq!(get(&world, key), in_force);
            world.ftl(&["trust", "--yes"]).success().says(key);
            assert_ne!(get(&world, key), in_force);
        }
    }
}

#[test]
fn a_nested_file_that_adds_to_a_list_loosens_nothing() {
    let mut world = World::with(&[("web/a", "")]);
    world.configure(json!({"policy": {"hold": ["db/"]}}));
    world.cwd = world.path("web");
    world.write(".ftlconfig", r#"{"policy": {"hold": ["api/"]}}"#);
    let asked = world.ftl(&["trust", "--yes"]).success();
    assert!(!asked.stderr.contains("loosens"), "{}", asked.stderr);
    assert_eq!(get(&world, "policy.hold"), json!(["db/", "api/"]));
}

#[test]
fn a_restriction_that_the_user_brings_back_needs_a_new_yes_to_go() {
    let world = World::new();
    world.shell("for value in false true false; do ftl config set secrets.DB.pass $value; done");
    world.shell("sed -i s/false/true/ .ftlconfig");
    world.ftl(&RUN).exits(2).says("secrets.DB.pass");
}

#[test]
fn a_nested_file_that_repeats_a_hold_cannot_lift_it_unasked() {
    let mut world = World::new();
    let lifted = json!({"policy": {"hold": ["db/"], "allow": ["db/"]}});
    world.configure(lifted.clone());
    world.configure(json!({"policy": {"hold": ["db/"]}}));
    world.write("web/.ftlconfig", lifted.to_string());
    world.cwd.push("web");
    world.ftl(&RUN).exits(2).says("policy.allow");
    world.shell("ftl trust --yes; ftl trust --yes; ftl config set history 5");
    world.ftl(&RUN).success();
}
