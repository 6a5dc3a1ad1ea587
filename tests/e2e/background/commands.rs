//! `-d`, `wait`, `list`, `rm`, `notify` and `--from`, as a script uses them.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::configure_user;
use crate::support::background::HOLD;
use crate::support::wait::wait_until;
use crate::support::{World, changes, made_up, rows};

#[test]
fn detach_prints_only_the_name_and_wait_exits_as_the_turn_did() {
    let world = World::new();
    let started = world.ftl(&[
        "run",
        "-d",
        "--",
        "sh",
        "-c",
        "echo noise; echo x > new; exit 7",
    ]);
    let name = started.success().stdout;
    assert_eq!(name, "sh-c-echo-noise-echo-x-new-exit-7\n");
    assert_eq!(world.wait(name.trim(), 3)["exit_code"], 7);

    world.detach(&["--name", "slow", "--timeout", "1"], "sleep 100");
    world.detach(&["--name", "good"], "echo x > good");
    let both = world
        .ftl(&["wait", "good", "slow", "--json"])
        .exits(3)
        .json();
    assert_eq!(
        rows(&both, &["task", "outcome"]),
        ["good ok", "slow timeout"]
    );
}

#[test]
fn a_task_that_cannot_start_fails_in_the_foreground() {
    let world = World::new();
    world.task("taken", "echo x > new");
    world
        .ftl(&["run", "-d", "--name", "taken", "--", "true"])
        .exits(2)
        .says("already is a task");
    world.ftl(&["code", "-d", "no key"]).exits(4);
    world
        .ftl(&["run", "-d", "--after", "nothing", "--", "true"])
        .exits(2)
        .says("no task named");
    world
        .ftl(&["run", "-d", "--from", "nowhere", "--", "true"])
        .exits(2)
        .says("not a commit");
    assert_eq!(
        rows(&world.ftl(&["list", "--json"]).json(), &["task"]),
        ["taken"]
    );
}

#[test]
fn a_detached_task_runs_until_its_tests_have_ended() {
    let mut world = World::new();
    // This also makes the socket's path longer than an address can be.
    let home = world.outside(&"long-name-".repeat(12));
    world.set("FTL_HOME", home.to_str().unwrap());
    world.configure(json!({"test": "sleep 1000"}));
    world.detach(&["--name", "t"], "echo x > new");
    assert_eq!(world.await_activity("t", "testing")["state"], "running");
    assert!(world.ftl(&["diff", "t"]).success().stdout.contains("+x"));
    world.ftl(&["approve", "t"]).exits(1).says("ftl wait t");
    world.ftl(&["stop", "t"]).success();
    assert_eq!(world.wait("t", 130)["state"], "pending");
}

#[test]
fn a_foreground_task_can_be_entered_and_a_closed_terminal_interrupts_it() {
    let world = World::new();
    let script = format!("echo x > new; {HOLD}");
    let mut run = world.command("ftl");
    let run = run.args(["run", "--name", "t", "--", "sh", "-c", &script]);
    let mut run = run.stderr(std::process::Stdio::null()).spawn().unwrap();
    world.await_held("t");
    kill_process(Pid::from_child(&run), Signal::HUP).unwrap();
    assert_eq!(run.wait().unwrap().code(), Some(130));
    let task = world.show("t");
    assert_eq!(
        (&task["outcome"], changes(&task)),
        (&json!("interrupted"), vec!["added new".into()])
    );
}

#[test]
fn a_unique_start_of_a_name_will_do() {
    let world = World::new();
    world.task("login", "echo x > login");
    world.task("logout", "echo x > logout");
    world.task("log", "echo x > log");
    assert_eq!(world.show("log")["task"], "log");
    assert_eq!(world.show("logi")["task"], "login");
    world
        .ftl(&["show", "lo"])
        .exits(2)
        .says("ambiguous")
        .says("logout");
    world
        .ftl(&["run", "--continue", "logi", "--", "touch", "more"])
        .success();
    world.ftl(&["approve", "logi"]).success().says("ftl/login");
    world.ftl(&["apply", "logi"]).success();
    assert_eq!(world.read("more"), "");

    // A file's whole name comes first.
    world.write("logo", world.ftl(&["diff", "log"]).stdout);
    world.ftl(&["apply", "logo"]).success();
    assert!(world.path("log").exists() && !world.path("logout").exists());
    world
        .ftl(&["rm", "logo", "--yes"])
        .exits(2)
        .says("`logout`");
    world
        .ftl(&["reject", "logo"])
        .success()
        .says("Rejected logout");
}

