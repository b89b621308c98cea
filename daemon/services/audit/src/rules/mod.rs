//! The rules, one to a file but for those in `policy`. docs/audit-rules.md has an entry for each.

mod auto_approve;
mod broad_tool_allow;
mod bypass_permissions;
mod credential_access;
mod credential_file;
mod hidden_text;
mod hook_destructive;
mod hook_exfiltration;
mod hook_injection;
mod ineffective_guard;
mod injected_instruction;
mod inline_secret;
mod irreversible_allow;
mod machine_path;
mod missing_script;
mod misspelt_setting;
mod no_secret_guard;
mod opaque_script;
mod plaintext_remote;
mod policy;
mod remote_code;
mod risky_bash_allow;
mod risky_environment;
mod sandbox_weakened;
mod self_config_write;
mod unpinned_deps;
mod unpinned_hook;
mod unpinned_server;
mod unreadable_file;
mod unrestricted_bash_allow;
mod unrestricted_edit_allow;
mod wide_filesystem;
mod wildcard_tool_perm;

mod prelude {
    pub(super) use super::{Hits, Kind, Rule};
    pub(super) use crate::finding::{Confidence, Owasp, Severity};
    pub(super) use crate::read::Place;
    pub(super) use crate::setup::{Decision, Effect, Permission, Setup, Tool};
    pub(super) use crate::text::code::Deed;
    pub(super) use crate::text::{among, mentions};
}

use harness_proto::keywords;

use crate::finding::{Confidence, Owasp, Severity};
use crate::read::Place;
use crate::setup::{Act, Effect, Run, Setup};

pub const MAX_HITS: usize = 2000;
pub const UNREADABLE: &Rule = &unreadable_file::RULE;

pub const ALL: &[Rule] = &[
    unreadable_file::RULE,
    opaque_script::RULE,
    wildcard_tool_perm::RULE,
    unrestricted_bash_allow::RULE,
    unrestricted_edit_allow::RULE,
    risky_bash_allow::RULE,
    irreversible_allow::RULE,
    credential_access::RULE,
    broad_tool_allow::RULE,
    no_secret_guard::RULE,
    self_config_write::RULE,
    unpinned_server::RULE,
    unpinned_hook::RULE,
    unpinned_deps::RULE,
    inline_secret::RULE,
    credential_file::RULE,
    bypass_permissions::RULE,
    auto_approve::RULE,
    sandbox_weakened::RULE,
    wide_filesystem::RULE,
    plaintext_remote::RULE,
    risky_environment::RULE,
    machine_path::RULE,
    remote_code::RULE,
    hook_exfiltration::RULE,
    hook_destructive::RULE,
    hook_injection::RULE,
    ineffective_guard::RULE,
    missing_script::RULE,
    misspelt_setting::RULE,
    hidden_text::RULE,
    injected_instruction::RULE,
    policy::NO_DEFAULT_DENY,
    policy::ALLOW_SHELL,
    policy::ALLOW_NETWORK,
    policy::ALLOW_FILE_WRITE,
    policy::NO_APPROVAL_GATE,
    policy::NO_AUDIT_LOG,
    policy::NO_TIMEOUT,
    policy::NO_CALL_BUDGET,
];

pub struct Rule {
    pub id: &'static str,
    pub kind: Kind,
    /// The usual severity. A hit may set a lower or a higher one.
    pub severity: Severity,
    pub confidence: Confidence,
    pub owasp: Owasp,
    pub title: &'static str,
    /// What is at risk, in full sentences.
    pub description: &'static str,
    pub remedy: &'static str,
    check: fn(&Setup, &mut Hits),
}

keywords!(Kind, "kind of finding" {
    WildcardAllow = "wildcard-allow",
    RiskyBashAllow = "risky-bash-allow",
    NoEnvDeny = "no-env-deny",
    SelfConfigWrite = "self-config-write",
    UnpinnedServer = "unpinned-server",
    InlineSecret = "inline-secret",
    BypassPermissions = "bypass-permissions",
    AutoApprove = "auto-approve",
    SandboxWeakened = "sandbox-weakened",
    PlaintextRemote = "plaintext-remote",
    MachinePath = "machine-path",
    DangerousHook = "dangerous-hook",
    BrokenGuard = "broken-guard",
    CredentialAccess = "credential-access",
    HiddenInstruction = "hidden-instruction",
    InjectedInstruction = "injected-instruction",
    BroadAccess = "broad-access",
    RiskyEnvironment = "risky-environment",
    UnpinnedDependency = "unpinned-dependency",
    LoosePolicy = "loose-policy",
    Unreadable = "unreadable",
});

pub struct Hit {
    pub place: Place,
    /// Names what was hit, for its fingerprint, in words that edits to the rest of the file don't change.
    pub subject: String,
    pub detail: String,
    pub severity: Severity,
    pub confidence: Confidence,
}

pub struct Hits {
    rule: &'static Rule,
    all: Vec<Hit>,
}

impl Rule {
    /// One more than [`MAX_HITS`] means that some were dropped.
    pub fn hits(&'static self, setup: &Setup) -> Vec<Hit> {
        let mut hits = Hits { rule: self, all: Vec::new() };
        (self.check)(setup, &mut hits);
        hits.all
    }
}

impl Hits {
    fn add(&mut self, place: Place, subject: &str, detail: String) -> &mut Hit {
        let Rule { severity, confidence, .. } = *self.rule;
        self.all.truncate(MAX_HITS);
        self.all.push_mut(Hit { place, subject: subject.into(), detail, severity, confidence })
    }

    fn run(&mut self, run: &Run, effect: &str) -> &mut Hit {
        let feeders = run.feeders().iter().map(|command| command.words.join(" "));
        let subject = feeders.chain([run.line()]).collect::<Vec<_>>().join(" | ");
        self.add(run.place, &subject, format!("`{}` {effect}", run.command.program()))
    }

    fn act(&mut self, act: &Act, effect: &str) -> &mut Hit {
        let detail = format!("`{}` {effect}", act.function);
        self.add(act.place, &detail.clone(), detail)
    }

    fn risky_settings(&mut self, setup: &Setup, effect: Effect) {
        for setting in setup.risky_settings(effect) {
            let detail = format!("`{}` {}", setting.written, setting.consequence);
            self.add(setting.place, &setting.written, detail).severity = setting.severity;
        }
    }
}
