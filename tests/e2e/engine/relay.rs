//! A loopback port that leads to this machine's engine, and that a test can cut.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bstr::ByteSlice;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::server::WebPkiClientVerifier;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, UnixStream};
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;

use crate::support::{World, docker};

#[derive(Clone, Default)]
pub struct Habits {
    /// Text in requests, and what takes its place, of the same length.
    pub garbles: Option<(&'static str, &'static str)>,
    /// Ends a connection that sends more.
    pub most_bytes: Option<usize>,
    pub tls: Option<TlsAcceptor>,
}

/// Dropping it ends every connection, as an engine that stops does.
pub struct Relay {
    pub host: String,
    sent: Arc<AtomicUsize>,
    _runtime: Runtime,
}

impl Relay {
    /// Points the world's DOCKER_HOST at it.
    pub fn start(world: &mut World, habits: Habits) -> Self {
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let host = format!("tcp://{}", listener.local_addr().unwrap());
        let sent = Arc::new(AtomicUsize::new(0));
        let counter = sent.clone();
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let habits = habits.clone();
                let sent = counter.clone();
                tokio::spawn(async move {
                    client.set_nodelay(true)?;
                    match &habits.tls {
                        Some(tls) => pass(tls.accept(client).await?, &habits, &sent).await,
                        None => pass(client, &habits, &sent).await,
                    }
                });
            }
        });
        world.set("DOCKER_HOST", &host);
        Self {
            host,
            sent,
            _runtime: runtime,
        }
    }

    /// How many bytes went to the engine since the last call.
    pub fn take_count(&self) -> usize {
        self.sent.swap(0, Ordering::SeqCst)
    }
}

async fn pass(
    client: impl AsyncRead + AsyncWrite,
    habits: &Habits,
    sent: &AtomicUsize,
) -> std::io::Result<()> {
    let (mut from_client, mut to_client) = tokio::io::split(client);
    let (mut from_engine, mut to_engine) =
        UnixStream::connect(docker::socket()).await?.into_split();
    let requests = async {
        let mut buffer = vec![0; 1 << 16];
        let mut total = 0;
        while let length @ 1.. = from_client.read(&mut buffer).await? {
            total += length;
            if habits.most_bytes.is_some_and(|most| total > most) {
                return Err(std::io::ErrorKind::ConnectionAborted.into());
            }
            sent.fetch_add(length, Ordering::SeqCst);
            let (from, to) = habits.garbles.unwrap_or(("\0", "\0"));
            to_engine
                .write_all(&buffer[..length].replace(from, to))
                .await?;
        }
        to_engine.shutdown().await
    };
    let answers = async {
        tokio::io::copy(&mut from_engine, &mut to_client).await?;
        to_client.shutdown().await
    };
    tokio::try_join!(requests, answers).map(drop)
}

/// Writes a client's three files in `folder`, and returns a server that demands them.
pub fn mutual_tls(folder: &Path) -> TlsAcceptor {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority
        .distinguished_name
        .push(rcgen::DnType::CommonName, "Test authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let leaf = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    let leaf = leaf.signed_by(&key, &authority).unwrap();
    std::fs::create_dir_all(folder).unwrap();
    for (name, pem) in [
        ("ca.pem", authority.pem()),
        ("cert.pem", leaf.pem()),
        ("key.pem", key.serialize_pem()),
    ] {
        std::fs::write(folder.join(name), pem).unwrap();
    }
    let mut roots = rustls::RootCertStore::empty();
    roots.add(authority.der().clone()).unwrap();
    let crypto = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), crypto.clone());
    let config = rustls::ServerConfig::builder_with_provider(crypto)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier.build().unwrap())
        .with_single_cert(
            vec![leaf.der().clone()],
            key.serialize_der().try_into().unwrap(),
        );
    Arc::new(config.unwrap()).into()
}
