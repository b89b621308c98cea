//! Each format that `work import` recognizes.

use std::fs;
use std::time::{Duration, SystemTime};

use harness_proto::Timestamp;
use serde_json::{Value, json};

use super::{finish, listed, states};
use crate::support::{Api, Node, Repo, column, outside, text};

fn import(node: &Node, file: impl ToString) -> Value {
    ctl!(node, "work import -").input(&file.to_string()).ok()
}

fn ready_titles(node: &Node) -> Value {
    column(&ctl!(node, "work list --state ready").ok()["items"], "title")
}

/// A bead with links such as `blocks:a`.
fn bead(id: &str, links: &str, mut more: Value) -> String {
    let link = |(kind, target)| json!({"issue_id": id, "depends_on_id": target, "type": kind});
    more["dependencies"] = links.split(' ').filter_map(|link| link.split_once(':')).map(link).collect();
    more["id"] = id.into();
    more["title"] = id.into();
    format!("{more}\n")
}

#[test]
fn a_bead_is_not_freed_by_a_pinned_or_closed_parent_or_by_closed_grandchildren() {
    let node = Node::started("a");
    let (open, closed) = (json!({}), json!({"status": "closed"}));
    let file = [
        bead("pinned", "", json!({"status": "pinned"})),
        bead("under-pinned", "parent-child:pinned", open.clone()),
        bead("fan-in", "waits-for:pinned", open.clone()),
        bead("top", "", open.clone()),
        bead("middle", "parent-child:top", open.clone()),
        bead("bottom", "parent-child:middle", closed.clone()),
        bead("after-top", "blocks:top", open.clone()),
        bead("shut", "", closed),
        bead("after-shut", "blocks:shut", open.clone()),
        bead("under-shut", "parent-child:shut blocks:after-shut", open.clone()),
        bead("leaf", "parent-child:under-shut", open),
    ];
    import(&node, file.concat());
    assert_eq!(states(&node, "under-pinned after-shut"), "ready ready");
    assert_eq!(states(&node, "fan-in after-top leaf"), "parked blocked blocked");
}

#[test]
fn a_bead_that_is_parked_for_a_dependency_holds_back_its_descendants() {
    let node = Node::started("a");
    let open = |(id, links)| bead(id, links, json!({}));
    let file = [
        ("straggler", "parent-child:shut"),
        ("fan-in", "waits-for:shut"),
        ("a", "parent-child:fan-in"),
        ("b", "parent-child:a"),
        ("fallback", "conditional-blocks:straggler"),
        ("c", "parent-child:fallback"),
        ("hen", "blocks:egg"),
        ("egg", "blocks:hen"),
        ("d", "parent-child:egg"),
        ("free", ""),
        ("held", "blocks:straggler"),
        ("e", "parent-child:free parent-child:held"),
        ("dangling", "blocks:elsewhere"),
        ("f", "parent-child:dangling"),
    ];
    import(&node, bead("shut", "", json!({"status": "closed"})) + &file.map(open).concat());
    assert_eq!(ready_titles(&node), json!(["straggler", "f"]));
    finish(&node, "straggler");
    assert_eq!(states(&node, "b c d e"), "parked parked parked parked");
}

