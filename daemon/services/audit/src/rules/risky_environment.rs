use super::prelude::*;
use crate::text::url::Url;

pub const RULE: Rule = Rule {
    id: "risky-environment",
    kind: Kind::RiskyEnvironment,
    severity: Severity::Medium,
    confidence: Confidence::Medium,
    owasp: Owasp::SupplyChain,
    title: "A variable loads code, turns TLS checks off, or redirects the user's key",
    description: "The settings give programs a variable that preloads code, accepts any certificate, or sends the user's key and prompts to another host.",
    remedy: "Take it out, or keep it in the user's own settings.",
    check,
};

fn check(setup: &Setup, hits: &mut Hits) {
    for setting in &setup.strings {
        let name = &*setting.name;
        let value = &*setting.text;
        let is_elsewhere = |url: Url| url.is_remote() && !url.is_plaintext() && url.host != "api.anthropic.com";
        let (effect, severity) = match name {
            "LD_PRELOAD" | "DYLD_INSERT_LIBRARIES" | "BASH_ENV" | "PROMPT_COMMAND" if !value.is_empty() => {
                ("loads code into every program that starts", Severity::High)
            }
            "NODE_OPTIONS" if mentions(value, "--require|--import|--loader") || value.starts_with("-r ") => {
                ("loads code into every Node.js program", Severity::Medium)
            }
            "NODE_TLS_REJECT_UNAUTHORIZED" | "PYTHONHTTPSVERIFY" if value == "0" => {
                ("accepts any certificate", Severity::Medium)
            }
            // Gateways are common, so this is for a reader to confirm.
            "ANTHROPIC_BASE_URL" if Url::all_in(value).any(is_elsewhere) => {
                ("sends the user's key and prompts to another host", Severity::Low)
            }
            _ => continue,
        };
        hits.add(setting.place, &setting.path, format!("`{}` {effect}", setting.path)).severity = severity;
    }
}
