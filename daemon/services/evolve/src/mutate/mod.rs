//! The changes that can be made to one surface: by rule here, and by a model in [`reflect`].

pub mod reflect;

mod sections;

use std::ops::Range;

use crate::outline::{Format, Leaf, List, Outline, Scalar};

/// Numbers that name a thing, where others measure one.
const NAMES: [&str; 6] = ["version", "schema", "schemaversion", "id", "port", "seed"];
/// The most edits that are listed for one surface. Values further down the file are left alone.
const MAX_EDITS: usize = 4000;

pub struct Edit {
    /// Which value the edit changes and in which direction, but not how far. The search learns which of these help.
    pub knob: String,
    pub summary: String,
    splice: Splice,
}

enum Splice {
    Replace(Range<usize>, String),
    /// The first lies before the second.
    Swap(Range<usize>, Range<usize>),
}

/// Every single edit of `text`. All else in it, comments and layout too, stays as it is.
pub fn edits(format: Format, text: &str) -> Vec<Edit> {
    if format == Format::Prose {
        return sections::edits(text).into_iter().take(MAX_EDITS).collect();
    }
    let Ok(outline) = Outline::of(format, text) else { return Vec::new() };
    let values = outline.leaves.iter().flat_map(|leaf| of_value(leaf, text));
    values.chain(outline.lists.iter().flat_map(|list| of_list(list, format, text))).take(MAX_EDITS).collect()
}

impl Edit {
    pub fn apply(&self, text: &str) -> String {
        match &self.splice {
            Splice::Replace(span, new) => [&text[..span.start], new, &text[span.end..]].concat(),
            Splice::Swap(first, second) => {
                let between = first.end..second.start;
                let after = second.end..text.len();
                [0..first.start, second.clone(), between, first.clone(), after].map(|span| &text[span]).concat()
            }
        }
    }

    fn structural(summary: String, splice: Splice) -> Self {
        Self { knob: summary.clone(), summary, splice }
    }
}

fn of_value(Leaf { keys, value, span }: &Leaf, text: &str) -> Vec<Edit> {
    let is_name = keys.last().is_some_and(|key| NAMES.contains(&key.to_ascii_lowercase().replace('_', "").as_str()));
    let Some(span) = span.as_ref().filter(|_| !is_name) else { return Vec::new() };
    let name = keys.join(".");
    let old = &text[span.clone()];
    let mut steps: Vec<(bool, String)> = match *value {
        Scalar::Switch(is_on) => vec![(!is_on, opposite(old, is_on).into())],
        Scalar::Whole(number) => wholes(number).map(|new| (new > number, new.to_string())).collect(),
        Scalar::Decimal(number) => decimals(number).map(|new| (new > number, decimal(new))).collect(),
        Scalar::Text(_) => Vec::new(),
    };
    steps.sort();
    steps.dedup();
    let edit = |(is_up, new)| Edit {
        knob: format!("{name} {}", if is_up { "up" } else { "down" }),
        summary: format!("{name}: {old} to {new}"),
        splice: Splice::Replace(span.clone(), new),
    };
    steps.into_iter().map(edit).collect()
}

/// Near and far, since a score often stays flat until some threshold. What was not negative never becomes so.
fn wholes(number: i64) -> impl Iterator<Item = i64> {
    let wide = i128::from(number);
    let near = i128::from(number / 4).abs().max(1);
    let steps = [wide + near, wide + 2 * near, wide * 2, wide * 4, wide - near, wide / 2, wide / 4];
    let fits = move |new: &i64| *new != number && (*new >= 0 || number < 0) && new.unsigned_abs() < 1 << 53;
    steps.into_iter().filter_map(|new| new.try_into().ok()).filter(fits)
}

/// A fraction stays one.
fn decimals(number: f64) -> impl Iterator<Item = f64> {
    let is_fraction = (0.0..1.0).contains(&number);
    let shifts = [0.1, 0.25, -0.1, -0.25].map(|shift| number + shift).into_iter().filter(move |_| is_fraction);
    let steps = [0.5, 0.8, 1.25, 2.0].map(|factor| number * factor).into_iter().chain(shifts);
    let bounded = steps.map(move |new| if is_fraction { new.clamp(0.0, 1.0) } else { new });
    bounded
        .filter_map(|new| format!("{new:.3e}").parse().ok())
        .filter(move |new: &f64| new.is_finite() && *new != number)
}

