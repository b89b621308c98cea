//! The brain as MCP tools: the same views as the command line's, cut down for a model to read.

mod fit;
mod request;

use fit::fit;
use harness_proto::{Result, Timestamp};
pub use request::{AssetKind, Request};
use serde_json::{Value, json};

use crate::catalog::{Catalog, ToolView};
use crate::{Brain, Domain, History, Node};

impl Brain {
    /// Always under 8 KB. Only a recommendation looks at `nodes` and `history`.
    pub fn guidance(
        &self,
        request: &Request,
        now: Timestamp,
        nodes: Result<&[Node]>,
        history: Result<&History>,
    ) -> Value {
        let (reply, command, narrower) = match request {
            Request::Overview => {
                let mut reply = json!(self.overview(now));
                drop_from_each(&mut reply["servers"], &["sources", "tools", "error", "signIn"]);
                (reply, "overview".into(), "mode=recommend and a task, or mode=capabilities and a domain")
            }
            Request::Capabilities { domain, detailed } => {
                let command = domain.map_or("capabilities".into(), |domain| format!("capabilities --domain {domain}"));
                (self.brief_capabilities(*domain, *detailed), command, "a domain, or mode=recommend and a task")
            }
            Request::Coverage => (json!(self.coverage()), "coverage".into(), "mode=capabilities and a domain"),
            Request::Ecosystem(kind) => {
                let mut reply = json!(self.ecosystem());
                if *kind != AssetKind::All {
                    let kept = [&kind.to_string(), "schemaVersion", "availabilityNote", "problems"];
                    reply
                        .as_object_mut()
                        .into_iter()
                        .for_each(|reply| reply.retain(|key, _| kept.contains(&key.as_str())));
                }
                (reply, "ecosystem".into(), "mode=recommend and a task, to search the agents and skills")
            }
            Request::Recommend(task) => {
                let mut reply = json!(self.recommend(task, nodes, history));
                drop_from_each(&mut reply["implementationLoop"], &["name", "purpose", "requiredEvidence", "commands"]);
                drop_from_each(&mut reply["commands"], &["domain", "authority", "facts"]);
                (reply, "recommend TASK".into(), "mode=implementation-loop for the steps in full")
            }
            Request::Loop => {
                (json!(self.implementation_loop()), "implementation-loop".into(), "mode=recommend and a task")
            }
            Request::QuickReference(domains) => {
                let card = |catalog: &Catalog| {
                    let entries = domains.iter().flat_map(|domain| catalog.in_domain(*domain)).map(ToolView::of);
                    entries.map(|tool| json!({"name": tool.name, "description": tool.description})).collect::<Value>()
                };
                let reply = json!({"domains": domains, "commands": card(&self.commands), "tools": card(&self.tools)});
                (reply, "capabilities".into(), "mode=capabilities and one of these domains")
            }
        };
        fit(
            reply,
            &format!("Call guidance_brain with {narrower}. `harnessctl brain {command} --json` gives all of this."),
        )
    }

    /// Without the domains that have nothing here, and unless detailed, with only the names of tools.
    fn brief_capabilities(&self, domain: Option<Domain>, detailed: bool) -> Value {
        let mut view = self.capabilities(domain);
        view.body.capabilities.retain(|one| domain.is_some() || !one.tools.is_empty() || !one.commands.is_empty());
        let mut reply = json!(view);
        for (shown, capability) in
            reply["capabilities"].as_array_mut().into_iter().flatten().zip(&view.body.capabilities)
        {
            if detailed {
                drop_from_each(&mut shown["tools"], &["domain"]);
            } else {
                shown["tools"] = capability.tools.iter().map(|tool| tool.name).collect();
            }
        }
        if domain.is_none() {
            drop_from_each(&mut reply["capabilities"], &["name", "health"]);
        }
        reply
    }
}

fn drop_from_each(list: &mut Value, keys: &[&str]) {
    for entry in list.as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
        entry.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Sources, Tool};

    #[test]
    fn replies_stay_small_and_say_what_they_left_out() {
        // Quotes and control characters grow the most when they are escaped twice.
        let awkward = "\"\u{1}".repeat(100);
        let subjects = Domain::ALL.iter().map(|domain| domain.profile().subjects.split(' ').next().unwrap());
        let names = subjects.cycle().zip(0..300).map(|(subject, n)| format!("{subject}_search_{n}_{awkward}"));
        let tools = names.map(|name| Tool::new(&name, &awkward.repeat(9))).collect();
        let brain = Brain::new(Sources { tools, ..Sources::default() });
        for arguments in [
            json!({"mode": "overview"}),
            json!({"mode": "coverage"}),
            json!({"mode": "capabilities"}),
            json!({"mode": "capabilities", "domain": "memory-knowledge"}),
            json!({"mode": "recommend", "task": format!("search {}", awkward.repeat(50))}),
        ] {
            let request = Request::parse("guidance_brain", arguments.as_object().unwrap()).unwrap();
            let reply = brain.guidance(&request, Timestamp::default(), Ok(&[]), Ok(&History::default()));
            assert!(fit::quoted_bytes(&reply) <= fit::MAX_REPLY_BYTES, "{arguments}");
            assert!(reply["omitted"].is_object() && reply["more"].is_string(), "{reply}");
            assert!(reply.get("implementationLoop").is_none_or(|steps| steps.as_array().unwrap().len() == 12));
        }
    }
}
