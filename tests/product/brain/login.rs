//! Remote servers and `brain login`, against oidc-provider and the MCP SDK's server.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::probe::Project;
use super::{MODES, named, tools_of};
use crate::support::http::{Reply, send};
use crate::support::{Finished, Process, column, isolated, outside, text, wait_for};

/// tests/outside/oauth_server.mjs.
struct Provider {
    _process: Process,
    issuer: String,
    site: String,
}

impl Provider {
    fn start(kind: &str) -> Self {
        let mut command = isolated("node");
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/outside/oauth_server.mjs"));
        command.arg(outside("HARNESS_TEST_TOOLS", "oauth")).arg(kind);
        let process = Process::start(command);
        let addresses: Value = wait_for("the provider listens", || {
            process.stdout().lines().find_map(|line| serde_json::from_str(line).ok())
        });
        Self { _process: process, issuer: text(&addresses["issuer"]), site: text(&addresses["site"]) }
    }

    fn entry(&self, path: &str) -> Value {
        json!({"type": "http", "url": format!("{}/{path}", self.site)})
    }

    fn ask(&self, what: &str, body: &str) -> String {
        request("POST", &format!("{}/{what}", self.site), body).body
    }

    fn seen(&self) -> Value {
        serde_json::from_str(&self.ask("seen", "")).unwrap()
    }

    /// Runs `brain login`, with a person who does `what` in a browser on this machine.
    fn login(&self, project: &Project, name: &str, what: &str) -> Finished {
        let login = project.brain(&format!("login {name}")).spawn();
        let back = self.ask(what, &page_of(&login));
        assert_eq!(request("GET", &back.replace("state=", "state=x"), "").status, 400, "a stray call ends nothing");
        request("GET", &back, "");
        login.finish()
    }

    /// Runs `brain login --paste`, and pastes what `choose` makes of the address that the browser ends at.
    fn paste(&self, project: &Project, name: &str, choose: impl Fn(&str) -> String) -> Finished {
        let (reader, mut writer) = std::io::pipe().unwrap();
        let mut command = project.brain(&format!("login {name} --paste")).into_command();
        command.stdin(reader);
        let login = Process::start(command);
        write!(writer, "\r\n {}\r\n", choose(&self.ask("browse", &page_of(&login)))).unwrap();
        login.finish()
    }
}

fn request(method: &str, url: &str, body: &str) -> Reply {
    let (address, path) = url.strip_prefix("http://").and_then(|rest| rest.split_once('/')).expect(url);
    assert!(address.starts_with("127.0.0.1:"), "{url}");
    send(address, &format!("{method} /{path}"), &[&format!("Host: {address}")], body)
}

fn page_of(login: &Process) -> String {
    wait_for("the page is shown", || login.stderr().lines().find(|line| line.starts_with("http")).map(Into::into))
}

#[test]
#[ignore = "needs HARNESS_TEST_TOOLS"]
fn a_server_is_authorized_only_between_login_and_logout() {
    let provider = Provider::start("full");
    let [tickets, open, old] = ["mcp", "open", "sse"].map(|path| provider.entry(path));
    let project = Project::with(json!({"tickets": tickets, "open": open, "old": old}));
    let rules = json!({"permissions": {"allow": ["mcp__tickets", "mcp__open"], "deny": ["mcp__*__delete_*"]}});
    project.repo.write(".claude/settings.json", &rules.to_string());
    let authorized = |name: &str| {
        let tools = tools_of(&project.brain("capabilities").ok());
        let of_tickets = tools.as_array().unwrap().iter().filter(|tool| tool["server"] == "tickets").cloned().collect();
        named(&of_tickets, name)["facts"]["authorized"].clone()
    };
    project.brain("login tickets").refused(6, "denied");
    let refused = named(&project.probe("--approve tickets"), "tickets").clone();
    assert_eq!([&refused["facts"]["reachable"], &refused["facts"]["authorized"]], [true, false]);
    assert!(text(&refused["error"]["hint"]).contains("brain login"));
    assert!(
        text(&provider.login(&project, "tickets", "refuse").refused(6, "denied")["message"]).contains("access_denied")
    );

    let login = provider.login(&project, "tickets", "browse");
    let signed_in = login.ok();
    assert_eq!(
        (&signed_in["authorized"], &signed_in["issuer"]),
        (&json!(true), &json!(format!("{}/", provider.issuer)))
    );
    assert_eq!(["refresh", "devicePolling", "revocation"].map(|key| &signed_in[key]), ["available"; 3]);
    assert_eq!([authorized("list_tickets"), authorized("delete_ticket")], [true, false]);

    // Both probes find the token refused, and the provider would end the sign-in if both used its refresh token.
    provider.ask("expire", "");
    for probe in [(); 2].map(|()| project.brain("probe tickets").spawn()) {
        assert_eq!(named(&probe.finish().ok()["servers"], "tickets")["facts"]["healthy"], true);
    }
    assert_eq!(provider.seen()["grants"], json!(["authorization_code", "refresh_token"]));

    let servers = project.probe("--approve open --approve old");
    assert_eq!(column(&servers, "tools"), json!(vec![["list_tickets", "delete_ticket"]; 3]), "{servers}");
    assert_eq!(named(&servers, "open")["facts"]["authorized"], "unknown");
    assert_eq!(provider.seen()["leaked"], false, "a token goes to its own URL, and to no other of that host");

    let mut printed = login.stdout + &login.stderr;
    for mode in MODES {
        printed += &project.brain(mode).finish().stdout;
    }
    for file in project.node.home.join("brain").read_dir().unwrap() {
        printed += &std::fs::read_to_string(file.unwrap().path()).unwrap();
    }
    assert!(provider.seen()["tokens"].as_array().unwrap().iter().all(|token| !printed.contains(&text(token))));
    let logins = project.node.home.join("logins");
    for path in logins.read_dir().unwrap().map(|file| file.unwrap().path()).chain([logins]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
    }
    assert!(std::fs::read_to_string(project.node.home.join(".gitignore")).unwrap().contains("logins"));

    assert_eq!(project.brain("logout tickets").ok()["revocation"], "revoked");
    assert_eq!((authorized("list_tickets"), &provider.seen()["live"]), (json!(false), &json!(0)));
    assert_eq!(project.brain("logout tickets").ok()["revocation"], Value::Null);
}

