//! Turns the services of a Compose file into entries of the `services` setting.
//!
//! A stranger may have written the file. So only an image, a port, arguments and plain variables
//! are taken from it, and never anything that would give a container more of this machine.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Map, Value, json};

use ftl_core::trusted::known::KnownSecrets;

use super::interpolation::fill;

/// The port of each well-known image, by the last part of its name.
const USUAL_PORTS: [(u16, &[&str]); 13] = [
    (5432, POSTGRES),
    (3306, &["mysql", "mariadb", "percona"]),
    (6379, &["redis", "valkey", "redis-stack-server"]),
    (27017, &["mongo", "mongodb"]),
    (11211, &["memcached"]),
    (5672, &["rabbitmq"]),
    (4222, &["nats"]),
    (9200, &["elasticsearch", "opensearch"]),
    (9042, &["cassandra"]),
    (8123, &["clickhouse", "clickhouse-server"]),
    (9000, &["minio"]),
    (1025, &["mailhog", "mailpit"]),
    (4566, &["localstack"]),
];
const POSTGRES: &[&str] = &[
    "postgres",
    "postgresql",
    "postgis",
    "pgvector",
    "timescaledb",
];

/// The well-known images that are Docker's official ones under their bare names.
const OFFICIAL: [&str; 12] = [
    "cassandra",
    "clickhouse",
    "elasticsearch",
    "mariadb",
    "memcached",
    "mongo",
    "mysql",
    "nats",
    "percona",
    "postgres",
    "rabbitmq",
    "redis",
];

/// Images that do not start without a password. Each has the variable for that password, and the
/// variable and value that do without one.
const WITHOUT_PASSWORD: [(&[&str], &str, [&str; 2]); 2] = [
    (
        POSTGRES,
        "POSTGRES_PASSWORD",
        ["POSTGRES_HOST_AUTH_METHOD", "trust"],
    ),
    (
        &["mysql", "mariadb", "percona"],
        "_ROOT_PASSWORD",
        ["MYSQL_ALLOW_EMPTY_PASSWORD", "yes"],
    ),
];

/// The keys that change how a service works but are never taken, grouped by the reason.
const NEVER_TAKEN: [(&[&str], &str); 4] = [
    (
        &["volumes", "volumes_from", "configs", "secrets", "env_file"],
        "a service gets no files of yours, and starts empty",
    ),
    (
        &[
            "privileged",
            "cap_add",
            "devices",
            "security_opt",
            "sysctls",
            "user",
            "pid",
            "ipc",
            "network_mode",
        ],
        "FTL sets a service's privileges",
    ),
    (&["entrypoint"], "a service runs its image's own"),
    (&["extends"], "FTL does not follow it"),
];

const NEEDS_A_FILE: &str = "names a file that the service would not have";

/// A Compose service that FTL can run.
#[derive(Debug)]
pub struct Converted {
    pub image: String,
    pub port: u16,
    /// Its entry in the `services` setting.
    pub entry: Value,
    /// Whether it is an official image of a database or the like.
    pub is_official: bool,
    /// What was left out or changed, and why.
    pub notes: Vec<String>,
}

/// Reads the services of one Compose file.
pub struct Reader<'a> {
    /// The values for `${NAME}`. None of them is a secret.
    pub variables: BTreeMap<String, String>,
    pub known: &'a KnownSecrets,
}

/// Returns the content of a Compose file, or why it is not YAML.
pub fn parse(text: &str) -> Result<Value, String> {
    let options = serde_saphyr::options! {
        // One anchor that many services share is usual. The other limits still bound the work.
        budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false },
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        with_snippet: false,
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| error.to_string())
}

