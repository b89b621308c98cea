//! A socket that the real `gh` takes for GitHub, with a made-up token and a home of its own.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::{fs, thread};

use serde_json::Value;
use tempfile::TempDir;

use super::Ctl;

pub struct Endpoint(TempDir);

pub struct Request {
    pub method: String,
    pub path: String,
    pub body: Value,
}

pub struct Response {
    pub status: u16,
    pub headers: Vec<String>,
    pub body: Value,
}

impl From<(u16, Value)> for Response {
    fn from((status, body): (u16, Value)) -> Self {
        Self { status, headers: Vec::new(), body }
    }
}

impl Endpoint {
    /// With no response, the connection is dropped.
    pub fn serve(answer: impl Fn(Request) -> Option<Response> + Send + Sync + 'static) -> Self {
        let home = tempfile::tempdir().unwrap();
        let socket = home.path().join("socket");
        fs::write(home.path().join("config.yml"), format!("http_unix_socket: {}\n", socket.display())).unwrap();
        let listener = UnixListener::bind(socket).unwrap();
        let answer = Arc::new(answer);
        thread::spawn(move || {
            for stream in listener.incoming().map(Result::unwrap) {
                let answer = answer.clone();
                thread::spawn(move || read(&stream).and_then(&*answer).map(|response| respond(&stream, response)));
            }
        });
        Self(home)
    }

    pub fn for_command(&self, command: Ctl) -> Ctl {
        command
            .env("HOME", self.0.path())
            .env("GH_CONFIG_DIR", self.0.path())
            .env("GH_HOST", "github.localhost")
            .env("GH_REPO", "github.localhost/acme/shop")
            .env("GH_TOKEN", "made-up")
            .env("GH_NO_UPDATE_NOTIFIER", "1")
    }
}

fn read(stream: &UnixStream) -> Option<Request> {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header =
        |name: &str| head.iter().find_map(|line| Some(line.to_lowercase().strip_prefix(name)?.trim().to_owned()));
    let mut body = vec![0; header("content-length:").map_or(0, |length| length.parse().unwrap())];
    if header("transfer-encoding:").is_some() {
        let mut lines = (&mut reader).lines().map_while(Result::ok);
        while lines.next().is_some_and(|size| size != "0") {
            body.extend(lines.next()?.bytes());
        }
    } else {
        reader.read_exact(&mut body).ok()?;
    }
    let mut words = head.first()?.split(' ').map(String::from);
    Some(Request {
        method: words.next()?,
        path: words.next()?,
        body: serde_json::from_slice(&body).unwrap_or_default(),
    })
}

fn respond(mut stream: &UnixStream, Response { status, headers, body }: Response) {
    let body = body.to_string();
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    let fixed = format!("Content-Type: application/json\r\nConnection: close\r\nContent-Length: {}", body.len());
    // The test may have killed the caller.
    let _ = write!(stream, "HTTP/1.1 {status} X\r\n{headers}{fixed}\r\n\r\n{body}");
}
