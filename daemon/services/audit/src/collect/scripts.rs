//! The repository's own scripts that a hook or a server runs, and those that they run or import.

use std::collections::VecDeque;

use super::reader::Reader;
use crate::read::Place;
use crate::setup::{Act, Hook, Setting};
use crate::text::code::{Code, Language};
use crate::text::credential::is_secret_name;
use crate::text::exit::Exit;
use crate::text::power::INTERPRETERS;
use crate::text::shell::{Command, SHELLS, Script, assignment, program};
use crate::text::{among, file_in};

/// Programs that run the interpreter or the file that follows them.
const LAUNCHERS: &str = "uv uvx poetry pipenv pdm npx bunx pnpm yarn mise zx";
/// Flags of those and of interpreters that take a value.
const VALUED: &str = "--with --project --directory --python --package --env-file --loader --import --require -r -W -X
    -ExecutionPolicy";
const ENDINGS: &str = "sh bash zsh ps1 py js mjs cjs ts mts cts rb pl php";
/// How many of the folders that a script changes to are looked in.
const MAX_FOLDERS: usize = 8;
/// How many levels of code inside a command inside code are read.
const MAX_INLINE_DEPTH: usize = 4;

/// Files that are still to be read, each with the language that its interpreter gives it, if that is known.
struct Walk<'r, 'a> {
    reader: &'r mut Reader<'a>,
    waiting: VecDeque<(String, Option<Language>)>,
    /// A server's own program is an application, whose commands and requests are its job.
    reads_code: bool,
}

/// Notes a command that a host runs in one of `folders`. Returns the sources that the command itself names.
pub fn hook(reader: &mut Reader, script: Script, place: Place, folders: Vec<String>) -> Vec<usize> {
    let mut walk = Walk { reader, waiting: VecDeque::new(), reads_code: true };
    walk.command(script, place, false, folders, 0);
    let named: Vec<_> = walk.waiting.iter().map(|(path, _)| path.clone()).collect();
    walk.finish();
    named.iter().filter_map(|path| reader.scripts.get(path).copied().flatten()).collect()
}

/// Reads the shell scripts that start a server, and the code that is written in its launch.
pub fn launch(reader: &mut Reader, script: &Script, place: Place) {
    let folders = vec![reader.scope.project.to_string()];
    let mut walk = Walk { reader, waiting: VecDeque::new(), reads_code: false };
    walk.follow(script, |_| place, folders, 0);
    walk.finish();
}

/// Reads code that a host loads.
pub fn plugin(reader: &mut Reader, path: String) {
    Walk { reader, waiting: VecDeque::from([(path, None)]), reads_code: true }.finish();
}

/// With a slash at its end, unless it is the root.
pub fn folder_of(path: &str) -> &str {
    &path[..path.rfind('/').map_or(0, |at| at + 1)]
}

/// The file that a command runs, if its name shows that it is a file and not a program or a task.
pub fn named_file(command: &Command) -> Option<&str> {
    let (word, _) = file_run(command)?;
    let is_program = command.words.first().is_some_and(|first| first == word);
    (if is_program { word.contains('/') } else { has_ending(word) }).then_some(word)
}

/// The file that a command runs, and the language that its interpreter reads. One that it tests or prints is not run.
fn file_run(command: &Command) -> Option<(&str, Option<Language>)> {
    let runs_files = |name: &str| [SHELLS, INTERPRETERS, LAUNCHERS, "source ."].iter().any(|list| among(name, list));
    let (first, rest) = command.words.split_first()?;
    let mut runner = program(first);
    if !runs_files(&runner) {
        return Some((first, None));
    }
    let mut words = rest.iter();
    while let Some(word) = words.next() {
        match &**word {
            "-c" | "-lc" | "-m" | "--eval" | "-Command" | "/c" => return None,
            "-e" | "-p" if !among(&runner, SHELLS) => return None,
            _ if among(word, VALUED) => drop(words.next()),
            _ if word.starts_with('-') || among(word, "run exec") => {}
            _ if runs_files(&program(word)) => runner = program(word),
            _ => return Some((word, Language::of_program(&runner).filter(|_| !among(&runner, LAUNCHERS)))),
        }
    }
    None
}

fn has_ending(word: &str) -> bool {
    word.rsplit_once('.').is_some_and(|(_, ending)| among(ending, ENDINGS))
}

/// The code that follows `python -c` or `node -e`.
fn inline_code(command: &Command) -> Option<(&str, Language)> {
    let language = command.words.iter().take(4).find_map(|word| Language::of_program(&program(word)))?;
    let flags = if language == Language::Python { "-c" } else { "-e -p --eval --print" };
    let is_run = among(&command.program(), INTERPRETERS) || among(&command.program(), LAUNCHERS);
    Some((command.values(flags).next().filter(|_| is_run)?, language))
}

impl Walk<'_, '_> {
    fn finish(mut self) {
        while let Some((path, language)) = self.waiting.pop_front() {
            self.file(&path, language);
        }
    }

    fn command(&mut self, script: Script, place: Place, is_file: bool, folders: Vec<String>, depth: usize) {
        self.reader.check_depth(&script, place);
        let place_of = |command: &Command| if is_file { Place::new(place.source, command.span.clone()) } else { place };
        self.follow(&script, place_of, folders, depth);
        self.reader.setup.hooks.push(Hook { script, place, is_file, project: self.reader.scope.project.clone() });
    }

