//! The domains, and the general words that put a tool in each.

use std::fmt;
use std::str::FromStr;

use harness_proto::{Code, Error, Result};
use serde::{Serialize, Serializer};

use super::Authority::{self, Advisory, CapabilityPlane, ControlPlane};
use super::Risk::{self, Privileged, ReadOnly, Reversible};

pub(crate) struct Profile {
    pub id: &'static str,
    pub name: &'static str,
    pub authority: Authority,
    /// What is assumed of a tool whose name has no telling verb.
    pub risk: Risk,
    /// One of these in a tool's name settles its domain.
    pub subjects: &'static str,
    /// Words that have other meanings too, so they only vote for the domain.
    pub hints: &'static str,
}

macro_rules! domains {
    ($($variant:ident $id:literal $name:literal $authority:ident $risk:ident $subjects:literal $hints:literal;)+) => {
        /// What a tool is about. The ids are Ruflo's wherever it has the same domain.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Domain {
            $($variant,)+
        }

        impl Domain {
            pub const ALL: &[Self] = &[$(Self::$variant,)+];

            pub(crate) fn profile(self) -> &'static Profile {
                match self {
                    $(Self::$variant => &Profile {
                        id: $id, name: $name, authority: $authority, risk: $risk, subjects: $subjects, hints: $hints,
                    },)+
                }
            }
        }
    };
}

domains! {
    Guidance "guidance" "Finding the right tool or document" Advisory ReadOnly
        "guidance brain docs documentation" "help recommend capability thinking";
    Identity "identity-auth" "Identities and credentials" ControlPlane Privileged
        "auth oauth login logout credential password secret whoami" "token identity key account user";
    Policy "policy-authorization" "Who may do what" ControlPlane Privileged
        "policy permission authorization acl rbac" "grant role approval";
    Claims "work-claims" "Who holds which work and files" CapabilityPlane Reversible
        "claim lease lock unlock handoff steal fence" "holder ownership";
    Safety "content-safety" "Threats, injection and personal data" Advisory ReadOnly
        "security pii vulnerability threat injection malware cve" "safe safety scan redact attack";
    Harness "metaharness-flywheel" "Auditing and evolving an agent's set-up" CapabilityPlane Reversible
        "metaharness harness evolve genome flywheel autopilot" "audit mutation";
    Memory "memory-knowledge" "Storing and recalling knowledge" CapabilityPlane Reversible
        "memory embedding vector knowledge recall remember" "entity observation relation graph semantic pattern";
    Branching "memory-branching" "Checkpoints and rollback" CapabilityPlane Privileged
        "checkpoint rollback snapshot lineage speculate" "fork";
    Agents "agents-runtimes" "Starting and running agents and models" CapabilityPlane Privileged
        "agent subagent llm inference wasm sandbox" "worker prompt spawn runtime";
    Swarm "swarm-coordination" "Organizing several agents" CapabilityPlane Reversible
        "swarm coordination orchestrate topology" "team crew";
    Federation "consensus-federation" "Nodes, membership and agreement" CapabilityPlane Privileged
        "federation consensus quorum hive raft peer invite" "node space join member vote";
    Tasks "tasks-workflows-sessions" "Work items, workflows and sessions" CapabilityPlane Reversible
        "task work workflow session todo backlog progress sprint" "item job project board plan ticket";
    Hooks "hooks-learning-routing" "Hooks, routing and learning" CapabilityPlane Reversible
        "hook router routing" "route learn feedback";
    Analysis "analysis-quality" "Analysing and reviewing code" Advisory ReadOnly
        "analyze analysis lint diagnostic" "diff review quality complexity";
    Testing "test-generation" "Writing and running tests" CapabilityPlane Reversible
        "test testgen tdd fuzz coverage" "check assert";
    Performance "performance-neural" "Benchmarks, profiles and trained models" CapabilityPlane Privileged
        "performance benchmark profiler neural bottleneck" "profile latency train metric optimize trace";
    Web "browser-web" "Browsers and the web" CapabilityPlane Privileged
        "browser web http url scrape crawl playwright puppeteer" "fetch page click navigate screenshot";
    Delivery "github-delivery" "Version control, reviews and releases" ControlPlane Privileged
        "git github gitlab pr pull issue commit repo repository" "release branch merge push tag publish";
    Collaboration "business-collaboration" "Messages, calendars and business records" CapabilityPlane Privileged
        "mail email inbox outbox slack calendar business invoice crm" "message send channel chat contact customer";
    Configuration "configuration-transfer" "Settings, plugins, import and export" ControlPlane Privileged
        "config configuration setting setup backup plugin transfer" "import export restore migrate install";
    System "system-terminal" "Shells, processes and the machine" ControlPlane Privileged
        "system terminal shell bash mcp doctor daemon" "command process exec run env";
    Files "files-code" "Reading and editing files" CapabilityPlane Reversible
        "filesystem directory folder" "file path code symbol edit";
    Data "data-stores" "Databases" CapabilityPlane Privileged
        "sql database db postgres sqlite mysql redis mongodb" "table query schema row collection";
    Cloud "cloud-infrastructure" "Containers, clusters and deployments" ControlPlane Privileged
        "docker container kubernetes k8s kubectl helm terraform aws gcp azure deploy deployment" "cloud cluster bucket";
    Evidence "evidence-receipts" "Signed records of what happened" CapabilityPlane Reversible
        "receipt ledger attestation provenance witness sbom" "evidence gate signature";
    Unclassified "runtime-services" "Tools that fit no other domain" CapabilityPlane Privileged "" "";
}

impl FromStr for Domain {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|domain| domain.profile().id == text).ok_or_else(|| {
            let ids: Vec<_> = Self::ALL.iter().map(|domain| domain.profile().id).collect();
            Code::NotFound.error(format!("there is no domain {text:?}"), format!("Use one of {}.", ids.join(", ")))
        })
    }
}

impl fmt::Display for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.profile().id)
    }
}

impl Serialize for Domain {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.profile().id)
    }
}
