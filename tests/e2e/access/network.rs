//! Shadows and the proxy, from inside a real sandbox.

use std::io::{Read, Write};

use serde_json::json;

use crate::support::server::Server;
use crate::support::{World, made_up, rows};

const HOST: &str = "api.example.test";
const STATUS: &str = "curl -so /dev/null -w '%{http_code} '";

fn set_up() -> (World, Server) {
    let world = World::with(&[(".gitignore", ".env*\n")]);
    world.write(
        ".env",
        format!(
            "PORT=3000\nPAY_KEY={}\nOTHER_KEY={}\n",
            made_up("pay"),
            made_up("other")
        ),
    );
    let server = Server::start(&world, HOST, "unused");
    (world, server)
}

#[test]
fn env_files_appear_with_shadows_and_plain_settings() {
    let (world, _server) = set_up();
    world.write(
        "api/.env.local",
        format!("# was {0}\nDB_PASSWORD={0}\n", made_up("db")),
    );
    let seen = world.inside("echo $PORT $PAY_KEY; cat .env api/.env.local");
    assert!(seen.starts_with("3000 ftl_shadow_pay_key_"), "{seen}");
    assert!(
        seen.contains("ftl_shadow_db_password_") && !seen.contains("made-up"),
        "{seen}"
    );
    let objects = world.git(&["cat-file", "--batch-all-objects", "--batch"]);
    assert!(!objects.contains("made-up"));
}

#[test]
fn everything_is_denied_by_default_and_counted() {
    let (world, server) = set_up();
    world.configure(json!({"network": server.network()}));
    let script = format!(
        "for url in https://{HOST}/hello https://{HOST}/hello http://paste.example.test/; do
            if curl -sf $url; then exit 1; fi
        done"
    );
    let task = world.task("t", &script);
    assert_eq!(
        rows(&task["denied"], &["host", "count"]),
        ["api.example.test 2", "paste.example.test 1"]
    );
    assert!(server.requests().is_empty());
}

#[test]
fn a_shadow_is_swapped_only_in_authentication_headers_to_its_own_host() {
    let (world, server) = set_up();
    world
        .configure(json!({"network": server.network(), "secrets": {"PAY_KEY": {"hosts": [HOST]}}}));
    let script = format!(
        r#"{STATUS} https://{HOST}/hello -H "Authorization: Bearer $PAY_KEY" -H "X-Note: $PAY_KEY"
        {STATUS} https://{HOST}/hello -H "Authorization: Bearer $OTHER_KEY""#
    );
    assert_eq!(world.inside(&script), "200 200 ");
    let requests = server.requests();
    let header = |number: usize, name| requests[number]["headers"][name].as_str().unwrap();
    assert_eq!(
        header(0, "authorization"),
        format!("Bearer {}", made_up("pay"))
    );
    assert!(header(0, "x-note").starts_with("ftl_shadow_pay_key_"));
    assert!(header(1, "authorization").starts_with("Bearer ftl_shadow_other_key_"));
}

#[test]
fn a_rule_allows_a_host_or_part_of_one() {
    let (world, server) = set_up();
    let script = format!("{STATUS} https://{HOST}/hello; {STATUS} -X PUT https://{HOST}/hello");
    for (rule, expected) in [
        (HOST.into(), "200 200 "),
        (format!("GET {HOST}/hel*"), "200 403 "),
    ] {
        let mut network = server.network();
        network["allow"] = json!([rule]);
        world.configure(json!({"network": network}));
        assert_eq!(world.inside(&script), expected);
    }
}

#[test]
fn a_forwarded_port_streams_both_ways() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let server = std::thread::spawn(move || {
        let mut connection = listener.accept().unwrap().0;
        let mut heard = String::new();
        connection.write_all(b"welcome").unwrap();
        connection.read_to_string(&mut heard).unwrap();
        heard
    });
    let world = World::new();
    world.configure(json!({"network": {"forward": [port]}}));
    let client = format!(
        "import socket; s = socket.create_connection(('localhost', {port})); s.sendall(s.recv(7).upper()); s.shutdown(1); s.recv(1)"
    );
    world
        .ftl(&["run", "--", "python3", "-c", &client])
        .success();
    assert_eq!(server.join().unwrap(), "WELCOME");
}
