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

use harness_config::{Service, Settings};
use harness_proto::{Code, Result};
use harness_store::Store;

use crate::access::Policy;
use crate::api::Routes;
use crate::cluster::Spaces;
use crate::runtime::Tasks;

/// A service that is left out or switched off answers `degraded` to all its calls.
#[cfg_attr(not(all(feature = "audit", feature = "router")), expect(unused_variables))]
pub async fn start(
    settings: &Settings,
    spaces: &Arc<Spaces>,
    policy: &Arc<Policy>,
    store: &Store,
    tasks: &Tasks,
) -> Result<Routes> {
    let mut routes = Routes::default();
    for &service in Service::ALL {
        let absent = |routes: Routes, reason: String, hint| {
            let folder = if service == Service::Router { "route".into() } else { service.to_string() };
            routes.refuse(&folder, Code::Degraded.error(reason, hint))
        };
        routes = match service {
            _ if settings.disable.contains(&service) => {
                let reason = format!("the `{service}` service is switched off on this node");
                absent(routes, reason, "Take it out of `disable` in config.toml, and restart harnessd.")
            }
            #[cfg(feature = "audit")]
            Service::Audit => audit::start(routes, &settings.audit, spaces, policy, tasks),
            #[cfg(feature = "evolve")]
            Service::Evolve => evolve::start(routes),
            #[cfg(feature = "router")]
            Service::Router => router::start(routes, settings.router.clone(), store, tasks).await?,
            #[cfg(not(all(feature = "audit", feature = "evolve", feature = "router")))]
            _ => {
                let reason = format!("this harnessd was built without the `{service}` feature");
                absent(routes, reason, "Install it with its default features.")
            }
        };
    }
    Ok(routes)
}