impl Reader<'_> {
    /// Converts `service`, which is one of `all`. The error says why it is left out.
    pub fn convert(&self, service: &Value, all: &Map<String, Value>) -> Result<Converted, String> {
        let is_built = |one: &Value| !one["build"].is_null();
        let is_built_by = |other: &Value| is_built(other) && other["image"] == service["image"];
        if is_built(service) || (service["image"].is_string() && all.values().any(is_built_by)) {
            return Err("the project builds it".into());
        }
        if items(&service["volumes"]).iter().any(is_whole_project) {
            return Err("it runs the project's own files".into());
        }
        if !items(&service["profiles"]).is_empty() {
            return Err("it starts only with a profile".into());
        }
        let image = scalar(&service["image"]).ok_or("it names no image")?;
        let image = self
            .plain("image", &image)
            .map_err(|why| format!("its image {why}"))?;
        let repository = image.split('@').next().unwrap_or_default();
        let kind = repository.rsplit('/').next().unwrap_or_default();
        let kind = kind.split(':').next().unwrap_or_default();
        let usual = USUAL_PORTS.iter().find(|(_, kinds)| kinds.contains(&kind));
        let usual = usual.map(|(port, _)| *port);

        let mut notes = Vec::new();
        let port = self.port(service, usual, &mut notes);
        let port = port.ok_or("it lists no TCP port in `ports` or `expose`")?;
        let mut entry = json!({"image": image, "port": port});
        match self.arguments(&service["command"]) {
            Ok(arguments) if arguments.is_empty() => {}
            Ok(_) if !service["entrypoint"].is_null() => {
                notes.push("left out `command`: it goes with `entrypoint`".into());
            }
            Ok(arguments) if names_mounted_file(service, &arguments) => {
                notes.push(format!("left out `command`: it {NEEDS_A_FILE}"));
            }
            Ok(arguments) => entry["args"] = arguments.into(),
            Err(why) => notes.push(format!("left out `command`: it {why}")),
        }
        let env = self.environment(service, kind, &mut notes);
        if !env.is_empty() {
            entry["env"] = json!(env);
        }
        for (keys, why) in NEVER_TAKEN {
            let present = keys.iter().filter(|key| !service[key].is_null());
            let present = Vec::from_iter(present.map(|key| format!("`{key}`"))).join(", ");
            notes.extend((!present.is_empty()).then(|| format!("left out {present}: {why}")));
        }
        let short_name = repository.trim_start_matches("docker.io/");
        Ok(Converted {
            is_official: OFFICIAL.contains(&kind)
                && !short_name.trim_start_matches("library/").contains('/'),
            image,
            port,
            entry,
            notes,
        })
    }

    /// Fills in the variables of `text`, which is the value of `name`. The error completes the
    /// sentence "it ...".
    fn plain(&self, name: &str, text: &str) -> Result<String, String> {
        let filled = fill(text, &self.variables);
        if let Some(variable) = filled.missing {
            return Err(format!(
                "needs ${variable}, which has no plain value in .env"
            ));
        }
        let assignment = format!("{name}={}", filled.text);
        if self.known.mask(&assignment) != assignment {
            return Err("looks like a secret".into());
        }
        Ok(filled.text)
    }

    /// Chooses the port that shows that the service is ready. Nothing maps ports in a sandbox, so
    /// it is one of the container's own.
    fn port(&self, service: &Value, usual: Option<u16>, notes: &mut Vec<String>) -> Option<u16> {
        let listed = [&service["ports"], &service["expose"]].map(items).concat();
        let listed = Vec::from_iter(listed.iter().filter_map(|one| self.port_mapping(one)));
        let chosen = listed.iter().find(|(port, _)| Some(*port) == usual);
        let Some(&(port, published)) = chosen.or(listed.first()) else {
            return usual;
        };
        if let Some(published) = published.filter(|&published| published != port) {
            notes.push(format!(
                "in a sandbox it is at port {port}, and not at {published}"
            ));
        }
        Some(port)
    }

    /// Reads a TCP port in the short or long syntax: the container's, and any on the host.
    fn port_mapping(&self, mapping: &Value) -> Option<(u16, Option<u16>)> {
        let text = |value: &Value| Some(fill(&scalar(value)?, &self.variables).text);
        let short = text(mapping).or_else(|| {
            let published = text(&mapping["published"]).unwrap_or_default();
            let protocol = text(&mapping["protocol"]).unwrap_or("tcp".into());
            Some(format!(
                "{published}:{}/{protocol}",
                text(&mapping["target"])?
            ))
        })?;
        let (ports, protocol) = short.split_once('/').unwrap_or((&short, "tcp"));
        let first_of_range = |range: &str| {
            let port: u16 = range.split('-').next()?.trim().parse().ok()?;
            (port != 0).then_some(port)
        };
        let mut ports = ports.rsplit(':').map(first_of_range);
        let mapping = (ports.next()??, ports.next().flatten());
        protocol.eq_ignore_ascii_case("tcp").then_some(mapping)
    }

    /// Returns `command`, which is a text or a list of words, as a shell would take it.
    fn arguments(&self, command: &Value) -> Result<String, String> {
        if let Some(line) = command.as_str() {
            return self.plain("command", line.trim());
        }
        let words = items(command).iter().filter_map(scalar);
        let words = words.map(|word| self.plain("command", &word));
        let words = words.collect::<Result<Vec<_>, _>>()?;
        let line = shlex::try_join(words.iter().map(String::as_str));
        let line = line.map_err(|_| "has a null character")?;
        // A secret may show only together with the option before it.
        self.plain("command", &line.replace('$', "$$"))
    }

    /// Returns the plain values of `environment`, which is a map or a list of `NAME=VALUE`.
    fn environment(
        &self,
        service: &Value,
        kind: &str,
        notes: &mut Vec<String>,
    ) -> BTreeMap<String, String> {
        let environment = &service["environment"];
        let mapped = environment.as_object().into_iter().flatten();
        let mapped = mapped.map(|(name, value)| (name.clone(), scalar(value)));
        let listed = items(environment).iter().filter_map(scalar);
        let listed = listed.map(|item| match item.split_once('=') {
            Some((name, value)) => (name.into(), Some(value.into())),
            None => (item, None),
        });
        let mut plain = BTreeMap::new();
        for (name, value) in mapped.chain(listed) {
            // A name with no value stands for the variable of that name.
            let value = value.unwrap_or_else(|| format!("${{{name}}}"));
            let is_name = !name.is_empty() && !name.contains(['=', '\0']);
            match self.plain(&name, &value) {
                Ok(value) if names_mounted_file(service, &value) => {
                    notes.push(format!("left out {name}: it {NEEDS_A_FILE}"));
                }
                Ok(value) if is_name && !value.contains('\0') => drop(plain.insert(name, value)),
                Ok(_) => notes.push(format!("left out {name:?}: it is not a valid variable")),
                Err(why) => notes.push(format!("left out {name}: it {why}")),
            }
        }
        for (kinds, password, [name, value]) in WITHOUT_PASSWORD {
            let is_settled = |(given, text): (&String, &String)| {
                (given.ends_with(password) || given == name) && !text.is_empty()
            };
            if kinds.contains(&kind) && !plain.iter().any(is_settled) {
                plain.insert(name.into(), value.into());
                notes.push(format!(
                    "added {name}, since it has no password and only its sandbox can reach it"
                ));
            }
        }
        plain
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Returns a text, a number or a boolean as text.
fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// Whether `text` names a file that Compose would mount, such as a password or a settings file. A
/// path with no extension is taken for a data folder, which the server can make itself.
fn names_mounted_file(service: &Value, text: &str) -> bool {
    let targets = items(&service["volumes"]).iter().filter_map(|volume| {
        let short = volume.as_str().and_then(|text| text.split(':').nth(1));
        short.or(volume["target"].as_str())
    });
    text.split([' ', '=', '"', '\''])
        .map(Path::new)
        .any(|path| {
            let is_in_volume = targets.clone().any(|target| path.starts_with(target));
            path.starts_with("/run/secrets") || (is_in_volume && path.extension().is_some())
        })
}

/// Whether a volume, in the short or long syntax, mounts the folder of the Compose file.
fn is_whole_project(volume: &Value) -> bool {
    let short = volume.as_str().and_then(|text| text.split(':').next());
    let source = short.or(volume["source"].as_str());
    source.is_some_and(|path| [".", "$PWD", "${PWD}"].contains(&path.trim_end_matches('/')))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn convert(service: &str) -> Result<Converted, String> {
        let text = format!("app: {{build: ., image: mine}}\nit: {service}");
        let all = parse(&text).unwrap();
        let reader = Reader {
            variables: [("NAME".into(), "shop".into())].into(),
            known: &KnownSecrets::default(),
        };
        reader.convert(&all["it"], all.as_object().unwrap())
    }

    #[test]
    fn the_port_is_the_containers_own_in_any_syntax() {
        for (keys, port) in [
            ("image: x, ports: [7000]", 7000),
            (
                "image: x, ports: ['53:53/udp', '127.0.0.1:80:7000/tcp']",
                7000,
            ),
            ("image: x, ports: ['[::1]:80-81:7000-7001']", 7000),
            ("image: x, ports: ['${UNSET}:${INNER:-7000}']", 7000),
            ("image: x, ports: [{target: 7000, published: '80'}]", 7000),
            ("image: x, expose: ['7000']", 7000),
            ("image: 'rabbitmq:3', ports: [15672, 5672]", 5672),
            ("image: redis, ports: ['6380:6380']", 6380),
            ("image: 'registry.test:5000/a/redis:7@sha256:00'", 6379),
        ] {
            assert_eq!(
                convert(&format!("{{{keys}}}")).unwrap().port,
                port,
                "{keys}"
            );
        }
    }

    #[test]
    fn the_app_and_what_cannot_be_reached_are_left_out_with_the_reason() {
        for (service, why) in [
            ("{build: ./db, image: postgres}", "builds it"),
            ("{image: mine, ports: [80]}", "builds it"),
            (
                "{image: node, ports: [80], volumes: ['./:/app']}",
                "own files",
            ),
            ("{image: redis, profiles: [debug]}", "profile"),
            ("{image: $IMAGE}", "needs $IMAGE"),
            ("{image: busybox, ports: ['53/udp']}", "no TCP port"),
            ("null", "no image"),
            ("text", "no image"),
        ] {
            let said = convert(service).unwrap_err();
            assert!(said.contains(why), "{service}: {said}");
        }
    }

    #[test]
    fn values_keep_their_spelling_and_words_their_bounds() {
        let service = "{image: redis, command: [a, 'b $$c', 1], \
                       environment: {A: yes, B: 007, C: true, NAME: , D: '${NAME}_test'}}";
        let env = json!({"A": "yes", "B": "007", "C": "true", "D": "shop_test", "NAME": "shop"});
        assert_eq!(
            convert(service).unwrap().entry,
            json!({"image": "redis", "port": 6379, "args": "a 'b $c' 1", "env": env})
        );
    }

    #[test]
    fn what_names_a_mounted_file_is_left_out_but_a_data_folder_stays() {
        let service = "{image: postgres, command: -c config_file=/etc/pg/own.conf, \
                       volumes: ['./pg:/etc/pg:ro', 'data:/data'], \
                       environment: [POSTGRES_PASSWORD_FILE=/run/secrets/db, PGDATA=/data/pg]}";
        let env = json!({"PGDATA": "/data/pg", "POSTGRES_HOST_AUTH_METHOD": "trust"});
        assert_eq!(
            convert(service).unwrap().entry,
            json!({"image": "postgres", "port": 5432, "env": env})
        );
    }

    #[test]
    fn only_a_listed_image_without_an_owner_is_official() {
        for (image, is_official) in [
            ("redis:7", true),
            ("docker.io/library/redis", true),
            ("stranger/redis", false),
            ("minio", false),
            ("postgis", false),
            ("pgvector", false),
            ("mongodb", false),
            ("localstack", false),
            ("mailpit", false),
            ("registry.test/redis", false),
        ] {
            let converted = convert(&format!("{{image: '{image}'}}")).unwrap();
            assert_eq!(converted.is_official, is_official, "{image}");
        }
    }
}
