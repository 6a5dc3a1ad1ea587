//! Messages and the list of members, through Slack's Web API.

use reqwest::{Method, RequestBuilder, StatusCode};
use serde_json::{Value, json};

use super::api::{Access, Api, Reply};
use super::contacts::{Contact, is_mail_address};
use super::{OutreachError, Result, inert};

const PAGE_SIZE: &str = "200";
const MAX_PAGES: usize = 1000;
const DEFAULT_WAIT_SECONDS: u64 = 30;
/// After these, Slack does not promise that nothing was done.
const UNCERTAIN: [&str; 3] = ["fatal_error", "internal_error", "service_unavailable"];

pub struct Slack(Api);

impl Slack {
    pub fn new(access: Access) -> Result<Self> {
        Api::new("Slack", "https://slack.com/api", access).map(Self)
    }

    /// Posts `text` as it reads: Slack is told to find no markup, mention or preview in it.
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

    /// The workspace's people, without bots and those who have left.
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
                    .filter_map(person),
            );
            cursor = filled(&page["response_metadata"]["next_cursor"]);
            if cursor.is_none() {
                return Ok(people);
            }
        }
        Err(OutreachError::Refused(format!(
            "Slack's list of members has more than {MAX_PAGES} pages"
        )))
    }

    /// Slack reports most failures with status 200.
    fn call(&self, request: impl Fn() -> RequestBuilder) -> Result<Value> {
        let Reply { status, body, .. } = self.0.send(request, limited)?;
        if body["ok"] == true {
            return Ok(body);
        }
        let Some(error) = body["error"].as_str() else {
            let said = format!("Slack answered {status}, with no result");
            return Err(match status.is_client_error() {
                true => OutreachError::Refused(said),
                false => OutreachError::Unknown(said),
            });
        };
        let said = format!("Slack answered `{error}`");
        let advice = match error {
            _ if UNCERTAIN.contains(&error) || status.is_server_error() => {
                return Err(OutreachError::Unknown(said));
            }
            "not_authed" | "invalid_auth" | "token_revoked" | "token_expired"
            | "account_inactive" => "; save a valid token with `ftl auth SLACK_BOT_TOKEN`".into(),
            "missing_scope" => {
                let needed = body["needed"].as_str().unwrap_or("that it lacks");
                format!("; give the Slack app the scope {needed}")
            }
            "channel_not_found" | "not_in_channel" => {
                "; check the recipient, and invite the Slack app if it is a channel".into()
            }
            _ => String::new(),
        };
        Err(OutreachError::Refused(said + &advice))
    }
}

fn limited(reply: &Reply) -> Option<u64> {
    (reply.status == StatusCode::TOO_MANY_REQUESTS)
        .then(|| reply.number("retry-after").unwrap_or(DEFAULT_WAIT_SECONDS))
}

/// A field that was never set may be missing, null or empty.
fn filled(value: &Value) -> Option<String> {
    Some(inert::line(value.as_str()?)).filter(|text| !text.is_empty())
}

fn person(member: &Value) -> Option<Contact> {
    // Slackbot is not marked as a bot.
    if member["deleted"] == true || member["is_bot"] == true || member["id"] == "USLACKBOT" {
        return None;
    }
    let profile = &member["profile"];
    let handle = filled(&profile["display_name"]).or(filled(&member["name"]));
    Some(Contact {
        name: filled(&profile["real_name"])
            .or(filled(&member["real_name"]))
            .or(handle.clone())?,
        slack: Some(filled(&member["id"])?),
        email: Vec::from_iter(filled(&profile["email"]).filter(|text| is_mail_address(text))),
        phone: filled(&profile["phone"]),
        aliases: Vec::new(),
        handle,
    })
}
