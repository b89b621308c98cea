//! Gives the capability brain what it describes: harnessctl's own tools, the repository's files and the daemon's state.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use futures_util::{StreamExt, stream};
use harness_brain::guidance::Request;
use harness_brain::login::{Flow, Logins, SignIn, SignOut, User};
use harness_brain::servers::{Confines, ServerView, Servers};
use harness_brain::{Brain, Ecosystem, Fact, History, Node, Problem, Sources, Tool};
use harness_config::{NodeFlags, Settings};
use harness_proto::api::{Export, GetStatus, ListPeers, ListReceipts, Status};
use harness_proto::{Code, Error, MemberState, Result, Span, decode_text};
use serde::Serialize;
use serde_json::Value;

use crate::client::Client;
use crate::ops::input::read_bytes;
use crate::ops::session::Session;
use crate::process::Group;

const MAX_SAVED_TOOLS_BYTES: usize = 32 << 20;
/// Advice can do without the daemon, so it waits less long for one than a decision does.
const DAEMON_TIMEOUT: Span = Span::seconds(2);
const RECALLED_PAGES: usize = 4;
const RECALLED_RECEIPTS: usize = 200;
const PROBES_AT_ONCE: usize = 4;

/// What harnessctl itself offers.
pub struct OwnTools {
    /// The entries of the MCP server's `tools/list` result.
    pub mcp: Vec<Value>,
    /// The name and description of each command.
    pub commands: Vec<(String, String)>,
}

#[derive(Serialize)]
pub struct SignedIn {
    #[serde(flatten)]
    pub sign_in: SignIn,
    pub server: Option<ServerView>,
}

/// The daemon as it was found at the start of a command.
pub struct Daemon {
    client: Client,
    status: Result<Status>,
}

impl Daemon {
    pub async fn find(session: &Session) -> Self {
        let client = session.client.within(session.client.timeout.min(DAEMON_TIMEOUT));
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
        let mut items = Vec::new();
        let mut cursor = None;
        let mut stale = false;
        for _ in 0..RECALLED_PAGES {
            let page = self.client.read(&Export { cursor, newest_first: true, from_note: None }).await?;
            items.extend(page.items.into_iter().filter(|item| item.stranger.is_none()));
            cursor = page.next;
            stale |= page.stale;
            if cursor.is_none() {
                break;
            }
        }
        let query = ListReceipts { limit: Some(RECALLED_RECEIPTS), ..ListReceipts::default() };
        let listed = self.client.read(&query).await?;
        let complete = cursor.is_none() && !stale && listed.next.is_none() && !listed.incomplete;
        Ok(History { items, receipts: listed.receipts, complete })
    }

    /// Fails on a node with no space. Any further call would create one there, which asking for advice must not do.
    fn in_space(&self) -> Result<&Status> {
        let status = self.status.as_ref().map_err(Clone::clone)?;
        let none = || Code::NotFound.error("this node is in no space yet", "Add work, or join another node.");
        status.space.as_ref().map(|_| status).ok_or_else(none)
    }

    /// Marks one of our own tools as reachable and healthy if the daemon behind it is.
    fn with_health(&self, mut tool: Tool) -> Tool {
        let space = self.status.as_ref().ok().and_then(|status| status.space.as_ref());
        tool.facts.reachable = self.status.is_ok().into();
        tool.facts.healthy = space.map_or(Fact::Unknown, |space| space.quorum.into());
        tool
    }
}

/// Builds the brain. With `saved`, that file's tools stand in for ours and the servers'.
pub fn build(session: &Session, daemon: &Daemon, own: &OwnTools, saved: Option<&Path>) -> Result<Brain> {
    let root = root(session)?;
    let now = SystemTime::now().into();
    let servers = servers(session, &root);
    let tools = match saved {
        Some(path) => saved_tools(path).map_err(|error| error.context(path.display()))?,
        None => {
            let ours = Tool::from_entries(&own.mcp)?.into_iter().map(|tool| daemon.with_health(servers.adopt(tool)));
            ours.chain(servers.tools(now)).collect()
        }
    };
    Ok(Brain::new(Sources {
        tools,
        commands: own.commands.iter().map(|(name, about)| daemon.with_health(Tool::new(name, about))).collect(),
        servers: servers.views(now),
        issuers: servers.logins.issuer_views(now),
        ecosystem: Ecosystem::discover(&root),
        problems: servers.problems,
    }))
}

/// The answer to a `guidance_*` request, in under 8 KB.
pub async fn guidance(session: &Session, own: &OwnTools, request: &Request) -> Result<Value> {
    let daemon = Daemon::find(session).await;
    let (nodes, history) = match request {
        Request::Recommend(_) => tokio::join!(daemon.nodes(), daemon.history()),
        _ => (Ok(Vec::new()), Ok(History::default())),
    };
    let nodes = nodes.as_deref().map_err(Error::clone);
    let history = history.as_ref().map_err(Error::clone);
    Ok(build(session, &daemon, own, None)?.guidance(request, SystemTime::now().into(), nodes, history))
}

