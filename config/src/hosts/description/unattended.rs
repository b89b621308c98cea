//! How a worker or the evolver starts a host with nobody watching, and reads what it prints.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use harness_proto::board::work::TokenCounts;
use harness_proto::{Dollars, Span, Timestamp};
use jiff::ZonedDateTime;
use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use regex_lite::Regex;
use serde_json::Value;

pub struct Unattended {
    /// The host must take its prompt from standard input, and print a JSON object on each line.
    pub launch: fn(&Launch) -> io::Result<Invocation>,
    pub read: fn(&Value) -> Vec<HostEvent>,
    /// The model in the user's own settings, for a host that doesn't name the one that it uses.
    pub configured_model: fn() -> Option<String>,
    /// It says what it has cost when it is stopped by SIGINT, and not by SIGTERM.
    pub prefers_sigint: bool,
    pub needs: fn() -> io::Result<Needs>,
}

/// What a host needs in order to reach its provider from a sandbox, which has an empty home and environment.
///
/// A stored sign-in is never part of it: a copy that was refreshed there would sign the user out here.
pub struct Needs {
    /// The names of variables. A final `*` stands for the rest of a name. The first is the usual one for a key.
    pub variables: Vec<String>,
    /// The user's settings without their servers and hooks, and their path from the home.
    pub settings: (&'static str, String),
}

pub struct Launch<'a> {
    /// The path of `harnessctl`. With none the run is in a sandbox: it gets no server or hook of ours, and `scratch` is its home.
    pub harnessctl: Option<&'a str>,
    pub model: Option<&'a str>,
    /// The run's share of the worker's budget.
    pub budget: Option<Dollars>,
    /// A private folder for this run's settings, which is deleted after it.
    pub scratch: &'a Path,
}

#[derive(Default)]
pub struct Invocation {
    pub args: Vec<String>,
    pub env: Vec<(&'static str, OsString)>,
    /// The host has been told the budget, and stops at it.
    pub keeps_budget: bool,
}

pub enum HostEvent {
    Model(String),
    /// A message of the agent's, or a further piece of one.
    Said(String),
    SaidMore(String),
    /// A tool call, or a tool's refusal, in a few words.
    Did(String),
    /// What one request used. A repeat of the last `id` replaces it.
    Used {
        id: Option<String>,
        usage: Usage,
    },
    /// What the whole run used, which replaces the sum of the requests.
    Total(Vec<Usage>),
    /// A request failed, and the host will try it again by itself.
    Retrying {
        failure: Failure,
        wait: RetryWait,
    },
    /// When the provider's limit ends.
    LimitEnds(Timestamp),
    Failed(Failure),
}

#[derive(Clone, Default)]
pub struct Usage {
    pub model: Option<String>,
    pub tokens: TokenCounts,
    pub cost: Option<Dollars>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RetryWait {
    For(Span),
    Until(Timestamp),
    /// As long as the provider said, which the host doesn't pass on.
    AsTold,
    Unknown,
}

#[derive(Clone, Default)]
pub struct Failure {
    pub message: String,
    /// The provider's HTTP status.
    pub status: Option<u64>,
    /// What it means, if the host says so.
    pub trouble: Option<Trouble>,
}

/// A failure that is not the task's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    /// A rate limit, an outage or no network. It passes by itself, at this time if we were told one.
    Busy(Option<Timestamp>),
    Quota,
    BadKey,
    /// The host stopped at the budget that we gave it.
    Budget,
}

const BAD_KEY: &str = "unauthori[sz]ed|unauthenticated|authentication|(invalid|incorrect|missing)[ -_x]*api[ -_]key|api key (not valid|is missing|expired)\
    |not logged in|/login|(log|sign) in again|missing environment variable|set an auth method|token (has )?expired";
const QUOTA: &str =
    "credit balance|quota exceeded|exceeded your current quota|daily quota|insufficient[ _](quota|credit|balance)";
const BUSY: &str = "rate.?limit|usage limit|hit your .*limit|too many requests|overloaded|at capacity|high demand|been exhausted\
    |connection (failed|refused|reset|error)|cannot connect|fetch failed|stream disconnected|error sending request\
    |internal (server )?error|unavailable|(status|code)\"?:? ?(429|5\\d\\d)";

impl Launch<'_> {
    /// For a host's settings, where a shell reads it.
    pub fn hook_command(&self) -> Option<String> {
        Some(format!("{} hook", shell_words::quote(self.harnessctl?)))
    }
}

impl Needs {
    /// `variables` has spaces between the names.
    pub(in crate::hosts) fn new(variables: &str, path: &'static str, settings: impl ToString) -> Self {
        Self { variables: variables.split(' ').map(String::from).collect(), settings: (path, settings.to_string()) }
    }
}

impl Invocation {
    /// `flags` has no word with a space in it.
    pub(in crate::hosts) fn new(flags: &str, model: Option<&str>) -> Self {
        let model = model.map(|model| format!("--model={model}"));
        Self { args: flags.split(' ').map(String::from).chain(model).collect(), ..Self::default() }
    }

    pub(in crate::hosts) fn flag(mut self, name: &str, value: impl ToString) -> Self {
        self.args.push(format!("{name}={}", value.to_string()));
        self
    }

    pub(in crate::hosts) fn variable(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.env.push((name, value.into()));
        self
    }
}

impl Failure {
    pub fn saying(message: &str) -> Self {
        Self { message: message.into(), ..Self::default() }
    }

