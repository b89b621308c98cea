//! What every call says in its headers: who is asking, about which space, and for how long.

use std::str::FromStr;
use std::sync::{Arc, OnceLock};

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use harness_config::Processes;
use harness_proto::api::{DEFAULT_TIMEOUT, MAX_TIMEOUT, header};
use harness_proto::board::lease::Process;
use harness_proto::board::member::Role;
use harness_proto::policy::token::{Bearer, MadeWith, Token};
use harness_proto::policy::{Action, Group, Need, Via};
use harness_proto::{Agent, Code, Error, Name, Result, Span};
use tokio::time::Instant;

use super::Api;
use super::lineage::PeerProcess;
use crate::access::{AccessRequest, LiveToken, Principal};
use crate::cluster::{Space, authorize, no_space};
use crate::runtime::uncancellable;
use crate::space::Caller;

#[derive(Clone)]
pub struct Context {
    pub api: Arc<Api>,
    pub caller: Caller,
    pub token: Option<(Bearer, Token)>,
    space: Option<Name>,
    via: Via,
    process: Option<PeerProcess>,
    /// Found out only for a call that it matters to, since it reads the table of processes.
    is_in_attempt: OnceLock<bool>,
}

impl Context {
    /// A token says who is calling, and in which space. Without one the daemon's user may be any agent.
    pub async fn new(api: Arc<Api>, headers: &HeaderMap, process: Option<PeerProcess>) -> Result<Self> {
        let timeout = read(headers, header::TIMEOUT_MS)?.map_or(DEFAULT_TIMEOUT, Span).min(MAX_TIMEOUT);
        let (mut agent, mut space): (Option<Name>, Option<Name>) =
            (read(headers, header::AGENT)?, read(headers, header::SPACE)?);
        let mut via = if read(headers, header::VIA)? == Some(Via::Mcp) { Via::Mcp } else { Via::Socket };
        let mut token = None;
        if api.needs_token || headers.contains_key(AUTHORIZATION) {
            let shown = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
            let (_, text) =
                shown.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).ok_or_else(Bearer::refused)?;
            let bearer = text.parse()?;
            let LiveToken { token: terms, limiter } = api.tokens.recognize(&bearer)?;
            limiter.acquire(1).await?;
            let is_its_space = |name| {
                api.spaces.find(Some(name)).is_ok_and(|found| found.is_some_and(|space| space.id == terms.space))
            };
            if agent.is_some_and(|agent| agent != terms.agent) || !space.as_ref().is_none_or(is_its_space) {
                let message = format!("this token is only for the agent {}, in one space", terms.agent);
                return Err(Code::Denied.error(message, "Leave out --agent and --space."));
            }
            (agent, space) = (Some(terms.agent.clone()), Some(terms.space.to_string().parse()?));
            (via, token) = (if via == Via::Mcp { via } else { Via::Token }, Some((bearer, terms)));
        }
        let caller = Caller {
            agent: agent.map_or_else(|| "api".parse(), Ok)?,
            request_id: read(headers, header::REQUEST_ID)?.unwrap_or_else(|| uuid::Uuid::now_v7().into()),
            deadline: Instant::now() + timeout.duration(),
        };
        Ok(Self { api, caller, token, space, via, process, is_in_attempt: OnceLock::new() })
    }

    pub async fn authorize(&self, need: Need) -> Result<()> {
        // The handler will say what is wrong with the space, if it needs one.
        let space = self.api.spaces.find(self.space.as_ref()).ok().flatten();
        authorize(&self.api.policy, space.as_deref(), &self.access_request(space.as_deref(), need)).recorded().await
    }

    pub async fn authorize_all(&self, needs: Vec<Need>) -> Result<()> {
        for need in needs {
            self.authorize(need).await?;
        }
        Ok(())
    }

    pub fn access_request(&self, space: Option<&Space>, need: Need) -> AccessRequest {
        let in_scope = self.token.as_ref().is_none_or(|(_, token)| token.allows(need.action));
        let is_grave = matches!(need.action.group(), Group::Govern | Group::Admin) || need.action == Action::Tokens;
        let is_in_attempt = || self.process.is_some_and(|process| process.is_in_attempt(&self.api.home.real_dir()));
        let via = if is_grave && *self.is_in_attempt.get_or_init(is_in_attempt) { Via::Attempt } else { self.via };
        AccessRequest { principal: self.principal(space), via, in_scope, need }
    }

    /// A node in no space is a peer of the one that it would start.
    pub fn principal(&self, space: Option<&Space>) -> Principal {
        let agent = Some(&self.caller.agent);
        let alone = || Principal::Member { node: self.api.node.name.clone(), role: Role::Peer, agent: agent.cloned() };
        space
            .and_then(|space| Some(Principal::of(space.roster().known(self.api.net.id())?, agent)))
            .unwrap_or_else(alone)
    }

    /// Whether the system names this process as the one at the other end of the socket.
    pub fn is_caller(&self, pid: u32) -> bool {
        self.process.is_some_and(|process| process.0 == Some(pid))
    }

    /// Whether policy allows the caller an action in general. A no is not recorded as a denial.
    pub fn may(&self, space: Option<&Space>, action: Action) -> bool {
        let request = self.access_request(space, action.into());
        self.api.policy.decide(space.map(|space| &space.name), &request).verdict.allowed
    }

    /// The process that a lease is to live as long as. A caller with a token has other pids than ours.
    pub fn identify(&self, process: Option<Process>) -> Result<Option<Process>> {
        if self.token.is_some() && process.is_some() {
            return Err(
                Code::Denied.error("a caller with a token can't tie a lease to a pid", "Use `run`, or renew it.")
            );
        }
        process.map(|process| find_process(process.pid)).transpose()
    }

    /// Runs `make` with the caller's token, for a ticket or a grant that must end when that does.
    pub async fn tied_to_token<R, F: Future<Output = Result<R>>>(
        &self,
        space: &Space,
        make: impl FnOnce(Option<MadeWith>) -> F,
    ) -> Result<R> {
        let Some((bearer, token)) = &self.token else { return make(None).await };
        let made = make(Some(MadeWith { id: token.id.clone(), expires_at: token.expires_at })).await;
        // A revocation in the meantime may have found nothing on the board yet.
        if let Err(revoked) = self.api.tokens.recognize(bearer) {
            return Err(space.end_revoked(self.caller.deadline).await.err().unwrap_or(revoked));
        }
        made
    }

    pub fn agent(&self) -> Agent {
        Agent { node: self.api.net.id(), name: self.caller.agent.clone() }
    }

    /// `None` on a node that is in no space. A read never makes one, so a fresh node can still join just one.
    pub fn space_if_any(&self) -> Result<Option<Arc<Space>>> {
        let space = self.api.spaces.find(self.space.as_ref())?;
        space.iter().for_each(|space| space.mail.directory.touch(&self.caller.agent));
        Ok(space)
    }

    pub fn space(&self) -> Result<Arc<Space>> {
        self.space_if_any()?.ok_or_else(no_space)
    }

    /// The call's space, which is created if the node has never had one. Calls that write use this.
    pub async fn space_or_first(&self) -> Result<Arc<Space>> {
        let spaces = self.api.spaces.clone();
        match self.space_if_any()? {
            Some(space) => Ok(space),
            None => uncancellable(async move { spaces.first().await }).await,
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

/// The process that has this pid now.
fn find_process(pid: u32) -> Result<Process> {
    Processes::default().with_pid(pid).map(|found| found.process).ok_or_else(|| {
        Error::invalid(
            format!("there is no process {pid} on this machine"),
            "Give --pid a running process, such as $$ in a shell.",
        )
    })
}
