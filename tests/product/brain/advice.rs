//! What `recommend` says: the tools, the loop, earlier work and the nodes.

use serde_json::{Value, json};

use super::saved;
use crate::support::{Node, column, text, wait_for};

#[test]
fn a_task_finds_its_tool_by_what_it_asks_for_and_none_if_no_tool_offers_that() {
    let node = Node::new("a");
    let tools = saved(&[
        ("list_branches", "Lists the branches of a repository."),
        ("create_directory", "Makes a folder."),
        ("get_pull_request", "Gets one pull request."),
        ("merge_pull_request", "Merges a pull request."),
        ("move_file", "Moves a file."),
        ("page_hover", "Hovers over an element."),
    ]);
    let advise = |task: &str| ctl!(node, "brain recommend '{task}' --tools -").input(&tools).ok();
    for (task, tool) in [
        ("which branch is PR 240 targeting?", "get_pull_request"),
        ("notes.txt should be called todo.txt", "move_file"),
        ("rest the pointer on the badge until its hint shows", "page_hover"),
    ] {
        assert_eq!(advise(task)["tools"][0]["name"], tool, "{task}");
    }
    for task in ["rebase this onto main", "stash what I have for now", "book a flight to Oslo"] {
        let advice = advise(task);
        assert_eq!((&advice["tools"], &advice["nothingFits"]), (&json!([]), &json!(true)), "{task}");
    }
}

#[test]
fn our_own_tools_are_found_for_their_usual_tasks_and_not_for_others() {
    let node = Node::new("a");
    for (task, tool) in [
        ("file an issue for the flaky test", json!("work_add")),
        ("give me the next task", json!("work_claim")),
        ("run the tests", json!("check_run")),
        ("create a directory called build", Value::Null),
        ("///", Value::Null),
    ] {
        assert_eq!(ctl!(node, "brain recommend '{task}'").ok()["tools"][0]["name"], tool, "{task}");
    }
}

#[test]
fn the_loop_names_only_what_exists_and_publishes_last() {
    let node = Node::new("a");
    let names =
        ["work_find", "work_claim", "edit_file", "run_tests", "git_push", "run_tests_and_deploy", "get_release"];
    let tools = saved(&names.map(|name| (name, "")));
    let advice = ctl!(node, "brain recommend xyzzy --tools -").input(&tools).ok();
    assert_eq!((&advice["tools"], &advice["topology"]["shape"]), (&json!([]), &json!("solo")));

    let steps = &advice["implementationLoop"];
    assert_eq!(steps, &ctl!(node, "brain implementation-loop --tools -").input(&tools).ok()["steps"]);
    let expected: [(&str, &[&str]); 12] = [
        ("recall", &["work_find"]),
        ("inspect", &["work_find"]),
        ("route", &[]),
        ("plan", &["work_claim"]),
        ("execute", &["edit_file"]),
        ("test", &["run_tests"]),
        ("validate", &[]),
        ("benchmark", &["run_tests"]),
        ("optimize", &[]),
        ("receipt", &[]),
        ("handoff", &[]),
        ("publish", &["git_push"]),
    ];
    assert_eq!(column(steps, "id"), json!(expected.map(|(id, _)| id)));
    assert_eq!(column(steps, "preferredTools"), json!(expected.map(|(_, tools)| tools)));

    let commands = ctl!(node, "brain overview").ok()["cliCommands"].clone();
    for step in steps.as_array().unwrap() {
        let publishes = step["id"] == "publish";
        assert_eq!((step["mutation"] == "external", step["separateAuthorization"] == true), (publishes, publishes));
        assert!(step["commands"].as_array().unwrap().iter().all(|one| commands.as_array().unwrap().contains(one)));
    }
    assert!(steps[3]["commands"].as_array().unwrap().contains(&json!("claim")));
    assert!(!steps[11]["commands"].as_array().unwrap().contains(&json!("release")), "that one gives back a lease");
}

#[test]
fn recall_finds_earlier_items_notes_and_receipts() {
    let node = Node::started("a");
    assert_eq!(ctl!(node, "brain recommend anything").ok()["recall"]["state"], "unknown");
    assert_eq!(node.status()["space"], Value::Null, "asking for advice founds no space");

    ctl!(node, "work add 'Repair the invoice export' --id export").ok();
    ctl!(node, "work add 'Paint the shed' --id shed").ok();
    ctl!(node, "work note shed 'Invoices for paint are rounded wrongly'").ok();
    let receipt = ctl!(node, "run -- true --invoices").ok()["receipt"].clone();
    ctl!(node, "run -- true --unrelated").ok();

    let recall = ctl!(node, "brain recommend 'fix the invoices'").ok()["recall"].clone();
    let hits = recall["hits"].as_array().unwrap();
    let of_kind = |kind: &str| hits.iter().find(|hit| hit["kind"] == kind).unwrap();
    assert_eq!((hits.len(), &hits[0]["item"], &recall["complete"]), (3, &json!("export"), &json!(true)), "{recall}");
    assert!(of_kind("note")["item"] == "shed" && text(&of_kind("note")["by"]).ends_with("@a"));
    assert_eq!(
        [&of_kind("receipt")["receipt"], &of_kind("receipt")["text"]],
        [&receipt, &json!("passed: true --invoices")]
    );
    assert!(ctl!(node, "brain recommend invoices").for_people().finish().stdout.contains("rounded wrongly"));
}

#[test]
fn recall_on_a_large_board_reads_the_newest_items_and_says_so() {
    let node = Node::started("a");
    let line = |n| json!({"id": format!("i{n}"), "title": format!("Chore number{n}")}).to_string() + "\n";
    ctl!(node, "work import -").input(&(0..1200).map(line).collect::<String>()).ok();
    let recall = ctl!(node, "brain recommend 'number0 number1199'").ok()["recall"].clone();
    assert_eq!((column(&recall["hits"], "item"), &recall["complete"]), (json!(["i1199"]), &json!(false)));
}

#[test]
fn recommend_says_which_node_has_what() {
    let laptop = Node::new("laptop").running();
    let _rig = Node::new("rig").with_config("capabilities = ['fpga']").running().join(&laptop, "");
    let advice = wait_for("the rig's capabilities are known", || {
        Some(ctl!(laptop, "brain recommend 'flash the FPGA'").ok())
            .filter(|one| one["federation"]["needs"] != json!([]))
    });
    assert_eq!((&advice["federation"]["needs"], &advice["topology"]["node"]), (&json!(["fpga"]), &json!("rig")));
    assert_eq!(column(&advice["federation"]["nodes"], "name"), json!(["rig", "laptop"]));
    assert_eq!(column(&advice["federation"]["nodes"], "thisNode"), json!([false, true]));
    assert_eq!(ctl!(laptop, "brain recommend 'fix a typo'").ok()["topology"]["node"], Value::Null);
}
