//! Host names and addresses. Each is normalised to one spelling, so that comparing them is safe.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const MAX_NAME_LENGTH: usize = 253;

/// Why a text is not a valid host or port.
#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum HostError {
    #[error("`{0}` is not a host: write a name such as `api.example.com`, with no scheme or path")]
    Name(String),
    #[error("`{0}` is not a port: write a number from 1 to 65535")]
    Port(String),
}

/// A lower-cased DNS name or an IP address. IPv6 is displayed in brackets, as in a URL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Host(url::Host);

impl Host {
    /// Returns the DNS name, or None for an IP address.
    pub fn name(&self) -> Option<&str> {
        match &self.0 {
            url::Host::Domain(name) => Some(name),
            url::Host::Ipv4(_) | url::Host::Ipv6(_) => None,
        }
    }

    /// Returns the IP address, or None for a DNS name.
    pub fn address(&self) -> Option<IpAddr> {
        match self.0 {
            url::Host::Domain(_) => None,
            url::Host::Ipv4(address) => Some(address.into()),
            url::Host::Ipv6(address) => Some(address.into()),
        }
    }

    /// Returns the host with no brackets around an IPv6 address, as resolvers and certificates take
    /// it.
    pub fn unbracketed(&self) -> String {
        self.address()
            .map_or_else(|| self.to_string(), |address| address.to_string())
    }

    pub fn is_loopback(&self) -> bool {
        self.name() == Some("localhost") || self.address().is_some_and(|ip| ip.is_loopback())
    }

    /// Reads `host` or `host:port`.
    pub fn with_port(text: &str) -> Result<(Self, Option<u16>), HostError> {
        match text.rsplit_once(':') {
            Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
                let host = host.parse().map_err(|_| HostError::Name(text.into()))?;
                match port.parse() {
                    Ok(port @ 1..) => Ok((host, Some(port))),
                    _ if port.contains('/') => Err(HostError::Name(text.into())),
                    _ => Err(HostError::Port(port.into())),
                }
            }
            _ => Ok((text.parse()?, None)),
        }
    }
}

impl FromStr for Host {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        if let Ok(address) = text.parse::<Ipv6Addr>() {
            return Ok(Self(url::Host::Ipv6(address)));
        }
        // The URL parser also sees that `0x7f.1` and `2130706433` are addresses, as resolvers do.
        match url::Host::parse(text.strip_suffix('.').unwrap_or(text)) {
            Ok(url::Host::Domain(name)) if !is_dns_name(&name) => Err(HostError::Name(text.into())),
            Ok(host) => Ok(Self(host)),
            Err(_) => Err(HostError::Name(text.into())),
        }
    }
}

fn is_dns_name(name: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    name.len() <= MAX_NAME_LENGTH && name.split('.').all(is_label)
}

impl fmt::Display for Host {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

/// A pattern in a network rule: `host[:port]`, or `*.host[:port]` for the names below `host`.
/// Without a port, it matches 443 and 80.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HostPattern {
    host: Host,
    is_wildcard: bool,
    port: Option<u16>,
}

impl HostPattern {
    pub fn exact(host: Host, port: u16) -> Self {
        Self {
            host,
            is_wildcard: false,
            port: Some(port),
        }
    }

    pub fn matches(&self, host: &Host, port: u16) -> bool {
        let matches_port = match self.port {
            Some(own) => own == port,
            None => matches!(port, 80 | 443),
        };
        self.matches_host(host) && matches_port
    }

    pub fn matches_host(&self, host: &Host) -> bool {
        if !self.is_wildcard {
            return self.host == *host;
        }
        let (Some(parent), Some(name)) = (self.host.name(), host.name()) else {
            return false;
        };
        name.strip_suffix(parent)
            .is_some_and(|start| start.ends_with('.'))
    }
}

impl FromStr for HostPattern {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        let text = text.trim();
        let parent = text.strip_prefix("*.");
        let (host, port) = Host::with_port(parent.unwrap_or(text))?;
        let is_wildcard = parent.is_some();
        if is_wildcard && host.name().is_none() {
            return Err(HostError::Name(text.into()));
        }
        Ok(Self {
            host,
            is_wildcard,
            port,
        })
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let wildcard = if self.is_wildcard { "*." } else { "" };
        write!(out, "{wildcard}{}", self.host)?;
        self.port.map_or(Ok(()), |port| write!(out, ":{port}"))
    }
}

/// Implements the conversions that `#[serde(try_from = "String", into = "String")]` needs.
macro_rules! stored_as_text {
    ($type:ty) => {
        impl TryFrom<String> for $type {
            type Error = <$type as std::str::FromStr>::Err;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                text.parse()
            }
        }

        impl From<$type> for String {
            fn from(value: $type) -> Self {
                value.to_string()
            }
        }
    };
}
pub(crate) use stored_as_text;

stored_as_text!(Host);
stored_as_text!(HostPattern);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_host_becomes_one() {
        for (typed, canonical) in [
            ("API.Example.TEST.", "api.example.test"),
            ("bücher.test", "xn--bcher-kva.test"),
            ("0x7f.1", "127.0.0.1"),
            ("2130706433", "127.0.0.1"),
            ("::1", "[::1]"),
            ("[0:0::1]", "[::1]"),
        ] {
            assert_eq!(typed.parse::<Host>().unwrap().to_string(), canonical);
        }
        for bad in ["", "a b", "a..b", "a/b", "u@a", "a:1", "*", "a\x1b", "a$b"] {
            assert!(bad.parse::<Host>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn a_pattern_matches_whole_labels_and_its_own_ports() {
        let matches = |pattern: &str, host: &str, port| {
            pattern
                .parse::<HostPattern>()
                .unwrap()
                .matches(&host.parse().unwrap(), port)
        };
        assert!(matches("*.a.test", "x.y.a.test", 80));
        assert!(!matches("*.a.test", "a.test", 443));
        assert!(!matches("*.a.test", "xa.test", 443));
        assert!(!matches("a.test", "a.test", 22));
        assert!(!matches("a.test:8443", "a.test", 443));
        assert!(matches("[::1]:81", "::1", 81));
        for bad in ["https://a.test", "a.test:0", "a.test:", "*.10.0.0.1", "a.*"] {
            assert!(bad.parse::<HostPattern>().is_err(), "{bad}");
        }
    }
}
