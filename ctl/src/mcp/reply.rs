//! Replies for a model: short JSON that says how to get whatever it leaves out.

use harness_proto::{Code, Error, Result};
use serde_json::{Value, json};

/// The limit on a reply once it is quoted as a JSON string. With the response around it, that stays under 8,000 bytes.
const MAX_BYTES: usize = 7600;
const EXCERPT_BYTES: usize = 4000;
const PAGE_SIZES: [usize; 4] = [20, 8, 3, 1];
const NEXT_PAGE: &str = "Call again with `next` as cursor, or narrow the search.";

pub fn text(mut reply: Value) -> String {
    while quoted_bytes(&reply) > MAX_BYTES && halve_largest(&mut reply) {
        reply["cut"] = "Long values were cut. Ask for one thing by its id.".into();
    }
    reply.to_string()
}

/// An error for a model. The usual hints name commands, which a sandboxed agent may lack, so these name tools.
pub fn refusal(error: &Error) -> String {
    let error = error.clone().masked();
    let mut reply = json!({"error": error});
    let hint = match error.code {
        Code::Held if error.details.paths.is_empty() => {
            "Do other work, ask the holder with mail_send, or wait with waitSeconds."
        }
        Code::Blocked | Code::NothingReady => "Wait with waitSeconds, or see what there is with work_find.",
        Code::WaitTimeout => "Wait again, do other work, or ask the holder with mail_send.",
        Code::Deadlock => "Stop now, without work_finish. Under a worker the item runs again with both files.",
        Code::StaleFence => "Stop this work. Take it again with work_claim or files_lock if it is still wanted.",
        Code::EvidenceMissing => "Run each missing check with check_run, change nothing, and call work_finish again.",
        Code::NotHolder => "work_find with mine lists your own leases.",
        Code::NoDaemon => "Ask the user to run `harnessctl up`.",
        Code::OutcomeUnknown => "See with work_find whether it took effect, before you call again.",
        _ => &error.hint,
    };
    reply["error"]["hint"] = hint.into();
    text(reply)
}

/// Removes the fields that are null, false or empty.
pub fn without_empty(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !(value.is_null() || *value == false || *value == "" || *value == json!([])));
    }
    object
}

/// The largest page that fits a reply. A smaller one is fetched again, and not cut, so that its cursor is right.
pub async fn page(fetch: impl AsyncFn(usize) -> Result<Value>) -> Result<Value> {
    let mut reply = Value::Null;
    for size in PAGE_SIZES {
        reply = fetch(size).await?;
        if let Some(fields) = reply.as_object_mut() {
            fields.retain(|_, value| !value.is_null() && *value != false);
            fields.extend(fields.contains_key("next").then(|| ("more".into(), NEXT_PAGE.into())));
        }
        if quoted_bytes(&reply) <= MAX_BYTES {
            break;
        }
    }
    Ok(reply)
}

/// Puts as much of `text` as fits, from byte `start`, in `reply[key]`, and says where it goes on.
pub fn excerpt(reply: &mut Value, key: &str, text: &str, start: usize, tool: &str) {
    let start = text.ceil_char_boundary(start);
    let mut end = text.floor_char_boundary(start + EXCERPT_BYTES);
    while quoted_bytes(&text[start..end].into()) > EXCERPT_BYTES * 5 / 4 {
        end = text.floor_char_boundary(start.midpoint(end));
    }
    if start < end {
        reply[key] = text[start..end].into();
    }
    if end < text.len() {
        reply["next"] = end.to_string().into();
        reply["more"] = format!("For the rest, call {tool} with its id and `next` as cursor.").into();
    }
}

pub fn clip(text: &str, chars: usize) -> String {
    format!("{text:.chars$}{}", text.chars().nth(chars).map_or("", |_| "..."))
}

fn quoted_bytes(value: &Value) -> usize {
    Value::from(value.to_string()).to_string().len()
}

/// Halves the largest string or list in `value`. Returns false if there is nothing left to cut.
fn halve_largest(value: &mut Value) -> bool {
    match value {
        Value::String(text) if text.len() > 100 => *text = clip(text, text.chars().count() / 2),
        Value::Array(all) if all.len() > 1 => all.truncate(all.len() / 2),
        Value::Array(all) => return all.first_mut().is_some_and(halve_largest),
        Value::Object(fields) => {
            return fields.values_mut().max_by_key(|value| quoted_bytes(value)).is_some_and(halve_largest);
        }
        _ => return false,
    }
    true
}
