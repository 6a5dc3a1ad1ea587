//! The audit log's copy in DynamoDB, with one item for each event.

use std::collections::BTreeSet;

use serde_json::Value;
use sha2::{Digest, Sha256};

use ftl_services::aws::{Item, PARTITION_KEY, SORT_KEY};
use ftl_services::log::Entry;

use super::identity::Identity;
use crate::flow::Result;
use crate::flow::context::Context;
use crate::flow::context::account::{aws, given};
use crate::flow::context::outbox::Outbox;

/// The log's line, whole.
const ENTRY: &str = "entry";
/// These are attributes too, for queries of the user's own.
const COPIED: [&str; 6] = [
    "timestamp",
    "event",
    "project",
    "name",
    "result",
    "trace_id",
];

pub fn outbox(context: &Context) -> Option<Outbox> {
    let table = given(&context.config.settings.dynamodb_table)?.to_owned();
    Some(Outbox::open(context, "DynamoDB", &table.clone(), || {
        let context = context.clone();
        let mut own = None;
        move |_: &str, events: &[Value]| {
            let own: &String = match &mut own {
                Some(own) => own,
                none => none.insert(Identity::of(&context.repo)?.own().to_owned()),
            };
            // A batch may not hold one key twice.
            let items: BTreeSet<_> = events.iter().filter_map(|event| item(own, event)).collect();
            Ok(aws(&context)?.put_items(&table, &Vec::from_iter(items))?)
        }
    }))
}

/// The key follows from the event, so one that is sent twice is stored once.
fn item(project: &str, event: &Value) -> Option<Item> {
    let entry = serde_json::from_value::<Entry>(event.clone()).ok()?;
    let line = event.to_string();
    let time = entry.time()?.strftime("%Y-%m-%dT%H:%M:%S%.6fZ");
    let id = format!("{time}#{}", hex::encode(&Sha256::digest(&line)[..8]));
    let copied = COPIED.map(|field| (field, entry.text(field).to_owned()));
    let fields = [
        (PARTITION_KEY, project.into()),
        (SORT_KEY, id),
        (ENTRY, line),
    ]
    .into_iter()
    .chain(copied);
    Some(
        fields
            .filter(|(_, text)| !text.is_empty())
            .map(|(name, text)| (name.into(), text))
            .collect(),
    )
}

/// At least the last `limit` entries that any clone of the project has written, in no order.
pub fn logged(context: &Context, limit: usize, all_projects: bool) -> Result<Vec<Entry>> {
    let Some(table) = given(&context.config.settings.dynamodb_table) else {
        return Ok(Vec::new());
    };
    let aws = aws(context)?;
    let mut items = Vec::new();
    if all_projects {
        items = aws.items(table, None, limit)?;
    } else {
        for name in Identity::of(&context.repo)?.all() {
            items.extend(aws.items(table, Some(name), limit)?);
        }
    }
    Ok(items
        .iter()
        .filter_map(|item| serde_json::from_str(item.get(ENTRY)?).ok())
        .collect())
}