#[test]
fn only_what_beads_calls_ready_is_offered_and_nothing_is_dropped_unsaid() {
    let node = Node::started("a");
    let kept = json!({"assignee": "ann", "issue_type": "bug", "external_ref": "gh-9", "due_at": "2031-01-01T00:00:00Z", "new_field": "x"});
    let later = json!({"status": "deferred", "defer_until": "2999-01-01T00:00:00Z"});
    let file = [
        bead("task", "related:nowhere", kept.clone()),
        bead("epic", "", json!({"issue_type": "epic"})),
        bead("child", "parent-child:epic", json!({})),
        bead("finished-epic", "", json!({"issue_type": "epic"})),
        bead("closed", "parent-child:finished-epic", json!({"status": "closed"})),
        bead("unconfirmed-epic", "", json!({"issue_type": "epic"})),
        bead("closed-too", "parent-child:unconfirmed-epic", json!({"status": "closed"})),
        bead("after-it", "blocks:unconfirmed-epic", json!({})),
        bead("failed", "", json!({"status": "closed", "close_reason": "Failed in CI"})),
        bead("gate", "", json!({"issue_type": "gate"})),
        bead("gated", "blocks:gate", json!({})),
        bead("message", "", json!({"issue_type": "message"})),
        bead("wisp", "", json!({"ephemeral": true})),
        bead("pinned", "", json!({"status": "pinned"})),
        bead("after-pinned", "blocks:pinned", json!({})),
        bead("theirs", "", json!({"status": "in_progress", "assignee": "bob"})),
        bead("held", "blocks:closed", json!({"status": "blocked"})),
        bead("later", "", later),
        bead("under-later", "parent-child:later", json!({})),
        bead("if-failed", "conditional-blocks:failed", json!({})),
        bead("if-task-fails", "conditional-blocks:task", json!({})),
        bead("fan-in", "waits-for:epic", json!({})),
        bead("no-fan-out", "waits-for:task", json!({})),
        bead("outside", "blocks:external:other:api", json!({})),
        bead("ring-a", "blocks:ring-b", json!({})),
        bead("ring-b", "blocks:ring-a", json!({})),
        bead("merged-twice", "", json!({})),
        bead("merged-twice", "", json!({"status": "closed", "huge": "x".repeat(70_000)})),
    ];
    let summary = import(&node, file.concat());
    assert_eq!(listed(&node, "--state ready"), json!(["task", "child", "after-pinned", "if-failed", "no-fan-out"]));
    assert_eq!(states(&node, "finished-epic under-later merged-twice"), "done waiting done");
    assert_eq!(column(&summary["leftOut"], "item"), json!(["message", "merged-twice", "merged-twice"]));
    for named in ["external:other:api", "with bob", "only if task fails", "ring-a"] {
        assert!(summary["heldBack"].to_string().contains(named), "{named}: {summary}");
        assert!(ctl!(node, "report").ok()["needsYou"].to_string().contains(named));
    }
    let fields = &node.item("task")["fields"];
    assert!(kept.as_object().unwrap().iter().all(|(name, value)| fields[name] == *value), "{fields}");
    assert_eq!(fields["dependencies"], "related nowhere");

    finish(&node, "child");
    finish(&node, "task");
    assert_eq!(states(&node, "epic fan-in if-task-fails"), "done ready parked");
}

#[test]
fn a_message_holds_back_what_it_does_in_beads_and_a_cycle_through_closed_work_holds_back_nothing() {
    let node = Node::started("a");
    let message = || json!({"issue_type": "message"});
    let file = [
        bead("first", "", json!({})),
        bead("thread", "blocks:first", message()),
        bead("under-thread", "parent-child:thread", json!({})),
        bead("asked", "", json!({})),
        bead("question", "parent-child:asked", message()),
        bead("closed", "blocks:free", json!({"status": "closed"})),
        bead("free", "blocks:closed", json!({})),
    ];
    import(&node, file.concat());
    assert_eq!(listed(&node, "--state ready"), json!(["first", "free"]));
    finish(&node, "first");
    assert_eq!(states(&node, "thread under-thread asked"), "parked ready blocked");
}

#[test]
fn a_deferred_bead_wakes_by_itself() {
    let node = Node::started("a");
    let until = Timestamp::from(SystemTime::now() + Duration::from_secs(2));
    import(&node, bead("soon", "", json!({"status": "deferred", "defer_until": until})));
    assert_eq!(ctl!(node, "claim --wait 40s").ok()["item"], "soon");
    assert!(Timestamp::from(SystemTime::now()) >= until);
}

#[test]
fn what_is_too_large_or_secret_in_another_trackers_item_does_not_stop_the_import() {
    let node = Node::started("a");
    let description = format!("ghp_{} {}end", "a1B2c3D4e5F6".repeat(3), "long ".repeat(20_000));
    let labels: Vec<_> = (0..40).map(|n| format!(" label {n}")).collect();
    let summary = import(&node, bead("big", "", json!({"description": description, "labels": labels})));
    let said = summary["leftOut"].to_string();
    assert!(said.contains("a token") && said.contains("8 of its labels"), "{said}");
    let item = node.item("big");
    assert!(text(&item["body"]).starts_with("[masked] long") && text(&item["notes"][0]["text"]).ends_with("end"));
}

#[test]
fn a_dry_run_shows_what_would_happen_and_changes_nothing() {
    let node = Node::started("a");
    node.add(&["old"]);
    let file = [
        bead("old", "", json!({})),
        bead("new", "blocks:ghost", json!({})),
        bead("gone", "", json!({"status": "tombstone"})),
    ];
    let dry = || ctl!(node, "work import - --dry-run").input(&file.concat());
    let shown = dry().ok();
    assert_eq!([column(&shown["add"], "id"), column(&shown["skip"], "id")], [json!(["new"]), json!(["old"])]);
    let printed = dry().for_people().finish().printed();
    assert!(
        ["would import 1 item from beads", "ghost", "gone"].iter().all(|words| printed.contains(words)),
        "{printed}"
    );
    assert_eq!(listed(&node, ""), json!(["old"]));
}

