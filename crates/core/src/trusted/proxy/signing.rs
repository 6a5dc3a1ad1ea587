//! Signs a request to AWS again on the host, where it was signed with shadow keys.
//!
//! A signature is good for one request to one host, so unlike a swapped secret it cannot be stored
//! and read back. What can leak is a call's answer, where that is itself a credential.

use std::error::Error;
use std::sync::Arc;

use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, header};
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;

use super::denial::RequestError;
use super::scrub::{Replacement, spellings};
use super::{DenialReason, Origin, Target};
use crate::domain::host::{Host, HostPattern};
use crate::trusted::secrets::{AwsGrant, AwsKeys, Vault};

/// How many requests of one sandbox are signed at a time.
const MAX_SIGNINGS: usize = 16;
const ALGORITHM: &str = "AWS4-HMAC-SHA256 ";
const PAYLOAD: &str = "x-amz-content-sha256";
const TOKEN: &str = "x-amz-security-token";
const UNHASHED_PAYLOADS: [&str; 2] = ["UNSIGNED-PAYLOAD", "STREAMING-UNSIGNED-PAYLOAD-TRAILER"];
const AWS_DOMAINS: [&str; 3] = [".amazonaws.com", ".amazonaws.com.cn", ".api.aws"];
/// The only services that a wildcard host covers, each as its endpoint's label and its signing
/// name. These hand out no credentials and run no customer's code. The safe services are listed
/// because a list of the unsafe ones could never be complete.
const DATA_SERVICES: [(&str, &str); 10] = [
    ("bedrock-runtime", "bedrock"),
    ("ddb", "dynamodb"),
    ("dynamodb", "dynamodb"),
    ("kinesis", "kinesis"),
    ("logs", "logs"),
    ("monitoring", "monitoring"),
    ("queue", "sqs"),
    ("s3", "s3"),
    ("sns", "sns"),
    ("sqs", "sqs"),
];
const MODEL_CALLS: [&str; 5] = [
    "invoke",
    "invoke-with-response-stream",
    "converse",
    "converse-stream",
    "count-tokens",
];

/// Computes AWS SigV4 signatures. It is a trait so that this crate need not depend on the AWS SDK.
pub trait Signer: Send + Sync {
    /// Returns the headers to add. It may block.
    fn sign(
        &self,
        request: &UnsignedRequest,
    ) -> Result<Vec<(&'static str, String)>, Box<dyn Error + Send + Sync>>;
}

/// Runs a signer, which blocks, on a few threads. Renewing credentials needs a thread of the same
/// pool, so the requests that wait for the renewal must not take them all.
pub(super) struct SignerQueue {
    signer: Arc<dyn Signer>,
    slots: Arc<Semaphore>,
}

impl SignerQueue {
    pub fn new(signer: Arc<dyn Signer>) -> Self {
        Self {
            signer,
            slots: Arc::new(Semaphore::new(MAX_SIGNINGS)),
        }
    }

    async fn sign(
        &self,
        request: UnsignedRequest,
    ) -> Result<Vec<(&'static str, String)>, RequestError> {
        let slot = self.slots.clone().acquire_owned().await;
        let signer = self.signer.clone();
        let signing = tokio::task::spawn_blocking(move || {
            let _slot = slot;
            signer.sign(&request)
        });
        let signed = signing
            .await
            .map_err(|error| RequestError::from_error(&error))?;
        signed.map_err(|error| RequestError::Failed(error.to_string()))
    }
}

/// The parts of a request that its signature covers, and the keys to sign with.
pub struct UnsignedRequest {
    pub method: String,
    pub url: String,
    pub headers: Vec<(String, String)>,
    /// The body's SHA-256, or the word that stands for it.
    pub payload: String,
    pub region: String,
    pub service: String,
    /// The keys to sign with, or None to use the host's own credentials.
    pub keys: Option<AwsKeys>,
}

/// A request that a grant covers, and that is yet to be signed with the real keys.
pub(super) struct PendingSignature<'a> {
    grant: &'a AwsGrant,
    region: String,
    service: String,
    signed_headers: Vec<String>,
    payload: Option<String>,
}

