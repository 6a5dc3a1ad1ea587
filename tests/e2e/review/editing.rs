//! Editing a file from the review, and what the review says of edits made elsewhere.

use super::{QUESTION, SCREEN_OPENS, TWO_HUNKS, app_with, reviewing, scripted};

#[test]
fn an_edit_joins_the_patch_and_the_review_comes_back_to_its_file() {
    let mut world = scripted();
    world.set(
        "GIT_EDITOR",
        r#"f() { printf 'new word: '; read word; sed -i s/two/$word/ "$1"; }; f"#,
    );
    world.task("t", TWO_HUNKS);
    let mut terminal = reviewing(&world);
    terminal
        .expect(QUESTION)
        .press("nJS")
        .expect("Skipped hunk 2");
    terminal.press("e").expect("new word: ").press("mine\r");
    terminal
        .expect(SCREEN_OPENS)
        .expect("file 1 of 1")
        .expect("+mine");
    terminal
        .expect("The patch has your edit")
        .press("a")
        .exits(0);
    assert_eq!(world.read("app.py"), app_with(&[(2, "mine")]));
}

#[test]
fn an_edit_is_gated_and_one_that_fails_changes_nothing() {
    let mut world = scripted();
    let before = world.task("t", TWO_HUNKS);
    world.set("GIT_EDITOR", "false");
    let mut terminal = reviewing(&world);
    terminal
        .expect(QUESTION)
        .press("ne")
        .expect("The edit failed");
    terminal.press("q").exits(0);
    assert_eq!(world.show("t"), before);

    let editor = format!("sed -i s/two/ftl_shadow_k_{}/", "0a".repeat(8));
    world.set("GIT_EDITOR", &editor);
    let mut terminal = reviewing(&world);
    terminal.expect(QUESTION).press("ne");
    terminal.expect("After your edit, app.py is blocked");
    terminal
        .press("U")
        .expect("as it was before your last change");
    terminal.press("a").exits(0);
    assert_eq!(
        world.read("app.py"),
        app_with(&[(2, "two"), (18, "eighteen")])
    );
}

#[test]
fn the_review_starts_with_a_conflict_and_with_edits_in_a_worktree() {
    let world = scripted();
    world.task("t", TWO_HUNKS);
    let top = || {
        let shown = world
            .ftl_with_input(&["review", "t"], "q\n")
            .success()
            .stderr;
        shown[..shown.find("  task ").unwrap()].to_owned()
    };
    assert_eq!(top().trim(), "t: 1 changed");

    let folder = world.ftl(&["worktree", "t"]).success().stdout;
    std::fs::write(format!("{}/app.py", folder.trim()), "by hand\n").unwrap();
    world.commit(&[("app.py", &app_with(&[(2, "mine")]))]);
    let top = top();
    for text in [
        "conflict",
        "app.py",
        "`ftl sync t`",
        folder.trim(),
        "`ftl edit t --from",
    ] {
        assert!(top.contains(text), "no {text:?} in:\n{top}");
    }
}

#[test]
fn an_undo_brings_back_text_that_looks_like_a_secret() {
    let mut world = scripted();
    let script =
        "echo 1 > a.py; echo \"KEY = 'ghp_$(echo Zq7Lm2Xv9Rt4Kb8Nw3Hs6Jd1Fp5Gc0YaTe2U)'\" >> a.py";
    world.task("t", script);
    world.set("GIT_EDITOR", "sed -i /KEY/d");
    let state = || {
        let task = world.show("t");
        let file = format!("{}:a.py", task["commit"].as_str().unwrap());
        (world.git(&["show", &file]), task["findings"].clone())
    };
    let before = state();
    let mut terminal = reviewing(&world);
    terminal
        .expect(QUESTION)
        .press("ne")
        .expect("The patch has your edit");
    terminal
        .press("U")
        .expect("as it was before your last change");
    terminal.press("q").exits(0);
    assert_eq!(state(), before);
}
