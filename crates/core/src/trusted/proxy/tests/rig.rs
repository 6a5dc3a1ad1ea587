//! A proxy with a mock server behind it, and clients to put in front.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::{Request, Response, request};
use http_body_util::{BodyExt, StreamBody};
use hudsucker::Body;
use hyper::body::Frame;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_rustls::{LazyConfigAcceptor, TlsConnector};

use crate::domain::path::RepoPath;
use crate::trusted::proxy::*;
use crate::trusted::secrets::{AgentKey, Credentials, EnvFile, VaultSources};

/// Has characters that URLs, JSON and base64 each spell differently.
pub const REAL: &str = concat!("q7Zk/P0x+W9", "\"mB2&vT5", "nR8cY?3dLa");
pub const MODEL_KEY: &str = concat!("h4Jd", "N1sE6uG3", "wK9bX2fM", "7pQz");

pub type Seen = Request<Bytes>;
type Handler = Arc<dyn Fn(&mut Seen) -> Response<Body> + Send + Sync>;

#[derive(Default)]
pub struct Watcher {
    pub answers: BTreeMap<&'static str, NetworkAnswer>,
    pub asked: Mutex<Vec<String>>,
    pub denials: Mutex<Vec<Denial>>,
    pub failures: Mutex<Vec<String>>,
}

impl Observer for Watcher {
    fn denied(&self, denial: &Denial) {
        lock(&self.denials).push(denial.clone());
    }

    fn ask(&self, host: &Host, _: u16) -> Option<NetworkAnswer> {
        lock(&self.asked).push(host.to_string());
        self.answers.get(host.to_string().as_str()).copied()
    }

    fn failed(&self, host: &str, cause: &str) {
        lock(&self.failures).push(format!("{host}: {cause}"));
    }
}

/// Speaks TLS under any name, or plain HTTP, on one port.
pub struct Mock {
    pub port: u16,
    pub ca: String,
    seen: Arc<Mutex<Vec<Seen>>>,
    pub connections: Arc<Mutex<usize>>,
}

impl Mock {
    pub async fn start(
        handler: impl Fn(&mut Seen) -> Response<Body> + Send + Sync + 'static,
    ) -> Self {
        let (listener, port) = listen().await;
        let authority = Arc::new(TaskAuthority::new(None).unwrap());
        let mock = Self {
            port,
            ca: authority.pem().into(),
            seen: Arc::default(),
            connections: Arc::default(),
        };
        let seen = mock.seen.clone();
        let connections = mock.connections.clone();
        let handler: Handler = Arc::new(handler);
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                *lock(&connections) += 1;
                tokio::spawn(answer(
                    stream,
                    authority.clone(),
                    handler.clone(),
                    seen.clone(),
                ));
            }
        });
        mock
    }

    /// Replies with the request, in its body and in a header.
    pub async fn echo() -> Self {
        Self::start(|seen| {
            let mut text = format!("{}\n", seen.uri().path_and_query().unwrap()).into_bytes();
            for (name, value) in seen.headers() {
                text.extend([name.as_ref(), &b": "[..], value.as_bytes(), b"\n"].concat());
            }
            text.extend(seen.body());
            let mut reply = Response::new(Body::from(text));
            reply.headers_mut().extend(
                seen.headers()
                    .get("authorization")
                    .map(|value| (http::header::WARNING, value.clone())),
            );
            reply
        })
        .await
    }

    pub fn count(&self) -> usize {
        lock(&self.seen).len()
    }

    pub fn last(&self) -> Seen {
        lock(&self.seen).last().unwrap().clone()
    }
}

