use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use harness_proto::board::member::Presence;
use harness_proto::{Address, Code, Error, Label, Name, Result, Span, keywords};
use schemars::{JsonSchema, Schema};
use serde::Deserialize;

use crate::Home;
use crate::audit::Audit;
use crate::hosts::AgentHost;
use crate::issuers::Issuer;
use crate::notify::Notify;
use crate::router::Router;
use crate::ruflo::Ruflo;

// The flags that `harnessd` and `harnessctl up` share. A doc comment would replace the help of `up`.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct NodeFlags {
    /// This node's name [default: the name it had before, or the host's]
    #[arg(long)]
    pub name: Option<Name>,
    /// The UDP address to listen on [default: the last one, or 0.0.0.0:7420]
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<SocketAddr>,
    /// A HOST:PORT that other nodes reach this one at; repeat for several [default: the last ones, or with --listen, that]
    #[arg(long, value_name = "ADDR")]
    pub advertise: Vec<Address>,
    /// This machine sleeps or moves, so it must not vote; remembered until --roaming=false
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true, value_name = "BOOL")]
    pub roaming: Option<bool>,
    /// Also serve the API on this TCP address, to callers with a token; beyond loopback only over TLS [default: off]
    #[arg(long, value_name = "ADDR")]
    pub api_listen: Option<SocketAddr>,
    /// Serve /metrics, /healthz and /readyz on this TCP address, to anybody [default: only on the socket]
    #[arg(long, value_name = "ADDR")]
    pub metrics_listen: Option<SocketAddr>,
    /// text, or json for one object a line [default: text]
    #[arg(long, value_name = "FORMAT")]
    pub log_format: Option<LogFormat>,
    /// A TOML file of settings [default: config.toml in the home, if it is there]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
}

keywords! {
    /// The services that the daemon hosts.
    Service, "service" {
        Audit = "audit",
        Evolve = "evolve",
        Router = "router",
    }
}

keywords! {
    LogFormat, "log format" {
        Text = "text",
        Json = "json",
    }
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub name: Option<Name>,
    pub listen: Option<SocketAddr>,
    pub advertise: Vec<Address>,
    pub roaming: Option<bool>,
    pub api_listen: Option<SocketAddr>,
    pub metrics_listen: Option<SocketAddr>,
    pub log_format: LogFormat,
    /// The most of any other node's receipts that this one stores, in each space.
    pub peer_ledger_bytes: u64,
    pub policy_file: PathBuf,
    /// The file that these were read from, if it exists.
    pub config_file: PathBuf,
    pub capabilities: BTreeSet<Label>,
    pub detect_capabilities: bool,
    pub ruflo: Ruflo,
    pub disable: BTreeSet<Service>,
    pub audit: Audit,
    pub router: Router,
    pub notify: Vec<Notify>,
    pub issuers: BTreeMap<Name, Issuer>,
    /// Raft's heartbeat. Election timeouts are multiples of it.
    pub heartbeat: Span,
    /// How many applied entries the Raft log keeps, and how many more it grows by between purges.
    pub log_entries: NonZeroU32,
}

/// A node's `config.toml`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "config.toml")]
struct File {
    /// The node's name in the spaces that it joins. Default: the last name used, or the host's.
    name: Option<Name>,
    /// The UDP address for QUIC. `[::]:7420` adds IPv6. Port 0 takes the last port used, or any.
    /// Default: the last value used, or `0.0.0.0:7420`.
    listen: Option<SocketAddr>,
    /// One `HOST:PORT` or a list, for others to dial. Default: the `listen` address, or each interface's.
    /// With no `listen` either, the last value used.
    advertise: Option<Addresses>,
    /// The machine sleeps or moves, so it must not vote. Default: the last value used, or `false`.
    roaming: Option<bool>,
    /// The TCP address for callers with a token. Default: off.
    api_listen: Option<SocketAddr>,
    /// The TCP address for `/metrics`, `/healthz` and `/readyz`, which need no token. Default: off.
    metrics_listen: Option<SocketAddr>,
    /// `text`, or `json` for one object a line. Default: `text`.
    log_format: Option<LogFormat>,
    /// The most receipts to keep of any other node in a space. Past it, that node's newer ones are missing here.
    /// Default: 8 GiB.
    peer_ledger_bytes: Option<u64>,
    /// Up to 48 names for what this node has, which `work add --needs` asks for.
    capabilities: BTreeSet<Label>,
    #[schemars(description = describe_detection())]
    detect_capabilities: Option<bool>,
    ruflo: Ruflo,
    /// Services to switch off, of `audit`, `evolve` and `router`. Their calls answer `degraded`.
    disable: BTreeSet<Service>,
    audit: Audit,
    router: Router,
    notify: Vec<Notify>,
    issuers: BTreeMap<Name, Issuer>,
    raft: RaftSection,
}

