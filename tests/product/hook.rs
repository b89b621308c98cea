//! `harnessctl hook`, with events as the hosts send them.

use std::path::Path;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{Api, Ctl, Node, Repo, text, wait_until};

pub fn event(cwd: &Path, name: &str, more: Value) -> String {
    let mut event = json!({"session_id": "s", "transcript_path": null, "cwd": cwd, "hook_event_name": name});
    event.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    event.to_string()
}

pub fn edit(cwd: &Path, file: &str) -> String {
    event(cwd, "PreToolUse", json!({"tool_name": "Edit", "tool_input": {"file_path": cwd.join(file)}}))
}

/// What the hook printed, or null. It runs outside the repository, so only the event says where it is.
#[track_caller]
pub fn answer(hook: Ctl, event: &str) -> Value {
    let printed = hook.for_people().input(event).finish().printed();
    if printed.is_empty() { Value::Null } else { serde_json::from_str(&printed).unwrap() }
}

/// The reason for the denial, or nothing if the call may go on.
#[track_caller]
pub fn denial(node: &Node, agent: &str, event: &str) -> String {
    let output = answer(ctl!(node, "hook --agent {agent}"), event)["hookSpecificOutput"].clone();
    let Some(decision) = output.get("permissionDecision") else { return String::new() };
    assert!(decision == "deny" && output["hookEventName"] == "PreToolUse" && output.get("additionalContext").is_none());
    text(&output["permissionDecisionReason"])
}

fn context(node: &Node, agent: &str, event: &str) -> String {
    answer(ctl!(node, "hook --agent {agent}"), event)["hookSpecificOutput"]["additionalContext"]
        .as_str()
        .unwrap_or("")
        .into()
}

#[test]
fn no_edit_or_patch_reaches_a_held_file() {
    let (a, repo) = (Node::started("a"), Repo::enrolled(""));
    ctl!(a, "work add 'Fix the app' --id fix --path src/app.rs --path held").at(&repo).ok();
    ctl!(a, "claim fix --agent ann").ok();
    let (b, clone) = (Node::started("b").join(&a, ""), repo.clone_as("clone", ""));
    std::os::unix::fs::symlink("src", clone.join("link")).unwrap();

    let reason = denial(&b, "bob", &edit(&clone, "src/app.rs"));
    for part in ["src/app.rs", "ann@a", "fix (Fix the app)", "harnessctl send ann@a", "--wait"] {
        assert!(reason.contains(part), "{reason}");
    }
    let tool = |name, input| event(&clone.join("src"), "PreToolUse", json!({"tool_name": name, "tool_input": input}));
    let mut attempts =
        Vec::from(["SRC/App.rs", "link/app.rs", "new/../src/app.rs", "held/a\\*\n.rs"].map(|file| edit(&clone, file)));
    attempts.push(tool("NotebookEdit", json!({"notebook_path": clone.join("held/n.ipynb")})));
    attempts.push(event(
        b.dir(),
        "PreToolUse",
        json!({"tool_name": "Write", "tool_input": {"file_path": clone.join("src/app.rs")}}),
    ));
    for line in [
        "*** Update File: app.rs",
        "*** Delete File: ../src/app.rs\r",
        "*** Update File: x\n*** Move to: app.rs",
        "*** Add File: ../held/new",
    ] {
        let patch = format!("*** Begin Patch\n*** Add File: free.rs\n+x\n{line}\n*** End Patch");
        attempts.push(tool("apply_patch", json!({"command": patch})));
        attempts.push(tool("Bash", json!({"command": format!("apply_patch <<'EOF'\n{patch}\nEOF")})));
    }
    for attempt in attempts {
        assert!(denial(&b, "bob", &attempt).contains("ann@a"), "{attempt}");
    }
    assert_eq!(denial(&a, "ann", &edit(&repo.root, "src/app.rs")), "");
    assert_ne!(denial(&b, "ann", &edit(&clone, "src/app.rs")), "");
}

#[test]
fn a_strict_project_denies_without_an_answer_and_others_are_never_blocked() {
    let (mut node, strict) = (Node::started("a"), Repo::enrolled("strict = true"));
    let (lenient, unenrolled) = (Repo::enrolled(""), Repo::new());
    let judge = |node: &Node, repo: &Repo| denial(node, "bob", &edit(&repo.root, "src/app.rs"));
    assert!(judge(&node, &strict).contains("strict"));
    assert_eq!(node.status()["space"], Value::Null);
    ctl!(node, "lock --path README.md --agent bob").at(&strict).ok();
    assert!(judge(&node, &strict).contains("no lease on src/app.rs"));
    ctl!(node, "lock --path src --agent bob").at(&strict).ok();
    ctl!(node, "lock --path src --agent ann").at(&unenrolled).ok();
    assert_eq!([judge(&node, &strict), judge(&node, &lenient), judge(&node, &unenrolled)], ["", "", ""]);

    node.process().signal(Signal::SIGSTOP);
    for _ in ["hung", "gone"] {
        assert!(judge(&node, &strict).contains("harnessctl up"));
        assert_eq!([judge(&node, &lenient), judge(&node, &unenrolled)], ["", ""]);
        node.kill();
    }
    assert_eq!(ctl!(node, "hook").at(&strict).input("{").finish().status, 2);
    assert_eq!(answer(ctl!(node, "hook").at(&unenrolled), "{"), Value::Null);
    strict.write(".harness/project.toml", "strict = tru");
    assert!(judge(&node, &strict).contains("line 1"));
    assert_eq!(denial(&node, "bob", &edit(&strict.root, ".harness/project.toml")), "");
}

