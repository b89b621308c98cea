//! Splits Python or JavaScript into tokens, and pairs its brackets.

use std::ops::Range;

use super::Language;

const MAX_NESTING: usize = 100;

#[derive(PartialEq)]
pub enum Kind<'a> {
    /// A word or a number, with the members that follow it. After a bracket or a string it starts with a dot.
    Name(&'a str),
    Text(String),
    Mark(&'a str),
    /// A bracket, or `"` for a string with values in it, each of which is in round brackets.
    Open(char),
    Close,
    /// The end of a statement.
    Break,
}

pub struct Token<'a> {
    pub kind: Kind<'a>,
    pub span: Range<usize>,
    /// The index of the other bracket of a pair. Any other token has its own.
    pub partner: usize,
    /// The index of the innermost bracket around it.
    pub parent: Option<usize>,
}

#[derive(Clone, Copy)]
struct Quote<'a> {
    closer: &'a str,
    /// What starts a value inside the string, if it may have any.
    hole: Option<&'static str>,
}

struct Lexer<'a> {
    text: &'a str,
    language: Language,
    at: usize,
    tokens: Vec<Token<'a>>,
    open: Vec<(usize, Option<Quote<'a>>)>,
}

/// Every bracket comes out paired. `None` if they are nested too deeply.
pub fn tokens(text: &str, language: Language) -> Option<Vec<Token<'_>>> {
    let mut lexer = Lexer { text, language, at: 0, tokens: Vec::new(), open: Vec::new() };
    while let Some(c) = lexer.rest().chars().next() {
        match lexer.open.last() {
            _ if lexer.open.len() > MAX_NESTING => return None,
            Some(&(_, Some(quote))) => lexer.template(quote),
            _ => lexer.token(c),
        }
    }
    while !lexer.open.is_empty() {
        lexer.close(0);
    }
    Some(lexer.tokens)
}

impl<'a> Lexer<'a> {
    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn push(&mut self, kind: Kind<'a>, length: usize) {
        let parent = self.open.last().map(|(index, _)| *index);
        self.tokens.push(Token { kind, span: self.at..self.at + length, partner: self.tokens.len(), parent });
        self.at += length;
    }

    fn begin(&mut self, bracket: char, length: usize, quote: Option<Quote<'a>>) {
        self.push(Kind::Open(bracket), length);
        self.open.push((self.tokens.len() - 1, quote));
    }

    fn close(&mut self, length: usize) {
        let Some((opener, _)) = self.open.pop() else { return self.at += length };
        let index = self.tokens.len();
        self.push(Kind::Close, length);
        self.tokens[index].partner = opener;
        self.tokens[opener].partner = index;
    }

    fn token(&mut self, c: char) {
        let rest = self.rest();
        let is_python = self.language == Language::Python;
        let line = || rest.find('\n').unwrap_or(rest.len());
        match c {
            '\n' if self.ends_statement() => self.push(Kind::Break, 1),
            ';' => self.push(Kind::Break, 1),
            '\\' => self.at += rest.len() - rest[1..].trim_start().len(),
            _ if c.is_whitespace() => self.at += c.len_utf8(),
            // Inside a string's value, it is part of a format.
            '#' if (is_python || self.at == 0) && self.open.iter().all(|(_, quote)| quote.is_none()) => {
                self.at += line();
            }
            '/' if !is_python && rest.starts_with("//") => self.at += line(),
            '/' if !is_python && rest.starts_with("/*") => self.at += rest.find("*/").map_or(rest.len(), |at| at + 2),
            '/' if !is_python && self.expects_value() => self.push(Kind::Name("RegExp"), regex_length(rest)),
            '`' if !is_python => self.begin('"', 1, Some(Quote { closer: "`", hole: Some("${") })),
            '"' | '\'' => self.string(0),
            '(' | '[' | '{' => self.begin(c, 1, None),
            ')' | ']' | '}' => self.close(1),
            _ => match name_length(rest) {
                0 => {
                    let is_operator = |c| "=!<>+-*%&|?".contains(c);
                    let run = rest.len() - rest.trim_start_matches(is_operator).len();
                    let length = if rest.starts_with("...") { 3 } else { run.max(c.len_utf8()) };
                    self.push(Kind::Mark(&rest[..length]), length);
                }
                length @ ..=2
                    if is_python
                        && rest[length..].starts_with(['"', '\''])
                        && rest[..length].chars().all(|c| "rbfuRBFU".contains(c)) =>
                {
                    self.string(length);
                }
                length => self.push(Kind::Name(&rest[..length]), length),
            },
        }
    }

