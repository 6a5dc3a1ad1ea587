//! Well-known services. The table only suggests hosts; it never binds a secret to one.

use crate::domain::host::{Host, HostPattern};

/// Words in a variable's name, prefixes of its value, and the hosts that take it.
const PROVIDERS: [(&str, &str, &[&str]); 24] = [
    (
        "ANTHROPIC CLAUDE",
        "sk-ant-api03- sk-ant-oat01- sk-ant-",
        &["api.anthropic.com"],
    ),
    ("OPENROUTER", "sk-or-v1-", &["openrouter.ai"]),
    ("OPENAI", "sk-proj- sk-svcacct-", &["api.openai.com"]),
    (
        "STRIPE",
        "sk_live_ sk_test_ rk_live_ rk_test_",
        &["api.stripe.com", "files.stripe.com"],
    ),
    ("SUPABASE", "sb_secret_ sb_publishable_", &["*.supabase.co"]),
    (
        "GITHUB GH",
        "github_pat_ ghp_ gho_ ghu_ ghs_",
        &["api.github.com", "github.com"],
    ),
    ("GITLAB", "glpat-", &["gitlab.com"]),
    ("SLACK", "xoxb- xoxp- xapp-", &["slack.com"]),
    ("GEMINI", "AIza", &["generativelanguage.googleapis.com"]),
    ("GROQ", "gsk_", &["api.groq.com"]),
    ("MISTRAL", "", &["api.mistral.ai"]),
    ("DEEPSEEK", "", &["api.deepseek.com"]),
    ("REPLICATE", "r8_", &["api.replicate.com"]),
    ("SENDGRID", "SG.", &["api.sendgrid.com"]),
    ("RESEND", "", &["api.resend.com"]),
    ("MAILGUN", "", &["api.mailgun.net"]),
    ("POSTMARK", "", &["api.postmarkapp.com"]),
    ("TWILIO", "", &["api.twilio.com"]),
    ("NOTION", "ntn_", &["api.notion.com"]),
    ("LINEAR", "lin_api_", &["api.linear.app"]),
    ("AIRTABLE", "", &["api.airtable.com"]),
    ("DISCORD", "", &["discord.com"]),
    ("CLOUDFLARE", "", &["api.cloudflare.com"]),
    ("VERCEL", "", &["api.vercel.com"]),
];

/// The public start of a provider's token.
pub(super) fn prefix(value: &str) -> Option<&'static str> {
    PROVIDERS
        .iter()
        .flat_map(|(_, prefixes, _)| prefixes.split_whitespace())
        .find(|prefix| value.starts_with(prefix))
}

/// Anyone can rent a name below a provider's wildcard, so only one that a neighbouring value names
/// is suggested.
pub(super) fn suggest<'a>(
    name: &str,
    value: &str,
    mut neighbours: impl Iterator<Item = &'a str>,
) -> Vec<HostPattern> {
    let exact = |host: &&str| {
        let pattern: HostPattern = host.parse().ok()?;
        if !host.starts_with('*') {
            return Some(pattern);
        }
        neighbours.find_map(|url| {
            let own: Host = url::Url::parse(url)
                .ok()
                .filter(|url| url.scheme() == "https")?
                .host_str()?
                .parse()
                .ok()?;
            pattern
                .matches_host(&own)
                .then(|| own.to_string().parse().ok())?
        })
    };
    hosts(name, value).iter().filter_map(exact).collect()
}

/// The name comes first, since some services copy another's prefix.
fn hosts(name: &str, value: &str) -> &'static [&'static str] {
    let name = name.to_ascii_uppercase();
    // Signing secrets are checked locally and never sent.
    if name.contains("WEBHOOK") || name.contains("SIGNING") || name.contains("JWT") {
        return &[];
    }
    let by_name = PROVIDERS.iter().find(|(words, ..)| {
        words
            .split(' ')
            .any(|word| name.split('_').any(|own| own == word))
    });
    let by_value = PROVIDERS.iter().find(|(_, prefixes, _)| {
        prefixes
            .split_whitespace()
            .any(|start| value.starts_with(start))
    });
    by_name.or(by_value).map_or(&[], |(.., hosts)| hosts)
}
