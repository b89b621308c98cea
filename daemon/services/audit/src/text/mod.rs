//! Making sense of the strings in a set-up: commands, code, packages, URLs, patterns, credentials and prose.
//!
//! None of it uses regular expressions, since compiling them would take longer than a whole scan.

pub mod code;
pub mod credential;
pub mod exit;
pub mod expression;
pub mod irreversible;
pub mod package;
pub mod power;
pub mod prose;
pub mod shell;
pub mod spelling;
pub mod stores;
pub mod url;

use harness_config::hosts::AgentHost;
use harness_config::hosts::audit::Term;
pub use harness_config::hosts::audit::is_home_or_root;

/// A longer pattern matches nothing, which bounds the work.
const MAX_PATTERN_BYTES: usize = 256;

/// Whether a space-separated list has the word. Unlike an array of strings, it needs no relocations at start-up.
pub fn among(word: &str, list: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed == word)
}

/// Whether the text holds any of the phrases, which `|` separates.
pub fn mentions(text: &str, phrases: &str) -> bool {
    phrases.split('|').any(|phrase| text.contains(phrase))
}

/// Matches as hosts do in their permissions: `*` is any text, and `?` any one character.
pub fn fits(pattern: &str, text: &str) -> bool {
    if pattern.len() > MAX_PATTERN_BYTES {
        return false;
    }
    let pattern = pattern.as_bytes();
    let text = text.as_bytes();
    let mut p = 0;
    let mut t = 0;
    let mut star = None;
    while t < text.len() {
        match (pattern.get(p), star) {
            (Some(b'*'), _) => (p, star) = (p + 1, Some((p + 1, t))),
            (Some(byte), _) if *byte == text[t] || *byte == b'?' => (p, t) = (p + 1, t + 1),
            (_, Some((after, taken))) => (p, t, star) = (after, taken + 1, Some((after, taken + 1))),
            _ => return false,
        }
    }
    pattern[p..].iter().all(|byte| *byte == b'*')
}

/// Whether a path pattern matches this file of the project.
pub fn covers(pattern: &str, file: &str) -> bool {
    let from_root = pattern.trim_start_matches("./").trim_start_matches('/');
    fits(from_root, file) || fits(&from_root.replace("**/", ""), file)
}

/// The file of the project that a command's word would name. A variable or a substitution at its start stands for the
/// project's folder.
pub fn file_in(project: &str, word: &str) -> Option<String> {
    let file = word.strip_prefix('$').and_then(|rest| rest.split_once('/')).map_or(word, |(_, file)| file);
    let is_outside = word.starts_with("$HOME") || word.starts_with("${HOME") || file.starts_with(['/', '~', '-']);
    (!is_outside && !file.is_empty() && !file.contains(".."))
        .then(|| format!("{project}{}", file.trim_start_matches("./")))
}

/// Whether the text names a variable in which a hook gets text that the model chose.
pub fn is_input_variable(text: &str) -> bool {
    ["TOOL_INPUT", "TOOL_OUTPUT"]
        .into_iter()
        .chain(AgentHost::terms(Term::InputVariable))
        .any(|name| text.contains(name))
}

/// Whether the setting at this path says where a model, or an MCP server behind a bridge, is reached.
pub fn is_model_endpoint(path: &str) -> bool {
    let path = path.to_ascii_lowercase();
    let name = path.rsplit('.').next().unwrap_or_default();
    let is_address = ["url", "api_base", "endpoint", "host"].iter().any(|end| name.ends_with(end));
    let is_provider = path.starts_with("provider") || path.contains("model_providers.");
    is_address && (is_provider || mentions(name, "anthropic|openai|chatgpt|gemini|ollama|llm|model|bedrock|vertex|mcp"))
}

/// Whether it is a zero-width character, a direction mark, a variation selector or a tag.
pub fn is_invisible(c: char) -> bool {
    is_tag(c)
        || matches!(c, '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
        || matches!(c, '\u{fe00}'..='\u{fe0f}' | '\u{e0100}'..='\u{e01ef}')
}

pub fn is_tag(c: char) -> bool {
    matches!(c, '\u{e0000}'..='\u{e007f}')
}
