//! Our own format: what `work export` prints, or the same written by hand.

use harness_proto::board::work::PortableItem;
use harness_proto::{Name, Result};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::ContentIds;
use crate::ops::backlog::json::{for_each_record, invalid};
use crate::ops::backlog::plan::Plan;
use crate::ops::backlog::record::{Record, scalar};
use crate::ops::backlog::source::Source;
use crate::ops::session::Session;

/// Fields that no other format has.
pub const FIELDS: [&str; 7] = ["after", "paths", "needs", "checks", "require", "maxAttempts", "notBefore"];

pub fn read(source: &Source, session: &Session, plan: &mut Plan) -> Result<()> {
    let mut ids = ContentIds::default();
    for_each_record(source, |raw| {
        let mut record: Record = raw.parse()?;
        record.0.retain(|_, value| !value.is_null());
        if !record.0.contains_key("id") {
            record.0.insert("id".into(), ids.of_record(&record)?.into());
        }
        plan.add(raw.line, convert(record, session)?).map(|()| true)
    })
}

fn convert(mut record: Record, session: &Session) -> Result<PortableItem> {
    for (name, value) in &mut record.0 {
        match name.as_str() {
            "id" | "parent" | "title" => number_as_text(value),
            "after" | "labels" => value.as_array_mut().into_iter().flatten().for_each(number_as_text),
            "priority" | "maxAttempts" => {
                if let Some(number) = scalar(value).and_then(|text| text.parse::<i64>().ok()) {
                    *value = number.into();
                }
            }
            _ => {}
        }
    }
    // Paths that were written by hand are read as `--path` would at the repository's root.
    if let Some(repo) = session.repo.as_ref().filter(|_| !record.0.contains_key("repo")) {
        for path in record.0.get_mut("paths").and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some(typed) = path.as_str() {
                *path = json!(repo.scope_from(repo.root(), typed)?);
            }
        }
    }
    let require: Vec<Name> = deserialize(record.list("require").into()).map_err(|error| error.context("require"))?;
    let mut item: PortableItem = deserialize(record.0.into())?;
    item.checks.extend(session.checks(&require)?);
    Ok(item)
}

fn number_as_text(value: &mut Value) {
    if value.is_number() {
        *value = scalar(value).into();
    }
}

fn deserialize<T: DeserializeOwned>(value: Value) -> Result<T> {
    serde_path_to_error::deserialize(value).map_err(|cause| invalid(cause.to_string().trim_start_matches(".: ")))
}
