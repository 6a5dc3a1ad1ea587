//! The sandbox's only way to the network.
//!
//! The sandbox chose every byte that arrives here. A request is checked before its name is resolved
//! (`policy`), leaves through one function (`dial`), and carries a real secret only to that
//! secret's hosts (`swap`), whose replies are searched for it (`scrub`). AWS takes a signature
//! instead (`signing`). Calls to a model are counted, and held to the task's budget (`meter`).

mod address;
mod authority;
mod connection;
mod denial;
mod dial;
mod exchange;
mod meter;
mod model;
mod policy;
mod roots;
mod rule;
mod scrub;
mod signing;
mod swap;
mod tally;
#[cfg(test)]
mod tests;
mod upstream;
mod websocket;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::Semaphore;

use self::authority::TaskAuthority;
use self::denial::DenialLog;
use self::dial::Dialer;
use self::meter::HostKind;
use self::model::ModelGuard;
use self::policy::Policy;
use self::roots::Roots;
use self::scrub::ScrubTables;
use self::signing::SignerQueue;
use self::upstream::Upstream;
use super::secrets::Vault;
use crate::domain::event::NetworkAnswer;
use crate::domain::host::{Host, HostPattern};
use crate::domain::verdict::Denied;

pub use self::authority::SharedAuthority;
pub use self::denial::{Denial, DenialReason};
pub use self::meter::{Meter, MeterConfig, Refusal};
pub use self::roots::certificates;
pub use self::rule::{Endpoint, NetworkRule, NetworkSettings};
pub use self::signing::{Signer, UnsignedRequest};

const MAX_CONNECTIONS: usize = 1024;
/// The most requests that may be open. HTTP/2 carries many on one connection, so a limit on
/// connections is not enough.
const MAX_REQUESTS: usize = 2048;
/// The limit on all the request bodies that are held in memory at one time.
const MAX_BUFFERED_BYTES: usize = 256 << 20;
const COPY_BUFFER: usize = 64 << 10;

/// Why the proxy could not be set up.
#[derive(Debug, thiserror::Error)]
pub enum ProxyError {
    #[error("cannot make the task's certificate authority ({0}); try again")]
    Authority(#[from] rcgen::Error),
    #[error(
        "`network.extra_ca` holds no valid certificate; give a PEM file, which has a BEGIN CERTIFICATE line"
    )]
    ExtraCa,
    #[error("cannot read {}, which SSL_CERT_FILE names: {cause}; correct or unset the variable", path.display())]
    CertFile { path: PathBuf, cause: io::Error },
    // The URL is not quoted, since it may hold a password.
    #[error("the model's base URL {0}; write it as https://host/prefix or http://localhost:port")]
    Gateway(&'static str),
    // The line is not quoted, since it may hold a key.
    #[error("header {number} in {variable} {problem}; write one `Name: value` on each line")]
    Header {
        variable: String,
        number: usize,
        problem: &'static str,
    },
}

/// Where the agent's requests to its model go. The agent always talks to `https://{host}`. With a
/// gateway, those requests go there instead.
#[derive(Clone)]
pub struct ModelRoute {
    pub host: Host,
    /// The other hosts that the agent's key may go to.
    pub other_hosts: Vec<HostPattern>,
    pub gateway: Option<String>,
    /// The user's headers for each request to `host`, one `Name: value` on each line. The proxy
    /// adds them, since they may be secret.
    pub headers: Option<crate::trusted::secrets::Credential>,
}

/// Everything that a proxy is built from.
pub struct ProxyConfig<'a> {
    pub network: &'a NetworkSettings,
    /// More root certificates to trust, as PEM. It is empty if there are none.
    pub extra_ca: &'a [u8],
    pub vault: Arc<Vault>,
    pub model: Option<ModelRoute>,
    pub host_env: &'a BTreeMap<String, String>,
    pub observer: Arc<dyn Observer>,
    /// Signs requests to AWS. It is needed if `Vault::signs_for_aws` is true.
    pub signer: Option<Arc<dyn Signer>>,
    /// Counts the calls to models. None for a sandbox that is not a task's own.
    pub meter: Option<Arc<Meter>>,
    /// The authority of the task that the sandbox is a live copy of. Otherwise it gets a new one.
    pub authority: Option<&'a SharedAuthority>,
}

