//! The title and description of `ftl pr`: the user's words, the project's template, and drafts.

use serde_json::Value;

use super::office::{Office, code};
use crate::support::{Ran, made_up};

fn approved(office: &Office, script: &str) {
    office.world.task("work", script);
    office.world.ftl(&["approve", "work"]).success();
}

fn pr(office: &Office, options: &[&str]) -> Ran {
    let arguments = [&["pr", "work"], options].concat();
    office.world.ftl_with_input(&arguments, "y\n")
}

/// Opens the pull request, and takes it off GitHub again.
fn opened(office: &Office, options: &[&str]) -> Value {
    pr(office, options).success();
    let pull = office.get("pulls").remove(0);
    office.put("pulls", Value::Array(Vec::new()));
    pull
}

fn body(office: &Office, options: &[&str]) -> String {
    opened(office, options)["body"].as_str().unwrap().into()
}

#[test]
fn the_users_own_title_and_description_are_sent_as_typed() {
    let office = Office::new();
    approved(&office, "echo a >a");
    let title = "Use @dataclass, fixes #12";
    let text = "- Closes #12\n\ncc @ann <b>now</b>";
    let pull = opened(&office, &["--title", title, "--body", text, "--draft"]);
    assert_eq!([&pull["title"], &pull["body"]], [title, text]);
    assert_eq!(pull["draft"], true);
    assert_eq!(opened(&office, &[])["draft"], false);

    office
        .world
        .write("../text", "\u{feff}Fixes #3\r\n\r\n@ann");
    assert_eq!(
        body(&office, &["--body-file", "../text"]),
        "Fixes #3\n\n@ann"
    );

    pr(&office, &["--draft"])
        .success()
        .says("Draft pull request on");
    pr(&office, &["--body", "New"])
        .success()
        .says("stay as they are");
    assert_ne!(office.get("pulls")[0]["body"], "New");
}

#[test]
fn text_that_cannot_be_sent_stops_everything() {
    let office = Office::new();
    approved(&office, "echo a >a");
    let secret = made_up("later");
    office
        .world
        .ftl(&["auth", "LATER_PASSWORD", &secret])
        .success();
    office.world.write("../long", "word ".repeat(14_000));
    for (options, code, problem) in [
        (&["--title", &secret][..], 1, "title holds a credential"),
        (&["--body", &secret], 1, "description holds a credential"),
        (&["--title", "a\nb"], 2, "one line"),
        (&["--body-file", "../long"], 2, "over the limit"),
        (&["--body-file", "missing"], 2, "missing"),
        (&["--body-file", "-"], 2, "cannot read stdin"),
        (
            &["--body", "a", "--body-file", "b"],
            2,
            "cannot be used with",
        ),
        (&["--template", "bug"], 2, "no pull request template"),
        (&["--repo", "acme/../x"], 2, "OWNER/NAME"),
    ] {
        pr(&office, options).exits(code).says(problem);
    }
    office.assert_nothing_left();
}

#[test]
fn the_title_is_the_commits_subject_in_the_users_words() {
    let office = Office::new();
    let request = "touch a # for @ann, fixes #12";
    office
        .world
        .ftl(&["code", "--name", "work", request])
        .success();
    office.world.ftl(&["approve", "work"]).success();
    let pull = opened(&office, &[]);
    assert_eq!(pull["title"], "Touch a # for @ann, fixes #12");
    assert!(pull["body"].as_str().unwrap().contains(request));

    let office = Office::new();
    office.world.task("work", "echo a >a");
    office
        .world
        .ftl(&["approve", "work", "-m", "Use @dataclass", "-m", "Why"])
        .success();
    assert_eq!(opened(&office, &[])["title"], "Use @dataclass");
}

#[test]
fn the_subject_of_a_kept_commit_is_not_the_users() {
    let office = Office::new();
    let commit = "echo a >a; git add a; git commit -qm 'Add  a for @ann'";
    office.world.task("work", commit);
    office
        .world
        .ftl(&["approve", "work", "--keep-commits"])
        .success();
    assert_eq!(opened(&office, &[])["title"], "Add a for ＠ann");
}

#[test]
fn a_planners_request_is_not_the_users() {
    let office = Office::new();
    office.will_plan(&[code("work", &[], "touch a # for @ann")]);
    office.plan("y b").success();
    // The journal tells of it, and so does the task's note.
    for step in [
        "mv ~/.ftl/projects/*/notes ~/notes",
        "cd ~/.ftl/projects/*/; rm -rf plans/*.json notes; mv ~/notes notes",
    ] {
        office.world.shell(step);
        let pull = opened(&office, &[]);
        assert_eq!(pull["title"], "Touch a # for ＠ann");
        assert!(!pull["body"].as_str().unwrap().contains("@ann"));
    }
}

#[test]
fn kept_commits_all_count_as_the_tasks_patch() {
    let office = Office::new();
    let commits = "for n in a b; do echo $n >$n; git add $n; git commit -qm $n; done";
    office.world.task("work", commits);
    office
        .world
        .ftl(&["approve", "work", "--keep-commits"])
        .success();
    assert!(!pr(&office, &[]).success().stderr.contains("warning"));
    assert_eq!(
        office.remote(&["log", "--format=%s", "main..ftl/work"]),
        "b\na\n"
    );
}

#[test]
fn the_template_is_found_in_each_place_and_spelling() {
    let office = Office::new();
    approved(&office, "echo a >a");
    assert!(body(&office, &[]).starts_with("## Task"));
    // Each of these outranks the ones before it.
    for path in [
        ".github/PULL_REQUEST_TEMPLATE/bug.md",
        "docs/Pull_Request_Template.txt",
        "PULL_REQUEST_TEMPLATE",
        ".github/pull_request_template.md",
    ] {
        office
            .world
            .write(path, format!("\u{feff}- [ ] @team\r\n{path}\r\n"));
        let text = body(&office, &[]);
        assert!(
            text.starts_with(&format!("- [ ] @team\n{path}\n\n## Task")),
            "{text}"
        );
    }
    assert!(body(&office, &["--template", "Bug"]).contains("bug.md"));
    assert_eq!(body(&office, &["--body", "Mine"]), "Mine");
}

#[test]
fn a_template_never_comes_from_the_patch_or_through_a_link() {
    let office = Office::new();
    let world = &office.world;
    world.commit(&[("docs/pull_request_template.md", "Ours\n")]);
    world.write("../private/pull_request_template.md", "Private\n");
    approved(
        &office,
        "for f in docs .; do echo \"The agent's\" | tr a-z A-Z >$f/pull_request_template.md; done",
    );
    world.shell("ftl apply work; ln -s ../private .github");
    let text = body(&office, &[]);
    assert!(
        text.starts_with("Ours\n\n## Task") && !text.contains("AGENT"),
        "{text}"
    );
}
