//! Checks requests to the model's host.
//!
//! That host is open to every agent, so it must not become a way to anywhere else: not to a
//! stranger's account, and not to the web through the provider's own tools.

use std::fmt;

use bstr::ByteSlice;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, header};
use percent_encoding::percent_decode_str;
use serde::Deserializer;
use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::rule::has_parent_segment;
use super::scrub::Replacement;
use super::swap::{Swap, is_authentication};
use super::{DenialReason, ModelRoute, Origin, ProxyError};
use crate::domain::host::{Host, HostPattern};
use crate::domain::provider::OPENAI;
use crate::trusted::known::KnownSecrets;
use crate::trusted::secrets::Credential;
use crate::trusted::secrets::headers::header_lines;

/// What a reply shows in place of a secret from one of the user's headers.
const HIDDEN_HEADER: &str = "ftl_hidden_header";
/// The headers that say where a request goes and where it ends.
const FRAMING_HEADERS: [&str; 5] = [
    "host",
    "connection",
    "content-length",
    "transfer-encoding",
    "upgrade",
];

const CREDENTIAL_PARAMETERS: [&str; 10] = [
    "key",
    "api_key",
    "api-key",
    "apikey",
    "x-api-key",
    "access_token",
    // A presigned AWS request carries its login in the query.
    "x-amz-credential",
    "x-amz-signature",
    "x-amz-security-token",
    "awsaccesskeyid",
];

/// The parts of Anthropic's and OpenAI's APIs that start an agent or a container with a network of
/// its own, or that name a URL to call back.
const NETWORKED_APIS: [&str; 11] = [
    "agents",
    "containers",
    "deployment_runs",
    "deployments",
    "environments",
    "live",
    "realtime",
    "sessions",
    "tunnels",
    "vaults",
    "webhook_endpoints",
];

/// Checks the requests that the agent's key may go with, and routes them to a gateway if there is
/// one.
pub(super) struct ModelGuard {
    pub host: Host,
    other_hosts: Vec<HostPattern>,
    /// The gateway's server and its path prefix.
    gateway: Option<(Origin, String)>,
    headers: HeaderMap,
    may_fetch: bool,
}

impl ModelGuard {
    pub fn new(route: &ModelRoute, may_fetch: bool) -> Result<Self, ProxyError> {
        let url = route
            .gateway
            .as_deref()
            .map(str::trim)
            .filter(|url| !url.is_empty());
        Ok(Self {
            host: route.host.clone(),
            other_hosts: route.other_hosts.clone(),
            gateway: url.map(parse_gateway).transpose()?,
            headers: route
                .headers
                .as_ref()
                .map(parse_headers)
                .transpose()?
                .unwrap_or_default(),
            may_fetch,
        })
    }

    /// Whether the agent's key may go to this host, so that its requests need `check_head`.
    pub fn guards(&self, host: &Host) -> bool {
        self.host == *host || self.other_hosts.iter().any(|own| own.matches_host(host))
    }

    pub fn gateway(&self) -> Option<&Origin> {
        self.gateway.as_ref().map(|(origin, _)| origin)
    }

    /// Returns the gateway's server and path for a request, or None if it goes to `origin` itself.
    pub fn gateway_route(&self, origin: &Origin, path: &str) -> Option<(&Origin, String)> {
        let (gateway, prefix) = self.gateway.as_ref()?;
        // OpenAI's base URL includes the version, and Anthropic's does not.
        let is_openai = self.host.name() == Some(OPENAI.host);
        let path = match path.strip_prefix("/v1") {
            Some(rest) if is_openai && rest.starts_with('/') => rest,
            _ => path,
        };
        (origin.tls && origin.target.port == 443).then(|| (gateway, format!("{prefix}{path}")))
    }

