//! `ftl fork --live`: a running task is copied with its programs.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::json;

use super::{exec, machines};
use crate::conformance::access::web::Web;
use crate::support::background::HOLD;
use crate::support::server::Server;
use crate::support::terminal::Terminal;
use crate::support::wait::wait_until;
use crate::support::{World, changes, made_up, rows};

/// A server that adds each number it is sent to a counter in its memory, and answers with the sum.
const COUNTER: &str = r#"
import socket
server, count = socket.create_server(("127.0.0.1", 7000)), 0
while True:
    client, _ = server.accept()
    count += int(client.recv(99) or 0)
    client.sendall(b"%d\n" % count)
    client.close()
"#;

fn add(world: &World, name: &str, number: u32) -> u32 {
    let script = format!("bash -c 'exec 3<>/dev/tcp/127.0.0.1/7000; echo {number} >&3; cat <&3'");
    exec(world, name, &script).trim().parse().unwrap()
}

#[test]
fn a_counter_in_a_servers_memory_goes_on_separately_in_each_copy_with_its_own_random_bytes() {
    let world = World::with(&[("counter.py", COUNTER)]);
    let service = json!({"command": "python3 counter.py", "port": 7000});
    world.configure(json!({"services": {"counter": service}}));
    let finish =
        "od -An -N16 -tx8 /dev/urandom > random; cat /proc/sys/kernel/random/boot_id >> random";
    world.hold("t", "echo first > before; echo printed early", finish);
    assert_eq!(add(&world, "t", 100), 100);

    let forks = world
        .ftl(&["fork", "--live", "t", "-n", "2", "--json"])
        .success()
        .json();
    assert_eq!(
        rows(&forks, &["task", "state"]),
        ["t-1 running", "t-2 running"]
    );
    let names = ["t", "t-1", "t-2"];
    assert_eq!(
        [
            add(&world, "t", 1),
            add(&world, "t-1", 20),
            add(&world, "t-2", 300)
        ],
        [101, 120, 400]
    );
    assert_eq!(names.map(|name| add(&world, name, 0)), [101, 120, 400]);

    // A copy can be copied, and outlives its original.
    world.ftl(&["fork", "--live", "t-1"]).success();
    let mut random = BTreeSet::new();
    for name in names {
        exec(&world, name, &format!("touch only-in-{name}"));
        world.release(name);
        let expected = [
            "added before".into(),
            format!("added only-in-{name}"),
            "added random".into(),
        ];
        assert_eq!(changes(&world.wait(name, 0)), expected);
        let ran = world
            .ftl(&["run", "--continue", name, "--", "cat", "random"])
            .success();
        random.extend(ran.stdout.lines().map(String::from));
    }
    assert_eq!(random.len(), 6, "{random:?}");
    assert_eq!(add(&world, "t-1-1", 0), 120);
    let transcript = world.ftl(&["transcript", "t-2"]).success().stdout;
    assert!(transcript.contains("printed early") && transcript.contains("was copied here"));
    world.ftl(&["stop", "t-1-1"]).success();
    assert!(machines(&world).is_empty());
    world.approve_and_apply("t-2");
}

#[test]
fn an_open_connection_is_closed_in_the_copy_and_stays_open_in_the_original() {
    let database = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = database.local_addr().unwrap().port();
    let world = World::new();
    world.configure(json!({"network": {"forward": [port]}}));
    let client = format!(
        "while :; do exec 3<>/dev/tcp/127.0.0.1/{port}; cat <&3 >> /tmp/heard; echo closed $? >> /tmp/heard; done"
    );
    world.hold(
        "t",
        &format!("touch /tmp/heard; bash -c '{client}' &"),
        "true",
    );
    let has_heard = |name, text| wait_until(text, || exec(&world, name, "cat /tmp/heard") == text);
    let (mut first, _) = database.accept().unwrap();
    first.write_all(b"early\n").unwrap();
    has_heard("t", "early\n");

    world.ftl(&["fork", "--live", "t"]).success();
    let (mut second, _) = database.accept().unwrap();
    first.write_all(b"to the original\n").unwrap();
    second.write_all(b"to the copy\n").unwrap();
    has_heard("t", "early\nto the original\n");
    has_heard("t-1", "early\nclosed 0\nto the copy\n");
}

#[test]
fn a_program_that_has_read_its_certificates_and_shadow_gets_through_the_copys_own_proxy() {
    let web = Web::start();
    let world = &web.world;
    let client = format!(
        r#"import os, ssl, urllib.request as web
context = ssl.create_default_context()
headers = {{'Authorization': 'Bearer ' + os.environ['API_KEY']}}
os.system('{HOLD}')
web.urlopen(web.Request('https://api.example.test/hello', headers=headers), context=context)
os.system('curl -s https://other.example.test')"#
    );
    world.write("client.py", client);
    world.detach(&["--name", "t"], "python3 client.py");
    world.await_held("t");
    world.ftl(&["fork", "--live", "t"]).success();
    world.ftl(&["stop", "t"]).success();
    world.release("t-1");

    assert_eq!(
        rows(&world.wait("t-1", 0)["denied"], &["host"]),
        ["other.example.test"]
    );
    assert_eq!(world.show("t")["denied"], json!([]));
    assert!(web.requests().to_string().contains(&made_up("api")));
}

