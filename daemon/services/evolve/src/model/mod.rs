//! A language model behind an OpenAI-compatible `chat/completions` endpoint.

mod reply;
mod transport;

use std::cell::Cell;
use std::time::{Duration, SystemTime};

use harness_proto::secrets::Masker;
use harness_proto::{Code, Error, Result, Span};
use http_body_util::LengthLimitError;
use hyper::body::Bytes;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, DATE, HeaderValue, RETRY_AFTER};
use hyper::{Method, Request, Response, StatusCode, Uri};
use serde_json::json;

pub use self::reply::{NoText, Reply};
use self::transport::{Fault, Transport, is_loopback, is_tls, is_tls_failure, root_cause};
use crate::Project;
use crate::cost::Tariff;
use crate::tokens::tokens_in;

/// The only variable that is read, so that a repository's file can't choose which secret to send.
const KEY_VARIABLE: &str = "HARNESS_MODEL_KEY";
const ATTEMPTS: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(300);
const CALL_TIMEOUT: Duration = Duration::from_secs(300);
/// A prompt that no working endpoint would refuse.
const PROBE: &str = "Say ok.";
const PROBE_TOKENS: u32 = 16;

pub struct Model {
    transport: Transport,
    pub(crate) name: String,
    key: Option<String>,
    tariff: Tariff,
    /// What the endpoint has been found to accept.
    limit_field: Cell<&'static str>,
    takes_seed: Cell<bool>,
    /// The last prompt was accepted.
    is_working: Cell<bool>,
}

enum Answer {
    Given(Reply),
    /// The server objects to the request, in these words.
    Rejected(String),
}

impl Model {
    /// `None` if no endpoint is named. There is no default one.
    pub fn new(project: &Project, endpoint: Option<&str>, name: Option<&str>) -> Result<Option<Self>> {
        let configured = &project.config.model;
        let Some(base) = endpoint.or(configured.endpoint.as_deref()) else { return Ok(None) };
        let wrong =
            |fault| Error::invalid(format!("the endpoint {fault}"), "Give one such as http://127.0.0.1:8080/v1.");
        let given: Uri = base.trim().parse().map_err(|_| wrong("is not a URL"))?;
        let (Some(scheme @ ("http" | "https")), Some(authority)) = (given.scheme_str(), given.authority()) else {
            return Err(wrong("must start with http:// or https://"));
        };
        if authority.as_str().contains('@') {
            return Err(wrong(&format!("holds a credential, which belongs in {KEY_VARIABLE}")));
        }
        if authority.as_str() != authority.host() && authority.port().is_none() {
            return Err(wrong("has a port that is not valid"));
        }
        let folder = given.path().trim_end_matches('/').trim_end_matches("/chat/completions");
        let query = given.query().map(|query| format!("?{query}")).unwrap_or_default();
        let whole =
            format!("{scheme}://{authority}{}/chat/completions{query}", if folder.is_empty() { "/v1" } else { folder });
        let uri: Uri = whole.parse().map_err(|_| wrong("is not a URL"))?;
        let key = std::env::var(KEY_VARIABLE).ok().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
        if key.is_some() && !is_tls(&uri) && !is_loopback(&uri) {
            let message = format!("{KEY_VARIABLE} would cross the network in the clear");
            return Err(Error::invalid(message, "Use https://, or unset it."));
        }
        if key.as_ref().is_some_and(|key| HeaderValue::from_str(key).is_err()) {
            return Err(Error::invalid(format!("{KEY_VARIABLE} is not one line of text"), "Set it to the key alone."));
        }
        Ok(Some(Self {
            transport: Transport::new(uri, key.is_some())?,
            name: name.or(configured.name.as_deref()).unwrap_or("default").into(),
            key,
            tariff: configured.tariff(),
            // Older servers ignore the newer name, and would then have no limit.
            limit_field: "max_tokens".into(),
            takes_seed: true.into(),
            is_working: false.into(),
        }))
    }

    pub fn missing() -> Error {
        let hint = "Give --endpoint URL or --host NAME, or set `endpoint` under [model].";
        Error::invalid("no model endpoint is named", hint)
    }

    pub(crate) fn address(&self) -> String {
        self.transport.address()
    }

    /// An outage or a refusal is an error, while an unusable answer is a reply. Each retry is reported to `progress`.
    pub(crate) async fn ask(&self, prompt: &str, seed: u32, max_tokens: u32, progress: &dyn Fn(&str)) -> Result<Reply> {
        let objection = match self.call(prompt, seed, max_tokens, progress).await? {
            Answer::Given(reply) => {
                self.is_working.set(true);
                return Ok(reply);
            }
            Answer::Rejected(words) => words,
        };
        // It may object to this prompt alone, for example to its length, or to every call.
        let text = Err(NoText::Failed(objection));
        if self.is_working.replace(false) {
            return Ok(Reply::priced(text, self.tariff, 0, 0));
        }
        match self.call(PROBE, seed, PROBE_TOKENS, progress).await? {
            Answer::Given(probe) => Ok(Reply { text, ..probe }),
            Answer::Rejected(words) => Err(Code::InvalidConfig.error(
                format!("{} refuses even the simplest call: {words}", self.address()),
                "Check the endpoint, the model's name and the account. Then repeat the command, and the run resumes.",
            )),
        }
    }

