//! Bedrock: guardrails, and models through Converse.

use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_sdk_bedrock::types::{
    GuardrailPiiEntityConfig, GuardrailPiiEntityType as Pii, GuardrailRegexConfig,
    GuardrailSensitiveInformationAction, GuardrailSensitiveInformationPolicyConfig,
};
use aws_sdk_bedrockruntime::Client;
use aws_sdk_bedrockruntime::config::{Builder, Token};
use aws_sdk_bedrockruntime::types::{
    ContentBlock, ContentBlockDelta, ConversationRole, ConverseStreamOutput, GuardrailAction,
    GuardrailAssessment, GuardrailContentBlock, GuardrailContentSource, GuardrailTextBlock,
    InferenceConfiguration, Message, StopReason, SystemContentBlock, TokenUsage,
};
use aws_smithy_runtime_api::client::auth::http::HTTP_BEARER_AUTH_SCHEME_ID;

use super::error::{During, unanswered};
use super::{Sdk, timeouts};
use crate::aws::{AwsError, Conversation, Guardrail, Objection, Reply, Result};

const MODEL_TIMEOUT: Duration = Duration::from_secs(180);
/// A patch's pieces can use up a second's quota, so throttling is ordinary here.
const GUARDRAIL_ATTEMPTS: u32 = 6;
const GUARDRAIL_TIMEOUT: Duration = Duration::from_secs(60);
const DRAFT: &str = "DRAFT";

/// Nothing overrides a guardrail, so names and mail addresses, which most code has, are left out.
const PII_TYPES: [Pii; 6] = [
    Pii::AwsAccessKey,
    Pii::AwsSecretKey,
    Pii::Password,
    Pii::CreditDebitCardNumber,
    Pii::InternationalBankAccountNumber,
    Pii::UsSocialSecurityNumber,
];
/// A guardrail takes ten, with no lookaround.
const CREDENTIAL_PATTERNS: [(&str, &str); 9] = [
    ("anthropic-key", r"sk-ant-[A-Za-z0-9_-]{32,}"),
    ("openai-key", r"sk-(proj|svcacct)-[A-Za-z0-9_-]{32,}"),
    ("stripe-key", r"[rs]k_live_[A-Za-z0-9]{20,}"),
    (
        "github-token",
        r"gh[opsu]_[A-Za-z0-9]{36}|github_pat_[A-Za-z0-9_]{40,}",
    ),
    ("gitlab-token", r"glpat-[A-Za-z0-9_-]{20,}"),
    ("slack-token", r"xox[abp]-[0-9]+-[A-Za-z0-9-]{20,}"),
    ("google-key", r"AIza[A-Za-z0-9_-]{35}"),
    ("sendgrid-key", r"SG\.[A-Za-z0-9_-]{22}\.[A-Za-z0-9_-]{43}"),
    ("private-key", r"-----BEGIN [A-Z ]*PRIVATE KEY-----"),
];

impl Sdk {
    #[expect(clippy::disallowed_methods, reason = "the token goes to Bedrock")]
    async fn bedrock(&self) -> &Client {
        let make = || async {
            let mut builder =
                Builder::from(self.config().await).timeout_config(timeouts(MODEL_TIMEOUT));
            if let Some(token) = &self.login.bedrock_token {
                builder = builder
                    .token_provider(Token::new(token.expose(), None))
                    .auth_scheme_preference([HTTP_BEARER_AUTH_SCHEME_ID]);
            }
            Client::from_conf(builder.build())
        };
        self.bedrock.get_or_init(make).await
    }

