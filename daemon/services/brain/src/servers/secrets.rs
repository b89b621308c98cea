//! Takes what a server was given back out of what it says.

use super::launch::Invocation;
use super::remote::Endpoint;
use crate::tool::Tool;

const MARK: &str = "[redacted]";
/// A value under a name such as `TOKEN` is hidden from this length, and any other from the next.
const MIN_SECRET_BYTES: usize = 4;
const MIN_VALUE_BYTES: usize = 8;

pub(super) struct Secrets {
    /// Longest first, so that no part of one is left beside another's mark.
    values: Vec<(String, Certainty)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Certainty {
    Named,
    /// Any other argument or variable. It may as well be the name of a tool, so names keep it.
    Possible,
}

impl Secrets {
    pub fn of_command(invocation: &Invocation) -> Self {
        let inherited: Vec<_> = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .filter(|(name, value)| sounds_secret(name) && value.len() >= MIN_VALUE_BYTES)
            .collect();
        let variables = invocation.env.iter().chain(&inherited).map(|(name, value)| (name.as_str(), value.as_str()));
        let flags = std::iter::once("").chain(invocation.args.iter().map(String::as_str));
        let arguments = flags.zip(&invocation.args).map(|(flag, arg)| arg.split_once('=').unwrap_or((flag, arg)));
        let whole = invocation.args.iter().map(|arg| ("", arg.as_str()));
        Self::among(variables.chain(arguments).chain(whole))
    }

    pub fn of_endpoint(Endpoint { url, headers }: &Endpoint) -> Self {
        let query: Vec<_> = url.query_pairs().collect();
        let query = query.iter().map(|(name, value)| (&**name, &**value));
        let headers = headers.iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        // Some services put the key in the path, among plain words.
        let path = url.path().split('/').filter(|part| part.contains(|c: char| c.is_ascii_digit()));
        Self::among(headers.chain(query).chain(path.map(|part| ("", part))))
    }

    fn among<'a>(given: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let mut values = Vec::new();
        for (name, value) in given {
            // A header or a connection string holds its secret between separators.
            for piece in value.split([' ', ':', '@', '=', '&', '?', ',', ';', '"']).chain([value]) {
                let is_password = value.contains(&format!(":{piece}@"));
                if (sounds_secret(name) || is_password) && piece.len() >= MIN_SECRET_BYTES {
                    values.push((piece.to_owned(), Certainty::Named));
                } else if piece.len() >= MIN_VALUE_BYTES {
                    let is_random = piece.contains(|c: char| c.is_ascii_digit());
                    values.push((piece.to_owned(), if is_random { Certainty::Named } else { Certainty::Possible }));
                }
            }
        }
        values.sort_by_key(|(value, _)| std::cmp::Reverse(value.len()));
        Self { values }
    }

    pub fn hide(&self, text: &str) -> String {
        self.values.iter().fold(text.into(), |text, (value, _)| text.replace(value, MARK))
    }

    pub fn hide_in(&self, tool: Tool) -> Tool {
        let named = self.values.iter().filter(|(_, certainty)| *certainty == Certainty::Named);
        let name = named.fold(tool.name, |name, (value, _)| name.replace(value, MARK));
        Tool { name, description: self.hide(&tool.description), details: self.hide(&tool.details), ..tool }
    }
}

fn sounds_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["key", "token", "secret", "pass", "auth", "credential"].iter().any(|word| name.contains(word))
}
