//! What every call says in its headers: who is asking, about which space, and for how long.

use std::str::FromStr;
use std::sync::Arc;

use axum::http::HeaderMap;
use harness_proto::api::{DEFAULT_TIMEOUT, MAX_TIMEOUT, header};
use harness_proto::{Agent, Error, Name, Result, Span};
use tokio::time::Instant;

use super::Api;
use crate::space::{Caller, Space};
use crate::spaces::no_space;
use crate::tasks::to_the_end;

pub struct Context {
    pub api: Api,
    pub caller: Caller,
    space: Option<Name>,
}

impl Context {
    pub fn new(api: Api, headers: &HeaderMap) -> Result<Self> {
        let timeout = read(headers, header::TIMEOUT_MS)?.map_or(DEFAULT_TIMEOUT, Span).min(MAX_TIMEOUT);
        let caller = Caller {
            agent: read(headers, header::AGENT)?.map_or_else(|| "api".parse(), Ok)?,
            request_id: read(headers, header::REQUEST_ID)?.unwrap_or_else(|| uuid::Uuid::now_v7().into()),
            deadline: Instant::now() + timeout.duration(),
        };
        Ok(Self { api, caller, space: read(headers, header::SPACE)? })
    }

    pub fn agent(&self) -> Agent {
        Agent { node: self.api.spaces.host.id, name: self.caller.agent.clone() }
    }

    /// `None` on a node that is in no space. A read never makes one, so a fresh node can still join just one.
    pub fn space_if_any(&self) -> Result<Option<Arc<Space>>> {
        let space = self.api.spaces.find(self.space.as_ref())?;
        space.iter().for_each(|space| space.post.directory.saw(&self.caller.agent));
        Ok(space)
    }

    pub fn space(&self) -> Result<Arc<Space>> {
        self.space_if_any()?.ok_or_else(no_space)
    }

    /// For a call that has something to put in a space.
    pub async fn space_or_first(&self) -> Result<Arc<Space>> {
        let spaces = self.api.spaces.clone();
        match self.space_if_any()? {
            Some(space) => Ok(space),
            None => to_the_end(async move { spaces.first().await }).await,
        }
    }
}

fn read<T: FromStr<Err: std::fmt::Display>>(headers: &HeaderMap, name: &str) -> Result<Option<T>> {
    let parse = |value: &axum::http::HeaderValue| {
        let parsed = String::from_utf8_lossy(value.as_bytes()).parse();
        parsed.map_err(|cause| Error::invalid(format!("header {name}: {cause}"), "docs/api.md gives the headers."))
    };
    headers.get(name).map(parse).transpose()
}
