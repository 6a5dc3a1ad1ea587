//! Pull requests, through GitHub's REST API.

use reqwest::{Method, RequestBuilder, StatusCode};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::json;

use super::api::{Access, Api, Reply};
use super::{OutreachError, Result};

const MAX_PAGES: u32 = 20;
/// What GitHub asks for when a secondary limit names no time.
const DEFAULT_WAIT_SECONDS: u64 = 60;

pub struct GitHub {
    api: Api,
    /// `owner/name`.
    repository: String,
}

#[derive(Deserialize)]
pub struct PullRequest {
    #[serde(deserialize_with = "link")]
    pub html_url: String,
    pub state: String,
    head: Head,
}

#[derive(Deserialize)]
struct Head {
    #[serde(rename = "ref")]
    branch: String,
    sha: String,
}

/// It is added to messages, so it must be one web address and nothing more.
fn link<'de, D: Deserializer<'de>>(input: D) -> std::result::Result<String, D::Error> {
    let url = url::Url::parse(&String::deserialize(input)?).ok();
    let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
    url.map(String::from)
        .ok_or_else(|| D::Error::custom("`html_url` is not a web address"))
}

pub struct Proposal {
    pub head: String,
    pub base: String,
    pub title: String,
    pub body: String,
}

/// The `owner/name` in a remote's URL. Without an endpoint of the user's own, it must be on
/// github.com, or on an SSH alias that may stand for it.
pub fn repository_at(url: &str, has_own_endpoint: bool) -> Option<String> {
    let url = gix::url::parse(url).ok()?;
    let host = url.host().map(str::to_lowercase);
    let is_public = host.is_some_and(|host| {
        let is_alias = !host.contains('.') || host.starts_with("github.com-");
        ["github.com", "www.github.com", "ssh.github.com"].contains(&host.as_str())
            || is_alias && url.scheme == gix::url::Scheme::Ssh
    });
    let path = url.path.to_string();
    let path = path.trim_end_matches('/');
    let mut parts = path.strip_suffix(".git").unwrap_or(path).rsplit('/');
    let name = parts.next()?;
    let owner = parts.next()?;
    let is_plain = |part: &str| {
        !part.trim_matches('.').is_empty()
            && part
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    ((is_public || has_own_endpoint) && is_plain(owner) && is_plain(name))
        .then(|| format!("{owner}/{name}"))
}

impl GitHub {
    pub fn new(access: Access, repository: &str) -> Result<Self> {
        Ok(Self {
            api: Api::new("GitHub", "https://api.github.com", access)?,
            repository: repository.into(),
        })
    }

    pub fn default_branch(&self) -> Result<String> {
        #[derive(Deserialize)]
        struct Repository {
            default_branch: String,
        }
        let reply = self.api.send(|| self.request(Method::GET, ""), limited)?;
        Ok(self.read::<Repository>(reply)?.default_branch)
    }

    /// The branch's open pull request, or a closed one of this very commit.
    pub fn existing(&self, branch: &str, commit: &str) -> Result<Option<PullRequest>> {
        let owner = self.repository.split('/').next().unwrap_or_default();
        let head = format!("{owner}:{branch}");
        let mut closed = None;
        for page in 1..=MAX_PAGES {
            let request = || {
                self.request(Method::GET, "/pulls")
                    .query(&[("head", head.as_str()), ("state", "all")])
                    .query(&[("per_page", 100), ("page", page)])
            };
            let reply = self.api.send(request, limited)?;
            // The link is not followed as it is, so the token goes nowhere else.
            let link = reply
                .headers
                .get("link")
                .and_then(|link| link.to_str().ok());
            let has_more = link.is_some_and(|link| link.contains("rel=\"next\""));
            for pull in self.read::<Vec<PullRequest>>(reply)? {
                match pull.head.branch == branch {
                    true if pull.state == "open" => return Ok(Some(pull)),
                    true if pull.head.sha == commit => closed = closed.or(Some(pull)),
                    _ => {}
                }
            }
            if !has_more {
                return Ok(closed);
            }
        }
        Err(OutreachError::Refused(format!(
            "GitHub lists more than {MAX_PAGES} pages of pull requests for {branch}"
        )))
    }

    /// If someone has just opened one for the branch, that is the result.
    pub fn open(&self, proposal: &Proposal, commit: &str) -> Result<PullRequest> {
        let body = json!({
            "head": proposal.head, "base": proposal.base,
            "title": proposal.title, "body": proposal.body,
        });
        let request = || self.request(Method::POST, "/pulls").json(&body);
        let reply = self.api.send(request, limited)?;
        if reply.status == StatusCode::UNPROCESSABLE_ENTITY
            && complaint(&reply).contains("already exists")
            && let Some(pull) = self.existing(&proposal.head, commit)?
        {
            return Ok(pull);
        }
        self.read(reply)
    }

    fn request(&self, method: Method, rest: &str) -> RequestBuilder {
        self.api
            .request(method, &format!("repos/{}{rest}", self.repository))
            .header("accept", "application/vnd.github+json")
            .header("x-github-api-version", "2022-11-28")
    }

    fn read<T: DeserializeOwned>(&self, reply: Reply) -> Result<T> {
        let status = reply.status.as_u16();
        let repository = &self.repository;
        let said = format!("GitHub answered {status}: {}", complaint(&reply));
        let advice = match status {
            200..=299 => {
                return serde_json::from_value(reply.body).map_err(|error| {
                    OutreachError::Unknown(format!("cannot read GitHub's answer: {error}"))
                });
            }
            500.. => return Err(OutreachError::Unknown(said)),
            300..=399 => format!("; {repository} has moved, so run `git remote set-url`"),
            401 => "; save a valid token with `ftl auth GITHUB_TOKEN`".into(),
            403 | 404 => {
                format!("; the token must be allowed to write pull requests of {repository}")
            }
            _ => String::new(),
        };
        Err(OutreachError::Refused(said + &advice))
    }
}

fn complaint(reply: &Reply) -> String {
    let summary = reply.body["message"]
        .as_str()
        .or(reply.status.canonical_reason());
    let errors = reply.body["errors"].as_array().into_iter().flatten();
    let details = errors.map(|error| {
        match (
            error["message"].as_str().or(error.as_str()),
            error["field"].as_str(),
        ) {
            (Some(message), _) => message.to_owned(),
            (None, field) => {
                let code = error["code"].as_str().unwrap_or("invalid");
                format!("`{}` is {code}", field.unwrap_or("a field"))
            }
        }
    });
    let parts: Vec<_> = summary
        .map(String::from)
        .into_iter()
        .chain(details)
        .collect();
    parts.join(": ")
}

/// A 403 is a rate limit only if its headers or its message say so.
fn limited(reply: &Reply) -> Option<u64> {
    let status = reply.status.as_u16();
    if !matches!(status, 403 | 429) {
        return None;
    }
    let now = jiff::Timestamp::now().as_second().unsigned_abs();
    let reset = reply
        .number("x-ratelimit-reset")
        .filter(|_| reply.number("x-ratelimit-remaining") == Some(0))
        .map(|reset| reset.saturating_sub(now).max(1));
    let is_secondary = status == 429 || complaint(reply).contains("rate limit");
    reply
        .number("retry-after")
        .or(reset)
        .or(is_secondary.then_some(DEFAULT_WAIT_SECONDS))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_repository_comes_from_any_form_of_url() {
        for url in [
            "https://github.com/acme/shop.git",
            "https://me:word@GitHub.com/acme/shop/",
            "git@github.com:acme/shop.git",
            "ssh://git@ssh.github.com:443/acme/shop",
            "work:acme/shop.git",
        ] {
            assert_eq!(
                repository_at(url, false).as_deref(),
                Some("acme/shop"),
                "{url}"
            );
        }
        for url in ["https://git.test/acme/shop.git", "/srv/acme/shop.git"] {
            assert_eq!(repository_at(url, false), None);
            assert_eq!(repository_at(url, true).as_deref(), Some("acme/shop"));
        }
        assert_eq!(repository_at("../shop.git", true), None);
    }

    #[test]
    fn a_403_is_a_rate_limit_only_if_it_says_so() {
        let wait = |message: &str| {
            limited(&Reply {
                status: StatusCode::FORBIDDEN,
                headers: Default::default(),
                body: json!({"message": message}),
            })
        };
        assert_eq!(wait("You have exceeded a secondary rate limit."), Some(60));
        assert_eq!(wait("Resource not accessible by integration"), None);
    }
}
