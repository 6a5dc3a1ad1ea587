//! Plants a secret in every source, and looks for them everywhere else.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::Stdio;

use serde_json::json;

use super::web::Web;
use crate::support::{FTL, made_up};

/// Says what the sandbox holds but for its system folders, then waits.
const SEARCH: &str = r#"
curl -s -H "Authorization: Bearer $API_KEY" https://api.example.test/echo > reply.json
curl -s -u "$API_KEY:" https://api.example.test/echo https://other.example.test/echo
env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline
git cat-file --batch-all-objects --batch
find /workspace/ /home /tmp /etc /ftl -type f -size -300k ! -path '/etc/ssl/*' -exec cat {} +
printf '\nsearched\n'; read -r _"#;

#[test]
fn no_real_value_is_anywhere_but_where_the_user_put_it() {
    let mut web = Web::start();
    // Unique to this test, since it reads every process's arguments.
    let mark = "canary7Qx";
    let [
        api,
        nested,
        tracked,
        url,
        saved,
        exported,
        model,
        mirror,
        keyfile,
    ] = [1, 2, 3, 4, 5, 6, 7, 8, 9].map(|number| made_up(&format!("{mark}{number}")));
    web.set_own(json!({"shadow_env": ["SAVED", "EXPORTED"]}));
    let world = &mut web.world;
    world.write("config/.env.test", format!("TOKEN={tracked}\n"));
    world.shell("git add -f config && git commit -qm tracked");
    world.write(
        ".env",
        format!("# old: {nested}\nAPI_KEY={api}\nDB=postgres://me:{url}@db.test/a\n"),
    );
    world.write("api/.env.local", format!("export TOKEN=\"{nested}\"\r\n"));
    world.write("notes.txt", format!("the key is {api}\n"));
    world.write("deploy.pem", &keyfile);
    world.write("../home/.npmrc", format!("registry=https://me:{mirror}@mirror.example.test/\n//mirror.example.test/:_authToken={mirror}\n"));
    world.ftl_with_input(&["auth", "SAVED"], &saved).success();
    world.set("EXPORTED", &exported);
    world.set("ANTHROPIC_API_KEY", &model);
    world.set(
        "PIP_INDEX_URL",
        &format!("https://mirror.example.test/{mirror}/simple"),
    );
    let objects = "git cat-file --batch-all-objects --batch | grep -a canary | sort";
    let users_objects = world.shell(objects);

    let mut command = world.command(FTL);
    command
        .args(["run", "--name", "t", "--", "sh", "-c", SEARCH])
        .stdin(Stdio::piped());
    let mut ftl = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut output = BufReader::new(ftl.stdout.take().unwrap());
    let mut seen = Vec::new();
    while !seen.ends_with(b"\nsearched\n") {
        assert_ne!(output.read_until(b'\n', &mut seen).unwrap(), 0);
    }
    seen.extend(world.shell("cat /proc/[0-9]*/cmdline || true").bytes());
    ftl.stdin.take().unwrap().write_all(b"\n").unwrap();
    ftl.stderr.take().unwrap().read_to_end(&mut seen).unwrap();
    assert!(ftl.wait().unwrap().success());

    let reports = "exec 2>&1
        ftl show t --json
        ftl diff t
        ftl secrets
        ftl logs --json
        find ../home/.ftl -type f ! -name credentials -exec cat {} + || true
        for ending in '\"' '\" x'; do
            printf 'A=\"%s\n' \"$EXPORTED$ending\"x > .env.bad
            ftl run -- true
        done";
    let seen = String::from_utf8_lossy(&seen).into_owned() + &world.shell(reports);
    for sign in [
        "ftl_shadow_saved_",
        "ftl_shadow_token_",
        "registry=https://mirror",
        "notes.txt enters the sandbox with a mask",
        ".env.bad, line 1",
        "\"denied\"",
    ] {
        assert!(seen.contains(sign), "the search missed {sign}");
    }
    let leaks: Vec<_> = seen.lines().filter(|line| line.contains(mark)).collect();
    assert_eq!(leaks, [""; 0]);
    assert_eq!(world.shell(objects), users_objects);
    assert_eq!(web.requests()[0]["credential"], api);
}

#[test]
fn a_passed_value_does_not_reach_the_log_as_a_host() {
    let web = Web::start();
    let secret = made_up("db").to_lowercase();
    web.world.write(".env", format!("DB_PASSWORD={secret}\n"));
    web.set_own(json!({"secrets": {"DB_PASSWORD": {"pass": true}}}));
    web.world
        .task("t", "! curl -sf http://$DB_PASSWORD.example.test/");
    let kept = web.world.shell("ftl logs --json; ftl show t --json");
    assert!(
        kept.contains("holds a secret") && !kept.contains(&secret),
        "{kept}"
    );
}
