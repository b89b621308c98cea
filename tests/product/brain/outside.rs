//! The brain on other people's tools. `.ci/run` runs these.

use serde_json::{Value, json};

use super::{named, tools_of};
use crate::support::{Node, Repo, column, length, outside, text};

#[test]
#[ignore = "needs HARNESS_TEST_DATA"]
fn a_right_tool_is_among_the_first_five_for_four_tasks_in_five() {
    let [tools, tasks] =
        ["ruflo/ruflo-tools.json", "ruflo/brain-tasks.json"].map(|path| outside("HARNESS_TEST_DATA", path));
    let tasks: Value = serde_json::from_slice(&std::fs::read(tasks).unwrap()).unwrap();
    let (node, cases) = (Node::new("a"), tasks["cases"].as_array().unwrap());
    let is_served = |case: &&Value| {
        let words = shell_words::join([text(&case["task"]), "--tools".into(), tools.display().to_string()]);
        let ranked = column(&ctl!(node, "brain recommend {words}").ok()["tools"], "name");
        ranked.as_array().unwrap().iter().take(5).any(|name| case["tools"].as_array().unwrap().contains(name))
    };
    let (served, missed): (Vec<_>, Vec<_>) = cases.iter().partition(is_served);
    println!("{} of {} tasks served", served.len(), cases.len());
    assert!(!served.is_empty() && served.len() * 5 >= cases.len() * 4, "missed: {missed:#?}");
}

#[test]
#[ignore = "needs HARNESS_TEST_DATA"]
fn each_of_ruflos_tools_is_in_exactly_one_domain() {
    let (node, tools) = (Node::new("a"), outside("HARNESS_TEST_DATA", "ruflo/ruflo-tools.json"));
    let answer = ctl!(node, "brain coverage --tools '{}'", tools.display()).ok();
    let assigned = column(&answer["assignments"], "tools");
    let mut names: Vec<_> =
        assigned.as_array().unwrap().iter().flat_map(|one| one.as_array().unwrap()).map(text).collect();
    let listed: Value = serde_json::from_slice(&std::fs::read(tools).unwrap()).unwrap();
    let mut expected: Vec<_> = listed["tools"].as_array().unwrap().iter().map(|tool| text(&tool["name"])).collect();
    names.sort();
    expected.sort();
    assert_eq!(names, expected);
    let coverage = &answer["coverage"];
    assert_eq!(coverage["classifiedToolCount"], names.len() - length(&coverage["fallbackClassifiedTools"]));
}

#[test]
#[ignore = "needs HARNESS_TEST_TOOLS"]
fn probe_reads_the_reference_filesystem_server() {
    let server = outside("HARNESS_TEST_TOOLS", "node_modules/@modelcontextprotocol/server-filesystem/dist/index.js");
    let (node, repo) = (Node::new("a"), Repo::new());
    repo.write(".mcp.json", &json!({"mcpServers": {"fs": {"command": "node", "args": [server, "."]}}}).to_string());
    let probed = ctl!(node, "brain probe --approve fs --timeout 40s").at(&repo).ok();
    assert_eq!(probed["servers"][0]["facts"]["healthy"], true, "{probed}");

    let tools = tools_of(&ctl!(node, "brain capabilities --domain files-code").at(&repo).ok());
    assert_eq!(
        [&named(&tools, "read_text_file")["risk"], &named(&tools, "write_file")["risk"]],
        ["read-only", "privileged"]
    );
    let advice = ctl!(node, "brain recommend 'make a new folder'").at(&repo).ok();
    assert_eq!([&advice["tools"][0]["name"], &advice["tools"][0]["server"]], ["create_directory", "fs"]);
}
