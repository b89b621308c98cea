//! Which paths conflict, and what counts as one repository.

use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::{Node, Repo, length, text};

/// Takes each pair in both orders.
#[track_caller]
fn assert_conflicts(pairs: &[(&str, &str, bool)]) {
    let (node, repo) = (Node::started("a"), Repo::new());
    for (first, second, conflict) in pairs.iter().flat_map(|(a, b, conflict)| [(a, b, conflict), (b, a, conflict)]) {
        let fence = ctl!(node, "lock --path '{first}'").at(&repo).fence();
        let other = ctl!(node, "lock --path '{second}'").at(&repo).finish();
        assert_eq!(other.status, if *conflict { 3 } else { 0 }, "{first} then {second}: {other:?}");
        for fence in other.json()["fence"].as_u64().into_iter().chain([fence]) {
            ctl!(node, "release {fence}").at(&repo).ok();
        }
    }
}

#[test]
fn scopes_conflict_when_some_path_could_lie_in_both() {
    assert_conflicts(&[
        ("src/**", "src/app.rs", true),
        ("src", "src/config", true),
        ("src/*/mod.rs", "src/auth/*", true),
        (".", "docs/a?.md", true),
        ("app/[id]/page.tsx", "app/*/page.tsx", true),
        ("not-there-yet.md", "**/*.rs", true),
        ("src/*/", "src/auth/deep/x.rs", true),
        ("src", "src-app", false),
        ("src/*.rs", "src/*.md", false),
        ("src/*", "src/auth/mod.rs", false),
        ("README.md", "**/*.rs", false),
        ("app/[id]/page.tsx", "app/i/page.tsx", false),
    ]);
}

#[test]
fn a_refused_request_holds_nothing() {
    let (node, repo) = (Node::started("a"), Repo::new());
    ctl!(node, "lock --path src --agent first").at(&repo).ok();
    assert_eq!(
        ctl!(node, "lock --path docs --resource db --path src/app.rs").at(&repo).refused(3, "held")["holder"],
        "first@a"
    );
    ctl!(node, "lock --path docs --resource db").at(&repo).ok();
}

#[test]
fn case_and_unicode_spellings_are_one_path() {
    assert_conflicts(&[
        ("Src/App.rs", "src/app.rs", true),
        ("SRC/*.RS", "src/app.rs", true),
        ("caf\u{e9}/x", "CAFE\u{301}", true),
        ("cafe", "caf\u{e9}", false),
    ]);
}

#[test]
fn two_spellings_of_a_checkout_reach_one_project() {
    // A symlink stands in for the second spelling on a volume that minds case.
    let (node, repo) = (Node::started("a"), Repo::new());
    let shouted = repo.beside("REPO");
    assert!(shouted.exists() || symlink(&repo.root, &shouted).is_ok());
    let fence = ctl!(node, "lock --path src").at(&repo).fence();
    ctl!(node, "lock --path '{}/SRC'", shouted.display()).at(&repo).refused(3, "held");
    ctl!(node, "release {fence}").at(&shouted).ok();
}

#[test]
fn every_checkout_of_a_repository_sees_one_lease() {
    let (a, repo) = (Node::started("a"), Repo::new());
    let fence = ctl!(a, "lock --path src/app.rs --agent owner").at(&repo).fence();
    let b = Node::started("b").join(&a, "");
    symlink(&repo.root, repo.beside("link")).unwrap();
    repo.git("worktree add ../linked");
    repo.git("worktree add --orphan -b pages ../orphan");
    repo.git("-C ../orphan commit --allow-empty --message unrelated");

    ctl!(a, "lock --path app.rs").at(repo.root.join("src")).refused(3, "held");
    for (node, dir) in [
        (&a, repo.beside("link")),
        (&a, repo.beside("linked")),
        (&a, repo.beside("orphan")),
        (&b, repo.clone_as("clone", "")),
    ] {
        assert_eq!(ctl!(node, "lock --path src/app.rs").at(&dir).refused(3, "held")["holder"], "owner@a", "{dir:?}");
    }
    let namesake = Repo::new();
    ctl!(a, "lock --path src/app.rs").at(&namesake).ok();
    assert_ne!(ctl!(a, "status").at(&repo).ok()["agent"], ctl!(a, "status").at(&namesake).ok()["agent"]);
    ctl!(a, "release {fence} --agent owner").at(repo.beside("linked")).ok();
}

