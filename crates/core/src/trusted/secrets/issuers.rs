//! Well-known services that issue keys. The table only suggests hosts; it never binds a secret.

use crate::domain::host::{Host, HostPattern};
use crate::domain::provider::{ANTHROPIC, GEMINI, OPENAI, OPENROUTER, ProviderFacts};

/// Words in a variable's name, prefixes of its value, and the hosts that take it.
type Issuer = (&'static str, &'static str, &'static [&'static str]);

/// The known services. The first that matches counts, so `OPENROUTER_OPENAI_KEY` is OpenRouter's.
const ISSUERS: [Issuer; 24] = [
    model_provider(&ANTHROPIC),
    model_provider(&OPENROUTER),
    model_provider(&OPENAI),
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
    model_provider(&GEMINI),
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

const fn model_provider(facts: &'static ProviderFacts) -> Issuer {
    let hosts = std::slice::from_ref(&facts.host);
    (facts.name_words, facts.key_prefixes, hosts)
}

/// Returns the known service's token prefix that `value` starts with, if any.
pub(super) fn prefix(value: &str) -> Option<&'static str> {
    ISSUERS
        .iter()
        .flat_map(|(_, prefixes, _)| prefixes.split_whitespace())
        .find(|prefix| value.starts_with(prefix))
}

/// Suggests hosts for a secret. `neighbours` are the values from the same source.
///
/// Anyone can rent a name below a service's wildcard, so such a name is suggested only if a
/// neighbouring URL has it.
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

/// Returns the hosts of the service that issued a key. The variable's name is tried before the
/// value, since some services copy another's prefix.
fn hosts(name: &str, value: &str) -> &'static [&'static str] {
    let name = name.to_ascii_uppercase();
    // Signing secrets are checked locally and never sent.
    if name.contains("WEBHOOK") || name.contains("SIGNING") || name.contains("JWT") {
        return &[];
    }
    let by_name = ISSUERS.iter().find(|(words, ..)| {
        words
            .split(' ')
            .any(|word| name.split('_').any(|own| own == word))
    });
    let by_value = ISSUERS.iter().find(|(_, prefixes, _)| {
        prefixes
            .split_whitespace()
            .any(|start| value.starts_with(start))
    });
    by_name.or(by_value).map_or(&[], |(.., hosts)| hosts)
}
