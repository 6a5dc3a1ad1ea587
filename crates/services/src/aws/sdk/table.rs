//! Reads and writes the audit table in DynamoDB.

use std::collections::HashMap;
use std::time::Duration;

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::types::{
    AttributeDefinition, AttributeValue, BillingMode, KeySchemaElement, KeyType, PutRequest,
    ScalarAttributeType, TableStatus, WriteRequest,
};

use super::Sdk;
use super::error::{ForAction, allow_codes};
use crate::aws::{AwsError, Item, PARTITION_KEY, Result, SORT_KEY};

/// The most items that `BatchWriteItem` accepts in one call.
const BATCH_SIZE: usize = 25;
const WRITE_ATTEMPTS: u32 = 5;
const CREATION_POLLS: u32 = 60;
const MISSING: [&str; 1] = ["ResourceNotFoundException"];
const WRITE: &str = "dynamodb:BatchWriteItem";
const CREATE: &str = "dynamodb:CreateTable";

impl Sdk {
    async fn tables(&self) -> &Client {
        self.tables
            .get_or_init(|| async { Client::new(self.config().await) })
            .await
    }

    pub(super) async fn table_status(&self, name: &str) -> Result<Option<TableStatus>> {
        let call = self.tables().await.describe_table().table_name(name);
        let found = allow_codes(
            &MISSING,
            call.send().await.for_action("dynamodb:DescribeTable"),
        )?;
        Ok(found.and_then(|found| found.table?.table_status))
    }

    pub(super) async fn create_table(&self, name: &str) -> Result<()> {
        let mut call = self.tables().await.create_table().table_name(name);
        for (key, role) in [(PARTITION_KEY, KeyType::Hash), (SORT_KEY, KeyType::Range)] {
            let kind = AttributeDefinition::builder()
                .attribute_name(key)
                .attribute_type(ScalarAttributeType::S);
            let role = KeySchemaElement::builder()
                .attribute_name(key)
                .key_type(role);
            call = call
                .attribute_definitions(kind.build().for_action(CREATE)?)
                .key_schema(role.build().for_action(CREATE)?);
        }
        let created = call.billing_mode(BillingMode::PayPerRequest).send().await;
        allow_codes(&["ResourceInUseException"], created.for_action(CREATE))?;
        for _ in 0..CREATION_POLLS {
            if self
                .table_status(name)
                .await?
                .is_some_and(|status| status != TableStatus::Creating)
            {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        let cause = "the table is still being created".into();
        Err(AwsError::Unreachable {
            action: CREATE,
            cause,
        })
    }

    pub(super) async fn write_items(&self, table: &str, items: &[Item]) -> Result<()> {
        for batch in items.chunks(BATCH_SIZE) {
            if allow_codes(&MISSING, self.write_batch(table, batch).await)?.is_none() {
                self.create_table(table).await?;
                self.write_batch(table, batch).await?;
            }
        }
        Ok(())
    }

    /// Writes one batch. When throttled, DynamoDB reports success and returns the items that it did
    /// not write, so those are sent again.
    async fn write_batch(&self, table: &str, items: &[Item]) -> Result<()> {
        let request = |item: &Item| {
            let fields = item
                .iter()
                .map(|(name, text)| (name.clone(), AttributeValue::S(text.clone())));
            let put = PutRequest::builder()
                .set_item(Some(fields.collect()))
                .build();
            Ok(WriteRequest::builder()
                .put_request(put.for_action(WRITE)?)
                .build())
        };
        let mut remaining = items.iter().map(request).collect::<Result<Vec<_>>>()?;
        for attempt in 0..WRITE_ATTEMPTS {
            let call = self
                .tables()
                .await
                .batch_write_item()
                .request_items(table, remaining);
            let unwritten = call.send().await.for_action(WRITE)?.unprocessed_items;
            remaining = unwritten
                .unwrap_or_default()
                .into_values()
                .flatten()
                .collect();
            if remaining.is_empty() {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(50 << attempt)).await;
        }
        Err(AwsError::Throttled { action: WRITE })
    }

    pub(super) async fn read_items(
        &self,
        table: &str,
        project: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Item>> {
        let client = self.tables().await;
        let Some(project) = project else {
            let call = client.scan().table_name(table).into_paginator().items();
            let items = allow_codes(
                &MISSING,
                call.send().try_collect().await.for_action("dynamodb:Scan"),
            )?;
            return Ok(items.into_iter().flatten().map(text_attributes).collect());
        };
        let call = client
            .query()
            .table_name(table)
            .scan_index_forward(false)
            .key_condition_expression(format!("{PARTITION_KEY} = :project"))
            .expression_attribute_values(":project", AttributeValue::S(project.into()));
        let mut pages = call
            .into_paginator()
            .page_size(limit.clamp(1, 1000) as i32)
            .items()
            .send();
        let mut items = Vec::new();
        while items.len() < limit
            && let Some(item) = allow_codes(
                &MISSING,
                pages.try_next().await.for_action("dynamodb:Query"),
            )?
            .flatten()
        {
            items.push(text_attributes(item));
        }
        Ok(items)
    }
}

/// Keeps the attributes of `item` that are strings.
fn text_attributes(item: HashMap<String, AttributeValue>) -> Item {
    item.into_iter()
        .filter_map(|(name, value)| Some((name, value.as_s().ok()?.clone())))
        .collect()
}