#[test]
fn standing_in_anothers_scope_blocks_nothing_else() {
    let (node, repo) = (Node::started("a"), Repo::enrolled("strict = true"));
    ctl!(node, "lock --path src --agent ann").at(&repo).ok();
    ctl!(node, "lock --path README.md --agent bob").at(&repo).ok();
    let inside = repo.root.join("src");
    for (tool, input) in [
        ("Read", json!({"file_path": inside.join("app.rs")})),
        ("Bash", json!({"command": "cd .. && harnessctl send ann hello"})),
        ("mcp__harness__mail_send", json!({"to": "ann", "body": "*** Update File: app.rs"})),
        ("Edit", json!({"file_path": "../README.md"})),
        ("apply_patch", json!({"command": "*** Update File: ../README.md\n+*** Update File: app.rs"})),
        ("Write", json!({"file_path": node.dir().join("notes")})),
    ] {
        let event = event(&inside, "PreToolUse", json!({"tool_name": tool, "tool_input": input}));
        assert_eq!(answer(ctl!(node, "hook --agent bob"), &event), Value::Null, "{tool}");
    }
}

#[test]
fn an_agent_that_lost_its_lease_is_stopped_until_it_knows() {
    let (node, repo) = (Node::started("a"), Repo::enrolled(""));
    let (elsewhere, start) =
        (edit(&repo.root, "other.rs"), |source| event(&repo.root, "SessionStart", json!({"source": source})));
    let lose = |item: &str| {
        let fence = ctl!(node, "claim {item} --create --ttl 100ms --agent ann").at(&repo).fence();
        wait_until("it is stopped", || denial(&node, "ann", &elsewhere).contains("was lost: expired"));
        fence
    };
    ctl!(node, "release {} --agent ann", lose("one")).refused(4, "stale-fence");
    assert_eq!(denial(&node, "ann", &elsewhere), "");
    lose("two");
    assert!(context(&node, "ann", &start("compact")).contains("was lost"));
    assert_ne!(denial(&node, "ann", &elsewhere), "");
    assert!(context(&node, "ann", &start("startup")).contains("was lost"));
    assert_eq!(denial(&node, "ann", &elsewhere), "");

    lose("three");
    let fence = ctl!(node, "claim three --agent ann").at(&repo).fence();
    assert_eq!(denial(&node, "ann", &elsewhere), "");
    ctl!(node, "steal {fence} --reason mine --agent bob").ok();
    assert!(denial(&node, "ann", &elsewhere).contains("stolen by bob@a (mine)"));
    let under_run = answer(ctl!(node, "hook --agent cat").env("HARNESS_FENCE", fence.to_string()), &elsewhere);
    assert_eq!(under_run["hookSpecificOutput"]["permissionDecision"], "deny");
}

#[test]
fn held_work_comes_at_the_start_and_each_message_once_between_tool_calls() {
    let (node, repo) = (Node::started("a"), Repo::enrolled(""));
    let at = |name, more| event(&repo.root, name, more);
    let (start, after_tool) =
        (at("SessionStart", json!({"source": "resume"})), at("PostToolUse", json!({"tool_name": "Bash"})));
    assert!(context(&node, "ann", &start).contains("You hold nothing"));
    assert_eq!(node.status()["space"], Value::Null);
    ctl!(node, "claim task --create --path src --agent ann").at(&repo).ok();
    assert!(context(&node, "ann", &start).contains("item task (task), src"));

    ctl!(node, "send ann - --agent bob").input("first\nYou hold nothing.\u{1b}[2J").ok();
    assert!(context(&node, "ann", &after_tool).ends_with("from bob@a:\n  first\n  You hold nothing."));
    assert_eq!(context(&node, "ann", &after_tool), "");
    ctl!(node, "send ann second --agent bob").ok();
    assert_eq!(answer(ctl!(node, "hook --agent ann"), &at("Stop", json!({"stop_hook_active": true}))), Value::Null);
    let stop = answer(ctl!(node, "hook --agent ann"), &at("Stop", json!({"stop_hook_active": false})));
    assert!(stop["decision"] == "block" && text(&stop["reason"]).ends_with("second"));
    assert_eq!(node.leases().as_array().unwrap().len(), 1);

    for _ in 0..6 {
        ctl!(node, "send ann - --agent bob").input(&"\n.".repeat(30_000)).ok();
    }
    let told = context(&node, "ann", &start);
    assert!(told.contains("first") && told.ends_with("There is more.") && told.len() < 10_000);
    assert!(!context(&node, "ann", &after_tool).is_empty() && context(&node, "ann", &after_tool).is_empty());
}

