//! Which agents a server acts for, and where each of them works.
//!
//! A host may start one server for several conversations and subagents, in a folder that none of them is in.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::future::try_join_all;
use harness_proto::api::Attend;
use harness_proto::{Digest, Result, Span};
use percent_encoding::percent_decode_str;
use rmcp::{Peer, RoleServer};
use serde_json::{Map, Value};
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;

use crate::client::{Client, retry_until};
use crate::flags::Globals;
use crate::git::Repo;
use crate::ops::agent_name::{self, Caller, StartedBy};
use crate::ops::session::Session;

/// Longer than the daemon ever holds an `attend` open for a renewal.
const ATTEND_TIMEOUT: Span = Span::seconds(45);
/// How soon the server notices that a conversation has begun or ended.
const LOOK_EVERY: Duration = Duration::from_secs(1);
const ROOTS_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_FOLDERS: usize = 64;
/// The argument in which our OpenCode plugin names the conversation.
const CONVERSATION_ARGUMENT: &str = "_conversation";

pub struct Callers {
    globals: Globals,
    /// The folders that the host has open. `None` until it has been asked.
    roots: Mutex<Option<Vec<PathBuf>>>,
    /// The folders that calls have been made from.
    folders: watch::Sender<BTreeSet<PathBuf>>,
}

/// What one call says about its sender.
pub struct Origin {
    caller: Caller,
    roots: Vec<PathBuf>,
}

impl Callers {
    pub fn new(globals: Globals) -> Self {
        let folders = watch::Sender::new(std::env::current_dir().into_iter().collect());
        Self { globals, roots: Mutex::default(), folders }
    }

    pub async fn origin(&self, peer: &Peer<RoleServer>, meta: &Value, arguments: &mut Map<String, Value>) -> Origin {
        let named = arguments.remove(CONVERSATION_ARGUMENT);
        let conversation = meta["sessionId"].as_str().or(named.as_ref().and_then(Value::as_str)).map(Digest::of);
        let call = meta["claudecode/toolUseId"].as_str().map(Digest::of);
        let roots = match meta["x-codex-turn-metadata"]["workspaces"].as_object() {
            Some(workspaces) => workspaces.keys().map(Into::into).collect(),
            None => self.roots(peer).await,
        };
        Origin {
            caller: Caller { conversation, is_one_of_many: conversation.is_some(), call, ..Caller::default() },
            roots,
        }
    }

    pub async fn forget_roots(&self) {
        *self.roots.lock().await = None;
    }

    /// The session of the agent that made a call: where its hooks last saw it, or else in the host's roots.
    pub fn session(&self, Origin { caller, roots }: Origin) -> Result<Session> {
        let own = std::env::current_dir().ok().map(|folder| Repo::containing(&folder)).transpose()?.flatten();
        let open = roots.iter().filter_map(|root| Repo::containing(root).transpose()).collect::<Result<Vec<_>>>()?;
        let is_open = |own: &Repo| open.is_empty() || open.iter().any(|repo| repo.root() == own.root());
        let mut repo = own.filter(is_open).or_else(|| open.iter().min_by_key(|repo| !repo.enrolled).cloned());

        let identity = agent_name::identify(self.globals.given_agent()?.as_ref(), repo.as_ref(), caller)?;
        self.folders.send_modify(|folders| {
            let room = MAX_FOLDERS.saturating_sub(folders.len());
            folders.extend(repo.iter().map(|repo| repo.root().into()).take(room));
        });
        // A server in a submodule stays there, since the hooks record only the worktree around it.
        let has_moved =
            |root: &&Path| repo.as_ref().is_some_and(|repo| repo.root() != *root && repo.superproject().is_none());
        if let Some(root) = identity.current.as_deref().filter(has_moved) {
            repo = Repo::containing(root)?.filter(|there| there.root() == root).or(repo);
        }
        let mut session =
            Globals { agent: Some(identity.name), ..self.globals.clone() }.session_in(repo, StartedBy::Host)?;
        session.client.is_mcp = true;
        session.visited = identity.visited;
        Ok(session)
    }

    /// Keeps the agents' leases alive. The daemon renews them once for each call, so a frozen or dead server renews nothing.
    pub async fn attend(&self) -> Result<()> {
        let mut calls = self.folders.subscribe();
        let agents_of = |clients: &[Client]| -> Vec<_> {
            clients.iter().map(|client| (client.agent.clone(), client.space.clone())).collect()
        };
        let mut clients = self.clients().unwrap_or_default();
        loop {
            let change = async {
                loop {
                    let _ = timeout(LOOK_EVERY, calls.changed()).await;
                    if let Some(now) = self.clients().ok().filter(|now| agents_of(now) != agents_of(&clients)) {
                        return now;
                    }
                }
            };
            let changed = tokio::select! {
                Err(error) = try_join_all(clients.iter().map(keep_attending)) => return Err(error),
                changed = change => changed,
            };
            clients = changed;
        }
    }

    /// One for each agent that has not ended.
    fn clients(&self) -> Result<Vec<Client>> {
        let mut clients: Vec<Client> = Vec::new();
        let folders = self.folders.borrow().clone();
        for folder in folders {
            let repo = Repo::containing(&folder)?;
            for agent in agent_name::served(self.globals.given_agent()?.as_ref(), repo.as_ref())? {
                let globals = Globals { agent: Some(agent), ..self.globals.clone() };
                let client = globals.session_in(repo.clone(), StartedBy::Host)?.client.within(ATTEND_TIMEOUT);
                if !clients.iter().any(|other| other.agent == client.agent && other.space == client.space) {
                    clients.push(client);
                }
            }
        }
        Ok(clients)
    }

    /// Protocol 2026-07-28 has a server ask nothing of its client, and the request then fails at once.
    #[expect(deprecated, reason = "hosts that speak the earlier protocols have no other way to name their folders")]
    async fn roots(&self, peer: &Peer<RoleServer>) -> Vec<PathBuf> {
        let mut roots = self.roots.lock().await;
        if roots.is_none() && peer.peer_info().is_some_and(|client| client.capabilities.roots.is_some()) {
            let listed = timeout(ROOTS_TIMEOUT, peer.list_roots()).await.ok().and_then(Result::ok);
            let listed = listed.into_iter().flat_map(|listed| listed.roots).take(MAX_FOLDERS);
            *roots = Some(listed.filter_map(|root| path_of(&root.uri)).collect());
        }
        roots.clone().unwrap_or_default()
    }
}

async fn keep_attending(client: &Client) -> Result<()> {
    loop {
        retry_until(None, |_| true, || client.read(&Attend {})).await?;
    }
}

fn path_of(uri: &str) -> Option<PathBuf> {
    let rest = uri.strip_prefix("file://")?;
    let path = Some(rest.strip_prefix("localhost").unwrap_or(rest)).filter(|path| path.starts_with('/'))?;
    Some(OsString::from_vec(percent_decode_str(path).collect()).into())
}
