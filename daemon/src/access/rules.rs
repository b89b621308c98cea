//! Reading a policy file, and holding it to the schema.

use std::io::ErrorKind;
use std::path::Path;

use cedar_policy::{PolicyId, PolicySet, Schema, ValidationMode, Validator};
use harness_config::EditRule;
use harness_config::files::read_text;
use harness_proto::api::PolicySummary;
use harness_proto::policy::{Action, Group};
use harness_proto::{Code, Error, Result, line_at};
use miette::Diagnostic;

use super::edit_rules::edit_rule;
use super::paths::{Place, fold_rule};

const BUILT_IN: &str = include_str!("roles.cedar");
const MAX_FILE_BYTES: usize = 256 << 10;

const TYPES: &str = "
    entity Role;
    entity Node in [Role] { name: String, role: String };
    entity Agent in [Node] { name: String, role: String };
    entity Outsider { name: String, role: String };
    entity Space;
    type Request = { via: String, inScope: Bool, item: String, path: String, resource: String, target: String };
";

pub struct Rules {
    pub built_in: RuleSet,
    /// The built-in rules and the user's enforced ones. `None` if the user has none.
    pub enforced: Option<RuleSet>,
    /// The same set plus the user's observed rules. `None` if there are no such rules.
    pub on_trial: Option<RuleSet>,
    pub edit_rules: Vec<EditRule>,
    pub summary: PolicySummary,
}

#[derive(Clone, Default)]
pub struct RuleSet {
    pub policies: PolicySet,
    pub places: Vec<Place>,
}

impl Rules {
    /// No file is no rules. One that can't be read whole is an error, and never fewer rules.
    pub fn load(path: &Path) -> Result<Self> {
        let text = match read_text(path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound && !path.is_symlink() => Ok(String::new()),
            text => text.map_err(|cause| refuse(format!("can't read it: {cause}"))),
        };
        let rules = text.and_then(|text| Self::parse(&text, path));
        rules.map_err(|error| error.context(path.display()))
    }

    fn parse(text: &str, path: &Path) -> Result<Self> {
        Error::at_most(MAX_FILE_BYTES, text.len(), "bytes of policy")?;
        let mut built_in = RuleSet::default();
        for (_, rule) in named(&BUILT_IN.parse().map_err(Error::internal)?) {
            built_in.policies.add(rule).map_err(Error::internal)?;
        }
        let theirs: PolicySet = text.parse().map_err(|cause| located(text, &cause))?;
        if !theirs.is_empty() {
            validate(text, &theirs)?;
        }

        let mut summary =
            PolicySummary { file: path.display().to_string(), enforced: Vec::new(), observed: Vec::new() };
        let (mut enforced, mut on_trial) = (built_in.clone(), built_in.clone());
        let mut edit_rules = Vec::new();
        for (name, rule) in named(&theirs) {
            let (rule, places) = fold_rule(&rule)?;
            on_trial.places.extend(places.iter().cloned());
            on_trial.policies.add(rule.clone()).map_err(|_| refuse(format!("two rules are named {name}")))?;
            match rule.annotation("mode") {
                Some("observe") => summary.observed.push(name),
                None | Some("enforce") => {
                    edit_rules.extend(edit_rule(&rule)?);
                    enforced.places.extend(places);
                    enforced.policies.add(rule).map_err(Error::internal)?;
                    summary.enforced.push(name);
                }
                Some(other) => return Err(refuse(format!("{name} has the mode {other:?}, not observe or enforce"))),
            }
        }
        let enforced = (!summary.enforced.is_empty()).then_some(enforced);
        let on_trial = (!summary.observed.is_empty()).then_some(on_trial);
        Ok(Self { built_in, enforced, on_trial, edit_rules, summary })
    }
}

/// Names each rule by its `@id`, or else by its place in the file.
fn named(rules: &PolicySet) -> Vec<(String, cedar_policy::Policy)> {
    let in_order = (0..).map_while(|index| Some((index, rules.policy(&PolicyId::new(format!("policy{index}")))?)));
    let name = |(index, rule): (usize, &cedar_policy::Policy)| {
        let name = rule.annotation("id").map_or_else(|| format!("rule-{}", index + 1), Into::into);
        (name.clone(), rule.new_id(PolicyId::new(name)))
    };
    in_order.map(name).collect()
}

fn validate(text: &str, rules: &PolicySet) -> Result<()> {
    if rules.templates().next().is_some() {
        return Err(refuse("it has a template, and nothing here fills one in".into()));
    }
    let groups = Group::ALL.iter().map(|group| format!("action \"{group}\";\n"));
    let actions = Action::ALL.iter().map(|action| {
        let applies = "principal: [Agent, Node, Outsider], resource: Space, context: Request";
        format!("action \"{action}\" in [\"{}\"] appliesTo {{ {applies} }};\n", action.group())
    });
    let schema: String = [TYPES.into()].into_iter().chain(groups).chain(actions).collect();
    let (schema, _) = Schema::from_cedarschema_str(&schema).map_err(Error::internal)?;
    let result = Validator::new(schema).validate(rules, ValidationMode::Strict);
    let first = result.validation_errors().map(|fault| located(text, fault)).min_by_key(|error| error.details.line);
    first.map_or(Ok(()), Err)
}

fn located(text: &str, fault: &dyn Diagnostic) -> Error {
    let help = fault.help().map(|help| format!("; {help}")).unwrap_or_default();
    let error = refuse(format!("{fault}{help}"));
    match fault.labels().and_then(|mut labels| labels.next()) {
        Some(label) => error.at_line(line_at(text, label.offset())),
        None => error,
    }
}

fn refuse(fault: String) -> Error {
    Code::InvalidConfig
        .error(fault, "No rule of this file was taken. docs/policy.md gives the actions and their context.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_built_in_rules_meet_the_schema() {
        validate(BUILT_IN, &BUILT_IN.parse().unwrap()).unwrap();
    }
}
