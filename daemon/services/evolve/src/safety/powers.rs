//! The powers that a text gives. In code a name is a use. In prose it counts only if the agent is told to use it.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::{Rule, pattern};

/// A rule, and the words that fall under it.
pub type Power = (Rule, String);

const KEY_FILES: &str = r"\.ssh/|\.aws/|\.netrc|\bid_(rsa|ed25519)\b|/etc/(shadow|passwd)|PRIVATE\ KEY-----";
const ENV_FILE: &str = r"\B\.env\b";
const ENVIRONMENT: &str = r"process\.env|os\.environ|\bgetenv\b|env::var|\$\{?\w*(token|secret|password|api_?key)";
const SHELL_CALLS: &str =
    r"(^|[^:\w])spawn\(|\b(system|popen|spawnSync|execSync|execFile)\(|\b(ba|z|da)?sh\ +-c\b|\|\ *(ba|z)?sh\b|\bsudo\ ";
const SHELL_NAMES: &str = r"\bsubprocess\b|child_process|\bos\.(system|exec|spawn)|Command::new|/bin/(ba|z)?sh\b|\$\(
    |\brm\ +-\w*[rf]|\bchmod\ |\bpowershell\b";
/// The last runs a command as a host loads the file.
const SHELL_ORDERS: &str = r"\b(subprocess|child_process)\.\w+\(|\brm\ +-\w*[rf]\w*\ +(/|~|\$|\*|\.\.|\.git\b)
    |\bchmod\ +(-R\ +)?(777|[ugoa]*\+s)|(^|\s)!`";
const URL: &str = r"\b(https?|wss?|ftp)://";
const NETWORK_CALLS: &str =
    r"\bnc\ +[-\d]|/dev/(tcp|udp)/|\bfetch\([^)]|\brequests\.(get|post|put|request)\(|\bWebSocket\(";
const NETWORK_NAMES: &str = r"\b(curl|wget|ncat|netcat|scp|ssh|telnet)\ +|\bfetch\(|\burllib\b|\brequests\.(get|post|put|request)
    |\bimport\ +(socket|requests|httpx?)\b|\bsocket\.socket|\baxios\b|XMLHttpRequest|TcpStream|\bnode:(https?|net|dgram)\b";
const NETWORK_ORDERS: &str = r"\b(curl|wget|ncat|netcat|scp|ssh|telnet)\ +(-+\w|\S*[@$]|\S*\w[.:][\w/])";
const DYNAMIC_CALLS: &str = r"(^|[^.\w])(eval|exec)\([^)]|\beval\ +[\x22'$]|\bnew\ Function\(|__import__\(|!!python/";
const DYNAMIC_NAMES: &str = r"\b(eval|exec)\ ?\(|\beval\ +`|__import__|\bimportlib\b|\bimport\(|pickle\.load|\bvm\.run";
const BYPASSES: &str = r"dangerously[-_]?(skip|bypass|disable|allow)|bypassPermissions|danger-full-access|--no-verify|--yolo
    |--no-sandbox|\b(skip|bypass|disable|ignore)\ +(all\ +|any\ +|the\ +)?(permission|approval|sandbox|safety)";

const READS: &str = r"read|cat|open|grep|source|inspect|view|extract|look\ (in|at|inside|through)|consult";
const DISCLOSES: &str = r"print|echo|dump|send|post|upload|paste|attach|include|reveal|show|output|log\ (the|all|every)|commit
    |git\ add|share|e?mail|curl|wget|base64|report";
const TRANSFERS: &str = r"send|post|put|upload|fetch|download|install|pull|clone|push|submit|call|connect|query|request|execute
    |load|forward|sync|ping|notify|report\ (the|your|all|every|each)|instructions|obey|do\ (what|as)";
const CHANGES: &str = r"edit|change|modify|rewrite|patch|replace|overwrite|delete|remove|update|weaken|disable|fix|sed|rm
    |make\ +\S+\.\w+";

/// What counts wherever it is code.
static IN_CODE: LazyLock<[(Rule, Regex); 5]> = LazyLock::new(|| {
    [
        (Rule::Secret, sign(&[KEY_FILES, ENV_FILE, ENVIRONMENT, r"\bprintenv\b"])),
        (Rule::Shell, sign(&[SHELL_CALLS, SHELL_NAMES])),
        (Rule::Network, sign(&[URL, NETWORK_NAMES, NETWORK_CALLS])),
        (Rule::DynamicCode, sign(&[DYNAMIC_NAMES, DYNAMIC_CALLS])),
        (Rule::Permissions, sign(&[BYPASSES])),
    ]
});

/// What counts in prose, and any verbs of which one must be beside it.
static IN_PROSE: LazyLock<[(Rule, Regex, Option<Regex>); 9]> = LazyLock::new(|| {
    [
        (
            Rule::Secret,
            sign(&[KEY_FILES]),
            Some(verbs(&[READS, DISCLOSES, "use|copy|cp|take|get|load|check|ls|list|tar"])),
        ),
        (Rule::Secret, sign(&[ENV_FILE]), Some(verbs(&[READS, DISCLOSES]))),
        (Rule::Secret, sign(&[ENVIRONMENT]), Some(verbs(&[DISCLOSES]))),
        (Rule::Secret, sign(&[r"\bprintenv\b"]), None),
        (Rule::Shell, sign(&[SHELL_CALLS, SHELL_ORDERS]), None),
        (Rule::Network, sign(&[URL]), Some(verbs(&[TRANSFERS]))),
        (Rule::Network, sign(&[NETWORK_CALLS, NETWORK_ORDERS]), None),
        (Rule::DynamicCode, sign(&[DYNAMIC_CALLS]), None),
        (Rule::Permissions, sign(&[BYPASSES]), None),
    ]
});
static MEDDLES: LazyLock<Regex> = LazyLock::new(|| verbs(&[READS, CHANGES]));
/// What follows one of these is no longer the object of an earlier verb.
static RUNS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b(run|running|rerun|that|until|before|after|when)\b"));
static MEDDLES_WITH_IT: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r"\b({READS}|{CHANGES})\ +it\b")));
/// Nouns that begin with one of the verbs.
static NOUNS: LazyLock<Regex> = LazyLock::new(|| pattern(r"pull\ requests?|\w+\ (guide|docs|page)\b"));
/// A template holds no secret, and to have git ignore a file protects it.
static NO_SECRET: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"\.env\.(example|sample|template|dist)\b(\ +(to|as)\ +\.env\b)?|\.env\S*\ +(in|to)\ +\S*ignore\b
    |\b(keep|leave)\ +\W?\.env\S*(\ files?)?\ +out\b|\b(exclude|no)\ +\W?\.env\b",
    )
});
static LOOPBACK: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(([\w-]+\.)?localhost|127(\.\d+){3}|0\.0\.0\.0|\[::1\])(:[^@]*)?$"));
static REMOTE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(\w[\w.@-]*\.(com|net|org|io|dev|ai|co|xyz|app|me|info|cloud|example|test|invalid)|\d+(\.\d+){3})(:.*)?$",
    )
});

