//! Go's modules. `go.mod` fixes their versions, and `go.sum` has the digests of those and of some others.

use std::collections::BTreeMap;

use super::{Component, Ecosystem, Parsed};

/// From this release on, `go.mod` lists every module that the build needs.
const COMPLETE_FROM: [u32; 2] = [1, 17];

/// Either text may be empty.
pub fn modules(go_mod: &str, go_sum: &str) -> Parsed {
    let mut required = BTreeMap::new();
    let mut replaced = BTreeMap::new();
    let mut is_complete = false;
    let mut block = None;
    for (index, line) in go_mod.lines().enumerate() {
        let line = line.split("//").next().unwrap_or_default();
        let words = line.split(|c: char| c.is_whitespace() || "()\"".contains(c)).filter(|word| !word.is_empty());
        let words: Vec<_> = block.into_iter().chain(words).collect();
        match words[..] {
            [verb] if line.contains('(') && !line.contains(')') => block = Some(verb),
            [] | [_] => block = block.filter(|_| !line.contains(')')),
            ["go", version] => {
                is_complete = version.split('.').map(|part| part.parse().unwrap_or(u32::MAX)).ge(COMPLETE_FROM);
            }
            ["require", name, version] => {
                required.insert(name, version);
            }
            ["replace", name, "=>", to, ref version @ ..] => {
                replaced.insert((name, None), (to, version.first().copied()));
            }
            ["replace", name, old, "=>", to, ref version @ ..] => {
                replaced.insert((name, Some(old)), (to, version.first().copied()));
            }
            ["module" | "toolchain" | "godebug" | "exclude" | "retract" | "tool" | "ignore", ..] => {}
            _ => return Err(format!("line {} of go.mod is not a directive", index + 1)),
        }
    }
    let mut modules: BTreeMap<_, _> = required
        .iter()
        .map(|(&name, &version)| match replaced.get(&(name, Some(version))).or(replaced.get(&(name, None))) {
            Some(&(to, Some(version))) => (to, module(to, version)),
            // A folder of the repository's, or beside it.
            Some(_) => (name, Component { name: name.into(), ..Component::default() }),
            None => (name, module(name, version)),
        })
        .collect();
    // A module's versions come in ascending order, and a build takes the highest.
    for (index, line) in go_sum.lines().collect::<Vec<_>>().into_iter().enumerate().rev() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [] => {}
            [_, version, _] if version.ends_with("/go.mod") => {}
            // What a complete list lacks is only for the tests of other modules.
            [name, version, _] => {
                modules.entry(name).or_insert(Component { is_dev: is_complete, ..module(name, version) });
            }
            _ => return Err(format!("line {} of go.sum is not a module, a version and a digest", index + 1)),
        }
    }
    Ok(modules.into_values().collect())
}

fn module(name: &str, version: &str) -> Component {
    Component::new(Ecosystem::Golang, name, Some(version))
}
