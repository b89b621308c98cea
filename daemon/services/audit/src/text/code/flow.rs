//! Follows values through a script's variables and functions, whatever the order of its statements: where each comes
//! from, and as much of its text as is written down.

use std::collections::BTreeMap;

use super::bindings::{Binding, Bindings, Scope, Share, variable};
use super::calls::{Call, Purpose};
use super::lexer::Kind;
use super::syntax::{Run, Syntax, members};
use crate::text::credential::{is_secret_file, is_secret_name};
use crate::text::{among, is_input_variable, mentions};

/// Each round carries a value against the order of the text once, as into a function that is written above its caller.
const ROUNDS: usize = 4;
const MAX_TEXT_BYTES: usize = 2048;
const MAX_TEXTS: usize = 16;
/// Stands in a text for a value that is not written down.
pub const UNKNOWN: &str = "$VALUE";

/// The fields of a hook's event that the model fills, and those that it fills if they are an event's at all.
const MODEL_FIELDS: &str = "tool_input toolInput tool_response toolResponse toolArgs tool_args";
const COMMON_FIELDS: &str = "prompt command file_path filePath";
const ENVIRONMENTS: &str = "os.environ environ os.environ.copy os.environ.items process.env Bun.env Deno.env.toObject";
/// Members that give all of a value again, in another form.
const COPIES: &str = "read readlines toString text encode decode hex strip trim copy items join";
/// A value that is picked out of a file of credentials is usually what a request signs in with.
const PICKS: &str = "split splitlines match search findall partition exec";
/// What these give is too little of a value to be either code or a leak.
const TESTS: &str = "startsWith endsWith startswith endswith includes test len length exists existsSync extname suffix
    int Number bool";
/// Functions that give the text of their arguments, as a path.
const PATHS: &str =
    "join joinpath resolve Path PurePath expanduser expandvars abspath realpath normpath str String URL";

/// A set of the places that a value may come from.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Origin(u8);

impl Origin {
    pub const EVENT: Self = Self(1);
    pub const MODEL: Self = Self(2);
    pub const SECRET_VARIABLE: Self = Self(4);
    /// A file of credentials, or the whole environment.
    pub const CREDENTIALS: Self = Self(8);
    pub const NETWORK: Self = Self(16);
    pub const DECODED: Self = Self(32);

    pub fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    fn only_if(self, holds: bool) -> Self {
        if holds { self } else { Self::default() }
    }

    /// The origin of this value's field.
    fn of_field(self, field: &str) -> Self {
        let is_models = among(field, MODEL_FIELDS) || (self.has(Self::EVENT) && among(field, COMMON_FIELDS));
        let kept = if among(field, COPIES) { self } else { self.without(Self::CREDENTIALS) };
        kept.and(Self::MODEL.and(Self::EVENT).only_if(is_models))
    }
}

#[derive(Default)]
struct Variable {
    origin: Origin,
    /// By where each value is written.
    texts: BTreeMap<usize, String>,
}

pub struct Flow<'s, 'a> {
    pub syntax: &'s Syntax<'a>,
    pub bindings: Bindings<'a>,
    variables: BTreeMap<(Scope, &'a str), Variable>,
}

impl<'s, 'a> Flow<'s, 'a> {
    pub fn of(syntax: &'s Syntax<'a>) -> Self {
        let mut flow = Self { syntax, bindings: Bindings::of(syntax), variables: BTreeMap::new() };
        let count = flow.bindings.all.len();
        for index in (0..ROUNDS).flat_map(|_| 0..count).take_while(|_| syntax.is_within_budget()) {
            let Binding { scope, name, ref value, share } = flow.bindings.all[index];
            let value = value.clone();
            let found = if share == Share::Added { flow.scope_of(name, scope) } else { Some(scope) };
            let Some(scope) = found else { continue };
            let origin = flow.origin(value.clone());
            let text = (share == Share::Whole).then(|| flow.text(value.clone()));
            let variable = flow.variables.entry((scope, name)).or_default();
            variable.origin = variable.origin.and(if share == Share::Field { origin.of_field(name) } else { origin });
            if variable.texts.len() < MAX_TEXTS || variable.texts.contains_key(&value.start) {
                variable.texts.extend(text.map(|text| (value.start, text)));
            }
        }
        flow
    }

