//! What a follow-up does to the task's record, its branch and the working tree.

use serde_json::json;

use crate::conformance::turns::follow_up;
use crate::support::{World, changes, numbered, rows, withheld};

fn subjects(world: &World, name: &str) -> Vec<String> {
    let log = world.git(&[
        "log",
        "--reverse",
        "--format=%s",
        &format!("main..ftl/{name}"),
    ]);
    log.lines().map(String::from).collect()
}

#[test]
fn each_turn_is_gated_and_tested_afresh() {
    let world = World::new();
    world.configure(json!({"test": "test ! -e bad.txt"}));
    let first = world.task("t", "echo ftl_shadow_key_0123456789abcdef > bad.txt");
    assert_eq!(rows(&first["findings"], &["level"]), ["block"]);
    assert_eq!(rows(&first["tests"], &["result"]), ["failed"]);

    let second = follow_up(&world, "t", "rm bad.txt; echo fine > good.txt");
    assert_eq!(changes(&second), ["added good.txt"]);
    assert_eq!(second["findings"], json!([]));
    assert_eq!(rows(&second["tests"], &["result"]), ["passed"]);
    let untested = [
        "run",
        "--json",
        "--no-tests",
        "--continue",
        "t",
        "touch",
        "bad.txt",
    ];
    assert_eq!(world.ftl(&untested).success().json()["tests"], json!([]));
}

#[test]
fn after_an_apply_a_follow_up_adds_one_commit_and_each_change_lands_once() {
    let world = World::new();
    world.task("t", "echo one >> app.py; echo a > a.txt");
    world.approve_and_apply("t");
    let tip = world.git(&["rev-parse", "ftl/t"]);

    let second = follow_up(&world, "t", "sed -i s/^one/two/ app.py; rm a.txt");
    assert_eq!(changes(&second), ["deleted a.txt", "modified app.py"]);
    assert_eq!(world.git(&["rev-parse", "ftl/t"]), tip);
    world.ftl(&["apply", "t"]).exits(1).says("not approved");
    world.approve_and_apply("t");
    world.ftl(&["apply", "t"]).success();
    assert_eq!(world.read("app.py"), numbered(20) + "two\n");
    assert!(!world.path("a.txt").exists());
    assert_eq!(world.git(&["rev-parse", "ftl/t^"]), tip);
    assert!(subjects(&world, "t")[1].contains("sed -i"));
    world
        .ftl(&["check", "main..ftl/t", "--require-approval"])
        .success();
}

#[test]
fn what_was_admitted_stays_and_two_approvals_apply_as_one() {
    let world = World::new();
    world.task("t", r"printf '\0\1' > logo.png; echo a > .envrc");
    world
        .ftl(&["approve", "t", "--allow", "logo.png", "--allow", ".envrc"])
        .success();

    let idle = follow_up(&world, "t", "true");
    assert_eq!([&idle["state"], &idle["branch"]], ["approved", "ftl/t"]);
    let second = follow_up(&world, "t", "echo b >> .envrc");
    assert_eq!(
        (changes(&second), withheld(&second)),
        (vec!["modified .envrc".into()], vec![])
    );
    world.ftl(&["approve", "t"]).exits(1).says("hold");
    world.ftl(&["approve", "t", "--allow", ".envrc"]).success();
    world.ftl(&["apply", "t"]).success();
    assert_eq!(
        [world.read(".envrc"), world.read("logo.png")],
        ["a\nb\n", "\0\x01"]
    );
    assert_eq!(subjects(&world, "t").len(), 2);
}

#[test]
fn a_follow_up_goes_on_top_of_a_moved_branch_that_is_not_checked_out() {
    let world = World::new();
    world.task("t", "echo a > a.txt");
    world.ftl(&["approve", "t"]).success();
    follow_up(&world, "t", "echo b > b.txt");
    world.git(&["switch", "--quiet", "ftl/t"]);
    world.ftl(&["approve", "t"]).exits(1).says("checked out");
    world.commit(&[("mine.txt", "mine\n")]);
    world.git(&["switch", "--quiet", "main"]);
    world.ftl(&["approve", "t"]).success();
    assert_eq!(world.paths_changed("main..ftl/t^"), ["a.txt", "mine.txt"]);
    assert_eq!(world.paths_changed("ftl/t^..ftl/t"), ["b.txt"]);
}

#[test]
fn a_task_whose_sandbox_is_gone_goes_on_from_its_patch() {
    let world = World::new();
    assert_eq!(world.task("t", "true")["state"], "empty");
    follow_up(&world, "t", "echo a > a.txt; rm README.md");
    world.shell("chmod -R u+rwX ~/.ftl/tasks; rm -r ~/.ftl/tasks/*");
    let task = follow_up(&world, "t", "test ! -e README.md; cp a.txt b.txt");
    assert_eq!(
        changes(&task),
        ["deleted README.md", "added a.txt", "added b.txt"]
    );
}