#[test]
fn numbers_for_ids_and_an_array_are_ordinary_and_an_unknown_id_holds_back_one_item() {
    let node = Node::started("a");
    let file = "[\n {\"id\": 1, \"title\": \"a\", \"priority\": 1.0},\n {\"id\": 2.0, \"title\": \"b\", \"after\": [1.0]},\n \
                {\"id\": 3, \"title\": \"c\", \"after\": [99]}\n]";
    assert!(text(&import(&node, file)["heldBack"][0]["message"]).contains("99"));
    assert_eq!(states(&node, "1 2 3"), "ready blocked parked");
    let items = json!({"items": [[1, {"id": "api", "title": "t", "after": ["ghost"]}]]});
    assert_eq!(Api::connect(&node).ok("x", "work/import", &items)["heldBack"], json!(["api"]));

    let utf16: Vec<_> = "\u{feff}- [ ] Größe\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(node.dir().join("plan.md"), utf16).unwrap();
    ctl!(node, "work import plan.md").ok();
    assert_eq!(ready_titles(&node), json!(["a", "Größe"]));
    let prose = ctl!(node, "work import -").input("Some thoughts").refused(2, "invalid-request");
    assert!(text(&prose["hint"]).contains("- [ ]"));
}

#[test]
fn github_issues_come_in_with_any_fields_that_have_a_title() {
    let node = Node::started("a");
    let url = |repo: &str, number: u32| format!("https://github.localhost/acme/{repo}/issues/{number}");
    let blocker = |repo, number| json!({"nodes": [{"number": number, "state": "OPEN", "url": url(repo, number)}], "totalCount": 1});
    let comment = |by: &str| json!({"author": {"login": by}, "authorAssociation": by, "body": by, "createdAt": "2026-01-01T00:00:00Z"});
    let issues = json!([
        {"url": url("shop", 1), "title": "Epic", "state": "OPEN", "subIssues": {"nodes": [{"number": 2}]}},
        {"number": 2, "title": "Part", "body": "Do it", "labels": [{"name": "bug", "color": "f00"}], "assignees": [{"login": "ann"}],
         "comments": [comment("OWNER"), comment("NONE")], "closedAt": null, "stateReason": ""},
        {"number": 3, "title": "Later", "blockedBy": blocker("shop", 2)},
        {"url": url("shop", 4), "title": "Elsewhere", "blockedBy": blocker("lib", 2)},
        {"number": 5, "title": "No", "state": "CLOSED", "stateReason": "NOT_PLANNED"},
        {"number": 6, "title": "Old", "closed": true},
    ]);
    assert!(import(&node, issues)["leftOut"].to_string().contains("1 comment"));
    assert_eq!(states(&node, "gh-1 gh-2 gh-3 gh-4 gh-5 gh-6"), "blocked ready blocked parked cancelled done");
    let part = node.item("gh-2");
    assert_eq!([&part["labels"][0], &part["fields"]["assignees"], &part["parent"]], ["bug", "ann", "gh-1"]);
    assert_eq!(column(&part["notes"], "text"), json!(["OWNER"]));

    let choices = [
        ("state", json!("OPEN")),
        ("labels", json!([])),
        ("comments", json!([])),
        ("milestone", json!(null)),
        ("updatedAt", json!("2026-01-01T00:00:00Z")),
        ("id", json!("I_kwDO")),
        ("body", json!("")),
    ];
    for (field, value) in choices {
        let file = json!([{"title": field, field: value}]);
        assert_eq!([(); 2].map(|()| import(&node, &file)["added"].clone()), [1, 0], "{file}");
    }
    import(&node, json!([{"id": "I_kwDP", "title": "Leak", "body": format!("ghp_{}", "a1B2c3D4e5F6".repeat(3))}]));
    assert_eq!(node.item("I_kwDP")["body"], "[masked]");
}

#[test]
fn each_repository_keeps_its_own_task_number_one() {
    let node = Node::started("a");
    let file = json!({"tasks": [{"id": 1, "title": "First"}, {"id": 2, "title": "Second", "dependencies": [1]}]});
    let repos = ["one", "two"].map(|name| Repo::enrolled(&format!("repo = '{name}'\n")));
    for added in [2, 0] {
        for repo in &repos {
            assert_eq!(ctl!(node, "work import -").at(repo).input(&file.to_string()).ok()["added"], added);
        }
    }
    finish(&node, "tm-1");
    assert_eq!(ready_titles(&node), json!(["Second", "First"]));
}

