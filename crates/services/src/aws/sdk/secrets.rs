//! Reads secrets from AWS Secrets Manager.

use aws_sdk_secretsmanager::Client;
use aws_sdk_secretsmanager::types::{Filter, FilterNameStringType};
use futures_util::{StreamExt, TryStreamExt, stream};

use ftl_core::trusted::secrets::Credential;

use super::Sdk;
use super::error::{ForAction, allow_codes};
use crate::aws::{AwsError, Result};

/// The largest page that `ListSecrets` allows.
const PAGE_SIZE: i32 = 100;
const READS_AT_ONCE: usize = 8;

impl Sdk {
    pub(super) async fn read_secrets(&self, prefix: &str) -> Result<Vec<Credential>> {
        let client = &Client::new(self.config().await);
        let filter = Filter::builder()
            .key(FilterNameStringType::Name)
            .values(prefix);
        let call = client
            .list_secrets()
            .filters(filter.build())
            .max_results(PAGE_SIZE);
        let pages = call
            .into_paginator()
            .send()
            .try_collect()
            .await
            .for_action("secretsmanager:ListSecrets")?;
        let listed = pages
            .into_iter()
            .flat_map(|page| page.secret_list.unwrap_or_default());
        // Check the prefix again, because the filter has its own syntax: a leading `!` negates it.
        let wanted = listed
            .filter(|secret| secret.deleted_date.is_none())
            .filter_map(|secret| secret.name.zip(secret.arn))
            .filter(|(name, _)| name.starts_with(prefix));
        let read = |(name, arn): (String, String)| async move {
            let value = client.get_secret_value().secret_id(arn).send().await;
            let mut value = value.for_action("secretsmanager:GetSecretValue");
            if let Err(AwsError::Refused { cause, .. } | AwsError::Denied { cause, .. }) =
                &mut value
            {
                *cause = format!("{name}: {cause}");
            }
            // A secret may have been created without a value, or deleted since it was listed.
            let value = allow_codes(&["ResourceNotFoundException"], value)?;
            let text = value.and_then(|value| value.secret_string);
            Ok(text.map(|text| Credential::new(&name, &text)))
        };
        let found: Result<Vec<_>> = stream::iter(wanted)
            .map(read)
            .buffered(READS_AT_ONCE)
            .try_collect()
            .await;
        Ok(found?.into_iter().flatten().collect())
    }
}