    /// `None` if the task itself has failed. Hosts pass on little but the provider's words, so this goes by those too.
    pub fn trouble(&self) -> Option<Trouble> {
        let says = |pattern| Regex::new(&format!("(?i){pattern}")).is_ok_and(|regex| regex.is_match(&self.message));
        let back_at = time_to_come_back(&self.message, &ZonedDateTime::now());
        match self.status {
            _ if self.trouble.is_some() => self.trouble,
            _ if back_at.is_some() => Some(Trouble::Busy(back_at)),
            _ if says(QUOTA) => Some(Trouble::Quota),
            Some(402) => Some(Trouble::Quota),
            Some(401 | 403) => Some(Trouble::BadKey),
            Some(408 | 429 | 500..) => Some(Trouble::Busy(None)),
            _ if says(BAD_KEY) => Some(Trouble::BadKey),
            _ => says(BUSY).then_some(Trouble::Busy(None)),
        }
    }
}

/// From words such as "retry after 30s", "try again at Jan 1st, 2030 12:00 AM" or "regain access on 2030-01-01 at 00:00 UTC".
fn time_to_come_back(message: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let find = |pattern: &str| Regex::new(&format!("(?i){pattern}")).ok()?.captures(message);
    let stamp = |time: ZonedDateTime| Some(Timestamp::from_millis(time.timestamp().as_millisecond().try_into().ok()?));
    if let Some(found) = find(r"(?:retry|try again|resets?) (?:in|after) ((?:\d[\d.]* ?[a-z]+ ?)+)") {
        return Some(stamp(now.clone())? + found[1].trim().parse().ok()?);
    }
    if let Some(found) = find(r"access on (\S+) at (\S+) UTC") {
        return format!("{}T{}:00Z", &found[1], &found[2]).parse().ok();
    }
    let found = find(r"try again at (?:(\w+ \d+)\w*, (\d+) )?(\d+:\d+ [AP]M)")?;
    let zone: TimeZone = now.time_zone().clone();
    let local = match found.get(1).zip(found.get(2)) {
        Some((day, year)) => {
            DateTime::strptime("%b %d %Y %I:%M %p", format!("{} {} {}", day.as_str(), year.as_str(), &found[3])).ok()?
        }
        // With no date it is today's.
        None => now.date().to_datetime(Time::strptime("%I:%M %p", &found[3]).ok()?),
    };
    stamp(local.to_zoned_datetime(zone).ok()?)
}

/// A user's settings, in JSON with comments, for ours to be added to.
pub(in crate::hosts) fn parse_settings(text: &str, name: &str) -> io::Result<Value> {
    let parsed: Result<Value, _> = jsonc_parser::parse_to_serde_value(text, &Default::default());
    parsed.map_err(|cause| io::Error::other(format!("{name} is not valid JSON: {cause}")))
}

/// The folder that `variable` names, or else `usual` in the user's home.
pub(in crate::hosts) fn user_folder(variable: &str, usual: &str) -> PathBuf {
    std::env::var_os(variable).map_or_else(|| std::env::home_dir().unwrap_or_default().join(usual), PathBuf::from)
}

/// Empty if there is no such file.
pub(in crate::hosts) fn user_text(file: &Path) -> io::Result<String> {
    match crate::files::read_text(file) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        text => text,
    }
}

/// The JSON settings in `file`, but for the keys in `dropped`.
pub(in crate::hosts) fn user_settings(file: &Path, dropped: &[&str]) -> io::Result<Value> {
    let Value::Object(mut settings) = parse_settings(&user_text(file)?, &file.to_string_lossy())? else {
        return Ok(Value::Object(Default::default()));
    };
    settings.retain(|key, _| !dropped.contains(&key.as_str()));
    Ok(settings.into())
}

/// Joins objects and lists. Any other value of `ours` wins.
pub(in crate::hosts) fn merge(theirs: &mut Value, ours: Value) {
    match (theirs, ours) {
        (Value::Object(theirs), Value::Object(ours)) => {
            ours.into_iter().for_each(|(key, value)| merge(theirs.entry(key).or_insert(Value::Null), value));
        }
        (Value::Array(theirs), Value::Array(ours)) => theirs.extend(ours),
        (theirs, ours) => *theirs = ours,
    }
}

/// A tool's name, and the argument that says most about the call.
pub(in crate::hosts) fn tool_call(name: &Value, input: &Value) -> HostEvent {
    let about = ["command", "file_path", "filePath", "path", "pattern"].iter().find_map(|key| input[key].as_str());
    HostEvent::Did(format!("{} {}", text(name), about.unwrap_or_default()))
}

pub(in crate::hosts) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

/// The sum of the numbers at these JSON pointers.
pub(in crate::hosts) fn count(value: &Value, pointers: &[&str]) -> u64 {
    pointers.iter().filter_map(|pointer| value.pointer(pointer)?.as_u64()).fold(0, u64::saturating_add)
}

pub(in crate::hosts) fn dollars(value: &Value) -> Option<Dollars> {
    value.as_f64()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_to_come_back_is_read_in_each_providers_words() {
        let now =
            jiff::civil::date(2027, 1, 5).at(14, 0, 0, 0).to_zoned_datetime(TimeZone::posix("CET-1").unwrap()).unwrap();
        for (message, time) in [
            ("Suggested retry after 3600s.]", "2027-01-05T14:00:00Z"),
            ("Rate limit reached. Please try again in 1m30s. Visit", "2027-01-05T13:01:30Z"),
            ("You exceeded your current quota. Please retry in 2.5s.", "2027-01-05T13:00:02.5Z"),
            ("You will regain access on 2030-01-01 at 00:00 UTC.", "2030-01-01T00:00:00Z"),
            ("purchase more credits or try again at Jan 2nd, 2030 12:00 AM.", "2030-01-01T23:00:00Z"),
            ("or try again at 3:45 PM.", "2027-01-05T14:45:00Z"),
            ("Please wait and try again later.", ""),
        ] {
            assert_eq!(time_to_come_back(message, &now), time.parse().ok(), "{message}");
        }
    }
}
