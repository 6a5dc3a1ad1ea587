//! Branches, records and patch files that somebody else made.

use super::check::shadow;
use crate::support::World;

/// Moves into a clone, on a machine that knows nothing of the tasks so far.
fn become_teammate(world: &mut World) {
    world.shell("git clone -q . ../mate");
    world.cwd = world.outside("mate");
    world.set("FTL_HOME", world.outside("mate-home").to_str().unwrap());
}

const APPROVED_EDIT: &str =
    "echo x >> app.py; git diff > ../p.diff; git checkout -q .; ftl apply ../p.diff --commit";

#[test]
fn a_commit_beneath_an_approved_one_is_shown_and_gated() {
    let mut world = World::new();
    world.shell("git switch -qc ftl/p");
    world.commit(&[(".envrc", "beneath\n")]);
    world.shell(&format!("{APPROVED_EDIT}; git switch -q main"));
    let check = [
        "check",
        "main..ftl/p",
        "--hook-branch=ftl/p",
        "--require-approval",
    ];
    let printed = world.ftl(&check).exits(1).stdout;
    assert!(printed.contains("approval-missing"), "{printed}");
    world.shell(
        "git clone -q --bare --single-branch . ../server
        (cd ../server; ftl hooks install; git config ftl.requireApproval true)
        git push ../server ftl/p 2>&1 | grep approval-missing",
    );
    become_teammate(&mut world);
    world
        .ftl_with_input(&["review", "p"], "b\nn\n")
        .success()
        .says("+beneath");
    assert_eq!(world.paths_changed("main..ftl/p"), ["app.py"]);
}

#[test]
fn a_fetched_message_carries_no_patch_and_no_credential() {
    let hidden = "diff --git a/.envrc b/.envrc\nnew file mode 100644\n--- /dev/null\n+++ b/.envrc\n@@ -0,0 +1 @@\n+x\n";
    for text in [hidden.to_owned(), shadow()] {
        let mut world = World::new();
        world.write("../text", format!("Tidy\n\n{text}"));
        world.shell(&format!(
            "git switch -qc ftl/p; {APPROVED_EDIT}
            git log -1 --format=%B | tail -n+2 | cat ../text - | git commit -q --amend --cleanup=verbatim -F -
            git switch -q main"
        ));
        become_teammate(&mut world);
        world
            .ftl(&["apply", "p", "--commit"])
            .exits(1)
            .says("The message holds");
        world.ftl(&["export", "p"]).success().says("does not pass");
        world.shell("ftl export p | git am");
        assert_eq!(world.paths_changed("origin/main..HEAD"), ["app.py"]);
        assert!(!world.git(&["log"]).contains("ftl_shadow"));
    }
}

#[test]
fn a_fetched_record_is_no_task_but_a_moved_repository_keeps_its_own() {
    let mut world = World::new();
    world.task("pending", "echo x > x");
    world.task("approved", "echo x > .envrc");
    world.shell(
        "ftl approve approved --allow .envrc; cp -a . ../moved; cd ../moved; ftl approve pending",
    );
    become_teammate(&mut world);
    world.shell("git fetch -q origin 'refs/ftl/*:refs/ftl/*'; git branch -qrD origin/ftl/approved");
    for name in ["pending", "approved"] {
        for command in ["worktree", "review"] {
            world
                .ftl(&[command, name])
                .exits(1)
                .says("not made on this machine");
        }
    }
}

#[test]
fn a_moved_or_blocked_branch_is_not_checked_out() {
    let world = World::new();
    world.task("t", "echo x > x");
    world.shell("ftl approve t; git switch -q ftl/t");
    world.commit(&[("leak.py", &shadow())]);
    world.shell("git branch ftl/raw; git switch -q main");
    world.ftl(&["worktree", "t"]).exits(1).says("moved after");
    world.ftl(&["worktree", "raw"]).success().says("detached");
    world
        .ftl(&["export", "raw"])
        .success()
        .says("shadow-credential");
}

#[test]
fn an_encoded_mail_is_refused() {
    let world = World::new();
    world.commit(&[("a", "a\n")]);
    let first = world.shell("git format-patch -1 --stdout; git reset -q --hard HEAD~");
    for (header, code) in [
        ("Content-Transfer-Encoding: 8bit", 0),
        ("Content-Transfer-Encoding: base64", 1),
        ("content-transfer-encoding:\n Quoted-Printable", 1),
        ("Content-Type: multipart/mixed; boundary=x", 1),
    ] {
        let mails = format!("{first}From 0 Mon Sep 17 00:00:00 2001\n{header}\n\neAo=\n");
        world
            .ftl_with_input(&["check", "--patch=-"], &mails)
            .exits(code);
    }
}

#[test]
fn a_patch_cannot_copy_out_a_blob_by_its_id() {
    let world = World::new();
    let id = world.shell("echo private | git hash-object -w --stdin");
    let id = id.trim();
    world.write(
        "../p.diff",
        format!(
            "diff --git a/app.py b/out\ncopy from app.py\ncopy to out\nindex {id}..{id} 100644\n"
        ),
    );
    world.ftl(&["apply", "../p.diff"]).success();
    assert_eq!(world.read("out"), world.read("app.py"));
}
