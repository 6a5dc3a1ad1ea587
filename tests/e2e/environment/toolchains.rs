//! A tool that works on the host works inside, with the same result.

use serde_json::json;

use crate::support::{ON_DOCKER, World, rows};

#[test]
fn the_time_zone_and_locale_come_along() {
    let mut world = World::new();
    world.set("TZ", "Asia/Tokyo");
    world.set("LC_ALL", "C");
    let script = "date -d @0 +%H; printf é | wc -m";
    assert_eq!(world.inside(script), "09\n2\n");
}

#[test]
fn etc_has_each_programs_settings_and_nothing_that_is_closed_to_others() {
    let world = World::new();
    let script = "for file in /etc/inputrc /etc/gai.conf /etc/ld.so.conf; do test ! -e $file || cat $file; done";
    assert!(!world.inside(script).is_empty());
    if !ON_DOCKER {
        assert_eq!(world.inside(script), world.shell(script));
        let closed = world.shell("find /etc ! -perm -o=r -prune 2>/dev/null");
        assert!(closed.contains("/etc/shadow"));
        world.write("closed", closed + "/etc/machine-id\n/etc/environment\n");
        world.inside("while read -r file; do test ! -e \"$file\"; done < closed");
    }
}

#[test]
fn the_projects_own_tools_come_first_but_never_replace_the_agent() {
    let world = World::with(&[(".gitignore", ".venv\nnode_modules\n")]);
    let setup = r"mkdir -p .venv/bin web/node_modules/.bin
        for tool in .venv/bin/python3 .venv/bin/env web/node_modules/.bin/lint; do
            printf '#!/bin/sh\necho own %s\n' ${tool##*/} > $tool; chmod +x $tool; done";
    let agent = json!({"command": ["env", "sh", "-c", "python3 > seen"]});
    world.configure(
        json!({"setup": setup, "agents": {"mine": agent}, "test": "python3 | grep own"}),
    );
    let task = world
        .ftl(&["code", "--json", "--agent", "mine", "--name", "t", "x"])
        .success()
        .json();
    assert!(world.ftl(&["diff", "t"]).stdout.contains("+own python3"));
    assert_eq!(rows(&task["tests"], &["result"]), ["passed"]);

    let mut world = world;
    world.write("web/index.js", "");
    world.cwd = world.path("web");
    assert_eq!(world.inside("lint; python3"), "own lint\nown python3\n");
}

#[test]
fn a_server_inside_answers_to_each_of_its_local_names() {
    let client = r#"import http.server, subprocess, threading, urllib.request
server = http.server.ThreadingHTTPServer(("0.0.0.0", 8123), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
urls = [f"http://{host}:8123/page" for host in "localhost 0.0.0.0 app.localhost 127.0.0.2 ftl".split()]
for url in urls:
    print(urllib.request.urlopen(url).read().decode(), end="", flush=True)
subprocess.run(["curl", "-sSf", *urls], check=True)
fetch = "(async () => { for (const url of process.argv.slice(1)) process.stdout.write(await (await fetch(url)).text()) })()"
subprocess.run(["node", "-e", fetch, *urls], check=True)
"#;
    let world = World::with(&[("page", "x"), ("client.py", client)]);
    assert_eq!(world.inside("python3 client.py"), "x".repeat(15));
}

const MAKEFILE: &str =
    "build/out: main.txt\n\tmkdir -p build; cp $< $@\ntest: build/out\n\tgrep mended $<\n";

fn result(world: &World, name: &str, edit: &str) -> String {
    rows(&world.task(name, edit)["tests"], &["result"]).concat()
}

#[test]
fn shared_output_of_another_version_is_built_again() {
    let world = World::with(&[
        (".gitignore", "build/\n"),
        ("main.txt", "broken"),
        ("Makefile", MAKEFILE),
    ]);
    world.configure(json!({"share": ["build"], "test": "make test"}));
    world.shell("mkdir build; echo mended > build/out; touch -d tomorrow build/out");
    assert_eq!(result(&world, "t", "touch x"), "failed");
}

#[test]
fn what_setup_built_is_built_again_from_the_patch() {
    let world = World::with(&[
        (".gitignore", "build/\n"),
        ("main.txt", "mended"),
        ("Makefile", MAKEFILE),
    ]);
    world.configure(json!({"setup": "make", "test": "make test"}));
    assert_eq!(result(&world, "t", "echo broken > main.txt"), "failed");
}

#[test]
fn tracked_output_is_built_again_after_an_uncommitted_edit() {
    let world = World::with(&[
        ("build/out", "mended"),
        ("main.txt", "mended"),
        ("Makefile", MAKEFILE),
    ]);
    world.configure(json!({"test": "make test"}));
    world.write("main.txt", "broken");
    assert_eq!(result(&world, "t", "touch x"), "failed");
}
