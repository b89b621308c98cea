//! How a server is started or reached. Nothing here has `Debug` or `Display`, since any part may be a secret.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use harness_proto::{Code, Digest, Result};
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::remote::Endpoint;
use super::variables::{Filler, required};
use crate::http::{Url, parse_url};
use crate::login::ClientSettings;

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
    // These are left out of a command's digest, so that its stored approval holds.
    #[serde(skip_serializing)]
    headers: BTreeMap<String, Value>,
    /// For each header, the variable that holds its value.
    #[serde(skip_serializing)]
    header_variables: BTreeMap<String, String>,
    #[serde(skip_serializing)]
    bearer_variable: Option<String>,
    /// Each host has its own keys here, and OpenCode also takes `false`.
    #[serde(skip_serializing)]
    oauth: Value,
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
        let launch = match self.is_remote() {
            true => {
                serde_json::json!([name, self, self.headers, self.header_variables, self.bearer_variable, self.oauth])
            }
            false => serde_json::json!([name, self]),
        };
        Digest::of_parts([root.as_os_str().as_bytes(), b"\0", launch.to_string().as_bytes()])
    }

    pub fn invocation(&self, filler: Filler) -> Result<Invocation> {
        if self.env_file.is_some() {
            return Err(Code::UnsupportedFormat.error(
                "its entry has an envFile, which an approval would not cover",
                "Pass those variables in `env`, as ${env:NAME}.",
            ));
        }
        let dir = filler.root.join(filler.fill(self.cwd.as_deref().unwrap_or_default())?);
        let command = filler.fill(self.command.as_deref().unwrap_or_default())?;
        Ok(Invocation {
            program: if command.contains('/') { dir.join(command) } else { command.into() },
            args: self.args.iter().map(|arg| filler.fill(arg)).collect::<Result<_>>()?,
            env: filled(&self.env, filler)?,
            dir,
        })
    }

    pub fn url(&self, filler: Filler) -> Result<Url> {
        parse_url(&filler.fill(self.url.as_deref().unwrap_or_default())?, "its url")
    }

    pub fn endpoint(&self, filler: Filler) -> Result<Endpoint> {
        let mut given = filled(&self.headers, filler)?;
        for (name, variable) in &self.header_variables {
            given.extend(std::env::var(variable).ok().map(|value| (name.clone(), value)));
        }
        if let Some(variable) = &self.bearer_variable {
            given.push((AUTHORIZATION.to_string(), format!("Bearer {}", required(variable)?)));
        }
        let mut headers = HeaderMap::new();
        for (name, value) in given {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.trim()).ok());
            header.and_then(|(name, value)| headers.try_insert(name, value).ok()).ok_or_else(|| {
                Code::InvalidConfig.error("its entry has a header that can't be sent", "Give each as one line of text.")
            })?;
        }
        Ok(Endpoint { url: self.url(filler)?, headers })
    }

    pub fn client_settings(&self, filler: Filler) -> Result<ClientSettings> {
        let text = |keys: &[&str]| {
            keys.iter().find_map(|key| self.oauth[key].as_str()).map(|text| filler.fill(text)).transpose()
        };
        let listed = self.oauth["scopes"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let spaced = text(&["scopes", "scope"])?.unwrap_or_default();
        let at_port = self.oauth["callbackPort"].as_u64().map(|port| format!("http://localhost:{port}/callback"));
        Ok(ClientSettings {
            id: text(&["clientId", "client_id"])?,
            secret: text(&["clientSecret"])?,
            scopes: listed.chain(spaced.split_whitespace()).map(Into::into).collect(),
            redirect_uri: text(&["redirectUri"])?.or(at_port),
        })
    }
}

fn filled(values: &BTreeMap<String, Value>, filler: Filler) -> Result<Vec<(String, String)>> {
    let pair = |(name, value): (&String, &Value)| {
        Ok((name.clone(), value.as_str().map_or_else(|| Ok(value.to_string()), |text| filler.fill(text))?))
    };
    values.iter().filter(|(_, value)| !value.is_null()).map(pair).collect()
}
