//! The checks on the nodes once all is healed: nothing acknowledged is lost, and the replicas are equal.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use harness_proto::Digest;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::api::{Api, PATIENCE, Port, text};
use crate::history::Stored;
use crate::judge::{Kind, Violation};

/// Mail and receipts spread in their own time, so only what is still wrong after a while counts.
pub async fn audit(ports: &[Port], acknowledged: &[Stored]) -> Vec<Violation> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let (mut found, mut states, is_last) = (Vec::new(), BTreeMap::new(), Instant::now() > deadline);
        let mut report = |kind, detail| found.push(Violation { kind, key: None, detail });
        for port in ports {
            let Holdings { stored, state } = match Holdings::of(port).await {
                Ok(holdings) => holdings,
                Err(fault) => {
                    report(Kind::ReplicasDiffer, format!("{}: {fault}", port.node));
                    continue;
                }
            };
            let (is_due, here) = (
                |thing: &&Stored| !matches!(thing, Stored::Mail { to, .. } if *to != port.node),
                BTreeSet::from_iter(&stored),
            );
            if let Some(lost) = acknowledged.iter().filter(is_due).find(|thing| !here.contains(thing)) {
                report(Kind::Lost, format!("{} lacks {lost:?}", port.node));
            }
            if let Some(letter) = out_of_order(&stored, acknowledged) {
                report(Kind::MailOutOfOrder, format!("{letter:?}"));
            }
            states.insert(&port.node, state);
        }
        if BTreeSet::from_iter(states.values()).len() > 1 {
            report(Kind::ReplicasDiffer, format!("{states:#?}"));
        }
        if found.is_empty() || is_last {
            return found;
        }
        sleep(Duration::from_millis(300)).await;
    }
}

/// A letter that came twice, or after a later one. One that its sender gave up on may come at any time.
fn out_of_order<'a>(stored: &'a [Stored], acknowledged: &[Stored]) -> Option<&'a Stored> {
    let (acknowledged, mut seen, mut latest) = (BTreeSet::from_iter(acknowledged), BTreeSet::new(), BTreeMap::new());
    stored.iter().find(|letter| {
        let Stored::Mail { from, number, .. } = letter else { return false };
        !seen.insert(*letter) || (acknowledged.contains(letter) && latest.insert(from, number) > Some(number))
    })
}

struct Holdings {
    stored: Vec<Stored>,
    /// A digest of the items, and the size and root of each log. The board's covers every grant and release.
    state: Vec<String>,
}

impl Holdings {
    async fn of(port: &Port) -> Result<Self, String> {
        let mut api = Api::new(port.clone(), "reader");
        let mut all = async |call: &str, mut ask: Value, field: &str| {
            let mut rows = Vec::new();
            loop {
                let page = api.call(call, &ask).await.map_err(|failure| format!("{call}: {failure:?}"))?;
                if page["stale"] == true {
                    return Err(format!("{call} is stale"));
                }
                rows.extend_from_slice(page[field].as_array().unwrap());
                if page["next"].is_null() {
                    return Ok(rows);
                }
                ask["cursor"] = page["next"].clone();
            }
        };
        if let Some(lease) = all("leases/list", json!({}), "leases").await?.pop() {
            return Err(format!("not expired: {lease}"));
        }
        let items = all("work/export", json!({}), "items").await?;
        let logs = all("receipts/verify", json!({}), "logs").await?;
        let receipts = all("receipts/list", json!({"filter": {"kind": "run"}, "limit": 1000}), "receipts").await?;
        let mail = all("mail/inbox", json!({"limit": 1000}), "messages").await?;

        let letter = |message: &Value| Stored::Mail {
            to: port.node.clone(),
            from: text(&message["from"]),
            number: text(&message["body"]).parse().unwrap(),
        };
        let mut stored: Vec<_> = mail.iter().map(letter).collect();
        stored.extend(items.iter().map(|item| Stored::Item(text(&item["id"]))));
        stored.extend(receipts.iter().map(|receipt| Stored::Receipt(text(&receipt["id"]))));
        let roots = logs.iter().map(|log| format!("{} {} {}", log["node"], log["size"], log["root"]));
        Ok(Self { stored, state: roots.chain([Digest::of(json!(items).to_string()).to_string()]).collect() })
    }
}

#[test]
fn a_letter_is_out_of_order_if_it_is_repeated_or_overtaken() {
    let letters = |numbers: &[u64]| {
        numbers
            .iter()
            .map(|number| Stored::Mail { to: "a".into(), from: "b".into(), number: *number })
            .collect::<Vec<_>>()
    };
    let is_wrong = |stored: &[u64]| out_of_order(&letters(stored), &letters(&[1, 3])).is_some();
    assert!(!is_wrong(&[1, 3]) && !is_wrong(&[1, 3, 2]));
    assert!(is_wrong(&[3, 1]) && is_wrong(&[1, 1, 3]) && is_wrong(&[1, 2, 2, 3]));
}
