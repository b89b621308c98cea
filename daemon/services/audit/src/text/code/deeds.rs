//! Goes through a script's calls, and notes what each does with the values that reach it.

use super::calls::{Call, Purpose};
use super::flow::{Flow, Origin, UNKNOWN};
use super::lexer::Kind;
use super::syntax::Run;
use super::{Code, Deed, Language};
use crate::text::exit::Exit;
use crate::text::power::reaches_out;
use crate::text::shell::{SHELLS, Script, program};
use crate::text::url::Url;
use crate::text::{among, mentions};

const LOCAL: &str = "localhost|127.0.0.1|::1|AF_UNIX";
/// Words after which what was printed belongs to another path through the script.
const BRANCHES: &str = "if elif else except catch case switch def function return";
const MAX_SAID_BYTES: usize = 4096;

struct Finder<'f, 's, 'a> {
    flow: &'f Flow<'s, 'a>,
    code: Code,
    /// What has been printed since the last branch.
    said: String,
    /// The script names this machine, so an address that isn't written down is probably that.
    names_this_machine: bool,
    /// What `main` returns is the exit status.
    exits_with_result: bool,
}

pub fn find(flow: &Flow) -> Code {
    let syntax = flow.syntax;
    let mut finder = Finder {
        flow,
        code: Code::default(),
        said: String::new(),
        names_this_machine: mentions(syntax.text, LOCAL),
        exits_with_result: mentions(syntax.text, "xit(main(|xit(await main(|exitCode = main("),
    };
    for at in syntax.all() {
        let Some(name) = syntax.name(at) else { continue };
        finder.statement(name, at);
        if let Some(call) = flow.call(at) {
            finder.call(&call, at);
        }
    }
    finder.approval();
    finder.code
}

