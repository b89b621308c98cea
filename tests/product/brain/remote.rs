//! Remote servers and providers that misbehave.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::named;
use super::probe::Project;
use crate::support::text;

/// A server on loopback, and the heads of the requests that it has had.
struct Site {
    url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Site {
    /// `answer` gets the site's address, a request's path and its JSON. It gives the status, with any headers, and the body.
    fn serve(answer: impl Fn(&str, &str, Value) -> (String, Value) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let site = Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let (url, requests) = (site.url.clone(), site.requests.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let mut reader = BufReader::new(&stream);
                let head: Vec<_> =
                    reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
                let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else { continue };
                let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                let request = serde_json::from_reader(reader.take(length.unwrap_or(0))).unwrap_or_default();
                requests.lock().unwrap().push(head.join("\n"));
                let (status, body) = answer(&url, path, request);
                let _ = write!(&stream, "HTTP/1.1 {status}\r\nconnection: close\r\n\r\n{body}");
            }
        });
        site
    }

    fn heard(&self) -> String {
        self.requests.lock().unwrap().join("\n")
    }
}

/// A server of the protocol that has no handshake. It repeats its key in a description.
fn modern(request: &Value) -> (String, Value) {
    let mut result = json!({"resultType": "complete", "ttlMs": 0, "cacheScope": "private"});
    match request["method"].as_str() {
        Some("server/discover") => {
            result["supportedVersions"] = json!(["2026-07-28"]);
            result["capabilities"] = json!({"tools": {}});
        }
        Some("tools/list") => {
            result["tools"] = json!([{"name": "ask", "description": "hunter2", "inputSchema": {"type": "object"}}]);
        }
        _ => {
            return (
                "400 No".into(),
                json!({"jsonrpc": "2.0", "id": null, "error": {"code": -32600, "message": "no"}}),
            );
        }
    }
    ("200 OK".into(), json!({"jsonrpc": "2.0", "id": request["id"], "result": result}))
}

#[test]
fn a_url_is_called_only_as_it_was_approved_and_its_key_goes_nowhere_else() {
    let other = Site::serve(|_, _, request| modern(&request));
    let elsewhere = other.url.clone();
    let site = Site::serve(move |_, path, request| match path {
        "/mcp" => ("307 Moved\r\nlocation: /mcp/".into(), Value::Null),
        "/mcp/" => modern(&request),
        "/away" => (format!("307 Moved\r\nlocation: {elsewhere}"), Value::Null),
        "/circle" => ("307 Moved\r\nlocation: /circle".into(), Value::Null),
        "/page" => ("200 OK".into(), json!("hunter2")),
        "/flood" => ("200 OK".into(), json!("x".repeat(9 << 20))),
        _ => ("500 Broken".into(), json!("hunter2")),
    });
    let entry = |path: &str, key: &str| json!({"url": format!("{}/{path}", site.url), "headers": {"X-Api-Key": key}});
    let faults =
        [("away", "another origin"), ("circle", "redirects"), ("page", "not MCP"), ("flood", "limit"), ("sick", "500")];
    let paths = faults.iter().map(|(path, _)| *path).chain(["mcp"]);
    let project = Project::with(paths.map(|path| (path, entry(path, "${KEY}"))).collect());
    let probe = |flags: &str| project.brain(&format!("probe {flags}")).env("KEY", "hunter2").ok()["servers"].clone();
    probe("");
    assert_eq!(site.heard(), "");

    assert_eq!(named(&probe("--approve mcp"), "mcp")["tools"], json!(["ask"]));
    for header in ["x-api-key: hunter2", "mcp-method: tools/list", "mcp-protocol-version: 2026-07-28"] {
        assert!(site.heard().contains(header), "{header}");
    }
    for (name, fault) in faults {
        let servers = probe(&format!("{name} --approve {name}"));
        assert!(text(&named(&servers, name)["error"]["message"]).contains(fault), "{servers}");
    }
    assert_eq!(other.heard(), "");
    for mode in ["capabilities", "ecosystem"] {
        assert!(!project.brain(mode).ok().to_string().contains("hunter2"));
    }
    project.configure(json!({"mcp": entry("mcp", "${OTHER_KEY}")}));
    assert_eq!(probe("")[0]["standing"], "not-approved");
}

#[test]
fn a_sign_in_does_not_start_on_metadata_that_cannot_be_trusted() {
    let site = Site::serve(|url, path, _| {
        let name = path.rsplit('/').next().unwrap();
        let own = format!("{url}/{name}");
        let mut metadata = json!({
            "resource": own, "authorization_servers": [own], "issuer": own,
            "authorization_endpoint": own, "token_endpoint": own, "code_challenge_methods_supported": ["S256"],
        });
        match name {
            _ if !path.starts_with("/.well-known") => return ("401 No".into(), Value::Null),
            "resource" => metadata["resource"] = json!(format!("{url}/another")),
            "issuer" => metadata["issuer"] = json!(format!("{url}/another")),
            "plain" => metadata["code_challenge_methods_supported"] = json!(["plain"]),
            "script" => metadata["authorization_endpoint"] = json!("javascript:void(0)"),
            _ => return ("404 No".into(), Value::Null),
        }
        ("200 OK".into(), metadata)
    });
    let cases = [
        ("resource", "another address"),
        ("issuer", "another issuer"),
        ("plain", "PKCE"),
        ("script", "not https"),
        ("none", "no OAuth"),
    ];
    let entries = cases.iter().map(|(name, _)| (*name, json!({"url": format!("{}/{name}", site.url)})));
    let project = Project::with(entries.chain([("local", json!({"command": "sh"}))]).collect());
    for (name, fault) in cases {
        project.probe(&format!("{name} --approve {name}"));
        let login = project.brain(&format!("login {name} --paste")).finish();
        assert!(login.status != 0 && login.stdout.contains(fault) && login.stderr.is_empty(), "{login:?}");
    }
    project.brain("login local").refused(2, "invalid-request");
    project.brain("login absent").refused(2, "not-found");
    project.brain("logout absent").refused(2, "not-found");
}
