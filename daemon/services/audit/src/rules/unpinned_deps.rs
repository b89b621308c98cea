use super::prelude::*;

pub const RULE: Rule = Rule {
    id: "unpinned-deps",
    kind: Kind::UnpinnedDependency,
    severity: Severity::Low,
    confidence: Confidence::High,
    owasp: Owasp::SupplyChain,
    title: "Dependencies float, and there is no lockfile",
    description: "The project uses MCP, and its `package.json` gives ranges with no lockfile. Each install may bring code that nobody here has seen.",
    remedy: "Commit a lockfile, or give exact versions.",
    check,
};

fn check(setup: &Setup, hits: &mut Hits) {
    let all = setup.unlocked_packages.iter().flat_map(|package| package.select("dependencies/* devDependencies/*"));
    let is_unpinned = |range: &str| range.starts_with(['^', '~', '*', '>']) || range.is_empty() || range == "latest";
    let floating: Vec<_> = all.filter(|node| node.text().is_some_and(is_unpinned)).collect();
    if let Some(first) = floating.first() {
        hits.add(
            first.place,
            "",
            format!("`{}` takes a range of versions, as do {} others", first.path, floating.len() - 1),
        );
    }
}
