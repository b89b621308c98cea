//! YAML, whose parser gives events and where each starts.

use std::ops::Range;

use harness_proto::without_bom;
use yaml_rust2::Event;
use yaml_rust2::parser::Parser;
use yaml_rust2::scanner::{Marker, TScalarStyle};

use super::{MAX_DEPTH, Outline, Scalar, below};

/// A collection that has started and not ended.
struct Open {
    keys: Vec<String>,
    kind: Kind,
}

enum Kind {
    /// A mapping, with the key whose value comes next.
    Mapping(Option<String>),
    Sequence(Vec<Option<Range<usize>>>),
}

impl Outline {
    pub(super) fn read_yaml(&mut self, text: &str) -> Result<(), String> {
        let body = without_bom(text);
        let line_starts: Vec<_> =
            [text.len() - body.len()].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        let mut parser = Parser::new_from_str(body);
        let mut open = Vec::<Open>::new();
        loop {
            let (event, marker) = parser.next_token().map_err(|cause| cause.to_string())?;
            let (value, span, kind) = match event {
                Event::StreamEnd => return Ok(()),
                Event::Scalar(value, style, ..) => {
                    let span = locate(text, &line_starts, marker, &value, style);
                    (Some((value, style)), span, None)
                }
                // What it stands for is not followed, so to the inspection it is a value like no other.
                Event::Alias(anchor) => (Some((format!("*{anchor}"), TScalarStyle::Plain)), None, None),
                Event::MappingStart(..) => (None, None, Some(Kind::Mapping(None))),
                Event::SequenceStart(..) => (None, None, Some(Kind::Sequence(Vec::new()))),
                Event::MappingEnd | Event::SequenceEnd => {
                    if let Some(Open { keys, kind: Kind::Sequence(items) }) = open.pop() {
                        self.list(&keys, items.into_iter().collect());
                    }
                    continue;
                }
                _ => continue,
            };
            let keys = match open.last_mut() {
                None => Vec::new(),
                Some(Open { keys, kind: Kind::Sequence(items) }) => {
                    items.push(span.clone());
                    keys.clone()
                }
                Some(Open { keys, kind: Kind::Mapping(pending) }) => match pending.take() {
                    Some(key) => below(keys, &key)?,
                    None => {
                        *pending = Some(value.ok_or("a key is not a plain value")?.0);
                        continue;
                    }
                },
            };
            if let Some((value, style)) = value {
                self.leaf(&keys, if style == TScalarStyle::Plain { plain(&value) } else { Scalar::Text(value) }, span);
            }
            open.extend(kind.map(|kind| Open { keys, kind }));
            if open.len() > MAX_DEPTH {
                return Err(format!("it nests more than {MAX_DEPTH} deep"));
            }
        }
    }
}

/// Goes by line and column, since a marker's index counts bytes in some places and characters in others.
fn locate(text: &str, line_starts: &[usize], at: Marker, value: &str, style: TScalarStyle) -> Option<Range<usize>> {
    let written = match style {
        TScalarStyle::Plain => value.to_owned(),
        TScalarStyle::SingleQuoted => format!("'{value}'"),
        TScalarStyle::DoubleQuoted => format!("\"{value}\""),
        _ => return None,
    };
    let line = *line_starts.get(at.line().checked_sub(1)?)?;
    let start = line + text[line..].char_indices().nth(at.col())?.0;
    (!written.is_empty() && text[start..].starts_with(&written)).then(|| start..start + written.len())
}

fn plain(value: &str) -> Scalar {
    match value.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Scalar::Switch(true),
        "false" | "no" | "off" => Scalar::Switch(false),
        _ => Scalar::number(value),
    }
}
