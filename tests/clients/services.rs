//! A real database, and a stream that outlasts the usual timeouts.

use std::net::TcpListener;

use crate::start;
use crate::support::{World, made_up};

struct Postgres(World);

impl Postgres {
    fn start(port: u16, password: &str) -> Self {
        let mut world = World::without_repository();
        let programs = std::env::var("FTL_CLIENTS_POSTGRES").expect("run scripts/clients");
        world.set("PATH", &format!("{programs}:/usr/bin:/bin"));
        world.write("password", password);
        let mut start = "";
        // PostgreSQL refuses to run as root.
        if rustix::process::geteuid().is_root() {
            world.shell("chown -R nobody ..");
            start = "setpriv --reuid=nobody";
        }
        world.set("AS", start);
        world.shell(&format!(
            "$AS initdb -N -D data -U app -A scram-sha-256 --pwfile password
            $AS pg_ctl -D data -l log -o '-p {port} -h 127.0.0.1 -k \"\"' start"
        ));
        Self(world)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.0.shell("$AS pg_ctl -D data -m immediate stop");
    }
}

#[test]
fn postgres_works_through_what_init_offers() {
    let port = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    let web = start();
    let _server = Postgres::start(port, &made_up("db"));
    let world = &web.world;
    world.write(
        ".env",
        format!(
            "DATABASE_URL=postgresql://app:{}@localhost:{port}/postgres\n",
            made_up("db")
        ),
    );
    let query = r#"psql "$DATABASE_URL" -Atc 'select 6 * 7'"#;
    world
        .ftl(&["run", "--", "sh", "-c", query])
        .exits(3)
        .says("refused");
    world.ftl_with_input(&["init"], &"y\n".repeat(9)).success();
    assert_eq!(world.inside(query), "42\n");
}

#[test]
fn a_scrubbed_stream_is_prompt_and_survives_a_long_pause() {
    let script = r#"curl -sfN -H "Authorization: Bearer $API_KEY" https://api.example.test/events?70,1 |
        while read -r _ number key; do [ -z "$key" ] || echo "$(date +%s) $number $key"; done"#;
    let shown = start().world.inside(script);
    let events: Vec<Vec<_>> = shown
        .lines()
        .map(|line| line.split(' ').collect())
        .collect();
    assert_eq!(
        events.iter().map(|event| event[1]).collect::<Vec<_>>(),
        ["0", "1", "2"]
    );
    assert!(
        events
            .iter()
            .all(|event| event[2].starts_with("ftl_shadow_"))
    );
    // A stream that was held back would arrive all at once.
    let second = |number: usize| events[number][0].parse::<u64>().unwrap();
    assert!(second(1) - second(0) > 60, "{shown}");
}
