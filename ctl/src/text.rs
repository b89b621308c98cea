//! Wording that both messages and reports use.

use std::fmt::Display;

use harness_proto::Span;

/// `1 item` or `3 items`.
pub fn count(number: impl Display, thing: &str) -> String {
    let number = number.to_string();
    format!("{number} {thing}{}", if number == "1" { "" } else { "s" })
}

/// A span in its largest unit: `40s`, `15m`.
pub fn brief(span: Span) -> String {
    let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m")];
    let (size, unit) = units.into_iter().find(|(size, _)| span.0 >= size - size / 100).unwrap_or((1000, "s"));
    format!("{}{unit}", (span.0 + size / 2) / size)
}