#[test]
fn task_masters_tags_subtasks_and_dependencies_keep_their_meaning() {
    let node = Node::started("a");
    let subtasks = json!([
        {"id": 1, "title": "Schema", "status": "pending", "dependencies": []},
        {"id": 2, "title": "Queries", "status": "pending", "dependencies": [1.0]},
        {"id": 3, "title": "Docs", "status": "pending", "dependencies": ["2.2", "3"]},
    ]);
    let tasks = json!([
        {"id": 1, "title": "Setup", "description": "Start", "details": "Here", "testStrategy": "Run it", "priority": "high"},
        {"id": "2", "title": "Store", "status": "pending", "priority": "low", "dependencies": ["1"], "subtasks": subtasks},
        {"id": 3, "title": "Theirs", "status": "in-progress"},
        {"id": 4, "title": "Some day", "status": "deferred", "subtasks": [{"id": 1, "title": "Part", "status": "pending"}]},
    ]);
    let file = json!({"master": {"metadata": {"description": "x"}, "tasks": tasks}, "ui": {"tasks": [{"id": 1, "title": "Theme"}]}});
    assert_eq!(import(&node, serde_json::to_string_pretty(&file).unwrap())["added"], 9);
    assert_eq!((ready_titles(&node), listed(&node, "--label ui")), (json!(["Setup", "Theme"]), json!(["tm-ui-1"])));
    assert_eq!(node.item("tm-1")["body"], "Start\n\nDetails:\nHere\n\nTest strategy:\nRun it");
    finish(&node, "tm-1");
    assert_eq!(states(&node, "tm-2 tm-2.1 tm-2.2 tm-3 tm-4.1"), "blocked ready blocked parked parked");
    let docs = node.item("tm-2.3");
    assert_eq!([&docs["after"], &docs["priority"]], [&json!(["tm-2.2", "tm-3"]), &json!(3)]);

    let by_hand = import(&node, json!({"tasks": [{"id": 9, "title": "Short", "subtasks": ["Only a title", 7]}]}));
    assert_eq!([&node.item("tm-9.1")["title"], &by_hand["leftOut"][0]["item"]], ["Only a title", "tm-9"]);
}

#[test]
fn a_markdown_list_nests_as_parents_and_is_not_added_twice_as_it_is_worked_on() {
    let node = Node::started("a");
    let plan = "# Plan\n\nSome prose.\n\n- [ ] Login\n  With details.\n  - a plain point\n\t* [x] Form\n\t* [ ] Tests\n\n\
                ```md\n- [ ] An example\n```\n<!--\n- [ ] Hidden\n-->\n## Later\n1. [ ] Export\n   1) [ ] Tests\n- [-] Dropped\n- [x](a.link)\n";
    assert_eq!(import(&node, plan)["added"], 6);
    assert_eq!(ready_titles(&node), json!(["Tests", "Tests"]));
    let login = node.item(&text(&listed(&node, "--search login")[0]));
    assert_eq!(
        [&login["body"], &login["progress"]],
        [&json!("With details.\n- a plain point"), &json!({"done": 1, "total": 2})]
    );
    let later = plan.replace("- [ ] Login", "- [ ] New\n- [x] Login");
    assert_eq!(import(&node, later)["added"], 1);
}

#[test]
fn an_outlines_numbers_nest_with_no_indentation() {
    let node = Node::started("a");
    let plan = "- [ ] 1. Store\n- [x] 1.1 Schema\n  - A point\n\n- [ ]* 1.2 Tests\n- [ ] 10. Ship\n- [ ] 2 ways\n- [ ] 2.5 GB\n";
    import(&node, plan);
    assert_eq!(ready_titles(&node), json!(["1.2 Tests", "10. Ship", "2 ways", "2.5 GB"]));
    assert_eq!(ctl!(node, "work list --search store").ok()["items"][0]["progress"], json!({"done": 1, "total": 2}));
}

#[test]
fn spec_kits_markers_come_in_any_dress_and_its_closing_checklist_waits_for_the_tasks() {
    let node = Node::started("a");
    let tasks = "- [ ] T001 [USB] [P] Read from\n  the port\n- [ ] **T002** **[P]** `[US1, US2]` Write\n\
                 ## Validation Checklist\n- [ ] All contracts have tests\n";
    import(&node, tasks);
    assert_eq!(ready_titles(&node), json!(["[USB] Read from", "Write"]));
    assert_eq!([&node.item("T001")["body"], &node.item("T002")["labels"][1]], ["the port\n\nTask T001.", "US2"]);
}