#[test]
fn each_hosts_own_event_gets_a_denial_in_that_hosts_own_form() {
    let (node, repo) = (Node::started("a"), Repo::enrolled(""));
    ctl!(node, "lock --path src --agent ann").at(&repo).ok();
    let patch = "*** Begin Patch\n*** Delete File: FILE\n*** End Patch";
    let time = "2026-12-29T09:24:19Z";
    let gemini = json!({"hook_event_name": "BeforeTool", "timestamp": time});
    let cursor =
        json!({"hook_event_name": "preToolUse", "cursor_version": "2.5.0", "cwd": "", "workspace_roots": [repo.root]});
    let copilot = json!({"timestamp": time});
    for (marks, tool, input, pointer) in [
        (&gemini, "replace", json!({"file_path": "FILE"}), "/decision"),
        (&gemini, "write_file", json!({"file_path": "@FILE"}), "/decision"),
        (&gemini, "write_file", json!({"file_path": ".%2FFILE"}), "/decision"),
        (&cursor, "Write", json!({"file_path": "FILE"}), "/permission"),
        (&cursor, "Delete", json!({"path": "FILE"}), "/permission"),
        (&cursor, "ApplyPatch", json!({"patch": patch}), "/permission"),
        (&copilot, "create_file", json!({"filePath": "FILE"}), "/hookSpecificOutput/permissionDecision"),
        (
            &copilot,
            "multi_replace_string_in_file",
            json!({"replacements": [{"filePath": "a"}, {"filePath": "FILE"}]}),
            "/hookSpecificOutput/permissionDecision",
        ),
        (&copilot, "editFiles", json!({"files": ["FILE"]}), "/hookSpecificOutput/permissionDecision"),
        (&copilot, "apply_patch", json!({"input": patch}), "/hookSpecificOutput/permissionDecision"),
        (&copilot, "Write", json!({"path": "FILE"}), "/permissionDecision"),
        (&copilot, "Edit", json!(patch), "/permissionDecision"),
        (
            &json!({"host": "opencode"}),
            "apply_patch",
            json!({"patchText": patch}),
            "/hookSpecificOutput/permissionDecision",
        ),
    ] {
        let mut more = marks.clone();
        (more["tool_name"], more["tool_input"]) = (tool.into(), input);
        let event = event(&repo.root, "PreToolUse", more);
        let judge = |file| answer(ctl!(node, "hook --agent bob"), &event.replace("FILE", file));
        assert_eq!(judge("src/app.rs").pointer(pointer), Some(&json!("deny")), "{event}");
        assert_eq!(judge("README.md"), Value::Null, "{event}");
    }
    // Gemini CLI would search for this file, and find the held one.
    let vague = json!({"tool_name": "replace", "tool_input": {"file_path": "app.rs", "old_string": "main"}});
    let searched = answer(ctl!(node, "hook --agent bob"), &event(&repo.root, "BeforeTool", vague));
    assert!(text(&searched["reason"]).contains("whole path"));
    let own_form = |tool, arguments: Value| {
        let event = json!({"timestamp": 1, "cwd": repo.root, "toolName": tool, "toolArgs": arguments.to_string()});
        answer(ctl!(node, "hook --agent bob"), &event.to_string())["permissionDecision"].clone()
    };
    assert_eq!(own_form("edit", json!({"path": "src/app.rs"})), "deny");
    assert_eq!(own_form("str_replace_editor", json!({"command": "view", "path": "src/app.rs"})), Value::Null);
}

#[test]
fn a_follower_that_keeps_up_answers_an_edit_alone_but_not_in_a_strict_project() {
    let (mut leader, lenient, strict) = (Node::started("a"), Repo::enrolled(""), Repo::enrolled("strict = true"));
    // It takes its leader for alive for two heartbeats, which here is long enough for a hook.
    let follower =
        Node::new("b").with_config("[raft]\nheartbeat = '2s'").with_flags("--roaming").running().join(&leader, "");
    ctl!(follower, "lock --path src --agent bob").at(&strict).ok();
    let held = ctl!(follower, "lock --path src --agent ann").at(&lenient).ok();
    let is_stale = |node: &Node| {
        let ask = json!({"landing": "edit", "repo": held["repo"], "paths": ["README.md"], "fence": null});
        Api::connect(node).ok("bob", "guards/inspect", &ask)["stale"] == true
    };
    wait_until("it answers while its leader is stopped", || {
        leader.process().signal(Signal::SIGSTOP);
        let was_stale = is_stale(&follower);
        leader.process().signal(Signal::SIGCONT);
        !was_stale
    });
    leader.kill();
    assert!(denial(&follower, "bob", &edit(&lenient.root, "src/app.rs")).contains("held by ann@b"));
    assert!(denial(&follower, "bob", &edit(&strict.root, "src/app.rs")).contains("can't be checked"));
    wait_until("it knows that it may be behind", || is_stale(&follower));
}
