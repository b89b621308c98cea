//! Stored routers that can't be read, or that an earlier release wrote.

use data_encoding::BASE64;
use harness_proto::Digest;
use serde_json::{Value, json};

use super::rows::{EASY, HARD, predict, row, train};
use crate::support::{Node, text};

/// A copy of the node, whose router's records have been edited.
fn edited(node: &Node, edit: impl FnOnce(&mut Vec<Value>)) -> Node {
    ctl!(node, "backup file").ok();
    let backup = std::fs::read_to_string(node.dir().join("file")).unwrap();
    std::fs::remove_file(node.dir().join("file")).unwrap();
    let (heading, dump) = backup.split_once('\n').unwrap();
    let lines: Vec<_> = dump.lines().collect();
    let is_routers = |line: &&str| line.starts_with(r#"{"path":["router","#);
    let own = lines.iter().position(is_routers).unwrap()..lines.iter().rposition(is_routers).unwrap() + 1;
    let mut records = lines[own.clone()].iter().map(|line| line.parse().unwrap()).collect();
    edit(&mut records);
    let records: Vec<_> = records.iter().map(Value::to_string).collect();
    let dump = dump.replace(&lines[own].join("\n"), &records.join("\n"));
    let mut heading: Value = heading.parse().unwrap();
    heading["dump"] = json!({"bytes": dump.len(), "digest": Digest::of(&dump)});
    let copy = Node::new("a");
    std::fs::write(copy.dir().join("file"), format!("{heading}\n{dump}")).unwrap();
    ctl!(copy, "restore file --yes").ok();
    copy.running()
}

fn value_at<'a>(records: &'a mut [Value], path: &Value) -> &'a mut Value {
    &mut records.iter_mut().find(|record| record["path"] == *path).expect("the record")["value"]
}

fn with_record(node: &Node, path: &Value, value: &Value) -> Node {
    edited(node, |records| *value_at(records, path) = value.clone())
}

#[test]
fn a_router_stored_without_its_held_out_predictions_is_tested_as_it_opens() {
    let new = Node::started("a");
    let picks = train(&new, "", (0..40).map(row))["picks"].clone();
    let old = edited(&new, |records| {
        let chunks: Vec<_> = records.extract_if(.., |record| record["path"][1] == "artifact").collect();
        let bytes = chunks.iter().flat_map(|chunk| BASE64.decode(text(&chunk["value"]).as_bytes()).unwrap());
        let artifact = String::from_utf8(bytes.collect()).unwrap();
        let artifact = format!("{}}}", artifact.rsplit_once(r#","held_out":"#).unwrap().0);
        records.insert(0, json!({"path": chunks[0]["path"], "value": BASE64.encode(artifact.as_bytes())}));
        value_at(records, &json!(["router", "version", 1]))["digest"] = json!(Digest::of(&artifact));
    });
    assert_eq!(ctl!(old, "route status").ok()["incumbent"]["picks"], picks);
    for (prompt, model) in [(EASY, "small"), (HARD, "large")] {
        let picked = ctl!(old, "route pick '{prompt} unit77x'").ok();
        assert_eq!(json!([picked["model"], picked["routedBy"]]), json!([model, "blend"]));
        assert_eq!(predict(&old, "", prompt), predict(&new, "", prompt));
    }
}

#[test]
fn a_damaged_router_gives_way_to_untrained_picks_and_can_be_replaced() {
    let whole = Node::started("a");
    train(&whole, "", (0..40).map(row));
    train(&whole, "", (0..44).map(row));
    ctl!(whole, "route trial --share 0.5").ok();
    for (path, value) in
        [(json!(["router", "artifact", 1, 0]), json!("AAAA")), (json!(["router", "version", 1]), json!({}))]
    {
        let node = with_record(&whole, &path, &value);
        let picked = ctl!(node, "route pick '{EASY} unit8'").ok();
        assert_eq!(json!([picked["model"], picked["routedBy"]]), json!(["opus", "untrained"]));
        assert!(text(&picked["notice"]).contains("router 1 is damaged"), "{picked}");
        ctl!(node, "route outcome {} --quality 1", text(&picked["decision"])).ok();
        assert!(ctl!(node, "route status").for_people().finish().printed().contains("router 1 is damaged"));
        ctl!(node, "route trial --share 0.2").refused(2, "not-found");
        assert_eq!(train(&node, "", (0..40).map(row))["role"], "incumbent");
        assert_eq!(ctl!(node, "route pick '{EASY} unit8'").ok()["model"], "small");
        assert_eq!(ctl!(node, "route status").ok()["damaged"], json!([]));
    }

    let node = with_record(&whole, &json!(["router", "artifact", 2, 0]), &json!("AAAA"));
    let status = ctl!(node, "route status").ok();
    assert_eq!(json!([status["damaged"], status["challenger"], status["share"]]), json!([[2], null, 0.0]));
    assert_eq!(ctl!(node, "route pick '{EASY} unit8'").ok()["routedBy"], "blend");
}
