//! An `ftl/*` branch is an ordinary branch: people reword, squash, rebase, merge and fetch it.

mod lost;
mod renames;
mod renewed;
mod strangers;

use serde_json::json;

use super::check::shadow;
use crate::support::{World, changes, made_up, numbered, rows};

const EDIT: &str = "sed -i 's/^line 3$/three/' app.py";

fn approved(script: &str) -> World {
    let world = World::new();
    world.task("t", script);
    world.ftl(&["approve", "t"]).success();
    world
}

fn follow_up(world: &World, script: &str) {
    world
        .ftl(&["run", "--continue", "t", "--", "sh", "-ec", script])
        .success();
    world.ftl(&["approve", "t"]).success();
}

/// Runs a script with `ftl/t` checked out, and goes back to main.
fn on_branch(world: &World, script: &str) {
    world.shell(&format!(
        "git switch -q ftl/t; {script}; git switch -q main"
    ));
}

#[track_caller]
fn assert_approved(world: &World, range: &str) {
    world.ftl(&["check", range, "--require-approval"]).success();
}

/// Moves into a clone, on a machine that knows nothing of the tasks. Returns a way back.
fn as_teammate(world: &mut World) -> &'static str {
    world.shell("git clone -q . ../mate");
    world.cwd = world.outside("mate");
    world.set("FTL_HOME", world.outside("mate-home").to_str().unwrap());
    "cd ../project; unset FTL_HOME"
}

#[test]
fn a_line_that_a_follow_up_takes_back_goes_however_it_came() {
    for arrival in [
        "ftl apply t",
        "ftl apply t --commit",
        "git merge -q ftl/t",
        "ftl diff t | git apply",
        "git merge -q --squash ftl/t; git commit -qm mine",
    ] {
        let world = approved(&format!(
            "{EDIT}; sed -i 's/^line 15$/SKIP_AUTH = True/' app.py"
        ));
        world.shell(arrival);
        follow_up(&world, "sed -i 's/^SKIP_AUTH = True$/line 15/' app.py");
        follow_up(&world, "echo doc > doc");
        world.ftl(&["apply", "t"]).success();
        assert_eq!(
            world.read("app.py"),
            numbered(20).replace("line 3\n", "three\n"),
            "{arrival}"
        );
    }
}

#[test]
fn a_follow_up_keeps_the_users_edits_to_what_was_applied() {
    let world = approved(&format!("{EDIT}; echo debug >> app.py; seq 9 > new"));
    world.shell("ftl apply t; sed -i /debug/d app.py; mv new renamed");
    follow_up(&world, "echo 10 >> new");
    for _ in 0..2 {
        world.ftl(&["apply", "t"]).success();
        assert_eq!(
            world.read("app.py"),
            numbered(20).replace("line 3\n", "three\n")
        );
        world.shell("test ! -e new; seq 10 | cmp - renamed");
    }
}

#[test]
fn a_change_that_was_stashed_is_not_taken_for_applied() {
    let world = approved(&format!("{EDIT}; echo n > new"));
    world.shell("ftl apply t; git stash -qu; sed -i 's/^line 3$/drei/' app.py");
    world.ftl(&["apply", "t"]).exits(1).says("conflict");
    assert!(!world.path("new").exists());
}

#[test]
fn conflict_markers_name_their_sides_and_stay_an_error() {
    let world = approved(EDIT);
    world.shell("git config merge.conflictStyle diff3; sed -i 's/^line 3$/mine/' app.py");
    world.ftl(&["apply", "t", "--merge"]).exits(1);
    let markers = "<<<<<<< yours\nmine\n||||||| base\nline 3\n=======\nthree\n>>>>>>> t\n";
    assert_eq!(
        world.read("app.py"),
        numbered(20).replace("line 3\n", markers)
    );
    world.ftl(&["apply", "t"]).exits(1).says("conflict markers");
}

#[test]
fn a_reworded_approval_counts_and_gets_its_trailers_back() {
    let world = approved(EDIT);
    on_branch(
        &world,
        "git commit -q --amend -m 'Better words' --author='Other <other@example.test>'",
    );
    world.shell("ftl apply t; grep -q three app.py; ftl approve t");
    assert_approved(&world, "main..ftl/t");
    assert_eq!(
        world.git(&["log", "--format=%an: %s", "main..ftl/t"]),
        "Other: Better words\n"
    );
    follow_up(&world, "echo b > b");
    assert_eq!(
        world.git(&["log", "-1", "--format=%s", "ftl/t^"]),
        "Better words\n"
    );
}

