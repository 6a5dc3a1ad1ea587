//! The scripted model server, posing as one HTTPS host on loopback.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use super::World;

pub struct Server {
    child: Child,
    host: String,
    port: u16,
    folder: PathBuf,
}

impl Server {
    /// It answers 401 to a model request without `key`.
    pub fn start(world: &World, host: &str, key: &str) -> Self {
        let folder = world.outside(host);
        let script = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/e2e/support/model_server.py"
        );
        let mut child = world
            .command("python3")
            .args([script, "--tls", host, "--key", key])
            .args(["--ca-dir".into(), folder.clone()])
            .args(["--log".into(), folder.join("log")])
            .args(["--bodies".into(), folder.join("bodies")])
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut port = String::new();
        BufReader::new(child.stdout.take().unwrap())
            .read_line(&mut port)
            .unwrap();
        Self {
            child,
            host: host.into(),
            port: port.trim().parse().unwrap(),
            folder,
        }
    }

    /// The `network` settings that lead to it. They allow nothing.
    pub fn network(&self) -> Value {
        let name = format!("{}:443", self.host);
        let address = format!("127.0.0.1:{}", self.port);
        json!({"connect_to": {name: address}, "extra_ca": self.folder.join("ca.pem")})
    }

    pub fn requests(&self) -> Vec<Value> {
        let log = std::fs::read_to_string(self.folder.join("log")).unwrap_or_default();
        log.lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// All that was posted to it.
    pub fn bodies(&self) -> String {
        let files = std::fs::read_dir(self.folder.join("bodies")).unwrap();
        files
            .map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap())
            .collect()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