#[test]
fn a_copy_made_while_output_streams_both_ways_has_a_sound_channel() {
    let world = World::new();
    world.hold("t", "yes some output | head -c 20m &", "echo x > x");
    let mut flood = world.command("ftl");
    flood.args(["exec", "t", "--", "sh", "-c", "echo ready; cat"]);
    flood.stdin(std::fs::File::open("/dev/zero").unwrap());
    let mut flood = flood.stdout(std::process::Stdio::piped()).spawn().unwrap();
    let mut echoed = BufReader::new(flood.stdout.take().unwrap());
    echoed.read_line(&mut String::new()).unwrap();
    let drain = std::thread::spawn(move || std::io::copy(&mut echoed, &mut std::io::sink()));

    world.ftl(&["fork", "--live", "t", "-n", "2"]).success();
    flood.kill().unwrap();
    flood.wait().unwrap();
    drain.join().unwrap().unwrap();
    for name in ["t", "t-1", "t-2"] {
        world.release(name);
        assert_eq!(changes(&world.wait(name, 0)), ["added x"]);
    }
}

#[test]
fn a_program_with_a_terminal_shows_its_screen_in_the_copy_and_takes_keys_there() {
    let world = World::new();
    let script = "echo your name?; read name; echo $name > name";
    let mut original = Terminal::start(&world, &["run", "--name", "t", "--", "sh", "-c", script]);
    original.expect("your name?");
    world.ftl(&["fork", "--live", "t"]).success();
    let mut viewer = Terminal::start(&world, &["attach", "t-1"]);
    viewer.expect("your name?").press("copy\r");
    assert_eq!(changes(&world.wait("t-1", 0)), ["added name"]);
    assert!(
        world
            .ftl(&["diff", "t-1"])
            .success()
            .stdout
            .contains("+copy")
    );
    assert_eq!(world.show("t")["state"], "running");
}

#[test]
fn a_copy_keeps_its_originals_choices_and_records_its_own_budget() {
    let world = World::new();
    world.configure(json!({"test": "true"}));
    world.detach(&["--name", "t", "--no-tests"], &format!("{HOLD}; touch x"));
    world
        .ftl(&["fork", "--live", "t", "--max-tokens", "77"])
        .success();
    world.release("t-1");
    assert_eq!(world.wait("t-1", 0)["tests"], json!([]));
    let record = world.git(&["show", "refs/ftl/tasks/t-1:task.json"]);
    let record: serde_json::Value = serde_json::from_str(&record).unwrap();
    assert_eq!(record["budget"]["tokens"], 77);
}

#[test]
fn a_copy_that_would_differ_from_its_original_is_refused_and_leaves_nothing() {
    let world = World::with(&[(".gitignore", ".env\n.ftlconfig\n")]);
    let env = format!("API_TOKEN={}\n", made_up("token"));
    world.write(".env", &env);
    let allowed = json!({"allow": ["open.example.test"]});
    world.configure(json!({"network": allowed}));
    world.hold("t", "true", "echo x > x");
    let fork = || world.ftl(&["fork", "--live", "t", "-n", "2"]);

    world
        .ftl(&["fork", "--live", "t", "--", "true"])
        .exits(2)
        .says("ftl exec t-1");
    world.write(".env", format!("{env}OTHER=value\n"));
    fork().exits(1).says("other secrets or variables");
    world.write(".env", &env);
    world.configure(json!({}));
    fork().exits(1).says("no longer granted");
    world.configure(json!({"network": allowed, "limits": {"pids": 99}}));
    fork().exits(4).says("another kind of machine");
    world.configure(json!({"network": allowed, "max_running": 2}));
    world.hold("other", "true", "true");
    fork().exits(1).says("room for 1 of the 2 copies");
    world.ftl(&["stop", "other"]).success();

    assert_eq!(world.shell("ls ~/.ftl/tasks | wc -l"), "1\n");
    assert_eq!(world.shell("ls ~/.ftl/projects/*/notes | wc -l"), "2\n");
    world.release("t");
    assert_eq!(changes(&world.wait("t", 0)), ["added x"]);
    fork().exits(1).says("has no programs running");
}

#[test]
fn claude_code_goes_on_with_its_turn_in_the_copy_and_in_the_original() {
    let mut world = World::new();
    let key = made_up("model");
    let server = Server::start(&world, "api.anthropic.com", &key);
    world.configure(json!({"network": server.network()}));
    world.set("ANTHROPIC_API_KEY", &key);
    let prompt =
        format!("@@write /workspace/before one@@ @@run {HOLD}@@ @@write /workspace/after two@@");
    world.ftl(&["code", "-d", "--name", "t", &prompt]).success();
    world.await_held("t");
    world.ftl(&["fork", "--live", "t"]).success();
    for name in ["t-1", "t"] {
        world.release(name);
        let task = world.wait(name, 0);
        assert_eq!(changes(&task), ["added after", "added before"]);
        // The server counts 100 for each of the four calls.
        assert_eq!(task["usage"]["input_tokens"], 400);
    }
}
