//! A language model behind an OpenAI-compatible `chat/completions` endpoint.

use std::net::IpAddr;
use std::time::Duration;

use harness_proto::secrets::Masker;
use harness_proto::{Code, Error, Result};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Bytes;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use hyper::{Request, Response, StatusCode, Uri};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Project;

/// The only variable that is read, so that a repository's file can't choose which secret to send.
const KEY_VARIABLE: &str = "HARNESS_MODEL_KEY";
const ATTEMPTS: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(60);
const CALL_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_REPLY_BYTES: usize = 4 << 20;

type Fault = Box<dyn std::error::Error + Send + Sync>;

pub struct Model {
    uri: Uri,
    pub(crate) name: String,
    max_tokens: u32,
    key: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reply {
    /// The reply's text, or the reason why it can't be used.
    pub text: Result<String, String>,
    pub asked_tokens: u32,
    pub answered_tokens: u32,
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
        let model = Self {
            uri: whole.parse().map_err(|_| wrong("is not a URL"))?,
            name: name.or(configured.name.as_deref()).unwrap_or("default").into(),
            max_tokens: configured.reply_tokens(),
            key: std::env::var(KEY_VARIABLE).ok().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty()),
        };
        let host = authority.host().trim_matches(['[', ']']);
        let is_local = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
        if model.key.is_some() && scheme == "http" && !is_local {
            let message = format!("{KEY_VARIABLE} would cross the network in the clear");
            return Err(Error::invalid(message, "Use https://, or unset it."));
        }
        if model.key.as_ref().is_some_and(|key| HeaderValue::from_str(key).is_err()) {
            return Err(Error::invalid(format!("{KEY_VARIABLE} is not one line of text"), "Set it to the key alone."));
        }
        Ok(Some(model))
    }

    pub fn missing() -> Error {
        Error::invalid("no model endpoint is named", "Give --endpoint URL, or set `endpoint` under [model].")
    }

    /// The endpoint for messages. It omits the query, which may hold a key.
    pub(crate) fn address(&self) -> String {
        self.uri.to_string().split('?').next().unwrap_or_default().into()
    }

    /// An outage or a refusal is an error, while an unusable answer is a reply. Each retry is reported to `progress`.
    pub(crate) async fn ask(&self, prompt: &str, seed: u32, progress: &dyn Fn(&str)) -> Result<Reply> {
        let messages = [json!({"role": "user", "content": prompt})];
        let body = json!({"model": self.name, "messages": messages, "max_tokens": self.max_tokens, "seed": seed});
        let mut attempt = 0;
        loop {
            let answer = tokio::time::timeout(CALL_TIMEOUT, self.post(body.to_string())).await;
            let (fault, pause) = match answer.unwrap_or_else(|_| Err("no answer came in time".into())) {
                Err(cause) if cause.is::<LengthLimitError>() => return Ok(Reply::unusable("it is too long".into())),
                Err(cause) if is_tls_failure(&cause) => {
                    let hint = "Check that it speaks https. SSL_CERT_FILE can name a certificate to trust.";
                    return Err(Code::InvalidConfig
                        .error(format!("{}: {:.200}", self.address(), root_cause(&*cause).to_string()), hint));
                }
                Err(cause) => (root_cause(&*cause).to_string(), None),
                Ok(response) => match response.status().as_u16() {
                    200..300 => return Ok(Reply::read(response.body(), prompt)),
                    // The server objects to this prompt alone, for example to its length.
                    400 | 413 | 422 => return Ok(Reply::unusable(self.describe(&response))),
                    408 | 429 | 500.. => (self.describe(&response), retry_after(&response)),
                    _ => return Err(self.refusal(&response)),
                },
            };
            attempt += 1;
            if attempt == ATTEMPTS {
                let message = format!("{} failed {ATTEMPTS} times in a row: {fault}", self.address());
                return Err(Code::Unreachable.error(message, "Repeat the command once it is back. The run resumes."));
            }
            let pause = pause.unwrap_or(FIRST_PAUSE * 3_u32.pow(attempt - 1)).min(MAX_PAUSE);
            progress(&format!("the model failed ({fault}); trying again in {pause:?}"));
            tokio::time::sleep(pause).await;
        }
    }

    /// The client uses no proxy and follows no redirect, so the key goes only to the endpoint.
    async fn post(&self, body: String) -> Result<Response<Bytes>, Fault> {
        let mut request = Request::post(&self.uri).header(CONTENT_TYPE, "application/json");
        if let Some(key) = &self.key {
            request = request.header(AUTHORIZATION, format!("Bearer {key}"));
        }
        // `with_native_roots` would fail on a machine that has none, even for an `http` endpoint.
        let mut roots = rustls::RootCertStore::empty();
        if self.uri.scheme_str() == Some("https") {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        let tls = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().build();
        let client = Client::builder(TokioExecutor::new()).build(connector);
        let (head, body) = client.request(request.body(Full::<Bytes>::from(body))?).await?.into_parts();
        Ok(Response::from_parts(head, Limited::new(body, MAX_REPLY_BYTES).collect().await?.to_bytes()))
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
            _ => {
                Code::InvalidConfig.error(message, "Check the endpoint and the model's name. No redirect is followed.")
            }
        }
    }
}

impl Reply {
    fn unusable(reason: String) -> Self {
        Self { text: Err(reason), asked_tokens: 0, answered_tokens: 0 }
    }

    fn read(body: &[u8], prompt: &str) -> Self {
        let whole: Value = serde_json::from_slice(body).unwrap_or_default();
        let choice = &whole["choices"][0];
        let text = match choice["message"]["content"].as_str() {
            _ if choice["finish_reason"] == "length" => Err("it was cut off at `max_tokens`".into()),
            Some(text) => Ok(text.to_owned()),
            None => Err("it is not a chat completion".into()),
        };
        // A server that counts nothing must not get round the budget.
        let tokens = |field: &str, bytes: usize| {
            whole["usage"][field].as_u64().unwrap_or(bytes as u64 / 4).try_into().unwrap_or(u32::MAX)
        };
        let asked_tokens = tokens("prompt_tokens", prompt.len());
        let answered_tokens = tokens("completion_tokens", body.len());
        Self { text, asked_tokens, answered_tokens }
    }
}

/// The client's own errors name only the step that failed, such as `client error (Connect)`.
fn root_cause<'a>(error: &'a (dyn std::error::Error + 'static)) -> &'a (dyn std::error::Error + 'static) {
    // `io::Error::source` skips the error that it wraps.
    let inner = match error.downcast_ref::<std::io::Error>() {
        Some(io) => io.get_ref().map(|wrapped| wrapped as _),
        None => error.source(),
    };
    inner.map_or(error, root_cause)
}

/// A retry won't mend a certificate, or teach a server TLS.
fn is_tls_failure(fault: &Fault) -> bool {
    let cause = root_cause(&**fault).downcast_ref();
    matches!(cause, Some(rustls::Error::InvalidCertificate(_) | rustls::Error::InvalidMessage(_)))
}

fn retry_after(response: &Response<Bytes>) -> Option<Duration> {
    Duration::try_from_secs_f64(response.headers().get(RETRY_AFTER)?.to_str().ok()?.trim().parse().ok()?).ok()
}
