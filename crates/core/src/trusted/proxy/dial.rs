//! Every connection that the proxy opens is opened here, by `open`.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::select_ok;
use http::{Request, header};
use hudsucker::Body;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::address::{Scope, scope};
use super::denial::RequestError;
use super::roots::Roots;
use super::{
    COPY_BUFFER, DenialReason, Endpoint, NetworkRule, Origin, ProxyConfig, Stream, Target, crypto,
};
use crate::domain::host::{Host, HostPattern};
use crate::runtime;

/// A lookup cannot be cancelled, and holds one of the threads that all sandboxes share.
const MAX_LOOKUPS: usize = 64;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// The head start of each address over the next, so that a dead IPv6 route costs little.
const STAGGER: Duration = Duration::from_millis(250);

/// Opens connections to allowed servers, directly or through a company proxy.
pub(super) struct Dialer {
    rules: Vec<NetworkRule>,
    private: Vec<HostPattern>,
    connect_to: BTreeMap<Endpoint, Endpoint>,
    gateway: Option<Target>,
    company: Matcher,
    roots: Roots,
    /// One permit for each name lookup that may run.
    lookups: Arc<Semaphore>,
    tls: OnceLock<Result<ClientConfig, rustls::Error>>,
}

impl Dialer {
    pub fn new(
        config: &ProxyConfig,
        rules: &[NetworkRule],
        gateway: Option<&Origin>,
        roots: Roots,
    ) -> Self {
        Self {
            rules: rules.to_vec(),
            private: config.network.private.clone(),
            connect_to: config.network.connect_to.clone(),
            gateway: gateway.map(|origin| origin.target.clone()),
            company: company_proxies(config.host_env),
            roots,
            lookups: Arc::new(Semaphore::new(MAX_LOOKUPS)),
            tls: OnceLock::new(),
        }
    }

    pub fn roots(&self) -> &Roots {
        &self.roots
    }

    /// Opens a byte stream to an allowed server, without starting TLS on it. For plain HTTP behind
    /// a company proxy, the stream goes to that proxy.
    pub async fn dial(&self, origin: &Origin) -> Result<Box<dyn Stream>, RequestError> {
        let target = self.mapped(&origin.target);
        if let Some(proxy) = self.company_proxy(origin) {
            return with_timeout(self.dial_company(&proxy, origin.tls.then_some(target))).await;
        }
        // The user wrote these destinations down, so no stranger's DNS record chose them.
        let is_chosen = *target != origin.target || self.gateway.as_ref() == Some(target);
        Ok(Box::new(
            open(&self.lookups, target, |address| {
                is_chosen || self.permits(target, address)
            })
            .await?,
        ))
    }

    pub async fn dial_forwarded(&self, target: &Target) -> Result<TcpStream, RequestError> {
        open(&self.lookups, target, |address| address.is_loopback()).await
    }

    pub fn company_proxy(&self, origin: &Origin) -> Option<Intercept> {
        let is_local = self.mapped(&origin.target).host.is_loopback();
        self.company
            .intercept(&origin.to_string().parse().ok()?)
            .filter(|_| !is_local)
    }

    pub async fn handshake(
        &self,
        host: &Host,
        stream: Box<dyn Stream>,
        protocols: &[&str],
    ) -> Result<TlsStream<Box<dyn Stream>>, RequestError> {
        let config = self.tls.get_or_init(|| {
            let builder = ClientConfig::builder_with_provider(crypto())
                .with_safe_default_protocol_versions()?;
            Ok(builder
                .with_root_certificates(self.roots.store())
                .with_no_client_auth())
        });
        let mut config = config
            .clone()
            .map_err(|error| RequestError::from_error(&error))?;
        config.alpn_protocols = protocols
            .iter()
            .map(|name| name.as_bytes().into())
            .collect();
        // rustls asks for 4 KiB at a time.
        let stream: Box<dyn Stream> = Box::new(BufReader::with_capacity(2 * COPY_BUFFER, stream));
        let name = ServerName::try_from(host.unbracketed())
            .map_err(|error| RequestError::from_error(&error))?;
        with_timeout(async {
            let connector = TlsConnector::from(Arc::new(config));
            connector.connect(name, stream).await.map_err(tls_failure)
        })
        .await
    }

    /// Applies the `network.connect_to` setting to `target`.
    fn mapped<'a>(&'a self, target: &'a Target) -> &'a Target {
        self.connect_to
            .get(&Endpoint(target.clone()))
            .map_or(target, |mapped| &mapped.0)
    }

    /// Whether an allowed host may lead to this address.
    pub fn permits(&self, target: &Target, address: IpAddr) -> bool {
        // `policy` admits a literal address or `localhost` only when a rule spells it out.
        let is_spelled_out = target.host.address() == Some(address)
            || (target.host.is_loopback() && address.is_loopback());
        let has_own_rule = Target::parse(&SocketAddr::new(address, target.port).to_string(), None)
            .is_some_and(|literal| {
                self.rules
                    .iter()
                    .any(|rule| rule.is_whole_host() && rule.covers(&literal))
            });
        let may_be_private = self
            .private
            .iter()
            .any(|name| name.matches_host(&target.host));
        match scope(address) {
            Scope::Public => true,
            Scope::Private if may_be_private => true,
            Scope::Private | Scope::Special => is_spelled_out || has_own_rule,
        }
    }

