//! An agent on one node that contends for leases, stores things, and records all that it is told.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use harness_proto::ledger::evidence::{Logs, command_digest};
use harness_proto::{Digest, Timestamp};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use crate::api::{Api, Failure, text};
use crate::history::{Ask, Call, History, Micros, Outcome, Stored};

/// Even keys are items, and odd ones are folders.
pub const KEYS: usize = 600;
/// Clients move on to fresh keys together, since the search grows fast with one key's unknown outcomes.
const KEYS_AT_ONCE: usize = 3;
const CALLS_BEFORE_MOVING_ON: usize = 200;
const TIMEOUT: Duration = Duration::from_millis(800);

/// What all the clients of a trial share.
pub struct Stage {
    pub began: Instant,
    pub nodes: Vec<String>,
    /// The longest that a client waits between two calls.
    pub think_ms: u64,
    pub history: Mutex<History>,
    /// The last `storage-failed` that a client got.
    pub storage_error: Mutex<Option<Value>>,
    pub grants: AtomicU64,
    pub is_over: AtomicBool,
}

pub struct Client {
    pub stage: Arc<Stage>,
    pub api: Api,
    pub dice: fastrand::Rng,
}

enum Answer {
    Reply(Value),
    /// A refusal that was decided, or at least is not one of those below.
    Error(Value),
    NothingChanged,
    Unknown,
}

impl Stage {
    pub fn now(&self) -> Micros {
        self.began.elapsed().as_micros() as Micros
    }
}

impl Client {
    pub async fn work(mut self) {
        let mut held: Option<Call> = None;
        for turn in 0.. {
            if self.stage.is_over.load(Relaxed) {
                break;
            }
            let ttl = self.dice.i64(200..1200) * 1000;
            let own = held.as_ref().and_then(|grant| Some((grant, grant.granted()?)));
            match (self.dice.u8(..100), own, self.latest_grant()) {
                (0..12, ..) => self.store(turn).await,
                (12..30, _, Some((key, fence))) => drop(self.call(key, Ask::Check(fence), 0).await),
                (30..50, Some((grant, fence)), _) => drop(self.call(grant.key, Ask::Renew(fence), grant.ttl).await),
                // Leaves it to expire.
                (50..56, Some(_), _) => held = None,
                (_, Some((grant, fence)), _) => {
                    self.call(grant.key, Ask::Release(fence), 0).await;
                    held = None;
                }
                (30..32, None, Some((key, fence))) => held = self.call(key, Ask::Steal(fence), ttl).await,
                (_, None, _) => {
                    let first = self.stage.history.lock().unwrap().calls.len() / CALLS_BEFORE_MOVING_ON * KEYS_AT_ONCE;
                    let key = (first + self.dice.usize(..KEYS_AT_ONCE)) % KEYS;
                    held = self.call(key, Ask::Claim, ttl).await;
                }
            }
            sleep(Duration::from_millis(self.dice.u64(..self.stage.think_ms))).await;
        }
    }

    /// `agent@node`.
    fn address(&self) -> String {
        format!("{}@{}", self.api.agent, self.api.port.node)
    }

    /// Any client's, so that one node is asked about what another has just said.
    fn latest_grant(&self) -> Option<(usize, u64)> {
        self.stage.history.lock().unwrap().calls.iter().rev().find_map(|call| Some((call.key, call.granted()?)))
    }

    /// Returns the call if it was granted a lease.
    async fn call(&mut self, key: usize, ask: Ask, ttl: Micros) -> Option<Call> {
        let (path, body) = match ask {
            Ask::Claim if key.is_multiple_of(2) => {
                ("leases/acquire", json!({"target": {"item": {"id": format!("key-{key}")}}, "ttlMs": ttl / 1000}))
            }
            Ask::Claim => {
                let scope = format!("key-{key}/{}", ["", "**/*.rs", "src/*", "SRC/a.rs"][self.dice.usize(..4)]);
                (
                    "leases/acquire",
                    json!({"hold": {"repo": "r", "paths": [scope.trim_end_matches('/')]}, "ttlMs": ttl / 1000}),
                )
            }
            Ask::Steal(fence) => ("leases/take-over", json!({"fence": fence, "reason": "a test", "ttlMs": ttl / 1000})),
            Ask::Renew(fence) => ("leases/renew", json!({"lease": fence})),
            Ask::Release(fence) => ("leases/finish", json!({"lease": fence, "verdict": "release"})),
            Ask::Check(fence) => ("leases/check", json!({"fence": fence})),
        };
        let sent = self.stage.now();
        let answer = self.send(path, &body).await;
        let (agent, answered) = (self.address(), self.stage.now());
        let mut history = self.stage.history.lock().unwrap();
        let outcome = match answer {
            Answer::Reply(lease) => Outcome::Ok(lease["fence"].as_u64().unwrap()),
            Answer::Error(error) => match (error["code"].as_str().unwrap(), error["fence"].as_u64()) {
                ("held", Some(fence)) if ask == Ask::Claim => Outcome::Held(fence, text(&error["holder"])),
                ("stale-fence", Some(fence)) if ask == Ask::Claim => Outcome::Lapsed(fence),
                ("stale-fence", Some(fence)) if matches!(ask, Ask::Steal(old) if old != fence) => {
                    Outcome::Lapsed(fence)
                }
                ("stale-fence", _) => Outcome::Stale,
                _ => {
                    history.surprises.push(format!("{agent}, {ask:?}: {error}"));
                    Outcome::Unknown
                }
            },
            Answer::NothingChanged => Outcome::Refused,
            Answer::Unknown => Outcome::Unknown,
        };
        let call = Call { key, agent, sent, answered, ttl, ask, outcome };
        history.calls.push(call.clone());
        call.granted().filter(|fence| call.outcome == Outcome::Ok(*fence))?;
        self.stage.grants.fetch_add(1, Relaxed);
        Some(call)
    }

