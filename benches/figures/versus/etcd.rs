//! etcd's side: a key is created under a lease if it is absent, then deleted, over gRPC.
//!
//! It has its default settings and no TLS. Its clients on one node share a connection, which is its faster way.

use std::net::{SocketAddr, TcpListener};
use std::process::Command;
use std::time::{Duration, Instant};

use h2::client::SendRequest;
use hyper::body::Bytes;
use prost::Message;
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::time::sleep;

use super::{Client, Contender};
use crate::support::{PATIENCE, Process};

/// About as long as the record of one of our leases.
const VALUE_BYTES: usize = 300;

pub struct Etcd {
    members: Vec<(SocketAddr, Option<Process>)>,
    _dir: TempDir,
}

pub struct Holder {
    grpc: Grpc,
    claim: Txn,
    release: Delete,
}

#[derive(Clone)]
struct Grpc(SendRequest<Bytes>);

impl Contender for Etcd {
    type Client = Holder;

    async fn start(nodes: usize) -> Self {
        let held: Vec<_> = (0..2 * nodes).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()).collect();
        let ports: Vec<_> = held.into_iter().map(|listener| listener.local_addr().unwrap()).collect();
        let (dir, (clients, peers)) = (tempfile::tempdir().unwrap(), ports.split_at(nodes));
        let all: Vec<_> = (0..nodes).map(|n| format!("m{n}=http://{}", peers[n])).collect();
        let start = |n: usize| {
            let mut etcd = Command::new("etcd");
            etcd.arg(format!("--name=m{n}")).arg("--data-dir").arg(dir.path().join(n.to_string()));
            etcd.args(["listen", "advertise"].map(|flag| format!("--{flag}-client-urls=http://{}", clients[n])));
            etcd.args(["listen", "initial-advertise"].map(|flag| format!("--{flag}-peer-urls=http://{}", peers[n])));
            etcd.arg(format!("--initial-cluster={}", all.join(",")));
            (clients[n], Some(Process::start(etcd)))
        };
        let cluster = Self { members: (0..nodes).map(start).collect(), _dir: dir };
        cluster.leader().await;
        cluster
    }

    async fn leader(&self) -> usize {
        let start = Instant::now();
        loop {
            for (node, (address, _)) in self.members.iter().enumerate() {
                if let Ok(grpc) = Grpc::connect(*address).await
                    && let Ok(Status { header: Some(header), leader }) = grpc.call("Maintenance/Status", &()).await
                    && header.member_id == leader
                {
                    return node;
                }
            }
            assert!(start.elapsed() < PATIENCE, "etcd elected no leader");
            sleep(Duration::from_millis(50)).await;
        }
    }

    async fn connect(&self, node: usize, keys: impl Iterator<Item = usize>) -> Vec<Holder> {
        let grpc = Grpc::connect(self.members[node].0).await.unwrap();
        let Lease { id: lease } = grpc.call("Lease/LeaseGrant", &Grant { ttl_seconds: 900 }).await.unwrap();
        let holder = |key| {
            let key = format!("i{key}");
            let absent = Compare { target: 1, key: key.clone(), create_revision: Some(0) };
            let put = Step { put: Some(Put { key: key.clone(), value: "x".repeat(VALUE_BYTES), lease }) };
            Holder {
                grpc: grpc.clone(),
                claim: Txn { compare: Some(absent), success: Some(put) },
                release: Delete { key },
            }
        };
        keys.map(holder).collect()
    }

    fn pids(&self) -> Vec<u32> {
        self.members.iter().filter_map(|(_, process)| process.as_ref()).map(Process::pid).collect()
    }

    fn kill(&mut self, node: usize) {
        self.members[node].1 = None;
    }

    fn command(&self, node: usize, key: usize) -> Command {
        let mut etcdctl = Command::new("etcdctl");
        etcdctl.args([format!("--endpoints={}", self.members[node].0), "put".into(), format!("i{key}"), "held".into()]);
        etcdctl
    }
}

impl Client for Holder {
    async fn claim(&mut self) -> Result<(), String> {
        let Decided { succeeded } = self.grpc.call("KV/Txn", &self.claim).await.map_err(|cause| cause.to_string())?;
        if succeeded { Ok(()) } else { Err("the key is held".into()) }
    }

    async fn release(&mut self) {
        assert_eq!(self.grpc.call::<Deleted>("KV/DeleteRange", &self.release).await.unwrap().keys, 1);
    }
}

type Fallible<T> = Result<T, Box<dyn std::error::Error>>;

impl Grpc {
    async fn connect(address: SocketAddr) -> Fallible<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let (send, connection) = h2::client::handshake(stream).await?;
        tokio::spawn(connection);
        Ok(Self(send))
    }

    /// A message follows a byte that says it is not compressed, and four of length.
    async fn call<R: Message + Default>(&self, method: &str, message: &impl Message) -> Fallible<R> {
        let request = hyper::Request::post(format!("http://etcd/etcdserverpb.{method}"));
        let request = request.header("content-type", "application/grpc").header("te", "trailers").body(())?;
        let (response, mut stream) = self.0.clone().ready().await?.send_request(request, false)?;
        let message = message.encode_to_vec();
        stream.send_data([&[0], &(message.len() as u32).to_be_bytes()[..], &message].concat().into(), true)?;
        let (mut body, mut reply) = (response.await?.into_body(), Vec::new());
        while let Some(chunk) = body.data().await.transpose()? {
            body.flow_control().release_capacity(chunk.len())?;
            reply.extend(chunk);
        }
        Ok(R::decode(reply.get(5..).ok_or("the call was refused")?)?)
    }
}

/// The fields of etcd's rpc.proto that are used here, so that building needs no protoc.
macro_rules! messages {
    ($($name:ident { $($tag:literal $field:ident: $type:ty as $($kind:ident)+),+ })+) => {
        $(#[derive(Message)]
        struct $name {
            $(#[prost($($kind,)+ tag = $tag)] $field: $type,)+
        })+
    };
}

messages! {
    Header { 2 member_id: u64 as uint64 }
    Status { 1 header: Option<Header> as message optional, 4 leader: u64 as uint64 }
    Grant { 1 ttl_seconds: i64 as int64 }
    Lease { 2 id: i64 as int64 }
    Compare { 2 target: i32 as int32, 3 key: String as string, 5 create_revision: Option<i64> as int64 optional }
    Put { 1 key: String as string, 2 value: String as string, 3 lease: i64 as int64 }
    Step { 2 put: Option<Put> as message optional }
    Txn { 1 compare: Option<Compare> as message optional, 2 success: Option<Step> as message optional }
    Decided { 2 succeeded: bool as bool }
    Delete { 1 key: String as string }
    Deleted { 2 keys: i64 as int64 }
}