#[test]
fn paths_are_taken_as_people_type_them_and_never_leave_the_repository() {
    let (node, repo) = (Node::started("a"), Repo::new());
    symlink("src", repo.root.join("alias"))
        .and_then(|()| symlink("/", repo.root.join("exit")))
        .and_then(|()| symlink("loop", repo.root.join("loop")))
        .unwrap();
    repo.git("worktree add nested/tree");
    let (src, absolute) = (repo.root.join("src"), format!("{}/src/new/*.rs", repo.root.display()));
    let typed = [
        (&repo.root, "./src/", "src"),
        (&repo.root, ".", "."),
        (&src, ".", "src"),
        (&src, "../README.md", "README.md"),
        (&src, "*.rs", "src/*.rs"),
        (&src, "a//b/../c", "src/a/c"),
        (&src, &absolute, "src/new/*.rs"),
        (&repo.root, "alias/app.rs", "src/app.rs"),
        (&repo.root, "alias/**/x", "src/**/x"),
        (&repo.root, "nested/tree/src/app.rs", "src/app.rs"),
    ];
    for (dir, path, stored) in typed {
        assert_eq!(ctl!(node, "lock --shared --path '{path}'").at(dir).ok()["paths"], json!([stored]), "{path}");
    }
    for path in ["..", "../repo-2/x", "/etc/passwd", "exit/etc", "loop/x", "*/../../x", "", "src\\app.rs"] {
        ctl!(node, "lock --path '{path}'").at(&repo).refused(2, "invalid-request");
    }
    ctl!(node, "lock --path src").refused(2, "invalid-request");
    assert_eq!(length(&node.leases()), typed.len());
}

#[test]
fn a_shallow_clone_gets_a_hint_until_the_project_names_itself() {
    let (node, repo) = (Node::started("a"), Repo::new());
    repo.commit();
    let shallow = repo.clone_as("shallow", "--depth 1");
    assert!(
        text(&ctl!(node, "lock --path src").at(&shallow).refused(2, "invalid-request")["hint"]).contains("--unshallow")
    );

    let id = text(&ctl!(node, "lock --path src").at(&repo).ok()["repo"]);
    assert_eq!(id, repo.git("rev-list --max-parents=0 HEAD"));
    repo.write("../shallow/.harness/project.toml", &format!("\u{feff}repo = \"{id}\"\r\n"));
    ctl!(node, "lock --path src").at(&shallow).refused(3, "held");

    repo.write(".harness/project.toml", "\nrepoo = \"x\"");
    assert_eq!(ctl!(node, "lock --path docs").at(&repo).refused(2, "invalid-config")["line"], 2);
}

#[test]
fn a_second_writer_in_one_worktree_is_warned_or_refused() {
    let (node, repo) = (Node::started("a"), Repo::new());
    let lock = |flags: &str| ctl!(node, "lock {flags}").at(&repo);
    lock("--path a --agent first").ok();
    for harmless in ["--path b --agent first", "--path c --shared --agent reader", "--resource db --agent other"] {
        assert_eq!(lock(harmless).finish().stderr, "");
    }
    let second = lock("--path d --agent second").finish();
    assert!(text(&second.ok()["warnings"][0]).contains("first@a") && second.stderr.contains("warning"), "{second:?}");

    repo.write(".harness/project.toml", "worktree_per_writer = true");
    lock("--path e --agent third").refused(3, "worktree-in-use");
    repo.git("worktree add ../own");
    assert!(lock("--path e --agent third").at(repo.beside("own")).ok()["warnings"].is_null());
}
