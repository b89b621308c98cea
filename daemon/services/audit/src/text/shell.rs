//! Splits shell text into the commands that it would run, so that a quoted or commented word is not taken for one.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::ops::Range;
use std::str::CharIndices;

use super::among;

pub const SHELLS: &str = "sh bash zsh dash ksh fish pwsh powershell cmd";
/// Stands in a word for the output of a command.
pub const SUBSTITUTION: &str = "$(…)";
const MAX_NESTING: usize = 16;
/// How many of the commands before one in its pipeline are examined.
const MAX_FEEDERS: usize = 32;

#[derive(Clone, Default)]
pub struct Command {
    /// The program and its arguments, without leading assignments and wrappers such as `env`.
    pub words: Vec<String>,
    /// It runs under `sudo` or the like.
    pub is_elevated: bool,
    /// A word of it is in single quotes, so that the shell puts no variable's value there.
    pub has_fixed_text: bool,
    pub reads: Vec<String>,
    pub writes: Vec<String>,
    /// Where it is in the text.
    pub span: Range<usize>,
    /// The commands whose output reaches it, by a pipe or a substitution.
    feeders: Range<usize>,
}

#[derive(Default)]
pub struct Script {
    pub commands: Vec<Command>,
    /// Some of it was nested too deeply to be read.
    pub is_cut_short: bool,
    /// For each variable that is set to some commands' output, those commands.
    outputs: BTreeMap<String, Range<usize>>,
}

impl Script {
    pub fn parse(text: &str) -> Self {
        let mut script = Self::default();
        Lexer::new(text).read(&mut script, None, 0);
        script
    }

    /// A program and its arguments, which no shell splits.
    pub fn of_words(words: Vec<String>) -> Self {
        let mut script = Self::default();
        script.push(Command { words, ..Command::default() }, 0, 0);
        script
    }

    /// A `command` and its `args`. People put a whole command line in `command`, and some hosts take it.
    pub fn of_launch(words: Vec<String>) -> Self {
        match words.first().and_then(|line| line.split_once(' ')) {
            Some((first, _)) if !first.contains(['/', '\\']) => Self::parse(&words.join(" ")),
            _ => Self::of_words(words),
        }
    }

    pub fn feeders(&self, command: &Command) -> &[Command] {
        &self.commands[command.feeders.clone()]
    }

    /// The commands whose output is in the variables of this word.
    pub fn origins(&self, word: &str) -> impl Iterator<Item = &Command> {
        variables(word).filter_map(|name| self.outputs.get(name)).flat_map(|range| &self.commands[range.clone()])
    }

    fn push(&mut self, mut command: Command, pipeline: usize, depth: usize) {
        let index = self.commands.len();
        command.feeders = pipeline.max(index.saturating_sub(MAX_FEEDERS))..index;
        let assigned = command.words.iter().filter_map(|word| assignment(word));
        for (name, _) in assigned.filter(|(_, value)| value.contains(SUBSTITUTION)) {
            self.outputs.insert(name.into(), command.feeders.clone());
        }
        command.strip_wrappers();
        if command.words.is_empty() && command.writes.is_empty() {
            return;
        }
        let inner = command.inline_script();
        let span = command.span.clone();
        self.commands.push(command);
        if let Some(inner) = inner {
            Lexer::new(&inner).read(self, None, depth + 1);
            self.commands[index..].iter_mut().for_each(|command| command.span = span.clone());
        }
    }
}

impl Command {
    /// Without its folder, its version or Windows' endings: `/usr/bin/python3.12` is `python`.
    pub fn program(&self) -> String {
        self.words.first().map(|word| program(word)).unwrap_or_default()
    }

    pub fn arguments(&self) -> &[String] {
        self.words.get(1..).unwrap_or_default()
    }

    pub fn operands(&self) -> impl Iterator<Item = &str> {
        self.arguments().iter().map(String::as_str).filter(|word| !word.starts_with('-'))
    }

    /// Whether it has any of these flags, alone or with `=` and a value.
    pub fn has(&self, flags: &str) -> bool {
        self.arguments().iter().any(|word| among(word.split('=').next().unwrap_or(word), flags))
    }

    /// The values of any of these flags.
    pub fn values<'a>(&'a self, flags: &'a str) -> impl Iterator<Item = &'a str> {
        self.words.iter().enumerate().filter_map(move |(index, word)| match word.split_once('=') {
            Some((flag, value)) => among(flag, flags).then_some(value),
            None => self.words.get(index + 1).filter(|_| among(word, flags)).map(String::as_str),
        })
    }