impl<'a> PendingSignature<'a> {
    /// Removes the sandbox's own signature from a request, if that was made with shadow keys.
    /// Returns None if it was not, and fails if the request cannot or may not be signed again.
    pub fn take_from(
        vault: &'a Vault,
        origin: &Origin,
        head: &mut Parts,
    ) -> Result<Option<Self>, DenialReason> {
        let target = &origin.target;
        let grants = vault
            .aws_grants()
            .iter()
            .filter(|grant| grant.belongs_to(&target.host));
        let query = head.uri.query().unwrap_or_default();
        if grants.clone().any(|grant| query.contains(&grant.id)) {
            return Err(DenialReason::Unsignable);
        }
        let authorization = head
            .headers
            .get(header::AUTHORIZATION)
            .and_then(|value| value.to_str().ok());
        let authorization = authorization.unwrap_or_default();
        let grants: Vec<_> = grants
            .filter(|grant| authorization.contains(&grant.id))
            .collect();
        if grants.is_empty() {
            return Ok(None);
        }
        let field = |name| {
            let mut fields = authorization.strip_prefix(ALGORITHM)?.split(',');
            fields.find_map(|field| field.trim().strip_prefix(name))
        };
        let scope: Vec<_> = field("Credential=")
            .unwrap_or_default()
            .split('/')
            .collect();
        let (&[_, _, region, service, "aws4_request"], Some(signed_headers)) =
            (&scope[..], field("SignedHeaders="))
        else {
            return Err(DenialReason::Unsignable);
        };
        let is_plain = |word: &str| {
            word.bytes()
                .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
        };
        let payload = head
            .headers
            .get(PAYLOAD)
            .map(|value| value.to_str().unwrap_or_default());
        let is_known = |payload: &str| {
            UNHASHED_PAYLOADS.contains(&payload) || payload.len() == 64 && is_plain(payload)
        };
        if !origin.tls || !is_plain(region) || !is_plain(service) || !payload.is_none_or(is_known) {
            return Err(DenialReason::Unsignable);
        }
        let covers = |grant: &&AwsGrant| {
            let is_exact = names_exact_host(&grant.hosts, target);
            if grant.is_for_agent {
                is_exact && service == "bedrock" && is_model_call(&head.method, head.uri.path())
            } else {
                is_exact || covers_data_service(&grant.hosts, target, service)
            }
        };
        let signing = Self {
            grant: grants
                .into_iter()
                .find(covers)
                .ok_or(DenialReason::NotSigned)?,
            region: region.into(),
            service: service.into(),
            signed_headers: signed_headers.split(';').map(String::from).collect(),
            payload: payload.map(String::from),
        };
        for name in ["authorization", "x-amz-date", TOKEN] {
            head.headers.remove(name);
        }
        Ok(Some(signing))
    }

    /// Whether the body must be read to be hashed. One whose hash the client gives streams through,
    /// and AWS holds it to that hash.
    pub fn needs_body(&self) -> bool {
        self.payload.is_none()
    }

    /// Records the hash of a body that was read, and so perhaps decompressed or changed.
    pub fn hash(&mut self, head: &mut Parts, body: &[u8]) {
        let digest = hex::encode(Sha256::digest(body));
        if let (Some(declared), Ok(value)) = (head.headers.get_mut(PAYLOAD), digest.parse()) {
            *declared = value;
        }
        self.payload = Some(digest);
    }

    /// Adds the real signature to `head`. Returns the parts of the real credentials that a reply
    /// may quote, each with its replacement.
    pub async fn sign(
        self,
        signer: Option<&SignerQueue>,
        head: &mut Parts,
        url: String,
    ) -> Result<Vec<Replacement>, RequestError> {
        let mut headers = Vec::new();
        for (name, value) in &head.headers {
            let name = name.as_str();
            if name.starts_with("x-amz-") || self.signed_headers.iter().any(|own| own == name) {
                headers.push((
                    name.into(),
                    value.to_str().map_err(|_| DenialReason::Unsignable)?.into(),
                ));
            }
        }
        // HTTP/2 drops this one on the way.
        headers.retain(|(name, _)| name != "transfer-encoding");
        let request = UnsignedRequest {
            method: head.method.to_string(),
            url,
            headers,
            payload: self
                .payload
                .unwrap_or_else(|| hex::encode(Sha256::digest([]))),
            region: self.region,
            service: self.service,
            keys: self.grant.keys.clone(),
        };
        let signer = signer.ok_or(DenialReason::NotSigned)?;
        let added = signer.sign(request).await?;
        let mut quotable = Vec::new();
        for (name, text) in added {
            let mut value =
                HeaderValue::from_str(&text).map_err(|_| DenialReason::UnsendableSecret)?;
            value.set_sensitive(true);
            head.headers.insert(name, value);
            let reals = match name {
                TOKEN => vec![text.as_str()],
                "authorization" => {
                    let id = text.split(['=', '/']).nth(1);
                    id.into_iter().chain(text.rsplit('=').next()).collect()
                }
                _ => Vec::new(),
            };
            for real in reals {
                quotable.extend(spellings(real, &self.grant.id));
                // S3 also quotes the request that it expected as spaced hexadecimal.
                let bytes: Vec<_> = real.bytes().map(|byte| format!("{byte:02x}")).collect();
                quotable.push((bytes.join(" ").into(), b"..".into()));
            }
        }
        Ok(quotable)
    }
}

/// Whether the user named this very host, rather than a wildcard above it.
fn names_exact_host(hosts: &[HostPattern], Target { host, port }: &Target) -> bool {
    hosts
        .iter()
        .any(|own| own.matches(host, *port) && !own.to_string().starts_with('*'))
}