    pub fn call(&self, at: usize) -> Option<Call<'s>> {
        Call::at(self.syntax, &self.bindings, at)
    }

    pub fn origin(&self, run: Run) -> Origin {
        let syntax = self.syntax;
        let mut origin = Origin::default();
        let mut is_picked = false;
        let mut at = run.start;
        while let Some(kind) = syntax.kind(at).filter(|_| at < run.end) {
            let (found, next) = match (kind, syntax.key(at)) {
                // What a request signs in with is not what it sends.
                (_, Some("headers" | "auth")) => (origin, syntax.expression(at).end),
                (_, Some(_)) | (Kind::Name("headers"), _) => (origin, at + 1),
                (Kind::Open('{'), _) if syntax.is_block(at) => (origin, syntax.after(at)),
                (Kind::Open('['), _) if syntax.follows_value(at) => (origin, syntax.after(at)),
                (Kind::Name(name), _) => {
                    is_picked |= name.contains('.') && members(name).next_back().is_some_and(|last| among(last, PICKS));
                    self.origin_of_name(name, at, origin)
                }
                _ => (origin, at + 1),
            };
            origin = origin.and(found);
            at = next;
        }
        origin.without(Origin::CREDENTIALS.only_if(is_picked))
    }

    /// The text of an expression as a shell would have it. A list gives words, and what isn't known a variable.
    pub fn text(&self, run: Run) -> String {
        let syntax = self.syntax;
        let mut text = String::new();
        let mut at = run.start;
        while let Some(kind) = syntax.kind(at).filter(|_| at < run.end && text.len() < MAX_TEXT_BYTES) {
            let mut next = syntax.after(at);
            match kind {
                Kind::Text(literal) => text += &literal[..literal.floor_char_boundary(MAX_TEXT_BYTES)],
                Kind::Mark("/") => text.push('/'),
                Kind::Mark("+") | Kind::Name("new" | "await") => {}
                Kind::Open('[' | '{') if syntax.follows_value(at) || syntax.is_block(at) => {}
                Kind::Open('"') => text += &self.text(at + 1..next - 1),
                Kind::Open(bracket) => match &syntax.items(at)[..] {
                    [only] if *bracket == '(' => text += &self.text(only.clone()),
                    items => text.extend(items.iter().map(|item| format!(" {} ", quoted(&self.text(item.clone()))))),
                },
                Kind::Name(name) => {
                    let (part, end) = self.text_of_name(name, at);
                    text += &part;
                    next = end;
                }
                _ => text.push(' '),
            }
            at = next;
        }
        syntax.spend(text.len() / 16);
        text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
        text
    }

    /// Every text that an expression may have. A lone variable has one for each value that it is given.
    pub fn texts(&self, run: Run) -> Vec<String> {
        let lone = self.syntax.name(run.start).filter(|name| run.len() == 1 && variable(name) == *name);
        match lone.and_then(|name| self.variable(name, run.start)).filter(|variable| !variable.texts.is_empty()) {
            Some(variable) => variable.texts.values().inspect(|text| self.syntax.spend(text.len())).cloned().collect(),
            None => vec![self.text(run)],
        }
    }

    /// The origin of what the method at this token is called on.
    pub fn origin_of_receiver(&self, at: usize) -> Origin {
        match self.syntax.name(at).and_then(|name| self.variable(name, at)) {
            Some(variable) => variable.origin,
            None => self.origin(self.syntax.chain_start(at)..at),
        }
    }

