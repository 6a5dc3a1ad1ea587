//! `ftl approve -m`, and the paths that are typed with `-p`.

use super::{assert_passes_check, messages, subjects};
use crate::support::{World, made_up};

fn pending() -> World {
    let world = World::new();
    world.task("t", "echo a >a; echo b >b");
    world
}

#[test]
fn the_users_words_are_kept_as_typed_also_by_a_later_apply() {
    let world = pending();
    let subject = format!(
        "use @dataclass, fixes #12, {}",
        "and more ".repeat(8).trim()
    );
    let credit = "Co-authored-by: Ann <ann@example.test>";
    let arguments = [
        "approve",
        "t",
        "-m",
        &subject,
        "-m",
        "- one\r\n- two\r\n",
        "-m",
        credit,
    ];
    world.ftl(&arguments).success().says(&subject);
    let expected = format!("{subject}\n\n- one\n- two\n\n{credit}");
    assert_eq!(messages(&world, "t"), [expected.as_str()]);
    let trailers = world.git(&["log", "-1", "--format=%(trailers)", "ftl/t"]);
    assert!(trailers.starts_with(credit), "{trailers}");
    assert_passes_check(&world, "t");

    world.commit(&[("other", "x\n")]);
    world.ftl(&["apply", "t", "--commit"]).success();
    assert!(
        world
            .git(&["log", "-1", "--format=%B"])
            .starts_with(&format!("{expected}\nFTL-Task: "))
    );
}

#[test]
fn a_message_that_is_not_fit_for_a_commit_approves_nothing() {
    let world = pending();
    let secret = made_up("db");
    world.ftl(&["auth", "DB_PASSWORD", &secret]).success();
    for (message, code, problem) in [
        ("", 2, "is empty"),
        (" \n\t", 2, "is empty"),
        ("a\u{1b}[2J", 2, "control character"),
        ("a\n\nFTL-Allowed: .envrc", 2, "FTL's own trailers"),
        (&format!("use {secret}"), 1, "holds a credential"),
    ] {
        let ran = world.ftl(&["approve", "t", "-m", message]).exits(code);
        assert!(!ran.says(problem).stderr.contains(&secret));
    }
    assert_eq!(world.show("t")["state"], "pending");
    world.ftl(&["approve", "t"]).success();
    world
        .ftl(&["approve", "t", "-m", "Late"])
        .exits(1)
        .says("git commit --amend");
}

#[test]
fn a_renewal_takes_a_message_only_if_it_leaves_one_commit() {
    let world = pending();
    world.ftl(&["approve", "t"]).success();
    world.shell(
        "git switch -q ftl/t; echo 2 >>a; git commit -qa --amend --no-edit; git switch -q main",
    );
    world.ftl(&["approve", "t", "-m", "Amended"]).success();
    assert_eq!(subjects(&world, "t"), ["Amended"]);

    world.shell("git switch -q ftl/t; echo 3 >>a; git commit -qam Mine; git switch -q main");
    let tip = world.git(&["rev-parse", "ftl/t"]);
    world
        .ftl(&["approve", "t", "-m", "Lost"])
        .exits(2)
        .says("has several");
    assert_eq!(world.git(&["rev-parse", "ftl/t"]), tip);
    world
        .ftl(&["approve", "t", "--skip", "b", "-m", "Squashed"])
        .success();
    assert_eq!(subjects(&world, "t"), ["Squashed"]);
    assert_passes_check(&world, "t");
}

#[test]
fn a_fetched_branch_takes_a_message_only_if_approving_it_makes_a_commit() {
    let world = World::new();
    world.shell(
        "git switch -qc ftl/theirs; echo a >a; git add a; git commit -qm wip; git switch -q main",
    );
    world
        .ftl(&["approve", "theirs", "--keep-commits"])
        .exits(2)
        .says("is a fetched branch");
    world.ftl(&["approve", "theirs", "-m", "Add a"]).success();
    assert_eq!(messages(&world, "theirs"), ["Add a"]);
    world
        .ftl(&["approve", "theirs", "-m", "Again"])
        .exits(2)
        .says("stay as they are");
}

#[test]
fn paths_are_resolved_before_hunks_are_chosen() {
    for flag in ["--allow", "--skip"] {
        let world = pending();
        let before = world.show("t");
        world
            .ftl_with_input(&["approve", "t", "-p", flag, "typo"], "y\nn\n")
            .exits(2)
            .says("not among the task's changes");
        assert_eq!(world.show("t"), before);
        world
            .ftl_with_input(&["approve", "t", "-p", flag, "b"], "y\nn\n")
            .success();
        assert_eq!(world.paths_changed("main..ftl/t"), ["a"]);
    }
}
