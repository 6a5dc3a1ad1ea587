//! Reaching other people: GitHub, Slack, mail and the address book. All of it runs on the host.

pub mod api;
pub mod contacts;
pub mod github;
pub mod inert;
pub mod mail;
pub mod slack;
pub mod vcard;

use ftl_core::domain::host::Host;

/// What matters about a failure is whether the other side may have acted all the same.
#[derive(Debug, thiserror::Error)]
pub enum OutreachError {
    /// Nothing was tried.
    #[error("{0}")]
    Setting(String),
    /// It certainly did not happen.
    #[error("{0}")]
    Refused(String),
    /// It may have happened.
    #[error("{0}")]
    Unknown(String),
}

pub type Result<T> = std::result::Result<T, OutreachError>;

/// Only such a host is spoken to without TLS.
fn is_loopback(url: &url::Url) -> bool {
    let host = url.host_str().unwrap_or_default().parse();
    host.is_ok_and(|host: Host| host.is_loopback())
}
