//! The threat model, the scores, the manifest and the bill of materials.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::{SETTINGS, allowing, folder};
use crate::support::{Node, column, text};

const DIMENSIONS: [&str; 5] = ["harnessFit", "compileConfidence", "taskCoverage", "toolSafety", "memoryUsefulness"];

#[test]
fn the_verdict_follows_from_the_findings() {
    let node = Node::new("a");
    for (rule, verdict, shell, network, status) in [
        ("Bash(ls)", "clean", false, false, 0),
        ("Bash(curl:*)", "medium", false, true, 0),
        ("Bash(*)", "high", true, true, 1),
    ] {
        folder(&node, "r", &[(SETTINGS, &allowing(&[rule]))]);
        let finished = ctl!(node, "audit threat-model r").finish();
        let model = finished.json();
        assert_eq!(
            json!([model["verdict"], model["shellAccess"], model["networkAccess"], model["exitCode"], finished.status]),
            json!([verdict, shell, network, status, status])
        );
    }
    assert!(
        ctl!(node, "audit threat-model r")
            .for_people()
            .finish()
            .stdout
            .contains("Secrets can be read, and there is a way out")
    );
}

#[test]
fn an_empty_folder_earns_nothing_and_neither_do_empty_files() {
    let node = Node::new("a");
    folder(
        &node,
        "r",
        &[("README.md", ""), ("AGENTS.md", "\n"), ("Cargo.toml", ""), ("tests/.keep", ""), (SETTINGS, "{}")],
    );
    folder(&node, "empty", &[]);
    for name in ["r", "empty"] {
        let score = ctl!(node, "audit score {name}").ok();
        assert!(
            DIMENSIONS.iter().chain(&["score"]).all(|key| score[key] == 0) && score["hardConstraints"] == "0/6",
            "{score}"
        );
        let genome = ctl!(node, "audit genome {name}").ok();
        assert_eq!(
            json!([genome["agent_topology"], genome["publish_readiness"], genome["verdict"]]),
            json!([[], 0.0, "blocked"])
        );
        let manifest = ctl!(node, "audit oia-manifest {name}").ok();
        assert_eq!(Vec::from_iter(manifest["layerAlignment"].as_object().unwrap().values()), [&json!("none"); 9]);
        assert_eq!(
            manifest["horizontalSpans"].as_object().unwrap().values().filter(|span| span["status"] == "none").count(),
            6
        );
    }
    for alert in ["score --alert-on-fit-below 1", "score --constraints", "genome --alert-on-risk-above 0.5"] {
        assert_eq!(ctl!(node, "audit {alert} empty").finish().status, 1, "{alert}");
    }
    ctl!(node, "audit genome empty --alert-on-risk-above NaN").refused(2, "invalid-request");
}

#[test]
fn each_value_is_the_sum_of_evidence_that_exists_and_a_risk_lowers_it() {
    let node = Node::new("a");
    ctl!(node, "mint --name r --template coding --confirm").ok();
    let files = [
        ("Cargo.toml", "[package]"),
        ("Cargo.lock", "version = 4"),
        ("tests/a.rs", "//"),
        (".github/workflows/ci.yml", "on: push"),
    ];
    let root = folder(&node, "r", &files);
    let good = ctl!(node, "audit score r --constraints --alert-on-fit-below 90").ok();
    for key in DIMENSIONS {
        let evidence = good["evidence"][key].as_array().unwrap();
        assert!(evidence.iter().all(|evidence| root.join(text(&evidence["file"])).exists()), "{evidence:?}");
        assert_eq!(good[key], evidence.iter().map(|evidence| evidence["points"].as_i64().unwrap()).sum::<i64>());
    }
    let genome = ctl!(node, "audit genome r").ok();
    assert_eq!(
        json!([good["grade"], good["archetype"], genome["repo_type"], genome["verdict"]]),
        json!(["A", "rust-crate", "rust_mcp_ci", "ready"])
    );
    ctl!(node, "audit oia-manifest r --check").refused(2, "not-found");
    ctl!(node, "audit oia-manifest r").for_people().finish().printed();
    assert_eq!(ctl!(node, "audit oia-manifest r --check").ok()["horizontalSpans"]["security"]["status"], "full");
    assert_eq!(ctl!(node, "audit score r --constraints --alert-on-fit-below 90").ok(), good);

    folder(&node, "r", &[(".claude/settings.local.json", &allowing(&["Bash"]))]);
    let bad = ctl!(node, "audit score r").ok();
    assert_eq!(
        json!([bad["toolSafety"], bad["grade"], ctl!(node, "audit genome r").ok()["verdict"]]),
        json!([50, "C", "blocked"])
    );
    ctl!(node, "audit oia-manifest r --check").refused(1, "verification-failed");
}

