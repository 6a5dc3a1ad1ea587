//! Posts messages and lists members through Slack's Web API.

use reqwest::{Method, RequestBuilder, StatusCode};
use serde_json::{Value, json};

use super::api::{Access, Api, Reply};
use super::contacts::{Contact, is_mail_address};
use super::{OutreachError, Result, inert};

const PAGE_SIZE: &str = "200";
const MAX_PAGES: usize = 1000;
const DEFAULT_WAIT_SECONDS: u64 = 30;
/// The errors after which Slack may still have carried out the request.
const UNCERTAIN_ERRORS: [&str; 3] = ["fatal_error", "internal_error", "service_unavailable"];

/// A client for one Slack workspace.
pub struct Slack(Api);

impl Slack {
    pub fn new(access: Access) -> Result<Self> {
        Api::new("Slack", "https://slack.com/api", access).map(Self)
    }

    /// Posts `text` literally, with Slack's markup, mentions and link previews turned off.
    pub fn post(&self, channel: &str, text: &str) -> Result<()> {
        let message = json!({
            "channel": channel, "text": inert::slack(text),
            "mrkdwn": false, "link_names": false, "unfurl_links": false, "unfurl_media": false,
        });
        let request = || {
            self.0
                .request(Method::POST, "chat.postMessage")
                .header("content-type", "application/json; charset=utf-8")
                .body(message.to_string())
        };
        self.call(request).map(drop)
    }

    /// Lists the people in the Slack workspace, without bots and deactivated accounts.
    pub fn members(&self) -> Result<Vec<Contact>> {
        let mut people = Vec::new();
        let mut cursor = None::<String>;
        for _ in 0..MAX_PAGES {
            let page = self.call(|| {
                self.0
                    .request(Method::GET, "users.list")
                    .query(&[("limit", Some(PAGE_SIZE)), ("cursor", cursor.as_deref())])
            })?;
            people.extend(
                page["members"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(contact_of),
            );
            cursor = text_field(&page["response_metadata"]["next_cursor"]);
            if cursor.is_none() {
                return Ok(people);
            }
        }
        Err(OutreachError::Refused(format!(
            "Slack's list of members has more than {MAX_PAGES} pages"
        )))
    }

    /// Sends a request and checks `ok` in the reply, since Slack reports most failures with status
    /// 200.
    fn call(&self, request: impl Fn() -> RequestBuilder) -> Result<Value> {
        let Reply { status, body, .. } = self.0.send(request, rate_limit_wait)?;
        if body["ok"] == true {
            return Ok(body);
        }
        let Some(error) = body["error"].as_str() else {
            let problem = format!("Slack answered {status}, with no result");
            return Err(if status.is_client_error() {
                OutreachError::Refused(problem)
            } else {
                OutreachError::Unknown(problem)
            });
        };
        let problem = format!("Slack answered `{error}`");
        if UNCERTAIN_ERRORS.contains(&error) || status.is_server_error() {
            return Err(OutreachError::Unknown(problem));
        }
        let hint = match error {
            "not_authed" | "invalid_auth" | "token_revoked" | "token_expired"
            | "account_inactive" => "; save a valid token with `ftl auth SLACK_BOT_TOKEN`".into(),
            "missing_scope" => {
                let needed = body["needed"].as_str().unwrap_or("that it lacks");
                format!("; give the Slack app the scope {needed}")
            }
            "channel_not_found" | "not_in_channel" => {
                "; check the recipient, and invite the Slack app if it is a channel".into()
            }
            "messages_tab_disabled" => {
                "; turn on the Messages tab under App Home in the Slack app's settings".into()
            }
            _ => String::new(),
        };
        Err(OutreachError::Refused(problem + &hint))
    }
}

/// Returns the seconds to wait if `reply` is a rate limit.
fn rate_limit_wait(reply: &Reply) -> Option<u64> {
    (reply.status == StatusCode::TOO_MANY_REQUESTS).then(|| {
        reply
            .header_number("retry-after")
            .unwrap_or(DEFAULT_WAIT_SECONDS)
    })
}

/// Returns a field's text on one line, or None if it is unset. Slack may send an unset field as
/// missing, null or empty.
fn text_field(value: &Value) -> Option<String> {
    Some(inert::line(value.as_str()?)).filter(|text| !text.is_empty())
}

/// Converts a member to a contact. Returns None for a bot or a deactivated account.
fn contact_of(member: &Value) -> Option<Contact> {
    // Slackbot is not marked as a bot.
    if member["deleted"] == true || member["is_bot"] == true || member["id"] == "USLACKBOT" {
        return None;
    }
    let profile = &member["profile"];
    let handle = text_field(&profile["display_name"]).or(text_field(&member["name"]));
    Some(Contact {
        name: text_field(&profile["real_name"])
            .or(text_field(&member["real_name"]))
            .or(handle.clone())?,
        slack: Some(text_field(&member["id"])?),
        email: Vec::from_iter(text_field(&profile["email"]).filter(|text| is_mail_address(text))),
        phone: text_field(&profile["phone"]),
        aliases: Vec::new(),
        handle,
    })
}
