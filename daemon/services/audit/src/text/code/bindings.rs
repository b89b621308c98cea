//! Finds a script's functions, and every place at which a name gets a value.

use std::collections::BTreeMap;

use super::lexer::Kind;
use super::syntax::{Run, Syntax, members};
use crate::text::among;

/// The index of the first token of a function, or `None` for the script's top level.
pub type Scope = Option<usize>;

pub struct Binding<'a> {
    pub scope: Scope,
    pub name: &'a str,
    pub value: Run,
    pub share: Share,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Share {
    /// The name stands for the value.
    Whole,
    /// It stands for something that comes of the value, as a callback's parameter does.
    Derived,
    /// It stands for the value's field of the same name.
    Field,
    /// The value is put into what the name already stands for.
    Added,
}

#[derive(Default)]
pub struct Bindings<'a> {
    pub all: Vec<Binding<'a>>,
    /// The innermost named function around each token. A callback shares the scope that it is written in.
    pub scopes: Vec<Scope>,
    functions: BTreeMap<usize, Function<'a>>,
    by_name: BTreeMap<&'a str, usize>,
    /// What a module or a function was called before an import gave it another name.
    aliases: BTreeMap<&'a str, String>,
}

struct Function<'a> {
    name: &'a str,
    parameters: Vec<&'a str>,
    outer: Scope,
}

impl<'a> Bindings<'a> {
    pub fn of(syntax: &Syntax<'a>) -> Self {
        let mut bindings = Self::default();
        let mut around = Vec::<Run>::new();
        for at in syntax.all() {
            while around.pop_if(|function| function.end <= at).is_some() {}
            let outer = around.last().map(|function| function.start);
            bindings.scopes.push(outer);
            if let Some((name, parameters, end)) = function_at(syntax, at) {
                bindings.functions.insert(at, Function { name, parameters: names_in(syntax, parameters), outer });
                bindings.by_name.insert(name, at);
                around.push(at..end);
            }
        }
        syntax.all().for_each(|at| bindings.read(syntax, at));
        bindings.aliases = syntax.all().filter_map(|at| alias_at(syntax, at)).collect();
        bindings
    }

    pub fn outer(&self, scope: usize) -> Scope {
        self.functions.get(&scope)?.outer
    }

    /// Whether the script has a function of this name.
    pub fn defines(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    pub fn original<'n>(&'n self, name: &'n str) -> &'n str {
        self.aliases.get(name).map_or(name, String::as_str)
    }

    pub fn is_definition(&self, at: usize) -> bool {
        self.functions.contains_key(&at)
    }

    fn bind(&mut self, scope: Scope, name: &'a str, value: Run, share: Share) {
        let scope = scope.filter(|_| !name.contains('.'));
        self.all.push(Binding { scope, name, value, share });
    }

    fn read(&mut self, syntax: &Syntax<'a>, at: usize) {
        let scope = self.scopes[at];
        match syntax.kind(at) {
            Some(Kind::Mark("=" | "+=")) if at > 0 && syntax.key(at - 1).is_none() => self.assignment(syntax, at),
            Some(Kind::Mark("=>")) if at > 0 => self.callback(syntax, syntax.partner(at - 1)),
            Some(Kind::Name("function")) if syntax.opens(at + 1, '(') => self.callback(syntax, at + 1),
            Some(Kind::Name("as")) if syntax.is_python() && at > 0 => {
                if let Some(name) = syntax.name(at + 1) {
                    self.bind(scope, name, syntax.chain_start(at - 1)..at, Share::Whole);
                }
            }
            Some(Kind::Name("for")) => self.each(syntax, at),
            Some(Kind::Name("return")) => {
                if let Some(&Function { name, outer, .. }) = scope.and_then(|scope| self.functions.get(&scope)) {
                    self.bind(outer, name, syntax.expression(at + 1), Share::Derived);
                }
            }
            Some(Kind::Name(name)) if syntax.opens(at + 1, '(') && !self.is_definition(at) => {
                self.call(syntax, at, name)
            }
            _ => {}
        }
    }

    fn assignment(&mut self, syntax: &Syntax<'a>, at: usize) {
        let scope = self.scopes[at];
        let value = syntax.expression(at + 1);
        // A type may stand between the name and the sign.
        let annotated =
            (at.saturating_sub(8)..at).rev().take_while(|at| syntax.kind(*at) != Some(&Kind::Break)).find(|colon| {
                *colon > 0 && syntax.is_mark(*colon, ":") && syntax.parent(*colon) == syntax.parent(at) && {
                    let before = syntax.before(colon - 1);
                    matches!(before, None | Some(Kind::Break | Kind::Name("const" | "let" | "var")))
                        && syntax.name(colon - 1).is_some_and(|name| !among(name, "else try finally"))
                }
            });
        let last = annotated.unwrap_or(at) - 1;
        let start = syntax.chain_start(last);
        match syntax.name(start) {
            Some(name) => {
                let is_plain = start == last && variable(name) == name && syntax.is_mark(at, "=");
                self.bind(scope, variable(name), value, if is_plain { Share::Whole } else { Share::Added });
            }
            None => {
                let share = if syntax.opens(start, '{') { Share::Field } else { Share::Derived };
                names_in(syntax, start).into_iter().for_each(|name| self.bind(scope, name, value.clone(), share));
            }
        }
    }

    /// A function that is handed to a call gets what that call, and the chain before it, gives.
    fn callback(&mut self, syntax: &Syntax<'a>, parameters: usize) {
        let Some(call) = syntax.parent(parameters).filter(|call| syntax.opens(*call, '(')) else { return };
        for name in names_in(syntax, parameters) {
            self.bind(self.scopes[parameters], name, syntax.chain_start(call)..parameters, Share::Derived);
        }
    }

    fn each(&mut self, syntax: &Syntax<'a>, at: usize) {
        let Some(word) = (at + 2..at + 8).find(|at| matches!(syntax.name(*at), Some("in" | "of"))) else { return };
        let Some(name) = syntax.name(word - 1) else { return };
        if syntax.opens(word + 1, '[') || syntax.opens(word + 1, '(') {
            syntax.items(word + 1).into_iter().for_each(|item| self.bind(self.scopes[at], name, item, Share::Whole));
        } else {
            self.bind(self.scopes[at], name, syntax.expression(word + 1), Share::Whole);
        }
    }

    fn call(&mut self, syntax: &Syntax<'a>, at: usize, name: &'a str) {
        let scope = self.scopes[at];
        let method = members(name).next_back().unwrap_or_default();
        let arguments = at + 1..syntax.after(at + 1);
        let is_own = name == method || variable(name) == name;
        if name == "resolve" {
            self.bind(scope, "Promise", arguments, Share::Derived);
        } else if let Some(&function) = self.by_name.get(method).filter(|_| is_own) {
            let parameters = self.functions[&function].parameters.clone();
            syntax.spend(parameters.len());
            for (index, argument) in syntax.items(at + 1).into_iter().enumerate() {
                let (name, value) = match syntax.key(argument.start) {
                    Some(_) => (syntax.name(argument.start), argument.start + 2..argument.end),
                    None => (parameters.get(index).copied(), argument),
                };
                name.into_iter().for_each(|name| self.bind(Some(function), name, value.clone(), Share::Whole));
            }
        } else if among(method, "push append extend update add") {
            self.bind(scope, variable(name), arguments, Share::Added);
        }
    }
}

/// The variable that a dotted name starts with. A field of `self` is a variable of its own.
pub fn variable(name: &str) -> &str {
    let own = if name.starts_with("self.") || name.starts_with("this.") { "self.".len() } else { 0 };
    &name[..name[own..].find(['.', '?']).map_or(name.len(), |at| own + at)]
}

/// The two names in `old as new`, `new from "old"` or `new = require("old")`, if the new one is at this token.
fn alias_at<'a>(syntax: &Syntax<'a>, at: usize) -> Option<(&'a str, String)> {
    let name = syntax.name(at)?;
    let old = if syntax.name(at + 1) == Some("from") {
        syntax.literal(at + 2)?
    } else if syntax.before(at) == Some(&Kind::Name("as")) {
        members(syntax.name(at.checked_sub(2)?)?).next_back()?
    } else if syntax.is_mark(at + 1, "=") && syntax.name(at + 2) == Some("require") {
        syntax.name(at + 6).and_then(|member| members(member).next_back()).or(syntax.literal(at + 4))?
    } else {
        return None;
    };
    Some((name, old.trim_start_matches("node:").trim_start_matches("node-").into()))
}

