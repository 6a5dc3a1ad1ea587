//! Browsers, gRPC, and the languages that keep their settings in `/etc`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::json;

use crate::support::{Ran, World, made_up, rows};
use crate::{python, start};

/// The second is the build that Playwright starts.
#[test]
fn chromium_trusts_the_proxy_and_the_users_own_authority() {
    for browser in ["chromium --headless", "chromium-headless-shell"] {
        let web = start();
        web.serve(
            "page/index.html",
            "<script>document.write(6 * 7 + 'ok')</script>",
        );
        let script = format!(
            "for host in api open; do {browser} --no-sandbox --disable-gpu --disable-background-networking \
                --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' \
                --dump-dom https://$host.example.test/page/; done; touch x"
        );
        // Each turn has a new authority, and the same home.
        for turn in ["--name", "--continue"] {
            let ran = web
                .world
                .ftl(&["run", turn, "t", "--", "sh", "-c", &script]);
            assert_eq!(
                ran.success().stdout.matches("42ok").count(),
                2,
                "{browser} {turn}"
            );
        }
    }
}

#[test]
fn grpc_sends_the_real_value_to_its_own_host() {
    let web = start();
    let server = "import concurrent.futures, grpc
who = lambda _, call: dict(call.invocation_metadata())['authorization'][::-1].encode()
server = grpc.server(concurrent.futures.ThreadPoolExecutor(2))
methods = {'Who': grpc.unary_unary_rpc_method_handler(who)}
server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler('t.T', methods)])
pair = [open('../web/site.' + ending, 'rb').read() for ending in ('key', 'pem')]
print(server.add_secure_port('127.0.0.1:0', grpc.ssl_server_credentials([pair])), flush=True)
server.start()
input()";
    let mut command = web.world.command(python());
    command.args(["-c", server]).stdin(Stdio::piped());
    let mut server = command
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
    let route =
        json!({"api.example.test:443": format!("127.0.0.1:{}", lines.next().unwrap().unwrap())});
    web.set_own(
        json!({"network": {"connect_to": route, "extra_ca": web.world.outside("web/ca.pem")}}),
    );
    let client = "import grpc, os
channel = grpc.secure_channel('api.example.test:443', grpc.ssl_channel_credentials())
reply = channel.unary_unary('/t.T/Who')(b'', timeout=60, metadata=[('authorization', os.environ['API_KEY'])])
print(reply.decode())";
    web.world.write("who.py", client);
    let reversed: String = made_up("api").chars().rev().collect();
    assert_eq!(
        web.world.inside(&format!("{} who.py", python())).trim(),
        reversed
    );
    // It ends with its input.
    server.wait().unwrap();
}

#[test]
fn php_and_ruby_trust_the_proxy() {
    let php = r#"<?php $request = curl_init($argv[1]);
curl_setopt($request, CURLOPT_HTTPHEADER, ['Authorization: Bearer ' . getenv('API_KEY')]);
exit(curl_exec($request) ? 0 : 1);"#;
    let ruby = r#"require 'open-uri'
puts URI.open(ARGV[0], 'Authorization' => "Bearer #{ENV['API_KEY']}").read"#;
    for (runner, program) in [("php", php), ("ruby", ruby)] {
        let web = start();
        web.world.write("get", program);
        web.assert_works(&format!("{runner} get"));
        assert_eq!(rows(&web.requests(), &["path"]), ["/echo"; 2]);
    }
}

#[test]
fn the_hosts_languages_answer_inside_as_outside() {
    let mut world = World::new();
    world.set("LANG", "C.UTF-8");
    let script = r#"php -m
        php -r 'echo ini_get("memory_limit"), ini_get("short_open_tag");'
        ruby -ropenssl -e 'puts Gem::Specification.map(&:full_name).sort'
        go version
        node -p 'process.version'
        python3 -c 'import mimetypes, sysconfig; print(mimetypes.guess_type("a.odt"), sysconfig.get_path("purelib"))'
        mvn --version 2>/dev/null
        cd "$(mktemp -d)"
        echo 'class A { public static void main(String[] a) { for (var key : new String[] {"jdk.tls.disabledAlgorithms", "keystore.type", "security.provider.1"}) System.out.println(java.security.Security.getProperty(key)); } }' > A.java
        java A.java 2>/dev/null"#;
    assert_eq!(world.inside(script), world.shell(script));
}

#[test]
fn playwright_drives_the_systems_chromium_through_the_proxy() {
    let web = start();
    web.serve(
        "page/index.html",
        "<script>document.write(6 * 7 + 'ok')</script>",
    );
    let script = r#"from playwright.sync_api import sync_playwright
with sync_playwright() as playwright:
    rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    page = playwright.chromium.launch(executable_path="/usr/bin/chromium", args=[rules]).new_page()
    for host in "api", "open":
        page.goto(f"https://{host}.example.test/page/")
        print(page.inner_text("body"))"#;
    web.world.write("browse.py", script);
    assert_eq!(
        web.world.inside(&format!("{} browse.py", python())),
        "42ok\n42ok\n"
    );
}

#[test]
fn init_tries_a_django_projects_tests_and_a_task_can_fail_them() {
    let mut web = start();
    let tools = crate::support::tool("sdks/bin").display().to_string();
    let path = format!("{tools}:{}", web.world.environment["PATH"]);
    web.world.set("PATH", &path);
    let world = &web.world;
    world.shell("rm .ftlconfig; python3 -m django startproject shop .");
    let test = "from django.test import TestCase
class Admin(TestCase):
    def test_login(self):
        self.assertEqual(self.client.get('/admin/login/').status_code, 200)
";
    world.commit(&[("shop/tests.py", test)]);
    world
        .ftl(&["init", "--yes"])
        .success()
        .says("manage.py test")
        .says("`test` passed");
    let task = world.task("t", "sed -i s,admin/,other/, shop/urls.py");
    assert_eq!(rows(&task["tests"], &["result"]), ["failed"]);
}

#[test]
fn the_hosts_languages_sort_and_count_in_the_users_locale() {
    let mut world = World::new();
    world.shell("mkdir ../locales; localedef -i de_DE -f UTF-8 ../locales/de_DE.utf8");
    world.set("LANG", "de_DE.UTF-8");
    let mut command = world.command("bwrap");
    command.args(["--dev-bind", "/", "/", "--bind"]);
    command.arg(world.outside("locales")).arg("/usr/lib/locale");
    let script = "env printf '%.1f\\n' 1; printf 'z\\nä\\n' | sort";
    command.args([crate::support::FTL, "run", "--", "sh", "-c", script]);
    assert_eq!(Ran::of(&mut command, "").success().stdout, "1,0\nä\nz\n");
}
