//! An agent host in the sandbox, started and read by the same drivers as a worker's.

use std::cell::RefCell;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use harness_config::hosts::transcript::Transcript;
use harness_config::hosts::unattended::{Failure, Launch, Needs, Trouble, Unattended};
use harness_config::hosts::{AgentHost, SHARED_INSTRUCTIONS};
use harness_proto::api::PriceList;
use harness_proto::{Code, Dollars, Error, Result, Span};

use super::confine::{Jail, Loan, TrialFolders};
use super::process::{self, Ending, Exit, Reader};
use crate::cost::{ASSUMED_HOST_RUN_USD, Cost, Tariff};
use crate::harness::MAX_SURFACE_BYTES;
use crate::{Project, files};

const PROXY_VARIABLES: [&str; 4] = ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY"];
const CERTIFICATE_VARIABLES: [&str; 2] = ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"];

/// The host that a person has asked for.
#[derive(Clone)]
pub struct Host {
    pub name: AgentHost,
    pub model: Option<String>,
    /// For a host that counts only tokens.
    pub prices: PriceList,
    /// What one of its runs may cost.
    pub allowance: Option<Dollars>,
    driver: &'static Unattended,
}

/// A host that has been found on this machine.
pub struct Installed {
    host: Host,
    program: PathBuf,
    needs: Needs,
    loan: Loan,
}

/// One run. Its standard output is in plain words.
pub struct Ran {
    pub exit: Exit,
    pub last_message: String,
    /// Why it failed, in its own words, whatever its exit status.
    pub failure: Option<String>,
    pub tokens: u64,
    pub cost: Cost,
}

struct Listener<'a> {
    host: &'a Host,
    /// It stops at its allowance by itself, and knows its prices better than we do.
    keeps_budget: bool,
    transcript: RefCell<Transcript>,
}

impl Host {
    pub fn new(name: &str, model: Option<String>) -> Result<Self> {
        let all = || AgentHost::having(|host| &host.unattended);
        let named = AgentHost::by_name_or_alias(name).ok();
        let Some((name, driver)) = all().find(|(host, _)| Some(*host) == named) else {
            let known: Vec<_> = all().map(|(host, _)| host.to_string()).collect();
            let hint = format!("Give one of {}. For another, use [agent] and --sandbox agent.", known.join(", "));
            return Err(Error::invalid(format!("{name:?} is not a host that can run unattended"), hint));
        };
        Ok(Self { name, model, prices: PriceList::default(), allowance: None, driver })
    }

    /// `None` if it has counted no tokens.
    fn cost_of(&self, transcript: &Transcript) -> Option<Cost> {
        let known = transcript.cost(&self.prices).map(|usd| Cost::known(usd.into()));
        known.or_else(|| Some(Tariff::ASSUMED.cost(transcript.tokens()?)))
    }

    /// A warning, if AGENTS.md is a surface that this host would never read.
    pub(crate) fn unread_surface(&self, project: &Project) -> Option<String> {
        project.surfaces().find(|(_, path)| path.as_str() == SHARED_INSTRUCTIONS)?;
        let own = self.name.description().own_instructions.as_ref()?;
        let text = |path: &str| files::read_text(&project.root.join(path), MAX_SURFACE_BYTES).ok();
        let present = own.files.iter().copied().find(|path| text(path).is_some());
        let instead = present.or(own.files.first().copied().filter(|_| own.are_required))?;
        let mut texts = own.files.iter().copied().chain(own.settings).filter_map(text);
        (!texts.any(|text| text.contains(SHARED_INSTRUCTIONS)))
            .then(|| format!("{} reads {instead}, which doesn't lead it to {SHARED_INSTRUCTIONS}", self.name))
    }
}

