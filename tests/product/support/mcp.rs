use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, channel};

use serde_json::{Value, json};

use super::{Ctl, PATIENCE, text};

/// A client of `harnessctl mcp` that writes JSON-RPC by hand, as hosts of each age do.
pub struct Mcp {
    child: Child,
    lines: Receiver<String>,
    meta: Option<Value>,
    /// The URI of the folder that this host has open.
    root: Option<String>,
}

impl Mcp {
    pub fn open(server: Ctl) -> Self {
        Self::open_at(server, "2025-11-25")
    }

    pub fn open_at(server: Ctl, version: &str) -> Self {
        Self::start(server, version, None)
    }

    pub fn with_root(server: Ctl, root: &str) -> Self {
        Self::start(server, "2025-11-25", Some(root.into()))
    }

    fn start(server: Ctl, version: &str, root: Option<String>) -> Self {
        let mut child = server.into_command().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (output, (sender, lines)) = (BufReader::new(child.stdout.take().unwrap()), channel());
        std::thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        let (mut client, info) = (Self { child, lines, meta: None, root }, json!({"name": "test", "version": "1"}));
        if version >= "2026" {
            client.meta = Some(json!({
                "io.modelcontextprotocol/protocolVersion": version,
                "io.modelcontextprotocol/clientCapabilities": {},
                "io.modelcontextprotocol/clientInfo": info,
            }));
            let found = client.request("server/discover", json!({}));
            assert!(found["supportedVersions"].as_array().unwrap().contains(&version.into()), "{found}");
        } else {
            let capabilities = if client.root.is_some() { json!({"roots": {}}) } else { json!({}) };
            let opening = json!({"protocolVersion": version, "capabilities": capabilities, "clientInfo": info});
            assert_eq!(client.request("initialize", opening)["protocolVersion"], version);
            client.send(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        }
        client
    }

    pub fn send(&mut self, message: &Value) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    /// The result, or the error of the protocol. A default reply must be under 8 KB.
    #[track_caller]
    pub fn request(&mut self, method: &str, mut params: Value) -> Value {
        self.meta.iter().for_each(|meta| params["_meta"] = meta.clone());
        self.send(&json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}));
        let mut line = self.lines.recv_timeout(PATIENCE).expect("the server answers");
        if line.contains(r#""method":"roots/list""#) {
            let id = serde_json::from_str::<Value>(&line).unwrap()["id"].take();
            self.send(&json!({"jsonrpc": "2.0", "id": id, "result": {"roots": [{"uri": self.root}]}}));
            line = self.lines.recv_timeout(PATIENCE).expect("the server answers");
        }
        assert!(line.len() < 8000 || line.contains("guidance_quickref"), "{method} gave {} bytes", line.len());
        let response: Value = serde_json::from_str(&line).unwrap();
        response.get("result").unwrap_or(&response["error"]).clone()
    }

    #[track_caller]
    pub fn ok(&mut self, tool: &str, arguments: Value) -> Value {
        let (is_error, reply) = self.call(tool, arguments);
        assert!(!is_error, "{tool}: {reply}");
        reply
    }

    #[track_caller]
    pub fn refused(&mut self, tool: &str, arguments: Value, code: &str) -> Value {
        let (is_error, reply) = self.call(tool, arguments);
        assert!(is_error && reply["error"]["code"] == code && reply["error"]["hint"].is_string(), "{tool}: {reply}");
        reply["error"].clone()
    }

    #[track_caller]
    fn call(&mut self, tool: &str, arguments: Value) -> (bool, Value) {
        let result = self.request("tools/call", json!({"name": tool, "arguments": arguments}));
        (result["isError"] == true, serde_json::from_str(&text(&result["content"][0]["text"])).unwrap())
    }

    /// As a host does: by closing its input.
    pub fn close(mut self) {
        self.child.stdin = None;
        assert!(super::wait_for("the server ends", || self.child.try_wait().unwrap()).success());
    }
}

impl Drop for Mcp {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
