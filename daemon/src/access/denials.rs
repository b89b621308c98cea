//! Turning a decision of the policy into an error for the caller, and a denial for the ledger.

use harness_proto::policy::Denial;
use harness_proto::secrets::Masker;
use harness_proto::{Code, Error, Name, Result};

use super::{AccessRequest, Decision, Policy, Principal};

const TOKEN_RULE: &str = "a-token-does-only-what-it-names";

impl Policy {
    /// Whether the request may go ahead, and the denial to record. A rule that is only observed gives `Ok` and a denial.
    pub fn check(&self, space: Option<&Name>, request: &AccessRequest) -> (Result<()>, Option<Denial>) {
        let Decision { verdict, observed } = self.decide(space, request);
        let Some(against) = [&verdict].into_iter().chain(&observed).find(|verdict| !verdict.allowed) else {
            return (Ok(()), None);
        };
        let AccessRequest { principal, via, need, .. } = request;
        let about = against.about.as_ref().or(need.item.as_ref()).or(need.target.as_ref());
        let denial = Denial {
            principal: principal.name(),
            action: need.action,
            via: *via,
            about: about.map(|about| Masker::default().mask(about).chars().take(200).collect()),
            rules: against.rules.clone(),
            observed: verdict.allowed,
            suppressed: 0,
        };
        let result = if denial.observed { Ok(()) } else { Err(refusal(&denial, principal.role())) };
        // A stranger's denial gets no receipt, or anybody could fill the disk.
        (result, Some(denial).filter(|_| !matches!(principal, Principal::Stranger)))
    }
}

fn refusal(Denial { principal, action, about, rules, .. }: &Denial, role: &str) -> Error {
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