    /// Connects to the company proxy, and has it open a tunnel to `tunnel_to` if that is given. The
    /// company proxy resolves the name, as it is often the only one that can.
    async fn dial_company(
        &self,
        proxy: &Intercept,
        tunnel_to: Option<&Target>,
    ) -> Result<Box<dyn Stream>, RequestError> {
        let failed = |cause: &dyn std::fmt::Display| {
            RequestError::Failed(format!("the company proxy: {cause}"))
        };
        let own = Origin::of(proxy.uri()).ok_or_else(|| failed(&"HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not the URL of an HTTP proxy; write it as http://host:port"))?;
        let mut stream: Box<dyn Stream> = Box::new(
            open(&self.lookups, &own.target, |_| true)
                .await
                .map_err(|error| failed(&error))?,
        );
        if own.tls {
            stream = Box::new(
                self.handshake(&own.target.host, stream, &[])
                    .await
                    .map_err(|error| failed(&error))?,
            );
        }
        let Some(target) = tunnel_to else {
            return Ok(stream);
        };
        let mut request =
            Request::connect(target.to_string()).header(header::HOST, target.to_string());
        if let Some(login) = proxy.basic_auth() {
            request = request.header(header::PROXY_AUTHORIZATION, login);
        }
        let request = request
            .body(Body::empty())
            .map_err(|error| failed(&error))?;
        let mut builder = hyper::client::conn::http1::Builder::new();
        let handshake = builder
            .title_case_headers(true)
            .handshake(TokioIo::new(stream));
        let (mut sender, connection) = handshake.await.map_err(|error| failed(&error))?;
        runtime::spawn(connection.with_upgrades());
        let response = sender
            .send_request(request)
            .await
            .map_err(|error| failed(&error))?;
        if !response.status().is_success() {
            return Err(failed(&format!(
                "it answered {}; check HTTPS_PROXY and NO_PROXY",
                response.status()
            )));
        }
        let tunnel = hyper::upgrade::on(response)
            .await
            .map_err(|error| failed(&error))?;
        Ok(Box::new(TokioIo::new(tunnel)))
    }
}

/// The addresses of a name. The permit lasts as long as the lookup, even if the caller gives up.
async fn look_up(lookups: &Arc<Semaphore>, host: &Host) -> io::Result<Vec<IpAddr>> {
    let permit = lookups.clone().acquire_owned().await;
    let name = host.unbracketed().to_owned();
    let lookup = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        let found = (name, 0).to_socket_addrs()?;
        Ok(found.map(|address| address.ip()).collect())
    });
    lookup.await?
}

/// Resolves once and connects to an address that it checked, so a second answer cannot differ.
async fn open(
    lookups: &Arc<Semaphore>,
    target: &Target,
    permits: impl Fn(IpAddr) -> bool,
) -> Result<TcpStream, RequestError> {
    with_timeout(async {
        let mut addresses: Vec<IpAddr> = match (target.host.address(), target.host.is_loopback()) {
            (Some(address), _) => vec![address],
            (None, true) => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
            (None, false) => look_up(lookups, &target.host)
                .await
                .map_err(|error| RequestError::from_error(&error))?,
        };
        addresses.retain(|address| permits(*address));
        if addresses.is_empty() {
            return Err(DenialReason::PrivateAddress.into());
        }
        let stagger = if target.host.is_loopback() {
            STAGGER / 50
        } else {
            STAGGER
        };
        let attempts = (0..).zip(addresses).map(|(place, address)| {
            Box::pin(async move {
                if place > 0 {
                    tokio::time::sleep(stagger * place).await;
                }
                let stream = TcpStream::connect((address, target.port)).await?;
                stream.set_nodelay(true).map(|()| stream)
            })
        });
        let first_to_connect = select_ok(attempts).await;
        let (stream, _) = first_to_connect.map_err(|error| RequestError::from_error(&error))?;
        Ok(stream)
    })
    .await
}

/// Explains a failed TLS handshake with a server.
fn tls_failure(error: io::Error) -> RequestError {
    let cause = error.get_ref().and_then(|inner| inner.downcast_ref());
    RequestError::Failed(match cause {
        Some(rustls::Error::InvalidCertificate(rustls::CertificateError::UnknownIssuer)) => {
            "its certificate has an unknown issuer; name your company's CA in `network.extra_ca`"
                .into()
        }
        _ => format!("TLS failed: {error}"),
    })
}

async fn with_timeout<T>(
    step: impl Future<Output = Result<T, RequestError>>,
) -> Result<T, RequestError> {
    tokio::time::timeout(CONNECT_TIMEOUT, step)
        .await
        .unwrap_or_else(|_| Err(RequestError::Failed("connecting timed out".into())))
}

fn company_proxies(host_env: &BTreeMap<String, String>) -> Matcher {
    let variable = |name: &str| {
        let mut spellings = [name.to_owned(), name.to_ascii_lowercase()].into_iter();
        spellings
            .find_map(|name| Some(host_env.get(&name)?.trim()).filter(|value| !value.is_empty()))
    };
    // The matcher ignores a URL that it cannot read, and traffic would then bypass the company
    // proxy. So such a URL is replaced with one that fails when it is dialled. Failing here would
    // be too early, since a task may need no network at all.
    let proxy = |name| match variable(name).or(variable("ALL_PROXY")) {
        Some(url) => Matcher::builder()
            .all(url)
            .build()
            .intercept(&http::Uri::from_static("http://any.test"))
            .map_or("socks5://unusable.invalid", |_| url),
        None => "",
    };
    let builder = Matcher::builder()
        .https(proxy("HTTPS_PROXY"))
        .http(proxy("HTTP_PROXY"));
    builder.no(variable("NO_PROXY").unwrap_or_default()).build()
}