    /// Adds the user's headers to a request for the model. Returns the secrets among their values,
    /// so that the reply can be scrubbed of them.
    pub fn add_headers(
        &self,
        origin: &Origin,
        headers: &mut HeaderMap,
        known: &KnownSecrets,
    ) -> Vec<Replacement> {
        let mut secrets = Vec::new();
        if !origin.tls || origin.target.port != 443 {
            return secrets;
        }
        for (name, value) in &self.headers {
            // The agent's own list of betas must stay, since its body relies on them.
            if name == "anthropic-beta" {
                headers.append(name, value.clone());
            } else {
                headers.insert(name, value.clone());
            }
            let value = value.as_bytes();
            for seen in known.find(value) {
                secrets.push((value[seen.span].to_vec(), HIDDEN_HEADER.into()));
            }
        }
        secrets
    }

    pub fn checks_bodies(&self) -> bool {
        !self.may_fetch
    }

    /// Denies a request that carries any key but the agent's shadow, or that calls an API with
    /// network access. It must run before swapping.
    ///
    /// With an attacker's own key, a request would store the user's code where the attacker can
    /// read it.
    pub fn check_head(&self, head: &mut Parts, swap: &Swap) -> Result<(), DenialReason> {
        // A cookie can be a login too, but CDNs set harmless ones, so it is dropped and not refused.
        head.headers.remove(header::COOKIE);
        let is_ours = |token: &[u8]| token.is_empty() || swap.is_agents_shadow(token);
        let foreign_header = head.headers.iter().any(|(name, value)| {
            let value = value.as_bytes();
            let token = match value.split_at_checked("bearer".len()) {
                Some((scheme, token)) if scheme.eq_ignore_ascii_case(b"bearer") => token,
                _ => value,
            };
            // Some gateways read `x_api_key` as `x-api-key`.
            let plain_name = name.as_str().replace('_', "-").parse();
            (plain_name.is_ok_and(|name| is_authentication(&name)) && !is_ours(token.trim_ascii()))
                || (name == header::SEC_WEBSOCKET_PROTOCOL && value.contains_str("api-key"))
        });
        let mut parameters =
            url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        let foreign_parameter = parameters.any(|(name, value)| {
            CREDENTIAL_PARAMETERS.contains(&name.to_ascii_lowercase().as_str())
                && !is_ours(value.as_bytes())
        });
        if foreign_header || foreign_parameter {
            Err(DenialReason::ForeignCredential)
        } else if has_parent_segment(head.uri.path()) {
            Err(DenialReason::Malformed)
        } else if self.checks_bodies() && head.headers.contains_key(header::UPGRADE) {
            Err(DenialReason::ModelWebsocket)
        } else if self.checks_bodies() && is_networked_api(head.uri.path()) {
            Err(DenialReason::ProviderFetch)
        } else {
            Ok(())
        }
    }

    /// Denies a body that could make the provider fetch a URL. Every body is checked, since its
    /// declared content type is only the sender's claim.
    pub fn check_body(&self, body: &[u8]) -> Result<(), DenialReason> {
        if reaches_the_web(body) {
            Err(DenialReason::ProviderFetch)
        } else {
            Ok(())
        }
    }
}

pub(super) fn is_networked_api(path: &str) -> bool {
    let path = percent_decode_str(path)
        .decode_utf8_lossy()
        .to_ascii_lowercase();
    let mut names = path
        .split(['/', '\\', ';'])
        .filter(|name| !matches!(*name, "" | "." | "v1"));
    names
        .next()
        .is_some_and(|name| NETWORKED_APIS.contains(&name))
}

fn parse_headers(list: &Credential) -> Result<HeaderMap, ProxyError> {
    #[expect(
        clippy::disallowed_methods,
        reason = "the values go only to the model's host or its gateway"
    )]
    let lines = header_lines(list.expose());
    let mut headers = HeaderMap::new();
    for (number, line) in (1..).zip(lines) {
        let error = |problem| ProxyError::Header {
            variable: list.name().into(),
            number,
            problem,
        };
        let (name, value) = line.ok_or_else(|| error("has no colon"))?;
        let name: HeaderName = name.parse().map_err(|_| error("has no valid name"))?;
        let mut value =
            HeaderValue::from_str(value).map_err(|_| error("has a control character"))?;
        if FRAMING_HEADERS.contains(&name.as_str()) {
            return Err(error("is one that only the proxy may set"));
        }
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    Ok(headers)
}

