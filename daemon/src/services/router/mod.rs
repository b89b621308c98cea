//! The router's calls, under `/v1/route/`.

use std::sync::Arc;

use harness_proto::Result;

use crate::api::Routes;
use crate::spaces::Spaces;
use crate::tasks::Tasks;

pub async fn start(routes: Routes, _: &Arc<Spaces>, _: &Tasks) -> Result<Routes> {
    Ok(routes)
}
