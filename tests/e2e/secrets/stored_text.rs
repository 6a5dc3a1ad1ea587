//! No text that FTL stores or prints holds a secret.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::{KEY, all_objects, with_key};
use crate::support::World;

#[track_caller]
fn assert_stored_nowhere(world: &World, part: &str) {
    let places = [
        all_objects(world),
        world.git(&["for-each-ref"]),
        world.log(&[]).to_string(),
    ];
    for text in places {
        assert!(
            !text.to_lowercase().contains(&part.to_lowercase()),
            "{text}"
        );
    }
}

#[test]
fn an_argument_is_masked_before_it_is_quoted() {
    let world = with_key(&[]);
    let password = "Zk3Qv8Lx^'1Tm6Rb9WZk3";
    world.write(".env", format!("DB_PASSWORD=\"{password}\"\n"));
    let ran = world.ftl(&["run", "--json", "--", "sh", "-c", "echo x > n", password]);
    let task = ran.success().json();
    world
        .ftl(&["approve", task["task"].as_str().unwrap()])
        .success();
    assert_stored_nowhere(&world, "1Tm6Rb9WZk3");
}

#[test]
fn an_agents_last_words_are_masked() {
    let mut world = with_key(&[]);
    let agent = world.outside("bin/claude");
    let script = r#"#!/bin/sh
cat >/dev/null; echo x > n
echo "{\"type\":\"result\",\"result\":\"I used $PAY_KEY\"}"
"#;
    std::fs::write(&agent, script).unwrap();
    std::fs::set_permissions(&agent, std::fs::Permissions::from_mode(0o755)).unwrap();
    world.set("ANTHROPIC_API_KEY", &crate::support::made_up("model"));
    world.configure(json!({"secrets": {"PAY_KEY": {"pass": true}}}));
    let ran = world
        .ftl(&["code", "--json", "--name", "t", "go"])
        .success();
    assert!(ran.stdout.contains("I used [secret PAY_KEY]") && !ran.stderr.contains(KEY));
    assert_stored_nowhere(&world, KEY);
}

#[test]
fn another_programs_error_is_masked() {
    let world = with_key(&[]);
    world.task("t", "echo x > n");
    let signer = world.outside("bin/signer");
    std::fs::write(
        &signer,
        format!("#!/bin/sh\necho 'no key {KEY}' >&2; exit 1\n"),
    )
    .unwrap();
    world.shell(
        "chmod +x ../bin/signer; git config gpg.program signer; git config commit.gpgSign true",
    );
    let ran = world.ftl(&["approve", "t"]).says("no key [secret PAY_KEY]");
    assert!(ran.code != 0 && !ran.stderr.contains(KEY));
}

#[test]
fn a_secret_is_refused_as_a_tasks_name() {
    let world = with_key(&[]);
    let key = KEY.to_lowercase();
    world.write(".env", format!("PAY_KEY={key}\n"));
    let ran = world.ftl(&["run", "--name", &key, "--", "true"]).exits(2);
    assert!(!ran.says("holds a secret").stderr.contains(&key));
}
