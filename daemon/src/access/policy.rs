//! The one place where Cedar decides who may do what: for peers' messages, the API and MCP alike.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cedar_policy::{Authorizer, Context, Entities, Entity, EntityId, EntityUid, Request, RestrictedExpression};
use harness_config::LeaseFiles;
use harness_proto::api::{PolicySummary, Verdict};
use harness_proto::board::member::{Member, Role};
use harness_proto::policy::{Action, Need, Via};
use harness_proto::{Error, Name, Result};
use parking_lot::{Mutex, RwLock, RwLockUpgradableReadGuard};

use super::paths::judged_as;
use super::rules::{RuleSet, Rules};

pub struct Policy {
    file: PathBuf,
    guards: LeaseFiles,
    rules: RwLock<Arc<Rules>>,
    /// The built-in rules look at nothing else, so Cedar is asked each of these once.
    by_role: Mutex<BTreeMap<Question, Verdict>>,
}

/// A role, how it calls, whether its token allows the action, and the action.
type Question = (&'static str, Via, bool, Action);

#[derive(Clone)]
pub enum Principal {
    /// A member's agent, or with no `agent` the member's daemon itself.
    Member { node: Name, role: Role, agent: Option<Name> },
    /// A key that is in no way a member.
    Stranger,
    /// A Ruflo node, or an issuer of product actions.
    Outsider(String),
}

pub struct AccessRequest {
    pub principal: Principal,
    pub via: Via,
    /// False if the caller has a token that doesn't name the action.
    pub in_scope: bool,
    pub need: Need,
}

/// A verdict, and that of the rules on trial if it is another.
pub struct Decision {
    pub verdict: Verdict,
    pub observed: Option<Verdict>,
}

impl Policy {
    pub fn open(file: &Path, guards: LeaseFiles) -> Result<Self> {
        let rules = Rules::load(file)?;
        guards.write_edit_rules(&rules.edit_rules).map_err(Error::storage)?;
        Ok(Self { file: file.into(), guards, rules: RwLock::new(Arc::new(rules)), by_role: Mutex::default() })
    }

    /// Reads a file without adopting it.
    pub fn summary_of(file: &Path) -> Result<PolicySummary> {
        Ok(Rules::load(file)?.summary)
    }

    pub fn summary(&self) -> PolicySummary {
        self.rules.read().summary.clone()
    }

    /// On an error the rules stay as they were.
    pub fn reload(&self) -> Result<PolicySummary> {
        let rules = Rules::load(&self.file)?;
        // This lock lets decisions go on, and keeps two reloads from leaving one's note beside the other's rules.
        let current = self.rules.upgradable_read();
        self.guards.write_edit_rules(&rules.edit_rules).map_err(Error::storage)?;
        *RwLockUpgradableReadGuard::upgrade(current) = Arc::new(rules);
        Ok(self.summary())
    }

    pub fn has_own_rules(&self) -> bool {
        let rules = self.rules.read();
        rules.enforced.is_some() || rules.on_trial.is_some()
    }

    pub fn decide(&self, space: Option<&Name>, request: &AccessRequest) -> Decision {
        let (rules, AccessRequest { principal, via, in_scope, need }) = (self.rules.read().clone(), request);
        // No rule can lock the operator out of putting it right.
        let is_rescue = *via == Via::Socket && matches!(need.action, Action::Status | Action::Administer);
        let ask = |rules: &RuleSet| {
            let failed =
                |error: Error| Verdict { allowed: false, rules: vec![format!("an error: {error}")], about: None };
            evaluate(rules, space, request).unwrap_or_else(failed)
        };
        let verdict = match rules.enforced.as_ref().filter(|_| !is_rescue) {
            Some(enforced) => ask(enforced),
            None => {
                let mut known = self.by_role.lock();
                let verdict = known.entry((principal.role(), *via, *in_scope, need.action));
                verdict.or_insert_with(|| Verdict { about: None, ..ask(&rules.built_in) }).clone()
            }
        };
        let observed = rules.on_trial.as_ref().filter(|_| !is_rescue).map(ask);
        Decision { observed: observed.filter(|observed| observed.allowed != verdict.allowed), verdict }
    }
}

impl AccessRequest {
    pub fn of_outsider(name: String, need: Need) -> Self {
        Self { principal: Principal::Outsider(name), via: Via::Bridge, in_scope: true, need }
    }
}

impl Principal {
    pub fn of(member: &Member, agent: Option<&Name>) -> Self {
        Self::Member { node: member.name.clone(), role: member.role, agent: agent.cloned() }
    }

    pub fn role(&self) -> &'static str {
        match self {
            Self::Member { role, .. } => role.as_str(),
            Self::Stranger => "stranger",
            Self::Outsider(_) => "outsider",
        }
    }

    pub fn name(&self) -> String {
        match self {
            Self::Member { node, agent: Some(agent), .. } => format!("{agent}@{node}"),
            Self::Member { node, .. } => node.to_string(),
            Self::Stranger => "a stranger".into(),
            Self::Outsider(name) => name.clone(),
        }
    }

    /// The principal as a Cedar entity, followed by the entities that it is `in`.
    fn entities(&self) -> Result<Vec<Entity>> {
        let entity = |kind, id: &str, name: &str, parent: Option<EntityUid>| {
            let attributes = HashMap::from([("name".into(), text(name)), ("role".into(), text(self.role()))]);
            Entity::new(uid(kind, id)?, attributes, HashSet::from_iter(parent)).map_err(Error::internal)
        };
        let node = |name: &str| entity("Node", name, name, Some(uid("Role", self.role())?));
        Ok(match self {
            Self::Member { node: name, agent: Some(agent), .. } => {
                let node = node(name.as_str())?;
                vec![entity("Agent", &self.name(), agent.as_str(), Some(node.uid()))?, node]
            }
            Self::Member { .. } | Self::Stranger => vec![node(&self.name())?],
            Self::Outsider(name) => vec![entity("Outsider", name, name, None)?],
        })
    }
}

