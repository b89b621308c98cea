//! MCP servers, which every host lists in nearly the same way.

use harness_config::hosts::audit::Effect::SkipsSomePrompts;
use harness_config::hosts::audit::Severity::Low;
use harness_config::hosts::audit::{Auditor, Risk};

use super::reader::Reader;
use super::scripts;
use crate::read::Node;
use crate::setup::Server;
use crate::text::shell::Script;

const URLS: &str = "url httpUrl serverUrl";

pub fn read_file(reader: &mut Reader, root: &Node) {
    read_under(reader, root, "mcpServers servers");
    root.entries().filter(|(_, entry)| is_server(entry)).for_each(|(name, entry)| server(reader, name, entry));
}

pub fn read_under(reader: &mut Reader, root: &Node, paths: &str) {
    reader.expect_types(root, paths, "");
    for (name, entry) in root.select(paths).into_iter().flat_map(Node::entries).filter(|(_, entry)| is_server(entry)) {
        server(reader, name, entry);
    }
}

fn is_server(entry: &Node) -> bool {
    entry.get("command").is_some()
        || (!entry.texts(URLS).is_empty() && &*entry.path != "author" && &*entry.path != "repository")
}

fn server(reader: &mut Reader, name: &str, entry: &Node) {
    reader.expect_types(entry, "env environment headers", "args");
    let words: Vec<_> =
        entry.texts("command args").into_iter().map(|(word, node)| (word.to_owned(), node.place)).collect();
    let launch = Script::of_launch(words.iter().map(|(word, _)| word.clone()).collect());
    reader.check_depth(&launch, entry.place);
    scripts::launch(reader, &launch, words.first().map_or(entry.place, |(_, place)| *place));
    reader.setup.servers.push(Server {
        project: reader.scope.project.clone(),
        name: name.into(),
        place: entry.place,
        is_enabled: !entry.has("enabled", "false") && !entry.has("disabled", "true"),
        launch,
        words,
        url: entry.texts(URLS).first().map(|(url, node)| ((*url).into(), node.place)),
    });
    reader.commands(entry, "headersHelper");

    reader.risky_values(entry, "trust autoApprove alwaysAllow", "true *", Risk::WHOLE_SERVER);
    reader.risky_values(entry, "default_tools_approval_mode", "approve", Risk::WHOLE_SERVER);
    let some = Risk(SkipsSomePrompts, Low, "runs some of this server's tools unasked");
    reader.risky_values(entry, "tools/*/approval_mode", "approve", some);
    for tools in entry.select("autoApprove alwaysAllow autoapprove") {
        if tools.elements().iter().any(|tool| tool.text() != Some("*")) {
            reader.risk(tools.path.to_string(), tools.place, some);
        }
    }
}
