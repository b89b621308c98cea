//! Hands in the results that `run` and `worker` saved in the home and could not deliver themselves.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, HeaderValue};
use futures_util::{StreamExt, stream};
use harness_config::results::ResultFile;
use harness_proto::api::{SavedResult, header};
use harness_proto::policy::Guarded;
use harness_proto::{Class, Error, Result};
use tracing::{info, warn};

use super::{Api, Context, hand_in};
use crate::runtime::blocking;

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Short, so that a verdict which waits for a quorum doesn't hold up other receipts.
const TIMEOUT_MS: u64 = 3000;
const AT_ONCE: usize = 16;

pub async fn deliver_saved_results(api: Arc<Api>, folder: PathBuf) {
    loop {
        let paths = ResultFile::list(&folder);
        stream::iter(paths).for_each_concurrent(AT_ONCE, |path| deliver(api.clone(), path)).await;
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

async fn deliver(api: Arc<Api>, path: PathBuf) {
    let (file, saved) = match blocking(move || ResultFile::adopt(&path)).await {
        Ok(Some(adopted)) => adopted,
        Ok(None) => return,
        Err(error) => return warn!(%error, "a saved result can't be read"),
    };
    let agent = saved.agent.clone();
    match submit(api, saved).await {
        Err(error) if error.code.class() == Class::CannotTell => return,
        Err(error) => warn!(%agent, %error, "a saved result was refused"),
        Ok(()) => info!(%agent, "handed in a saved result"),
    }
    file.remove();
}

async fn submit(api: Arc<Api>, SavedResult { request_id, agent, space, call }: SavedResult) -> Result<()> {
    let mut headers = HeaderMap::new();
    headers.insert(header::TIMEOUT_MS, TIMEOUT_MS.into());
    let space = space.as_ref().map(|space| (header::SPACE, space.as_str()));
    for (name, value) in
        [(header::AGENT, agent.as_str()), (header::REQUEST_ID, request_id.as_str())].into_iter().chain(space)
    {
        headers.insert(name, HeaderValue::from_str(value).map_err(Error::internal)?);
    }
    let context = Context::new(api, &headers, None).await?;
    context.authorize_all(call.needs()).await?;
    call.check_text()?;
    hand_in::hand_in(context, call).await.map(drop)
}
