//! Ports that several tasks want at once.

use std::io::{BufRead, BufReader, Read};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use crate::support::terminal::Terminal;
use crate::support::{FTL, World, rows};

/// A world whose tests call a forwarded port, and pass once the test closes that connection.
fn with_forwarded_port() -> (World, TcpListener) {
    let database = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = database.local_addr().unwrap().port();
    let world = World::new();
    let test = format!("bash -c 'cat < /dev/tcp/127.0.0.1/{port}'");
    world.configure(json!({"test": test, "network": {"forward": [port]}}));
    (world, database)
}

fn start_task(world: &World, name: &str, flags: &[&str]) -> Terminal {
    let start = ["run", "--no-review", "--name", name];
    Terminal::start(world, &[&start, flags, &["--", "touch", "new"]].concat())
}

fn results(world: &World, name: &str) -> Vec<String> {
    rows(&world.show(name)["tests"], &["result"])
}

#[test]
fn tests_of_two_projects_take_turns_and_waiting_uses_none_of_their_time() {
    const LIMIT_SECONDS: u64 = 10;
    let (world, database) = with_forwarded_port();
    let mut other = World::new();
    other.set("FTL_HOME", world.outside("home/.ftl").to_str().unwrap());
    other.configure(serde_json::from_str(&world.read(".ftlconfig")).unwrap());

    let mut first = start_task(&world, "first", &[]);
    let in_use = database.accept().unwrap();
    let mut second = start_task(&other, "second", &["--timeout", &LIMIT_SECONDS.to_string()]);
    second.expect("waiting for other tests to finish with the forwarded port");
    std::thread::sleep(std::time::Duration::from_secs(LIMIT_SECONDS + 1));
    database.set_nonblocking(true).unwrap();
    assert!(database.accept().is_err());
    database.set_nonblocking(false).unwrap();

    drop(in_use);
    drop(database.accept().unwrap());
    first.exits(0);
    second.exits(0);
    assert_eq!(results(&world, "first"), ["passed"]);
    assert_eq!(results(&other, "second"), ["passed"]);
}

#[test]
fn the_wait_ends_at_ctrl_c_or_when_the_holder_is_killed() {
    let (world, database) = with_forwarded_port();
    let mut holder = start_task(&world, "holder", &[]);
    let _in_use = database.accept().unwrap();

    let mut impatient = start_task(&world, "impatient", &[]);
    impatient.expect("waiting for other tests");
    impatient.signal(Signal::INT).exits(130);
    assert_eq!(world.show("impatient")["state"], "pending");

    let mut patient = start_task(&world, "patient", &[]);
    patient.expect("waiting for other tests");
    holder.kill();
    drop(database.accept().unwrap());
    patient.exits(0);
    assert_eq!(results(&world, "patient"), ["passed"]);
}

#[test]
fn each_attempt_publishes_a_taken_port_somewhere_else_and_says_where() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    let world = World::new();
    world.configure(json!({"network": {"publish": [port]}}));
    let server = format!(
        "import os, socket; server = socket.create_server(('127.0.0.1', {port})); \
         print('listening', flush=True); caller = server.accept()[0]; \
         caller.sendall(os.environ['FTL_ATTEMPT'].encode()); caller.shutdown(1); caller.recv(1)"
    );
    let mut command = world.command(FTL);
    command.args(["run", "--json", "-n", "2", "--", "python3", "-c", &server]);
    command.stdout(Stdio::null()).stderr(Stdio::piped());
    let mut ftl = command.spawn().unwrap();

    let mut lines = BufReader::new(ftl.stderr.take().unwrap()).lines();
    let mut addresses = Vec::new();
    let mut listening = 0;
    while listening < 2 {
        let line = lines.next().unwrap().unwrap();
        listening += usize::from(line.ends_with("│ listening"));
        let url = line.split_once("http://").map(|(_, rest)| rest);
        addresses.extend(url.and_then(|url| Some(url.split(' ').next()?.to_owned())));
    }
    let ask = |address: &String| {
        let mut answer = String::new();
        let mut call = TcpStream::connect(address).unwrap();
        call.read_to_string(&mut answer).unwrap();
        answer
    };
    let mut answers: Vec<_> = addresses.iter().map(ask).collect();
    answers.sort();
    assert_eq!(answers, ["1", "2"]);
    lines.for_each(drop);
    assert!(ftl.wait().unwrap().success());
}
