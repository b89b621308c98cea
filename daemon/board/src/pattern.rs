//! Whether two scopes could ever name the same path, on any file system.
//!
//! Case and Unicode are folded first. The tables come from pinned crates, not from
//! the compiler, because replicas built apart must agree.

use caseless::Caseless;
use harness_proto::Scope;
use unicode_normalization::UnicodeNormalization;

#[derive(Clone, Debug)]
pub struct Pattern(Vec<Segment>);

#[derive(Clone, Debug, PartialEq)]
enum Segment {
    /// `**`: any number of folders, or none.
    Deep,
    Name(Vec<Token>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Token {
    /// `*`
    Run,
    /// `?`
    One,
    /// One typed character may fold to several, such as `ß` to `ss`. All but the first `continue` it.
    Literal { folded: char, continues: bool },
}

impl Pattern {
    pub fn new(scope: &Scope) -> Self {
        let path = scope.path().as_str();
        let is_glob = matches!(scope, Scope::Pattern(_)) && path.contains(['*', '?']);
        let parts = path.split('/').filter(|part| *part != ".");
        let mut segments: Vec<_> = parts.map(|part| Segment::new(part, is_glob)).collect();
        if matches!(scope, Scope::Pattern(_)) && !is_glob {
            segments.push(Segment::Deep);
        }
        Self(segments)
    }

    /// The folded text that every matching path starts with, once a `/` is added to that path.
    pub fn fixed_start(&self) -> String {
        let mut start = String::new();
        for segment in &self.0 {
            let Segment::Name(tokens) = segment else { break };
            for token in tokens {
                let Token::Literal { folded, .. } = token else { return start };
                start.push(*folded);
            }
            start.push('/');
        }
        start
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.relate(other, Relation::Overlaps)
    }

    /// Whether all of `other` lies within this. It errs towards no where the answer would need case analysis.
    pub fn covers(&self, other: &Self) -> bool {
        self.relate(other, Relation::Covers)
    }

    fn relate(&self, other: &Self, relation: Relation) -> bool {
        align(&self.0, &other.0, relation, &Segment::Deep, |ours, theirs| match (&ours[0], &theirs[0]) {
            (Segment::Name(ours), Segment::Name(theirs)) => {
                align(ours, theirs, relation, &Token::Run, |ours, theirs| pair_tokens(ours, theirs, relation))
                    .then_some((1, 1))
            }
            _ => None,
        })
    }
}

impl Segment {
    fn new(text: &str, is_glob: bool) -> Self {
        if is_glob && text == "**" {
            return Self::Deep;
        }
        let mut tokens = Vec::with_capacity(text.len());
        for typed in text.nfc() {
            match typed {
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
            }
        }
        Self::Name(tokens)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Relation {
    Overlaps,
    Covers,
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
    ours: &[E],
    theirs: &[E],
    relation: Relation,
    star: &E,
    pair: impl Fn(&[E], &[E]) -> Option<(usize, usize)>,
) -> bool {
    let width = theirs.len() + 1;
    let mut tried = vec![false; (ours.len() + 1) * width];
    let mut open = vec![(0, 0)];
    while let Some((i, j)) = open.pop() {
        if i > ours.len() || j > theirs.len() || std::mem::replace(&mut tried[i * width + j], true) {
            continue;
        }
        match (ours.get(i), theirs.get(j)) {
            (None, None) => return true,
            (a, b) if a == Some(star) || (b == Some(star) && relation == Relation::Overlaps) => {
                open.extend([(i + 1, j), (i, j + 1)])
            }
            (Some(_), Some(_)) => open.extend(pair(&ours[i..], &theirs[j..]).map(|(di, dj)| (i + di, j + dj))),
            _ => {}
        }
    }
    false
}

#[cfg(test)]
mod tests {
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

    fn scope() -> impl Strategy<Value = Scope> {
        let names = ["a", "B", "ab", "Ba", "*", "?", "??", "a*", "*b", "*A", "?a", "b?", "?*", "*a*", "**", "**"];
        (prop::collection::vec(prop::sample::select(names.to_vec()), 1..=3), any::<bool>()).prop_map(|(parts, file)| {
            let path = parts.join("/");
            match file && !path.contains(['*', '?']) {
                true => Scope::File { file: path.parse().unwrap() },
                false => Scope::Pattern(path.parse().unwrap()),
            }
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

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
