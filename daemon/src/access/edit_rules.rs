//! Which edits a rule could forbid, for the guards to refuse while there is no daemon to evaluate it.

use cedar_policy::{ActionConstraint, Effect, EntityUid, Policy};
use harness_config::EditRule;
use harness_proto::policy::Action;
use harness_proto::{Error, Result};
use serde_json::{Value, json};

/// `None` if `rule`, whose paths are folded, forbids no edit.
pub fn edit_rule(rule: &Policy) -> Result<Option<EditRule>> {
    let names = [Action::Edit.to_string(), Action::Edit.group().to_string()];
    let is_edit = |action: &EntityUid| names.iter().any(|name| name == action.id().unescaped());
    let covers_edits = match rule.action_constraint() {
        ActionConstraint::Any => true,
        ActionConstraint::In(actions) => actions.iter().any(is_edit),
        ActionConstraint::Eq(action) => is_edit(&action),
    };
    if rule.effect() != Effect::Forbid || !covers_edits {
        return Ok(None);
    }
    let tree = rule.to_json().map_err(Error::internal)?;
    let mut required = tree["conditions"].as_array().into_iter().flatten().filter(|clause| clause["kind"] == "when");
    Ok(Some(EditRule { name: rule.id().to_string(), starts: required.find_map(|clause| starts(&clause["body"])) }))
}

/// The texts that `context.path` must start with one of, for a condition in Cedar's JSON form to hold.
fn starts(condition: &Value) -> Option<Vec<String>> {
    let (operator, operands) = condition.as_object()?.iter().next()?;
    let (left, right) = (&operands["left"], &operands["right"]);
    let is_path = *left == json!({".": {"left": {"Var": "context"}, "attr": "path"}});
    match operator.as_str() {
        "&&" => starts(left).or_else(|| starts(right)),
        "||" => Some([starts(left)?, starts(right)?].concat()),
        "==" if is_path => Some(vec![right["Value"].as_str()?.into()]),
        "like" if is_path => {
            Some(vec![operands["pattern"].as_array()?.iter().map_while(|part| part["Literal"].as_str()).collect()])
        }
        _ => None,
    }
}
