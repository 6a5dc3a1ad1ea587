//! Slack and mail: what arrives, and what their errors do.

use serde_json::json;

use super::office::{GOAL, Office, mail, slack, states};
use crate::support::made_up;

#[test]
fn a_models_text_cannot_add_mentions_headers_or_recipients() {
    let office = Office::new();
    let mut message = slack(&[]);
    let mut letter = mail(&[]);
    message["action"]["text"] = "<!channel> <@U02BRIAN> *a* & <https://e.test|b>\x1b[2J".into();
    let text = "Bcc: eve@else.test\n\n.\nRCPT TO:<eve@else.test>\n<b>Grüße</b>";
    letter["action"]["text"] = text.into();
    letter["action"]["subject"] = "Grüße\u{2028} Bcc: eve@else.test".into();
    office.will_plan(&[message, letter]);
    let ran = office
        .plan("y y y")
        .success()
        .says("From: Dev <dev@shop.test>");
    assert!(!ran.stderr.contains('\x1b'));

    let expected = json!({
        "channel": "U01BRIAN",
        "text": "&lt;!channel&gt; &lt;@U02BRIAN&gt; *a* &amp; &lt;https://e.test|b&gt;[2J",
        "mrkdwn": false, "link_names": false, "unfurl_links": false, "unfurl_media": false,
    });
    assert_eq!(office.get("slack"), [expected]);
    let letter = &office.get("mail")[0];
    assert_eq!(
        (&letter["to"], &letter["text"]),
        (&json!(["brian@shop.test"]), &json!(text))
    );
    let headers = letter["headers"].as_object().unwrap();
    assert_eq!(headers["Subject"], "Grüße Bcc: eve@else.test");
    assert_eq!(headers["Content-Type"], "text/plain; charset=\"utf-8\"");
    assert!(!headers.contains_key("Bcc"));
}

#[test]
fn slacks_refusals_can_be_retried_and_its_rate_limit_is_waited_out() {
    let mut office = Office::new();
    office.will_plan(&[slack(&[])]);
    let token = office.world.environment["SLACK_BOT_TOKEN"].clone();
    office.world.set("SLACK_BOT_TOKEN", &made_up("old"));
    let ran = office.plan("y y").exits(1).says("`invalid_auth`");
    assert_eq!(states(&ran), "failed");

    office.world.environment.remove("SLACK_BOT_TOKEN");
    office
        .world
        .ftl(&["auth", "SLACK_BOT_TOKEN", &token])
        .success();
    office.faults("post_message", &["ratelimited"; 5]);
    office.plan("y").exits(1).says("rate limit is used up");
    office
        .plan("y")
        .success()
        .says("Waiting 0 s for Slack's rate limit");
    assert_eq!(office.delivered(), [0, 1, 0]);
}

#[test]
fn a_message_that_may_have_arrived_is_not_retried() {
    for (fault, arrived) in [("hang-up", 1), ("internal_error", 0)] {
        let office = Office::new();
        office.will_plan(&[slack(&[]), mail(&["slack"])]);
        office.faults("post_message", &[fault]);
        assert_eq!(states(&office.plan("y y y").exits(1)), "unknown waiting");
        // A habitual yes is no answer to that question.
        office.plan("y y").exits(1).says("may have arrived");
        assert_eq!(office.requests("post_message").len(), 1);
        assert_eq!(office.delivered(), [0, arrived, 0]);
    }
}

#[test]
fn mail_goes_over_tls_to_a_server_that_proves_itself() {
    let mut office = Office::new();
    let url = |office: &Office, form: &str, port: &str| {
        form.replace(
            "HOST",
            &format!("dev@shop.test@127.0.0.1:{}", office.ports[port]),
        )
    };
    let send = |office: &Office| {
        office.will_plan(&[mail(&[])]);
        office
            .world
            .ftl_with_input(&["plan", GOAL, "--new", "--review"], "y\ny\n")
    };
    office.world.set("SMTP_PASSWORD", &made_up("office"));
    for (form, port, problem) in [
        ("smtps://HOST", "tls", "certificate"),
        ("smtp://HOST?tls=required", "plain", "STARTTLS"),
    ] {
        office.world.set("SMTP_URL", &url(&office, form, port));
        send(&office).exits(1).says(problem);
    }
    let certificate = office.world.outside("office/mail.pem");
    office
        .world
        .set("SSL_CERT_FILE", certificate.to_str().unwrap());
    for (form, port) in [
        ("smtps://HOST", "tls"),
        ("smtp://HOST?tls=required", "starttls"),
    ] {
        office.world.set("SMTP_URL", &url(&office, form, port));
        send(&office).success();
    }
    office.world.set("SMTP_PASSWORD", &made_up("old"));
    send(&office).exits(1).says("535");
    let logged_in = Vec::from_iter(
        office
            .get("mail")
            .iter()
            .map(|mail| mail["logged_in"].clone()),
    );
    assert_eq!(logged_in, [true, true]);
}

#[test]
fn a_refused_recipient_fails_only_its_own_step() {
    let office = Office::new();
    let book = "contacts: [{name: Brian, email: nobody@shop.test, slack: U09GONE}]";
    std::fs::write(office.home("world.yaml"), book).unwrap();
    office.will_plan(&[mail(&[]), slack(&[])]);
    let ran = office
        .plan("y y y")
        .exits(1)
        .says("No such user")
        .says("channel_not_found");
    assert_eq!(states(&ran), "failed failed");
}

#[test]
fn a_refused_second_try_leaves_the_first_in_doubt() {
    let mut office = Office::new();
    office.will_plan(&[slack(&[])]);
    office.faults("post_message", &["hang-up"]);
    office.plan("y y").exits(1);
    let token = office.world.environment["SLACK_BOT_TOKEN"].clone();
    office.world.set("SLACK_BOT_TOKEN", &made_up("old"));
    assert_eq!(states(&office.plan("s").exits(1)), "unknown");
    office.world.set("SLACK_BOT_TOKEN", &token);
    office.plan("y").exits(1).says("may have arrived");
    assert_eq!(office.delivered(), [0, 1, 0]);
}

#[test]
fn mail_greets_with_the_senders_domain_and_a_closed_messages_tab_is_explained() {
    let office = Office::new();
    office.will_plan(&[slack(&[]), mail(&[])]);
    office.faults("post_message", &["messages_tab_disabled"]);
    office
        .plan("y y y")
        .exits(1)
        .says("turn on the Messages tab");
    assert_eq!(office.get("mail")[0]["greeting"], "shop.test");
}
