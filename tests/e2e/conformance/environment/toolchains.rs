//! A tool that works on the host works inside, with the same result.

use serde_json::json;

use crate::BACKEND;
use crate::support::{FTL, Ran, World, made_up, rows};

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
    let script = "for file in /etc/gai.conf /etc/ld.so.conf /etc/services; do
            test ! -e $file || cat $file
        done";
    assert!(!world.inside(script).is_empty());
    if !BACKEND.capabilities().uses_image {
        assert_eq!(world.inside(script), world.shell(script));
        let closed = world.shell("find /etc ! -perm -o=r -prune 2>/dev/null");
        assert!(closed.contains("/etc/shadow"));
        world.write("closed", closed + "/etc/machine-id\n/etc/environment\n");
        world.inside("while read -r file; do test ! -e \"$file\"; done < closed");
    }
}

/// Runs a script in a bubblewrap sandbox, on a machine whose `/etc` is the world's folder `etc`.
pub fn with_own_etc(world: &World, script: &str) -> Ran {
    let mut command = world.command("bwrap");
    command.args(["--dev-bind", "/", "/", "--bind"]);
    command.arg(world.outside("etc")).arg("/etc");
    command.args([
        FTL,
        "run",
        "--sandbox",
        "bubblewrap",
        "--",
        "sh",
        "-ec",
        script,
    ]);
    Ran::of(&mut command, "")
}

#[test]
fn no_secret_in_etc_enters() {
    let world = World::with(&[(".gitignore", ".env\n")]);
    let phrase = "correct-horse-battery-staple";
    for (path, content) in [
        (
            "wordpress/config-site.php",
            "define('DB_PASSWORD', 'swordfish');",
        ),
        (
            "phpmyadmin/config.inc.php",
            "$cfg['password'] = 'swordfish';",
        ),
        ("nginx/htpasswd", "bob:$apr1$swordfish"),
        ("proxychains.conf", "socks5 host 1080 bob swordfish"),
        ("pgbouncer/userlist.txt", r#""app" "swordfish""#),
        (
            "php/php.ini",
            "memory_limit = 1G\nmysqli.default_pw = swordfish\n; or swordfish\n",
        ),
        ("php/token.ini", &made_up("etc")),
        ("php/motto.ini", &format!("motto = {phrase}\n")),
    ] {
        world.write(&format!("../etc/{path}"), content);
    }
    let script = "cat /etc/php/*; ! grep -rs -e swordfish -e made-up /etc";
    let seen = with_own_etc(&world, script).success().stdout;
    assert_eq!(seen, format!("motto = {phrase}\nmemory_limit = 1G\n"));

    world.write(".env", format!("VAULT_PASSWORD={phrase}\n"));
    for _is_cached in [false, true] {
        let ran = with_own_etc(&world, script).success().says("php/motto.ini");
        assert_eq!(ran.stdout, "memory_limit = 1G\n");
    }
}

#[test]
fn the_machines_zone_and_loopback_names_come_along() {
    let world = World::new();
    world.write(
        "../etc/hosts",
        "127.0.0.1 localhost shop.test\n10.1.2.3 intranet.test\n",
    );
    world.shell("ln -s /usr/share/zoneinfo/Asia/Tokyo ../etc/localtime");
    let script = "date -d @0 +%H; getent hosts shop.test | cut -c-9; ! grep intranet /etc/hosts";
    assert_eq!(
        with_own_etc(&world, script).success().stdout,
        "09\n127.0.0.1\n"
    );
}

#[test]
fn all_of_etc_can_be_mounted() {
    let world = World::new();
    world.write("../etc/tool.conf", "size = 1\n");
    world.configure(json!({"mounts": ["/etc"]}));
    assert_eq!(
        with_own_etc(&world, "cat /etc/tool.conf").stdout,
        "size = 1\n"
    );
}

#[test]
fn folders_in_usr_keep_their_side_of_the_systems_on_the_path() {
    let mut world = World::new();
    let path = format!("/usr/early/bin:{}:/usr/late/bin", world.environment["PATH"]);
    world.set("PATH", &path);
    let script = "echo $PATH | tr : '\\n' | grep -xE '/usr(/early|/late)?/bin'";
    let order = ["/usr/early/bin\n/usr/bin\n/usr/late/bin\n", "/usr/bin\n"];
    let uses_image = BACKEND.capabilities().uses_image;
    assert_eq!(world.inside(script), order[usize::from(uses_image)]);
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