/// Receives the proxy's events, and passes its questions to the user.
pub trait Observer: Send + Sync {
    /// Called when a request is denied. After very many denials, it is called only for new hosts.
    fn denied(&self, denial: &Denial);
    /// Called once for each host and port that a request is let through to.
    fn reached(&self, _host: &str, _port: u16) {}
    /// Asks the user about a host that no rule covers. It is called for one question at a time, and
    /// may block. Returns None if there is nobody to ask.
    fn ask(&self, host: &Host, port: u16) -> Option<NetworkAnswer>;
    /// Called when an allowed request fails upstream, once for each host and cause.
    fn failed(&self, host: &str, cause: &str);
}

/// The proxy for one sandbox. Its clones share their state.
#[derive(Clone)]
pub struct Proxy(Arc<Shared>);

/// The state that all of a proxy's connections share.
struct Shared {
    vault: Arc<Vault>,
    policy: Policy,
    model: Option<ModelGuard>,
    meter: Option<Arc<Meter>>,
    authority: TaskAuthority,
    dialer: Arc<Dialer>,
    upstream: Upstream,
    scrub_tables: ScrubTables,
    signer: Option<SignerQueue>,
    denial_log: DenialLog,
    forward: Vec<u16>,
    connections: Semaphore,
    requests: Arc<Semaphore>,
    buffered_bytes: Arc<Semaphore>,
}

impl Shared {
    /// Whether a secret, an AWS grant or the agent's key is for `host`.
    fn has_credentials_for(&self, host: &Host) -> bool {
        let secrets = self.vault.secrets();
        let grants = self.vault.aws_grants();
        secrets.iter().any(|secret| secret.belongs_to(host))
            || grants.iter().any(|grant| grant.belongs_to(host))
            || self.is_agents(host)
    }

    fn is_agents(&self, host: &Host) -> bool {
        self.model.as_ref().is_some_and(|model| model.guards(host))
    }

    /// Returns the meter and what `host` is to it, if requests there may be calls to a model.
    fn meter_for(&self, host: &Host) -> Option<(&Arc<Meter>, HostKind)> {
        let meter = self.meter.as_ref()?;
        let has_credentials = self.has_credentials_for(host);
        // A key that was passed into the sandbox needs only a rule, and must not avoid a budget.
        if meter::is_provider(host) && (has_credentials || meter.is_limited()) {
            Some((meter, HostKind::Provider))
        } else if self.is_agents(host) {
            Some((meter, HostKind::Agents))
        } else {
            has_credentials.then_some((meter, HostKind::Secrets))
        }
    }
}

impl Proxy {
    /// Makes a proxy. This needs no Tokio runtime, and upstream TLS is set up by the first request.
    pub fn new(config: ProxyConfig) -> Result<Self, ProxyError> {
        let network = config.network;
        let model = config
            .model
            .as_ref()
            .map(|route| ModelGuard::new(route, network.provider_fetch))
            .transpose()?;
        let may_need_tls = model.is_some() || !network.allow.is_empty();
        let policy = Policy::new(
            network,
            config.vault.clone(),
            model.as_ref(),
            config.observer.clone(),
        );
        if may_need_tls {
            // aws-lc may need 40 ms for its first random number, so it gets that while the agent starts.
            let random = crypto().secure_random;
            let _ = std::thread::Builder::new().spawn(move || random.fill(&mut [0]));
        }
        let gateway = model.as_ref().and_then(ModelGuard::gateway);
        let roots = Roots::load(config.extra_ca, config.host_env)?;
        let dialer = Arc::new(Dialer::new(&config, policy.rules(), gateway, roots));
        Ok(Self(Arc::new(Shared {
            vault: config.vault.clone(),
            policy,
            model,
            meter: config.meter,
            authority: TaskAuthority::new(config.authority)?,
            upstream: Upstream::new(dialer.clone()),
            dialer,
            scrub_tables: ScrubTables::default(),
            signer: config.signer.map(SignerQueue::new),
            denial_log: DenialLog::new(config.observer, config.vault),
            forward: network.forward.clone(),
            connections: Semaphore::new(MAX_CONNECTIONS),
            requests: Arc::new(Semaphore::new(MAX_REQUESTS)),
            buffered_bytes: Arc::new(Semaphore::new(MAX_BUFFERED_BYTES)),
        })))
    }

