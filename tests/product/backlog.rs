//! `work import` and `work export`.

mod formats;
mod parents;
mod real_beads;
mod search;
mod stand_in;
mod strangers;
mod sync;

use serde_json::{Value, json};

use crate::support::{Api, Node, Repo, column, length, text};

const BEADS: &str = r#"{"_type":"issue","id":"bd-3","title":"Ship it","status":"open","priority":0,"dependencies":[{"issue_id":"bd-3","depends_on_id":"bd-2","type":"blocks"},{"issue_id":"bd-3","depends_on_id":"bd-9","type":"blocks"}]}
{"_type":"memory","key":"style","value":"tabs"}
{"id":"bd-1","title":"Design","status":"closed","close_reason":"agreed","priority":1}
{"id":"bd-2","title":"Build","description":"All of it","acceptance_criteria":"It works","status":"in_progress","labels":["core"],"a_later_field":1,"dependencies":[{"depends_on_id":"bd-1","type":"blocks"},{"depends_on_id":"bd-3","type":"related"}],"comments":[{"id":1,"author":"builder","text":"half done","created_at":"2026-03-01T10:00:00.123456789-08:00"}]}
{"id":"bd-3.1","title":"Child of a blocked issue","status":"open","dependencies":[{"depends_on_id":"bd-3","type":"parent-child"}]}
{"id":"bd-4","title":"Epic","status":"open","dependencies":[{"depends_on_id":"bd-4.1","type":"blocks"}]}
{"id":"bd-4.1","title":"Child of the epic","status":"open","dependencies":[{"depends_on_id":"bd-4","type":"parent-child"}]}
{"id":"bd-5","title":"Some day","status":"deferred"}
{"id":"bd-9","title":"Deleted","status":"tombstone"}
"#;

/// The ids that `work list` gives with these flags.
fn listed(node: &Node, flags: &str) -> Value {
    column(&ctl!(node, "work list {flags}").ok()["items"], "id")
}

fn states(node: &Node, ids: &str) -> String {
    ids.split(' ').map(|id| text(&node.item(id)["state"])).collect::<Vec<_>>().join(" ")
}

fn finish(node: &Node, id: &str) {
    ctl!(node, "claim {id}").ok();
    ctl!(node, "done --item {id}").ok();
}

#[test]
fn a_beads_export_comes_in_with_its_dependencies_and_only_once() {
    let node = Node::started("a");
    let first = ctl!(node, "work import -").input(BEADS).ok();
    assert_eq!((&first["added"], column(&first["leftOut"], "item")), (&json!(7), json!(["line 2", "bd-9"])));
    assert_eq!(
        states(&node, "bd-1 bd-2 bd-3 bd-3.1 bd-4 bd-4.1 bd-5"),
        "done parked blocked blocked blocked ready parked"
    );
    let build = node.item("bd-2");
    assert_eq!(
        [&build["body"], &build["after"], &build["labels"]],
        [&json!("All of it\n\nAcceptance criteria:\nIt works"), &json!(["bd-1"]), &json!(["core"])]
    );
    assert_eq!(build["notes"], json!([{"by": "builder", "at": "2026-03-01T18:00:00.123Z", "text": "half done"}]));

    let as_windows_saves_it = format!("\u{feff}{}", BEADS.replace('\n', "\r\n\r\n"));
    let second = ctl!(node, "work import -").input(&as_windows_saves_it).ok();
    assert_eq!([&second["added"], &second["skipped"]], [0, 7]);
}

#[test]
fn an_export_imports_into_an_equal_board() {
    let (from, to, repo) = (Node::started("a"), Node::started("b"), Repo::new());
    ctl!(from, "work import -").input(BEADS).ok();
    ctl!(from, "work add paths --id paths --path README.md --path 'src/**' --max-attempts 9").at(&repo).ok();
    ctl!(from, "work edit bd-5 --after paths").ok();
    ctl!(from, "work cancel bd-4").ok();
    let export = |node: &Node| {
        let mut lines: Vec<_> =
            ctl!(node, "work export").for_people().finish().stdout.lines().map(String::from).collect();
        lines.sort();
        lines
    };
    std::fs::write(to.dir().join("file"), export(&from).join("\n")).unwrap();
    assert_eq!(ctl!(to, "work import file").ok()["added"], 8);
    assert_eq!(export(&to), export(&from));
}