/// Writes a number with a point and no exponent, which all three formats read as a decimal.
fn decimal(number: f64) -> String {
    if number.fract() == 0.0 { format!("{number:.1}") } else { number.to_string() }
}

/// The opposite boolean in the same style, since YAML also has `yes` and `on`.
fn opposite(written: &str, is_on: bool) -> &'static str {
    let pairs = [["yes", "no"], ["on", "off"]];
    let pair = pairs.into_iter().find(|pair| pair.iter().any(|word| word.eq_ignore_ascii_case(written)));
    pair.unwrap_or(["true", "false"])[usize::from(is_on)]
}

fn of_list(List { keys, items }: &List, format: Format, text: &str) -> Vec<Edit> {
    let name = keys.join(".");
    let mut edits = Vec::new();
    for (index, item) in items.iter().enumerate() {
        let shown = format!("{:.40}", text[item.clone()].split_whitespace().collect::<Vec<_>>().join(" "));
        let before = index.checked_sub(1).map(|index| &items[index]);
        // An item goes with one separator. YAML's last would leave a null behind its dash.
        let gone = match (before, items.get(index + 1)) {
            (_, Some(next)) => Some(item.start..next.start),
            (Some(before), None) => Some(before.end..item.end),
            (None, None) => (format != Format::Yaml).then(|| item.clone()),
        };
        let dropped = |span| Edit::structural(format!("{name}: drop {shown}"), Splice::Replace(span, String::new()));
        edits.extend(gone.map(dropped));
        let raised = |before: &Range<_>| Splice::Swap(before.clone(), item.clone());
        edits.extend(before.map(|before| Edit::structural(format!("{name}: move {shown} up"), raised(before))));
    }
    edits
}

#[cfg(test)]
mod tests {
    use super::*;

    fn results(format: Format, text: &str) -> Vec<String> {
        let all: Vec<_> = edits(format, text).iter().map(|edit| edit.apply(text)).collect();
        all.iter().for_each(|new| assert_eq!(format.accepts(text, new), Ok(()), "{new}"));
        all
    }

    #[test]
    fn one_value_changes_and_all_else_stays_as_written() {
        let json =
            "{\"é\": \"ü\", \"version\": 1, \"n\": 2, // why\n \"on\": true, \"r\": 0.5, \"l\": [\"a\", \"b\"]}\n";
        let toml = "version = 1 # é\nn = 2\non = true\n[t]\nr = 0.5\nl = [\"a\", \"b\"]\n[[u]]\nx = 'y'\n";
        let yaml = "version: 1\nb: |\n  é ü\nn: 2 # why\né: {x: true, r: 0.5}\nl: [\"a\", \"b\"]\n";
        for (format, clean) in [(Format::Json, json), (Format::Toml, toml), (Format::Yaml, yaml)] {
            for text in [clean.to_owned(), format!("\u{feff}{}", clean.replace('\n', "\r\n"))] {
                let all = results(format, &text);
                let pair = "\"a\", \"b\"";
                for (old, new) in
                    [("2", "4"), ("true", "false"), ("0.5", "1.0"), (pair, "\"a\""), (pair, "\"b\", \"a\"")]
                {
                    assert!(all.contains(&text.replace(old, new)), "{format:?}: {old} to {new}");
                }
                assert!(edits(format, &text).iter().all(|edit| !edit.summary.contains("version")));
            }
        }
    }

    #[test]
    fn block_lists_and_extreme_numbers_stay_well_formed() {
        let all = results(Format::Yaml, "l:\n  - a\n  - b\nfast: no\n");
        assert!(all.contains(&"l:\n  - b\nfast: no\n".into()) && all.contains(&"l:\n  - a\n  - b\nfast: yes\n".into()));
        assert!(
            !results(Format::Json, "[9223372036854775807, -9223372036854775808, 1.7e308, 1e-300, 0, 0.0]").is_empty()
        );
    }

    #[test]
    fn sections_move_and_go_whole() {
        let top = "---\n# name: x\n---\n# Title\n\n";
        let a = "## A\n```sh\n# no heading\n```\n### Deep\nx\n";
        let b = "## B\ny\n";
        let all = results(Format::Prose, &[top, a, b.trim_end()].concat());
        assert!(all.contains(&[top, b.trim_end()].concat()) && all.contains(&[top, a].concat()));
        assert!(all.contains(&[top, b, a.trim_end()].concat()));
        assert!(all.iter().all(|text| text.starts_with(top)), "{all:?}");
    }
}
