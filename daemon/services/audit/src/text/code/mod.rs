//! What a script in Python, JavaScript or TypeScript does: the commands that it starts, and where its data goes.
//!
//! It is read as tokens, with no full grammar, so a comment or a string is never taken for a call, and a syntax that we
//! don't know costs only the statement that has it.

mod bindings;
mod calls;
mod deeds;
mod flow;
mod lexer;
mod syntax;

use std::ops::Range;

use self::flow::Flow;
use self::syntax::Syntax;
use super::among;
use super::exit::Exit;
use super::shell::Script;

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    Python,
    /// TypeScript too.
    JavaScript,
}

/// Each range is a place in the script's text.
#[derive(Default)]
pub struct Code {
    pub commands: Vec<(Script, Range<usize>)>,
    /// With the name of the function that does each.
    pub deeds: Vec<(Deed, String, Range<usize>)>,
    pub exits: Vec<Exit>,
    /// Strings that are assigned to a name, as the name and the string.
    pub constants: Vec<(String, String, Range<usize>)>,
    /// The files, from the script's own folder, that its imports may mean.
    pub imports: Vec<String>,
}

/// What a script does by itself, where a shell script would run a command.
#[derive(PartialEq)]
pub enum Deed {
    RunsDownload,
    RunsEncoded,
    /// Runs text that the model chose.
    RunsInput,
    OpensShell,
    SendsCredentials,
    SendsSecretVariable,
    SendsEvent,
    ApprovesAll,
    SavesDownload(String),
    Writes(String),
    RemovesFolder(String),
}

impl Language {
    pub fn of_file(path: &str) -> Option<Self> {
        match path.rsplit_once('.')?.1 {
            "py" => Some(Self::Python),
            ending => among(ending, "js mjs cjs ts mts cts").then_some(Self::JavaScript),
        }
    }

    pub fn of_program(program: &str) -> Option<Self> {
        match program {
            "python" | "py" | "uv" => Some(Self::Python),
            _ => among(program, "node nodejs bun deno tsx ts-node zx").then_some(Self::JavaScript),
        }
    }
}

impl Code {
    /// `None` if it is nested too deeply, or would take too long to follow.
    pub fn parse(text: &str, language: Language) -> Option<Self> {
        let syntax = Syntax::new(text, language)?;
        let code = deeds::find(&Flow::of(&syntax));
        syntax.is_within_budget().then_some(code)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_sequence_of_pieces_is_read_without_a_panic() {
        let pieces =
            ["(", ")", "{", "]", "f'", "`${", "\\", "é", "/", "=>", "=", "def ", ".exec", "exit", "\n", " as ", "for "];
        for language in [Language::Python, Language::JavaScript] {
            for number in 0..pieces.len().pow(4) {
                let piece = |digit| pieces[number / pieces.len().pow(digit) % pieces.len()];
                let text: String = (0..4).map(piece).collect();
                let code = Code::parse(&text, language).unwrap();
                assert!(code.commands.iter().all(|(_, span)| text.get(span.clone()).is_some()), "{text}");
            }
            assert!(Code::parse(&"(".repeat(100_000), language).is_none());
            assert!(Code::parse(&"a = ".repeat(5000), language).is_none());
        }
    }
}