/// A project for each kind of lockfile.
pub fn locked(node: &Node) -> PathBuf {
    let cargo = format!(
        "[[package]]\nname = 'app'\nversion = '0.1.0'\ndependencies = ['itoa']\n\n[[package]]\nname = 'itoa'\nversion = '1.0.1+x'\n\
         source = 'registry+https://github.com/rust-lang/crates.io-index'\nchecksum = '{}'",
        "ab".repeat(32)
    );
    let npm = json!({"lockfileVersion": 3, "packages": {
        "": {"name": "app"},
        "node_modules/@a/b": {"version": "1.0.0", "dependencies": {"c": "2"}, "integrity": format!("sha512-{}==", "A".repeat(86))},
        "node_modules/@a/b/node_modules/c": {"version": "2.0.0"},
        "node_modules/c": {"version": "3.0.0", "dev": true},
    }});
    let uv = "[[package]]\nname = 'app'\nversion = '1'\nsource = {editable = '.'}\ndependencies = [{name = 'idna'}]\n\
              [[package]]\nname = 'idna'\nversion = '3.7'\n[[package]]\nname = 'ruff'\nversion = '0.5.0'";
    folder(
        node,
        "locked",
        &[
            ("Cargo.lock", &cargo),
            ("package-lock.json", &npm.to_string()),
            ("uv.lock", uv),
            ("old/package-lock.json", r#"{"lockfileVersion": 1, "dependencies": {"old": {"version": "1.0.0"}}}"#),
            (
                "pnpm/pnpm-lock.yaml",
                "lockfileVersion: '9.0'\n\npackages:\n\n  '@p/n@1.0.0':\n    resolution: {integrity: x}\n  /six@6.0.0(a@1.0.0):\n  /five/5.0.0_a@1.0.0:\n",
            ),
            ("yarn/yarn.lock", "# yarn lockfile v1\r\n\r\n\"@y/a@^1\", \"@y/a@^1.1\":\r\n  version \"1.2.0\"\r\n"),
            ("bun/bun.lock", r#"{"packages": {"bun": ["bun@1.1.0", "", {}, ""],},}"#),
            ("poetry/poetry.lock", "[[package]]\nname = 'Typing_Extensions'\nversion = '4.0'\ngroups = ['main']"),
            (
                "pipenv/Pipfile.lock",
                r#"{"default": {"six": {"version": "==1.16.0"}}, "develop": {"pytest": {"version": "==8.0"}}}"#,
            ),
            (
                "pip/requirements.txt",
                "\u{feff}-r other.txt\nFlask[async]==3.0.0 \\\n  --hash=sha256:0\nrich>=13 # any\n",
            ),
            (
                ".mcp.json",
                r#"{"mcpServers": {"a": {"command": "npx", "args": ["@m/s@1.0.0"]}, "far": {"url": "https://example.com/mcp"}}}"#,
            ),
        ],
    )
}

#[test]
fn the_bill_of_materials_has_every_lockfiles_packages_and_the_servers() {
    let node = Node::new("a");
    let root = locked(&node);
    let purls = |document: &Value| {
        let packages = document["packages"].as_array().unwrap().iter();
        packages
            .filter_map(|package| Some(package["externalRefs"][0]["referenceLocator"].as_str()?[4..].to_owned()))
            .collect::<std::collections::BTreeSet<_>>()
    };
    let document = ctl!(node, "audit sbom locked").for_people().ok();
    let wanted = "cargo/itoa@1.0.1%2Bx npm/%40a/b@1.0.0 npm/%40m/s@1.0.0 npm/%40p/n@1.0.0 npm/%40y/a@1.2.0 npm/bun@1.1.0 npm/c@2.0.0 npm/five@5.0.0 \
                  npm/old@1.0.0 npm/six@6.0.0 pypi/flask@3.0.0 pypi/idna@3.7 pypi/rich pypi/six@1.16.0 pypi/typing-extensions@4.0";
    assert_eq!(Vec::from_iter(purls(&document)).join(" "), wanted);
    assert_eq!(
        Vec::from_iter(&purls(&ctl!(node, "audit sbom locked --include-dev").ok()) - &purls(&document)),
        ["npm/c@3.0.0", "pypi/pytest@8.0", "pypi/ruff@0.5.0"]
    );
    assert!(column(&document["packages"], "name").as_array().unwrap().contains(&json!("far")));
    let id = |name: &str| {
        &document["packages"].as_array().unwrap().iter().find(|package| package["name"] == name).unwrap()["SPDXID"]
    };
    let edge = json!({"spdxElementId": id("@a/b"), "relationshipType": "DEPENDS_ON", "relatedSpdxElement": id("c")});
    assert!(document["relationships"].as_array().unwrap().contains(&edge));
    assert_eq!(ctl!(node, "audit sbom locked").ok(), document);

    std::fs::write(root.join("uv.lock"), "[[package").unwrap();
    assert!(
        text(&ctl!(node, "audit sbom locked --validate-only").refused(2, "invalid-request")["message"])
            .starts_with("uv.lock")
    );
}
