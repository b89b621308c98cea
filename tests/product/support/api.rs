use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use serde_json::Value;

use super::{Node, PATIENCE};

/// One kept-alive connection to a node's API, as another program would make it.
pub struct Api(BufReader<UnixStream>, String);

impl Api {
    pub fn connect(node: &Node) -> Self {
        Self::try_connect(&node.socket(), PATIENCE).unwrap()
    }

    pub fn try_connect(socket: &Path, patience: Duration) -> io::Result<Self> {
        let stream = UnixStream::connect(socket)?;
        stream.set_read_timeout(Some(patience)).and(stream.set_write_timeout(Some(patience)))?;
        Ok(Self(BufReader::new(stream), String::new()))
    }

    pub fn showing(self, token: &str) -> Self {
        Self(self.0, format!("Authorization: Bearer {token}\r\n"))
    }

    /// The HTTP status and the JSON body.
    pub fn post(&mut self, agent: &str, call: &str, body: &str) -> (u16, Value) {
        self.try_post(&[("Agent", agent)], call, body).unwrap()
    }

    /// Each header's name is what follows `Harness-`.
    pub fn try_post(&mut self, headers: &[(&str, &str)], call: &str, body: &str) -> io::Result<(u16, Value)> {
        let headers: String = headers.iter().map(|(name, value)| format!("Harness-{name}: {value}\r\n")).collect();
        let request = format!(
            "POST /v1/{call} HTTP/1.1\r\nHost: x\r\n{headers}{}Content-Length: {}\r\n\r\n{body}",
            self.1,
            body.len()
        );
        // The daemon may refuse a request before it has read all of it.
        let _ = self.0.get_mut().write_all(request.as_bytes());
        let lines = self.0.by_ref().lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
        let head: Vec<_> = lines.collect::<io::Result<_>>()?;
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.ok_or(ErrorKind::UnexpectedEof)?.parse().unwrap()];
        self.0.read_exact(&mut body)?;
        Ok((head[0][9..12].parse().unwrap(), serde_json::from_slice(&body).unwrap()))
    }

    #[track_caller]
    pub fn ok(&mut self, agent: &str, call: &str, body: &Value) -> Value {
        let (status, reply) = self.post(agent, call, &body.to_string());
        assert_eq!(status, 200, "{call}: {reply}");
        reply
    }
}
