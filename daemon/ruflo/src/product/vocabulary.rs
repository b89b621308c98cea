//! The closed lists: who may speak, of what, and with which fields.

use std::fmt;

use harness_proto::exact_words;
use serde::{Deserialize, Serialize};

exact_words! {
    Authority, "authority" {
        ControlPlane = "cognitum.control-plane",
        Cog = "cognitum.cog",
        MetaLlm = "meta-llm",
        Comms = "comms",
        AgentBbs = "agentbbs",
        RuViewEdge = "ruview.edge",
        RufloPolicy = "ruflo.policy",
        RufloMemory = "ruflo.memory",
    }
}

exact_words! {
    IdentityNamespace, "identity namespace" {
        CognitumPrincipal = "cognitum-principal",
        FirebaseSubject = "firebase-subject",
        MetaLlmAccount = "meta-llm-account",
        AgentBbsPublicKey = "agentbbs-public-key",
        Workload = "workload",
        RufloAgent = "ruflo-agent",
        LegacyPrincipal = "legacy-principal",
    }
}

exact_words! {
    TenantNamespace, "tenant namespace" {
        CognitumTenant = "cognitum-tenant",
        MetaLlmAccount = "meta-llm-account",
        MetaLlmSubTenant = "meta-llm-sub-tenant",
        CommsTenant = "comms-tenant",
        AgentBbsBoard = "agentbbs-board",
        RuViewSpace = "ruview-space",
    }
}

exact_words! {
    Privacy, "privacy class" {
        P0 = "P0",
        P1 = "P1",
        P2 = "P2",
        P3 = "P3",
    }
}

/// An id means nothing outside its namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Named<Namespace> {
    pub namespace: Namespace,
    pub id: String,
}

pub type Identity = Named<IdentityNamespace>;
pub type Tenant = Named<TenantNamespace>;

impl<Namespace: fmt::Display> fmt::Display for Named<Namespace> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{}", self.namespace, self.id)
    }
}

const OPEN: &[&str] = &[];
const READ: &[&str] = &["requestDigest", "expiresAt", "capabilityId"];
const WRITE: &[&str] = &["requestDigest", "idempotencyKey", "expiresAt", "capabilityId"];
const COMMIT: &[&str] =
    &["requestDigest", "contentDigest", "idempotencyKey", "expiresAt", "capabilityId", "validationReceiptId"];

macro_rules! actions {
    ($($variant:ident = $word:literal, $fields:ident, $($owner:ident)|+;)+) => {
        exact_words! { Action, "action" { $($variant = $word,)+ } }

        impl Action {
            /// The fields, optional otherwise, that an envelope with this action must have.
            pub fn obligations(self) -> &'static [&'static str] {
                match self {
                    $(Self::$variant => $fields,)+
                }
            }

            /// Who can be the source of record for it.
            pub fn owners(self) -> &'static [Authority] {
                match self {
                    $(Self::$variant => &[$(Authority::$owner),+],)+
                }
            }
        }
    };
}

actions! {
    DashboardRead = "dashboard.read", OPEN, ControlPlane;
    DashboardStatusRead = "dashboard.status.read", OPEN,
        ControlPlane | Cog | MetaLlm | Comms | AgentBbs | RuViewEdge | RufloPolicy;
    InferenceInvoke = "inference.invoke", WRITE, MetaLlm;
    InferenceStream = "inference.stream", WRITE, MetaLlm;
    UsageRead = "usage.read", READ, MetaLlm;
    PodSpawn = "pod.spawn", WRITE, MetaLlm;
    BenchmarkRun = "benchmark.run", WRITE, MetaLlm;
    EvolutionPropose = "evolution.propose", WRITE, MetaLlm;
    EvolutionPromote = "evolution.promote", WRITE, MetaLlm;
    CommsThreadRead = "comms.thread.read", READ, AgentBbs;
    CommsThreadPost = "comms.thread.post", WRITE, AgentBbs;
    CommsProjectionRead = "comms.projection.read", READ, Cog | MetaLlm | Comms | AgentBbs | RuViewEdge;
    CommsBoardAdmin = "comms.board.admin", WRITE, Comms;
    CogProposalCreate = "cog.proposal.create", WRITE, Cog;
    CogProposalReview = "cog.proposal.review", WRITE, Cog;
    CogProposalApprove = "cog.proposal.approve", WRITE, Cog;
    CogInstanceAcquire = "cog.instance.acquire", WRITE, Cog;
    CogInstanceOperate = "cog.instance.operate", WRITE, Cog;
    CogDeploy = "cog.deploy", WRITE, Cog;
    CogRollback = "cog.rollback", WRITE, Cog;
    RuViewSpaceRead = "ruview.space.read", READ, RuViewEdge;
    RuViewSemanticPublish = "ruview.semantic.publish", WRITE, RuViewEdge;
    RuViewAutomationPropose = "ruview.automation.propose", WRITE, RuViewEdge;
    RuViewAutomationApprove = "ruview.automation.approve", WRITE, RuViewEdge;
    RuViewDeviceCommand = "ruview.device.command", WRITE, RuViewEdge;
    CognitionRoute = "cognition.route", WRITE, RufloPolicy;
    CognitionCritique = "cognition.critique", WRITE, RufloPolicy;
    MemoryRecall = "memory.recall", READ, RufloMemory;
    MemoryPropose = "memory.propose", WRITE, RufloMemory;
    EvidenceRead = "evidence.read", READ, RufloMemory;
    MemoryCommitValidated = "memory.commit-validated", COMMIT, RufloMemory;
}