    async fn call(&self, prompt: &str, seed: u32, max_tokens: u32, progress: &dyn Fn(&str)) -> Result<Answer> {
        let mut attempt = 0;
        loop {
            let answer = tokio::time::timeout(CALL_TIMEOUT, self.post(prompt, seed, max_tokens)).await;
            let (fault, pause) = match answer.unwrap_or_else(|_| Err("no answer came in time".into())) {
                Err(cause) if cause.is::<LengthLimitError>() => {
                    let text = Err(NoText::Failed("it is too long".into()));
                    return Ok(Answer::Given(Reply::priced(
                        text,
                        self.tariff,
                        tokens_in(prompt).into(),
                        max_tokens.into(),
                    )));
                }
                Err(cause) if is_tls_failure(&cause) => {
                    let hint = "Check that it speaks https. SSL_CERT_FILE can name a certificate to trust.";
                    return Err(Code::InvalidConfig
                        .error(format!("{}: {:.200}", self.address(), root_cause(&*cause).to_string()), hint));
                }
                Err(cause) => (root_cause(&*cause).to_string(), None),
                Ok(response) => match response.status().as_u16() {
                    200..300 => return Ok(Answer::Given(Reply::read(response.body(), prompt, self.tariff))),
                    400 | 422 if self.adapt_to(response.body()) => continue,
                    400 | 413 | 422 => return Ok(Answer::Rejected(self.describe(&response))),
                    408 | 429 | 500.. => (self.describe(&response), retry_after(&response)),
                    _ => return Err(self.refusal(&response)),
                },
            };
            attempt += 1;
            let pause = pause.unwrap_or(FIRST_PAUSE * 3_u32.pow(attempt - 1));
            let given_up = match attempt {
                _ if pause > MAX_PAUSE => format!("asks for a wait of {}", Span::from(pause)),
                ATTEMPTS => format!("failed {ATTEMPTS} times in a row"),
                _ => {
                    progress(&format!("the model failed ({fault}); trying again in {pause:?}"));
                    tokio::time::sleep(pause).await;
                    continue;
                }
            };
            let message = format!("{} {given_up}: {fault}", self.address());
            return Err(Code::Unreachable.error(message, "Repeat the command once it is back. The run resumes."));
        }
    }

    /// Gives up a parameter that the server says it doesn't take. Returns whether there was one, which happens once for each.
    fn adapt_to(&self, objection: &[u8]) -> bool {
        let words = String::from_utf8_lossy(objection).to_lowercase();
        let is_unknown =
            ["unsupported", "not support", "unknown", "unrecognized", "not permitted", "not allowed", "deprecated"];
        let refuses_limit = words.contains("max_completion_tokens")
            || (words.contains("max_tokens") && is_unknown.iter().any(|sign| words.contains(sign)));
        (refuses_limit && self.limit_field.replace("max_completion_tokens") == "max_tokens")
            || (words.contains("seed") && self.takes_seed.replace(false))
    }

    async fn post(&self, prompt: &str, seed: u32, max_tokens: u32) -> Result<Response<Bytes>, Fault> {
        let mut body = json!({"model": self.name, "messages": [{"role": "user", "content": prompt}]});
        body[self.limit_field.get()] = max_tokens.into();
        if self.takes_seed.get() {
            body["seed"] = seed.into();
        }
        let mut request = Request::builder().method(Method::POST).header(CONTENT_TYPE, "application/json");
        if let Some(key) = &self.key {
            request = request.header(AUTHORIZATION, format!("Bearer {key}"));
        }
        self.transport.send(request, body.to_string()).await
    }

    fn describe(&self, response: &Response<Bytes>) -> String {
        let masker = Masker::knowing(self.key.clone().map(|key| (KEY_VARIABLE.to_owned(), key)));
        format!("{}: {:.200}", response.status(), masker.mask(String::from_utf8_lossy(response.body()).trim()))
    }

    fn refusal(&self, response: &Response<Bytes>) -> Error {
        let message = format!("{} answered {}", self.address(), self.describe(response));
        match response.status() {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                Code::Denied.error(message, format!("Put its key in {KEY_VARIABLE}."))
            }
            StatusCode::PROXY_AUTHENTICATION_REQUIRED => {
                Code::Denied.error(message, "Give the proxy as http://USER:PASSWORD@HOST:PORT.")
            }
            _ => {
                Code::InvalidConfig.error(message, "Check the endpoint and the model's name. No redirect is followed.")
            }
        }
    }
}

/// A number of seconds, or a date, which is counted from the server's own clock if it gives that.
fn retry_after(response: &Response<Bytes>) -> Option<Duration> {
    let header = |name| Some(response.headers().get(name)?.to_str().ok()?.trim());
    let date = |name| httpdate::parse_http_date(header(name)?).ok();
    match date(RETRY_AFTER) {
        Some(time) => Some(time.duration_since(date(DATE).unwrap_or_else(SystemTime::now)).unwrap_or_default()),
        None => Duration::try_from_secs_f64(header(RETRY_AFTER)?.parse().ok()?).ok(),
    }
}
