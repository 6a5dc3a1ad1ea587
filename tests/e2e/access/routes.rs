//! Ways in and out besides a direct connection.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;

use serde_json::json;

use super::web::Web;
use crate::support::{FTL, World, made_up, rows, tool};

#[test]
fn a_company_proxy_and_its_authority_come_from_the_environment() {
    let mut web = Web::start();
    web.set_own(json!({"network": {"allow": ["open.example.test:8443"]}}));
    let authority = web.world.outside("web/ca.pem");
    web.world.set(
        "HTTPS_PROXY",
        &format!("http://me:pw@127.0.0.1:{}", web.plain_port),
    );
    web.world.set("SSL_CERT_FILE", authority.to_str().unwrap());
    let shown = web.world.inside(
        r#"curl -sf -H "X-Api-Key: $API_KEY" https://api.example.test/hello https://open.example.test:8443/hello; env"#,
    );
    assert!(
        shown.starts_with("hello\nhello\n") && !shown.contains("me:pw"),
        "{shown}"
    );
    let seen = rows(&web.requests(), &["method", "path", "credential"]);
    let swapped = format!("GET /hello {}", made_up("api"));
    assert_eq!(
        seen[..3],
        [
            "CONNECT api.example.test:443 ",
            &swapped,
            "CONNECT open.example.test:8443 "
        ]
    );
}

#[test]
fn a_socks_proxy_stops_only_what_would_go_through_it() {
    let mut web = Web::start();
    let unused = TcpListener::bind("127.0.0.1:0").unwrap();
    web.world.set(
        "ALL_PROXY",
        &format!("socks5://me:pw@{}", unused.local_addr().unwrap()),
    );
    web.world.ftl(&["allow", "far.example.test"]).success();
    let script = "curl -sf https://open.example.test/hello && ! curl -sf https://far.example.test/";
    let ran = web.world.ftl(&["run", "--", "sh", "-c", script]).success();
    assert!(
        !ran.says("ALL_PROXY is not the URL of an HTTP proxy")
            .stderr
            .contains("pw")
    );
}

#[test]
fn a_published_port_is_reached_from_the_host() {
    let world = World::new();
    let port = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    world.configure(json!({"network": {"publish": [port, port]}}));
    let server = format!(
        "import socket; s = socket.create_server(('127.0.0.1', {port})); print(flush=True); \
         c = s.accept()[0]; c.sendall(c.recv(9).upper()); c.close(); input()"
    );
    let mut command = world.command(FTL);
    command.args(["run", "--", "python3", "-c", &server]);
    let mut ftl = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    BufReader::new(ftl.stdout.take().unwrap())
        .read_line(&mut String::new())
        .unwrap();
    let mut connection = TcpStream::connect(("127.0.0.1", port)).unwrap();
    let mut heard = String::new();
    connection.write_all(b"page").unwrap();
    connection.read_to_string(&mut heard).unwrap();
    ftl.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert_eq!(
        (heard.as_str(), ftl.wait().unwrap().code()),
        ("PAGE", Some(0))
    );

    world.configure(json!({"network": {"publish": [port], "forward": [port]}}));
    world
        .ftl(&["run", "--", "true"])
        .exits(2)
        .says("is in both");
    let run = || world.ftl(&["run", "--", "true"]);
    world.write(".ftlconfig", r#"{"network": {"publish": ["3000:80"]}}"#);
    run().exits(2).says("`network.publish[0]`");
}

#[test]
fn a_low_limit_on_open_files_is_raised() {
    let web = Web::start();
    let client = format!(
        "import socket
all = [socket.create_connection(('127.0.0.1', {})) for _ in range(40)]
for one in all: one.sendall(b'GET /hello HTTP/1.1\\r\\n\\r\\n')
print(sum(b' 200 ' in one.recv(99) for one in all))",
        web.plain_port
    );
    web.world.write("many.py", client);
    web.world
        .configure(json!({"network": {"forward": [web.plain_port]}}));
    assert_eq!(
        web.world.shell("ulimit -Sn 40; ftl run -- python3 many.py"),
        "40\n"
    );
}

#[test]
fn claude_code_works_through_a_gateway_on_localhost() {
    let mut world = World::new();
    let script = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/e2e/support/model_server.py"
    );
    let mut command = world.command("python3");
    command
        .args([script, "--key", &made_up("model")])
        .stderr(Stdio::null());
    let mut gateway = command.stdout(Stdio::piped()).spawn().unwrap();
    let port = BufReader::new(gateway.stdout.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap();
    std::os::unix::fs::symlink(tool("claude"), world.outside("bin/claude")).unwrap();
    world.set("ANTHROPIC_BASE_URL", &format!("http://localhost:{port}"));
    world.set("ANTHROPIC_API_KEY", &made_up("model"));
    // Should the gateway be passed over, the request still stays on this machine.
    let closed = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    world.configure(json!({"network": {"connect_to": {"api.anthropic.com:443": closed}}}));
    let ran = world.ftl(&[
        "code",
        "--json",
        "--timeout",
        "120",
        "@@write /workspace/a.txt hello@@",
    ]);
    gateway.kill().and(gateway.wait()).unwrap();
    assert_eq!(rows(&ran.success().json()["changes"], &["path"]), ["a.txt"]);
}
