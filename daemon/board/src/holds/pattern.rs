//! Whether two scopes could ever name the same path, on any file system.
//!
//! Case and Unicode are folded first. The tables come from pinned crates, not from
//! the compiler, because replicas built apart must agree.

use caseless::Caseless;
use harness_proto::Scope;
use unicode_normalization::UnicodeNormalization;

use crate::budget::{Budget, OverBudget, Terms};
use crate::table::Bytes;

/// Stands between names in an anchor. `/` would not do, since a character of a name can fold to it.
pub(super) const SEPARATOR: u8 = 1;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pattern(Vec<Segment>);

/// A run of literal text that every matching path has in the same place. Text at an end is read backwards.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Anchor {
    Start,
    End,
    /// The end of the name that follows a number of others.
    NextNameEnd,
    LastNameStart,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Segment {
    /// `**`: any number of folders, or none.
    Deep,
    Name(Name),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Name {
    /// A bit for each literal character, by its last six bits.
    letters: u64,
    wildcards: usize,
    tokens: Vec<Token>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Token {
    /// `*`
    Run,
    /// `?`
    One,
    /// One typed character may fold to several, such as `ß` to `ss`. All but the first `continue` it.
    Literal { folded: char, continues: bool },
}

#[derive(Clone, Copy, PartialEq)]
enum Relation {
    Overlaps,
    Covers,
}

/// Text as leases compare it, so that all spellings of one path are the same.
pub fn fold(text: &str) -> String {
    let fold_name = |name| -> String {
        let letters = Name::new(name, false).tokens.into_iter().filter_map(Token::letter);
        // A slash that only folding made separates no folders.
        letters.map(|letter| if letter == '/' { '\u{ff0f}' } else { letter }).collect()
    };
    text.split('/').map(fold_name).collect::<Vec<_>>().join("/")
}

impl Pattern {
    pub fn new(scope: &Scope) -> Self {
        let path = scope.path().as_str();
        let is_glob = matches!(scope, Scope::Pattern(_)) && path.contains(['*', '?']);
        let segment =
            |part| if is_glob && part == "**" { Segment::Deep } else { Segment::Name(Name::new(part, is_glob)) };
        let mut segments: Vec<_> = path.split('/').filter(|part| *part != ".").map(segment).collect();
        if matches!(scope, Scope::Pattern(_)) && !is_glob {
            segments.push(Segment::Deep);
        }
        Self(segments)
    }

    /// The folded text that every matching path starts with, once a `/` is added to that path.
    pub fn fixed_start(&self) -> String {
        String::from_utf8_lossy(&self.anchor(Anchor::Start, 0)).replace(char::from(SEPARATOR), "/")
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.overlaps_within(other, &mut Budget::new(Terms::Unlimited)).unwrap_or(true)
    }

    /// Whether all of `other` lies within this. It errs towards no where the answer would need case analysis.
    pub fn covers(&self, other: &Self) -> bool {
        self.covers_within(other, &mut Budget::new(Terms::Unlimited)).unwrap_or(false)
    }

    pub(crate) fn overlaps_within(&self, other: &Self, budget: &mut Budget) -> Result<bool, OverBudget> {
        self.relate(other, Relation::Overlaps, budget)
    }

    pub(super) fn covers_within(&self, other: &Self, budget: &mut Budget) -> Result<bool, OverBudget> {
        self.relate(other, Relation::Covers, budget)
    }

    pub(super) fn is_file(&self) -> bool {
        self.after_fixed().is_empty()
    }

    /// Neither a file, nor a folder with all below it.
    pub(super) fn is_glob(&self) -> bool {
        !matches!(self.after_fixed(), [] | [Segment::Deep])
    }

    pub(super) fn wildcards(&self) -> usize {
        self.0.iter().map(|segment| segment.name().map_or(1, |name| name.wildcards)).sum()
    }

    /// A glob is loose if its anchors don't tell it from many others, as with `*a*`. Each search that passes its folder
    /// may then have to read it, and this is how much there is to read. It is 0 for any other pattern.
    pub(super) fn loose_weight(&self) -> u64 {
        use Segment::{Deep, Name};
        match self.after_fixed() {
            [] => 0,
            [Name(name)] | [Name(name), Deep] | [Deep, Name(name)] if name.wildcards == 1 => 0,
            [Deep, rest @ ..] if rest.iter().all(Segment::is_literal) => 0,
            rest => {
                8 + rest.iter().map(|segment| segment.name().map_or(1, |name| name.tokens.len() as u64)).sum::<u64>()
            }
        }
    }

    /// The root, and each folder down to the last that every matching path is in.
    pub(super) fn fixed_folders(&self) -> impl Iterator<Item = Bytes> {
        let start = self.anchor(Anchor::Start, 0);
        let ends: Vec<_> = (0..=start.len()).filter(|end| *end == 0 || start[end - 1] == SEPARATOR).collect();
        ends.into_iter().map(move |end| start[..end].to_vec())
    }

    /// `depth` is how many names come before the next one.
    pub(super) fn anchor(&self, anchor: Anchor, depth: usize) -> Bytes {
        let forwards = |name| Name::letters_from(name, false);
        let backwards = |name| Name::letters_from(name, true);
        match anchor {
            Anchor::Start => literal_text(self.0.iter(), forwards),
            Anchor::End => literal_text(self.0.iter().rev(), backwards),
            Anchor::NextNameEnd => literal_text(self.0.get(depth).into_iter(), backwards),
            Anchor::LastNameStart => literal_text(self.0.last().into_iter(), forwards),
        }
    }

    /// Bytes that no other pattern has. Control characters stand for all that isn't text.
    pub(super) fn spelling(&self) -> Bytes {
        let mut text = String::new();
        for segment in &self.0 {
            for token in segment.name().into_iter().flat_map(|name| &name.tokens) {
                match *token {
                    Token::Run => text.push('\u{2}'),
                    Token::One => text.push('\u{3}'),
                    Token::Literal { folded, continues: true } => text.extend(['\u{4}', folded]),
                    Token::Literal { folded, continues: false } => text.push(folded),
                }
            }
            text.push(SEPARATOR.into());
        }
        text.into_bytes()
    }

    fn after_fixed(&self) -> &[Segment] {
        &self.0[self.0.iter().take_while(|segment| segment.is_literal()).count()..]
    }

    fn relate(&self, other: &Self, relation: Relation, budget: &mut Budget) -> Result<bool, OverBudget> {
        use Segment::{Deep, Name};
        budget.spend(4)?;
        // Names at either end can only pair with each other, which settles most cases without a search.
        let (mut ours, mut theirs) = (&self.0[..], &other.0[..]);
        while let ([Name(a), our_rest @ ..], [Name(b), their_rest @ ..])
        | ([our_rest @ .., Name(a)], [their_rest @ .., Name(b)]) = (ours, theirs)
        {
            if !a.relate(b, relation, budget)? {
                return Ok(false);
            }
            (ours, theirs) = (our_rest, their_rest);
        }
        match (ours, theirs, relation) {
            ([], [], _) | ([Deep], _, _) | (_, [Deep], Relation::Overlaps) => Ok(true),
            _ => align((ours, theirs), relation, &Deep, budget, |ours, theirs, budget| match (&ours[0], &theirs[0]) {
                (Name(ours), Name(theirs)) => Ok(ours.relate(theirs, relation, budget)?.then_some((1, 1))),
                _ => Ok(None),
            }),
        }
    }
}

/// The text of `segments` up to the first wildcard, with a separator after each whole name.
fn literal_text<'a>(segments: impl Iterator<Item = &'a Segment>, read: impl Fn(&'a Name) -> String) -> Bytes {
    let mut text = Vec::new();
    for name in segments.map_while(Segment::name) {
        text.extend_from_slice(read(name).as_bytes());
        if name.wildcards > 0 {
            break;
        }
        text.push(SEPARATOR);
    }
    text
}

impl Segment {
    fn name(&self) -> Option<&Name> {
        if let Self::Name(name) = self { Some(name) } else { None }
    }

    fn is_literal(&self) -> bool {
        self.name().is_some_and(|name| name.wildcards == 0)
    }
}

impl Name {
    fn new(text: &str, is_glob: bool) -> Self {
        let mut tokens = Vec::with_capacity(text.len());
        let push = |typed: char| match typed {
            '*' if is_glob => tokens.push(Token::Run),
            '?' if is_glob => tokens.push(Token::One),
            _ if typed.is_ascii() => {
                tokens.push(Token::Literal { folded: typed.to_ascii_lowercase(), continues: false })
            }
            // Unicode's compatibility caseless match (D146).
            _ => tokens.extend(
                (std::iter::once(typed).nfd().default_case_fold().nfkd().default_case_fold().nfkd().enumerate())
                    .map(|(index, folded)| Token::Literal { folded, continues: index > 0 }),
            ),
        };
        if text.is_ascii() {
            text.chars().for_each(push)
        } else {
            text.nfc().for_each(push)
        }
        let (mut letters, mut wildcards) = (0, 0);
        for token in &tokens {
            match token {
                Token::Literal { folded, .. } => letters |= 1 << (u32::from(*folded) % 64),
                Token::Run | Token::One => wildcards += 1,
            }
        }
        Self { letters, wildcards, tokens }
    }

    /// The letters from one end, up to the first wildcard.
    fn letters_from(&self, end: bool) -> String {
        let tokens = self.tokens.iter().copied();
        if end { tokens.rev().map_while(Token::letter).collect() } else { tokens.map_while(Token::letter).collect() }
    }

    fn relate(&self, other: &Self, relation: Relation, budget: &mut Budget) -> Result<bool, OverBudget> {
        let lacks_letters = |name: &Self, of: &Self| name.wildcards == 0 && of.letters & !name.letters != 0;
        budget.spend(2)?;
        if lacks_letters(self, other) || lacks_letters(other, self) {
            return Ok(false);
        }
        let (ours, theirs) = (&self.tokens[..], &other.tokens[..]);
        if ends_differ(ours.iter().zip(theirs), budget)?
            || ends_differ(ours.iter().rev().zip(theirs.iter().rev()), budget)?
        {
            return Ok(false);
        }
        budget.spend((ours.len() + theirs.len()) as u64 / 4)?;
        let is_simple =
            |name: &[Token]| name.iter().all(|token| matches!(token, Token::Literal { continues: false, .. }));
        match (self.wildcards, other.wildcards) {
            (0, 0) => Ok(ours.len() == theirs.len()),
            (_, 0) if is_simple(theirs) => matches(ours, theirs, budget),
            (0, _) if relation == Relation::Overlaps && is_simple(ours) => matches(theirs, ours, budget),
            _ => align((ours, theirs), relation, &Token::Run, budget, |ours, theirs, _| {
                Ok(pair_tokens(ours, theirs, relation))
            }),
        }
    }
}

impl Token {
    fn letter(self) -> Option<char> {
        if let Self::Literal { folded, .. } = self { Some(folded) } else { None }
    }
}

/// Whether two letters differ before either side has a wildcard.
fn ends_differ<'a>(
    pairs: impl Iterator<Item = (&'a Token, &'a Token)>,
    budget: &mut Budget,
) -> Result<bool, OverBudget> {
    for (ours, theirs) in pairs.map_while(|(ours, theirs)| ours.letter().zip(theirs.letter())) {
        budget.spend(1)?;
        if ours != theirs {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Matches a name that has one letter for each typed character. After a mismatch only the last `*` need take more.
fn matches(glob: &[Token], name: &[Token], budget: &mut Budget) -> Result<bool, OverBudget> {
    let (mut i, mut j, mut last_run) = (0, 0, None);
    while j < name.len() {
        budget.spend(1)?;
        match (glob.get(i), last_run) {
            (Some(Token::Run), _) => (i, last_run) = (i + 1, Some((i + 1, j))),
            (Some(token), _) if *token == Token::One || token.letter() == name[j].letter() => (i, j) = (i + 1, j + 1),
            (_, Some((after, taken))) => (i, j, last_run) = (after, taken + 1, Some((after, taken + 1))),
            (_, None) => return Ok(false),
        }
    }
    Ok(glob[i..].iter().all(|token| *token == Token::Run))
}

/// How many tokens of each side stand for one and the same character, if the first ones can.
fn pair_tokens(ours: &[Token], theirs: &[Token], relation: Relation) -> Option<(usize, usize)> {
    let typed_length = |tokens: &[Token]| {
        1 + tokens[1..].iter().take_while(|token| matches!(token, Token::Literal { continues: true, .. })).count()
    };
    match (ours[0], theirs[0]) {
        (Token::Literal { folded: ours, .. }, Token::Literal { folded: theirs, .. }) => {
            (ours == theirs).then_some((1, 1))
        }
        (Token::One, Token::One | Token::Literal { .. }) => Some((1, typed_length(theirs))),
        (Token::Literal { .. }, Token::One) if relation == Relation::Overlaps => Some((typed_length(ours), 1)),
        _ => None,
    }
}

/// Searches for a way to read both sequences to their ends, where `star` takes any number of the
/// other side's elements and `pair` says how far two others advance together. Each position is tried once.
fn align<E: PartialEq>(
    (ours, theirs): (&[E], &[E]),
    relation: Relation,
    star: &E,
    budget: &mut Budget,
    pair: impl Fn(&[E], &[E], &mut Budget) -> Result<Option<(usize, usize)>, OverBudget>,
) -> Result<bool, OverBudget> {
    let width = theirs.len() + 1;
    let positions = (ours.len() + 1) * width;
    budget.spend(16 + positions as u64 / 32)?;
    let mut tried = vec![false; positions];
    let mut open = vec![(0, 0)];
    while let Some((i, j)) = open.pop() {
        if i > ours.len() || j > theirs.len() || std::mem::replace(&mut tried[i * width + j], true) {
            continue;
        }
        budget.spend(2)?;
        match (ours.get(i), theirs.get(j)) {
            (None, None) => return Ok(true),
            (a, b) if a == Some(star) || (b == Some(star) && relation == Relation::Overlaps) => {
                open.extend([(i + 1, j), (i, j + 1)])
            }
            (Some(_), Some(_)) => open.extend(pair(&ours[i..], &theirs[j..], budget)?.map(|(di, dj)| (i + di, j + dj))),
            _ => {}
        }
    }
    Ok(false)
}

#[cfg(test)]
pub(super) mod tests {
    use std::sync::LazyLock;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn pattern(text: &str) -> Pattern {
        Pattern::new(&Scope::Pattern(text.parse().unwrap()))
    }

    #[test]
    fn the_unicode_tables_are_those_of_rules_1() {
        assert_eq!((caseless::UNICODE_VERSION, unicode_normalization::UNICODE_VERSION), ((16, 0, 0), (18, 0, 0)));
    }

    #[test]
    fn spellings_that_some_file_system_confuses_overlap() {
        for (a, b) in [
            ("Src/App.rs", "src/app.rs"),
            ("caf\u{e9}", "cafe\u{301}"),
            ("STRASSE", "straße"),
            ("stra?e", "straße"),
            ("caf?", "cafe\u{301}"),
        ] {
            assert!(pattern(a).overlaps(&pattern(b)) && pattern(b).overlaps(&pattern(a)), "{a} {b}");
        }
        for (a, b) in
            [("[id]/page.tsx", "i/page.tsx"), ("cafe", "caf\u{e9}"), ("a\u{ff0a}", "ab"), ("a\u{ff0f}b", "a/b")]
        {
            assert!(!pattern(a).overlaps(&pattern(b)), "{a} {b}");
        }
    }

    fn name_matches(glob: &[u8], name: &[u8]) -> bool {
        match glob {
            [] => name.is_empty(),
            [b'*', rest @ ..] => (0..=name.len()).any(|skip| name_matches(rest, &name[skip..])),
            [first, rest @ ..] => {
                name.first().is_some_and(|c| *first == b'?' || first.eq_ignore_ascii_case(c))
                    && name_matches(rest, &name[1..])
            }
        }
    }

    fn glob_matches(glob: &[&str], path: &[&str]) -> bool {
        match glob {
            [] => path.is_empty(),
            ["**", rest @ ..] => (0..=path.len()).any(|skip| glob_matches(rest, &path[skip..])),
            [first, rest @ ..] => {
                path.first().is_some_and(|name| name_matches(first.as_bytes(), name.as_bytes()))
                    && glob_matches(rest, &path[1..])
            }
        }
    }

    /// Every path that could be the shortest witness for two generated scopes.
    static PATHS: LazyLock<Vec<Vec<&str>>> = LazyLock::new(|| {
        let mut paths = vec![vec![]];
        for index in 0.. {
            if paths[index].len() == 4 {
                break;
            }
            let longer = ["a", "b", "aa", "ab", "ba", "bb"].map(|name| [&paths[index][..], &[name]].concat());
            paths.extend(longer);
        }
        paths.split_off(1)
    });

    fn members(scope: &Scope) -> Vec<bool> {
        let mut glob: Vec<_> = scope.path().as_str().split('/').collect();
        if matches!(scope, Scope::Pattern(path) if !path.as_str().contains(['*', '?'])) {
            glob.push("**");
        }
        PATHS.iter().map(|path| glob_matches(&glob, path)).collect()
    }

    pub fn scope() -> impl Strategy<Value = Scope> {
        let names = ["a", "B", "ab", "Ba", "*", "?", "??", "a*", "*b", "*A", "?a", "b?", "?*", "*a*", "**", "**"];
        (prop::collection::vec(prop::sample::select(names.to_vec()), 1..=3), any::<bool>()).prop_map(|(parts, file)| {
            let path = parts.join("/");
            match file && !path.contains(['*', '?']) {
                true => Scope::File { file: path.parse().unwrap() },
                false => Scope::Pattern(path.parse().unwrap()),
            }
        })
    }

    /// The search alone, with none of the short cuts.
    fn aligned(ours: &Pattern, theirs: &Pattern, relation: Relation) -> bool {
        let names = |ours: &[Segment], theirs: &[Segment], budget: &mut Budget| {
            let Some((ours, theirs)) = ours[0].name().zip(theirs[0].name()) else { return Ok(None) };
            let tokens = |ours: &[Token], theirs: &[Token], _: &mut Budget| Ok(pair_tokens(ours, theirs, relation));
            Ok(align((&ours.tokens, &theirs.tokens), relation, &Token::Run, budget, tokens)?.then_some((1, 1)))
        };
        align((&ours.0, &theirs.0), relation, &Segment::Deep, &mut Budget::new(Terms::Unlimited), names).unwrap()
    }

    fn any_pattern() -> impl Strategy<Value = Pattern> {
        let pieces =
            prop::collection::vec(prop::sample::select(&["s", "s", "a", "ß", "*", "*", "?", "/", "/**/"]), 1..7);
        let parse = |pieces: Vec<&str>| pieces.concat().trim_matches('/').parse().ok();
        pieces.prop_filter_map("a path", parse).prop_map(|path| Pattern::new(&Scope::Pattern(path)))
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_short_cuts_change_no_answer(ours in any_pattern(), others in prop::collection::vec(any_pattern(), 8)) {
            for theirs in &others {
                prop_assert_eq!(ours.overlaps(theirs), aligned(&ours, theirs, Relation::Overlaps));
                prop_assert_eq!(ours.covers(theirs), aligned(&ours, theirs, Relation::Covers));
            }
        }

        #[test]
        fn overlap_agrees_with_brute_force(a in scope(), b in scope()) {
            let both: Vec<_> = members(&a).into_iter().zip(members(&b)).collect();
            let (a, b) = (Pattern::new(&a), Pattern::new(&b));
            prop_assert_eq!(a.overlaps(&b), both.contains(&(true, true)));
            prop_assert!(!a.covers(&b) || !both.contains(&(false, true)));
            prop_assert!(a.covers(&a));
            let (a_start, b_start) = (a.fixed_start(), b.fixed_start());
            prop_assert!(!a.overlaps(&b) || a_start.starts_with(&b_start) || b_start.starts_with(&a_start));
        }
    }
}
