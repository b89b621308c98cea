//! RFC 8785 canonical JSON, less the numbers that two programs could read differently.
//!
//! `serde_jcs` is the reference: it writes the fractions here, and a property test holds the rest of
//! this writer, which is several times faster, to it.

use serde::Serialize;
use serde_json::{Number, Value};

use crate::{Code, Error, Result};

/// Above this, neighbouring integers share one double, and so would share one signature.
pub const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;

pub fn to_string(value: &impl Serialize) -> Result<String> {
    render(&serde_json::to_value(value).map_err(Error::internal)?)
}

pub fn render(value: &Value) -> Result<String> {
    let mut out = Vec::with_capacity(512);
    write(value, &mut out)?;
    String::from_utf8(out).map_err(Error::internal)
}

/// Parses text that must already be canonical, which also rules out duplicate keys.
pub fn parse(text: &str) -> Result<Value> {
    let value = serde_json::from_str(text).map_err(|cause| refuse(format!("not JSON: {cause}")))?;
    if render(&value)? != text {
        return Err(refuse("the JSON is not in canonical form".into()));
    }
    Ok(value)
}

fn write(value: &Value, out: &mut Vec<u8>) -> Result<()> {
    match value {
        Value::Number(number) => write_number(number, out)?,
        Value::Array(elements) => {
            out.push(b'[');
            for (index, element) in elements.iter().enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                write(element, out)?;
            }
            out.push(b']');
        }
        Value::Object(members) => {
            let mut members: Vec<_> = members.iter().collect();
            members.sort_by(|(a, _), (b, _)| a.encode_utf16().cmp(b.encode_utf16()));
            out.push(b'{');
            for (index, (key, member)) in members.into_iter().enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                serde_json::to_writer(&mut *out, key).map_err(Error::internal)?;
                out.push(b':');
                write(member, out)?;
            }
            out.push(b'}');
        }
        Value::Null | Value::Bool(_) | Value::String(_) => {
            serde_json::to_writer(out, value).map_err(Error::internal)?
        }
    }
    Ok(())
}

fn write_number(number: &Number, out: &mut Vec<u8>) -> Result<()> {
    let double = number.as_f64().unwrap_or(f64::NAN);
    if double == 0.0 && double.is_sign_negative() {
        return Err(refuse("negative zero has no canonical form of its own".into()));
    }
    // From 1e21 on, a number is written with an exponent and nobody takes it for an exact integer.
    if double.abs() > MAX_SAFE_INTEGER as f64 && double.abs() < 1e21 {
        return Err(refuse(format!("the integer {number} is beyond 2^53")));
    }
    if number.is_f64() {
        serde_jcs::to_writer(out, &double).map_err(Error::internal)
    } else {
        serde_json::to_writer(out, number).map_err(Error::internal)
    }
}

fn refuse(message: String) -> Error {
    Code::MalformedEnvelope.error(message, "Send RFC 8785 canonical JSON, with integers below 2^53.")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn json() -> impl Strategy<Value = Value> {
        let text = || prop::collection::vec(any::<char>(), 0..6).prop_map(String::from_iter);
        let safe = MAX_SAFE_INTEGER as i64;
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::from),
            (-safe..=safe).prop_map(Value::from),
            prop::num::f64::NORMAL
                .prop_filter("unsafe integer", |f| !(9e15..1e21).contains(&f.abs()))
                .prop_map(Value::from),
            text().prop_map(Value::from),
        ];
        leaf.prop_recursive(3, 32, 6, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..6).prop_map(Value::from),
                prop::collection::vec((text(), inner), 0..6).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn agrees_with_serde_jcs(value in json()) {
            let text = render(&value).unwrap();
            prop_assert_eq!(&text, &serde_jcs::to_string(&value).unwrap());
            prop_assert!(parse(&text).is_ok());
        }
    }

    #[test]
    fn ambiguous_text_is_refused() {
        let deep = "[".repeat(1000);
        let texts =
            [r#"{"a":1,"a":1}"#, r#"{"b":1,"a":1}"#, r#""\ud800""#, "-0", "9007199254740992", "-9007199254740993"];
        for text in texts.into_iter().chain(["100000000000000000000", "1.0", " 1", &deep]) {
            assert_eq!(parse(text).unwrap_err().code, Code::MalformedEnvelope, "{text}");
        }
        assert!(parse("9007199254740991").is_ok());
    }
}