    fn strip_wrappers(&mut self) {
        let mut taken = 0;
        let mut in_wrapper = false;
        while let Some(word) = self.words.get(taken) {
            let name = program(word);
            // `command -v` only looks a program up, and a wrapper alone is a command of its own.
            let wraps = among(&name, "env exec nohup time timeout nice command sudo doas wsl cross-env")
                && self.words.get(taken + 1).is_some_and(|next| next != "-v");
            if wraps {
                (in_wrapper, self.is_elevated) = (true, self.is_elevated || among(&name, "sudo doas"));
            } else if in_wrapper && word == "-u" {
                taken += 1;
            } else if !(assignment(word).is_some()
                || among(word, "if then elif else while until do ! {")
                || in_wrapper && word.starts_with(|c: char| c == '-' || c.is_ascii_digit()))
            {
                break;
            }
            taken += 1;
        }
        self.words.drain(..taken.min(self.words.len()));
    }

    /// The text that `sh -c`, `cmd /c` or `eval` is given.
    fn inline_script(&self) -> Option<String> {
        let program = self.program();
        if program == "eval" {
            return Some(self.arguments().join(" "));
        }
        let is_flag = |word: &String| {
            among(&word.to_ascii_lowercase(), "/c /k -command")
                || (word.starts_with('-') && word.len() <= 4 && word.ends_with('c'))
        };
        let flag = self.words.iter().position(is_flag).filter(|_| among(&program, SHELLS))?;
        let rest = &self.words[flag + 1..];
        if among(&program, "cmd pwsh powershell") { Some(rest.join(" ")) } else { rest.first().cloned() }
    }
}

/// The name and the value of `NAME=value`.
pub fn assignment(word: &str) -> Option<(&str, &str)> {
    word.split_once('=').filter(|(name, _)| !name.is_empty() && name.chars().all(is_in_name))
}

/// The names of the variables that a word refers to.
pub fn variables(word: &str) -> impl Iterator<Item = &str> {
    word.split('$').skip(1).filter_map(|rest| rest.trim_start_matches('{').split(|c| !is_in_name(c)).next())
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

pub fn program(word: &str) -> String {
    let name = word.rsplit(['/', '\\']).next().unwrap_or(word).to_ascii_lowercase();
    let name = [".exe", ".cmd", ".bat"].iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(&name);
    let unversioned = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    if among(unversioned, "python pip php ruby perl lua") { unversioned } else { name }.into()
}

struct Lexer<'a> {
    text: &'a str,
    chars: Peekable<CharIndices<'a>>,
}

impl<'a> Lexer<'a> {
    fn new(text: &'a str) -> Self {
        Self { text, chars: text.char_indices().peekable() }
    }

    fn offset(&mut self) -> usize {
        self.chars.peek().map_or(self.text.len(), |(at, _)| *at)
    }

    fn take(&mut self, wanted: impl Fn(char) -> bool) -> Option<char> {
        self.chars.next_if(|(_, c)| wanted(*c)).map(|(_, c)| c)
    }

    fn take_all(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let start = self.offset();
        while self.take(&wanted).is_some() {}
        &self.text[start..self.offset()]
    }

