//! harnessd's side: an item is claimed and released over HTTP on the node's socket.

use std::process::Command;

use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::UnixStream;

use super::{Client, Contender, KEYS};
use crate::support::{Cluster, Node, http};

pub struct Ours(Vec<Node>);

pub struct Agent {
    http: SendRequest<Full<Bytes>>,
    name: String,
    claim: Bytes,
    release: Bytes,
}

impl Contender for Ours {
    type Client = Agent;

    async fn start(nodes: usize) -> Self {
        let nodes = if nodes == 1 { vec![Node::started("a")] } else { Cluster::of_three().0 };
        let items = (0..KEYS).map(|key| json!({"id": format!("i{key}"), "title": "An item"}).to_string() + "\n");
        ctl!(nodes[0], "work import -").input(&items.collect::<String>()).ok();
        Self(nodes)
    }

    async fn leader(&self) -> usize {
        let leader = &self.0[0].status()["space"]["leader"];
        self.0.iter().position(|node| *leader == node.name).unwrap()
    }

    async fn connect(&self, node: usize, keys: impl Iterator<Item = usize>) -> Vec<Agent> {
        let mut agents = Vec::new();
        for key in keys {
            let stream = UnixStream::connect(self.0[node].socket()).await.unwrap();
            let (http, connection) = handshake(TokioIo::new(stream)).await.unwrap();
            tokio::spawn(connection);
            let item = format!("i{key}");
            agents.push(Agent {
                http,
                name: format!("agent-{key}"),
                claim: json!({"target": {"item": {"id": item}}}).to_string().into(),
                release: json!({"lease": item, "verdict": "release"}).to_string().into(),
            });
        }
        agents
    }

    fn pids(&self) -> Vec<u32> {
        self.0.iter().map(|node| node.process().pid()).collect()
    }

    fn kill(&mut self, node: usize) {
        self.0[node].kill();
    }

    fn command(&self, node: usize, key: usize) -> Command {
        ctl!(self.0[node], "claim i{key}").into_command()
    }
}

impl Ours {
    pub fn most_unfiled(&self) -> u64 {
        let unfiled = |node| {
            let metrics = http::get_on_socket(node, "/metrics").body;
            let line = metrics.lines().find(|line| line.starts_with("harnessd_receipts_unfiled")).unwrap();
            line.rsplit_once(' ').unwrap().1.parse().unwrap()
        };
        self.0.iter().map(unfiled).max().unwrap()
    }
}

impl Agent {
    async fn post(&mut self, path: &'static str, body: Bytes) -> Result<(), String> {
        let request = hyper::Request::post(path).header("host", "harnessd").header("harness-agent", &self.name);
        self.http.ready().await.unwrap();
        let (head, body) = self.http.send_request(request.body(body.into()).unwrap()).await.unwrap().into_parts();
        let body = body.collect().await.unwrap().to_bytes();
        if head.status.is_success() { Ok(()) } else { Err(format!("{body:?}")) }
    }
}

impl Client for Agent {
    async fn claim(&mut self) -> Result<(), String> {
        self.post("/v1/leases/acquire", self.claim.clone()).await
    }

    async fn release(&mut self) {
        self.post("/v1/leases/finish", self.release.clone()).await.unwrap();
    }
}