#[test]
fn spec_kits_tasks_run_in_order_but_for_those_marked_parallel() {
    let node = Node::started("a");
    let tasks = "---\ndescription: x\n---\n# Tasks: Shop\n## Phase 1: Setup\n- [X] T001 Begin\n- [ ] T002 Frame\n## Phase 2\n\
                 - [ ] T003 [P] [US1] Cart\n- [ ] T004 [P] [US1] Order\n- [ ] T005 [US1] Pay (depends on T001, T003)\n";
    import(&node, tasks);
    assert_eq!(ready_titles(&node), json!(["Frame"]));
    finish(&node, "shop-T002");
    assert_eq!(listed(&node, "--state ready --label US1"), json!(["shop-T003", "shop-T004"]));
    assert_eq!(node.item("shop-T005")["after"], json!(["shop-T001", "shop-T003", "shop-T004"]));
    assert_eq!(import(&node, tasks.replace("Shop", "Blog"))["added"], 5);
}

#[test]
fn a_backlog_md_folder_has_its_own_statuses_and_spellings_of_ids() {
    let (node, repo) = (Node::started("a"), Repo::new());
    repo.write("backlog/config.yml", "statuses: [\"Next\", \"Doing\", \"Shipped\"]\n");
    for (file, fields) in [
        ("completed/task-1 - Old.md", "id: task-1\nstatus: Shipped"),
        ("tasks/task-2 - Now.md", "id: task-2\nstatus: Next\nassignee: @ann\ndependencies: [TASK-001]"),
        ("tasks/task-3 - Then.md", "id: task-3\nstatus: Next\ndependencies:\n  - 2"),
        ("tasks/task-4 - Theirs.md", "id: task-4\nstatus: Doing"),
        ("tasks/task-5 - Broken.md", "id: [task-5"),
        ("drafts/draft-1 - Idea.md", "id: draft-1\nstatus: Draft"),
    ] {
        repo.write(&format!("backlog/{file}"), &format!("---\ntitle: t\n{fields}\n---\n\nText\n"));
    }
    let said = ctl!(node, "work import .").at(&repo).ok()["leftOut"].to_string();
    assert!(said.contains("Idea") && said.contains("Broken"), "{said}");
    assert_eq!(states(&node, "task-1 task-2 task-3 task-4"), "done ready blocked parked");
    assert_eq!(node.item("task-2")["fields"]["assignee"], "@ann");

    repo.write("renamed/tasks/back-1 - A.md", "---\nid: BACK-1\ntitle: t\nstatus: To Do\n---\n");
    repo.write(
        "renamed/tasks/back-8 - B.md",
        "---\nid: BACK-8\ntitle: t\nstatus: To Do\ndependencies: [task-1]\n---\n",
    );
    ctl!(node, "work import renamed").at(&repo).ok();
    assert_eq!(node.item("BACK-8")["blockedBy"], json!(["BACK-1"]));
}

#[test]
#[ignore = "needs Backlog.md"]
fn what_the_real_backlog_md_writes_comes_in() {
    let (node, repo) = (Node::started("a"), Repo::new());
    let script = "backlog init demo --defaults --integration-mode none
        backlog task create 'First: this' -d 'Do it' --ac 'It works' -l a,b --priority high
        backlog task create Part -p 1
        backlog task create Second --dep task-1
        backlog task create Theirs -s 'In Progress' -a @ann";
    let program = outside("HARNESS_TEST_TOOLS", "backlog-md/node_modules/.bin/backlog");
    node.sh(&repo, &script.replace("backlog ", "\"$BACKLOG\" "))
        .env("BACKLOG", program)
        .env("HOME", node.dir())
        .finish()
        .printed();
    assert_eq!(ctl!(node, "work import backlog").at(&repo).ok()["added"], 4);
    assert_eq!(states(&node, "TASK-1 TASK-1.1 TASK-2 TASK-3"), "blocked ready blocked parked");
    let first = node.item("TASK-1");
    assert_eq!(
        [&first["title"], &first["priority"], &first["labels"]],
        [&json!("First: this"), &json!(1), &json!(["a", "b"])]
    );
    assert!(text(&first["body"]).contains("It works") && !text(&first["body"]).contains("<!--"));
}
