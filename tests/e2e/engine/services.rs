//! Services that run from an image, beside the sandbox.

use serde_json::{Value, json};

use super::{containers, start_waiting};
use crate::support::docker::docker;
use crate::support::terminal::Terminal;
use crate::support::{World, made_up, rows};

/// Starts as a database's official image does: root hands the data folder to the server's user, and
/// then becomes that user.
const ENTRY_POINT: &str = r#"set -e
[ -n "$PASSWORD" ] || { echo 'set PASSWORD first' >&2; exit 3; }
mkdir -p /data/files
chown -R 999:999 /data
chmod 700 /data/files
touch /data/files/version
exec setpriv --reuid=999 --regid=999 --clear-groups "$@"
"#;
/// Runs the line that each caller sends as a shell command, and answers with its output.
const SERVER: &str = r#"use IO::Socket::INET;
$server = IO::Socket::INET->new(LocalPort => $ARGV[0], Listen => 5, ReuseAddr => 1) or die $!;
while ($caller = $server->accept) {
    $line = <$caller>;
    print $caller `$line`;
    close $caller;
}
"#;
const CLIENT: &str = "import socket, sys
call = socket.create_connection(('localhost', int(sys.argv[1])))
call.sendall(sys.argv[2].encode() + b'\\n')
print(call.makefile().read(), end='')
";

/// A world with an image of its own, which is removed with it.
struct Setting {
    world: World,
    image: String,
}

impl Setting {
    fn new() -> Self {
        let world = World::with(&[("ask.py", CLIENT), (".gitignore", ".env\n")]);
        let name = format!("ftl-test-service-{:x}", fastrand::u64(..));
        let image = format!("{name}:1");
        let base = std::env::var("FTL_TEST_BASE").unwrap_or("ftl-test-base:bookworm".into());
        world.write("../image/entry.sh", ENTRY_POINT);
        world.write("../image/server.pl", SERVER);
        // One commit is much faster than a build, which makes a layer for each step.
        world.shell(&format!(
            r#"docker create --name {name} {base} true
            trap 'docker rm {name}' EXIT
            docker cp ../image {name}:/image
            docker commit -c 'VOLUME /data' -c 'ENTRYPOINT ["sh", "/image/entry.sh"]' \
                -c 'CMD ["perl", "/image/server.pl", "7001"]' {name} {image}"#
        ));
        Self { world, image }
    }

    /// Writes `settings`, with a service `db` that has the image and these `keys`.
    fn configure(&self, keys: Value, mut settings: Value) {
        let mut service = json!({"image": self.image, "port": 7001, "env": {"PASSWORD": "dev"}});
        let service_keys = service.as_object_mut().unwrap();
        service_keys.extend(keys.as_object().unwrap().clone());
        settings["services"]["db"] = service;
        self.world.configure(settings);
    }

    fn running_service(&self) -> Value {
        let names = containers(&self.world);
        let name = names.iter().find(|name| name.ends_with("-service-7001"));
        let inspect = ["container", "inspect", "--format={{json .}}", name.unwrap()];
        serde_json::from_str(&docker(&inspect)).unwrap()
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        for name in containers(&self.world) {
            docker(&["container", "rm", "--force", "--volumes", &name]);
        }
        docker(&["image", "rm", "--force", &self.image]);
    }
}

#[test]
fn an_image_that_starts_as_root_serves_the_agent_and_the_tests_afresh() {
    let setting = Setting::new();
    let world = &setting.world;
    let ask = "python3 ask.py 80 'id -u; ls /data/files; touch /data/files/row'";
    setting.configure(
        json!({"args": "perl /image/server.pl '80'", "port": 80}),
        json!({"test": format!("test \"$({ask} | xargs)\" = '999 version'")}),
    );
    let script = format!("{ask}; {ask}; echo >> new");
    for flag in ["--name=t", "--continue=t"] {
        let ran = world.ftl(&["run", flag, "--", "sh", "-ec", &script]);
        assert_eq!(ran.success().stdout, "999\nversion\n999\nrow\nversion\n");
        assert_eq!(rows(&world.show("t")["tests"], &["result"]), ["passed"]);
        assert_eq!(containers(world), [""; 0]);
    }
}