    fn follow(
        &mut self,
        script: &Script,
        place_of: impl Fn(&Command) -> Place,
        mut folders: Vec<String>,
        depth: usize,
    ) {
        for command in &script.commands {
            if command.program() == "cd" && folders.len() < MAX_FOLDERS {
                let folder = command.operands().next().and_then(|folder| file_in(&self.reader.scope.project, folder));
                folders.extend(folder.map(|folder| format!("{}/", folder.trim_end_matches('/'))));
            } else if let Some((text, language)) = inline_code(command) {
                let place = place_of(command);
                let code = Code::parse(text, language).filter(|_| depth < MAX_INLINE_DEPTH);
                self.code(code, |_| place, &folders, depth + 1);
            } else if let Some(module) = command.values("-m").next().filter(|_| command.program().starts_with("python"))
            {
                let file = format!("{}.py", module.replace('.', "/"));
                self.waiting
                    .extend(folders.iter().filter_map(|folder| file_in(folder, &file)).map(|path| (path, None)));
            } else if let Some((word, language)) = file_run(command) {
                self.waiting
                    .extend(folders.iter().filter_map(|folder| file_in(folder, word)).map(|path| (path, language)));
            }
        }
    }

    fn file(&mut self, path: &str, interpreted_as: Option<Language>) {
        if self.reader.scripts.contains_key(path) || path.contains("node_modules/") || path.contains("venv/") {
            return;
        }
        let interpreters = if has_ending(path) { Vec::new() } else { self.reader.folder.interpreters(path) };
        let language = Language::of_file(path)
            .or_else(|| interpreters.iter().find_map(|word| Language::of_program(&program(word))))
            .or(interpreted_as.filter(|_| self.reader.folder.is_file(path)));
        let is_shell = [".sh", ".bash", ".zsh", ".ps1"].iter().any(|ending| path.ends_with(ending))
            || interpreters.iter().any(|word| word.ends_with("sh"));
        if !(is_shell || (language.is_some() && self.reads_code)) {
            return;
        }
        let source = self.reader.source(path);
        if source.is_none() && !is_shell {
            let setup = &mut self.reader.setup;
            let fault = setup.faults.pop_if(|(place, _)| setup.sources[place.source].path == path);
            setup.opaque_scripts.extend(fault);
        }
        self.reader.scripts.insert(path.into(), source);
        let Some(source) = source else { return };
        let text = self.reader.setup.sources[source].text.clone();
        // In a script, `$DIR/file` may be in the project's folder or in the script's own.
        let folders = vec![self.reader.scope.project.to_string(), folder_of(path).into()];
        let exits = match language.filter(|_| !is_shell) {
            Some(language) => self.code(Code::parse(&text, language), |span| Place::new(source, span), &folders, 0),
            None => {
                // PowerShell escapes with a backtick, and has backslashes in its paths.
                let text = if path.ends_with(".ps1") { text.replace('`', " ").replace('\\', "/") } else { text };
                let script = Script::parse(&text);
                let exits = Exit::all_in(&script, &text);
                self.variables(&text, source);
                self.command(script, Place::new(source, 0..0), true, folders, 0);
                exits
            }
        };
        self.reader.setup.exits.insert(source, exits);
    }

    /// Its imports are looked for in the last of `folders`.
    fn code(
        &mut self,
        code: Option<Code>,
        place_of: impl Fn(std::ops::Range<usize>) -> Place,
        folders: &[String],
        depth: usize,
    ) -> Vec<Exit> {
        let Some(Code { commands, deeds, exits, constants, imports }) = code else {
            let cause = "its code is too long or nested too deeply to be followed";
            self.reader.setup.opaque_scripts.push((place_of(0..0), cause.into()));
            return Vec::new();
        };
        for (script, span) in commands {
            self.command(script, place_of(span), false, folders.to_vec(), depth);
        }
        let setup = &mut self.reader.setup;
        setup.acts.extend(deeds.into_iter().map(|(deed, function, span)| Act {
            deed,
            function,
            place: place_of(span),
        }));
        // In code, a bare `key` is usually a map's.
        for (name, text, span) in constants.into_iter().filter(|(name, ..)| is_secret_name(name) && name != "key") {
            setup.strings.push(Setting { path: name.as_str().into(), name, text, place: place_of(span) });
        }
        let folder = folders.last().map_or("", String::as_str);
        self.waiting.extend(imports.iter().filter_map(|import| joined(folder, import)).map(|path| (path, None)));
        exits
    }

    /// A script's `NAME=value` lines are settings like any other.
    fn variables(&mut self, text: &str, source: usize) {
        let mut offset = 0;
        for line in text.split_inclusive('\n') {
            if let Some((name, value)) = assignment(line.trim().trim_start_matches("export ")) {
                let text = match value.chars().next() {
                    Some(quote @ ('"' | '\'')) => value[1..].split(quote).next(),
                    _ => value.split([' ', ';']).next(),
                };
                let place = Place::new(source, offset..offset + line.trim_end().len());
                let text = text.unwrap_or_default().into();
                self.reader.setup.strings.push(Setting { name: name.into(), path: name.into(), text, place });
            }
            offset += line.len();
        }
    }
}

/// A relative path from a folder of the repository, unless it leads out.
pub fn joined(folder: &str, path: &str) -> Option<String> {
    let mut parts = Vec::new();
    for part in folder.split('/').chain(path.split('/')) {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()?),
            _ => parts.push(part),
        }
    }
    Some(parts.join("/"))
}