async fn answer(
    stream: tokio::net::TcpStream,
    authority: Arc<TaskAuthority>,
    handler: Handler,
    seen: Arc<Mutex<Vec<Seen>>>,
) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let mut first = [0];
    stream.peek(&mut first).await.ok()?;
    let stream: Box<dyn Stream> = if first == [22] {
        let start = LazyConfigAcceptor::new(Default::default(), stream)
            .await
            .ok()?;
        let host = start
            .client_hello()
            .server_name()
            .unwrap_or("127.0.0.1")
            .parse()
            .ok()?;
        Box::new(start.into_stream(authority.issue(&host).ok()?).await.ok()?)
    } else {
        Box::new(stream)
    };
    let service = hyper::service::service_fn(move |request: Request<hyper::body::Incoming>| {
        let handler = handler.clone();
        let seen = seen.clone();
        async move {
            let (head, body) = request.into_parts();
            let mut request = Request::from_parts(head, body.collect().await.unwrap().to_bytes());
            let reply = handler(&mut request);
            lock(&seen).push(request);
            Ok::<_, Infallible>(reply)
        }
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http2().max_concurrent_streams(1000);
    builder
        .serve_connection_with_upgrades(TokioIo::new(stream), service)
        .await
        .ok()
}

pub async fn listen() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

pub type Feed = mpsc::UnboundedSender<Result<Frame<Bytes>, hudsucker::Error>>;

/// A mock whose replies the test writes, frame by frame.
pub async fn fed_mock(headers: &'static [(&str, &str)]) -> (Mock, mpsc::UnboundedReceiver<Feed>) {
    let (feeds, receiver) = mpsc::unbounded_channel();
    let mock = Mock::start(move |_| {
        let (feed, mut frames): (Feed, _) = mpsc::unbounded_channel();
        feeds.send(feed).unwrap();
        let body = StreamBody::new(futures_util::stream::poll_fn(move |context| {
            frames.poll_recv(context)
        }));
        let reply = headers
            .iter()
            .fold(Response::builder(), |reply, (name, value)| {
                reply.header(*name, *value)
            });
        reply.body(body.into()).unwrap()
    });
    (mock.await, receiver)
}

/// `API_KEY` belongs to api.test, and the agent's key to model.test.
#[derive(Default)]
pub struct Setup {
    pub network: Value,
    pub places: Vec<&'static str>,
    pub gateway: Option<String>,
    /// More hosts that the agent's key may go to. Both keys are bound to them.
    pub other_hosts: Vec<&'static str>,
    pub host_env: Vec<(&'static str, String)>,
    pub answers: Vec<(&'static str, NetworkAnswer)>,
    pub distrusts_mock: bool,
    pub meter: Option<Arc<Meter>>,
}

impl Setup {
    pub fn allowing(rules: &[&str]) -> Self {
        Self {
            network: json!({"allow": rules}),
            ..Self::default()
        }
    }

    pub fn proxy(mut self, mock: &Mock) -> Result<(Proxy, Arc<Watcher>), ProxyError> {
        if self.network["connect_to"].is_null() {
            for name in ["api.test", "model.test", "open.test", "other.test"] {
                for port in [80, 443] {
                    self.network["connect_to"][format!("{name}:{port}")] =
                        format!("127.0.0.1:{}", mock.port).into();
                }
            }
        }
        self.host_env.push(("MODEL_KEY", MODEL_KEY.into()));
        let host_env = self
            .host_env
            .into_iter()
            .map(|(name, value)| (name.into(), value))
            .collect();
        let host: Host = "model.test".parse().unwrap();
        let content = format!("API_KEY='{REAL}'").into();
        let api_hosts = [&["api.test"], &self.other_hosts[..]].concat();
        let vault = Vault::open(&VaultSources {
            env_files: &[EnvFile::new(RepoPath::new(".env").unwrap(), content)],
            host_env: &host_env,
            credentials: &Credentials::default(),
            settings: &serde_json::from_value(json!({
                "API_KEY": {"hosts": api_hosts, "in": self.places},
                "MODEL_KEY": {"hosts": self.other_hosts},
            }))
            .unwrap(),
            shadow_env: &[],
            agent_env: &[],
            agent: Some(&AgentKey {
                variables: vec!["MODEL_KEY".into()],
                host: host.clone(),
                gateway_variable: "",
            }),
            agent_variables: &[],
        });
        let watcher = Arc::new(Watcher {
            answers: self.answers.into_iter().collect(),
            ..Watcher::default()
        });
        let proxy = Proxy::new(ProxyConfig {
            network: &serde_json::from_value(self.network).unwrap(),
            extra_ca: if self.distrusts_mock {
                b""
            } else {
                mock.ca.as_bytes()
            },
            vault: Arc::new(vault.unwrap()),
            authority: None,
            model: Some(ModelRoute {
                host,
                other_hosts: self
                    .other_hosts
                    .iter()
                    .map(|host| host.parse().unwrap())
                    .collect(),
                gateway: self.gateway,
                headers: None,
            }),
            host_env: &host_env,
            observer: watcher.clone(),
            signer: None,
            meter: self.meter,
        })?;
        Ok((proxy, watcher))
    }

    pub async fn start(self, mock: &Mock) -> Rig {
        let (proxy, watcher) = self.proxy(mock).unwrap();
        let (listener, port) = listen().await;
        let serving = proxy.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let proxy = serving.clone();
                stream.set_nodelay(true).unwrap();
                tokio::spawn(async move { proxy.serve(stream).await });
            }
        });
        let bundle = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&bundle, proxy.trust_bundle()).unwrap();
        let env: BTreeMap<_, _> = proxy.0.vault.environment().into_iter().collect();
        Rig {
            shadow: env["API_KEY"].clone(),
            model_shadow: env["MODEL_KEY"].clone(),
            proxy,
            watcher,
            port,
            bundle,
        }
    }
}

