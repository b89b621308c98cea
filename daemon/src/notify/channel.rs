//! The two ways to send a notification.

use std::fmt;
use std::os::unix::fs::FileExt;
use std::process::Stdio;
use std::time::Duration;

use axum::body::Body;
use harness_config::notify::Notify;
use harness_proto::{Code, Result};
use hyper::header::CONTENT_TYPE;
use hyper::{Request, Uri};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

const TIME_LIMIT: Duration = Duration::from_secs(15);
const COMPLAINT_BYTES: usize = 500;

pub enum Channel {
    Command(Vec<String>),
    Url(Uri),
}

pub struct Undelivered {
    pub cause: String,
    /// It certainly had no effect, and may have one later.
    pub may_repeat: bool,
}

/// Kills a command's process group if it is dropped while the command runs.
struct Group(Option<Pid>);

impl Channel {
    pub fn new(section: &Notify) -> Result<Self> {
        let refuse = |fault: &str| {
            Code::InvalidConfig.error(fault, r#"Give it either command = ["PROGRAM", ...] or url = "https://..."."#)
        };
        match (&section.command, &section.url) {
            (Some(command), None) => Ok(Self::Command(command.0.clone())),
            (None, Some(url)) => {
                let is_web = |uri: &Uri| uri.host().is_some() && matches!(uri.scheme_str(), Some("http" | "https"));
                let uri = url.trim().parse().ok().filter(is_web);
                let uri = uri.ok_or_else(|| refuse("`url` is not an http or https address"))?;
                if uri.authority().is_some_and(|authority| authority.as_str().contains('@')) {
                    return Err(refuse("`url` has a user name, which would not be sent"));
                }
                Ok(Self::Url(uri))
            }
            (None, None) => Err(refuse("it has no `command` and no `url`")),
            (Some(_), Some(_)) => Err(refuse("it has both a `command` and a `url`")),
        }
    }

    pub async fn send(&self, body: &str) -> Result<(), Undelivered> {
        let sending = async {
            match self {
                Self::Command(words) => run(words, body).await,
                Self::Url(uri) => post(uri, body).await,
            }
        };
        let late = |_| Err(Undelivered::for_good(format_args!("it took over {} seconds", TIME_LIMIT.as_secs())));
        tokio::time::timeout(TIME_LIMIT, sending).await.unwrap_or_else(late)
    }
}

async fn run(words: &[String], body: &str) -> Result<(), Undelivered> {
    let mut command = Command::new(&words[0]);
    // A pipe could be held open by a process that the command leaves behind.
    let errors = tempfile::tempfile().map_err(Undelivered::for_now)?;
    command.stderr(errors.try_clone().map_err(Undelivered::for_now)?);
    command.args(&words[1..]).process_group(0).stdin(Stdio::piped()).stdout(Stdio::null());
    let mut child = command.spawn().map_err(Undelivered::for_now)?;
    let mut group = Group(child.id().map(|id| Pid::from_raw(id as i32)));
    if let Some(mut input) = child.stdin.take() {
        // A command need not read it.
        let _ = input.write_all(body.as_bytes()).await;
    }
    let status = child.wait().await.map_err(Undelivered::for_good)?;
    group.0 = None;
    if status.success() {
        return Ok(());
    }
    let mut said = [0; COMPLAINT_BYTES];
    let length = errors.read_at(&mut said, 0).unwrap_or_default();
    Err(Undelivered::for_good(format!("{status} {}", String::from_utf8_lossy(&said[..length])).trim_end()))
}

async fn post(uri: &Uri, body: &str) -> Result<(), Undelivered> {
    let mut roots = rustls::RootCertStore::empty();
    if uri.scheme_str() == Some("https") {
        roots.add_parsable_certificates(crate::runtime::block_in_place(rustls_native_certs::load_native_certs).certs);
    }
    let tls = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let tls = tls.with_safe_default_protocol_versions().map_err(Undelivered::for_good)?;
    let tls = tls.with_root_certificates(roots).with_no_client_auth();
    let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().build();
    let request = Request::post(uri).header(CONTENT_TYPE, "application/json").body(Body::from(body.to_owned()));
    let client = Client::builder(TokioExecutor::new()).build(connector);
    match client.request(request.map_err(Undelivered::for_good)?).await.map(|response| response.status()) {
        Ok(status) if status.is_success() => Ok(()),
        Ok(status) => {
            Err(Undelivered { cause: status.to_string(), may_repeat: matches!(status.as_u16(), 408 | 429 | 500..) })
        }
        Err(cause) => Err(Undelivered { cause: format!("{cause:?}"), may_repeat: cause.is_connect() }),
    }
}

impl Undelivered {
    fn for_now(cause: impl fmt::Display) -> Self {
        Self { cause: cause.to_string(), may_repeat: true }
    }

    fn for_good(cause: impl fmt::Display) -> Self {
        Self { cause: cause.to_string(), may_repeat: false }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.0.iter().for_each(|group| _ = killpg(*group, Signal::SIGKILL));
    }
}

/// Without the arguments or the path, which are often secret.
impl fmt::Display for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Command(words) => &words[0],
            Self::Url(uri) => uri.host().unwrap_or_default(),
        })
    }
}
