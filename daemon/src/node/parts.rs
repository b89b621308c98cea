//! Starting each part of a node with what it uses, and stopping them in order.

use std::sync::Arc;

use axum::Router;
use futures_util::future::join_all;
use harness_config::{Home, Settings};
use harness_proto::api::{BACKUP_PATH, TakeBackup};
use harness_proto::{Code, Result};
use harness_store::disk::Disk;
use harness_store::{DataDir, migration};
use tokio_util::sync::CancellationToken;

use super::settings_files::SettingsPaths;
use super::{backup, identity};
use crate::access::{Policy, Tokens};
use crate::api::monitor::{self, Metrics};
use crate::api::{Api, Connections, Dashboards, Tcp, deliver_saved_results};
use crate::bridge::{Actions, Bridge};
use crate::cluster::{self, SpaceConfig, Spaces};
use crate::net::Network;
use crate::runtime::Tasks;
use crate::{consensus, notify, services};

/// What a node runs on: the real thing, or a simulation.
pub struct Machine {
    pub disk: Arc<dyn Disk>,
    pub network: Arc<dyn Network>,
    /// How many files it may have open.
    pub descriptors: usize,
}

/// A running node, whose API is still to be served.
pub struct Node {
    pub(super) api: Api,
    tasks: Tasks,
}

impl Node {
    /// A call to stop the node cancels `stop`.
    pub async fn start(
        machine: &Machine,
        home: &Home,
        dir: Arc<DataDir>,
        settings: &Settings,
        stop: CancellationToken,
    ) -> Result<Self> {
        let tasks = &Tasks::default();
        let [_, tcp_connections] = Connections::within(machine.descriptors);
        let policy = Arc::new(Policy::open(&settings.policy_file, dir.leases().clone())?);
        let store = machine.disk.open_store(&dir.store())?;
        migration::migrate(&dir, &store).await?;
        let (node, arrivals) = identity::load(&dir, &store, &*machine.network, settings).await?;
        let node = Arc::new(node);
        let tokens = Arc::new(Tokens::open(store.clone(), node.net.clone())?);

        let raft = Arc::new(consensus::config(settings.heartbeat, settings.log_entries.get().into())?);
        let config = SpaceConfig {
            raft,
            disk: machine.disk.clone(),
            peer_ledger_bytes: settings.peer_ledger_bytes,
            tokens: tokens.clone(),
        };
        let spaces = Spaces::open(node.clone(), store.clone(), dir.clone(), config).await?;
        tasks.watch("serving other nodes", cluster::serve(spaces.clone(), policy.clone(), arrivals, tasks.clone()));
        tasks.supervise("asking to join", &spaces, Spaces::await_approval);
        tasks.supervise("dialling", &spaces, cluster::stay_connected);

        notify::start(settings, home, &spaces, tasks)?;
        let bridge = Bridge::open(&settings.ruflo, &node.name, &spaces, &policy, &store, tasks).await?;
        let actions =
            settings.ruflo.product.clone().map(|product| Actions::open(product, policy.clone(), &store, tasks));
        let service_routes = services::start(settings, &spaces, &policy, &store, tasks).await?;

        let api_port = settings.api_listen.map(|address| Tcp::bind(address, "--api-listen")).transpose()?;
        let metrics_port = settings.metrics_listen.map(|address| Tcp::bind(address, "--metrics-listen")).transpose()?;
        let paths = SettingsPaths::of(settings);
        let take_backup = move |context, _: TakeBackup| backup::take(context, paths.clone());
        let api = Api {
            net: node.net.clone(),
            stop,
            tcp_connections,
            api_listen: api_port.as_ref().map(Tcp::address),
            metrics_listen: metrics_port.as_ref().map(Tcp::address),
            needs_token: false,
            home: home.clone(),
            prices: Arc::new(settings.router.price_list()),
            more_routes: Arc::new(service_routes.download(BACKUP_PATH, take_backup)),
            dashboards: Arc::new(Dashboards::new(tasks.clone())),
            metrics: Arc::new(Metrics::new()?),
            spaces,
            node,
            policy,
            tokens,
            store,
            dir,
            bridge,
            actions,
        };
        if let Some(port) = api_port {
            let routes = Api { needs_token: true, ..api.clone() }.router();
            tasks.watch("the API's port", port.serve_with_tls(routes, api.tcp_connections.clone(), api.net.clone()));
        }
        if let Some(port) = metrics_port {
            let routes = monitor::routes().with_state(Arc::new(api.clone()));
            tasks.watch("the port for metrics", port.serve(routes, api.tcp_connections.clone()));
        }
        let saved = (Arc::new(api.clone()), home.results_dir());
        tasks.supervise("handing in saved results", &saved, |(api, dir)| deliver_saved_results(api, dir));

        Ok(Self { api, tasks: tasks.clone() })
    }

    pub fn router(&self) -> Router {
        self.api.clone().router()
    }

    /// The first failure of the store, or of any space's Raft log.
    pub(super) fn storage_health(&self) -> Result<()> {
        self.api.store.health()?;
        let mut failures =
            self.api.spaces.all().into_iter().filter_map(|space| space.board.group().ok()?.health().err());
        failures.find(|failure| failure.code == Code::StorageFailed).map_or(Ok(()), Err)
    }

    /// Hands over what it leads while `draining` runs, and then stops.
    pub async fn stop(&self, draining: impl Future) {
        let spaces = self.api.spaces.all();
        tokio::join!(draining, join_all(spaces.iter().map(|space| space.hand_over())));
        join_all(spaces.iter().map(|space| space.stop())).await;
        self.tasks.stop().await;
        self.api.net.close().await;
    }
}
