//! Finds and opens pull requests through GitHub's REST API.

use reqwest::{Method, RequestBuilder, StatusCode};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::json;

use super::api::{Access, Api, Reply};
use super::{OutreachError, Result};

const PUBLIC_API: &str = "https://api.github.com";
const MAX_PAGES: u32 = 20;
/// The wait that GitHub recommends when a secondary rate limit gives no time.
const DEFAULT_WAIT_SECONDS: u64 = 60;

/// A client for GitHub.
pub struct GitHub {
    api: Api,
}

/// What GitHub says about a repository.
#[derive(Deserialize)]
pub struct Repository {
    pub default_branch: String,
    pub fork: Option<bool>,
    parent: Option<Parent>,
    permissions: Option<Permissions>,
}

#[derive(Deserialize)]
struct Parent {
    full_name: String,
}

#[derive(Deserialize)]
struct Permissions {
    push: bool,
}

impl Repository {
    /// The repository that this one is a fork of, as `owner/name`.
    pub fn parent(&self) -> Option<&str> {
        let name = self.parent.as_ref()?.full_name.as_str();
        is_full_name(name).then_some(name)
    }

    /// Whether GitHub says that the user may not push to it.
    pub fn is_read_only(&self) -> bool {
        self.permissions.as_ref().is_some_and(|may| !may.push)
    }
}

/// A pull request that exists on GitHub.
#[derive(Deserialize)]
pub struct PullRequest {
    #[serde(deserialize_with = "web_address")]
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

/// Deserialises a pull request's URL. It is added to messages, so it must be a single web address.
fn web_address<'de, D: Deserializer<'de>>(input: D) -> std::result::Result<String, D::Error> {
    let url = url::Url::parse(&String::deserialize(input)?).ok();
    let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
    url.map(String::from)
        .ok_or_else(|| D::Error::custom("`html_url` is not a web address"))
}

/// The branches and text of a pull request that is yet to be opened.
pub struct NewPullRequest {
    pub head: Source,
    pub base: String,
    pub title: String,
    pub body: String,
    pub is_draft: bool,
}

/// A branch on its way from one repository to another. Each is named as `owner/name`, and they
/// are the same unless the branch is in a fork.
pub struct Source {
    pub branch: String,
    pub from: String,
    pub to: String,
}

impl Source {
    pub fn is_in_fork(&self) -> bool {
        !self.from.eq_ignore_ascii_case(&self.to)
    }

    fn with_owner(&self) -> String {
        let owner = self.from.split('/').next().unwrap_or_default();
        format!("{owner}:{}", self.branch)
    }
}

/// Writes the branch as GitHub names it in the repository that gets the pull request.
impl std::fmt::Display for Source {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.is_in_fork() {
            out.write_str(&self.with_owner())
        } else {
            out.write_str(&self.branch)
        }
    }
}

/// Whether `name` has the form `owner/name`, and so is safe in a request's path.
pub fn is_full_name(name: &str) -> bool {
    let is_plain = |part: &str| {
        !part.trim_matches('.').is_empty()
            && part
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    name.split_once('/')
        .is_some_and(|(owner, name)| is_plain(owner) && is_plain(name))
}

/// Returns the host that people log in to for the API at `endpoint`, or for the public API.
pub fn login_host(endpoint: Option<&str>) -> Option<String> {
    let endpoint = endpoint.filter(|url| !url.is_empty());
    let url = url::Url::parse(endpoint.unwrap_or(PUBLIC_API).trim()).ok()?;
    let host = url.host_str()?;
    // Only GitHub's own services have their API on a host apart.
    let site = host.strip_prefix("api.");
    let site = site.filter(|site| *site == "github.com" || site.ends_with(".ghe.com"));
    Some(site.unwrap_or(host).into())
}

/// Returns the `owner/name` in a remote's URL. Unless the user has set their own API endpoint, the
/// host must be github.com or an SSH alias that may stand for it.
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
    Some(format!("{owner}/{name}"))
        .filter(|name| (is_public || has_own_endpoint) && is_full_name(name))
}

impl GitHub {
    pub fn new(access: Access) -> Result<Self> {
        Ok(Self {
            api: Api::new("GitHub", PUBLIC_API, access)?,
        })
    }

    pub fn repository(&self, name: &str) -> Result<Repository> {
        let request = || self.request(Method::GET, name, "");
        read(self.api.send(request, rate_limit_wait)?, name)
    }

    pub fn has_branch(&self, repository: &str, branch: &str) -> Result<bool> {
        let branch = String::from_iter(url::form_urlencoded::byte_serialize(branch.as_bytes()));
        let request = || self.request(Method::GET, repository, &format!("/branches/{branch}"));
        let reply = self.api.send(request, rate_limit_wait)?;
        // A branch that was renamed answers with a redirect.
        if reply.status == StatusCode::NOT_FOUND || reply.status.is_redirection() {
            return Ok(false);
        }
        read::<serde_json::Value>(reply, repository).map(|_| true)
    }

