//! `ftl pr`: what is pushed, what GitHub is told, and what GitHub may answer.

use serde_json::json;

use super::office::{Office, PULL};
use crate::support::{Ran, made_up};

fn approved() -> Office {
    let office = Office::new();
    office.world.task("work", "echo a >a");
    office.world.ftl(&["approve", "work"]).success();
    office
}

fn pr(office: &Office, input: &str) -> Ran {
    office.world.ftl_with_input(&["pr", "work"], input)
}

#[test]
fn a_pull_request_needs_a_yes_and_pushes_one_branch_whatever_the_settings() {
    let office = Office::new();
    office.world.shell(
        "git commit -q --allow-empty -m 'Not yet published'; git tag -a v1 -m v1
         git config push.followTags true; git config remote.origin.mirror true",
    );
    office.world.ftl(&["hooks", "install"]).success();
    office.world.task("work", "echo a >a");
    pr(&office, "y\n").exits(1).says("pending, not approved");
    office.world.ftl(&["approve", "work"]).success();
    for input in ["", "\n", "n\n"] {
        let ran = pr(&office, input).exits(1).says("Not yet published");
        ran.says("1 of these commits is not this task's patch");
    }
    office.assert_nothing_left();

    assert_eq!(pr(&office, "y\n").success().stdout, format!("{PULL}\n"));
    assert_eq!(
        office.remote_refs(),
        ["refs/heads/ftl/work", "refs/heads/main"]
    );
    assert_eq!(pr(&office, "").success().stdout, format!("{PULL}\n"));
    assert_eq!(office.requests("create_pull").len(), 1);
}

#[test]
fn only_the_approved_commit_is_pushed_and_never_by_force() {
    let office = approved();
    let world = &office.world;
    let tip = world.git(&["rev-parse", "ftl/work"]);
    world.shell("git branch -f ftl/work $(git commit-tree -p ftl/work -m more ftl/work^{tree})");
    pr(&office, "y\n")
        .exits(1)
        .says("moved after you approved it");
    world.git(&["branch", "--force", "ftl/work", tip.trim()]);

    world.shell(
        "printf '#!/bin/sh\\necho not today >&2; exit 1' >.git/hooks/pre-push
        chmod +x .git/hooks/pre-push",
    );
    pr(&office, "y\n").exits(1).says("not today");
    office.assert_nothing_left();

    world.shell(
        "rm .git/hooks/pre-push
        git push -q origin $(git commit-tree -p main -m theirs main^{tree}):refs/heads/ftl/work",
    );
    pr(&office, "y\n").exits(1).says("rejected");
    std::fs::remove_dir_all(office.home("approvals")).unwrap();
    pr(&office, "y\n")
        .exits(1)
        .says("not approved on this machine");
    assert_eq!(
        office.remote(&["log", "-1", "--format=%s", "ftl/work"]),
        "theirs\n"
    );
    assert_eq!(office.delivered(), [0; 3]);
}

#[test]
fn the_base_is_the_branch_that_the_task_grew_from() {
    let office = Office::new();
    office
        .world
        .shell("git switch -qc next; git commit -q --allow-empty -m next");
    office.world.task("work", "echo a >a");
    office.world.ftl(&["approve", "work"]).success();
    pr(&office, "").exits(1).says("into main");
    office.world.git(&["push", "--quiet", "origin", "next"]);
    let missing = office.world.ftl(&["pr", "work", "--base", "nope"]);
    missing.exits(1).says("has no branch `nope`");
    assert!(!pr(&office, "y\n").success().stderr.contains("warning"));
    assert_eq!(office.get("pulls")[0]["base"]["ref"], "next");
}