    async fn store(&mut self, number: u64) {
        let (id, to) = (format!("{}-{number}", self.api.agent), self.dice.choice(&self.stage.nodes).unwrap().clone());
        let stored = match self.dice.u8(..3) {
            0 => {
                // Some are long, so that the log's files fill up and are deleted.
                let body = "x".repeat(if self.dice.u8(..5) == 0 { 30_000 } else { 10 });
                self.send("work/add", &json!({"id": id, "title": id, "body": body}))
                    .await
                    .reply()
                    .map(|_| Stored::Item(id))
            }
            1 => {
                let letter = json!({"to": format!("reader@{to}"), "body": number.to_string()});
                self.send("mail/send", &letter).await.reply().map(|_| Stored::Mail { to, from: self.address(), number })
            }
            _ => {
                let signed = self.send("receipts/record", &quiet_run()).await.reply();
                signed.map(|signed| Stored::Receipt(Digest::of(text(&signed["text"])).to_string()))
            }
        };
        self.stage.history.lock().unwrap().acknowledged.extend(stored);
    }

    /// While in doubt it repeats the request under the same id, unless it gives up.
    async fn send(&mut self, path: &str, body: &Value) -> Answer {
        let id = Uuid::now_v7().to_string();
        let mut in_doubt = false;
        loop {
            match self.try_once(&id, path, body).await {
                // As if the answer had been lost on its way.
                Answer::Reply(_) | Answer::Error(_) if self.dice.u8(..20) == 0 => {}
                answer @ (Answer::Reply(_) | Answer::Error(_)) => return answer,
                unanswered => {
                    sleep(TIMEOUT / 8).await;
                    if !in_doubt && matches!(unanswered, Answer::NothingChanged) {
                        return unanswered;
                    }
                    if self.dice.u8(..8) == 0 || self.stage.is_over.load(Relaxed) {
                        return Answer::Unknown;
                    }
                }
            }
            in_doubt = true;
        }
    }

    async fn try_once(&mut self, id: &str, path: &str, body: &Value) -> Answer {
        let error = match self.api.post(path, body, Some(id), TIMEOUT).await {
            Ok(reply) => return Answer::Reply(reply),
            Err(Failure::NotSent) => return Answer::NothingChanged,
            Err(Failure::Unanswered) => return Answer::Unknown,
            Err(Failure::Refused(error)) => error,
        };
        match error["code"].as_str().unwrap() {
            "no-quorum" | "overloaded" | "denied" => Answer::NothingChanged,
            "outcome-unknown" | "no-daemon" => Answer::Unknown,
            "storage-failed" => {
                *self.stage.storage_error.lock().unwrap() = Some(error);
                Answer::Unknown
            }
            _ => Answer::Error(error),
        }
    }
}

/// The body that records a run which has just passed and printed nothing.
fn quiet_run() -> Value {
    let command = ["true".to_owned()];
    let logs = Logs::default();
    let now = Timestamp::from(SystemTime::now());
    let nothing = json!({"digest": Digest::of(""), "bytes": 0});
    let run = json!({
        "runId": Uuid::now_v7(), "command": command, "commandDigest": command_digest(&command).unwrap(),
        "exitCode": 0, "leaseLost": false, "interrupted": false, "startedAt": now, "finishedAt": now,
        "output": {"stdout": nothing, "stderr": nothing, "logs": logs.digest().unwrap()}, "inputs": [], "toolchains": [],
    });
    json!({"run": run, "logs": logs})
}

impl Answer {
    fn reply(self) -> Option<Value> {
        if let Self::Reply(reply) = self { Some(reply) } else { None }
    }
}