#[test]
fn each_turn_in_one_sandbox_gets_new_services() {
    let setting = Setting::new();
    let world = &setting.world;
    let turn = "python3 ask.py 7001 'ls /data/files; touch /data/files/row' >> seen
        curl -sf localhost:7002/ask.py > /dev/null && echo turn >> /tmp/turns
        cp /tmp/turns turns";
    setting.configure(
        json!({}),
        json!({
            "agent": "scripted",
            "agents": {"scripted": {"command": ["sh", "-ec", turn]}},
            "services": {"web": {"command": "python3 -m http.server 7002", "port": 7002}},
        }),
    );
    let mut shell = Terminal::start(world, &[]);
    shell.expect("ftl> ");
    for request in ["take the first turn\r", "take the second turn\r"] {
        // The editor ends each line by turning off bracketed paste.
        shell.press(request).expect("\x1b[?2004l");
        shell.expect("ftl[active]> ");
        let left = containers(world);
        assert!(!left.iter().any(|name| name.ends_with("-service-7001")));
    }
    let task = &world.ftl(&["list", "--json"]).json()[0];
    let name = task["task"].as_str().unwrap();
    let commit = world.show(name)["commit"].clone();
    let file = |name| world.git(&["show", &format!("{}:{name}", commit.as_str().unwrap())]);
    assert_eq!(file("turns"), "turn\nturn\n");
    assert_eq!(file("seen"), "version\nversion\n");
}

#[test]
fn it_shares_loopback_and_none_of_the_sandboxs_files_variables_or_processes() {
    let setting = Setting::new();
    let world = &setting.world;
    world.write(".env", format!("PAY_KEY={}\n", made_up("pay")));
    setting.configure(json!({}), json!({"secrets": {"PAY_KEY": {"pass": true}}}));
    let look = "ls /sys/class/net; find /workspace /ftl /tmp /dev/shm -type f 2>&-; \
                echo $PASSWORD $PAY_KEY; grep -l ask[.]py /proc/*/cmdline";
    let script = format!("touch /tmp/own /dev/shm/own; python3 ask.py 7001 '{look}'");
    assert_eq!(world.inside(&script), "lo\ndev\n");
}

#[test]
fn it_is_locked_down_and_gc_removes_it_after_a_kill() {
    let setting = Setting::new();
    let world = &setting.world;
    setting.configure(json!({}), json!({"limits": {"memory": "1g", "cpus": 1}}));
    let mut terminal = start_waiting(world);
    let service = setting.running_service();
    for (field, value) in [
        ("CapDrop", json!(["ALL"])),
        (
            "CapAdd",
            json!(["CHOWN", "DAC_OVERRIDE", "FOWNER", "SETGID", "SETUID"]),
        ),
        ("SecurityOpt", json!(["no-new-privileges"])),
        ("Privileged", json!(false)),
        ("Memory", json!(1 << 30)),
        ("PidsLimit", json!(4096)),
        ("NanoCpus", json!(1_000_000_000)),
    ] {
        assert_eq!(service["HostConfig"][field], value, "{field}");
    }
    assert_eq!(
        rows(&service["Mounts"], &["Type", "Destination"]),
        ["volume /data"]
    );
    let data = service["Mounts"][0]["Name"].as_str().unwrap();

    world.ftl(&["gc"]).success();
    assert_eq!(setting.running_service()["State"]["Running"], true);
    terminal.kill();
    world.ftl(&["gc"]).success();
    assert_eq!(containers(world), [""; 0]);
    assert!(!docker(&["volume", "ls", "--quiet"]).contains(data));
}

#[test]
fn one_that_ends_is_reported_with_its_output_and_leaves_nothing() {
    let setting = Setting::new();
    let world = &setting.world;
    for (keys, code, output) in [
        (json!({"env": {}}), 3, "set PASSWORD first"),
        (json!({"args": "echo all done"}), 0, "all done"),
    ] {
        setting.configure(keys, json!({}));
        world
            .ftl(&["run", "--", "true"])
            .exits(4)
            .says(&format!("the service `db` ended with exit code {code}"))
            .says(output)
            .says("services.db.env");
        assert_eq!(containers(world), [""; 0]);
    }
}

#[test]
fn init_offers_the_move_to_docker_and_auto_then_makes_it() {
    let mut setting = Setting::new();
    setting.world.set("FTL_SANDBOX", "auto");
    let Setting { world, image } = &setting;
    let db = format!("{{image: '{image}', ports: [7001], environment: [PASSWORD=dev]}}");
    world.write("compose.yaml", format!("services:\n  db: {db}\n"));
    world
        .ftl_with_input(&["init"], "y\ny\n")
        .success()
        .says("Tasks would then run under Docker")
        .says("`services` passed");
    let task = world.task("t", "python3 ask.py 7001 id");
    assert_eq!(task["sandbox"], "docker");
}

#[test]
fn an_image_that_cannot_start_does_not_keep_a_follow_up_from_the_other_services() {
    let world = World::new();
    world.task("t", "touch new");
    world.configure(json!({"services": {
        "db": {"image": "ftl-test-absent:1", "port": 7001},
        "web": {"command": "python3 -m http.server 7002", "port": 7002},
    }}));
    let ask = "curl -sf localhost:7002/new";
    let ran = world.ftl(&["run", "--continue=t", "--", "sh", "-ec", ask]);
    ran.success().says("the service `db` cannot start");
}
