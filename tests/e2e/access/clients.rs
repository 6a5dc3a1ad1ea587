//! Real clients with no set-up of their own. `scripts/clients` tries many more.

use serde_json::json;

use super::web::Web;
use crate::support::{World, made_up, rows};

#[test]
fn curl_sends_the_real_value_to_its_own_host_and_a_shadow_to_any_other() {
    Web::start().assert_works(r#"curl -sf -H "Authorization: Bearer $API_KEY""#);
}

#[test]
fn python_verifies_strictly_even_with_a_ca_file_of_its_own() {
    let web = Web::start();
    let client = "import os, ssl, sys, urllib.request as web
context = ssl.create_default_context(cafile='pinned.crt')
context.verify_flags |= ssl.VERIFY_X509_STRICT
request = web.Request(sys.argv[1], headers={'Authorization': 'Bearer ' + os.environ['API_KEY']})
print(web.urlopen(request, context=context).read())";
    web.world.write("get.py", client);
    web.world.shell("cp ../web/ca.pem pinned.crt");
    web.assert_works("python3 get.py");
}

#[test]
fn a_projects_own_python_path_and_sitecustomize_still_work() {
    let web = Web::start();
    web.world.write(".env", "PYTHONPATH=/workspace/src\n");
    web.world.write("src/sitecustomize.py", "print('mine')\n");
    assert_eq!(web.world.inside("python3 -c 'import ssl'"), "mine\n");
}

#[test]
fn git_clones_with_basic_authentication() {
    let web = Web::start();
    web.world.shell(
        "git clone -q --bare . ../web/files/private/app.git
        git -C ../web/files/private/app.git update-server-info",
    );
    let script = r#"git clone -q "https://me:$API_KEY@api.example.test/private/app.git" /tmp/app
        cat /tmp/app/.gitignore"#;
    assert_eq!(web.world.inside(script), ".env*\n");
    assert_eq!(
        rows(&web.requests(), &["credential"]).pop().unwrap(),
        format!("me:{}", made_up("api"))
    );
}

#[test]
fn a_get_keeps_its_chunked_body() {
    let web = Web::start();
    web.world.inside("curl -sf --http1.1 -X GET -H 'Transfer-Encoding: chunked' -d query https://api.example.test/echo");
    assert_eq!(rows(&web.requests(), &["method", "body"]), ["GET query"]);
}

#[test]
fn a_stream_that_breaks_is_an_error_inside() {
    // The server breaks each stream only after its first event has arrived.
    let script = r#"for version in --http1.1 --http2; do
            { curl -sN $version 'https://api.example.test/events?wait,drop' || echo broken; } | {
                read -r first
                echo "$first"
                curl -sf https://open.example.test/resume
                cat
            }
        done"#;
    let shown = Web::start().world.inside(script);
    assert_eq!(shown.matches("data: 0").count(), 2, "{shown}");
    assert_eq!(shown.matches("broken").count(), 2, "{shown}");
}

#[test]
fn node_of_any_version_reaches_plain_http_and_is_told_of_a_denial() {
    let web = Web::start();
    let connect_to = json!({"open.example.test:80": format!("127.0.0.1:{}", web.plain_port)});
    web.set_own(json!({"network": {"allow": ["open.example.test"], "connect_to": connect_to}}));
    web.serve("hello", "hello");
    let program = "import http from 'http';
for (const _ of [1, 2]) console.log(await (await fetch('http://open.example.test/hello')).text());
await fetch('http://closed.example.test').then((r) => r.status, () => 403).then(console.log);
http.get('http://open.example.test/hello', (reply) => reply.pipe(process.stdout));";
    web.world.write("get.mjs", program);
    assert_eq!(web.world.inside("node get.mjs"), "hello\nhello\n403\nhello");
}

#[test]
fn each_task_has_an_authority_of_its_own_whose_key_is_on_no_disk() {
    let world = World::new();
    // Without `-q`, one unreadable folder makes grep fail even when it has found a key.
    let script = "touch x
        if grep -rqs 'PRIVATE.KEY' /ftl/run; then exit 1; fi
        cat /ftl/run/python/authority.pem";
    assert_ne!(world.inside(script), world.inside(script));
    world.shell("if grep -rqs 'PRIVATE KEY' ~/.ftl; then exit 1; fi");
}
