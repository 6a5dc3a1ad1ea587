//! Secrets Manager.

use aws_sdk_secretsmanager::Client;
use aws_sdk_secretsmanager::types::{Filter, FilterNameStringType};
use futures_util::{StreamExt, TryStreamExt, stream};

use ftl_core::trusted::secrets::Credential;

use super::Sdk;
use super::error::During;
use crate::aws::Result;

/// The most that a page may hold.
const PAGE: i32 = 100;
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
            .max_results(PAGE);
        let pages = call
            .into_paginator()
            .send()
            .try_collect()
            .await
            .during("secretsmanager:ListSecrets")?;
        let listed = pages
            .into_iter()
            .flat_map(|page| page.secret_list.unwrap_or_default());
        // The filter has a syntax of its own, in which a leading `!` negates.
        let wanted = listed
            .filter(|secret| secret.deleted_date.is_none())
            .filter_map(|secret| secret.name.zip(secret.arn))
            .filter(|(name, _)| name.starts_with(prefix));
        let read = |(name, arn): (String, String)| async move {
            let value = client.get_secret_value().secret_id(arn).send().await;
            let text = value.during("secretsmanager:GetSecretValue")?.secret_string;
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