#[test]
fn a_pull_request_that_exists_is_found_on_any_page_or_after_a_race() {
    let office = approved();
    let pull = |number: u8, state: &str| {
        let url = format!("https://github.test/acme/shop/pull/{number}");
        json!({"html_url": url, "state": state, "head": {"ref": "ftl/work", "sha": "0"}})
    };
    office.put(
        "pulls",
        json!([pull(3, "closed"), pull(2, "closed"), pull(1, "open")]),
    );
    let ran = pr(&office, "y\n").success().says("Push them?");
    assert_eq!(ran.stdout.trim(), PULL);
    assert!(office.requests("create_pull").is_empty());
    assert_eq!(office.remote_refs().len(), 2);

    office.faults("list_pulls", &["nothing-yet"]);
    assert_eq!(pr(&office, "y\n").success().stdout.trim(), PULL);
    assert_eq!(office.requests("create_pull").len(), 1);
    assert_eq!(office.delivered(), [3, 0, 0]);
}

#[test]
fn githubs_errors_are_explained_and_its_short_rate_limits_waited_out() {
    let mut office = approved();
    let token = office.world.environment["GITHUB_TOKEN"].clone();
    office.world.set("GITHUB_TOKEN", &made_up("old"));
    pr(&office, "y\n")
        .exits(1)
        .says("Bad credentials")
        .says("ftl auth GITHUB_TOKEN");
    office.assert_nothing_left();
    office.world.environment.remove("GITHUB_TOKEN");
    office.world.set("GH_TOKEN", &token);

    for (fault, problem) in [
        (
            "forbidden",
            "must be allowed to write pull requests of acme/shop",
        ),
        ("unreadable", "allowed to read the contents of acme/shop"),
        ("long-limit", "rate limit is used up; try again in"),
        ("bad-gateway", "502"),
    ] {
        office.faults("create_pull", &[fault]);
        pr(&office, "y\n").exits(1).says(problem);
    }
    assert_eq!(office.requests("create_pull").len(), 4);
    office.faults("create_pull", &["secondary-limit", "primary-limit"]);
    pr(&office, "y\n").success().says("for GitHub's rate limit");
    assert_eq!(office.delivered(), [1, 0, 0]);
}

#[test]
fn an_agents_text_cannot_mention_people_or_close_issues() {
    let office = Office::new();
    let names =
        r#"printf '\0' >'@acme-team Fixes #7 ```.bin'; printf '\0' >"$(printf 'b\n# Approved')""#;
    office.world.write("names.sh", names);
    let script = "sh names.sh; echo a >a # ping @all\n# closes #8\n# ````\n# <img src=x> pw-4f9Qz7-not-yet-known-as-one";
    office.world.task("work", script);
    office.world.ftl(&["approve", "work"]).success();
    let secret = "pw-4f9Qz7-not-yet-known-as-one";
    office
        .world
        .ftl(&["auth", "LATER_PASSWORD", secret])
        .success();
    pr(&office, "y\n").success();

    let pull = &office.get("pulls")[0];
    let title = pull["title"].as_str().unwrap();
    let body = pull["body"].as_str().unwrap();
    assert!(title.ends_with("ping ＠all"), "{title}");
    assert!(
        body.contains("＠acme-team Fixes issue #7") && body.contains("closes issue #8"),
        "{body}"
    );
    assert!(!body.contains(secret));
    // As Markdown reads it: a block ends at a line of at least as many backticks as began it.
    let mut fence = 0;
    let mut outside = Vec::new();
    for line in body.lines().filter(|line| !line.is_empty()) {
        let ticks = line
            .trim()
            .chars()
            .take_while(|&letter| letter == '`')
            .count();
        match fence {
            0 if ticks >= 3 => fence = ticks,
            0 => outside.push(line),
            _ if ticks >= fence => fence = 0,
            _ => {}
        }
    }
    assert_eq!(
        outside,
        ["## Task", "## Tests", "## Withheld files", "## Approval"]
    );
}

#[test]
fn tests_of_another_patch_do_not_vouch_for_the_approved_one() {
    let office = Office::new();
    office.settings(json!({"test": "test -e b"}));
    office.world.task("work", "echo a >a; echo b >b");
    office
        .world
        .ftl(&["approve", "work", "--skip", "b"])
        .success();
    pr(&office, "")
        .exits(1)
        .says("tests passed (before files were skipped");
    office.world.ftl(&["test", "work"]).exits(1);
    let ran = pr(&office, "").exits(1).says("tests failed");
    assert!(!ran.stderr.contains("before files were skipped"));
}
