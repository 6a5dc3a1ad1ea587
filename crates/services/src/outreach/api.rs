//! The HTTP code that the GitHub and Slack clients share: a bearer token, JSON replies and waiting
//! for rate limits.

use std::time::Duration;

use reqwest::header::HeaderMap;
use reqwest::{Client, Method, RequestBuilder, StatusCode};
use serde_json::Value;
use url::Url;

use ftl_core::trusted::secrets::Credential;

use super::{OutreachError, Result, is_loopback};
use crate::http::{Http, causes};

const MAX_WAIT_SECONDS: u64 = 60;
const MAX_RETRIES: usize = 3;
const MAX_REPLY_BYTES: usize = 16 << 20;

/// What a client needs in order to reach its service.
pub struct Access {
    pub http: Http,
    /// The user's own URL for the API, in place of the public one.
    pub endpoint: Option<String>,
    pub token: Credential,
    /// Called with a message for the user before each wait for a rate limit.
    pub notify: fn(String),
}

/// A client for one JSON API.
pub(super) struct Api {
    name: &'static str,
    base: Url,
    client: Client,
    access: Access,
    runtime: &'static tokio::runtime::Runtime,
}

/// An HTTP response, read in full.
pub(super) struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// The parsed body, or null if it is not JSON.
    pub body: Value,
}

impl Reply {
    pub fn header_number(&self, header: &str) -> Option<u64> {
        self.headers.get(header)?.to_str().ok()?.trim().parse().ok()
    }
}

impl Api {
    pub fn new(name: &'static str, public_url: &str, access: Access) -> Result<Self> {
        let custom_url = access.endpoint.as_deref().filter(|url| !url.is_empty());
        let base = endpoint(custom_url.unwrap_or(public_url)).ok_or_else(|| {
            OutreachError::Setting(format!(
                "{}_API_URL must be an https:// address, or an http:// one on loopback",
                name.to_uppercase()
            ))
        })?;
        let unusable = |error: &dyn ToString| OutreachError::Setting(error.to_string());
        Ok(Self {
            runtime: ftl_core::runtime::shared().map_err(|error| unusable(&error))?,
            client: access
                .http
                .client(&base)
                .map_err(|error| unusable(&error))?,
            name,
            base,
            access,
        })
    }

    #[expect(
        clippy::disallowed_methods,
        reason = "the token goes to its own service"
    )]
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let url = format!("{}/{path}", self.base.as_str().trim_end_matches('/'));
        self.client
            .request(method, url)
            .bearer_auth(self.access.token.expose())
    }

    /// Sends a request. `rate_limit_wait` returns the seconds to wait if a reply is a rate limit.
    /// No other failure is retried, because only a rate limit proves that nothing was done.
    pub fn send(
        &self,
        request: impl Fn() -> RequestBuilder,
        rate_limit_wait: fn(&Reply) -> Option<u64>,
    ) -> Result<Reply> {
        let name = self.name;
        let mut retries = 0;
        loop {
            let reply = self.runtime.block_on(self.exchange(request()))?;
            let Some(seconds) = rate_limit_wait(&reply) else {
                return Ok(reply);
            };
            if seconds > MAX_WAIT_SECONDS || retries == MAX_RETRIES {
                return Err(OutreachError::Refused(format!(
                    "{name}'s rate limit is used up; try again in {seconds} s"
                )));
            }
            (self.access.notify)(format!("Waiting {seconds} s for {name}'s rate limit."));
            std::thread::sleep(Duration::from_secs(seconds));
            retries += 1;
        }
    }

    async fn exchange(&self, request: RequestBuilder) -> Result<Reply> {
        let name = self.name;
        let failed = |error: reqwest::Error| {
            let cause = causes(&error);
            if error.is_connect() || error.is_builder() {
                OutreachError::Refused(format!("cannot reach {name}: {cause}"))
            } else {
                OutreachError::Unknown(format!("{name} did not answer: {cause}"))
            }
        };
        let mut response = request.send().await.map_err(failed)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_REPLY_BYTES {
                let problem = format!("{name}'s answer is over the limit of 16 MiB");
                return Err(OutreachError::Unknown(problem));
            }
        }
        Ok(Reply {
            status: response.status(),
            headers: response.headers().clone(),
            body: serde_json::from_slice(&body).unwrap_or_default(),
        })
    }
}

/// Parses an API's URL. Returns None if a token would reach another machine unencrypted.
fn endpoint(text: &str) -> Option<Url> {
    let is_safe = |url: &Url| url.scheme() == "https" || url.scheme() == "http" && is_loopback(url);
    Url::parse(text.trim()).ok().filter(is_safe)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_travels_in_the_clear_only_on_loopback() {
        for good in [
            "https://git.test/api/v3/",
            "http://[::1]:1",
            " http://localhost ",
        ] {
            assert!(endpoint(good).is_some(), "{good}");
        }
        for bad in ["http://git.test", "http://localhost.git.test", "git.test"] {
            assert!(endpoint(bad).is_none(), "{bad}");
        }
    }
}
