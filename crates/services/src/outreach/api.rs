//! What GitHub's and Slack's APIs share: a token, JSON, and rate limits.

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

/// How to reach a service.
pub struct Access {
    pub http: Http,
    /// In place of the public one.
    pub endpoint: Option<String>,
    pub token: Credential,
    /// Told of each wait for a rate limit.
    pub notify: fn(String),
}

pub(super) struct Api {
    name: &'static str,
    base: Url,
    client: Client,
    access: Access,
    runtime: &'static tokio::runtime::Runtime,
}

pub(super) struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// Null if it is not JSON.
    pub body: Value,
}

impl Reply {
    pub fn number(&self, header: &str) -> Option<u64> {
        self.headers.get(header)?.to_str().ok()?.trim().parse().ok()
    }
}

impl Api {
    pub fn new(name: &'static str, public: &str, access: Access) -> Result<Self> {
        let own = access.endpoint.as_deref().filter(|url| !url.is_empty());
        let base = endpoint(own.unwrap_or(public)).ok_or_else(|| {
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

    /// Only a rate limit is retried, since only then is it certain that nothing was done.
    /// `limited` says how many seconds a reply asks to wait.
    pub fn send(
        &self,
        request: impl Fn() -> RequestBuilder,
        limited: fn(&Reply) -> Option<u64>,
    ) -> Result<Reply> {
        let name = self.name;
        let mut retries = 0;
        loop {
            let reply = self.runtime.block_on(self.exchange(request()))?;
            let Some(seconds) = limited(&reply) else {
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
            match error.is_connect() || error.is_builder() {
                true => OutreachError::Refused(format!("cannot reach {name}: {cause}")),
                false => OutreachError::Unknown(format!("{name} did not answer: {cause}")),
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
