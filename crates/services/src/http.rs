//! The client for requests that FTL itself makes, from the host.
//!
//! reqwest reads `HTTPS_PROXY`, `NO_PROXY` and `SSL_CERT_FILE`. A request is sent once, and a
//! redirect is handed back unfollowed, so a key goes only where its caller sent it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Certificate, Client, redirect, retry};
use url::Url;

use ftl_core::domain::host::Host;
use ftl_core::domain::text;
use ftl_core::trusted::proxy::{NetworkSettings, certificates};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// For a whole exchange. A request may set its own.
const TIMEOUT: Duration = Duration::from_secs(60);

// No error quotes a URL, which may hold a password.
#[derive(Debug, thiserror::Error)]
pub enum HttpError {
    #[error("the address is not an http:// or https:// URL")]
    NotHttp,
    #[error(
        "`network.connect_to` cannot move {from} to another port for FTL's own requests; put {to} in the service's URL"
    )]
    OtherPort { from: String, to: String },
    #[error("cannot set up TLS ({}); check SSL_CERT_FILE and `network.extra_ca`", causes(.0))]
    Setup(#[from] reqwest::Error),
}

#[derive(Clone, Default)]
pub struct Http {
    /// Both sides are `host:port`.
    connect_to: BTreeMap<String, String>,
    extra_ca: String,
}

impl Http {
    /// Costs nothing until a client is asked for.
    pub fn new(network: &NetworkSettings, extra_ca: &[u8]) -> Self {
        let pairs = network.connect_to.iter();
        Self {
            connect_to: pairs
                .map(|(from, to)| (from.to_string(), to.to_string()))
                .collect(),
            extra_ca: text::decode(extra_ca).into_owned(),
        }
    }

    /// A client for the host and port of `url`, and for no other.
    pub fn client(&self, url: &Url) -> Result<Client, HttpError> {
        self.client_with_limit(url, TIMEOUT)
    }

    pub fn client_with_limit(&self, url: &Url, limit: Duration) -> Result<Client, HttpError> {
        let host = url.host_str().and_then(|host| host.parse::<Host>().ok());
        let (Some(host), Some(port), "http" | "https") =
            (host, url.port_or_known_default(), url.scheme())
        else {
            return Err(HttpError::NotHttp);
        };
        let extra = certificates(&self.extra_ca);
        let extra = extra.iter().map(|der| Certificate::from_der(der));
        let mut builder = Client::builder()
            .user_agent(concat!("ftl/", env!("CARGO_PKG_VERSION")))
            .tls_certs_merge(extra.collect::<Result<Vec<_>, _>>()?)
            .redirect(redirect::Policy::none())
            .retry(retry::never())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(limit);
        let from = format!("{host}:{port}");
        if let Some(to) = self.connect_to.get(&from) {
            // reqwest resolves no literal address, and prefers a URL's own port to the resolver's.
            let keeps_port = url.port().is_none() || to.ends_with(&format!(":{port}"));
            if host.address().is_some() || !keeps_port {
                let to = to.clone();
                return Err(HttpError::OtherPort { from, to });
            }
            builder = builder.dns_resolver(Always(to.as_str().into())).no_proxy();
        } else if host.is_loopback() {
            builder = builder.no_proxy();
        }
        Ok(builder.build()?)
    }
}

/// Resolves every name to one `host:port`.
struct Always(Arc<str>);

impl Resolve for Always {
    fn resolve(&self, _: Name) -> Resolving {
        let place = self.0.to_string();
        Box::pin(async move { Ok(Box::new(tokio::net::lookup_host(place).await?) as Addrs) })
    }
}

/// Why a request failed, without its URL.
pub fn causes(error: &reqwest::Error) -> String {
    let chain = std::iter::successors(std::error::Error::source(error), |cause| cause.source());
    match chain.last() {
        _ if error.is_timeout() => "it timed out".into(),
        Some(cause) => cause.to_string(),
        None => "the request failed".into(),
    }
}