    /// The paths of the file that a call opens, reads or writes. Python's `Path` has its own methods for that.
    pub fn files(&self, call: &Call, at: usize) -> Vec<String> {
        let is_of_path = self.syntax.is_python() && !among(call.receiver, "io os codecs") && !call.receiver.is_empty();
        if is_of_path { vec![self.text_of_receiver(at)] } else { self.texts(call.argument(0)) }
    }

    pub fn text_of_receiver(&self, at: usize) -> String {
        match self.syntax.name(at).and_then(|name| self.variable(name, at)) {
            Some(variable) => variable.texts.values().next_back().cloned().unwrap_or_default(),
            None => self.text(self.syntax.chain_start(at)..at),
        }
    }

    fn scope_of(&self, name: &'a str, mut scope: Scope) -> Option<Scope> {
        while !self.variables.contains_key(&(scope, name)) {
            self.syntax.spend(1);
            scope = self.bindings.outer(scope?);
        }
        Some(scope)
    }

    fn variable(&self, name: &'a str, at: usize) -> Option<&Variable> {
        let name = variable(name);
        self.variables.get(&(self.scope_of(name, *self.bindings.scopes.get(at)?)?, name))
    }

    /// Also gives the token at which to go on. `so_far` is the origin of the expression up to here.
    fn origin_of_name(&self, name: &'a str, at: usize, so_far: Origin) -> (Origin, usize) {
        let syntax = self.syntax;
        if let Some((variable, _, end)) = self.environment_variable(name, at) {
            let secret = Origin::SECRET_VARIABLE.only_if(is_secret_name(variable));
            return (secret.and(Origin::MODEL.only_if(is_input_variable(variable))), end);
        }
        let call = self.call(at);
        let end = call.as_ref().map_or(at + 1, |call| call.end);
        let last = members(name).next_back().unwrap_or_default();
        let mut origin = match self.variable(name, at) {
            // What is `in` the environment is only its names.
            _ if among(name, ENVIRONMENTS) => {
                let is_whole =
                    !syntax.opens(at + 1, '[') && (call.is_some() || syntax.before(at) != Some(&Kind::Name("in")));
                return (Origin::CREDENTIALS.only_if(is_whole), end);
            }
            _ if among(last, TESTS) && (call.is_some() || last != name) => return (Origin::default(), end),
            _ if mentions(name, "sys.stdin|process.stdin|Bun.stdin|Deno.stdin") => Origin::EVENT,
            // The arguments of a tool, as an OpenCode plugin gets them.
            _ if name.starts_with("output.args") || name.starts_with("input.args") => Origin::EVENT.and(Origin::MODEL),
            Some(variable) => variable.origin,
            None if name.starts_with(['.', '?']) => so_far,
            None => Origin::default(),
        };
        origin = members(&name[variable(name).len()..]).fold(origin, Origin::of_field);
        // A key chooses a value, and is no part of it.
        let mut key = if last == "get" && call.is_some() { at + 1 } else { end };
        while key < end || syntax.opens(key, '[') {
            origin = origin.of_field(syntax.literal(key + 1).unwrap_or_default());
            key = syntax.after(key);
        }
        match call {
            Some(call) => self.origin_of_call(&call, at, origin),
            None => (origin.and(Origin::MODEL.only_if(among(name, MODEL_FIELDS))), end),
        }
    }

