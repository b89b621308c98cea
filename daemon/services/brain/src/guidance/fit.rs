//! Makes any reply small enough for a model's context, and says what was left out.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::search::words::clip;

/// Under 8,000 bytes with room for the JSON-RPC envelope, even once quoted in an MCP text block.
pub const MAX_REPLY_BYTES: usize = 7800;
const MAX_STRING_BYTES: usize = 300;
/// No more than this of any list could fit.
const MAX_LIST_LENGTH: usize = 400;
/// The steps and the domains are few, and would mislead in part. Only the lists within them are cut.
const KEPT_WHOLE: [&str; 4] = ["/implementationLoop", "/steps", "/capabilities", "/assignments"];
/// The answer itself, which other lists give way to.
const KEPT_LONGER: [&str; 2] = ["/tools", "/recall/hits"];

/// Lists are cut from their ends, the bulkiest first. `omitted` counts what went from each, and `more` is the way to it.
pub fn fit(mut reply: Value, more: &str) -> Value {
    let mut omitted = BTreeMap::<String, usize>::new();
    reply["more"] = more.into();
    clip_strings(&mut reply);
    while quoted_bytes(&reply) + quoted_bytes(&json!({"omitted": omitted})) > MAX_REPLY_BYTES {
        let mut bulkiest = None;
        weigh(&reply, "", &mut bulkiest);
        let Some((_, pointer)) = bulkiest else { break };
        let Some(Value::Array(list)) = reply.pointer_mut(&pointer) else { break };
        let kept = (list.len() - list.len().div_ceil(8)).min(MAX_LIST_LENGTH);
        let names: Vec<_> = pointer.split('/').filter(|name| name.starts_with(char::is_alphabetic)).collect();
        *omitted.entry(names.join(".")).or_default() += list.drain(kept..).count();
    }
    if !omitted.is_empty() {
        reply["omitted"] = json!(omitted);
    }
    reply
}

pub fn quoted_bytes(value: &Value) -> usize {
    Value::from(value.to_string()).to_string().len()
}

fn clip_strings(value: &mut Value) {
    match value {
        Value::String(text) if text.len() > MAX_STRING_BYTES => *text = clip(text, MAX_STRING_BYTES),
        Value::Array(values) => values.iter_mut().for_each(clip_strings),
        Value::Object(fields) => fields.values_mut().for_each(clip_strings),
        _ => {}
    }
}

/// Finds the list to cut next. Returns a value's bytes without those of the lists within it, which answer for themselves.
fn weigh(value: &Value, pointer: &str, bulkiest: &mut Option<(usize, String)>) -> usize {
    match value {
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| key.len() + weigh(field, &format!("{pointer}/{key}"), bulkiest)).sum()
        }
        Value::Array(list) => {
            let bytes: usize =
                (0..).zip(list).map(|(at, entry)| weigh(entry, &format!("{pointer}/{at}"), bulkiest)).sum();
            let weight = if KEPT_LONGER.contains(&pointer) { bytes / 4 } else { bytes };
            let can_cut = !list.is_empty() && !KEPT_WHOLE.contains(&pointer);
            if can_cut && bulkiest.as_ref().is_none_or(|(most, _)| weight > *most) {
                *bulkiest = Some((weight, pointer.into()));
            }
            0
        }
        scalar => scalar.to_string().len(),
    }
}
