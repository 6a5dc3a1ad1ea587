//! Sends a plain-text mail to one address over SMTP.

use std::time::Duration;

use lettre::Message;
use lettre::message::{Mailbox, SinglePart};
use lettre::transport::smtp::authentication::{Credentials, DEFAULT_MECHANISMS};
use lettre::transport::smtp::client::{SmtpConnection, TlsParameters};
use lettre::transport::smtp::extension::ClientId;
use lettre::transport::smtp::{Error, SMTP_PORT, SUBMISSION_PORT, SUBMISSIONS_PORT};
use percent_encoding::percent_decode_str;
use url::Url;

use ftl_core::domain::id::Token;

use super::{OutreachError, Result, is_loopback};

const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Security {
    Tls,
    StartTls,
    None,
}

/// The SMTP server, login and sender's address that mail is sent with.
pub struct Mailer {
    host: String,
    port: u16,
    security: Security,
    credentials: Option<Credentials>,
    from: Mailbox,
}

impl Mailer {
    /// Parses the mail settings, without connecting. No error quotes `url`, which may hold a
    /// password.
    pub fn new(url: &str, password: Option<&str>, from: &str) -> Result<Self> {
        let bad = |problem: &str| OutreachError::Setting(problem.into());
        let bad_url =
            || bad("SMTP_URL must be smtp://[USER@]HOST[:PORT] or smtps://[USER@]HOST[:PORT]");
        let url = Url::parse(url.trim()).map_err(|_| bad_url())?;
        let (security, port) = match (url.scheme(), url.query()) {
            ("smtps", None) => (Security::Tls, SUBMISSIONS_PORT),
            ("smtp", None) if is_loopback(&url) => (Security::None, SMTP_PORT),
            ("smtp", None | Some("tls=required")) => (Security::StartTls, SUBMISSION_PORT),
            _ => return Err(bad_url()),
        };
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let password = url.password().map(decode).or(password.map(String::from));
        let credentials = match (url.username(), password) {
            ("", _) => None,
            (user, Some(password)) => Some(Credentials::new(decode(user), password)),
            (_, None) => {
                return Err(bad(
                    "SMTP_URL names a user, so run `ftl auth SMTP_PASSWORD`",
                ));
            }
        };
        let host = url.host_str().ok_or_else(bad_url)?;
        let from = from
            .trim()
            .parse()
            .map_err(|_| bad("SMTP_FROM must be an address, or `Name <address>`"))?;
        Ok(Self {
            host: host.trim_matches(['[', ']']).into(),
            port: url.port().unwrap_or(port),
            from,
            security,
            credentials,
        })
    }

    pub fn sender(&self) -> String {
        self.from.to_string()
    }

    pub fn send(&self, to: &str, subject: &str, text: &str) -> Result<()> {
        let message = self.compose(to, subject, text).map_err(|error| {
            OutreachError::Refused(format!("cannot write the mail to {to}: {error}"))
        })?;
        let server = format!("the mail server {}:{}", self.host, self.port);
        let mut connection = self
            .connect()
            .map_err(|error| OutreachError::Refused(format!("cannot use {server}: {error}")))?;
        let sent = connection.send(message.envelope(), &message.formatted());
        connection.abort();
        sent.map(drop).map_err(|error| {
            if error.status().is_some() || error.is_client() {
                OutreachError::Refused(format!("{server} refused the mail: {error}"))
            } else {
                OutreachError::Unknown(format!("{server} did not answer: {error}"))
            }
        })
    }

    fn compose(
        &self,
        to: &str,
        subject: &str,
        text: &str,
    ) -> std::result::Result<Message, Box<dyn std::error::Error>> {
        let id = format!(
            "<{}@{}>",
            Token::random()?.as_str(),
            self.from.email.domain()
        );
        Ok(Message::builder()
            .message_id(Some(id))
            .from(self.from.clone())
            .to(Mailbox::new(None, to.parse()?))
            .subject(subject)
            .singlepart(SinglePart::plain(text.to_owned()))?)
    }

    /// Greets with the sender's domain. Some relays refuse lettre's default, `[127.0.0.1]`.
    fn greeting(&self) -> ClientId {
        let domain = self.from.email.domain();
        // A greeting must be ASCII, and parsing gives an international name that form.
        ClientId::Domain(match url::Host::parse(domain) {
            Ok(url::Host::Domain(ascii)) => ascii,
            _ => domain.into(),
        })
    }

    fn connect(&self) -> std::result::Result<SmtpConnection, Error> {
        let tls = || TlsParameters::new(self.host.clone());
        let implicit_tls = (self.security == Security::Tls).then(tls).transpose()?;
        let address = (self.host.as_str(), self.port);
        let hello = self.greeting();
        let mut connection =
            SmtpConnection::connect(address, Some(TIMEOUT), &hello, implicit_tls.as_ref(), None)?;
        if self.security == Security::StartTls {
            connection.starttls(&tls()?, &hello)?;
        }
        if let Some(credentials) = &self.credentials {
            connection.auth(DEFAULT_MECHANISMS, credentials)?;
        }
        Ok(connection)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_goes_without_tls() {
        let transport = |url| Mailer::new(url, None, "a@b.test").map(|m| (m.security, m.port));
        assert_eq!(
            transport("smtp://mail.test").unwrap(),
            (Security::StartTls, 587)
        );
        assert_eq!(
            transport("smtp://mail.test:25").unwrap(),
            (Security::StartTls, 25)
        );
        assert_eq!(
            transport("smtps://mail.test").unwrap(),
            (Security::Tls, 465)
        );
        assert_eq!(transport("smtp://127.0.0.1").unwrap(), (Security::None, 25));
        for bad in [
            "smtp://mail.test?tls=opportunistic",
            "mail.test:25",
            "smtp://me@mail.test",
        ] {
            assert!(transport(bad).is_err(), "{bad}");
        }
    }
}
