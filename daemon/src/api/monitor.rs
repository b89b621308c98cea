//! `/metrics`, `/healthz` and `/readyz`. They expose counts, and no title, path or agent.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures_util::future::join_all;
use harness_proto::api::{SpaceStatus, Tally};
use harness_proto::{Code, Error, Result};
use prometheus::core::Collector;
use prometheus::{GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry, TEXT_FORMAT, TextEncoder};
use tokio::time::Instant;

use super::routes::failure;
use super::{Api, node};
use crate::cluster::Space;

/// Shorter than the usual timeout of a scrape or a probe.
const TIMEOUT: Duration = Duration::from_millis(1600);
const SECONDS: [f64; 9] = [0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0];

/// What is counted as it happens. The rest is read at each scrape.
pub struct Metrics {
    calls: IntCounterVec,
    seconds: HistogramVec,
}

/// The state of one space at one scrape.
struct Sample {
    status: SpaceStatus,
    tally: Tally,
    leads: bool,
    connected: usize,
    unfiled: u64,
}

type Reader = fn(&Sample) -> usize;

const GAUGES: [(&str, &str, Reader); 11] = [
    ("quorum", "Whether a leader confirmed its majority just now.", |space| space.status.quorum.into()),
    ("leader", "Whether this node leads.", |space| space.leads.into()),
    ("voters", "The members that vote.", |space| space.status.voters.len()),
    ("failures_tolerated", "How many more voters can fail.", |space| space.status.tolerates),
    ("members", "The members.", |space| space.status.members),
    ("members_connected", "The members that this node reaches, with itself.", |space| space.connected),
    ("replica_stalled", "Whether this replica is not taking part.", |space| space.status.problem.is_some().into()),
    ("applied_index", "The last Raft entry applied here.", |space| space.status.applied.unwrap_or(0) as usize),
    ("forks", "Nodes that are proved to have rewritten their receipts.", |space| space.status.forks.len()),
    ("leases", "Live leases.", |space| space.tally.leases),
    ("receipts_unfiled", "The board's receipts that queries can't find yet.", |space| space.unfiled as usize),
];

impl Metrics {
    pub fn new() -> Result<Self> {
        let calls = Opts::new("harnessd_calls_total", "API calls that were answered, by `ok` or the error's code.");
        let seconds = HistogramOpts::new("harnessd_call_seconds", "How long API calls took, waits included.");
        Ok(Self {
            calls: IntCounterVec::new(calls, &["call", "code"]).map_err(Error::internal)?,
            seconds: HistogramVec::new(seconds.buckets(SECONDS.into()), &["call"]).map_err(Error::internal)?,
        })
    }

    pub fn count(&self, path: &str, refusal: Option<&Error>, took: Duration) {
        let (call, code) = (path.trim_start_matches("/v1/"), refusal.map(|error| error.code.to_string()));
        self.calls.with_label_values(&[call, code.as_deref().unwrap_or("ok")]).inc();
        self.seconds.with_label_values(&[call]).observe(took.as_secs_f64());
    }
}

pub fn routes() -> Router<Arc<Api>> {
    let plain = |checked: Result<()>| checked.map_or_else(unavailable, |()| "ok\n".into_response());
    Router::new()
        .route("/healthz", get(async move |State(api): State<Arc<Api>>| plain(health(&api))))
        .route("/readyz", get(async move |State(api): State<Arc<Api>>| plain(readiness(&api).await)))
        .route("/metrics", get(metrics))
}

/// Fails only for faults that a restart can fix.
fn health(api: &Api) -> Result<()> {
    api.store.health()?;
    let faults = api.spaces.all().into_iter().filter_map(|space| space.board.group().ok()?.health().err());
    faults.into_iter().find(|error| error.code == Code::StorageFailed).map_or(Ok(()), Err)
}

/// Whether a claim could be decided now, in every space.
async fn readiness(api: &Api) -> Result<()> {
    health(api)?;
    let (spaces, deadline) = (api.spaces.all(), Instant::now() + TIMEOUT / 2);
    let answers = join_all(spaces.iter().map(|space| space.board.catch_up(deadline))).await;
    spaces
        .iter()
        .zip(answers)
        .try_for_each(|(space, answer)| answer.map(drop).map_err(|error| error.context(&space.name)))
}

fn unavailable(error: Error) -> Response {
    (axum::http::StatusCode::SERVICE_UNAVAILABLE, failure(error)).into_response()
}

async fn metrics(State(api): State<Arc<Api>>) -> Response {
    let spaces = api.spaces.all();
    let samples = join_all(spaces.iter().map(|space| sample(space))).await;
    let text = api.dir.free_bytes().and_then(|free| render(&api, free, &samples).map_err(Error::internal));
    text.map_or_else(failure, |text| ([(header::CONTENT_TYPE, TEXT_FORMAT)], text).into_response())
}

async fn sample(space: &Space) -> Sample {
    let status = node::space_status(space, Instant::now() + TIMEOUT).await;
    Sample {
        leads: space.me().is_ok_and(|me| status.leader == Some(me.name)),
        connected: space.roster().present().filter(|member| space.net.reaches(member.id)).count(),
        tally: space.replica.read(|board| board.tally()),
        unfiled: space.ledger.unfiled(),
        status,
    }
}

fn render(api: &Api, free_bytes: u64, samples: &[Sample]) -> prometheus::Result<String> {
    let registry = Registry::new();
    let counted: [Box<dyn Collector>; 2] = [Box::new(api.metrics.calls.clone()), Box::new(api.metrics.seconds.clone())];
    counted.into_iter().try_for_each(|meter| registry.register(meter))?;
    let gauge = |name: &str, help: &str, labels: &[&str]| {
        let gauge = GaugeVec::new(Opts::new(format!("harnessd_{name}"), help), labels)?;
        registry.register(Box::new(gauge.clone())).map(|()| gauge)
    };
    let build = [env!("CARGO_PKG_VERSION"), api.node.name.as_str()];
    gauge("build_info", "Always 1.", &["version", "node"])?.with_label_values(&build).set(1.0);
    let of_node = |name, help, value| gauge(name, help, &[]).map(|one| one.with_label_values::<&str>(&[]).set(value));
    of_node("disk_free_bytes", "Free on the disk that holds the home.", free_bytes as f64)?;
    of_node("storage_failed", "Whether a disk error has stopped all writes.", health(api).is_err().into())?;

    // The id is a label too, since two spaces may have one name.
    let labels = |space: &Sample| [space.status.name.to_string(), space.status.id.to_string()];
    for (name, help, read) in GAUGES {
        let gauge = gauge(name, help, &["space", "space_id"])?;
        samples.iter().for_each(|space| gauge.with_label_values(&labels(space)).set(read(space) as f64));
    }
    let items = gauge("items", "Open items.", &["space", "space_id", "state"])?;
    for space in samples {
        let ([name, id], Tally { ready, blocked, claimed, landing, review, asking, waiting, parked, .. }) =
            (labels(space), &space.tally);
        for (state, count) in [
            ("ready", ready),
            ("blocked", blocked),
            ("claimed", claimed),
            ("landing", landing),
            ("review", review),
            ("asking", asking),
            ("waiting", waiting),
            ("parked", parked),
        ] {
            items.with_label_values(&[&name, &id, state]).set(*count as f64);
        }
    }
    TextEncoder::new().encode_to_string(&registry.gather())
}