/// Allowed only if each path and each resource is.
fn evaluate(
    rules: &RuleSet,
    space: Option<&Name>,
    AccessRequest { principal, via, in_scope, need }: &AccessRequest,
) -> Result<Verdict> {
    let (mut entities, action) = (principal.entities()?, uid("Action", &need.action.to_string())?);
    let (principal, space) = (entities[0].uid(), uid("Space", space.map_or("", Name::as_str))?);
    entities.push(Entity::new_no_attrs(action.clone(), [uid("Action", &need.action.group().to_string())?].into()));
    let entities = Entities::from_entities(entities, None).map_err(Error::internal)?;

    let paths = need.paths.iter().flat_map(|named| {
        judged_as(need, named, &rules.places).into_iter().map(move |path| (named.as_str(), path, ""))
    });
    let resources = need.resources.iter().map(|name| (name.as_str(), Default::default(), name.as_str()));
    let nothing = (need.paths.is_empty() && need.resources.is_empty()).then(Default::default);
    let mut verdict = Verdict { allowed: false, rules: Vec::new(), about: None };
    for (named, (path, only_for), resource) in paths.chain(resources).chain(nothing) {
        let context = [
            ("via", text(via.as_str())),
            ("inScope", RestrictedExpression::new_bool(*in_scope)),
            ("item", text(need.item.as_deref().unwrap_or_default())),
            ("path", text(&path)),
            ("resource", text(resource)),
            ("target", text(need.target.as_deref().unwrap_or_default())),
        ];
        let context =
            Context::from_pairs(context.map(|(name, value)| (name.into(), value))).map_err(Error::internal)?;
        let request =
            Request::new(principal.clone(), action.clone(), space.clone(), context, None).map_err(Error::internal)?;
        let response = Authorizer::new().is_authorized(&request, &rules.policies, &entities);
        // Cedar passes over a rule that fails, and that may have been the one to forbid this.
        if let Some(fault) = response.diagnostics().errors().next() {
            return Err(Error::internal(fault));
        }
        let is_allowed = response.decision() == cedar_policy::Decision::Allow;
        if only_for.is_some_and(|rule| is_allowed || !response.diagnostics().reason().any(|reason| reason == rule)) {
            continue;
        }
        verdict.allowed = is_allowed;
        verdict.rules = response.diagnostics().reason().map(ToString::to_string).collect();
        verdict.rules.sort();
        if !verdict.allowed {
            verdict.about = Some(named.to_owned()).filter(|thing| !thing.is_empty());
            break;
        }
    }
    Ok(verdict)
}

fn uid(kind: &str, id: &str) -> Result<EntityUid> {
    Ok(EntityUid::from_type_name_and_id(kind.parse().map_err(Error::internal)?, EntityId::new(id)))
}

fn text(value: &str) -> RestrictedExpression {
    RestrictedExpression::new_string(value.into())
}