fn describe_detection() -> String {
    let hosts: Vec<_> = AgentHost::having(|host| &host.program).map(|(_, program)| program.name).collect();
    format!(
        "Add the system, the architecture, and those of `cargo` (also `rust`), `{}`, `docker`, `git`, `go`,\n\
        `java`, `node`, `python`, `gpu` and `xcode` whose program is on the PATH at the start. Default: `true`.",
        hosts.join("`, `")
    )
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a HOST:PORT that other nodes can dial, or a list of them")]
enum Addresses {
    One(Address),
    Several(Vec<Address>),
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct RaftSection {
    /// From `20ms` to `2s`, above the round trip between voters. An election starts after 4 to 5 silent beats.
    /// Default: `150ms`.
    heartbeat: Option<Heartbeat>,
    /// How many applied entries the Raft log keeps. A node further behind gets a snapshot. Default: `5000`.
    log_entries: Option<NonZeroU32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
struct Heartbeat(Span);

impl TryFrom<String> for Heartbeat {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        const RANGE: RangeInclusive<Span> = Span(20)..=Span::seconds(2);
        let span = text.parse()?;
        let refuse =
            || Error::invalid(format!("the heartbeat must be from {} to {}", RANGE.start(), RANGE.end()), "Change it.");
        RANGE.contains(&span).then_some(Self(span)).ok_or_else(refuse)
    }
}

impl Settings {
    pub fn schema() -> Schema {
        crate::file::schema::<File>()
    }

    pub fn load(home: &Home, flags: NodeFlags) -> Result<Self> {
        let file: File = match &flags.config {
            Some(path) => crate::file::read(path)?.ok_or_else(|| {
                Code::InvalidConfig
                    .error(format!("there is no file {}", path.display()), "Check the path given to --config.")
            })?,
            None => crate::file::read(&home.config_file())?.unwrap_or_default(),
        };
        let advertise = match file.advertise.filter(|_| flags.advertise.is_empty()) {
            Some(Addresses::One(address)) => vec![address],
            Some(Addresses::Several(addresses)) => addresses,
            None => flags.advertise,
        };
        Error::at_most(Presence::MAX_ADDRESSES, advertise.len(), "addresses to advertise")?;
        // Leaves room for the capabilities that the daemon detects.
        Error::at_most(Presence::MAX_CAPABILITIES - 16, file.capabilities.len(), "capabilities")?;
        Error::at_most(16, file.notify.len(), "[[notify]] sections")?;
        Ok(Self {
            api_listen: flags.api_listen.or(file.api_listen),
            metrics_listen: flags.metrics_listen.or(file.metrics_listen),
            log_format: flags.log_format.or(file.log_format).unwrap_or(LogFormat::Text),
            peer_ledger_bytes: file.peer_ledger_bytes.unwrap_or(8 << 30),
            policy_file: home.policy_file(),
            config_file: flags.config.map_or(Ok(home.config_file()), std::path::absolute).map_err(Error::internal)?,
            capabilities: file.capabilities,
            detect_capabilities: file.detect_capabilities.unwrap_or(true),
            ruflo: file.ruflo,
            disable: file.disable,
            audit: file.audit,
            router: file.router.checked()?,
            notify: file.notify,
            issuers: file.issuers,
            name: flags.name.or(file.name),
            listen: flags.listen.or(file.listen),
            advertise,
            roaming: flags.roaming.or(file.roaming),
            heartbeat: file.raft.heartbeat.map_or(Span(150), |Heartbeat(span)| span),
            log_entries: file.raft.log_entries.unwrap_or(const { NonZeroU32::new(5000).unwrap() }),
        })
    }
}

impl NodeFlags {
    /// These flags as arguments for `harnessd`.
    pub fn to_args(&self) -> Vec<OsString> {
        let mut args: Vec<OsString> = Vec::new();
        args.extend(self.name.iter().map(|name| format!("--name={name}").into()));
        args.extend(self.listen.iter().map(|address| format!("--listen={address}").into()));
        args.extend(self.advertise.iter().map(|address| format!("--advertise={address}").into()));
        args.extend(self.api_listen.iter().map(|address| format!("--api-listen={address}").into()));
        args.extend(self.metrics_listen.iter().map(|address| format!("--metrics-listen={address}").into()));
        args.extend(self.log_format.iter().map(|format| format!("--log-format={format}").into()));
        args.extend(self.roaming.iter().map(|roaming| format!("--roaming={roaming}").into()));
        args.extend(self.config.iter().flat_map(|path| ["--config".into(), path.into()]));
        args
    }
}
