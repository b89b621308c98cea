use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

use serde_json::Value;

use super::{Node, PATIENCE};

/// One kept-alive connection to a node's API, as another program would make it.
pub struct Api(BufReader<UnixStream>, String);

impl Api {
    pub fn connect(node: &Node) -> Self {
        let stream = UnixStream::connect(node.socket()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(stream), String::new())
    }

    pub fn showing(self, token: &str) -> Self {
        Self(self.0, format!("Authorization: Bearer {token}\r\n"))
    }

    /// The HTTP status and the JSON body.
    pub fn post(&mut self, agent: &str, call: &str, body: &str) -> (u16, Value) {
        let request = format!(
            "POST /v1/{call} HTTP/1.1\r\nHost: x\r\nHarness-Agent: {agent}\r\n{}Content-Length: {}\r\n\r\n{body}",
            self.1,
            body.len()
        );
        // The daemon may refuse a request before it has read all of it.
        let _ = self.0.get_mut().write_all(request.as_bytes());
        let head: Vec<_> = self.0.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        let mut body =
            vec![0; head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap().parse().unwrap()];
        self.0.read_exact(&mut body).unwrap();
        (head[0][9..12].parse().unwrap(), serde_json::from_slice(&body).unwrap())
    }

    #[track_caller]
    pub fn ok(&mut self, agent: &str, call: &str, body: &Value) -> Value {
        let (status, reply) = self.post(agent, call, &body.to_string());
        assert_eq!(status, 200, "{call}: {reply}");
        reply
    }
}
