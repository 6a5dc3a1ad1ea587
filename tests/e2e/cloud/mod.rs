//! AWS and Langfuse, against `server.py`: one process for all these tests, and an account for each.

mod events;
mod guardrail;
mod login;
mod models;
mod secrets;
mod signing;
mod snapshots;
mod wizard;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex, PoisonError};

use serde_json::{Value, json};

use crate::support::{World, made_up, tool};

const REGION: &str = "eu-west-1";

static SERVER: LazyLock<Mutex<Child>> = LazyLock::new(|| Mutex::new(start_server()));

fn start_server() -> Child {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/cloud/server.py");
    let mut command = Command::new(tool("moto/bin/python"));
    command.args(["-B", script]).env_clear().envs([
        ("PATH", "/usr/bin:/bin"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_CONFIG_FILE", "/dev/null"),
        ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
    ]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    command.spawn().unwrap()
}

pub struct Cloud {
    account: Value,
    folder: PathBuf,
}

impl Cloud {
    /// A new account, which `world` logs in to.
    pub fn for_world(world: &mut World) -> Self {
        let folder = world.outside("cloud");
        std::fs::create_dir(&folder).unwrap();
        let mut server = SERVER.lock().unwrap_or_else(PoisonError::into_inner);
        // The watchdog kills this server too when a test hangs.
        if server.try_wait().unwrap().is_some() {
            *server = start_server();
        }
        let mut line = String::new();
        writeln!(server.stdin.as_mut().unwrap(), "{}", folder.display()).unwrap();
        BufReader::new(server.stdout.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        let account = serde_json::from_str(&line).unwrap();
        let cloud = Self { account, folder };
        cloud.admit(world);
        cloud
    }

    fn admit(&self, world: &mut World) {
        world.set("AWS_ENDPOINT_URL", &self.url());
        world.set("AWS_REGION", REGION);
        world.set("AWS_ACCESS_KEY_ID", &made_up("id-host"));
        world.set("AWS_SECRET_ACCESS_KEY", &made_up("secret-host"));
        // The SDK waits up to a second before the second.
        world.set("AWS_MAX_ATTEMPTS", "2");
    }

    fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.account["plain"])
    }

    fn number(&self) -> &str {
        self.account["number"].as_str().unwrap()
    }

    /// The `network` settings that lead AWS's names here. They allow nothing.
    fn network(&self) -> Value {
        let hosts = self.account["hosts"].as_array().unwrap().iter();
        let here = format!("127.0.0.1:{}", self.account["tls"]);
        let routes = hosts.map(|host| (format!("{}:443", host.as_str().unwrap()), here.clone()));
        json!({"connect_to": Value::from_iter(routes), "extra_ca": self.folder.join("ca.pem")})
    }

    fn order(&self, path: &str, body: Value) -> Value {
        let mut stream =
            TcpStream::connect(format!("127.0.0.1:{}", self.account["plain"])).unwrap();
        let body = body.to_string();
        let mut reply = String::new();
        write!(
            stream,
            "POST {path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
        .unwrap();
        stream.read_to_string(&mut reply).unwrap();
        serde_json::from_str(reply.split_once("\r\n\r\n").expect("the order failed").1).unwrap()
    }

    /// A boto3 call, as the account's administrator.
    fn call(&self, service: &str, operation: &str, arguments: Value) -> Value {
        self.order(
            "/_call",
            json!({"service": service, "operation": operation, "arguments": arguments}),
        )
    }

    /// From an action to `[status, code, times]`, in place of the earlier faults.
    fn fail(&self, faults: Value) {
        self.order("/_fail", faults);
    }

    /// FTL's requests whose action starts so.
    fn seen(&self, action: &str) -> Vec<Value> {
        let mut all = self.order("/_seen", json!({})).as_array().unwrap().clone();
        all.retain(|request| request["action"].as_str().unwrap().starts_with(action));
        all
    }

    fn bucket(&self) -> String {
        let name = format!("bucket-{}", self.number());
        let place = json!({"LocationConstraint": REGION});
        self.call(
            "s3",
            "create_bucket",
            json!({"Bucket": name, "CreateBucketConfiguration": place}),
        );
        name
    }
}

/// A denial, throttling and an outage that last, each with what FTL should say of it.
fn troubles(action: &str) -> [(Value, String); 3] {
    [
        (403, "AccessDeniedException", "AWS denied"),
        (400, "ThrottlingException", "AWS kept throttling"),
        (503, "ServiceUnavailableException", "AWS did not answer"),
    ]
    .map(|(status, code, words)| {
        (
            json!({action: [status, code, null]}),
            format!("{words} {action}"),
        )
    })
}

/// Runs Python on the host, with boto3 and the world's login.
fn python(world: &World, script: &str) -> String {
    crate::support::Ran::of(world.command(tool("moto/bin/python")).arg("-"), script)
        .success()
        .stdout
}
