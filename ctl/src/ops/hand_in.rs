//! Gets a command's result to the node, through an outage too.
//!
//! The result is saved first. If the node stays away, it finds the file when it is back. It doesn't take a token's word
//! from a file, so a caller with a token sends its own saved results again before its next command.

use std::io::ErrorKind;
use std::path::PathBuf;

use harness_config::results::ResultFile;
use harness_proto::api::{HandIn, HandedIn, SavedResult};
use harness_proto::{Class, Code, Digest, Error, Result, Span};
use tokio::time::{Duration, Instant, sleep};

use crate::client::{Client, new_request_id};
use crate::process::Signals;

const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// How long a result that a full disk has no room for is kept in memory.
const UNSAVED_PATIENCE: Duration = Duration::from_secs(24 * 60 * 60);

/// Tries at least once, and goes on for as long as `patience` or until a signal asks us to stop.
pub async fn hand_in(client: &Client, call: HandIn, patience: Span, signals: &Signals) -> Result<HandedIn> {
    let result =
        SavedResult { request_id: new_request_id(), agent: client.agent.clone(), space: client.space.clone(), call };
    let folder = folder(client);
    let started = Instant::now();
    let mut file = ResultFile::save(&folder, &result);
    loop {
        let outage = match client.write(&result.call, &result.request_id).await {
            Err(error) if is_outage(&error) => error,
            answer => {
                file.into_iter().for_each(ResultFile::remove);
                return answer;
            }
        };
        let is_full = |kind| matches!(kind, ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
        let patience = match &file {
            Err(cause) if is_full(cause.kind()) => UNSAVED_PATIENCE,
            _ => patience.duration(),
        };
        if started.elapsed() >= patience || signals.asked_to_stop() {
            let fate = match file {
                Ok(_) if client.token.is_some() => {
                    "The result is saved, and goes with the next `run` or `worker`.".into()
                }
                Ok(_) => "The result is saved, and the node takes it when it can.".into(),
                Err(cause) => format!("The result is lost, as it can't be saved in {}: {cause}.", folder.display()),
            };
            let error = outage.code.error(&outage.message, format!("{fate} {}", outage.hint));
            return Err(error.with(|details| details.receipt = outage.details.receipt));
        }
        sleep(RETRY_PAUSE).await;
        file = file.or_else(|_| ResultFile::save(&folder, &result));
    }
}

/// Sends the results that earlier commands of this token's agent left. Fails if the node is still away.
pub async fn resend_saved(client: &Client) -> Result<()> {
    for path in client.token.iter().flat_map(|_| ResultFile::list(&folder(client))) {
        let Some((file, saved)) = ResultFile::adopt(&path)? else { continue };
        match (Client { space: saved.space, ..client.clone() }).write(&saved.call, &saved.request_id).await {
            Err(error) if is_outage(&error) => return Err(error),
            _ => file.remove(),
        }
    }
    Ok(())
}

/// Whether the node could not answer, as against refusing.
pub fn is_outage(error: &Error) -> bool {
    error.code.class() == Class::CannotTell && !matches!(error.code, Code::Internal | Code::Degraded)
}

fn folder(client: &Client) -> PathBuf {
    let own = client.home.results_dir();
    if client.token.is_none() && client.remote.is_none() {
        return own;
    }
    let node = client.remote.as_ref().map_or("", |address| address.as_str());
    own.join(&Digest::of(format!("{node} {}", client.agent)).hex()[..32])
}
