//! A follow-up and a later test run follow the secrets as they are then.

use serde_json::json;

use super::{KEY, with_key};
use crate::support::{Ran, World, changes, rows};

fn follow_up(world: &World, options: &[&str], script: &str) -> Ran {
    world.ftl(
        &[
            &["run", "--continue", "t"],
            options,
            &["--", "sh", "-ec", script],
        ]
        .concat(),
    )
}

fn with_key_not_yet_known() -> World {
    let world = with_key(&[("notes.txt", &format!("use {KEY} to pay\nmore\n"))]);
    world.write(".env", "PORT=3000\n");
    world
}

#[test]
fn a_follow_up_sees_the_env_file_as_it_is_now() {
    let world = with_key(&[]);
    world.task("t", "echo x > x; touch ~/kept");
    world.write(".env", format!("PAY_KEY={KEY}\nPORT=4000\n"));
    let ran = follow_up(&world, &[], "test -e ~/kept; echo $PORT; tail -n1 .env").success();
    assert_eq!(ran.stdout, "4000\nPORT=4000\n");
    assert_eq!(world.show("t")["withheld"], json!([]));
}

#[test]
fn a_value_that_is_no_longer_passed_is_nowhere_in_the_next_turn() {
    let world = with_key(&[]);
    world.configure(json!({"secrets": {"PAY_KEY": {"pass": true}}}));
    world.task("t", "echo x > x; echo $PAY_KEY | rev > ~/copy");
    world.configure(json!({}));
    let ran = follow_up(&world, &[], "test ! -e ~/copy; cat x .env; env").success();
    assert!(!ran.says("in a new one").stdout.contains(KEY));
    assert_eq!(changes(&world.show("t")), ["added x"]);
}

#[test]
fn a_value_that_has_become_secret_is_masked_and_the_patch_still_lands() {
    let world = with_key_not_yet_known();
    world.task("t", "echo one >> notes.txt");
    world.write(".env", format!("PAY_KEY={KEY}\n"));
    let ran = follow_up(
        &world,
        &[],
        "echo two >> notes.txt; cat notes.txt; git show HEAD:notes.txt",
    );
    assert!(!ran.success().says("with a mask").stdout.contains(KEY));
    world.approve_and_apply("t");
    assert_eq!(
        world.read("notes.txt"),
        format!("use {KEY} to pay\nmore\none\ntwo\n")
    );
}

#[test]
fn a_sandbox_with_withheld_files_is_replaced_only_on_request() {
    let world = with_key_not_yet_known();
    world.task("t", "echo x > x; echo A=1 > .env.new");
    world.write(".env", format!("PAY_KEY={KEY}\n"));
    follow_up(&world, &[], "true")
        .exits(1)
        .says("--withheld")
        .says("--fresh");
    follow_up(&world, &["--fresh"], "test -e x").success();
}

#[test]
fn tests_that_run_later_do_not_see_a_value_that_has_become_secret() {
    let world = with_key_not_yet_known();
    world.task("t", "echo x > x");
    world.write(".env", format!("PAY_KEY={KEY}\n"));
    world.configure(json!({"test": "grep -q ftl_shadow_masked notes.txt"}));
    world.ftl(&["test", "t"]).success();
    assert_eq!(rows(&world.show("t")["tests"], &["result"]), ["passed"]);
}

#[test]
fn a_plain_variable_that_is_no_longer_exported_costs_no_sandbox() {
    let mut world = World::new();
    world.configure(json!({"agent_env": ["DEBUG"]}));
    world.set("DEBUG", "1");
    world.task("t", "echo x > x; touch ~/kept");
    world.environment.remove("DEBUG");
    follow_up(&world, &[], "test -e ~/kept").success();
}