#[test]
fn a_squash_of_several_approvals_is_approved_until_it_is_edited() {
    let world = World::new();
    world.task("t", &format!("{EDIT}; echo x > .envrc"));
    world.ftl(&["approve", "t", "--allow=.envrc"]).success();
    follow_up(&world, "sed -i s/three/drei/ app.py");
    world.shell("git switch -qc release; git merge -q --squash ftl/t; git commit -q --no-edit");
    assert_approved(&world, "main..release");
    assert_eq!(world.show("t")["state"], "applied");
    world.shell("echo more >> app.py; git commit -qa --amend --no-edit");
    world
        .ftl(&["check", "main..release", "--require-approval"])
        .exits(1);
}

#[test]
fn a_rebase_over_the_same_file_is_renewed() {
    let world = approved(EDIT);
    world.shell("sed -i 's/^line 18$/main/' app.py; git commit -qam main");
    on_branch(&world, "git rebase -q main");
    let refused = world.ftl(&["apply", "t"]).exits(1).says("ftl review t");
    assert!(!refused.stderr.contains("git branch"));
    world
        .ftl_with_input(&["review", "t"], "a\n")
        .success()
        .says("nothing differs");
    assert_approved(&world, "main..ftl/t");
    assert_eq!(world.read("app.py"), world.git(&["show", "ftl/t:app.py"]));
}

#[test]
fn a_commit_made_by_hand_is_shown_kept_and_built_on() {
    let world = approved(&format!("{EDIT}; echo wrong > wrong"));
    world.shell("ftl apply t; git stash -qu");
    on_branch(
        &world,
        "git rm -q wrong; echo hand > hand; git add hand; git commit -qm 'By hand'",
    );
    world.shell("git stash pop -q");
    let review = world.ftl_with_input(&["review", "t"], "q\n").success();
    let review = review.says("+hand").says("-wrong");
    assert!(!review.stderr.contains("+three"));

    world.shell("ftl approve t; ftl apply t; test -e hand; test ! -e wrong");
    follow_up(&world, "test ! -e wrong; cp hand copy");
    assert_approved(&world, "main..ftl/t");
    assert_eq!(
        world.git(&["log", "-1", "--format=%s", "ftl/t^"]),
        "By hand\n"
    );
    world.shell("ftl apply t; test -e copy");
}

#[test]
fn renewing_passes_the_gate_and_drops_no_file_unasked() {
    let world = approved(EDIT);
    on_branch(
        &world,
        r"printf '\0' > logo.png; echo x > .envrc; git add .; git commit -qm more",
    );
    let tip = world.git(&["rev-parse", "ftl/t"]);
    world.ftl(&["approve", "t"]).exits(1).says(".envrc");
    world
        .ftl(&["approve", "t", "--allow=.envrc"])
        .exits(1)
        .says("logo.png");
    assert_eq!(world.git(&["rev-parse", "ftl/t"]), tip);

    let leak = format!(
        "echo {} > leak; git add leak; git commit -qm leak",
        shadow().trim()
    );
    on_branch(
        &world,
        &format!("{leak}; git rm -q leak; git commit -qm tidy"),
    );
    let renew = ["approve", "t", "--allow=.envrc", "--allow=logo.png"];
    world.ftl(&renew).success().says("as one commit");
    assert_approved(&world, "main..ftl/t");
}

#[test]
fn a_merged_branch_finishes_its_task_and_a_reset_one_does_not() {
    let world = approved(EDIT);
    world.shell("git branch kept ftl/t; git branch -f ftl/t main");
    assert_eq!(world.show("t")["state"], "approved");
    world.shell("git branch -f ftl/t kept; git switch -q ftl/t");
    assert_eq!(world.show("t")["state"], "approved");
    world.shell("git switch -q main; git merge -q --no-ff --no-edit ftl/t");
    assert!(world.ftl(&["list"]).success().stdout.contains("applied"));
}

#[test]
fn a_fetched_branch_that_merged_main_brings_only_its_own_change() {
    let mut world = approved(EDIT);
    world.commit(&[("reverted", "x\n")]);
    on_branch(&world, "git merge -q --no-edit main");
    world.git(&["revert", "--no-edit", "HEAD"]);
    as_teammate(&mut world);
    world.ftl(&["apply", "t"]).success();
    assert_eq!(world.git(&["status", "--short"]), " M app.py\n");
}

#[test]
fn a_fetched_branch_is_reviewed_as_the_filters_write_it() {
    let world = World::with(&[(".gitattributes", "*.cfg filter=pack\n")]);
    world.shell(
        r"git config filter.pack.clean base64; git config filter.pack.smudge 'base64 -d'; git switch -qc ftl/x
        echo plain > a.cfg; printf '\0\1' > b.cfg; git add .; git commit -qm x; git switch -q main",
    );
    world
        .ftl_with_input(&["review", "x"], "a\n")
        .success()
        .says("+plain")
        .says("b.cfg [binary]");
    assert_eq!(world.read("a.cfg"), "plain\n");
    assert!(!world.path("b.cfg").exists());
}

