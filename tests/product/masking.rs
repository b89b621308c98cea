//! Secrets in what a command prints, and who may read that.

use serde_json::json;

use crate::support::{Api, Node, text, wait_for};

fn last_run(node: &Node) -> String {
    wait_for("the receipt is there", || {
        ctl!(node, "receipts list --kind run").ok()["receipts"][0]["id"].as_str().map(String::from)
    })
}

#[test]
fn values_are_masked_by_their_names_and_other_words_are_left() {
    let node = Node::started("a");
    let harmless = "postgresql://db PASS: test_x MONKEY=1 PWD=/home/x tokens=120";
    let script = format!(
        r#"printf STRIPE_; sleep 0.05; printf KEY=hun; sleep 0.05; echo ter1
        echo 'export X_TOKEN="hunter2 too"' '{{"db_pass": "hunter3"}}'
        echo curl -u user:hunter4 >&2
        echo "{harmless} $PGPASSWORD""#
    );
    std::fs::write(node.dir().join("script"), script).unwrap();
    let run = ctl!(node, "run -- env DB_PASS=hunter5 sh script -u user:hunter6 --password hunter7");
    run.env("PGPASSWORD", "postgres").finish().printed();

    let id = last_run(&node);
    let logs = ctl!(node, "receipts logs {id}").ok();
    let expected = format!(
        "STRIPE_KEY=[masked]\nexport X_TOKEN=\"[masked]\" {{\"db_pass\": \"[masked]\"}}\n{harmless} [masked]\n"
    );
    assert_eq!([text(&logs["stdout"]), text(&logs["stderr"])], [expected, "curl -u user:[masked]\n".into()]);
    let receipt = ctl!(node, "receipts show {id}").ok().to_string();
    assert!(receipt.contains("DB_PASS=[masked]") && !receipt.contains("hunter"), "{receipt}");
    let error = ctl!(node, "work import DB_PASS=hunter8").refused(2, "invalid-request");
    assert!(text(&error["message"]).contains("DB_PASS=[masked]"), "{error}");
}

#[test]
fn secrets_in_urls_pairs_and_phrases_are_masked_and_diagnostics_are_left() {
    let node = Node::started("a");
    let sample = r#"postgres://u:«pa/ss9»@h/db https://«4f2a9c81d7e03b654f2a»@example.com/1
{"name":"DB_PASSWORD","value":"«hunter2»"} SMTPPASS=«abc» stripe_key_live=«abc»
DB_PASS=«correct horse battery»
can't log in with «swordfish9»
SyntaxError: Unexpected token: '}'
test_password: AssertionError: 1 != 2
let api_key: Option<String>
"#;
    std::fs::write(node.dir().join("output"), sample.replace(['«', '»'], "")).unwrap();
    ctl!(node, "run -- cat output").env("DATABASE_URL", "postgres://app:swordfish9@db/x").finish().printed();
    let parts = sample.split(['«', '»']).enumerate();
    let expected: String = parts.map(|(n, part)| if n % 2 == 1 { "[masked]" } else { part }).collect();
    assert_eq!(text(&ctl!(node, "receipts logs {}", last_run(&node)).ok()["stdout"]), expected);
}

#[test]
fn only_those_who_can_work_read_output() {
    let node = Node::started("a");
    let guest = Node::started("guest").join(&node, "--role guest");
    let observer = Node::started("observer").join(&node, "--role observer");
    ctl!(node, "run -- echo printed").finish().printed();
    let id = last_run(&guest);
    assert_eq!(ctl!(guest, "receipts logs {id}").ok()["stdout"], "printed\n");
    assert_eq!(last_run(&observer), id);
    ctl!(observer, "receipts logs {id}").refused(6, "denied");

    for (actions, expected) in [("read", 403), ("read --can tokens", 403), ("claim", 403), ("read --can claim", 200)] {
        let token = text(&ctl!(node, "token create --agent bot --can {actions}").ok()["token"]);
        let (status, reply) =
            Api::connect(&node).showing(&token).post("bot", "receipts/logs", &json!({"id": id}).to_string());
        assert_eq!(status, expected, "{actions}: {reply}");
    }
}
