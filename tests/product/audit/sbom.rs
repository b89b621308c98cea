//! The bill of materials.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::folder;
use crate::support::{Node, column, text};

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
                "a/deep/go/module/go.mod",
                "module example.com/app\r\n\r\ngo 1.22\r\nrequire example.com/one v1.0.0\r\nrequire (\r\n\texample.com/two/v2 v2.1.0 // indirect\r\n\r\n\texample.com/old v0.1.0\r\n)\r\nreplace example.com/old => example.com/fork v0.2.0\r\n",
            ),
            (
                "a/deep/go/module/go.sum",
                "example.com/one v0.9.0/go.mod h1:a=\nexample.com/one v1.0.0 h1:b=\nexample.com/assert v1.1.0 h1:c=\n",
            ),
            (
                "php/composer.lock",
                r#"{"packages": [{"name": "acme/log", "version": "v3.5.0"}], "packages-dev": [{"name": "acme/unit", "version": "10.0.0"}]}"#,
            ),
            ("ruby/Gemfile.lock", "GEM\n"),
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
    let wanted = "cargo/itoa@1.0.1%2Bx composer/acme/log@v3.5.0 golang/example.com/fork@v0.2.0 golang/example.com/one@v1.0.0 \
                  golang/example.com/two/v2@v2.1.0 npm/%40a/b@1.0.0 npm/%40m/s@1.0.0 npm/%40p/n@1.0.0 npm/%40y/a@1.2.0 npm/bun@1.1.0 npm/c@2.0.0 npm/five@5.0.0 \
                  npm/old@1.0.0 npm/six@6.0.0 pypi/flask@3.0.0 pypi/idna@3.7 pypi/rich pypi/six@1.16.0 pypi/typing-extensions@4.0";
    assert_eq!(Vec::from_iter(purls(&document)).join(" "), wanted);
    assert_eq!(
        Vec::from_iter(&purls(&ctl!(node, "audit sbom locked --include-dev").ok()) - &purls(&document)),
        [
            "composer/acme/unit@10.0.0",
            "golang/example.com/assert@v1.1.0",
            "npm/c@3.0.0",
            "pypi/pytest@8.0",
            "pypi/ruff@0.5.0"
        ]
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

#[test]
fn a_lockfile_that_is_not_read_is_named_as_left_out() {
    let node = Node::new("a");
    let others = ["Gemfile.lock", "app/gradle.lockfile", "ios/a/b/c/Package.resolved", "web/packages.lock.json"];
    folder(&node, "r", &others.map(|path| (path, "")));
    let names_all = |words: &str| assert!(words.contains(&others.join(", ")), "{words}");
    names_all(&text(&ctl!(node, "audit sbom r").refused(2, "not-found")["message"]));

    folder(&node, "r", &[("requirements.txt", "rich==13.0\n")]);
    let shown = ctl!(node, "audit sbom r").for_people().finish();
    names_all(&shown.stderr);
    names_all(&text(&shown.ok()["comment"]));
    assert_eq!(ctl!(node, "audit sbom r --validate-only").ok()["leftOut"], json!(others));

    for (file, damaged) in [("go.mod", "<<<<<<< HEAD\n"), ("go.sum", "example.com/a\n"), ("composer.lock", "{}")] {
        let root = folder(&node, &format!("bad-{file}"), &[(file, damaged)]);
        assert!(text(&ctl!(node, "audit sbom").at(root).refused(2, "invalid-request")["message"]).starts_with(file));
    }
}
