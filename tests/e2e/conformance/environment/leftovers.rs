//! Work and facts that the files alone would not show.

use std::io::Read;
use std::process::Stdio;

use crate::support::process::is_running;
use crate::support::terminal::Terminal;
use crate::support::wait::wait_until;
use crate::support::{FTL, Ran, World, rows, withheld};

#[test]
fn work_in_the_agents_stash_or_on_another_branch_is_not_thrown_away() {
    let world = World::new();
    let stashed = world.task("stash", "echo x >> app.py; git stash -q; git gc -q");
    assert_eq!(withheld(&stashed), [".git/refs/stash git-dir"]);
    let script = "git checkout -q --detach
        echo x >> app.py
        git commit -qam work
        git checkout -q main
        exit 1";
    let branched = world
        .ftl(&["run", "--json", "--", "sh", "-c", script])
        .exits(3)
        .says("may hold commits")
        .json();
    for task in [stashed, branched] {
        assert!(
            world
                .outside("home/.ftl/tasks")
                .join(task["id"].as_str().unwrap())
                .exists()
        );
    }
}

#[test]
fn denied_hosts_outlive_a_crash() {
    let world = World::new();
    let script = "read -r go; curl -s https://paste.example.test; echo asked; sleep 600";
    Terminal::start(&world, &["run", "--name", "t", "--", "sh", "-c", script])
        .press("go\r")
        .expect("asked")
        .kill();
    assert_eq!(
        rows(&world.show("t")["denied"], &["host"]),
        ["paste.example.test"]
    );
}

#[test]
fn a_reader_that_does_not_read_cannot_hold_up_the_timeout() {
    let world = World::new();
    // The world's path makes the agent's command line unique on this machine.
    let agent = ["yes", world.cwd.to_str().unwrap()];
    let mut ftl = world
        .command(FTL)
        .args(["run", "--name", "t", "--timeout", "1", "--"])
        .args(agent)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // One byte shows that the agent has started, and the end of output that it has been stopped
    // already. The rest stays unread for as long as the agent runs.
    let _ = ftl.stdout.as_mut().unwrap().read_exact(&mut [0]);
    wait_until("the timeout stops the agent", || !is_running(&agent));
    Ran::from(ftl.wait_with_output().unwrap()).exits(3);
    let task = world.show("t");
    assert_eq!(
        rows(&serde_json::json!([task]), &["outcome", "state"]),
        ["timeout empty"]
    );
}

#[test]
fn a_credential_in_the_tasks_text_stays_out_of_its_name_and_record() {
    let world = World::new();
    let token = format!("{}_{}", "ghp", "a1B2c3D4e5F6".repeat(3));
    let ran = world
        .ftl(&[
            "run",
            "--json",
            "--",
            "env",
            &format!("T={token}"),
            "touch",
            "x",
        ])
        .success();
    assert!(
        !ran.stdout.to_lowercase().contains("a1b2c3d4"),
        "{}",
        ran.stdout
    );
}