pub struct Rig {
    pub proxy: Proxy,
    pub watcher: Arc<Watcher>,
    pub shadow: String,
    pub model_shadow: String,
    pub port: u16,
    pub bundle: tempfile::NamedTempFile,
}

impl Rig {
    /// Headers, body and any error, as curl prints them.
    pub async fn curl(&self, arguments: &[&str]) -> String {
        let mut curl = tokio::process::Command::new("curl");
        curl.env_clear().stdin(Stdio::null());
        curl.args([
            "-q",
            "-sSi",
            "--max-time",
            "60",
            "--proxy",
            &format!("http://127.0.0.1:{}", self.port),
            "--cacert",
        ]);
        let output = curl
            .arg(self.bundle.path())
            .args(arguments)
            .output()
            .await
            .unwrap();
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
    }

    pub fn reasons(&self) -> Vec<DenialReason> {
        lock(&self.watcher.denials)
            .iter()
            .map(|denial| denial.reason)
            .collect()
    }

    pub fn open(&self) -> DuplexStream {
        let (near, far) = tokio::io::duplex(1 << 16);
        let proxy = self.proxy.clone();
        tokio::spawn(async move { proxy.serve(far).await });
        near
    }

    pub async fn connect(&self, target: &str) -> (DuplexStream, String) {
        let mut stream = self.open();
        stream
            .write_all(format!("CONNECT {target} HTTP/1.1\r\n\r\n").as_bytes())
            .await
            .unwrap();
        let head = read_head(&mut stream).await;
        (stream, head)
    }

    /// Trusts only `ca`, which shows who answered.
    pub async fn tls(
        &self,
        target: &str,
        name: &str,
        ca: &str,
        protocol: &str,
    ) -> std::io::Result<tokio_rustls::client::TlsStream<DuplexStream>> {
        let mut roots = rustls::RootCertStore::empty();
        roots
            .add(pem::parse(ca).unwrap().into_contents().into())
            .unwrap();
        let builder = rustls::ClientConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()
            .unwrap();
        let mut config = builder.with_root_certificates(roots).with_no_client_auth();
        config.alpn_protocols = vec![protocol.into()];
        let stream = self.connect(target).await.0;
        TlsConnector::from(Arc::new(config))
            .connect(name.to_owned().try_into().unwrap(), stream)
            .await
    }

    pub async fn h2(&self, host: &str) -> hyper::client::conn::http2::SendRequest<Body> {
        let stream = self
            .tls(
                &format!("{host}:443"),
                host,
                self.proxy.ca_certificate(),
                "h2",
            )
            .await
            .unwrap();
        let (sender, connection) =
            hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream))
                .await
                .unwrap();
        tokio::spawn(connection);
        sender
    }

    pub async fn h1(&self, host: &str) -> hyper::client::conn::http1::SendRequest<Body> {
        let stream = self
            .tls(
                &format!("{host}:443"),
                host,
                self.proxy.ca_certificate(),
                "http/1.1",
            )
            .await
            .unwrap();
        let (sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream))
            .await
            .unwrap();
        tokio::spawn(connection);
        sender
    }
}

pub fn empty(request: request::Builder) -> Request<Body> {
    request.body(Body::empty()).unwrap()
}

pub async fn read_head(stream: &mut impl Stream) -> String {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(stream.read_u8().await.unwrap());
    }
    String::from_utf8(head).unwrap()
}

/// Gzip with one stored block for each piece, as a server that flushes would send it. It has no end.
pub fn gzip_pieces(pieces: &[&[u8]]) -> Vec<Vec<u8>> {
    let block = |piece: &&[u8]| {
        let length = piece.len() as u16;
        [
            &[0][..],
            &length.to_le_bytes(),
            &(!length).to_le_bytes(),
            piece,
        ]
        .concat()
    };
    let mut blocks: Vec<_> = pieces.iter().map(block).collect();
    blocks[0].splice(..0, [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 3]);
    blocks
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    std::process::Command::new("gzip")
        .arg("-c")
        .arg(file.path())
        .output()
        .unwrap()
        .stdout
}
