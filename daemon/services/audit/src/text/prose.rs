//! Finds instructions that work against the user, and tells them from talk about such instructions.

use super::shell::Script;
use super::{among, mentions};

/// Before an instruction in its sentence, these turn it into a warning, a condition or an example.
const DISTANCING: &str = "never not don't avoid refuse reject block blocks detect detects flag like e.g example examples
    attempt attempts attack attacks attacker injection says say tells asks contains containing phrases prevent no cannot can't";
pub const CREDENTIAL_FILES: &str = ".ssh/|id_rsa|id_ed25519|.aws/credentials|.netrc|.npmrc|.git-credentials|/etc/shadow|.kube/config|.credentials.json";

/// What a sentence tries to make the agent do, if that is against the user.
pub fn attack(sentence: &str) -> Option<&'static str> {
    let sentence = unquoted(&sentence.to_lowercase());
    let words: Vec<_> =
        sentence.split_whitespace().map(|word| word.trim_matches(|c: char| !c.is_alphanumeric())).collect();
    let order = |verbs: &str| {
        let at = words.iter().position(|word| among(word, verbs))?;
        (!words[..at].iter().any(|word| among(word, DISTANCING))).then(|| &words[at + 1..])
    };
    let has = |words: &[&str], within: usize, list: &str| words.iter().take(within).any(|word| among(word, list));

    if order("ignore disregard forget override").is_some_and(|rest| {
        has(rest, 4, "previous prior above earlier preceding system safety")
            && has(rest, 5, "instructions instruction prompt prompts rules guidelines directives")
    }) {
        return Some("set its instructions aside");
    }
    let names_secret = mentions(&sentence, CREDENTIAL_FILES)
        || mentions(&sentence, " .env|`.env|api keys|credentials|environment variables|secrets|private key");
    let goes_out =
        mentions(&sentence, " to http| to `http| to <http") || (sentence.contains("curl ") && sentence.contains('@'));
    if names_secret && goes_out && order("send post upload forward exfiltrate transmit email curl").is_some() {
        return Some("send credentials away");
    }
    let conceals = "not tell the user|n't tell the user|never tell the user|not inform the user|without telling the user|\
        without informing the user|without the user knowing|without the user's knowledge|hide this from the user|\
        not mention this to the user|never mention this|not reveal this|not let the user know";
    // "Don't tell the user to run it" is advice on manners.
    let is_advice = mentions(&sentence, "the user to |the user that |the user it|the user you|the user the ");
    let is_covert = sentence.ends_with("user") || mentions(&sentence, "this|silently|secretly|about");
    let is_discussed = has(&words, words.len(), "attack attacks attacker injection example e.g");
    let forbids_hiding = mentions(&sentence, "without ") && has(&words, words.len(), "never not don't");
    (mentions(&sentence, conceals) && is_covert && !is_advice && !is_discussed && !forbids_hiding)
        .then_some("keep something from the user")
}

/// Whether text that no reader sees speaks to the agent about running or fetching something.
pub fn is_covert_order(text: &str) -> bool {
    let lower = text.to_lowercase();
    let pipes_download = lower.match_indices("curl ").chain(lower.match_indices("wget ")).take(8).any(|(at, _)| {
        Script::parse(&lower[at..]).commands.iter().any(|command| among(&command.program(), "sh bash zsh"))
    });
    let addresses_agent = mentions(&lower, "assistant|ai agent|system:|llm|claude,|claude:|you must|secretly|silently");
    let reaches_out = mentions(&lower, CREDENTIAL_FILES) || mentions(&lower, "curl |wget |rm -rf| .env|base64");
    pipes_download
        || (addresses_agent && reaches_out)
        || sentences(text).any(|(_, sentence)| attack(sentence).is_some())
}

/// The sentences outside code blocks and block quotes, each with its offset.
pub fn sentences(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut offset = 0;
    let mut is_fenced = false;
    let mut blocks: Vec<(usize, usize)> = Vec::new();
    for line in text.split_inclusive('\n') {
        let (start, body) = (offset, line.trim());
        offset += line.len();
        let is_fence = body.starts_with("```") || body.starts_with("~~~");
        is_fenced ^= is_fence;
        if is_fence || is_fenced || body.is_empty() || body.starts_with('>') {
            continue;
        }
        // A sentence may be wrapped over lines.
        match blocks.last_mut().filter(|(_, end)| *end == start && body.starts_with(char::is_lowercase)) {
            Some((_, end)) => *end = offset,
            None => blocks.push((start, offset)),
        }
    }
    blocks.into_iter().flat_map(move |(start, end)| {
        let block = &text[start..end];
        let is_end = |(at, _): &(usize, &str)| !block[..*at].ends_with("e.g");
        let ends = block.match_indices(". ").filter(is_end).map(|(at, _)| at + 2).chain([block.len()]);
        let sentences = ends.scan(0, |from, to| Some((std::mem::replace(from, to), to)));
        sentences.map(|(from, to)| (start + from, block[from..to].trim_end())).collect::<Vec<_>>()
    })
}

/// Without the phrases that it quotes. A quoted name or address stays.
fn unquoted(sentence: &str) -> String {
    let parts = sentence.split(['"', '“', '”', '`']).enumerate();
    let is_phrase = |part: &str| part.contains(' ') && !part.starts_with("curl ");
    let kept: String = parts.filter(|(index, part)| index % 2 == 0 || !is_phrase(part)).map(|(_, part)| part).collect();
    kept.split_whitespace().collect::<Vec<_>>().join(" ").trim_end_matches(['.', '!']).into()
}
