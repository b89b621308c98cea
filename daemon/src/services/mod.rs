//! Hosts the services: gives each its storage, its routes and its background work.

#[cfg(feature = "audit")]
mod audit;
#[cfg(feature = "evolve")]
mod evolve;
#[cfg(any(feature = "evolve", feature = "router"))]
mod promotion;
#[cfg(feature = "router")]
mod router;

use std::sync::Arc;

use harness_config::Service;
use harness_proto::{Code, Result};

use crate::api::Routes;
use crate::spaces::Spaces;
use crate::tasks::Tasks;

/// A service that is left out or switched off answers `degraded` to all its calls.
#[cfg_attr(not(any(feature = "audit", feature = "evolve", feature = "router")), expect(unused_variables))]
pub async fn start(spaces: &Arc<Spaces>, tasks: &Tasks) -> Result<Routes> {
    let mut routes = Routes::default();
    for &service in Service::ALL {
        let absent = |routes: Routes, reason: String, hint| {
            let folder = if service == Service::Router { "route".into() } else { service.to_string() };
            routes.refuse(&folder, Code::Degraded.error(reason, hint))
        };
        routes = match service {
            _ if spaces.host.settings.disable.contains(&service) => {
                let reason = format!("the `{service}` service is switched off on this node");
                absent(routes, reason, "Take it out of `disable` in config.toml, and restart harnessd.")
            }
            #[cfg(feature = "audit")]
            Service::Audit => audit::start(routes, spaces, tasks).await?,
            #[cfg(feature = "evolve")]
            Service::Evolve => evolve::start(routes, spaces, tasks).await?,
            #[cfg(feature = "router")]
            Service::Router => router::start(routes, spaces, tasks).await?,
            #[cfg(not(all(feature = "audit", feature = "evolve", feature = "router")))]
            _ => {
                let reason = format!("this harnessd was built without the `{service}` feature");
                absent(routes, reason, "Install it with its default features.")
            }
        };
    }
    Ok(routes)
}
