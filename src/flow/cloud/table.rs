//! The copy of the audit log in DynamoDB, with one item for each event.

use std::collections::BTreeSet;

use serde_json::Value;
use sha2::{Digest, Sha256};

use ftl_services::aws::{Item, PARTITION_KEY, SORT_KEY};
use ftl_services::log::LogEntry;

use super::identity::ProjectIds;
use crate::flow::Result;
use crate::flow::context::Context;
use crate::flow::context::account::{aws, non_empty_setting};
use crate::flow::context::outbox::Outbox;

/// The attribute that holds the whole line of the log.
const ENTRY_ATTRIBUTE: &str = "entry";
/// The fields that are also stored as separate attributes, so that users can query by them.
const COPIED_FIELDS: [&str; 6] = [
    "timestamp",
    "event",
    "project",
    "name",
    "result",
    "trace_id",
];

/// Opens the queue of events for the table. Returns None if no table is set.
pub fn outbox(context: &Context) -> Option<Outbox> {
    let table = non_empty_setting(&context.config.settings.dynamodb_table)?.to_owned();
    Some(Outbox::open(context, "DynamoDB", &table.clone(), || {
        let context = context.clone();
        let mut project_id = None;
        move |_: &str, events: &[Value]| {
            let project_id: &String = match &mut project_id {
                Some(project_id) => project_id,
                none => none.insert(ProjectIds::of(&context.repo)?.preferred().to_owned()),
            };
            // A batch may not hold one key twice.
            let items: BTreeSet<_> = events
                .iter()
                .filter_map(|event| item(project_id, event))
                .collect();
            Ok(aws(&context)?.put_items(&table, &Vec::from_iter(items))?)
        }
    }))
}

/// Converts an event to an item. The key is derived from the event, so an event that is sent twice
/// is stored once.
fn item(project: &str, event: &Value) -> Option<Item> {
    let entry = serde_json::from_value::<LogEntry>(event.clone()).ok()?;
    let line = event.to_string();
    let time = entry.time()?.strftime("%Y-%m-%dT%H:%M:%S%.6fZ");
    let id = format!("{time}#{}", hex::encode(&Sha256::digest(&line)[..8]));
    let mut item = Item::new();
    item.insert(PARTITION_KEY.into(), project.into());
    item.insert(SORT_KEY.into(), id);
    item.insert(ENTRY_ATTRIBUTE.into(), line);
    for field in COPIED_FIELDS {
        item.insert(field.into(), entry.text(field).into());
    }
    item.retain(|_, text| !text.is_empty());
    Some(item)
}

/// Returns at least the last `limit` entries that any clone of the project has written, unsorted.
pub fn logged(context: &Context, limit: usize, all_projects: bool) -> Result<Vec<LogEntry>> {
    let Some(table) = non_empty_setting(&context.config.settings.dynamodb_table) else {
        return Ok(Vec::new());
    };
    let aws = aws(context)?;
    let mut items = Vec::new();
    if all_projects {
        items = aws.items(table, None, limit)?;
    } else {
        for name in ProjectIds::of(&context.repo)?.all() {
            items.extend(aws.items(table, Some(name), limit)?);
        }
    }
    Ok(items
        .iter()
        .filter_map(|item| serde_json::from_str(item.get(ENTRY_ATTRIBUTE)?).ok())
        .collect())
}
