//! `ftl snapshots clean`, and the rule that prunes finished tasks.

use serde_json::json;

use crate::support::terminal::Terminal;
use crate::support::{World, rows};

fn names(world: &World) -> Vec<String> {
    rows(&world.ftl(&["list", "--json"]).success().json(), &["task"])
}

fn count(world: &World, command: &str) -> usize {
    world.shell(command).lines().count()
}

#[test]
fn cleaning_spares_what_is_running_pending_or_unapplied() {
    let world = World::new();
    world.task("pending", r"printf '\0' > blob; echo x > a");
    world.write("draft", "only in the snapshots of finished tasks");
    world.task("applied", "echo x > b");
    world.task("rejected", "echo x > c");
    let draft = world.git(&["hash-object", "draft"]);
    world.shell("rm draft; ftl approve applied; ftl apply applied; ftl reject rejected");
    world.task("approved", "echo x > d");
    world.shell("ftl approve approved");
    let script = "echo started; sleep 600";
    let mut running = Terminal::start(&world, &["run", "--name=running", "--", "sh", "-c", script]);
    running.expect("started");

    let clean = ["snapshots", "clean", "--all"];
    let asked = world.ftl_with_input(&clean, "n\n").exits(1);
    asked
        .says("rejected task rejected")
        .says("pending is pending");
    assert_eq!(names(&world).len(), 5);
    let ran = world.ftl_with_input(&clean, "yes\n").success();
    ran.says("Removed 2 snapshots");
    assert_eq!(names(&world), ["pending", "approved", "running"]);
    assert_eq!(count(&world, "ls ~/.ftl/tasks"), 3);
    running.kill();

    world.shell("git gc -q --prune=now; git rev-parse ftl/applied");
    world.shell(&format!("! git cat-file -e {}", draft.trim()));
    world.shell(
        "ftl apply approved; ftl approve pending --allow blob; ftl apply pending; cat blob d",
    );
}

#[test]
fn a_task_whose_only_work_is_a_binary_stays_until_it_is_decided() {
    let world = World::new();
    world.configure(json!({"keep": {"tasks": 0, "sandboxes": 0}}));
    assert_eq!(world.task("t", r"printf '\0' > icon")["state"], "empty");
    world.shell("ftl gc");
    let ran = world.ftl(&["snapshots", "clean", "--all", "-y"]).success();
    ran.says("t has binaries to approve or reject");
    world.shell("ftl approve t --allow icon; ftl apply t; cat icon; ftl gc");
    assert_eq!(names(&world), [""; 0]);
}

#[test]
fn cleaning_takes_the_newest_of_this_project_unless_told() {
    let mut world = World::new();
    world.shell("git clone -q . ../other; cd ../other; ftl run --name elsewhere -- true");
    for name in ["one", "two", "three"] {
        world.task(name, "true");
    }
    world.ftl(&["snapshots", "clean", "-y"]).exits(2);
    world.shell("ftl snapshots clean --last 0 -y; ftl snapshots clean --last 2 --project-only -y");
    assert_eq!(names(&world), ["one"]);
    world.shell("ftl snapshots clean --all -y");
    world.cwd = world.outside("other");
    assert_eq!(names(&world), ["elsewhere"]);
    world.cwd = world.outside("home");
    world.shell("ftl snapshots clean --last 99 --all-projects -y");
    assert_eq!(
        world.ftl(&["snapshots", "--all", "--json"]).json(),
        json!([])
    );
    assert_eq!(count(&world, "ls ~/.ftl/approvals"), 0);
}

#[test]
fn runs_prune_the_oldest_finished_tasks_by_themselves() {
    let world = World::new();
    world.configure(json!({"keep": {"tasks": 3, "sandboxes": 1}}));
    world.task("pending", r"printf '\0' > blob; echo x > a");
    world.task("approved", "echo x > b");
    world.shell("ftl approve approved");
    for number in 3..=16 {
        world.task(&format!("t{number}"), "echo x > withheld.pyc");
    }
    assert_eq!(names(&world), ["pending", "approved", "t14", "t15", "t16"]);
    assert_eq!(count(&world, "git for-each-ref refs/ftl/snapshots"), 5);
    assert_eq!(count(&world, "ls ~/.ftl/tasks"), 2);
    assert_eq!(count(&world, "ls ~/.ftl/approvals"), 6);
    world.shell(
        "ftl apply approved; ftl approve pending --allow blob; ftl apply pending; cat b blob",
    );
}

