//! The dashboard's own port on loopback: its files, the API behind a token, and the checks that keep other sites out.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use axum::Router;
use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, header};
use axum::middleware::{Next, from_fn};
use axum::response::Response;
use axum::routing::get;
use harness_proto::api::{Dashboard, OpenDashboard};
use harness_proto::policy::token::{CreateToken, Token};
use harness_proto::policy::{Action, Group};
use harness_proto::{Code, Error, Result};
use parking_lot::Mutex;

use super::routes::failure;
use super::{Api, Context, Tcp};
use crate::access::Lifetime;
use crate::runtime::{Tasks, uncancellable};

const MAX_PORTS: usize = 8;

/// What its buttons do. A stolen lease is given back with `finish`.
const BUTTONS: [Action; 8] = [
    Action::AddWork,
    Action::EditWork,
    Action::CancelWork,
    Action::Steal,
    Action::Keep,
    Action::Finish,
    Action::Review,
    Action::Pause,
];

const SAFEGUARDS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; \
         form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];

macro_rules! files {
    ($($kind:literal: $($name:literal),+;)+) => {
        &[$($((concat!("/", $name), $kind, include_str!(concat!("../../dashboard/", $name))),)+)+]
    };
}

const FILES: &[(&str, &str, &str)] = files! {
    "text/html; charset=utf-8": "index.html";
    "text/css": "style.css";
    "image/svg+xml": "icon.svg";
    "text/javascript": "main.js", "address.js", "api.js", "connection.js", "dom.js", "widgets.js", "paging.js", "charts.js",
        "dialogs.js", "actions.js", "review.js", "item.js", "report.js", "needs.js", "morning.js", "board.js", "workers.js",
        "leases.js", "receipts.js", "services.js";
};

pub struct Dashboards {
    tasks: Tasks,
    /// The ports in use. A port stays open, since another user who took it over would be sent its tokens.
    served: Mutex<Vec<SocketAddr>>,
    /// By the id of each link's token.
    checkouts: Mutex<BTreeMap<String, PathBuf>>,
}

impl Dashboards {
    pub fn new(tasks: Tasks) -> Self {
        Self { tasks, served: Mutex::default(), checkouts: Mutex::default() }
    }

    pub(super) fn checkout_of(&self, token: &Token) -> Option<PathBuf> {
        self.checkouts.lock().get(&token.id).cloned()
    }

    fn serve(&self, api: &Api, port: Option<u16>) -> Result<SocketAddr> {
        let (mut served, port) = (self.served.lock(), port.unwrap_or(0));
        if let Some(address) = served.iter().find(|address| [0, address.port()].contains(&port)) {
            return Ok(*address);
        }
        Error::at_most(MAX_PORTS, served.len() + 1, "ports for the dashboard")?;
        let tcp = Tcp::bind((Ipv4Addr::LOCALHOST, port).into(), "--port")?;
        let address = tcp.address();
        served.push(address);
        self.tasks.watch("the dashboard's port", tcp.serve(router(api), api.tcp_connections.clone()));
        Ok(address)
    }
}

pub async fn open(
    context: Context,
    OpenDashboard { port, ttl_ms, read_only, checkout }: OpenDashboard,
) -> Result<Dashboard> {
    let space = context.space_or_first().await?;
    let address = context.api.dashboards.serve(&context.api, port)?;
    // An inbox is its agent's, and reading it includes acknowledging.
    let reads =
        Action::ALL.iter().copied().filter(|action| action.group() == Group::Read && *action != Action::ReadMail);
    let actions: BTreeSet<_> =
        reads.chain([Action::Oversee]).chain(BUTTONS.into_iter().filter(|_| !read_only)).collect();
    let (agent, ask) = (context.caller.agent.clone(), CreateToken { actions: Some(actions), ttl_ms: Some(ttl_ms) });
    let api = context.api.clone();
    let made =
        uncancellable(
            async move { context.api.tokens.create(agent, space.id, None, ask, Lifetime::UntilRestart).await },
        )
        .await?;
    let live = api.tokens.list(None);
    let mut checkouts = api.dashboards.checkouts.lock();
    checkouts.retain(|id, _| live.iter().any(|token| token.id == *id));
    checkouts.extend(checkout.map(|root| (made.terms.id.clone(), root)));
    Ok(Dashboard { url: format!("http://{address}/#token={}", made.token), expires_at: made.terms.expires_at })
}

fn router(api: &Api) -> Router {
    let add = |router: Router, &(path, kind, text): &(&'static str, &'static str, &'static str)| {
        router.route(
            if path == "/index.html" { "/" } else { path },
            get(async move || ([(header::CONTENT_TYPE, kind)], text)),
        )
    };
    FILES.iter().fold(Api { needs_token: true, ..api.clone() }.router(), add).layer(from_fn(guard))
}

async fn guard(request: Request, next: Next) -> Response {
    let mut response = match check_site(request.headers()) {
        Ok(()) => next.run(request).await,
        Err(error) => failure(error),
    };
    let safeguards = SAFEGUARDS.map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)));
    response.headers_mut().extend(safeguards);
    response
}

/// Any other name that leads here is some site's own. The port is free, so that a tunnel can have another.
fn check_site(headers: &HeaderMap) -> Result<()> {
    let host = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_loopback = |host: &Authority| {
        ["127.0.0.1", "localhost", "[::1]"].iter().any(|name| host.host().eq_ignore_ascii_case(name))
    };
    let is_origin =
        |host: &Authority| headers.get_all(header::ORIGIN).iter().all(|origin| *origin == format!("http://{host}"));
    host.filter(is_loopback).filter(is_origin).map(drop).ok_or_else(|| {
        Code::Denied
            .error("the dashboard answers only its own page, on loopback", "Open the link from `harnessctl ui`.")
    })
}
