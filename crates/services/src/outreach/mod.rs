//! Clients that reach other people (GitHub, Slack and mail), and the address book. All of them run
//! on the host.

pub mod api;
pub mod contacts;
pub mod github;
pub mod inert;
pub mod mail;
pub mod slack;
pub mod vcard;

use ftl_core::domain::host::Host;

/// Why a request failed. The variants tell whether the service may have acted on it anyway, which
/// decides whether it is safe to send again.
#[derive(Debug, thiserror::Error)]
pub enum OutreachError {
    /// A setting is wrong, so no request was made.
    #[error("{0}")]
    Setting(String),
    /// The request certainly had no effect.
    #[error("{0}")]
    Refused(String),
    /// The request may have had its effect.
    #[error("{0}")]
    Unknown(String),
}

/// The result of a request to GitHub, Slack or a mail server.
pub type Result<T> = std::result::Result<T, OutreachError>;

/// Returns whether `url` is on this machine. Only such a host may be reached without TLS.
fn is_loopback(url: &url::Url) -> bool {
    let host = url.host_str().unwrap_or_default().parse();
    host.is_ok_and(|host: Host| host.is_loopback())
}