    fn ends_statement(&self) -> bool {
        let bracket = self.open.last().map(|(index, _)| &self.tokens[*index].kind);
        match (self.language, self.tokens.last().map(|token| &token.kind)) {
            (_, None | Some(Kind::Break)) => false,
            (Language::Python, _) => bracket.is_none(),
            (_, Some(Kind::Mark(mark))) if !matches!(*mark, "++" | "--") => false,
            _ => {
                let goes_on =
                    self.rest()[1..].trim_start_matches([' ', '\t']).starts_with(['.', '?', ':', '+', '|', '&']);
                matches!(bracket, None | Some(Kind::Open('{'))) && !goes_on
            }
        }
    }

    /// A slash there starts a regular expression, and anywhere else divides.
    fn expects_value(&self) -> bool {
        self.tokens.last().is_none_or(|token| {
            matches!(token.kind, Kind::Mark(_) | Kind::Open(_) | Kind::Break | Kind::Name("return" | "case"))
        })
    }

    fn string(&mut self, prefix_length: usize) {
        let (prefix, rest) = self.rest().split_at(prefix_length);
        let is_triple = self.language == Language::Python && (rest.starts_with("'''") || rest.starts_with("\"\"\""));
        let closer = &rest[..if is_triple { 3 } else { 1 }];
        let opening = prefix_length + closer.len();
        if prefix.contains(['f', 'F']) {
            return self.begin('"', opening, Some(Quote { closer, hole: Some("{") }));
        }
        let body = &rest[closer.len()..];
        let (text, length) = characters(body, Quote { closer, hole: None });
        let closing = if body[length..].starts_with(closer) { closer.len() } else { 0 };
        self.push(Kind::Text(text), opening + length + closing);
    }

    /// Reads a string up to its next value, or its end.
    fn template(&mut self, quote: Quote<'a>) {
        let (text, length) = characters(self.rest(), quote);
        self.push(Kind::Text(text), length);
        match quote.hole.filter(|hole| self.rest().starts_with(hole)) {
            Some(hole) => self.begin('(', hole.len(), None),
            None => self.close(if self.rest().starts_with(quote.closer) { quote.closer.len() } else { 0 }),
        }
    }
}

/// The characters of a string up to its end or its next value, and how many bytes they are written in.
fn characters(body: &str, Quote { closer, hole }: Quote) -> (String, usize) {
    let mut text = String::new();
    let mut chars = body.char_indices();
    while let Some((at, c)) = chars.next() {
        let rest = &body[at..];
        match c {
            '\\' => match chars.next() {
                Some((_, 'n')) => text.push('\n'),
                escaped => text.extend(escaped.map(|(_, c)| c)),
            },
            '{' | '}' if hole == Some("{") && rest[1..].starts_with(c) => text.extend(chars.next().map(|(_, c)| c)),
            '\n' if matches!(closer, "'" | "\"") => return (text, at),
            _ if rest.starts_with(closer) || hole.is_some_and(|hole| rest.starts_with(hole)) => return (text, at),
            _ => text.push(c),
        }
    }
    (text, body.len())
}

fn name_length(text: &str) -> usize {
    let is_letter = |c: char| c.is_alphanumeric() || c == '_' || c == '$';
    let mut rest = text.trim_start_matches(is_letter);
    while let Some(member) =
        rest.strip_prefix('.').or(rest.strip_prefix("?.")).filter(|next| next.starts_with(is_letter))
    {
        rest = member.trim_start_matches(is_letter);
    }
    text.len() - rest.len()
}

fn regex_length(text: &str) -> usize {
    let mut is_in_class = false;
    let mut chars = text.char_indices().skip(1);
    while let Some((at, c)) = chars.next() {
        match c {
            '\\' => drop(chars.next()),
            '[' | ']' => is_in_class = c == '[',
            '/' if !is_in_class => return at + 1,
            '\n' => return at,
            _ => {}
        }
    }
    text.len()
}