#[test]
fn list_tells_a_broken_task_from_a_good_one() {
    let world = World::new();
    world.configure(json!({"test": "test ! -f bad"}));
    world.task("good", "echo x > good");
    world
        .ftl(&[
            "run",
            "--name",
            "broken",
            "--",
            "sh",
            "-c",
            "touch bad; false",
        ])
        .exits(3);
    world.task("behind", "sed -i 's/line 3$/agent/' app.py");
    world.hold("busy", "true", "true");
    world.shell("sed -i 's/line 3$/mine/' app.py");
    let list = world.ftl(&["list"]).success().stdout;
    let results = list.lines().skip(1).map(|line| {
        let cells = line
            .split("  ")
            .map(str::trim)
            .filter(|cell| !cell.is_empty());
        cells.take(4).collect::<Vec<_>>().join("|")
    });
    let expected = [
        "good|pending|1|tests passed",
        "broken|pending|1|failed, tests failed",
        "behind|pending|1|tests passed, conflicts",
        "busy|running|0|working",
    ];
    assert_eq!(Vec::from_iter(results), expected);
    world
        .ftl(&["show", "behind"])
        .success()
        .says("ftl sync behind");
}

#[test]
fn rm_asks_before_it_drops_work_and_leaves_nothing_behind() {
    let world = World::new();
    let id = world.task("t", "echo x > new")["id"]
        .as_str()
        .unwrap()
        .to_owned();
    let stored = || {
        world.shell(&format!(
            "find ../home/.ftl -name '{id}*'; git for-each-ref refs/ftl"
        ))
    };
    world
        .ftl(&["rm", "t"])
        .exits(1)
        .says("not approved")
        .says("--yes");
    world.ftl_with_input(&["rm", "t"], "n\n").exits(1);
    assert!(stored().contains("notes"));
    world.ftl_with_input(&["rm", "t"], "y\n").success();
    assert_eq!(stored(), "");
    assert_eq!(world.shell("ls ../home/.ftl/approvals"), "");

    world.task("t", "echo x > new");
    world.approve_and_apply("t");
    world.task("nothing", "true");
    world
        .ftl(&["rm", "t", "missing", "nothing"])
        .exits(2)
        .says("Removed t")
        .says("Removed nothing");
    assert_eq!(world.paths_changed("main..ftl/t"), ["new"]);
}

#[test]
fn notify_gets_the_task_when_it_ends_and_never_comes_from_a_project() {
    let world = World::new();
    let file = world.outside("notified");
    let notify = json!(["sh", "-c", "cat >> \"$0\"", file]);
    world.configure(json!({"notify": notify}));
    world
        .ftl(&["run", "--", "true"])
        .success()
        .says("never takes it from a project");
    world
        .ftl(&["config", "set", "notify", "[\"true\"]"])
        .exits(2)
        .says("--global");
    assert!(!file.exists());

    configure_user(&world, json!({"notify": notify}));
    world.hold("t", "echo x > new", "true");
    world.detach(&["--continue", "t"], "echo y > more");
    world.release("t");
    world.wait("t", 0);
    wait_until("notify has run", || {
        world.shell("cat ../notified || true").ends_with('\n')
    });
    // There is one line, since the first turn had another behind it.
    let task: Value = serde_json::from_str(&world.read("../notified")).unwrap();
    assert_eq!(
        (&task["state"], changes(&task).len()),
        (&json!("pending"), 2)
    );

    configure_user(&world, json!({"notify": ["no-such-notifier"]}));
    world
        .ftl(&["run", "--", "true"])
        .success()
        .says("`no-such-notifier` failed");
}

#[test]
fn from_starts_at_a_commit_without_uncommitted_work_or_secrets() {
    let secret = made_up("token");
    let world = World::with(&[
        ("version", "1\n"),
        (".env", &format!("API_TOKEN={secret}\n")),
    ]);
    world.git(&["tag", "first"]);
    world.commit(&[("version", "2\n")]);
    world.write("uncommitted", "mine\n");
    let script = "cat version .env; ls; echo x > new";
    let ran = world
        .ftl(&[
            "run", "--from", "first", "--name", "t", "--", "sh", "-c", script,
        ])
        .success();
    assert!(ran.stdout.starts_with("1\n"), "{}", ran.stdout);
    assert!(
        !ran.stdout.contains("uncommitted") && !ran.stdout.contains(&secret),
        "{}",
        ran.stdout
    );
    world.approve_and_apply("t");
    assert_eq!(
        world.git(&["rev-parse", "ftl/t^"]),
        world.git(&["rev-parse", "first"])
    );
    assert_eq!([world.read("version"), world.read("new")], ["2\n", "x\n"]);
}