    /// Returns the certificates for the sandbox to trust, as PEM. They include the host's roots,
    /// since the client itself verifies tunnelled servers.
    pub fn trust_bundle(&self) -> String {
        [self.ca_certificate(), self.0.dialer.roots().pem()].concat()
    }

    pub fn share_authority(&self) -> SharedAuthority {
        self.0.authority.share()
    }

    /// The task's own certificate alone, as PEM.
    pub fn ca_certificate(&self) -> &str {
        self.0.authority.pem()
    }

    /// Serves one connection from the sandbox that speaks the HTTP proxy protocol, to its end.
    pub async fn serve<S: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
        &self,
        mut connection: S,
    ) {
        if let Ok(_slot) = self.0.connections.try_acquire() {
            // TLS writes a record at a time, and each write is a message to the guest.
            let connection = BufWriter::with_capacity(2 * COPY_BUFFER, connection);
            connection::serve(self.0.clone(), Box::new(connection)).await;
        } else {
            self.0.denial_log.deny(None, DenialReason::Busy);
            let reply = b"HTTP/1.1 503 FTL: too many connections\r\ncontent-length: 0\r\n\r\n";
            let _ = connection.write_all(reply).await;
            let _ = connection.shutdown().await;
        }
    }

    /// Joins a connection to a port on the host's loopback, if `network.forward` lists it.
    pub async fn forward<S: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
        &self,
        port: u16,
        mut connection: S,
    ) {
        let Ok(host) = "localhost".parse() else {
            return;
        };
        let target = Target { host, port };
        let result = async {
            if !self.0.forward.contains(&port) {
                return Err(DenialReason::NotForwarded.into());
            }
            self.0.policy.allowed.add("forwarded-port");
            let _slot = self
                .0
                .connections
                .try_acquire()
                .map_err(|_| DenialReason::Busy)?;
            let mut server = self.0.dialer.dial_forwarded(&target).await?;
            self.0.denial_log.record_reached(&target);
            splice(&mut connection, &mut server).await;
            Ok(())
        };
        if let Err(error) = result.await {
            self.0.denial_log.record(Some(&target), &error);
        }
    }

    pub fn denied(&self) -> Vec<Denied> {
        self.0.denial_log.denied()
    }
}

/// A host and a port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Target {
    host: Host,
    port: u16,
}

impl Target {
    fn parse(authority: &str, default_port: Option<u16>) -> Option<Self> {
        let (host, port) = Host::with_port(authority).ok()?;
        let port = port.or(default_port)?;
        Some(Self { host, port })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.host, self.port)
    }
}

/// A server, and whether it is spoken to over TLS.
#[derive(Clone, Debug)]
struct Origin {
    target: Target,
    tls: bool,
}

impl Origin {
    fn of(uri: &http::Uri) -> Option<Self> {
        let tls = match uri.scheme_str()? {
            "https" | "wss" => true,
            "http" | "ws" => false,
            _ => return None,
        };
        let target = Target::parse(uri.authority()?.as_str(), Some(usual_port(tls)))?;
        Some(Self { target, tls })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(if self.tls { "https://" } else { "http://" })?;
        if self.target.port == usual_port(self.tls) {
            self.target.host.fmt(out)
        } else {
            self.target.fmt(out)
        }
    }
}

fn usual_port(tls: bool) -> u16 {
    if tls { 443 } else { 80 }
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

/// Copies both ways until both have ended. After an error the caller drops both, so each side sees
/// the other go.
async fn splice(client: &mut impl Stream, server: &mut impl Stream) {
    let _ =
        tokio::io::copy_bidirectional_with_sizes(client, server, COPY_BUFFER, COPY_BUFFER).await;
}

/// Locks a mutex even if it is poisoned. Each locked value is valid between statements, so a panic
/// elsewhere leaves it usable.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}

fn crypto() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}