/// Approves the servers in `approve`, then probes the approved ones in `only`, or all. With `revoke`, it only revokes.
pub async fn probe(session: &Session, only: &[String], approve: &[String], revoke: &[String]) -> Result<Servers> {
    let mut servers = servers(session, &root(session)?);
    if revoke.is_empty() {
        servers.approve(approve)?;
        probe_approved(session, &mut servers, only).await?;
    }
    if revoke.is_empty() && only.is_empty() {
        servers.logins.renew_issuers(session.client.timeout).await.iter().for_each(|error| session.warn(error));
    }
    revoke.iter().try_for_each(|name| servers.revoke(name))?;
    Ok(servers)
}

/// Signs in to an issuer of the node's file, or else to an approved server, which is then probed with its token.
pub async fn login(session: &Session, name: &str, flow: Flow, user: &impl User) -> Result<SignedIn> {
    // A fault in the node's file may hide the issuer that was meant.
    Settings::load(&session.client.home, NodeFlags::default())?;
    let mut servers = servers(session, &root(session)?);
    let names = [name.to_owned()];
    let (account, approved) = match servers.logins.issuer(name) {
        Some(issuer) => (issuer?, None),
        None => (servers.account(name).map_err(or_issuer)?, servers.approved(&names)?.pop()),
    };
    session.client.home.create()?;
    session.client.home.hide_from_git()?;
    servers.logins.sign_in(&account, flow, user, session.client.timeout).await.map_err(|error| error.context(name))?;
    if approved.is_some() {
        probe_approved(session, &mut servers, &names).await?;
    }
    let now = SystemTime::now().into();
    let server = approved.map(|approved| servers.view(approved, now));
    if let Some(error) = server.as_ref().and_then(|server| server.error.as_ref()).filter(|it| it.code == Code::Denied) {
        let hint = "Check that the account may use this server, and the scopes in its entry.";
        return Err(Code::Denied.error(format!("{name} refused the token of the new sign-in: {error}"), hint));
    }
    Ok(SignedIn { sign_in: servers.logins.view(&account, now), server })
}

pub async fn logout(session: &Session, name: &str) -> Result<SignOut> {
    let servers = servers(session, &root(session)?);
    let account = servers.logins.issuer(name).unwrap_or_else(|| servers.account(name).map_err(or_issuer));
    servers.logins.sign_out(name, account, session.client.timeout).await
}

fn or_issuer(error: Error) -> Error {
    match error.code {
        Code::NotFound => {
            error.code.error(&error.message, format!("{} An issuer goes in the node's file.", error.hint))
        }
        _ => error,
    }
}

fn servers(session: &Session, root: &Path) -> Servers {
    let home = &session.client.home;
    let issuers = Settings::load(home, NodeFlags::default()).ok().map(|settings| settings.issuers);
    let problem = issuers.is_none().then(|| Problem {
        file: home.config_file().display().to_string(),
        message: "it is not valid, so its issuers are left out".into(),
    });
    let mut servers = Servers::discover(root, home.dir(), Logins::new(home.dir(), issuers.unwrap_or_default()));
    servers.problems.extend(problem);
    servers
}

async fn probe_approved(session: &Session, servers: &mut Servers, names: &[String]) -> Result<()> {
    let probes = stream::iter(servers.approved(names)?).map(async |server| -> Result<_> {
        // The group ends the server and all that it started, even if this process is killed.
        let group = Group::new()?;
        let probe = servers.probe(server, Confines { group: group.id(), timeout: session.client.timeout }).await;
        group.end().await;
        Ok((server, probe))
    });
    let probes: Vec<_> = probes.buffer_unordered(PROBES_AT_ONCE).collect().await;
    probes.into_iter().try_for_each(|probed| probed.and_then(|(server, probe)| servers.record(server, probe)))
}

/// The top of the worktree, or outside a repository the current directory.
fn root(session: &Session) -> Result<PathBuf> {
    session.repo.as_ref().map_or_else(std::env::current_dir, |repo| Ok(repo.root().into())).map_err(|cause| {
        Error::invalid(format!("can't tell the current directory: {cause}"), "Change to one that exists.")
    })
}

fn saved_tools(path: &Path) -> Result<Vec<Tool>> {
    let unreadable = |cause| Error::invalid(format!("can't read it: {cause}"), "Check the path.");
    let bytes = read_bytes(path, MAX_SAVED_TOOLS_BYTES).map_err(unreadable)?;
    if bytes.len() > MAX_SAVED_TOOLS_BYTES {
        return Err(Code::TooLarge.error(format!("it is over {MAX_SAVED_TOOLS_BYTES} bytes"), "List fewer tools."));
    }
    Tool::parse_list(&decode_text(&bytes).map_err(|_| Error::invalid("it is not UTF-8", "Save it as UTF-8."))?)
}