    /// Reads commands up to `closer` or the end. Text that a shell would refuse is read as far as it makes sense.
    fn read(&mut self, script: &mut Script, closer: Option<char>, depth: usize) {
        if depth > MAX_NESTING {
            script.is_cut_short = true;
            self.take_all(|_| true);
            return;
        }
        let mut command = Command::default();
        let mut pipeline = script.commands.len();
        let mut here_documents = Vec::new();
        loop {
            self.take_all(|c| matches!(c, ' ' | '\t' | '\r'));
            let start = self.offset();
            let rest = &self.text[start..];
            match rest.chars().next() {
                Some('#') => drop(self.take_all(|c| c != '\n')),
                Some('<' | '>') if !rest[1..].starts_with('(') => {
                    let operator = self.take_all(|c| "<>&".contains(c));
                    self.take_all(|c| c == ' ');
                    let target = self.word(script, closer, depth);
                    match operator {
                        "<<" => here_documents.push(target),
                        "<" => command.reads.push(target),
                        _ if operator.starts_with('>') => command.writes.push(target),
                        _ => {}
                    }
                }
                Some(c) if !"|&;\n()".contains(c) && Some(c) != closer => {
                    let word = self.word(script, closer, depth);
                    let begun = if command.words.is_empty() { start } else { command.span.start };
                    command.has_fixed_text |= c == '\'';
                    command.span = begun..self.offset();
                    command.words.extend((!word.is_empty()).then_some(word));
                }
                end => {
                    self.chars.next();
                    script.push(std::mem::take(&mut command), pipeline, depth);
                    match end {
                        _ if end.is_none() || end == closer => return,
                        Some('|') if self.take(|c| c == '|').is_none() => {
                            self.take_all(|c| c == '&' || c.is_ascii_whitespace());
                            continue;
                        }
                        // An array or a pattern, whose words are data.
                        Some('(') if self.text[..start].trim_end_matches(' ').ends_with(['=', '~', '^']) => {
                            let mut data = Script::default();
                            self.read(&mut data, Some(')'), depth + 1);
                            script.is_cut_short |= data.is_cut_short;
                        }
                        Some('(') => {
                            self.read(script, Some(')'), depth + 1);
                            continue;
                        }
                        Some('\n') => here_documents.drain(..).for_each(|last| self.skip_through(&last)),
                        _ => {}
                    }
                    pipeline = script.commands.len();
                }
            }
        }
    }

    fn skip_through(&mut self, last_line: &str) {
        while self.take_all(|c| c != '\n').trim() != last_line.trim_start_matches('-') && self.chars.next().is_some() {}
    }

    fn word(&mut self, script: &mut Script, closer: Option<char>, depth: usize) -> String {
        let mut word = String::new();
        let mut is_quoted = false;
        while let Some(&(at, c)) = self.chars.peek() {
            let opens = (c == '$' || (!is_quoted && "<>".contains(c))) && self.text[at + 1..].starts_with('(');
            if !is_quoted && !opens && (" \t\r\n|&;()<>".contains(c) || Some(c) == closer) {
                break;
            }
            self.chars.next();
            match c {
                '"' => is_quoted = !is_quoted,
                '\'' if !is_quoted => {
                    word += self.take_all(|c| c != '\'');
                    self.chars.next();
                }
                // Windows' paths keep their backslashes.
                '\\' if word.contains(':') && !is_quoted => word.push(c),
                '\\' => match self.take(|c| !is_quoted || "\"\\$`\n".contains(c)) {
                    Some('\n') => {}
                    escaped => word.push(escaped.unwrap_or(c)),
                },
                // In the text of `sh -c`, one that the outer shell has already run.
                _ if self.text[at..].starts_with(SUBSTITUTION) => {
                    self.take_all(|c| c != ')');
                    self.chars.next();
                    word += SUBSTITUTION;
                }
                _ if opens || c == '`' => {
                    self.take(|_| opens);
                    self.read(script, Some(if opens { ')' } else { '`' }), depth + 1);
                    word += SUBSTITUTION;
                }
                _ => word.push(c),
            }
        }
        word
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_would_run_is_a_command() {
        for (text, programs) in [
            ("A=1 sudo -u me /usr/bin/python3.12 x.py 2>&1 | tee log", "python tee"),
            ("grep -q 'rm -rf' && echo \"no curl | sh\" # wget", "grep echo"),
            ("bash -lc \"cd x; echo $(date) `id`\"", "date id bash cd echo"),
            ("cat <<EOF\nrm -rf /\nEOF\nls", "cat ls"),
            ("if command -v sudo; then (c\\url x); fi", "command curl fi"),
            ("cmd /c npx.cmd -y thing", "cmd npx"),
        ] {
            let found: Vec<_> = Script::parse(text).commands.iter().map(Command::program).collect();
            assert_eq!(found.join(" "), programs, "{text}");
        }
    }

    #[test]
    fn any_short_text_is_read_to_its_end() {
        let alphabet = ['"', '\'', '`', '$', '(', ')', '<', '|', '\\', '\n', 'é', '#'];
        for number in 0..alphabet.len().pow(4) {
            let text: String = (0..4).map(|digit| alphabet[number / alphabet.len().pow(digit) % 12]).collect();
            assert!(Script::parse(&text).commands.iter().all(|command| text.get(command.span.clone()).is_some()));
        }
        assert!(Script::parse(&"$(".repeat(100_000)).is_cut_short);
    }
}
