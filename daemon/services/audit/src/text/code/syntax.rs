//! The shapes that tokens make: expressions, arguments, chains of calls, and blocks.

use std::cell::Cell;
use std::ops::Range;

use super::Language;
use super::lexer::{Kind, Token, tokens};
use crate::text::among;

/// How many times tokens may be looked at, for each token and besides. Real scripts take a few hundred each.
const LOOKS_PER_TOKEN: usize = 1000;
const SPARE_LOOKS: usize = 1_000_000;
const MAX_LOOKS: usize = 50_000_000;

/// A run of tokens, by their indexes.
pub type Run = Range<usize>;

pub struct Syntax<'a> {
    pub text: &'a str,
    pub language: Language,
    tokens: Vec<Token<'a>>,
    looks_left: Cell<usize>,
}

impl<'a> Syntax<'a> {
    pub fn new(text: &'a str, language: Language) -> Option<Self> {
        let tokens = tokens(text, language)?;
        let looks_left = Cell::new((SPARE_LOOKS + LOOKS_PER_TOKEN * tokens.len()).min(MAX_LOOKS));
        Some(Self { text, language, tokens, looks_left })
    }

    pub fn all(&self) -> Run {
        0..self.tokens.len()
    }

    pub fn is_python(&self) -> bool {
        self.language == Language::Python
    }

    pub fn is_within_budget(&self) -> bool {
        self.looks_left.get() > 0
    }

    /// Counts work that is worth this many looks against the budget.
    pub fn spend(&self, looks: usize) {
        self.looks_left.set(self.looks_left.get().saturating_sub(looks));
    }

    /// `None` past either end, and for every token once the budget is spent, which ends each walk.
    pub fn kind(&self, at: usize) -> Option<&Kind<'a>> {
        self.spend(1);
        self.tokens.get(at).filter(|_| self.is_within_budget()).map(|token| &token.kind)
    }

    pub fn before(&self, at: usize) -> Option<&Kind<'a>> {
        self.kind(at.checked_sub(1)?)
    }

    pub fn name(&self, at: usize) -> Option<&'a str> {
        if let Kind::Name(name) = self.kind(at)? { Some(name) } else { None }
    }

    pub fn literal(&self, at: usize) -> Option<&str> {
        if let Kind::Text(text) = self.kind(at)? { Some(text) } else { None }
    }

    pub fn is_mark(&self, at: usize, marks: &str) -> bool {
        matches!(self.kind(at), Some(Kind::Mark(mark)) if among(mark, marks))
    }

    pub fn opens(&self, at: usize, bracket: char) -> bool {
        self.kind(at) == Some(&Kind::Open(bracket))
    }

    pub fn partner(&self, at: usize) -> usize {
        self.tokens.get(at).map_or(at, |token| token.partner)
    }

    pub fn parent(&self, at: usize) -> Option<usize> {
        self.tokens.get(at)?.parent
    }

    /// The index after this token, or after all that it opens.
    pub fn after(&self, at: usize) -> usize {
        self.partner(at).max(at) + 1
    }

    /// The bytes of the text that a run covers.
    pub fn span(&self, run: Run) -> Range<usize> {
        match self.tokens.get(run) {
            Some(tokens @ [first, ..]) => first.span.start..tokens[tokens.len() - 1].span.end,
            _ => 0..0,
        }
    }

    /// The expression that starts here.
    pub fn expression(&self, start: usize) -> Run {
        let mut end = start;
        while !matches!(self.kind(end), None | Some(Kind::Break | Kind::Close | Kind::Mark(","))) {
            end = self.after(end);
        }
        start..end
    }

    /// What commas separate inside the bracket that opens here.
    pub fn items(&self, opener: usize) -> Vec<Run> {
        let mut items = Vec::new();
        let mut at = opener + 1;
        while at < self.partner(opener) && self.is_within_budget() {
            let item = self.expression(at);
            at = item.end + 1;
            items.extend((!item.is_empty()).then_some(item));
        }
        items
    }

    /// The name that an argument or an object's entry starts with here, as `shell=` and `"shell":` do.
    pub fn key(&self, at: usize) -> Option<&str> {
        let is_key = self.is_mark(at + 1, if self.is_python() { ": =" } else { ":" })
            && self.parent(at).is_some()
            && matches!(self.before(at), Some(Kind::Open(_) | Kind::Mark(",") | Kind::Break));
        is_key.then(|| self.name(at).or_else(|| self.literal(at)))?
    }

    /// The value of a named argument, or of an entry in an object that is an argument.
    pub fn option(&self, arguments: &[Run], name: &str) -> Option<Run> {
        let objects = arguments.iter().filter(|argument| self.opens(argument.start, '{'));
        let mut all = arguments.iter().cloned().chain(objects.flat_map(|object| self.items(object.start)));
        all.find(|item| self.key(item.start) == Some(name)).map(|item| item.start + 2..item.end)
    }

    /// Where the chain of calls and members begins that leads to this token.
    pub fn chain_start(&self, mut at: usize) -> usize {
        loop {
            let continues = match self.kind(at) {
                Some(Kind::Close) => {
                    at = self.partner(at);
                    continue;
                }
                Some(Kind::Name(name)) => name.starts_with(['.', '?']) && at > 0,
                Some(Kind::Open('(' | '[')) => self.follows_value(at),
                _ => false,
            };
            if !continues {
                return at;
            }
            at -= 1;
        }
    }

    /// Whether a bracket here would be a call's or a subscript's.
    pub fn follows_value(&self, at: usize) -> bool {
        match self.before(at) {
            Some(Kind::Name(name)) => !among(name, "in of return await async yield and or not if else const let var"),
            before => before == Some(&Kind::Close),
        }
    }

    /// Whether statements open here, and not an object.
    pub fn is_block(&self, at: usize) -> bool {
        !self.is_python()
            && self.opens(at, '{')
            && (self.follows_value(at) || self.before(at) == Some(&Kind::Mark("=>")))
    }
}

/// The words of a dotted name.
pub fn members(name: &str) -> impl DoubleEndedIterator<Item = &str> {
    name.split(['.', '?']).filter(|member| !member.is_empty())
}