impl Installed {
    pub fn find(host: &Host) -> Result<Self> {
        let program = locate(&host.name.to_string())?;
        let needs = (host.driver.needs)().map_err(|cause| unusable(host, &cause))?;
        // An npm package loads its neighbours.
        let packages = program.ancestors().filter(|dir| dir.ends_with("node_modules")).last();
        let mut loan = Loan { read: vec![packages.unwrap_or(&program).into()], ..Loan::default() };
        if is_node_script(&program) {
            let node = locate("node")?;
            loan.path.extend(node.parent().map(PathBuf::from));
            loan.read.push(node);
        }
        let is_needed = |name: &str| {
            let is_like =
                |wanted: &String| wanted.strip_suffix('*').map_or(name == wanted, |start| name.starts_with(start));
            needs.variables.iter().any(is_like) || PROXY_VARIABLES.contains(&&*name.to_ascii_uppercase())
        };
        loan.env.extend(std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_needed)));
        for name in CERTIFICATE_VARIABLES {
            let file =
                std::env::var_os(name).and_then(|file| fs::canonicalize(file).ok()).filter(|file| file.is_file());
            loan.env.extend(file.clone().map(|file| (name.into(), file.into())));
            loan.read.extend(file);
        }
        Ok(Self { host: host.clone(), program, needs, loan })
    }

    /// Its variables, among which are its keys.
    pub fn passed(&self) -> impl Iterator<Item = (String, String)> {
        let text = |word: &OsString| word.to_string_lossy().into_owned();
        self.loan.env.iter().map(move |(name, value)| (text(name), text(value)))
    }

    /// `home` is a folder that doesn't exist yet. What the provider refuses is an error, and no fault of the variant's.
    pub async fn run(&self, jail: &Jail, cell: &TrialFolders, home: &Path, prompt: &str, limit: Span) -> Result<Ran> {
        let host = &self.host;
        let (file, settings) = &self.needs.settings;
        files::write(&home.join(file), settings)?;
        let launch = Launch { harnessctl: None, model: host.model.as_deref(), budget: host.allowance, scratch: home };
        let invocation = (host.driver.launch)(&launch).map_err(|cause| unusable(host, &cause))?;
        let words: Vec<_> = [self.program.to_string_lossy().into()].into_iter().chain(invocation.args).collect();
        let mut command = jail.host_command(cell, &words, &self.loan, home);
        command.envs(invocation.env);

        let mut transcript = Transcript::new(host.driver, host.model.clone().or_else(host.driver.configured_model));
        transcript.max_message_bytes = 2 * MAX_SURFACE_BYTES;
        let listener = Listener { host, keeps_budget: invocation.keeps_budget, transcript: transcript.into() };
        let mut exit = process::run(command, prompt, limit, &jail.watch(cell), Some(&listener)).await?;
        let transcript = listener.transcript.into_inner();
        let has_ended_well = matches!(exit.ending, Ending::Exited(status) if status.success());
        // A host that can't start says why in plain text.
        let complaint = exit.stderr.trim().lines().last().filter(|_| !transcript.has_begun);
        let early = complaint.and_then(|words| Some((Failure::saying(words).trouble()?, words.into())));
        match transcript.trouble().or(early).filter(|_| !has_ended_well || transcript.failure().is_some()) {
            Some((Trouble::Budget, _)) => exit.ending = Ending::Stopped,
            Some((trouble, words)) => return Err(self.refusal(trouble, &words)),
            None => {}
        }

        let may_have_spent = transcript.has_begun || !matches!(exit.ending, Ending::Exited(_));
        let uncounted = if may_have_spent { Cost::assumed(ASSUMED_HOST_RUN_USD) } else { Cost::default() };
        let cost = host.cost_of(&transcript).unwrap_or(uncounted);
        let counts = transcript.tokens().unwrap_or_default();
        let tokens = counts.input.saturating_add(counts.cached).saturating_add(counts.output);
        let failure = transcript.failure().map(String::from);
        Ok(Ran { exit, last_message: transcript.last_message, failure, tokens: tokens.min(u32::MAX.into()), cost })
    }

    fn refusal(&self, trouble: Trouble, words: &str) -> Error {
        let words = harness_proto::secrets::Masker::knowing(self.passed()).mask(words);
        let message = format!("{} can't use its model: {words:.300}", self.host.name);
        match trouble {
            Trouble::BadKey => {
                let variable = self.needs.variables.first().map_or("", String::as_str);
                Code::Denied.error(message, format!("The sandbox has no stored sign-in. Put a key in {variable}."))
            }
            _ => Code::Unreachable.error(message, "Repeat the command once it can. The run resumes."),
        }
    }
}

impl Reader for Listener<'_> {
    fn read(&self, bytes: &[u8]) -> String {
        self.transcript.borrow_mut().read(bytes)
    }

    fn wants_stop(&self) -> bool {
        let transcript = self.transcript.borrow();
        let spent = self.host.cost_of(&transcript).zip(self.host.allowance).filter(|_| !self.keeps_budget);
        transcript.is_stuck() || spent.is_some_and(|(spent, allowed)| spent.usd > f64::from(allowed))
    }
}

fn locate(program: &str) -> Result<PathBuf> {
    which::which_global(program).ok().and_then(|found| found.canonicalize().ok()).ok_or_else(|| {
        Code::CommandNotFound.error(format!("--host needs `{program}`, which is not on the PATH"), "Install it.")
    })
}

fn is_node_script(program: &Path) -> bool {
    let mut start = Vec::new();
    let _ = File::open(program).and_then(|file| file.take(128).read_to_end(&mut start));
    let start = String::from_utf8_lossy(&start);
    start.starts_with("#!") && start.lines().take(1).flat_map(str::split_whitespace).any(|word| word == "node")
}

fn unusable(host: &Host, cause: &std::io::Error) -> Error {
    Code::InvalidConfig.error(format!("can't set {} up: {cause}", host.name), "Correct that, and repeat the command.")
}