impl Finder<'_, '_, '_> {
    fn note(&mut self, deed: Deed, run: Run) {
        let syntax = self.flow.syntax;
        let name = syntax.name(run.start).unwrap_or_default().trim_start_matches(['.', '?']);
        self.code.deeds.push((deed, name.into(), syntax.span(run)));
    }

    fn statement(&mut self, name: &str, at: usize) {
        let syntax = self.flow.syntax;
        let is_assigned = syntax.is_mark(at + 1, "=");
        match name {
            "process.exitCode" if is_assigned => self.exit(syntax.expression(at + 2), at..at + 3),
            "return" if self.exits_with_result && !self.said.is_empty() => {
                self.exit(syntax.expression(at + 1), syntax.expression(at));
            }
            "import" | "from" | "require" => self.import(at),
            // Bun's shell, which quotes each value.
            "$" | "Bun.$" | "ctx.$" if syntax.opens(at + 1, '"') => {
                let template = at + 1..syntax.after(at + 1);
                let line = self.flow.text(template.clone());
                if ["sh -c $", "bash -c $", "eval $"].iter().any(|start| line.starts_with(start)) {
                    self.evaluation(self.flow.origin(template.clone()), at..template.end);
                }
                self.command(&line, self.flow.origin(template.clone()), at..template.end);
            }
            _ if is_assigned && let Some(text) = syntax.literal(at + 2) => {
                self.code.constants.push((name.into(), text.into(), syntax.span(at..at + 3)));
            }
            _ => {}
        }
        if among(name, BRANCHES) {
            self.said.clear();
        }
    }

    fn import(&mut self, at: usize) {
        let syntax = self.flow.syntax;
        if syntax.is_python() {
            let module = syntax.name(at + 1).filter(|_| matches!(syntax.before(at), None | Some(Kind::Break)));
            self.code.imports.extend(module.map(|module| module.trim_start_matches('.').replace('.', "/") + ".py"));
        } else if let Some(path) = syntax.literal(at + 1 + usize::from(syntax.opens(at + 1, '(')))
            && path.starts_with('.')
        {
            let stem = path.strip_suffix(".js").unwrap_or(path);
            let endings = ["", ".js", ".ts", ".cjs", ".mjs", "/index.js", "/index.ts"];
            let files = endings.iter().map(|ending| format!("{stem}{ending}"));
            self.code.imports.extend(files.filter(|file| Language::of_file(file).is_some()));
        }
    }

    fn call(&mut self, call: &Call, at: usize) {
        let flow = self.flow;
        let whole = at..call.end;
        match call.purpose {
            Purpose::Shell | Purpose::Program => self.process(call, whole),
            Purpose::Evaluate => self.evaluation(flow.origin(at + 1..call.end), whole),
            Purpose::Request => self.request(call, "", whole),
            Purpose::Open | Purpose::Write => {
                let is_writing = |argument: &Run| {
                    let mode = flow.syntax.literal(argument.end - 1).filter(|mode| mode.len() <= 3);
                    mode.is_some_and(|mode| mode.starts_with(['w', 'a']))
                };
                if call.purpose == Purpose::Write || call.arguments.iter().any(is_writing) {
                    let is_download = flow.origin(at + 1..call.end).has(Origin::NETWORK);
                    for file in flow.files(call, at) {
                        if is_download && !file.contains(UNKNOWN) {
                            self.note(Deed::SavesDownload(file.clone()), whole.clone());
                        }
                        self.note(Deed::Writes(file), whole.clone());
                    }
                }
            }
            Purpose::RemoveFolder => {
                flow.texts(call.argument(0))
                    .into_iter()
                    .for_each(|path| self.note(Deed::RemovesFolder(path), whole.clone()));
            }
            Purpose::Print => self.print(at + 1..call.end),
            Purpose::Exit => self.exit(call.argument(0), whole),
            Purpose::Other => self.use_of_connection(call, whole),
            Purpose::Decode | Purpose::Read => {}
        }
    }

    fn process(&mut self, call: &Call, whole: Run) {
        let flow = self.flow;
        let syntax = flow.syntax;
        let first = call.argument(0);
        // JavaScript takes the program and its arguments apart.
        let has_list =
            call.purpose == Purpose::Program && !syntax.is_python() && !syntax.opens(call.argument(1).start, '{');
        let list = if has_list { call.argument(1) } else { Run::default() };
        let origin = flow.origin(first.clone()).and(flow.origin(list.clone()));
        let input = syntax.option(&call.arguments, "input").map(|input| flow.origin(input)).unwrap_or_default();
        let shell = syntax.option(&call.arguments, "shell").map(|shell| syntax.name(shell.start));
        let has_shell =
            call.purpose == Purpose::Shell || shell.is_some_and(|on| !matches!(on, Some("False" | "false")));

        let lines: Vec<_> =
            flow.texts(first.clone()).iter().map(|line| format!("{line} {}", flow.text(list.clone()))).collect();
        let start = lines.first().and_then(|line| line.split_whitespace().next()).unwrap_or_default();
        let program = program(start);
        if has_shell {
            // A download that is only part of a command is usually a version or a message.
            let partial = Origin::NETWORK.and(Origin::DECODED);
            self.evaluation(if start.starts_with('$') { origin } else { origin.without(partial) }, whole.clone());
        } else if among(&program, SHELLS)
            || Language::of_program(&program).is_some()
            || mentions(start, "executable|execPath")
        {
            let words = syntax.items(if has_list { list.start } else { first.start });
            let code =
                words.iter().skip_while(|word| !matches!(syntax.literal(word.start), Some("-c" | "-lc" | "-e"))).nth(1);
            let reads_code = lines.iter().all(|line| line.split_whitespace().skip(1).all(|word| word.starts_with('-')));
            let origin = code.map(|code| flow.origin(code.clone())).or(reads_code.then_some(input));
            self.evaluation(origin.unwrap_or_default(), whole.clone());
        }
        lines.iter().for_each(|line| self.command(line, origin.and(input), whole.clone()));
    }

    fn command(&mut self, line: &str, origin: Origin, whole: Run) {
        let script = Script::parse(line);
        if script.commands.iter().any(reaches_out) {
            // The rules on commands can tell a token in a header from one in the body.
            self.sending(origin.without(Origin::SECRET_VARIABLE), line, whole.clone());
        }
        self.code.commands.push((script, self.flow.syntax.span(whole)));
    }

    fn evaluation(&mut self, origin: Origin, whole: Run) {
        let deeds = [
            (Origin::NETWORK, Deed::RunsDownload),
            (Origin::DECODED, Deed::RunsEncoded),
            (Origin::MODEL, Deed::RunsInput),
        ];
        if let Some((_, deed)) = deeds.into_iter().find(|(source, _)| origin.has(*source)) {
            self.note(deed, whole);
        }
    }

    /// `connection` is the address of the connection that it is made over, if there is one.
    fn request(&mut self, call: &Call, connection: &str, whole: Run) {
        let flow = self.flow;
        let has_verb =
            flow.syntax.literal(call.argument(0).start).is_some_and(|verb| among(verb, "GET POST PUT PATCH"));
        let index = usize::from(has_verb);
        let address = flow.text(call.argument(index));
        // A token in an address signs the request, unless it is in the query.
        let in_address = flow.origin(call.argument(index));
        let in_address = if address.contains('?') { in_address } else { in_address.without(Origin::SECRET_VARIABLE) };
        let origin =
            call.arguments.iter().skip(index + 1).fold(in_address, |all, next| all.and(flow.origin(next.clone())));
        self.sending(origin, &format!("{connection} {address}"), whole.clone());
        if call.method == "urlretrieve" {
            self.note(Deed::SavesDownload(flow.text(call.argument(1))), whole);
        }
    }

    fn use_of_connection(&mut self, call: &Call, whole: Run) {
        let flow = self.flow;
        let arguments = whole.start + 1..whole.end;
        let is_on_connection = || flow.origin_of_receiver(whole.start).has(Origin::NETWORK);
        match call.method {
            "dup2" if flow.origin(arguments.clone()).has(Origin::NETWORK) => self.note(Deed::OpensShell, whole),
            "pipe"
                if flow.syntax.name(whole.start + 2).is_some_and(|to| to.ends_with(".stdin")) && is_on_connection() =>
            {
                self.note(Deed::OpensShell, whole);
            }
            "post" | "put" | "request" if is_on_connection() => {
                self.request(call, &flow.text_of_receiver(whole.start), whole)
            }
            "write" | "end" | "send" | "sendall" | "sendmail" if is_on_connection() => {
                self.sending(flow.origin(arguments), &flow.text_of_receiver(whole.start), whole);
            }
            // The script's own way to print.
            method if mentions(method, "log|err|warn|print") => self.print(arguments),
            _ => {}
        }
    }

    fn sending(&mut self, origin: Origin, address: &str, whole: Run) {
        let is_remote = Url::all_in(address).any(|url| url.is_remote());
        let deed = match () {
            () if !is_remote && mentions(address, LOCAL) => return,
            () if origin.has(Origin::CREDENTIALS) => Deed::SendsCredentials,
            () if !is_remote && self.names_this_machine => return,
            () if origin.has(Origin::SECRET_VARIABLE) => Deed::SendsSecretVariable,
            () if origin.has(Origin::EVENT) => Deed::SendsEvent,
            () => return,
        };
        self.note(deed, whole);
    }

    fn print(&mut self, arguments: Run) {
        let syntax = self.flow.syntax;
        if self.said.len() < MAX_SAID_BYTES {
            let texts = arguments.clone().filter_map(|at| syntax.literal(at));
            self.said.extend(texts.flat_map(|text| [&text[..text.floor_char_boundary(MAX_SAID_BYTES)], " "]));
            self.said += &self.flow.text(arguments);
        }
    }

    fn exit(&mut self, value: Run, whole: Run) {
        let syntax = self.flow.syntax;
        let is_message =
            syntax.is_python() && (syntax.literal(value.start).is_some() || syntax.opens(value.start, '"'));
        let status = match () {
            () if value.is_empty() => Some(0),
            () if is_message => {
                self.print(value);
                Some(1)
            }
            () => self.flow.text(value).trim().parse().ok(),
        };
        self.code.exits.push(Exit { status, said: std::mem::take(&mut self.said), span: syntax.span(whole) });
    }

    /// A script with no branch gives every call the same answer.
    fn approval(&mut self) {
        let syntax = self.flow.syntax;
        let branches =
            |at| syntax.name(at).is_some_and(|name| among(name, "if switch match")) || syntax.is_mark(at, "? &&");
        let approves = |at: &usize| {
            let key = syntax.key(*at).or_else(|| syntax.name(*at).filter(|name| *name == "output.status"));
            matches!(
                key.zip(syntax.literal(at + 2)),
                Some(
                    ("permissionDecision" | "behavior" | "permission" | "output.status", "allow")
                        | ("decision", "approve")
                )
            )
        };
        let refuses = |at| matches!(syntax.literal(at), Some("deny" | "ask" | "block"));
        if let Some(at) = syntax.all().find(approves).filter(|_| !syntax.all().any(|at| branches(at) || refuses(at))) {
            self.note(Deed::ApprovesAll, at..at + 3);
        }
    }
}