/// A named function whose name is at this token: the name, where its parameters are, and where it ends.
fn function_at<'a>(syntax: &Syntax<'a>, at: usize) -> Option<(&'a str, usize, usize)> {
    let name = syntax.name(at)?;
    if syntax.is_python() {
        return (syntax.before(at) == Some(&Kind::Name("def"))).then(|| (name, at + 1, end_of_indented(syntax, at)));
    }
    let is_assigned = syntax.is_mark(at + 1, "=");
    let skipped =
        if is_assigned { (at + 2..).find(|at| !matches!(syntax.name(*at), Some("async" | "function"))) } else { None };
    let parameters = skipped.unwrap_or(at + 1);
    let mut body = syntax.after(parameters);
    // The type of its result.
    if syntax.is_mark(body, ":") && (is_assigned || syntax.before(at) == Some(&Kind::Name("function"))) {
        body = (body..body + 12).find(|at| syntax.opens(*at, '{') || syntax.is_mark(*at, "=>"))?;
    }
    if is_assigned && syntax.is_mark(body, "=>") {
        return Some((name, parameters, syntax.expression(body).end));
    }
    let is_function = syntax.opens(parameters, '(') && syntax.opens(body, '{');
    (is_function && !among(name, "if for while switch catch with function await"))
        .then(|| (name, parameters, syntax.after(body)))
}

/// The first statement after this token's that is indented no further.
fn end_of_indented(syntax: &Syntax, at: usize) -> usize {
    let indent = |at: usize| {
        let before = &syntax.text[..syntax.span(at..at + 1).start];
        let line = &before[before.rfind('\n').map_or(0, |at| at + 1)..];
        syntax.spend(line.len() / 16);
        line.len() - line.trim_start().len()
    };
    let own = indent(at);
    let mut end = at + 1;
    while syntax.kind(end).is_some() && !(syntax.before(end) == Some(&Kind::Break) && indent(end) <= own) {
        end += 1;
    }
    end
}

/// A lone name, or the first name of each item in a bracket.
fn names_in<'a>(syntax: &Syntax<'a>, at: usize) -> Vec<&'a str> {
    let first = |item: Run| item.into_iter().find_map(|at| syntax.name(at)).filter(|name| *name != "self");
    syntax.name(at).into_iter().chain(syntax.items(at).into_iter().filter_map(first)).collect()
}
