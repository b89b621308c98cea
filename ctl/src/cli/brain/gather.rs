//! Collects what the brain is told: our own registries, the repository's files, and what the daemon knows.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use harness_brain::servers::Servers;
use harness_brain::{Brain, Ecosystem, Fact, History, Node, Sources, Tool};
use harness_proto::api::{Export, GetStatus, ListPeers, ListReceipts, Status};
use harness_proto::{Code, Error, MemberState, Result, Span};
use serde_json::Value;

use crate::cli::{Cli, input};
use crate::client::Client;
use crate::ops::session::Session;

const MAX_SAVED_TOOLS_BYTES: usize = 32 << 20;
/// Advice is worth more soon than whole, so the daemon gets less time than for a decision.
const PATIENCE: Span = Span::seconds(2);
const RECALLED_PAGES: usize = 4;
const RECALLED_RECEIPTS: usize = 200;

/// The daemon as it was found at the start of a command.
pub struct Daemon {
    client: Client,
    status: Result<Status>,
}

impl Daemon {
    pub async fn find(session: &Session) -> Self {
        let client = session.client.within(session.client.timeout.min(PATIENCE));
        Self { status: client.read(&GetStatus {}).await, client }
    }

    pub async fn nodes(&self) -> Result<Vec<Node>> {
        let own = self.in_space()?.node.id;
        let peers = self.client.read(&ListPeers {}).await?.peers.into_iter();
        Ok(peers
            .filter(|peer| peer.state == MemberState::Member)
            .map(|peer| Node {
                name: peer.name,
                this_node: peer.id == own,
                connected: peer.connected,
                capabilities: peer.capabilities,
            })
            .collect())
    }

    pub async fn history(&self) -> Result<History> {
        self.in_space()?;
        let (mut items, mut cursor, mut stale) = (Vec::new(), None, false);
        for _ in 0..RECALLED_PAGES {
            let mut page = self.client.read(&Export { cursor, newest_first: true }).await?;
            items.append(&mut page.items);
            (cursor, stale) = (page.next, stale || page.stale);
            if cursor.is_none() {
                break;
            }
        }
        let query = ListReceipts { limit: Some(RECALLED_RECEIPTS), ..ListReceipts::default() };
        let listed = self.client.read(&query).await?;
        let complete = cursor.is_none() && !stale && listed.next.is_none() && !listed.incomplete;
        Ok(History { items, receipts: listed.receipts, complete })
    }

    /// Any further call would make a fresh node found a space, which asking for advice must not do.
    fn in_space(&self) -> Result<&Status> {
        let status = self.status.as_ref().map_err(Clone::clone)?;
        let none = || Code::NotFound.error("this node is in no space yet", "Add work, or join another node.");
        status.space.as_ref().map(|_| status).ok_or_else(none)
    }

    /// One of our own tools, which is as reachable and as healthy as the daemon behind it.
    fn vouch_for(&self, mut tool: Tool) -> Tool {
        let space = self.status.as_ref().ok().and_then(|status| status.space.as_ref());
        tool.facts.reachable = self.status.is_ok().into();
        tool.facts.healthy = space.map_or(Fact::Unknown, |space| space.quorum.into());
        tool
    }
}

/// The live map. With `saved`, that file's tools stand in for ours and the servers'.
pub fn brain(session: &Session, daemon: &Daemon, own_tools: &[Value], saved: Option<&Path>) -> Result<Brain> {
    let (root, now) = (root(session)?, SystemTime::now().into());
    let servers = Servers::discover(&root, session.client.home.dir());
    let tools = match saved {
        Some(path) => saved_tools(path).map_err(|error| error.context(path.display()))?,
        None => {
            let own = Tool::from_entries(own_tools)?.into_iter().map(|tool| daemon.vouch_for(servers.adopt(tool)));
            own.chain(servers.tools(now)).collect()
        }
    };
    Ok(Brain::new(Sources {
        tools,
        commands: commands(&Cli::in_full(), "").into_iter().map(|command| daemon.vouch_for(command)).collect(),
        servers: servers.views(now),
        ecosystem: Ecosystem::discover(&root),
        problems: servers.problems,
    }))
}

/// The top of the worktree, or outside a repository the current directory.
pub fn root(session: &Session) -> Result<PathBuf> {
    session.repo.as_ref().map_or_else(std::env::current_dir, |repo| Ok(repo.root().into())).map_err(|cause| {
        Error::invalid(format!("can't tell the current directory: {cause}"), "Change to one that exists.")
    })
}

/// The commands below `parent` that do something themselves, named as they are typed.
fn commands(parent: &clap::Command, prefix: &str) -> Vec<Tool> {
    let leaves = |command: &clap::Command| {
        let name = format!("{prefix}{}", command.get_name());
        if command.has_subcommands() {
            return commands(command, &format!("{name} "));
        }
        vec![Tool::new(&name, &command.get_about().map(ToString::to_string).unwrap_or_default())]
    };
    parent.get_subcommands().filter(|command| !command.is_hide_set()).flat_map(leaves).collect()
}

fn saved_tools(path: &Path) -> Result<Vec<Tool>> {
    let mut bytes = Vec::new();
    let outcome =
        input::open(path).and_then(|source| source.take(MAX_SAVED_TOOLS_BYTES as u64 + 1).read_to_end(&mut bytes));
    let length = outcome.map_err(|cause| Error::invalid(format!("can't read it: {cause}"), "Check the path."))?;
    if length > MAX_SAVED_TOOLS_BYTES {
        return Err(Code::TooLarge.error(format!("it is over {MAX_SAVED_TOOLS_BYTES} bytes"), "List fewer tools."));
    }
    Tool::parse_list(
        &harness_proto::decode_text(&bytes).map_err(|_| Error::invalid("it is not UTF-8", "Save it as UTF-8."))?,
    )
}