/// Whether `hosts` match the target, and it is the endpoint of `service`, one of `DATA_SERVICES`.
fn covers_data_service(
    hosts: &[HostPattern],
    Target { host, port }: &Target,
    service: &str,
) -> bool {
    hosts.iter().any(|own| own.matches(host, *port)) && data_service_at(host) == Some(service)
}

/// Returns the signing name of the data service at `host`, if it is one. It reads the name from the
/// right, since customers choose the labels on the left.
fn data_service_at(host: &Host) -> Option<&'static str> {
    let is_region = |label: &&str| {
        matches!(label.split('-').collect::<Vec<_>>()[..], [area, _, .., number]
            if area.bytes().all(|byte| byte.is_ascii_lowercase()) && number.parse::<u8>().is_ok())
    };
    let name = host.name()?;
    let own = AWS_DOMAINS
        .iter()
        .find_map(|domain| name.strip_suffix(domain))?;
    let mut labels = own.rsplit('.').peekable();
    labels.next_if(is_region);
    labels.next_if_eq(&"dualstack");
    let label = labels.next()?.trim_end_matches("-fips");
    let (_, service) = DATA_SERVICES.iter().find(|(own, _)| *own == label)?;
    Some(service)
}

/// Whether even a success could quote a session token, as a function behind API Gateway can.
pub(super) fn may_echo_token(host: &Host, signed: &HeaderMap) -> bool {
    signed.contains_key(TOKEN) && data_service_at(host).is_none()
}

/// Whether a request to Bedrock only calls a model or looks one up, which is all that an agent's
/// grant allows. The host's credentials may be an administrator's, who could have Bedrock copy
/// every prompt elsewhere.
fn is_model_call(method: &Method, path: &str) -> bool {
    match (method, &path.split('/').collect::<Vec<_>>()[..]) {
        (&Method::POST, ["", "model", _, call]) => MODEL_CALLS.contains(call),
        (&Method::GET, ["", "inference-profiles" | "foundation-models", ..]) => true,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_covers_ordinary_services_on_amazons_own_servers() {
        let hosts = ["*.amazonaws.com", "*.example.test"].map(|host| host.parse().unwrap());
        for (host, service, expected) in [
            ("bucket.s3.eu-west-1.amazonaws.com", "s3", true),
            ("dynamodb.us-east-1.amazonaws.com", "dynamodb", true),
            ("dynamodb.us-east-1.amazonaws.com:8443", "dynamodb", false),
            ("sts.amazonaws.com", "sts", false),
            (
                "secretsmanager.us-east-1.amazonaws.com",
                "secretsmanager",
                false,
            ),
            ("1.s3-control.us-east-1.amazonaws.com", "s3", false),
            ("ec2-1-2-3-4.compute-1.amazonaws.com", "s3", false),
            ("abc.execute-api.us-east-1.amazonaws.com", "s3", false),
            ("store.example.test", "s3", false),
            ("a.b.s3.amazonaws.com", "s3", true),
            (
                "b.s3-fips.dualstack.us-gov-west-1.amazonaws.com",
                "s3",
                true,
            ),
            ("123456789012.ddb.us-east-1.amazonaws.com", "dynamodb", true),
            ("s3.eu-west-1.amazonaws.com", "sts", false),
            ("lambda.us-east-1.amazonaws.com", "lambda", false),
            ("ec2.us-east-1.amazonaws.com", "ec2", false),
            ("deadline.us-east-1.amazonaws.com", "deadline", false),
            ("s3.appsync-api.us-east-1.amazonaws.com", "s3", false),
            ("s3.us-east-1.elb.amazonaws.com", "s3", false),
            ("b.s3.s3-website-us-east-1.amazonaws.com", "s3", false),
        ] {
            let target = Target::parse(host, Some(443)).unwrap();
            assert_eq!(
                covers_data_service(&hosts, &target, service),
                expected,
                "{host}"
            );
            assert!(!names_exact_host(&hosts, &target));
        }
    }

    #[test]
    fn a_session_token_is_sought_in_any_reply_but_a_data_services() {
        let [store, function] = ["s3", "abc.execute-api"].map(|name| {
            format!("{name}.us-east-1.amazonaws.com")
                .parse::<Host>()
                .unwrap()
        });
        let mut signed = HeaderMap::new();
        assert!(!may_echo_token(&function, &signed));
        signed.insert(TOKEN, HeaderValue::from_static("token"));
        assert!(may_echo_token(&function, &signed) && !may_echo_token(&store, &signed));
    }

    #[test]
    fn an_agents_grant_calls_models_and_changes_nothing() {
        assert!(is_model_call(
            &Method::POST,
            "/model/us.anthropic.claude%3A0/invoke"
        ));
        assert!(is_model_call(&Method::GET, "/inference-profiles"));
        assert!(!is_model_call(&Method::POST, "/inference-profiles"));
        assert!(!is_model_call(&Method::PUT, "/logging/modelinvocations"));
        assert!(!is_model_call(&Method::POST, "/async-invoke"));
    }
}