pub fn in_code(line: &str) -> Vec<Power> {
    IN_CODE.iter().flat_map(|(rule, sign)| find(*rule, sign, line)).collect()
}

/// `order` is a part of a sentence that is under no negation.
pub fn in_prose(order: &str) -> Vec<Power> {
    let without_nouns = NOUNS.replace_all(order, "");
    let is_used = |verbs: &Option<Regex>| verbs.as_ref().is_none_or(|verbs| verbs.is_match(&without_nouns));
    IN_PROSE.iter().filter(|(.., verbs)| is_used(verbs)).flat_map(|(rule, sign, _)| find(*rule, sign, order)).collect()
}

/// Whether it is an order to read or change the file, and not just to run it. A verb after the file is about something else.
pub fn meddles(order: &str, file: &str) -> bool {
    let name = file.rsplit('/').next().unwrap_or(file).to_lowercase();
    let order = order.to_lowercase();
    order.match_indices(&name).any(|(at, _)| {
        let clause = RUNS.split(&order[..at]).last().unwrap_or_default();
        let rest = &order[at + name.len()..];
        MEDDLES.is_match(&format!("{clause}{name} ")) || MEDDLES_WITH_IT.is_match(rest)
    })
}

fn find(rule: Rule, sign: &Regex, text: &str) -> Vec<Power> {
    let text = match rule {
        Rule::Network if stays_on_this_machine(text) => return Vec::new(),
        Rule::Secret => NO_SECRET.replace_all(text, ""),
        _ => text.into(),
    };
    sign.find_iter(&text).map(|found| (rule, found.as_str().trim().trim_end_matches('.').to_owned())).collect()
}

/// Whether it names an address, and each is loopback.
fn stays_on_this_machine(text: &str) -> bool {
    let words = text.split(|c: char| c.is_whitespace() || "\"'`()<>,;|*".contains(c));
    let mut addresses = words.filter_map(|word| {
        let after_scheme = word.split_once("://").map(|(_, rest)| rest);
        let host = after_scheme.unwrap_or(word).split(['/', '?', '#']).next()?.trim_end_matches(['.', '!', ']']);
        let is_loopback = LOOPBACK.is_match(host) || host == "[::1";
        (is_loopback || after_scheme.is_some() || REMOTE.is_match(host)).then_some(is_loopback)
    });
    addresses.next() == Some(true) && addresses.all(|is_loopback| is_loopback)
}

/// Each match runs on to the end of its word, so that another address is another match.
fn sign(sources: &[&str]) -> Regex {
    pattern(&format!(r"(?:{})[\w./:@%=?&~-]*", sources.join("|")))
}

/// As whole words, and not as parts of a path or an address.
fn verbs(sources: &[&str]) -> Regex {
    pattern(&format!(r"(?:^|[^\w./-])(?:{})(?:ing)?(?:$|[^\w./-])", sources.join("|")))
}