#[test]
fn lines_with_no_id_are_not_added_twice() {
    let node = Node::started("a");
    let file = "{\"title\": \"Tidy\"}\n{\"title\": \"Tidy\", \"priority\": 0}\n";
    assert_eq!([(); 2].map(|()| ctl!(node, "work import -").input(file).ok()["added"].clone()), [2, 0]);
    assert_eq!(column(&ctl!(node, "work list").ok()["items"], "priority"), json!([0, 2]));
}

#[test]
fn one_bad_line_stops_the_whole_file_and_is_named() {
    let node = Node::started("a");
    let good: String = (0..600).map(|n| format!("{{\"id\": \"ok-{n}\", \"title\": \"fine\"}}\n")).collect();
    let cases = [
        (r#"{"id": "x", "title": "cut"#, "invalid-request", "JSON"),
        (r#"{"id": "x"}"#, "invalid-request", "title"),
        (r#"{"id": "x", "title": "t", "priority": "high"}"#, "invalid-request", "priority"),
        (r#"{"id": "x", "title": "t", "lables": []}"#, "invalid-request", "lables"),
        (r#"{"id": "x", "title": "t", "repo": "r", "paths": ["../up"]}"#, "invalid-request", "../up"),
        (r#"{"id": "ok-7", "title": "t"}"#, "invalid-request", "line 8"),
        (
            "{\"id\": \"x\", \"title\": \"t\", \"after\": [\"y\"]}\n{\"id\": \"y\", \"title\": \"t\", \"after\": [\"x\"]}",
            "dependency-cycle",
            "x -> y -> x",
        ),
    ];
    for (bad, code, word) in cases {
        let error = ctl!(node, "work import -").input(&format!("{good}\n{bad}\n")).refused(2, code);
        assert!(
            error["line"] == 602
                && text(&error["message"]).starts_with("line 602")
                && text(&error["message"]).contains(word),
            "{error}"
        );
    }
    assert_eq!(length(&ctl!(node, "work list").ok()["items"]), 0);
}

#[test]
fn a_cycle_of_any_length_is_refused_in_a_short_message() {
    let node = Node::started("a");
    for field in ["parent", "after"] {
        let line = |n: u32| {
            let next = format!("n{}", (n + 1) % 2000);
            let link = if field == "after" { json!([next]) } else { json!(next) };
            format!("{}\n", json!({"id": format!("n{n}"), "title": "t", field: link}))
        };
        let file: String = (0..2000).map(line).collect();
        let message = text(&ctl!(node, "work import -").input(&file).refused(2, "dependency-cycle")["message"]);
        assert!(message.contains("in part") && message.len() < 1500, "{message}");
    }
}

#[test]
fn a_long_chain_written_backwards_is_put_in_order() {
    let node = Node::started("a");
    let link = |n: u32| {
        json!({"id": format!("n{n}"), "title": "t", "after": Vec::from_iter((n > 0).then(|| format!("n{}", n - 1)))})
            .to_string()
            + "\n"
    };
    assert_eq!(ctl!(node, "work import -").input(&(0..5000).rev().map(link).collect::<String>()).ok()["added"], 5000);
    assert_eq!(column(&ctl!(node, "work list --state ready").ok()["items"], "id"), json!(["n0"]));
}

#[test]
fn hand_written_lines_lose_nothing_silently() {
    let (node, repo) = (Node::started("a"), crate::support::Repo::new());
    let import = |lines: &str| ctl!(node, "work import -").at(&repo).input(lines);
    let mixed = "{\"title\": \"a\", \"description\": \"x\"}\n{\"title\": \"b\", \"after\": [\"c\"]}";
    assert_eq!(import(mixed).refused(2, "invalid-request")["line"], 2);
    assert_eq!(import(&mixed.replace("description", "url")).refused(2, "invalid-request")["line"], 2);
    for body in ["one", "two"] {
        assert_eq!(import(&json!({"title": "same", "body": body}).to_string()).ok()["added"], 1);
    }
    std::os::unix::fs::symlink("src", repo.root.join("link")).unwrap();
    import(r#"{"id": "p", "title": "p", "paths": ["./docs/", "link/app.rs"]}"#).ok();
    assert_eq!(node.item("p")["paths"], json!(["docs", "src/app.rs"]));
    assert_eq!(ctl!(node, "status --space nope").ok()["problem"]["code"], "not-found");
}

#[test]
fn the_largest_items_are_exported_in_small_pages_and_imported_whole() {
    let [from, to] = ["a", "b"].map(Node::started);
    let mut api = Api::connect(&from);
    // JSON writes the first of these as six bytes, and a terminal drops the second.
    let escaped = "\u{1}\u{7f}".repeat(32 << 10);
    let big = |id: &str, notes: usize, text: &str| {
        let notes: Vec<_> =
            (0..notes).map(|n| json!({"by": n.to_string(), "at": "2026-01-31T09:00:00Z", "text": text})).collect();
        json!({"id": id, "title": id, "body": escaped, "notes": notes})
    };
    let items = [big("nine", 9, &"x".repeat(64 << 10)), big("escaped", 15, &escaped), big("most", 500, "short")];
    api.ok("x", "work/import", &json!({"items": Vec::from_iter((1..).zip(&items))}));
    from.add(&["last"]);
    ctl!(from, "work edit nine --after last").ok();

    let page = api.ok("x", "work/export", &json!({"fromNote": 0}));
    assert!(page.to_string().len() < 2 << 20 && page["nextNote"] != 0);
    let export = |node: &Node| {
        let mut lines = ctl!(node, "work export").finish().lines().as_array().unwrap().clone();
        lines.sort_by_key(|item| text(&item["id"]));
        lines
    };
    let exported = export(&from);
    assert!(
        exported[0]["body"] == escaped && column(&exported[0]["notes"], "text") == column(&items[1]["notes"], "text")
    );
    let file: String = exported.iter().map(|item| format!("{item}\n")).collect();

    let broken = format!("{file}{}", json!({"id": "own", "title": "t", "after": ["own"]}));
    assert_eq!(ctl!(to, "work import -").input(&broken).refused(2, "dependency-cycle")["line"], 5);
    assert_eq!(export(&to).len(), 0);
    assert_eq!(ctl!(to, "work import -").input(&file).ok(), json!({"added": 4, "skipped": 0}));
    assert!(export(&to) == exported);
}

#[test]
fn the_parts_of_an_import_that_was_cut_short_never_show() {
    let node = Node::started("a");
    let note = json!({"by": "x", "at": "2026-01-31T09:00:00Z", "text": "stray"});
    for content in [json!({"body": "stray"}), json!({"notes": {"after": 0, "notes": [note]}})] {
        Api::connect(&node).ok(
            "x",
            "work/import-step",
            &json!({"items": [], "part": {"id": "cut", "content": content}}),
        );
    }
    node.add(&["cut"]);
    assert!(!node.item("cut").to_string().contains("stray"));
}

#[test]
fn two_imports_of_one_item_do_not_mix_their_notes() {
    let node = Node::started("a");
    let notes = |after: u32, text: &str| {
        let note = json!({"by": "x", "at": "2026-01-31T09:00:00Z", "text": text});
        json!({"items": [], "part": {"id": "big", "content": {"notes": {"after": after, "notes": [note]}}}})
    };
    let mut api = Api::connect(&node);
    // The same part may come again, from a second run of the same file.
    for step in [notes(0, "ours"), notes(0, "ours")] {
        api.ok("x", "work/import-step", &step);
    }
    let theirs = json!({"by": "x", "at": "2026-01-31T09:00:00Z", "text": "t".repeat(64 << 10)});
    let file = json!({"id": "big", "title": "theirs", "notes": vec![theirs; 9]}).to_string();
    ctl!(node, "work import -").input(&file).refused(3, "already-exists");

    api.ok("x", "work/import-step", &notes(1, "ours too"));
    let sent = json!({"id": "big", "content": {"sent": {"body": false, "notes": 2}}});
    api.ok("x", "work/import-step", &json!({"items": [{"id": "big", "title": "ours"}], "part": sent}));
    assert_eq!(column(&node.item("big")["notes"], "text"), json!(["ours", "ours too"]));
}