    /// Finds the open pull request of a branch, or else a closed one whose head is `commit`.
    pub fn existing(&self, source: &Source, commit: &str) -> Result<Option<PullRequest>> {
        let branch = source.branch.as_str();
        let head = source.with_owner();
        let mut closed = None;
        for page in 1..=MAX_PAGES {
            let request = || {
                self.request(Method::GET, &source.to, "/pulls")
                    .query(&[("head", head.as_str()), ("state", "all")])
                    .query(&[("per_page", 100), ("page", page)])
            };
            let reply = self.api.send(request, rate_limit_wait)?;
            // The `link` header only tells whether there is another page. Its URL is never
            // followed, so the token cannot be sent elsewhere.
            let link = reply
                .headers
                .get("link")
                .and_then(|link| link.to_str().ok());
            let has_more = link.is_some_and(|link| link.contains("rel=\"next\""));
            for pull in read::<Vec<PullRequest>>(reply, &source.to)? {
                if pull.head.branch != branch {
                    continue;
                }
                if pull.state == "open" {
                    return Ok(Some(pull));
                }
                if pull.head.sha == commit {
                    closed = closed.or(Some(pull));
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

    /// Opens a pull request. If someone has just opened one for the same branch, returns that one.
    pub fn open(&self, proposal: &NewPullRequest, commit: &str) -> Result<PullRequest> {
        let source = &proposal.head;
        let mut body = json!({
            "head": source.to_string(), "base": proposal.base,
            "title": proposal.title, "body": proposal.body, "draft": proposal.is_draft,
        });
        // The owner does not identify a fork that belongs to the same organisation.
        let [from, to] = [&source.from, &source.to].map(|name| name.to_lowercase());
        if source.is_in_fork() && from.split('/').next() == to.split('/').next() {
            body["head_repo"] = source.from.as_str().into();
        }
        let request = || self.request(Method::POST, &source.to, "/pulls").json(&body);
        let reply = self.api.send(request, rate_limit_wait)?;
        if reply.status == StatusCode::UNPROCESSABLE_ENTITY
            && error_message(&reply).contains("already exists")
            && let Some(pull) = self.existing(source, commit)?
        {
            return Ok(pull);
        }
        read(reply, &source.to)
    }

    fn request(&self, method: Method, repository: &str, rest: &str) -> RequestBuilder {
        self.api
            .request(method, &format!("repos/{repository}{rest}"))
            .header("accept", "application/vnd.github+json")
            .header("x-github-api-version", "2022-11-28")
    }
}

/// Parses a successful reply, or turns a failed one into an error with a hint.
fn read<T: DeserializeOwned>(reply: Reply, repository: &str) -> Result<T> {
    let status = reply.status.as_u16();
    let problem = format!("GitHub answered {status}: {}", error_message(&reply));
    let hint = match status {
        200..=299 => {
            return serde_json::from_value(reply.body).map_err(|error| {
                OutreachError::Unknown(format!("cannot read GitHub's answer: {error}"))
            });
        }
        500.. => return Err(OutreachError::Unknown(problem)),
        300..=399 => format!("; {repository} has moved, so run `git remote set-url`"),
        401 => "; save a valid token with `ftl auth GITHUB_TOKEN`".into(),
        422 if problem.contains("not all refs are readable") => {
            format!("; the token must also be allowed to read the contents of {repository}")
        }
        403 | 404 => {
            format!("; the token must be allowed to write pull requests of {repository}")
        }
        _ => String::new(),
    };
    Err(OutreachError::Refused(problem + &hint))
}

/// Joins the message and the details of an error reply.
fn error_message(reply: &Reply) -> String {
    let summary = reply.body["message"]
        .as_str()
        .or(reply.status.canonical_reason());
    let errors = reply.body["errors"].as_array().into_iter().flatten();
    let details = errors.map(|error| {
        if let Some(message) = error["message"].as_str().or(error.as_str()) {
            return message.to_owned();
        }
        let field = error["field"].as_str().unwrap_or("a field");
        let code = error["code"].as_str().unwrap_or("invalid");
        format!("`{field}` is {code}")
    });
    let parts: Vec<_> = summary
        .map(String::from)
        .into_iter()
        .chain(details)
        .collect();
    parts.join(": ")
}

/// Returns the seconds to wait if `reply` is a rate limit. A 403 counts only if its headers or its
/// message say so.
fn rate_limit_wait(reply: &Reply) -> Option<u64> {
    let status = reply.status.as_u16();
    if !matches!(status, 403 | 429) {
        return None;
    }
    let now = jiff::Timestamp::now().as_second().unsigned_abs();
    let reset = reply
        .header_number("x-ratelimit-reset")
        .filter(|_| reply.header_number("x-ratelimit-remaining") == Some(0))
        .map(|reset| reset.saturating_sub(now).max(1));
    let is_secondary = status == 429 || error_message(reply).contains("rate limit");
    reply
        .header_number("retry-after")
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
    fn the_login_is_that_of_the_endpoints_own_host() {
        for (endpoint, host) in [
            (None, "github.com"),
            (Some("https://api.github.com/"), "github.com"),
            (Some("https://api.acme.ghe.com"), "acme.ghe.com"),
            (Some("https://api.git.test/api/v3"), "api.git.test"),
        ] {
            assert_eq!(login_host(endpoint).as_deref(), Some(host));
        }
    }

    #[test]
    fn a_403_is_a_rate_limit_only_if_it_says_so() {
        let wait = |message: &str| {
            rate_limit_wait(&Reply {
                status: StatusCode::FORBIDDEN,
                headers: Default::default(),
                body: json!({"message": message}),
            })
        };
        assert_eq!(wait("You have exceeded a secondary rate limit."), Some(60));
        assert_eq!(wait("Resource not accessible by integration"), None);
    }
}