#[test]
fn the_journal_keeps_a_hundred_steps_and_none_of_a_removed_worktree() {
    let world = World::new();
    world.task("t", "true");
    world.shell(
        r#"echo x > x
        ftl snapshots restore t -y
        ref=$(git for-each-ref --format='%(refname)' refs/ftl/undo)
        first=$(git rev-parse $ref)
        top=$first
        for _ in $(seq 104); do
            top=$(git log -1 --format=%B $first | sed "s/\"previous\":null/\"previous\":\"$top\"/" |
                git commit-tree -p $top $first^{tree})
        done
        git update-ref $ref $top
        git worktree add -q ../linked
        (cd ../linked; echo y > y; ftl snapshots restore t -y)
        git worktree remove ../linked
        ftl gc"#,
    );
    assert_eq!(count(&world, "git for-each-ref refs/ftl/undo"), 1);
    let steps = "git log --glob=refs/ftl/undo --oneline --grep=previous";
    assert_eq!(count(&world, steps), 100);
    world.shell("git gc -q --prune=now; ftl undo; cat x");
}

#[test]
fn each_distant_branch_is_checked_out_once() {
    let world = World::new();
    world.shell(
        "for branch in a b c; do
            git switch -qc $branch main; for n in $(seq 210); do echo $branch > $n; done
            git add -A; git commit -qm $branch
        done",
    );
    let bases = "ls ~/.ftl/projects/*/layers | grep ^base-";
    let mut after_each_round = Vec::new();
    for round in 0..2 {
        for branch in ["a", "b", "c"] {
            world.git(&["switch", "--quiet", branch]);
            world.write("draft", round.to_string());
            assert_eq!(world.inside("cat 7 draft"), format!("{branch}\n{round}"));
        }
        after_each_round.push(world.shell(bases));
    }
    assert_eq!(count(&world, bases), 3);
    assert_eq!(after_each_round[0], after_each_round[1]);
}

#[test]
fn a_folder_of_any_depth_and_mode_is_removed() {
    let mut world = World::new();
    world.drop_root();
    let dig = "import os\nfor _ in range(3000): os.mkdir('d'); os.chdir('d')\nopen('f', 'w')\nos.chmod('..', 0)";
    world
        .ftl(&["run", "--name=t", "--", "python3", "-c", dig])
        .success();
    world.shell("ulimit -n 64; ftl reject t; ftl snapshots clean --all -y");
    assert_eq!(count(&world, "ls ~/.ftl/tasks"), 0);
}

#[test]
fn the_audit_log_keeps_three_older_files_and_is_read_across_them() {
    let world = World::new();
    world.shell(
        r#"mkdir ~/.ftl; cd ~/.ftl
        for age in 1 2 3; do echo "{\"event\": \"age $age\"}" > logs.$age.jsonl; done
        { echo '{"event": "age 0"}'; head -c 16m /dev/zero | tr '\0' ' '; } > logs.jsonl"#,
    );
    world.inside("true");
    let events = rows(&world.log(&["--all", "-n", "99"]), &["event"]);
    assert_eq!(events[..3], ["age 2", "age 1", "age 0"]);
    assert!(events.len() > 3);
    assert_eq!(count(&world, "ls ~/.ftl/logs*"), 4);
}

#[test]
fn only_the_latest_rescues_and_plans_stay() {
    let world = World::new();
    world.inside("true");
    world.shell(
        r#"plans=$(echo ~/.ftl/projects/*)/plans; mkdir $plans
        for n in $(seq 100 202); do
            commit=$(GIT_COMMITTER_DATE="1700000$n +0000" git commit-tree -m $n HEAD^{tree})
            echo "create refs/ftl/rescued/$commit $commit"
            touch -d @$n $plans/$n.json
        done | git update-ref --stdin
        ftl gc"#,
    );
    let latest = world.shell("seq 103 202");
    let rescues = "git for-each-ref --format='%(subject)' refs/ftl/rescued | sort";
    assert_eq!(world.shell(rescues), latest);
    assert_eq!(
        world.shell("ls ~/.ftl/projects/*/plans | cut -d. -f1"),
        latest
    );
}

#[test]
fn reject_suggests_deleting_a_branch_only_if_it_holds_nothing_else() {
    let world = World::new();
    world.task("t", "touch x");
    world.ftl(&["approve", "t"]).success();
    world.ftl(&["reject", "t"]).exits(1).says("git branch -D");
    world.shell("git switch -q ftl/t; touch y; git add y; git commit -qm mine; git switch -q main");
    let refused = world.ftl(&["reject", "t"]).exits(1).says("git branch -m");
    assert!(!refused.stderr.contains("-D"));
}

#[test]
fn a_fork_has_every_record_of_what_its_sandbox_was_given() {
    let world = World::new();
    world.write(
        ".env",
        format!("API_TOKEN={}\n", crate::support::made_up("token")),
    );
    world.ftl(&["allow", "a.test"]).success();
    world.task("t", "touch x");
    world.ftl(&["fork", "t", "-n", "1"]).success();
    let [original, fork] = ["t", "t-1"].map(|name| {
        let id = world.show(name)["id"].as_str().unwrap().to_owned();
        world.shell(&format!(
            "cd ~/.ftl/tasks/{id}; ls *.json; cat granted.json secrets.json"
        ))
    });
    assert_eq!(fork, original);
}
