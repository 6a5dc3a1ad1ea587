//! `ftl pr` for a contributor: from a fork, and with the login of `gh`.

use serde_json::json;

use super::office::{Office, PULL};
use crate::support::Ran;

/// An approved task, and a fork `dev/shop` that is no remote yet.
fn with_fork() -> Office {
    let office = Office::new();
    office
        .world
        .shell("git clone -q --bare ../acme/shop.git ../dev/shop.git");
    office.put(
        "repositories",
        json!([
            {"full_name": "dev/shop", "fork": true, "parent": {"full_name": "acme/shop"}},
            {"full_name": "acme/shop", "permissions": {"push": false}},
        ]),
    );
    office
        .world
        .shell("git commit -q --allow-empty -m 'Newer upstream'; git push -q origin main");
    office.world.task("work", "echo a >a");
    office.world.ftl(&["approve", "work"]).success();
    office
}

fn pr(office: &Office, options: &[&str]) -> Ran {
    let arguments = [&["pr", "work"], options].concat();
    office.world.ftl_with_input(&arguments, "y\n")
}

#[track_caller]
fn assert_opened_from_fork(office: &Office, ran: Ran) {
    let ran = ran
        .success()
        .says("on acme/shop, from dev:ftl/work into main");
    assert_eq!(ran.stdout.trim(), PULL);
    assert_eq!(office.requests("create_pull")[0]["head"], "dev:ftl/work");
    assert_eq!(office.remote_refs(), ["refs/heads/main"]);
    let pushed = office
        .world
        .git(&["--git-dir=../dev/shop.git", "rev-parse", "ftl/work"]);
    assert_eq!(pushed, office.world.git(&["rev-parse", "ftl/work"]));
    pr(office, &[]).success().says("already has a pull request");
    assert_eq!(office.requests("create_pull").len(), 1);
}

#[test]
fn a_clone_of_a_fork_opens_its_pull_request_on_the_parent() {
    let office = with_fork();
    office
        .world
        .shell("git remote set-url origin \"$PWD/../dev/shop.git\"");
    pr(&office, &["--base", "nope"])
        .exits(1)
        .says("`acme/shop` has no branch `nope`");
    let ran = pr(&office, &[]).says("main of acme/shop has not been fetched");
    assert_opened_from_fork(&office, ran);
}

#[test]
fn commits_that_only_the_fork_has_are_reported() {
    let office = with_fork();
    office.world.shell(
        "git remote rename origin upstream; git remote add origin \"$PWD/../dev/shop.git\"
         git commit -q --allow-empty -m 'Only on the fork'; git push -q origin main",
    );
    office.world.task("more", "echo b >b");
    office.world.ftl(&["approve", "more"]).success();
    // The second time, the branch is pushed already.
    for _ in 0..2 {
        office
            .world
            .ftl(&["pr", "more"])
            .exits(1)
            .says("Only on the fork")
            .says("1 of these commits is not this task's patch");
        office.world.git(&["push", "-q", "origin", "ftl/more"]);
    }
}

#[test]
fn commits_that_only_the_fork_lacks_are_not_reported() {
    let office = with_fork();
    office
        .world
        .shell("git remote rename origin upstream; git remote add origin \"$PWD/../dev/shop.git\"");
    let ran = pr(&office, &[]);
    assert!(!ran.stderr.contains("Newer upstream"), "{}", ran.stderr);
    assert_opened_from_fork(&office, ran);
}

#[test]
fn a_user_who_may_not_push_to_origin_pushes_to_their_fork() {
    let office = with_fork();
    office.world.shell("git remote add gone \"$PWD/../gone/shop.git\"; git remote add mine \"$PWD/../dev/shop.git\"");
    assert_opened_from_fork(&office, pr(&office, &[]));
}

#[test]
fn a_fork_can_take_its_own_pull_request_and_a_mere_copy_always_does() {
    let office = with_fork();
    office
        .world
        .shell("git remote rename origin upstream; git remote add origin \"$PWD/../dev/shop.git\"");
    let own = "https://github.test/dev/shop/pull/1\n";
    assert_eq!(pr(&office, &["--repo", "dev/shop"]).success().stdout, own);
    let again = pr(&office, &[])
        .success()
        .says("already has a pull request");
    assert_eq!(again.stdout, own);
    assert_eq!(office.requests("create_pull").len(), 1);
    office.put("repositories", json!([]));
    assert_eq!(pr(&office, &[]).success().stdout, own);
}

#[test]
fn a_fork_within_one_organisation_is_named_in_full() {
    let office = with_fork();
    office.world.shell(
        "mv ../dev/shop.git ../acme/trial.git; git remote add trial \"$PWD/../acme/trial.git\"",
    );
    let fork =
        json!({"full_name": "acme/trial", "fork": true, "parent": {"full_name": "acme/shop"}});
    office.put("repositories", json!([fork]));
    assert_eq!(
        pr(&office, &["--remote", "trial"]).success().stdout.trim(),
        PULL
    );
    assert_eq!(
        office.get("pulls")[0]["head"]["repo"]["full_name"],
        "acme/trial"
    );
}

#[test]
fn the_login_of_gh_is_used_only_when_no_token_is_set() {
    let mut office = Office::new();
    office.world.task("work", "echo a >a");
    office.world.ftl(&["approve", "work"]).success();
    // As `gh auth token` does, this prints the host's token, or fails if it has none.
    office.world.write(
        "../bin/gh",
        "#!/bin/sh\necho \"$*\" >>~/asked\ncat ~/token\n",
    );
    office.world.shell("chmod +x ../bin/gh");
    office
        .world
        .ftl(&["pr", "work"])
        .exits(1)
        .says("did not confirm");
    assert!(!office.world.outside("home/asked").exists());

    let token = office.world.environment.remove("GITHUB_TOKEN").unwrap();
    pr(&office, &[]).exits(4).says("gh auth login");
    office.world.write("../home/token", format!("{token}\n"));
    assert!(!pr(&office, &[]).success().stderr.contains(&token));
    assert_eq!(
        office.world.read("../home/asked"),
        "auth token --hostname 127.0.0.1\n".repeat(2)
    );
}
