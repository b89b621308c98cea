//! What an agent can do with a pattern of commands, such as `git *`, by its choice of what the wildcard stands for.

use super::among;
use super::shell::{Command, SHELLS, SUBSTITUTION, Script};
use super::url::Url;

pub const INTERPRETERS: &str = "python py node nodejs deno bun ruby perl php lua rscript osascript tsx ts-node";
const DOWNLOADERS: &str = "curl wget iwr irm invoke-webrequest invoke-restmethod";
pub const READERS: &str =
    "cat head tail less more bat tac nl strings xxd od base64 grep egrep rg ag sed awk get-content";
/// Programs that run whatever command follows them.
const RUNNERS: &str = "npx bunx pnpx uvx xargs eval source . watch su parallel";
const RUNNING_VERBS: &str = "uv:run poetry:run pipenv:run pdm:run conda:run pixi:run pipx:run bundle:exec npm:exec
    pnpm:exec pnpm:dlx yarn:dlx yarn:exec bun:x bun:run deno:run deno:eval mise:exec direnv:exec nix:run nix:develop";
/// Programs with a subcommand or a flag that runs arbitrary code.
const TOOLS_THAT_RUN: &str = "npm pnpm yarn uv pip pipx poetry conda cargo go gem bundle composer dotnet java
    docker podman docker-compose kubectl git gh find awk brew apt apt-get";
/// Subcommands that install or run whatever is named after them.
const OPEN_VERBS: &str = "npm:install npm:i pnpm:add pnpm:install yarn:add bun:add bun:install pip:install uv:add
    uv:pip cargo:install go:install go:run gem:install brew:install apt:install apt-get:install uv:pip:install uv:tool
    uv:tool:run uv:tool:install python:pip python:pip:install docker:run docker:exec docker:compose docker:compose:run
    docker:compose:exec docker-compose:run docker-compose:exec podman:run podman:exec kubectl:exec gh:api";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Power {
    /// Code of the agent's choice, by a verb or a flag that the rule's writer may not have had in mind.
    RunsIndirectly,
    ChangesAccess,
    Deletes,
    Transfers,
    RunsAnything,
}

impl Power {
    pub fn of(pattern: &str) -> Option<Self> {
        open_commands(pattern).iter().filter_map(Self::of_command).max()
    }

    pub fn effect(self) -> &'static str {
        match self {
            Self::RunsIndirectly => "reach a verb or a flag that runs any code",
            Self::ChangesAccess => "change who may use any file",
            Self::Deletes => "delete what it likes",
            Self::Transfers => "send and fetch data over the network",
            Self::RunsAnything => "run any code",
        }
    }

    fn of_command(command: &Command) -> Option<Self> {
        let program = command.program();
        let fixed: Vec<_> = command.operands().take_while(|word| !word.starts_with('*')).collect();
        if command.has("--version --help --dry-run -V") {
            return None;
        }
        if let Some(inner) = given_to_runner(command) {
            return inner.commands.first().map_or(Some(Self::RunsAnything), Self::of_command);
        }
        let interprets = among(&program, INTERPRETERS) || among(&program, SHELLS);
        let is_open = fixed.is_empty();
        Some(match &*program {
            "" | "*" => Self::RunsAnything,
            _ if command.is_elevated && is_open => Self::RunsAnything,
            _ if is_open && (interprets || among(&program, RUNNERS)) && !command.has("--check -n") => {
                Self::RunsAnything
            }
            _ if interprets && command.has("-c -e --eval") && fixed.iter().any(|code| code.contains('*')) => {
                Self::RunsAnything
            }
            _ if among(&program, DOWNLOADERS) => {
                let is_local = |word: &&str| super::mentions(word, "localhost|127.0.0.1");
                return (!fixed.iter().any(is_local)).then_some(Self::Transfers);
            }
            "ssh" | "scp" | "sftp" | "rsync" | "nc" | "ncat" | "socat" | "ftp" | "telnet" => Self::Transfers,
            "rm" | "shred" | "dd" | "del" | "remove-item" => Self::Deletes,
            "chmod" | "chown" if is_open => Self::ChangesAccess,
            _ if is_open && among(&program, TOOLS_THAT_RUN) => Self::RunsIndirectly,
            _ if among(&format!("{program}:{}", fixed.join(":")), OPEN_VERBS) => Self::RunsIndirectly,
            _ => return None,
        })
    }
}

/// The command that counts, which for `npx vercel deploy` is `vercel deploy`.
pub fn without_runner(command: Command) -> Command {
    match given_to_runner(&command).and_then(|inner| inner.commands.into_iter().next()) {
        Some(inner) => without_runner(inner),
        None => command,
    }
}

fn given_to_runner(command: &Command) -> Option<Script> {
    let program = command.program();
    let first = command.operands().next().filter(|word| !word.starts_with('*'))?;
    let has_verb = among(&format!("{program}:{first}"), RUNNING_VERBS);
    let words = command.arguments().iter().skip_while(|word| word.starts_with('-')).skip(usize::from(has_verb));
    let words = words.skip_while(|word| word.starts_with('-')).take(8).cloned();
    (has_verb || among(&program, RUNNERS)).then(|| Script::of_words(words.collect()))
}

/// Whether the pattern lets the agent print a file of its choice.
pub fn reads_any_file(pattern: &str) -> bool {
    let reads = |command: &Command| {
        among(&command.program(), READERS) && command.operands().next().is_none_or(|first| first.starts_with('*'))
    };
    let commands = open_commands(pattern.trim_start_matches("xargs "));
    Power::of(pattern) == Some(Power::RunsAnything) || commands.iter().any(reads)
}

/// The commands that have a wildcard, with one that ends the program's name set apart from it.
pub fn open_commands(pattern: &str) -> Vec<Command> {
    let mut commands = Script::parse(pattern).commands;
    commands.retain(|command| command.words.iter().any(|word| word.contains('*')));
    for command in &mut commands {
        if let Some(last) = command.words.last_mut().filter(|last| last.len() > 1 && last.ends_with('*'))
            && !last.ends_with("/*")
            // Inside quotes, it goes on with the same word.
            && !last.contains(' ')
        {
            last.pop();
            command.words.push("*".into());
        }
    }
    commands
}

/// Whether it talks to an address that is not known to be this machine's.
pub fn reaches_out(command: &Command) -> bool {
    let is_local = |word: &str| match Url::all_in(word).next() {
        Some(url) => !url.is_remote() && !url.host.starts_with('$'),
        None => word.starts_with("localhost") || word.starts_with("127.0.0.1"),
    };
    let is_remote = |word: &str| Url::all_in(word).any(|url| url.is_remote());
    let program = command.program();
    (among(&program, DOWNLOADERS) || among(&program, "nc ncat netcat socat scp"))
        // A bare name is one of a `case` pattern's choices.
        && !command.arguments().is_empty()
        && (command.operands().any(is_remote) || !command.operands().any(is_local))
}

/// Whether it takes its program from a pipe or a substitution, and not just its data.
pub fn runs_its_input(command: &Command) -> bool {
    let program = command.program();
    let is_shell = among(&program, SHELLS);
    (is_shell || among(&program, INTERPRETERS) || among(&program, "eval source . iex invoke-expression"))
        && (command.operands().next().is_none_or(|first| first == SUBSTITUTION || first == "/dev/stdin")
            || command.arguments().first().is_some_and(|first| first == "-")
            || (is_shell && command.has("-s")))
}
