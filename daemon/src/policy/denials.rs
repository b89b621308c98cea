//! Turning a decision into a refusal, and into a receipt as often as a flood can't abuse.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use harness_proto::ledger::ReceiptKind;
use harness_proto::ledger::receipt::Receipt;
use harness_proto::policy::Denial;
use harness_proto::secrets::Masker;
use harness_proto::{Code, Result};
use tokio::task::JoinHandle;

use super::{Answer, Policy, Principal, Question};
use crate::pace::Pace;
use crate::space::Space;
use crate::tasks::wall_clock;

const TOKEN_RULE: &str = "a-token-does-only-what-it-names";
const RECEIPT_EVERY: Duration = Duration::from_secs(6);
const RECEIPT_BURST: u32 = 20;

/// A space's allowance of receipts for denials.
pub struct Denials {
    pace: Pace,
    suppressed: AtomicU64,
}

#[must_use]
pub struct Ruling {
    result: Result<()>,
    recording: Option<JoinHandle<()>>,
}

impl Default for Denials {
    fn default() -> Self {
        Self { pace: Pace::new(RECEIPT_EVERY, RECEIPT_BURST), suppressed: AtomicU64::new(0) }
    }
}

impl Policy {
    pub fn rule_on(&self, space: Option<&Arc<Space>>, question: &Question) -> Ruling {
        let Answer { verdict, observed } = self.decide(space.map(|space| &space.name), question);
        let Some(against) = [&verdict].into_iter().chain(&observed).find(|verdict| !verdict.allowed) else {
            return Ruling { result: Ok(()), recording: None };
        };
        let Question { principal, via, need, .. } = question;
        let about = against.about.as_ref().or(need.item.as_ref()).or(need.target.as_ref());
        let about = about.map(|about| Masker::default().mask(about).chars().take(200).collect());
        let (rules, observed) = (against.rules.clone(), verdict.allowed);
        let denial = Denial {
            principal: principal.name(),
            action: need.action,
            via: *via,
            about,
            rules,
            observed,
            suppressed: 0,
        };
        let result = if observed { Ok(()) } else { Err(refusal(&denial, &principal.role())) };
        // Anybody can be a stranger, and none of them gets to write on our disk.
        let space = space.filter(|_| !matches!(principal, Principal::Stranger));
        Ruling { result, recording: space.and_then(|space| record(space, denial)) }
    }
}

impl Ruling {
    pub fn now(self) -> Result<()> {
        self.result
    }

    /// Once any receipt of it can be found.
    pub async fn recorded(self) -> Result<()> {
        if let Some(recording) = self.recording {
            let _ = recording.await;
        }
        self.result
    }
}

fn refusal(Denial { principal, action, about, rules, .. }: &Denial, role: &str) -> harness_proto::Error {
    let about = about.as_ref().map(|about| format!(" on {about}")).unwrap_or_default();
    let why = if rules.is_empty() { "no rule permits it".into() } else { format!("by {}", rules.join(", ")) };
    let hint = if rules.iter().any(|rule| rule == TOKEN_RULE) {
        format!("This token lacks {action}. On its node, `harnessctl token list` shows what it can do.")
    } else {
        format!("Ask whoever runs the node that refused it; `harnessctl policy explain {action}` there says more.")
    };
    let rules = if rules.is_empty() { vec!["default-deny".into()] } else { rules.clone() };
    Code::Denied
        .error(format!("{principal} ({role}) is denied {action}{about}: {why}"), hint)
        .with(|details| details.rules = rules)
}

fn record(space: &Arc<Space>, denial: Denial) -> Option<JoinHandle<()>> {
    let Denials { pace, suppressed } = &space.denials;
    if !pace.try_take() {
        suppressed.fetch_add(1, Ordering::Relaxed);
        return None;
    }
    let (space, me) = (space.clone(), space.me().ok()?);
    let agent = Some(denial.principal.clone()).filter(|name| name.ends_with(&format!("@{}", me.name)));
    let denial = Some(Denial { suppressed: suppressed.swap(0, Ordering::Relaxed), ..denial });
    let receipt =
        Receipt { agent, denial, ..Receipt::new(ReceiptKind::Denial, space.id, (me.id, me.name), wall_clock()) };
    Some(tokio::spawn(async move {
        if let Err(error) = space.ledger.record(receipt, None).await {
            tracing::warn!(%error, "a denial left no receipt");
        }
    }))
}
