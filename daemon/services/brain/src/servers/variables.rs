//! Fills in the variables of a server's entry, as its host would.

use std::path::Path;

use harness_config::hosts::AgentHost;
use harness_config::hosts::mcp::Variables;
use harness_proto::{Code, Result};

#[derive(Clone, Copy)]
pub(super) struct Filler<'a> {
    pub root: &'a Path,
    pub syntax: Variables,
}

impl Filler<'_> {
    pub fn fill(self, mut text: &str) -> Result<String> {
        let mut filled = String::new();
        while let Some(first) = text.chars().next() {
            let (value, rest) = self.reference(text)?.unwrap_or_else(|| (first.into(), &text[first.len_utf8()..]));
            filled += &value;
            text = rest;
        }
        Ok(filled)
    }

    /// The value of the reference that `text` starts with, and what follows it.
    fn reference(self, text: &str) -> Result<Option<(String, &str)>> {
        let enclosed = |opening| text.strip_prefix(opening)?.split_once('}');
        Ok(match self.syntax {
            Variables::None => None,
            Variables::Tagged if enclosed("{file:").is_some() => {
                return Err(Code::UnsupportedFormat.error(
                    "its entry has a {file:...}, which an approval would not cover",
                    "Pass that value in a variable, as {env:NAME}.",
                ));
            }
            Variables::Tagged => enclosed("{env:").map(|(name, rest)| (std::env::var(name).unwrap_or_default(), rest)),
            Variables::Braced | Variables::BracedOrBare => match enclosed("${") {
                Some((reference, rest)) => Some((self.braced(reference)?, rest)),
                None => bare(text).filter(|_| self.syntax == Variables::BracedOrBare),
            },
        })
    }

    /// `NAME`, `NAME:-default`, `env:NAME` or a host's name for a folder.
    fn braced(self, reference: &str) -> Result<String> {
        let (name, default) = reference.split_once(":-").map_or((reference, None), |(name, or)| (name, Some(or)));
        let value = match name.strip_prefix("env:").unwrap_or(name) {
            name if names_project_folder(name) => Ok(self.root.display().to_string()),
            "userHome" => required("HOME"),
            name => required(name),
        };
        match default {
            Some(default) => Ok(value.ok().filter(|value| !value.is_empty()).unwrap_or_else(|| default.into())),
            None => value,
        }
    }
}

pub(super) fn required(name: &str) -> Result<String> {
    std::env::var(name).map_err(|_| {
        Code::InvalidConfig.error(
            format!("its entry needs ${{{name}}}, which has no value here"),
            "Set that variable, or give it a default as ${NAME:-default}.",
        )
    })
}

/// `$NAME`, which stays as it is if that has no value.
fn bare(text: &str) -> Option<(String, &str)> {
    let text = text.strip_prefix('$')?;
    let (name, rest) = text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len()));
    Some((std::env::var(name).ok()?, rest))
}

fn names_project_folder(name: &str) -> bool {
    name == "workspaceFolder"
        || AgentHost::having(|host| &host.program).any(|(_, program)| program.project_variable == Some(name))
}
