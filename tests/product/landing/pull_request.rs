//! The real `gh` against a stand-in for GitHub's REST calls on pull requests and branches.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::CHECK;
use crate::support::github::Endpoint;
use crate::support::team::Team;
use crate::support::{Node, text};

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

#[test]
#[ignore = "needs gh"]
fn one_pull_request_stays_open_and_the_branch_goes_on_from_its_merge() {
    for merge in ["merge --squash FETCH_HEAD", "merge --no-ff --no-commit FETCH_HEAD"] {
        let (node, team) =
            (Node::started("a"), Team::new(&format!("[land]\nremote = 'origin'\npull_request = 'main'\n{CHECK}")));
        let pulls = Pulls::default();
        let github = Endpoint::serve({
            let pulls = pulls.clone();
            move |request| Some(answer(&request.method, &request.path, request.body, &mut pulls.lock().unwrap()).into())
        });
        let with_gh = |command| github.for_command(command);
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