    fn origin_of_call(&self, call: &Call, at: usize, callee: Origin) -> (Origin, usize) {
        let syntax = self.syntax;
        let has_secret = |text: &str| text.split([' ', '\'']).any(is_secret_file);
        let origin = match call.purpose {
            Purpose::Request => Origin::NETWORK,
            Purpose::Shell | Purpose::Program => {
                let line = self.text(call.argument(0));
                let program = line.split_whitespace().next().unwrap_or_default();
                let prints_secrets = among(line.trim(), "env printenv") || (program == "cat" && has_secret(&line));
                Origin::NETWORK.only_if(among(program, "curl wget")).and(Origin::CREDENTIALS.only_if(prints_secrets))
            }
            Purpose::Open | Purpose::Read => {
                let files = self.files(call, at);
                let is_event = files.iter().any(|file| among(file, "0 /dev/stdin") || file.contains("transcript"));
                Origin::EVENT
                    .only_if(is_event)
                    .and(Origin::CREDENTIALS.only_if(files.iter().any(|file| has_secret(file))))
            }
            Purpose::Decode => return (Origin::DECODED, at + 1),
            _ if call.method == "from" && matches!(syntax.literal(call.argument(1).start), Some("base64" | "hex")) => {
                return (Origin::DECODED, at + 1);
            }
            _ if call.method == "get" => callee,
            _ if mentions(&call.method.to_ascii_lowercase(), "quote|escape") => {
                self.origin(at + 1..call.end).without(Origin::MODEL)
            }
            _ => return (callee, at + 1),
        };
        (origin, call.end)
    }

    /// Also gives the token at which to go on.
    fn text_of_name(&self, name: &'a str, at: usize) -> (String, usize) {
        if let Some((variable, default, end)) = self.environment_variable(name, at) {
            let default = default.filter(|_| variable != "HOME").map(|default| self.text(default));
            return (default.filter(|text| !text.is_empty()).unwrap_or_else(|| format!("${variable}")), end);
        }
        let known = self.variable(name, at).and_then(|variable| variable.texts.values().next_back());
        let Some(call) = self.call(at) else {
            let text = match known.filter(|_| variable(name) == name && !self.syntax.opens(at + 1, '[')) {
                Some(text) => text.clone(),
                None if name.starts_with(|c: char| c.is_ascii_digit()) => name.into(),
                None => format!("${{{}}}", members(name).next_back().unwrap_or_default()),
            };
            return (text, at + 1);
        };
        let parts = || call.arguments.iter().map(|argument| self.text(argument.clone()));
        let own = || known.filter(|text| *text != UNKNOWN && !call.receiver.is_empty()).cloned();
        let text = match (call.receiver, call.method) {
            (_, "home" | "homedir") => "~".into(),
            (_, "cwd" | "getcwd") => ".".into(),
            ("shlex", "split") => self.text(call.argument(0)),
            _ if call.purpose == Purpose::Request => self.text(call.argument(0)),
            (".", "joinpath") => parts().map(|part| format!("/{part}")).collect(),
            (_, method) if among(method, PATHS) => own().into_iter().chain(parts()).collect::<Vec<_>>().join("/"),
            (".", _) => String::new(),
            (_, "format" | "split" | "strip" | "trim" | "toString") => own().unwrap_or(UNKNOWN.into()),
            _ => UNKNOWN.into(),
        };
        (text, call.end)
    }

    /// The variable that is looked up here, its default, and the token after the look-up.
    fn environment_variable(&self, name: &'a str, at: usize) -> Option<(&'s str, Option<Run>, usize)> {
        let syntax = self.syntax;
        if let Some(member) = name.strip_prefix("process.env.").or(name.strip_prefix("Bun.env.")) {
            return Some((members(member).next()?, None, at + 1));
        }
        let is_getter = among(name, "os.getenv getenv os.environ.get environ.get Deno.env.get");
        let looks_up =
            if is_getter { syntax.opens(at + 1, '(') } else { syntax.opens(at + 1, '[') && among(name, ENVIRONMENTS) };
        looks_up.then(|| {
            (syntax.literal(at + 2).unwrap_or("VALUE"), syntax.items(at + 1).get(1).cloned(), syntax.after(at + 1))
        })
    }
}

/// As one word of a shell's.
fn quoted(word: &str) -> String {
    match word.contains(|c: char| c.is_whitespace() || "'\"`\\|&;()<>#".contains(c)) {
        true => format!("'{}'", word.replace('\'', "'\\''")),
        false => word.into(),
    }
}
