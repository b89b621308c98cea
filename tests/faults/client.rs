//! An agent on one node that contends for leases, stores things, and records all that it is told.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use harness_proto::Digest;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::history::{Ask, Call, History, Micros, Outcome, Stored};
use crate::support::{Api, text};

/// Even keys are items, and odd ones are folders.
pub const KEYS: usize = 2000;
/// Clients move on to fresh keys together, since the search grows fast with one key's unknown outcomes.
const KEYS_AT_ONCE: usize = 3;
const CALLS_BEFORE_MOVING_ON: usize = 200;
const TIMEOUT: Duration = Duration::from_millis(800);

/// What all the clients of a trial share.
pub struct Stage {
    pub began: Instant,
    pub nodes: Vec<String>,
    /// A run to make receipts from.
    pub run: Value,
    pub history: Mutex<History>,
    /// The last `storage-failed` that a client got.
    pub storage_error: Mutex<Option<Value>>,
    pub grants: AtomicU64,
    pub is_over: AtomicBool,
}

pub struct Client {
    pub stage: Arc<Stage>,
    pub name: String,
    pub node: String,
    pub socket: PathBuf,
    pub dice: fastrand::Rng,
    pub api: Option<Api>,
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
    pub fn work(mut self) {
        let mut held: Option<Call> = None;
        for turn in (0..).take_while({
            let stage = self.stage.clone();
            move |_| !stage.is_over.load(Relaxed)
        }) {
            let (ttl, own) =
                (self.dice.i64(200..1200) * 1000, held.as_ref().and_then(|grant| Some((grant, grant.granted()?))));
            match (self.dice.u8(..100), own) {
                (0..12, _) => self.store(turn),
                (12..30, _) => drop(self.latest_grant().map(|(key, fence)| self.call(key, Ask::Check(fence), 0))),
                (30..50, Some((grant, fence))) => drop(self.call(grant.key, Ask::Renew(fence), grant.ttl)),
                // Leaves it to expire.
                (50..56, Some(_)) => held = None,
                (_, Some((grant, fence))) => {
                    self.call(grant.key, Ask::Release(fence), 0);
                    held = None;
                }
                (30..32, None) => {
                    held = self.latest_grant().and_then(|(key, fence)| self.call(key, Ask::Steal(fence), ttl))
                }
                (_, None) => {
                    let first = self.stage.history.lock().unwrap().calls.len() / CALLS_BEFORE_MOVING_ON * KEYS_AT_ONCE;
                    let key = (first + self.dice.usize(..KEYS_AT_ONCE)) % KEYS;
                    held = self.call(key, Ask::Claim, ttl);
                }
            }
            // There is a client for each node and each node applies each call, all on one machine.
            sleep(Duration::from_millis(self.dice.u64(..self.stage.nodes.len().pow(2).max(10) as u64)));
        }
    }

    /// Any client's, so that one node is asked about what another has just said.
    fn latest_grant(&self) -> Option<(usize, u64)> {
        self.stage.history.lock().unwrap().calls.iter().rev().find_map(|call| Some((call.key, call.granted()?)))
    }

    /// Returns the call if it was granted a lease.
    fn call(&mut self, key: usize, ask: Ask, ttl: Micros) -> Option<Call> {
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
        let answer = self.send(path, &body);
        let (agent, answered) = (format!("{}@{}", self.name, self.node), self.stage.now());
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

    fn store(&mut self, number: u64) {
        let (id, to) = (format!("{}-{number}", self.name), self.dice.choice(&self.stage.nodes).unwrap().clone());
        let stored = match self.dice.u8(..3) {
            0 => {
                // Some are long, so that the log's files fill up and are deleted.
                let body = "x".repeat(if self.dice.u8(..5) == 0 { 30_000 } else { 10 });
                self.send("work/add", &json!({"id": id, "title": id, "body": body})).reply().map(|_| Stored::Item(id))
            }
            1 => {
                let sent = self.send("mail/send", &json!({"to": format!("reader@{to}"), "body": number.to_string()}));
                sent.reply().map(|_| Stored::Mail { to, from: format!("{}@{}", self.name, self.node), number })
            }
            _ => {
                let mut body = json!({"run": self.stage.run, "logs": {"stdout": "", "stderr": "", "truncated": false}});
                body["run"]["runId"] = json!(Uuid::now_v7());
                let signed = self.send("receipts/record", &body).reply();
                signed.map(|signed| Stored::Receipt(Digest::of(text(&signed["text"])).to_string()))
            }
        };
        self.stage.history.lock().unwrap().acknowledged.extend(stored);
    }

    /// While in doubt it repeats the request under the same id, unless it gives up.
    fn send(&mut self, path: &str, body: &Value) -> Answer {
        let (id, body, mut in_doubt) = (Uuid::now_v7().to_string(), body.to_string(), false);
        loop {
            match self.try_once(&id, path, &body) {
                // As if the answer had been lost on its way.
                Answer::Reply(_) | Answer::Error(_) if self.dice.u8(..20) == 0 => {}
                answer @ (Answer::Reply(_) | Answer::Error(_)) => return answer,
                unanswered => {
                    sleep(TIMEOUT / 8);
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

    fn try_once(&mut self, id: &str, path: &str, body: &str) -> Answer {
        let api = self.api.take().or_else(|| Api::try_connect(&self.socket, 2 * TIMEOUT).ok());
        let Some(mut api) = api else { return Answer::NothingChanged };
        let headers = [("Agent", &*self.name), ("Request-Id", id), ("Timeout-Ms", &TIMEOUT.as_millis().to_string())];
        let Ok((status, mut reply)) = api.try_post(&headers, path, body) else { return Answer::Unknown };
        self.api = Some(api);
        if status == 200 {
            return Answer::Reply(reply);
        }
        let error = reply["error"].take();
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

impl Answer {
    fn reply(self) -> Option<Value> {
        if let Self::Reply(reply) = self { Some(reply) } else { None }
    }
}