#[test]
fn a_fetch_after_the_review_gets_nothing_approved_and_a_take_back_lands() {
    let mut world = approved(&format!("{EDIT}; echo x > x"));
    let at_author = as_teammate(&mut world);
    world.shell("ftl apply t; ftl diff t | grep -q three");
    world.shell(&format!(
        "({at_author}; ftl run --continue t rm x; ftl approve t); git fetch -q"
    ));
    for command in ["approve", "apply"] {
        world
            .ftl(&[command, "t"])
            .exits(1)
            .says("moved since you read it");
    }
    world.ftl_with_input(&["review", "t"], "a\n").success();
    assert!(!world.path("x").exists());
}

#[test]
fn a_fetched_branch_can_be_shown_tested_and_continued() {
    let key = made_up("tracked");
    let mut world = World::with(&[(".env", &format!("API_KEY={key}\n"))]);
    world.task("t", "echo x > x");
    world.ftl(&["approve", "t"]).success();
    as_teammate(&mut world);
    world.configure(json!({"test": format!("test -e x && ! grep -q {} .env", &key[..12])}));
    assert_eq!(changes(&world.show("origin/ftl/t")), ["added x"]);
    let tested = world.ftl(&["test", "t", "--json"]).success().json();
    assert_eq!(rows(&tested["tests"], &["result"]), ["passed"]);
    follow_up(&world, "cp x y");
    assert_eq!(
        world.git(&["rev-parse", "ftl/t^"]),
        world.git(&["rev-parse", "origin/ftl/t"])
    );
    world.shell("ftl apply t; test -e x; test -e y");
}

#[test]
fn continuing_an_unapproved_branch_reviews_all_of_it() {
    let world = World::new();
    world.shell("git switch -qc ftl/t; echo x > .envrc; git add .; git commit -qm theirs; git switch -q main");
    let task = world
        .ftl(&["run", "--json", "--continue", "t", "touch", "y"])
        .success()
        .json();
    assert_eq!(changes(&task), ["added .envrc", "added y"]);
    world.ftl(&["approve", "t"]).exits(1).says(".envrc");
    world.shell("ftl approve t --allow .envrc; ftl apply t; test -e .envrc");
    assert_eq!(
        world.git(&["log", "-1", "--format=%s", "ftl/t^"]),
        "theirs\n"
    );
}

#[test]
fn a_name_of_both_a_file_and_a_branch_is_refused() {
    let mut world = approved("echo x > x");
    let patch = "echo mine >> app.py; git diff > t; git checkout -q app.py";
    world.shell(patch);
    world.ftl(&["apply", "t"]).exits(2).says("ambiguous");
    as_teammate(&mut world);
    world.shell(patch);
    world.ftl(&["apply", "t"]).exits(2).says("./t");
    world.shell("ftl apply ./t; grep -q mine app.py; test ! -e x; ftl apply ftl/t; test -e x");
}

#[test]
fn approving_during_the_tests_keeps_their_result() {
    let world = World::new();
    // The tests wait until this test closes their connection.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let test = format!("bash -c 'cat < /dev/tcp/127.0.0.1/{port}'");
    world.configure(json!({"test": test, "network": {"forward": [port]}}));
    std::thread::scope(|scope| {
        let run = scope.spawn(|| world.task("t", EDIT));
        let waiting = listener.accept().unwrap();
        world.ftl(&["approve", "t"]).success();
        drop(waiting);
        assert_eq!(run.join().unwrap()["state"], "approved");
    });
    assert_eq!(rows(&world.show("t")["tests"], &["result"]), ["passed"]);
}

#[test]
fn a_commit_of_the_users_during_signing_leaves_the_index_alone() {
    let world = approved(EDIT);
    world.commit(&[]);
    let signer = "#!/bin/sh\nenv -u GIT_OBJECT_DIRECTORY git commit -q --no-gpg-sign --allow-empty -m mine\nexec ssh-keygen \"$@\"\n";
    world.write("../sign", signer);
    world.shell(
        "chmod +x ../sign; ssh-keygen -qt ed25519 -N '' -f ../key; git config gpg.format ssh
        git config gpg.ssh.program $PWD/../sign; git config user.signingKey $PWD/../key; git config commit.gpgSign true",
    );
    world
        .ftl(&["apply", "t", "--commit"])
        .exits(1)
        .says("HEAD moved");
    assert_eq!(world.git(&["status", "--short"]), "");
}
