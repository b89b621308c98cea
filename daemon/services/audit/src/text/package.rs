//! The package or image that a command fetches in order to run it.

use super::among;
use super::shell::{Command, Script};

/// Flags of the launchers that are followed by a value, which is then not the package.
const VALUED: &str = "--registry --cache --prefix --node-options --userconfig --python -p --with --with-editable
    --with-requirements --index --index-url --extra-index-url --default-index --directory --project --env-file
    --constraints --refresh-package --prerelease --exclude-newer --pip-args --config --import-map";
/// Docker has more flags with a value than without.
const DOCKER_SWITCHES: &str = "--rm --init --interactive --tty --detach --privileged --read-only --quiet --publish-all";
/// Tools that a project installs itself, and that `npx` then runs without fetching.
const PROJECT_TOOLS: &str = "tsx ts-node tsc vite-node node nx ng playwright prisma dotenv dotenv-cli cross-env";

#[derive(Clone, Copy, PartialEq)]
pub enum Registry {
    Npm,
    Pypi,
    Go,
    Nuget,
    Container,
    /// A repository or a file, by its address.
    Url,
}

pub struct Package {
    pub registry: Registry,
    /// The package and its version, as the command writes them.
    pub spec: String,
    pub name: String,
    /// Set only if the spec names exactly one release, commit or digest.
    pub version: Option<String>,
}

impl Package {
    /// The packages that a command fetches, including through a command that it wraps, as in `op run -- npx`.
    pub fn fetched_by(command: &Command) -> impl Iterator<Item = Self> {
        let wrapped =
            Script::of_words(command.words.iter().skip_while(|word| *word != "--").skip(1).cloned().collect());
        Self::launched_by(command).into_iter().chain(wrapped.commands.first().and_then(Self::launched_by))
    }

    fn launched_by(command: &Command) -> Option<Self> {
        let program = command.program();
        let arguments = command.arguments();
        let after = |verbs: &str| Some(&arguments[arguments.iter().position(|word| among(word, verbs))? + 1..]);
        let named = |flags, rest| command.values(flags).next().or_else(|| operand(rest, |flag| among(flag, VALUED)));
        match &*program {
            "npx" | "bunx" | "pnpx" => Self::npm(command, arguments),
            "npm" | "bun" => Self::npm(command, after("exec x")?),
            "pnpm" | "yarn" => Self::npm(command, after("dlx")?),
            "uvx" => Self::python(named("--from", arguments)?),
            "uv" if after("tool").is_some() => Self::python(named("--from", after("run")?)?),
            "uv" => command.values("--with").filter_map(Self::python).min_by_key(|package| package.version.is_some()),
            "pipx" => Self::python(named("--spec", after("run")?)?),
            "deno" => {
                match arguments.iter().find(|word| ["npm:", "jsr:", "http"].iter().any(|s| word.starts_with(s)))? {
                    url if url.starts_with("http") => Some(Self::url(url)),
                    spec => Some(Self::split(Registry::Npm, &spec[4..])),
                }
            }
            "go" => operand(after("run")?, |_| false)
                .filter(|spec| spec.contains('@'))
                .map(|spec| Self::split(Registry::Go, spec)),
            "dnx" => {
                let spec = operand(arguments, |flag| among(flag, "--version --source --add-source"))?;
                let package = Self::split(Registry::Nuget, spec);
                let flagged = command.values("--version").find(|version| is_release(version)).map(String::from);
                Some(Self { version: package.version.clone().or(flagged), ..package })
            }
            "nix" => operand(after("run")?, |_| false).filter(|spec| spec.contains(':')).map(Self::url),
            "docker" | "podman"
                if !command.operands().take_while(|word| *word != "run").any(|word| among(word, "compose exec")) =>
            {
                let is_bundle = |flag: &str| flag[1..].chars().all(|letter| "itdqP".contains(letter));
                operand(after("run")?, |flag| !among(flag, DOCKER_SWITCHES) && !is_bundle(flag)).map(Self::image)
            }
            _ => None,
        }
        .filter(|package| !is_local(&package.spec))
    }

