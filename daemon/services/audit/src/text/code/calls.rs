//! Tells what a call does from the usual names of the two languages' libraries.

use super::bindings::Bindings;
use super::lexer::Kind;
use super::syntax::{Run, Syntax, members};
use crate::text::among;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Gives a line to a shell.
    Shell,
    /// Starts a program with a list of arguments.
    Program,
    Evaluate,
    Request,
    Decode,
    Open,
    Read,
    Write,
    RemoveFolder,
    Print,
    Exit,
    Other,
}

pub struct Call<'s> {
    /// The word before the method, or the module that was loaded there. It is empty for a plain function.
    pub receiver: &'s str,
    pub method: &'s str,
    pub purpose: Purpose,
    pub arguments: Vec<Run>,
    /// The index of the token after it.
    pub end: usize,
}

impl<'s> Call<'s> {
    /// The call whose name is this token.
    pub fn at(syntax: &'s Syntax, bindings: &Bindings, at: usize) -> Option<Self> {
        let name = syntax.name(at).filter(|_| syntax.opens(at + 1, '(') && !bindings.is_definition(at))?;
        let mut words = members(name);
        let method = words.next_back()?;
        let receiver = match words.next_back() {
            Some(receiver) => receiver,
            None if name == method => "",
            None => loaded_module(syntax, at).unwrap_or("."),
        };
        let is_own = receiver.is_empty() && bindings.defines(method);
        let purpose = match receiver {
            _ if is_own => Purpose::Other,
            "" => purpose(syntax, "", bindings.original(method)),
            _ => purpose(syntax, bindings.original(receiver), method),
        };
        Some(Self { receiver, method, purpose, arguments: syntax.items(at + 1), end: syntax.after(at + 1) })
    }

    /// An argument that is left out is an empty run.
    pub fn argument(&self, index: usize) -> Run {
        self.arguments.get(index).cloned().unwrap_or_default()
    }
}

/// The module of `require("module").method`, given the method's token.
fn loaded_module<'s>(syntax: &'s Syntax, at: usize) -> Option<&'s str> {
    let loader = at.checked_sub(4)?;
    let is_loaded = matches!(syntax.kind(loader)?, Kind::Name("require" | "__import__"));
    syntax.literal(loader + 2).filter(|_| is_loaded).map(|module| module.trim_start_matches("node:"))
}

fn purpose(syntax: &Syntax, receiver: &str, method: &str) -> Purpose {
    // Each row is the receivers, where `-` is none and `*` any, and their methods.
    const PYTHON: &[(Purpose, &str, &str)] = &[
        (Purpose::Shell, "- os subprocess asyncio", "system popen getoutput getstatusoutput create_subprocess_shell"),
        (Purpose::Program, "- subprocess", "run call check_call check_output Popen"),
        (Purpose::Evaluate, "- builtins", "eval exec"),
        (Purpose::Request, "requests httpx", "get post put patch request stream Session Client AsyncClient"),
        (
            Purpose::Request,
            "*",
            "urlopen urlretrieve Request HTTPConnection HTTPSConnection ClientSession SMTP SMTP_SSL",
        ),
        (Purpose::Request, "socket", "socket create_connection"),
        (Purpose::Decode, "*", "b64decode urlsafe_b64decode b32decode b85decode fromhex unhexlify decompress"),
        (Purpose::Open, "*", "open"),
        (Purpose::Read, "*", "read_text read_bytes"),
        (Purpose::Write, "*", "write_text write_bytes"),
        (Purpose::RemoveFolder, "*", "rmtree"),
        (Purpose::Exit, "- sys os", "exit _exit SystemExit"),
        (Purpose::Print, "- stderr stdout", "print write"),
    ];
    const JAVASCRIPT: &[(Purpose, &str, &str)] = &[
        (Purpose::Shell, "- cp child_process shelljs", "exec"),
        (Purpose::Shell, "*", "execSync execAsync execPromise execaCommand execaCommandSync"),
        (Purpose::Program, "*", "spawn spawnSync execFile execFileSync execFileAsync execa execaSync"),
        (Purpose::Evaluate, "- vm globalThis", "eval Function runInContext runInNewContext runInThisContext"),
        (Purpose::Request, "- globalThis", "fetch axios got WebSocket"),
        (Purpose::Request, "http https axios got", "get post put patch request"),
        (Purpose::Request, "client lib transport protocol", "request"),
        (Purpose::Request, "net tls", "connect createConnection Socket"),
        (Purpose::Decode, "*", "atob gunzipSync inflateSync"),
        (Purpose::Read, "*", "readFile readFileSync createReadStream readTextFile file"),
        (Purpose::Write, "*", "writeFile writeFileSync appendFile appendFileSync createWriteStream writeTextFile"),
        (Purpose::Write, "Bun", "write"),
        (Purpose::RemoveFolder, "*", "rm rmSync rmdirSync removeSync rimraf"),
        (Purpose::Exit, "- process Deno", "exit"),
        (Purpose::Print, "console stderr stdout", "log error warn write"),
    ];
    let receiver = if receiver.is_empty() { "-" } else { receiver };
    let table = if syntax.is_python() { PYTHON } else { JAVASCRIPT };
    syntax.spend(table.len());
    let row = table.iter().find(|(_, receivers, methods)| {
        methods.contains(method) && among(method, methods) && (*receivers == "*" || among(receiver, receivers))
    });
    row.map_or(Purpose::Other, |(purpose, ..)| *purpose)
}
