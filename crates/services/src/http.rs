//! The HTTP client for the requests that FTL itself makes from the host.
//!
//! reqwest reads `HTTPS_PROXY`, `NO_PROXY` and `SSL_CERT_FILE`. The client never retries a request
//! or follows a redirect, so a key goes only where the caller sent it.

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
/// The default time limit for a request and its reply together.
const TIMEOUT: Duration = Duration::from_secs(60);

/// Why a client could not be built. No message quotes the URL, which may hold a password.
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

/// Builds HTTP clients that follow the user's network settings.
#[derive(Clone, Default)]
pub struct Http {
    /// The `network.connect_to` setting, which maps one `host:port` to another.
    connect_to: BTreeMap<String, String>,
    /// The certificates of `network.extra_ca`, in PEM form.
    extra_ca: String,
}

impl Http {
    /// Only copies the settings. TLS is not set up until `client` is called.
    pub fn new(network: &NetworkSettings, extra_ca: &[u8]) -> Self {
        let pairs = network.connect_to.iter();
        Self {
            connect_to: pairs
                .map(|(from, to)| (from.to_string(), to.to_string()))
                .collect(),
            extra_ca: text::decode(extra_ca).into_owned(),
        }
    }

    /// Builds a client for the host and port of `url`. Do not use it for any other host.
    pub fn client(&self, url: &Url) -> Result<Client, HttpError> {
        self.client_with_limit(url, TIMEOUT)
    }

    /// Like `client`, with `limit` as the time limit for each request.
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
            // The override works through DNS. reqwest skips DNS for an IP address, and prefers a
            // port in the URL to the port that the resolver returns.
            let keeps_port = url.port().is_none() || to.ends_with(&format!(":{port}"));
            if host.address().is_some() || !keeps_port {
                let to = to.clone();
                return Err(HttpError::OtherPort { from, to });
            }
            builder = builder
                .dns_resolver(FixedResolver(to.as_str().into()))
                .no_proxy();
        } else if host.is_loopback() {
            builder = builder.no_proxy();
        }
        Ok(builder.build()?)
    }
}

/// Resolves every name to one `host:port`.
struct FixedResolver(Arc<str>);

impl Resolve for FixedResolver {
    fn resolve(&self, _: Name) -> Resolving {
        let address = self.0.to_string();
        Box::pin(async move { Ok(Box::new(tokio::net::lookup_host(address).await?) as Addrs) })
    }
}

/// Describes why a request failed. Leaves out the URL, which may hold a password.
pub fn causes(error: &reqwest::Error) -> String {
    if error.is_timeout() {
        return "it timed out".into();
    }
    let chain = std::iter::successors(std::error::Error::source(error), |cause| cause.source());
    match chain.last() {
        Some(cause) => cause.to_string(),
        None => "the request failed".into(),
    }
}