    /// Whether the package has no fixed version, and no variable that could supply one.
    pub fn is_unpinned(&self) -> bool {
        self.version.is_none() && !self.spec.contains('$')
    }

    fn npm(command: &Command, arguments: &[String]) -> Option<Self> {
        let first = operand(arguments, |flag| among(flag, VALUED) || flag == "--package");
        // Flags after the package are the server's own.
        let own = arguments.iter().take_while(|word| Some(word.as_str()) != first).cloned().collect();
        let mut launcher = command.clone();
        launcher.words = own;
        let spec = launcher.values("-p --package").next().or(first)?;
        let has = |flags| launcher.words.iter().any(|word| among(word, flags));
        if has("--no-install --no --offline") || (among(spec, PROJECT_TOOLS) && !has("-y --yes")) {
            return None;
        }
        let is_address = spec.contains(':') || (spec.contains('/') && !spec.starts_with('@'));
        Some(if is_address { Self::url(spec) } else { Self::split(Registry::Npm, spec) })
    }

    fn python(spec: &str) -> Option<Self> {
        if spec.contains("://") {
            return Some(Self::url(spec));
        }
        let name = spec.split(|c| "[=<>~!@ ".contains(c)).next()?;
        let version = spec.split_once("==").or(spec.split_once('@')).map(|(_, version)| version.trim());
        let is_exact = |version: &&str| version.starts_with(|c: char| c.is_ascii_digit()) && !version.contains('*');
        Some(Self::new(Registry::Pypi, spec, name, version.filter(is_exact)))
    }

    pub fn split(registry: Registry, spec: &str) -> Self {
        let (name, version) = spec.rsplit_once('@').filter(|(name, _)| !name.is_empty()).unwrap_or((spec, ""));
        Self::new(registry, spec, name, Some(version).filter(|version| is_release(version) || is_commit(version)))
    }

    pub fn url(spec: &str) -> Self {
        let version = spec.split(['@', '#', '/']).skip(1).find(|part| is_commit(part) || is_release(part));
        Self::new(Registry::Url, spec, spec, version)
    }

    fn image(spec: &str) -> Self {
        let tagged = || spec.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
        let (name, version) = spec.split_once('@').or_else(tagged).unwrap_or((spec, ""));
        Self::new(
            Registry::Container,
            spec,
            name,
            Some(version).filter(|tag| tag.contains(|c: char| c.is_ascii_digit())),
        )
    }

    fn new(registry: Registry, spec: &str, name: &str, version: Option<&str>) -> Self {
        Self { registry, spec: spec.into(), name: name.into(), version: version.map(Into::into) }
    }
}

fn is_local(spec: &str) -> bool {
    spec.starts_with(['.', '/', '~', '$', '{'])
        || spec.starts_with("file:")
        || matches!(spec.as_bytes(), [_, b':', b'/' | b'\\', ..])
}

fn operand(words: &[String], takes_value: impl Fn(&str) -> bool) -> Option<&str> {
    let mut words = words.iter();
    loop {
        let word = words.next()?;
        if !word.starts_with('-') {
            return Some(word);
        }
        if word != "--" && !word.contains('=') && takes_value(word) {
            words.next();
        }
    }
}

/// All three numbers, since `1` and `1.2` are ranges to npm.
pub fn is_release(version: &str) -> bool {
    let numbers = version.trim_start_matches(['v', '=']).split(['-', '+']).next().unwrap_or_default();
    numbers.split('.').count() == 3 && numbers.split('.').all(|number| number.parse::<u64>().is_ok())
}

fn is_commit(version: &str) -> bool {
    version.len() >= 7 && version.bytes().all(|byte| byte.is_ascii_hexdigit())
}