#[test]
#[ignore = "needs HARNESS_TEST_TOOLS"]
fn a_sign_in_works_with_the_browser_on_another_machine() {
    let provider = Provider::start("full");
    let project = Project::with(json!({"tickets": provider.entry("mcp")}));
    project.probe("--approve tickets");
    project.brain("login tickets --paste").refused(2, "invalid-request");
    for field in ["state=", "iss="] {
        provider.paste(&project, "tickets", |back| back.replace(field, &format!("{field}x"))).refused(6, "denied");
    }
    provider.paste(&project, "tickets", |_| "mistyped".into()).refused(6, "denied");
    assert_eq!(provider.seen()["grants"], json!([]));

    assert_eq!(provider.paste(&project, "tickets", str::to_owned).ok()["server"]["facts"]["authorized"], true);
    let code = |back: &str| back.split(['?', '&']).find_map(|field| field.strip_prefix("code=")).unwrap().to_owned();
    assert_eq!(provider.paste(&project, "tickets", code).ok()["authorized"], true);

    let login = project.brain("login tickets --device").spawn();
    let code = wait_for("the code is shown", || Some(login.stderr().split_once("and enter ")?.1.trim().to_owned()));
    provider.ask("browse", &format!("{}?user_code={code}", page_of(&login)));
    assert_eq!(login.finish().ok()["server"]["facts"]["authorized"], true);

    project.configure(json!({}));
    assert_eq!(project.brain("logout tickets").ok()["revocation"], "revoked", "it can be ended with its entry gone");
}

#[test]
#[ignore = "needs HARNESS_TEST_TOOLS"]
fn an_issuer_in_the_nodes_file_is_signed_in_to_and_what_it_lacks_is_unavailable() {
    let provider = Provider::start("plain");
    let mut project = Project::with(json!({"tickets": provider.entry("mcp")}));
    project.probe("--approve tickets");
    assert!(text(&project.brain("login tickets").refused(2, "invalid-config")["hint"]).contains("client_id"));

    let Provider { issuer, site, .. } = &provider;
    let client = format!("url = '{issuer}'\nclient_id = 'cli'\nredirect_uri = 'http://127.0.0.1/oauth/callback'");
    project.node = project.node.with_config(&format!(
        "[issuers.identity]\n{client}\n\
        [issuers.work]\n{client}\nresource = '{site}/mcp'\nscopes = ['tools', 'offline_access']\n\
        authorization_endpoint = '{issuer}/auth'\ntoken_endpoint = '{issuer}/token'"
    ));
    assert_eq!(column(&project.brain("overview").ok()["issuers"], "authorized"), json!([false, false]));
    assert!(
        text(&project.brain("login identity --device").refused(2, "unsupported-format")["message"])
            .contains("unavailable")
    );
    let signed_in = provider.login(&project, "identity", "browse").ok();
    assert_eq!([&signed_in["devicePolling"], &signed_in["revocation"]], ["unavailable"; 2]);

    let probed = project.brain("probe").ok();
    assert_eq!(column(&probed["issuers"], "authorized"), json!([true, false]));
    assert_eq!(provider.seen()["grants"], json!(["authorization_code", "refresh_token"]));
    assert_eq!(probed["servers"][0]["facts"]["authorized"], false, "that token is for no server");

    provider.login(&project, "work", "browse").ok();
    assert_eq!(project.probe("tickets")[0]["facts"]["authorized"], true);
    assert_eq!(project.brain("logout work").ok()["revocation"], "unavailable");
    assert_eq!(project.probe("tickets")[0]["facts"]["authorized"], false);
}