    pub(super) async fn objections(
        &self,
        guardrail: &Guardrail,
        text: &str,
    ) -> Result<Vec<Objection>> {
        const ACTION: &str = "bedrock:ApplyGuardrail";
        let limits = timeouts(super::ATTEMPT_TIMEOUT)
            .into_builder()
            .operation_timeout(GUARDRAIL_TIMEOUT);
        let mut patience = Builder::default().timeout_config(limits.build());
        if std::env::var_os("AWS_MAX_ATTEMPTS").is_none() {
            patience = patience
                .retry_config(RetryConfig::standard().with_max_attempts(GUARDRAIL_ATTEMPTS));
        }
        let text = GuardrailTextBlock::builder()
            .text(text)
            .build()
            .during(ACTION)?;
        let call = self
            .bedrock()
            .await
            .apply_guardrail()
            .guardrail_identifier(&guardrail.id)
            .guardrail_version(&guardrail.version)
            .source(GuardrailContentSource::Output)
            .content(GuardrailContentBlock::Text(text));
        let verdict = call
            .customize()
            .config_override(patience)
            .send()
            .await
            .during(ACTION)?;
        match verdict.action {
            GuardrailAction::None => Ok(Vec::new()),
            GuardrailAction::GuardrailIntervened => {
                let mut all: Vec<_> = verdict.assessments.iter().flat_map(objections_in).collect();
                if all.is_empty() {
                    let kind = "a policy that it does not name".into();
                    all.push(Objection { kind, quote: None });
                }
                Ok(all)
            }
            _ => {
                let cause = "the reply has no verdict".into();
                Err(AwsError::Unreachable {
                    action: ACTION,
                    cause,
                })
            }
        }
    }

    pub(super) async fn guardrail_named(&self, name: &str) -> Result<Option<Guardrail>> {
        let client = aws_sdk_bedrock::Client::new(self.config().await);
        // With no id it lists each guardrail's draft, and with one that guardrail's versions.
        let list = async |id| {
            let pages = client
                .list_guardrails()
                .set_guardrail_identifier(id)
                .into_paginator();
            pages
                .items()
                .send()
                .try_collect()
                .await
                .during("bedrock:ListGuardrails")
        };
        let Some(draft) = list(None).await?.into_iter().find(|one| one.name == name) else {
            return Ok(None);
        };
        let versions = list(Some(draft.id.clone())).await?;
        let newest = versions
            .iter()
            .filter_map(|one| one.version.parse::<u32>().ok())
            .max();
        Ok(Some(Guardrail {
            id: draft.id,
            version: newest.map_or(DRAFT.into(), |number| number.to_string()),
        }))
    }

    pub(super) async fn new_guardrail(&self, name: &str) -> Result<String> {
        const ACTION: &str = "bedrock:CreateGuardrail";
        const BLOCKED: &str = "FTL's guardrail found a credential or personal data.";
        let block = || GuardrailSensitiveInformationAction::Block;
        let mut policy = GuardrailSensitiveInformationPolicyConfig::builder();
        for kind in PII_TYPES {
            let entity = GuardrailPiiEntityConfig::builder()
                .r#type(kind)
                .action(block());
            policy = policy.pii_entities_config(entity.build().during(ACTION)?);
        }
        for (name, pattern) in CREDENTIAL_PATTERNS {
            let regex = GuardrailRegexConfig::builder()
                .name(name)
                .pattern(pattern)
                .action(block());
            policy = policy.regexes_config(regex.build().during(ACTION)?);
        }
        let call = aws_sdk_bedrock::Client::new(self.config().await)
            .create_guardrail()
            .name(name)
            .description("Checks the text that coding agents add.")
            .sensitive_information_policy_config(policy.build())
            .blocked_input_messaging(BLOCKED)
            .blocked_outputs_messaging(BLOCKED);
        Ok(call.send().await.during(ACTION)?.guardrail_id)
    }

    pub(super) async fn new_guardrail_version(&self, id: &str) -> Result<String> {
        let call = aws_sdk_bedrock::Client::new(self.config().await).create_guardrail_version();
        let made = call.guardrail_identifier(id).send().await;
        Ok(made.during("bedrock:CreateGuardrailVersion")?.version)
    }

    pub(super) async fn whole_reply(&self, conversation: &Conversation<'_>) -> Result<Reply> {
        const ACTION: &str = "bedrock:InvokeModel";
        let call = self
            .bedrock()
            .await
            .converse()
            .model_id(conversation.model)
            .set_system(system(conversation))
            .set_messages(Some(messages(conversation, ACTION)?))
            .inference_config(limits(conversation));
        let answer = call.send().await.during(ACTION)?;
        let message = answer.output().and_then(|output| output.as_message().ok());
        let blocks = message.into_iter().flat_map(Message::content);
        let text = blocks
            .filter_map(|block| block.as_text().ok().cloned())
            .collect();
        Ok(reply(text, &answer.stop_reason, answer.usage))
    }

