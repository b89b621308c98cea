//! The real `gh` against a stand-in for GitHub's REST calls on pull requests and branches.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::CHECK;
use crate::support::team::Team;
use crate::support::{Ctl, Node, text};

type Pulls = Arc<Mutex<Vec<Value>>>;

fn answer(method: &str, path: &str, body: Value, pulls: &mut Vec<Value>) -> (u16, Value) {
    let is_open = |pull: &Value| pull["state"] == "open";
    match (method, path.strip_prefix("/repos/acme/shop/").unwrap_or_default()) {
        ("GET", "pulls?state=all&per_page=20&head=acme:harness/landed&base=main") => {
            (200, pulls.iter().rev().cloned().collect())
        }
        ("GET", "branches/harness/landed") => (200, json!({"name": "harness/landed", "protected": true})),
        ("POST", "pulls")
            if body["head"] != "harness/landed" || body["base"] != "main" || pulls.iter().any(is_open) =>
        {
            (422, json!({"message": "Validation Failed"}))
        }
        ("POST", "pulls") => {
            let (title, body) = (&body["title"], &body["body"]);
            let head = json!({"sha": "0".repeat(40)});
            pulls.push(json!({"number": pulls.len() + 1, "state": "open", "title": title, "body": body, "head": head, "merged_at": null, "merge_commit_sha": null}));
            (201, pulls[pulls.len() - 1].clone())
        }
        ("PATCH", path) if path == format!("pulls/{}", pulls.len()) => {
            let pull = pulls.last_mut().unwrap();
            pull["body"] = body["body"].clone();
            (200, pull.clone())
        }
        _ => (404, json!({"message": format!("Not Found: {method} {path}")})),
    }
}

fn serve(mut stream: UnixStream, pulls: &Pulls) {
    let mut reader = BufReader::new(&stream);
    let head: Vec<_> = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header =
        |name: &str| head.iter().find_map(|line| Some(line.to_lowercase().strip_prefix(name)?.trim().to_owned()));
    let mut body = vec![0; header("content-length:").map_or(0, |length| length.parse().unwrap())];
    if header("transfer-encoding:").is_some() {
        let mut lines = (&mut reader).lines().map_while(Result::ok);
        while lines.next().is_some_and(|size| size != "0") {
            body.extend(lines.next().unwrap().bytes());
        }
    } else {
        reader.read_exact(&mut body).unwrap();
    }
    let request: Vec<_> = head[0].split(' ').collect();
    let (status, reply) =
        answer(request[0], request[1], serde_json::from_slice(&body).unwrap_or_default(), &mut pulls.lock().unwrap());
    let reply = reply.to_string();
    write!(stream, "HTTP/1.1 {status} X\r\nContent-Type: application/json\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{reply}", reply.len()).unwrap();
}

#[test]
#[ignore = "needs gh"]
fn one_pull_request_stays_open_and_the_branch_goes_on_from_its_merge() {
    for merge in ["merge --squash FETCH_HEAD", "merge --no-ff --no-commit FETCH_HEAD"] {
        let (node, team) =
            (Node::started("a"), Team::new(&format!("[land]\nremote = 'origin'\npull_request = 'main'\n{CHECK}")));
        let socket = team.out.join("github.sock");
        fs::write(team.out.join("config.yml"), format!("http_unix_socket: {}\n", socket.display())).unwrap();
        let listener = UnixListener::bind(socket).unwrap();
        let pulls = Pulls::default();
        std::thread::spawn({
            let pulls = pulls.clone();
            move || listener.incoming().for_each(|stream| serve(stream.unwrap(), &pulls))
        });
        let with_gh = |command: Ctl| {
            let settings = [
                ("GH_HOST", "github.localhost"),
                ("GH_REPO", "github.localhost/acme/shop"),
                ("GH_TOKEN", "made-up"),
                ("GH_NO_UPDATE_NOTIFIER", "1"),
            ];
            settings
                .into_iter()
                .fold(command.env("GH_CONFIG_DIR", &team.out), |command, (name, value)| command.env(name, value))
        };
        let land = |id: &str| {
            team.add(&node, id, "", &format!("echo {id} >> log"));
            with_gh(team.worker(&node, "--drain")).finish().printed();
        };
        let bodies = || pulls.lock().unwrap().iter().map(|pull| text(&pull["body"])).collect::<Vec<_>>();
        land("one");
        land("two");
        assert!(
            matches!(&bodies()[..], [body] if body.contains("`one`") && body.contains("`Do two`: test (receipt")),
            "{:?}",
            bodies()
        );
        assert!(with_gh(team.ctl(&node, "doctor")).finish().stdout.contains("is protected"));

        team.repo.git("fetch origin harness/landed");
        let head = team.repo.git("rev-parse FETCH_HEAD");
        team.repo.git(merge);
        team.repo.git("commit -m 'Land 2 items'");
        let merged = json!({"state": "closed", "merged_at": "2030-01-01T00:00:00Z", "head": {"sha": head}, "merge_commit_sha": team.repo.git("rev-parse HEAD")});
        pulls.lock().unwrap()[0].as_object_mut().unwrap().extend(merged.as_object().unwrap().clone());
        team.repo.git("push origin main");
        // Merging the two histories would conflict here.
        team.push("log", "one\nreworded\n");

        land("three");
        assert_eq!(team.server("show harness/landed:log"), "one\nreworded\nthree");
        team.server("merge-base --is-ancestor main harness/landed");
        assert!(
            matches!(&bodies()[..], [_, body] if body.contains("`three`") && !body.contains("`two`")),
            "{:?}",
            bodies()
        );
        assert_eq!(with_gh(team.ctl(&node, "report")).ok()["needsYou"], json!([]));
    }
}
