//! The ways in which a script ends, by which a host tells whether its guard has refused.

use std::ops::Range;

use super::shell::{Command, Script};
use super::{among, mentions};

/// How many of the commands before an `exit` may be its message.
const MAX_PRINTS: usize = 16;
const REFUSALS: &str = "block blocked blocking denied forbidden prohibited refused refusing rejected disallowed";
const OBJECTIONS: &str = "danger|destructive|unsafe|sensitive|protected|violation|instead|never |must not|do not |don't \
    |cannot edit|cannot modify|cannot commit|cannot push|abort|detected";

pub struct Exit {
    /// `None` if it is not written down.
    pub status: Option<u8>,
    /// What is printed just before.
    pub said: String,
    pub span: Range<usize>,
}

impl Exit {
    /// Those of a shell script, which was parsed from `text`.
    pub fn all_in(script: &Script, text: &str) -> Vec<Self> {
        let prints = |command: &&Command| {
            let program = command.program();
            among(&program, "echo printf cat tee write-host write-error write-output")
                || mentions(&program, "log|err|warn")
        };
        let exits = script.commands.iter().enumerate().filter(|(_, command)| command.program() == "exit");
        let exit = |(index, command): (usize, &Command)| {
            let before: Vec<_> = script.commands[..index].iter().rev().take(MAX_PRINTS).take_while(prints).collect();
            let words = before.iter().rev().flat_map(|print| print.arguments()).map(String::as_str);
            // A here-document is between the two commands.
            let document = before.first().filter(|print| print.program() == "cat");
            let document = document.and_then(|print| text.get(print.span.end..command.span.start));
            let mut said = words.chain(document).collect::<Vec<_>>().join(" ");
            // The message is in a variable, or is the argument of a function.
            if said.starts_with('$') {
                let is_message = |line: &&str| {
                    !line.trim_start().starts_with('#') && mentions(&line.to_lowercase(), "\"blocked|'blocked")
                };
                said.extend(text.lines().find(is_message));
            }
            Self {
                status: command.arguments().first().and_then(|status| status.parse().ok()),
                said,
                span: command.span.clone(),
            }
        };
        exits.map(exit).collect()
    }

    /// Whether it objects to the call in milder words, and doesn't report a failure of the script's own.
    pub fn objects(&self) -> bool {
        let said = self.said.to_lowercase();
        mentions(&said, OBJECTIONS) && !mentions(&said, "pars|json|not found|install|warning|usage")
    }

    /// Whether it tells a person that the call was stopped. An answer in JSON is for the host, which may obey it.
    pub fn claims_to_block(&self) -> bool {
        let said = self.said.to_lowercase();
        let refuses = said.split(|c: char| !c.is_alphabetic()).any(|word| among(word, REFUSALS))
            || mentions(&said, "not allowed|not permitted|is protected|protected file|⛔|🚫");
        refuses && !mentions(&said, "non-block|not block|permission denied|decision|\"permission\"")
    }
}
