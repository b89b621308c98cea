//! How a server is started. Nothing here has `Debug` or `Display`, since any part may be a secret.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use harness_config::hosts::AgentHost;
use harness_proto::{Code, Digest, Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Launch {
    command: Option<String>,
    args: Vec<String>,
    /// VS Code also takes numbers, and null to leave a variable out.
    env: BTreeMap<String, Value>,
    env_file: Option<String>,
    cwd: Option<String>,
    url: Option<String>,
}

/// A launch with its variables filled in.
pub(super) struct Invocation {
    pub program: PathBuf,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    pub dir: PathBuf,
}

impl Launch {
    pub fn check(&self) -> Result<(), &'static str> {
        let given = self.command.as_ref().or(self.url.as_ref()).is_some_and(|text| !text.trim().is_empty());
        if given { Ok(()) } else { Err("it has neither a command nor a url") }
    }

    /// The file name of the command, which is all of a launch that is ever shown.
    pub fn program(&self) -> Option<&str> {
        let first = self.command.as_ref()?.split_whitespace().find(|word| !word.contains('='))?;
        first.rsplit('/').next()
    }

    pub fn is_remote(&self) -> bool {
        self.command.is_none()
    }

    pub fn is_ours(&self) -> bool {
        self.command.as_ref().is_some_and(|command| Path::new(command).ends_with("harnessctl"))
            && self.args.iter().any(|arg| arg == "mcp")
    }

    /// What an approval is bound to. The root is part of it, since `node server.js` is another program elsewhere.
    pub fn digest(&self, root: &Path, name: &str) -> Digest {
        let launch = serde_json::json!([name, self]).to_string();
        Digest::of_parts([root.as_os_str().as_bytes(), b"\0", launch.as_bytes()])
    }

    pub fn invocation(&self, root: &Path, expands: bool) -> Result<Invocation> {
        if self.env_file.is_some() {
            return Err(Code::UnsupportedFormat.error(
                "its entry has an envFile, which an approval would not cover",
                "Pass those variables in `env`, as ${env:NAME}.",
            ));
        }
        let fill = |text: &str| if expands { expand(text, root) } else { Ok(text.to_owned()) };
        let variable = |(name, value): (&String, &Value)| {
            Ok((name.clone(), value.as_str().map_or_else(|| Ok(value.to_string()), fill)?))
        };
        let dir = root.join(fill(self.cwd.as_deref().unwrap_or_default())?);
        let command = fill(self.command.as_deref().unwrap_or_default())?;
        Ok(Invocation {
            program: if command.contains('/') { dir.join(command) } else { command.into() },
            args: self.args.iter().map(|arg| fill(arg)).collect::<Result<_>>()?,
            env: self.env.iter().filter(|(_, value)| !value.is_null()).map(variable).collect::<Result<_>>()?,
            dir,
        })
    }
}

/// Fills in `${NAME}`, `${NAME:-default}`, `${env:NAME}` and the hosts' names for folders.
fn expand(mut text: &str, root: &Path) -> Result<String> {
    let mut filled = String::new();
    while let Some((before, (reference, after))) =
        text.split_once("${").and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
    {
        let (name, default) = reference.split_once(":-").map_or((reference, None), |(name, or)| (name, Some(or)));
        let value = match name.strip_prefix("env:").unwrap_or(name) {
            name if names_project_folder(name) => Some(root.display().to_string()),
            "userHome" => std::env::var("HOME").ok(),
            name => std::env::var(name).ok(),
        };
        let value = value.filter(|value| !value.is_empty() || default.is_none());
        filled.extend([before, value.as_deref().or(default).ok_or_else(|| unset(name))?]);
        text = after;
    }
    Ok(filled + text)
}

fn names_project_folder(name: &str) -> bool {
    name == "workspaceFolder"
        || AgentHost::having(|host| &host.program).any(|(_, program)| program.project_variable == Some(name))
}

fn unset(name: &str) -> Error {
    Code::InvalidConfig.error(
        format!("its entry needs ${{{name}}}, which has no value here"),
        "Set that variable, or give it a default as ${NAME:-default}.",
    )
}
