//! `source`, held to what git itself gives.

use std::path::Path;

use serde_json::Value;

use crate::support::{Node, Repo, text};

/// The state of the working files, checked against git and for having left `.git` as it was.
#[track_caller]
fn source(node: &Node, root: &Path) -> Value {
    let contents =
        || node.sh(root, "cd $(git rev-parse --git-dir); find . -type f | sort | xargs cksum").finish().printed();
    let before = contents();
    let source = ctl!(node, "source").at(root).ok();
    assert_eq!(contents(), before);
    let reference = "copy=$(mktemp -d); cp -Rp . $copy; cd $copy; git add -A; git write-tree; rm -rf $copy";
    assert_eq!(source["tree"], node.sh(root, reference).finish().printed());
    source
}

#[test]
fn each_kind_of_change_gives_gits_tree_and_another_state() {
    for format in ["sha1", "sha256"] {
        let (node, repo) = (Node::new("no-daemon"), Repo::init(&format!("--object-format {format}")));
        repo.write("a.txt", "one\n");
        repo.write(".gitignore", "ignored\n");
        let unborn = source(&node, &repo.root);
        assert_eq!([&unborn["commit"], &unborn["repo"], &unborn["clean"]], [&Value::Null, &Value::Null, &false.into()]);
        repo.commit();
        repo.write("ignored", "x");
        let clean = source(&node, &repo.root);
        assert_eq!([&clean["clean"], &clean["commit"]], [&true.into(), &Value::from(repo.git("rev-parse HEAD"))]);
        assert_eq!(clean["sourceStateId"], unborn["sourceStateId"]);

        let mut seen = vec![clean["sourceStateId"].clone()];
        for change in [
            "echo two > a.txt",
            "chmod +x a.txt",
            "mkdir d; echo new > 'd/caf\u{e9} \n.txt'",
            "ln -s a.txt link",
            "ln -sf nowhere link",
            "git add -A; echo three > a.txt",
            "rm a.txt",
            "mkdir a.txt; touch a.txt/inside",
        ] {
            node.sh(&repo, change).finish().printed();
            let changed = source(&node, &repo.root);
            assert!(changed["clean"] == false && !seen.contains(&changed["sourceStateId"]), "{change}");
            seen.push(changed["sourceStateId"].clone());
        }
    }
}

#[test]
fn no_git_setting_changes_the_state_id() {
    let (node, repo) = (Node::new("no-daemon"), Repo::new());
    node.sh(&repo, r"printf 'a\r\n' > crlf.txt; chmod +x README.md; echo crlf.txt > ../excludes").finish().printed();
    let expected = source(&node, &repo.root)["sourceStateId"].clone();
    let excludes = format!("core.excludesFile {}", repo.beside("excludes").display());
    for setting in
        ["core.autocrlf true", "core.fileMode false", "core.ignoreCase true", "diff.noprefix true", &excludes]
    {
        repo.git(&format!("config {setting}"));
        assert_eq!(source(&node, &repo.root)["sourceStateId"], expected, "{setting}");
    }
}

#[test]
fn changes_that_the_tree_does_not_show_are_not_clean() {
    let (node, repo, library) = (Node::new("no-daemon"), Repo::new(), Repo::new());
    repo.git(&format!("submodule add {} lib", library.root.display()));
    repo.commit();
    let clean = source(&node, &repo.root);
    assert_eq!(clean["clean"], true);
    for (change, undo) in [
        ("echo edit >> lib/README.md", "git -C lib checkout README.md"),
        ("git update-index --assume-unchanged src/app.rs; echo edit >> src/app.rs", "true"),
    ] {
        node.sh(&repo, change).finish().printed();
        let hidden = source(&node, &repo.root);
        assert!(
            hidden["tree"] == clean["tree"] && hidden["clean"] == false && hidden["beyondTree"] == true,
            "{hidden}"
        );
        assert_ne!(hidden["sourceStateId"], clean["sourceStateId"]);
        node.sh(&repo, undo).finish().printed();
    }
    node.sh(&repo, "git -C lib commit --allow-empty -m next").finish().printed();
    assert_ne!(source(&node, &repo.root)["tree"], clean["tree"]);
}

#[test]
#[cfg(target_os = "linux")]
fn paths_that_collide_by_case_are_refused_by_name() {
    let node = Node::new("no-daemon");
    ctl!(node, "source").refused(2, "invalid-request");
    for (path, named) in [("readme.md", "README.md"), ("SRC/other.rs", "SRC")] {
        let repo = Repo::new();
        repo.write(path, "");
        assert!(text(&ctl!(node, "source").at(&repo).refused(2, "invalid-request")["message"]).contains(named));
    }
}
