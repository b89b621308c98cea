//! Turns a regular expression for commands, such as `^git (status|log)\b`, into the patterns that rules judge.

use std::iter::Peekable;
use std::str::Chars;

const MAX_PATTERNS: usize = 64;
/// A longer expression is judged by its start.
const MAX_BYTES: usize = 1024;
const MAX_NESTING: usize = 8;
const END: &str = "\0";

/// Only `.*` and an open end leave the agent a free choice. Any narrower class stands as `?`.
pub fn patterns(expression: &str) -> Vec<String> {
    let pattern = |text: String| match text.split_once(END) {
        Some((closed, _)) => closed.into(),
        None if matches!(text.trim(), "" | "?") => "*".into(),
        None => format!("{} *", text.trim_end()),
    };
    let start = &expression[..expression.floor_char_boundary(MAX_BYTES)];
    choices(&mut start.chars().peekable(), 0).into_iter().map(pattern).collect()
}

/// Reads to the end of the group.
fn choices(rest: &mut Peekable<Chars>, depth: usize) -> Vec<String> {
    let mut all = Vec::new();
    let mut starts = vec![String::new()];
    while let Some(c) = rest.next().filter(|c| *c != ')') {
        let mut parts = match c {
            '|' => {
                all.append(&mut starts);
                starts.push(String::new());
                continue;
            }
            '(' if depth < MAX_NESTING => group(rest, depth),
            _ => vec![single(c, rest)],
        };
        match rest.next_if(|next| "?*+".contains(*next)) {
            Some('*' | '+') if c == '.' => parts = vec!["*".into()],
            Some('?') => parts.push(String::new()),
            _ => {}
        }
        let joined = starts.iter().flat_map(|start| parts.iter().map(move |part| format!("{start}{part}")));
        starts = joined.take(MAX_PATTERNS).collect();
    }
    all.into_iter().chain(starts).take(MAX_PATTERNS).collect()
}

fn group(rest: &mut Peekable<Chars>, depth: usize) -> Vec<String> {
    let only_looks = rest.next_if_eq(&'?').is_some() && rest.next() != Some(':');
    let inner = choices(rest, depth + 1);
    if only_looks { vec![String::new()] } else { inner }
}

fn single(c: char, rest: &mut Peekable<Chars>) -> String {
    match c {
        '^' => String::new(),
        '$' => END.into(),
        '.' => "?".into(),
        '[' => {
            rest.find(|c| *c == ']');
            "?".into()
        }
        '\\' => match rest.next() {
            Some('s') => " ".into(),
            Some('b') | None => String::new(),
            Some('S' | 'w' | 'd' | '*') => "?".into(),
            Some(escaped) => escaped.into(),
        },
        _ => c.into(),
    }
}