    pub(super) async fn streamed_reply(
        &self,
        conversation: &Conversation<'_>,
        on_text: &mut dyn FnMut(&str),
    ) -> Result<Reply> {
        const ACTION: &str = "bedrock:InvokeModelWithResponseStream";
        let call = self
            .bedrock()
            .await
            .converse_stream()
            .model_id(conversation.model)
            .set_system(system(conversation))
            .set_messages(Some(messages(conversation, ACTION)?))
            .inference_config(limits(conversation));
        let mut stream = call.send().await.during(ACTION)?.stream;
        let mut text = String::new();
        let mut ending = None;
        let mut usage = None;
        loop {
            let next = tokio::time::timeout(MODEL_TIMEOUT, stream.recv()).await;
            let next = next.map_err(|error| unanswered(ACTION, &error))?;
            match next.map_err(|error| unanswered(ACTION, &error))? {
                Some(ConverseStreamOutput::ContentBlockDelta(event)) => {
                    if let Some(ContentBlockDelta::Text(more)) = event.delta {
                        on_text(&more);
                        text.push_str(&more);
                    }
                }
                Some(ConverseStreamOutput::MessageStop(event)) => ending = Some(event.stop_reason),
                Some(ConverseStreamOutput::Metadata(event)) => usage = event.usage,
                Some(_) => {}
                None => break,
            }
        }
        let cause = "the reply broke off".into();
        let ending = ending.ok_or(AwsError::Unreachable {
            action: ACTION,
            cause,
        })?;
        Ok(reply(text, &ending, usage))
    }
}

/// A policy that only watches reports with the action `NONE`.
fn objections_in(assessment: &GuardrailAssessment) -> Vec<Objection> {
    let mut all = Vec::new();
    let mut add = |action: &str, kind: String, quote: Option<&str>| {
        let quote = quote.map(String::from);
        all.extend((action != "NONE").then_some(Objection { kind, quote }));
    };
    if let Some(policy) = assessment.sensitive_information_policy() {
        for one in policy.pii_entities() {
            add(
                one.action.as_str(),
                one.r#type.as_str().into(),
                Some(&one.r#match),
            );
        }
        for one in policy.regexes() {
            add(
                one.action.as_str(),
                format!("the pattern {}", one.name().unwrap_or("with no name")),
                one.r#match(),
            );
        }
    }
    if let Some(policy) = assessment.word_policy() {
        for one in policy.custom_words() {
            add(
                one.action.as_str(),
                "a listed word".into(),
                Some(&one.r#match),
            );
        }
        for one in policy.managed_word_lists() {
            add(
                one.action.as_str(),
                one.r#type.as_str().into(),
                Some(&one.r#match),
            );
        }
    }
    for one in assessment
        .content_policy()
        .iter()
        .flat_map(|policy| policy.filters())
    {
        add(one.action.as_str(), one.r#type.as_str().into(), None);
    }
    for one in assessment
        .topic_policy()
        .iter()
        .flat_map(|policy| policy.topics())
    {
        add(one.action.as_str(), format!("the topic {}", one.name), None);
    }
    all
}

fn system(conversation: &Conversation) -> Option<Vec<SystemContentBlock>> {
    (!conversation.system.is_empty())
        .then(|| vec![SystemContentBlock::Text(conversation.system.into())])
}

fn messages(conversation: &Conversation, action: &'static str) -> Result<Vec<Message>> {
    let message = |(is_users, text): &(bool, String)| {
        let role = if *is_users {
            ConversationRole::User
        } else {
            ConversationRole::Assistant
        };
        Message::builder()
            .role(role)
            .content(ContentBlock::Text(text.clone()))
            .build()
            .during(action)
    };
    conversation.turns.iter().map(message).collect()
}

fn limits(conversation: &Conversation) -> InferenceConfiguration {
    InferenceConfiguration::builder()
        .set_max_tokens(conversation.max_tokens.try_into().ok())
        .build()
}

fn reply(text: String, ending: &StopReason, usage: Option<TokenUsage>) -> Reply {
    Reply {
        text,
        input_tokens: usage
            .as_ref()
            .and_then(|usage| usage.input_tokens.try_into().ok()),
        output_tokens: usage.and_then(|usage| usage.output_tokens.try_into().ok()),
        is_cut_short: *ending == StopReason::MaxTokens,
    }
}
