use std::collections::BTreeSet;

use super::prelude::*;
use crate::text::code::Language;
use crate::text::power::{INTERPRETERS, reaches_out, runs_its_input};
use crate::text::shell::{Command, SHELLS};

pub const RULE: Rule = Rule {
    id: "remote-code",
    kind: Kind::DangerousHook,
    severity: Severity::Critical,
    confidence: Confidence::High,
    owasp: Owasp::SupplyChain,
    title: "A hook or a launch runs code that is fetched or disguised",
    description: "A hook, a plugin or a server's launch runs a download or an encoded payload, or connects a shell to a socket. What runs is in no commit, and nobody is asked.",
    remedy: "Keep the script in the repository, where it can be reviewed.",
    check,
};

const DOWNLOAD: &str = "runs whatever a server sends";
const ENCODED: &str = "runs code that is encoded so that it can't be read";
const SHELL: &str = "hands a shell to another machine";

fn check(setup: &Setup, hits: &mut Hits) {
    let mut downloads = BTreeSet::new();
    for act in &setup.acts {
        let effect = match &act.deed {
            Deed::RunsDownload => DOWNLOAD,
            Deed::RunsEncoded => ENCODED,
            Deed::OpensShell => SHELL,
            Deed::SavesDownload(file) => {
                downloads.insert((act.place.source, file.trim_start_matches("./")));
                continue;
            }
            _ => continue,
        };
        hits.act(act, effect);
    }
    for run in setup.runs() {
        let command = run.command;
        let program = run.command.program();
        let is_fed = |kind: fn(&Command) -> bool| {
            let code = command
                .operands()
                .next()
                .filter(|_| program == "eval" || (among(&program, SHELLS) && command.has("-c")));
            (runs_its_input(command) && run.feeders().iter().any(kind))
                || code.is_some_and(|code| code.starts_with('$') && run.script.origins(code).any(kind))
        };
        let interprets = among(&program, SHELLS) || among(&program, INTERPRETERS) || among(&program, "source .");
        let file = if interprets { command.operands().next() } else { command.words.first().map(String::as_str) };
        let is_saved = file.is_some_and(|file| downloads.contains(&(run.place.source, file.trim_start_matches("./"))));
        let line = run.line();
        // Python and JavaScript are read more closely, as acts.
        let evaluates =
            among(&program, INTERPRETERS) && Language::of_program(&program).is_none() && mentions(&line, "exec(|eval(");
        if is_fed(reaches_out) || is_saved || (evaluates && mentions(&line, "urlopen|requests.get|fetch(|https.get")) {
            hits.run(&run, DOWNLOAD);
        } else if is_fed(decodes) || (evaluates && mentions(&line, "b64decode|atob(|base64")) {
            hits.run(&run, ENCODED);
        } else if opens_shell(command) {
            hits.run(&run, SHELL);
        }
        if reaches_out(command) {
            let named = command.values("-o -O --output --output-document -sLo -fsSLo -Lo -qO -OutFile");
            let by_address =
                command.operands().filter(|word| word.contains("://")).filter_map(|url| url.rsplit('/').next());
            let saved = named
                .chain(command.writes.iter().map(String::as_str))
                .chain(by_address.filter(|name| name.contains('.')));
            downloads.extend(saved.map(|file| (run.place.source, file.trim_start_matches("./"))));
        }
    }
}

fn decodes(command: &Command) -> bool {
    among(&command.program(), "base64 base32 xxd openssl") && command.has("-d -D --decode -r")
}

fn opens_shell(command: &Command) -> bool {
    let program = command.program();
    let is_socket = |file: &String| file.starts_with("/dev/tcp/") || file.starts_with("/dev/udp/");
    (among(&program, SHELLS) && command.reads.iter().chain(&command.writes).any(is_socket))
        || (among(&program, "nc ncat netcat") && command.has("-e -c --exec --sh-exec"))
        || (program == "socat" && command.operands().any(|word| word.to_ascii_lowercase().starts_with("exec:")))
        || (among(&program, "powershell pwsh") && command.has("-enc -EncodedCommand -encodedcommand"))
}