#[test]
fn a_follow_up_starts_in_the_tasks_folder_wherever_it_is_typed() {
    let mut world = World::with(&[("web/index.html", "hello\n")]);
    let top = world.cwd.clone();
    world.cwd.push("web");
    world.task("t", "echo a > a.txt");
    world.cwd = top;
    let task = follow_up(&world, "t", "echo b > b.txt");
    assert_eq!(changes(&task), ["added web/a.txt", "added web/b.txt"]);
}

#[test]
fn a_fork_of_an_approved_task_branches_from_its_commit() {
    let world = World::new();
    world.task("t", "echo a > a.txt");
    world.ftl(&["approve", "t"]).success();
    world.ftl(&["fork", "t"]).success();
    assert_eq!(
        changes(&follow_up(&world, "t-1", "cp a.txt b.txt")),
        ["added b.txt"]
    );
    world.approve_and_apply("t-1");
    assert_eq!(
        world.git(&["rev-parse", "ftl/t-1^"]),
        world.git(&["rev-parse", "ftl/t"])
    );
    assert_eq!(world.read("a.txt") + &world.read("b.txt"), "a\na\n");
    let again = world.ftl(&["fork", "t", "--json"]).success().json();
    assert_eq!(rows(&again, &["task"]), ["t-2"]);
    world.ftl(&["snapshots"]).success();
}

#[test]
fn what_cannot_be_continued_is_refused() {
    let world = World::new();
    world
        .ftl(&["run", "--continue", "t", "true"])
        .exits(2)
        .says("no task named `t`");
    world.task("t", "echo a > a.txt");
    world
        .ftl(&["run", "--continue", "t", "-n", "2", "true"])
        .exits(2)
        .says("ftl fork t");
    world
        .ftl(&["run", "--continue", "t", "--name", "u", "true"])
        .exits(2);
    world.ftl(&["reject", "t"]).success();
    world
        .ftl(&["run", "--continue", "t", "true"])
        .exits(1)
        .says("was rejected");
    world.ftl(&["fork", "t"]).exits(1).says("was rejected");
}

#[test]
fn kiro_and_a_custom_agent_are_resumed_as_they_ask() {
    let mut world = World::new();
    world.shell(
        r#"printf '#!/bin/sh\necho "$* / $(cat)"' > ../bin/kiro-cli; chmod +x ../bin/kiro-cli"#,
    );
    world.set("KIRO_API_KEY", &crate::support::made_up("kiro"));
    let say = |verb| {
        json!([
            "sh",
            "-c",
            format!(r#"echo "{verb} $0" >> ~/talk; echo $(cat ~/talk)"#),
            "{task}"
        ])
    };
    world
        .configure(json!({"agents": {"mine": {"command": say("start"), "resume": say("resume")}}}));
    world
        .ftl(&["code", "--agent", "mine", "--name", "t", "one"])
        .success();
    world
        .ftl(&["code", "--continue", "t", "two"])
        .success()
        .says("start one resume two");

    let other = world.ftl(&[
        "code",
        "--continue",
        "t",
        "--agent",
        "kiro",
        "--model",
        "m",
        "three",
    ]);
    let other = other
        .success()
        .says("starts a new one")
        .says("earlier request")
        .says("│ two");
    assert!(!other.stderr.contains("--resume"));
    let same = world.ftl(&["code", "--continue", "t", "four"]).success();
    same.says("--model=m --no-interactive --resume / four");
}

#[test]
fn a_patch_that_a_follow_up_wipes_out_can_be_brought_back() {
    let world = World::new();
    let first = world.task("t", "echo precious > a.txt");
    assert_eq!(follow_up(&world, "t", "true")["replaced"], json!([]));
    let wiped = follow_up(&world, "t", "rm a.txt");
    assert_eq!(wiped["state"], "empty");
    let commit = wiped["replaced"][0].as_str().unwrap();
    assert!(world.ftl(&["show", "t"]).stdout.contains(commit));

    world.git(&["gc", "--quiet", "--prune=now"]);
    let patch = world.git(&["diff", &format!("{commit}^!")]);
    let again = world.ftl_with_input(&["run", "--json", "--", "git", "apply"], &patch);
    assert_eq!(changes(&again.success().json()), changes(&first));
}

#[test]
fn a_review_says_what_lands_with_a_follow_up_and_a_rejection_what_stays() {
    let world = World::new();
    world.task("t", "echo a > a.txt");
    world.ftl(&["approve", "t"]).success();
    follow_up(&world, "t", "echo b > b.txt");
    world
        .ftl_with_input(&["review", "t"], "r\n")
        .success()
        .says("builds on what you approved on ftl/t")
        .says("stays on ftl/t");
    world.ftl(&["apply", "t"]).success();
    assert!(world.path("a.txt").exists() && !world.path("b.txt").exists());
}