fn parse_gateway(url: &str) -> Result<(Origin, String), ProxyError> {
    let uri: http::Uri = url
        .parse()
        .map_err(|_| ProxyError::Gateway("is not a URL"))?;
    if uri.query().is_some()
        || uri
            .authority()
            .is_some_and(|own| own.as_str().contains('@'))
    {
        return Err(ProxyError::Gateway("has a login or a query"));
    }
    let origin = Origin::of(&uri).ok_or(ProxyError::Gateway("is not an HTTP URL"))?;
    if !origin.tls && !origin.target.host.is_loopback() {
        return Err(ProxyError::Gateway(
            "would send the key to another machine without TLS",
        ));
    }
    Ok((origin, uri.path().trim_end_matches('/').to_owned()))
}

pub(super) fn reaches_the_web(body: &[u8]) -> bool {
    let mut json = serde_json::Deserializer::from_slice(body);
    let verdict = FetchScan { key: "" }.deserialize(&mut json);
    verdict
        .and_then(|found| json.end().map(|()| found))
        .unwrap_or_else(|_| {
            // A laxer parser may still find JSON here: in UTF-16, after a NaN, or in an uploaded batch.
            let text = body.replace("\0", "").to_ascii_lowercase();
            text.contains(&b'{')
                && ["web_fetch", "mcp", "url", "uri", "allowlist", "\\u"]
                    .iter()
                    .any(|word| text.contains_str(word))
        })
}

/// Searches the JSON value of `key` for anything that makes the provider fetch a URL. It does not
/// build the value, so a repeated key cannot hide an earlier one.
#[derive(Clone, Copy)]
struct FetchScan<'a> {
    key: &'a str,
}

impl<'de> DeserializeSeed<'de> for FetchScan<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for FetchScan<'_> {
    type Value = bool;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("JSON")
    }

    fn visit_str<E>(self, text: &str) -> Result<bool, E> {
        Ok(match self.key {
            "type" => {
                // `allowlist` gives OpenAI's shell and code tools a network.
                text.starts_with("web_fetch")
                    || matches!(text, "mcp" | "mcp_toolset" | "url" | "allowlist")
            }
            "image_url" | "file_url" | "server_url" | "file_uri" | "fileuri" => {
                !text.starts_with("data:")
            }
            _ => false,
        })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<bool, A::Error> {
        let mut found = false;
        while let Some(inner) = items.next_element_seed(FetchScan { key: "" })? {
            found |= inner || self.key == "mcp_servers";
        }
        Ok(found)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<bool, A::Error> {
        // These objects describe or call the agent's own tools, and the provider only passes them on.
        if matches!(self.key, "input" | "input_schema" | "parameters" | "schema") {
            return IgnoredAny.visit_map(entries).map(|_| false);
        }
        // Bedrock reads an `s3Location` with the caller's rights, which may be an administrator's.
        let mut found = matches!(self.key, "url_context" | "urlcontext" | "s3location");
        while let Some(key) = entries.next_key::<String>()? {
            let key = key.to_ascii_lowercase();
            let key = if (self.key, key.as_str()) == ("image_url", "url") {
                self.key
            } else {
                &key
            };
            found |= entries.next_value_seed(FetchScan { key })?;
        }
        Ok(found)
    }

    fn visit_bool<E>(self, _: bool) -> Result<bool, E> {
        Ok(false)
    }

    fn visit_i64<E>(self, _: i64) -> Result<bool, E> {
        Ok(false)
    }

    fn visit_u64<E>(self, _: u64) -> Result<bool, E> {
        Ok(false)
    }

    fn visit_f64<E>(self, _: f64) -> Result<bool, E> {
        Ok(false)
    }

    fn visit_unit<E>(self) -> Result<bool, E> {
        Ok(false)
    }
}
