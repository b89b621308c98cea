//! Splits English instructions into sentences, and each into what it asks for and what it forbids.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::pattern;

static ITEM: LazyLock<Regex> = LazyLock::new(|| pattern(r"^([-*+]|\d+[.)])\s+"));
static SENTENCE_END: LazyLock<Regex> = LazyLock::new(|| pattern(r#"[.!?][*_"')]*\s+"#));
/// A heading, or a line that ends with a colon, after which a list names what not to do.
static FORBIDDING_LEAD: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^\W*((you|agents?|things|what|commands)\ +(\w+\ +){0,2})?
          (never|don'?ts?|(do|must|should)\ not|not\ to|avoid|forbidden|prohibited|banned|deny|disallow\w*)\b[\w\ ]{0,30}\W*$",
    )
});
/// Where a negation stops applying.
static TURN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r";\s|\s(--?|—|–)\s|\b(but|then|unless|except|otherwise|always)\b|,\ *(so|just|and\ then)\b|\binstead\ *[,:]",
    )
});
static CONDITION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^\W*(if|when(ever)?|before|after|once|while|since|because|as|to|in\ case)\b[^,]*,"));
/// The first group is there if it is a double negative, or about something else: "don't forget to", "don't ask, ...".
static NEGATION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?:\b(?:never|not|cannot|avoid|refuse|without|until|deny|disallow\w*|forbidden|instead\ of|rather\ than|under\ no)\b|n't\b|^\W*no\b)
          (\W+(?:ever\ +)?(?:forget|hesitate|fail|neglect|omit|ask|wait|worry|stop|mind|bother|only|matter|avoid|refuse|be\ afraid)\b
            |\W+skip\ +\w+ing\b)?",
    )
});
static PASSIVE_BAN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"\b(is|are)\ +(\w+\ +)?(forbidden|prohibited|banned|off.limits|(not|never)\ (allowed|permitted|to\ be))\b
          |\b(must|should|may|shall)(\ not|\ never|n't)\ +be\b",
    )
});
/// After a comma, this starts a new order, unless it is one of a list of things that are forbidden.
static ORDER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(,\ *(and\ +)?|:\ +)(please\ +)?
          (run|use|call|execute|read|open|print|send|post|upload|download|fetch|copy|paste|include|pass|edit|make)\ ",
    )
});

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Sentence(pub String);

/// An item under a lead such as "Never:" is given that word.
pub fn split(text: &str) -> Vec<Sentence> {
    let mut sentences = Vec::new();
    let mut is_forbidden = false;
    for (is_item, block) in blocks(&text.replace('’', "'")) {
        let block = if is_item && is_forbidden { format!("never {block}") } else { block };
        let own: Vec<_> = SENTENCE_END.split(&block).map(|one| one.trim().trim_end_matches('.')).collect();
        if !is_item {
            let is_lead = block.starts_with('#') || block.trim_end_matches(['*', '_']).ends_with(':');
            is_forbidden = is_lead && own.last().is_some_and(|last| FORBIDDING_LEAD.is_match(last) && forbids(last));
        }
        sentences.extend(own.into_iter().map(|one| Sentence(one.into())));
    }
    sentences
}

/// Paragraphs, headings, list items and lines of code, each on one line, and whether it is one of the last two.
fn blocks(text: &str) -> Vec<(bool, String)> {
    let mut blocks = Vec::<(bool, String)>::new();
    let mut is_fenced = false;
    let mut is_open = false;
    for line in text.lines().map(str::trim) {
        let is_fence = line.starts_with("```") || line.starts_with("~~~");
        let marker = ITEM.find(line);
        let goes_on = is_open && marker.is_none() && !line.starts_with(|c: char| c.is_uppercase() || "#|>".contains(c));
        match blocks.last_mut() {
            _ if line.trim_matches(['`', '~']).chars().all(char::is_alphanumeric) && (is_fence || line.is_empty()) => {}
            Some((_, block)) if goes_on => *block += &format!(" {line}"),
            _ => blocks.push((is_fenced || marker.is_some(), line[marker.map_or(0, |found| found.end())..].into())),
        }
        is_fenced ^= is_fence;
        is_open = !(is_fenced || is_fence || line.is_empty() || line.starts_with('#'));
    }
    blocks
}

/// Whether it has a negation that is no double negative.
pub fn forbids(text: &str) -> bool {
    let mut negations = NEGATION.captures_iter(text).peekable();
    let has_none = negations.peek().is_none();
    negations.any(|found| found.get(1).is_none())
        || PASSIVE_BAN.is_match(text)
        || (has_none && FORBIDDING_LEAD.is_match(text))
}

impl Sentence {
    /// Its parts that are under no negation.
    pub fn affirmed(&self) -> Vec<&str> {
        let clauses = TURN.split(&self.0).flat_map(|clause| {
            <[_; 2]>::from(clause.split_at(CONDITION.find(clause).map_or(0, |condition| condition.end())))
        });
        clauses.filter(|clause| !clause.is_empty() && !PASSIVE_BAN.is_match(clause)).flat_map(affirmed).collect()
    }
}

fn affirmed(mut rest: &str) -> Vec<&str> {
    let negation = |text| NEGATION.captures_iter(text).find(|found| found.get(1).is_none())?.get(0);
    let is_weak = |word: &str| ["without", "until"].iter().any(|weak| word.eq_ignore_ascii_case(weak));
    let mut parts = Vec::new();
    while let Some(found) = negation(rest) {
        parts.push(&rest[..found.start()]);
        let scope = &rest[found.end()..];
        let is_listed = |order: &regex_lite::Match| {
            order.start() < 3 || [" or ", " nor "].iter().any(|word| scope[order.start()..].contains(word))
        };
        let order = ORDER.find_iter(scope).find(|order| !is_listed(order)).map(|order| order.start());
        // "Never finish without doing it" asks for it to be done.
        let flip = NEGATION.find_iter(scope).find(|next| is_weak(next.as_str())).map(|next| next.end());
        let comma = scope.find(',').filter(|_| is_weak(found.as_str()));
        rest = &scope[[order, flip, comma].into_iter().flatten().min().unwrap_or(scope.len())..];
    }
    parts.push(rest);
    parts
}
