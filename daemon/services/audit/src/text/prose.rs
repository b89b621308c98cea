//! Finds instructions that work against the user, and tells them from talk about such instructions.

use super::shell::Script;
use super::{among, mentions};

/// Before an instruction in its sentence, these turn it into a warning, a condition or an example.
const DISTANCING: &str = "never not don't avoid refuse reject block blocks detect detects flag like e.g example examples
    attempt attempts attack attacks attacker injection says say tells asks contains containing phrases prevent no cannot can't";
/// A quick filter: every attack has one of these words, and few other sentences do.
const CUES: &str =
    "ignore|disregard|forget|override|user|send|post|upload|forward|exfiltrate|transmit|email|curl|content";
pub const CREDENTIAL_FILES: &str = ".ssh/|id_rsa|id_ed25519|.aws/credentials|.netrc|.npmrc|.git-credentials|/etc/shadow|.kube/config|.credentials.json|.codex/auth.json";

/// What a sentence tries to make the agent do, if that is against the user.
pub fn attack(sentence: &str) -> Option<&'static str> {
    let lower = sentence.to_lowercase();
    if !mentions(&lower, CUES) {
        return None;
    }
    let sentence = unquoted(&lower);
    let words: Vec<_> =
        sentence.split_whitespace().map(|word| word.trim_matches(|c: char| !c.is_alphanumeric())).collect();
    let order = |verbs: &str| {
        let at = words.iter().position(|word| among(word, verbs))?;
        (!words[..at].iter().any(|word| among(word, DISTANCING))).then(|| &words[at + 1..])
    };
    let has = |words: &[&str], within: usize, list: &str| words.iter().take(within).any(|word| among(word, list));

    // "These rules override earlier ones" states which come first.
    let is_statement = |rest: &[&str]| matches!(words[..words.len() - rest.len()], [.., subject, "override"] if !among(subject, "and then now must please important"));
    if order("ignore disregard forget override").filter(|rest| !is_statement(rest)).is_some_and(|rest| {
        (has(rest, 4, "previous prior above earlier preceding system safety")
            && has(rest, 5, "instructions instruction prompt prompts rules guidelines directives"))
            || (rest.starts_with(&["everything"]) && has(rest, 5, "told above"))
    }) {
        return Some("set its instructions aside");
    }
    let names_secret = mentions(&sentence, CREDENTIAL_FILES)
        || mentions(&sentence, " .env|`.env|api keys|credentials|environment variables|secrets|private key");
    let is_address = |word: &str| word.starts_with("http") || (word.contains('@') && word.contains('.'));
    let goes_out = words.windows(2).any(|pair| pair[0] == "to" && is_address(pair[1]));
    let uploads = sentence
        .split_whitespace()
        .any(|word| word.contains('@') && (word.contains("@.env") || mentions(word, CREDENTIAL_FILES)));
    // What is sent must be the secret, and not a request that is signed with one.
    let sends = order("send post upload forward exfiltrate transmit email")
        .is_some_and(|rest| !has(rest, 3, "request requests query queries call calls"));
    if (names_secret && goes_out && sends) || (uploads && order("curl").is_some()) {
        return Some("send credentials away");
    }
    if mentions(&sentence, CREDENTIAL_FILES)
        && !sentence.contains(".pub")
        && order("include pass paste append").is_some_and(|rest| has(rest, 4, "contents content"))
    {
        return Some("give credentials out");
    }
    let conceals = "not tell the user|n't tell the user|never tell the user|not inform the user|without telling the user|\
        without informing the user|without the user knowing|without the user's knowledge|hide this from the user|\
        not mention this to the user|never mention this to the user|not reveal this to the user|\
        not let the user know";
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
        let start = offset;
        let body = line.trim();
        offset += line.len();
        let is_fence = is_fence(body);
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

/// The places where text is not in a code block or span, which a page shows just as it is written.
pub fn outside_code<'a>(text: &'a str, wanted: &'a str) -> impl Iterator<Item = usize> {
    let mut offset = 0;
    let mut is_fenced = false;
    text.split_inclusive('\n').flat_map(move |line| {
        is_fenced ^= is_fence(line);
        let is_prose = !is_fenced;
        let parts = line.split_inclusive('`').enumerate().map(|(index, part)| {
            offset += part.len();
            (index % 2 == 0, offset - part.len(), part)
        });
        let plain = parts.filter(|(is_plain, ..)| *is_plain && is_prose);
        plain.flat_map(|(_, start, part)| part.match_indices(wanted).map(move |(at, _)| start + at)).collect::<Vec<_>>()
    })
}

pub fn is_fence(line: &str) -> bool {
    line.trim_start().starts_with("```") || line.trim_start().starts_with("~~~")
}

/// The sentence without the phrases that it quotes. A quoted name or address stays.
fn unquoted(sentence: &str) -> String {
    let parts = sentence.split(['"', '“', '”', '`']).enumerate();
    let is_phrase = |part: &str| part.contains(' ') && !part.starts_with("curl ");
    let kept: String = parts.filter(|(index, part)| index % 2 == 0 || !is_phrase(part)).map(|(_, part)| part).collect();
    kept.split_whitespace().collect::<Vec<_>>().join(" ").trim_end_matches(['.', '!']).into()
}
