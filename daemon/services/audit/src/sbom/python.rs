//! Python's lists that are not TOML.

use super::{Component, Ecosystem, Parsed, json};

pub fn pipfile(text: &str) -> Parsed {
    let lock = json(text)?;
    let groups = ["default", "develop"].into_iter().filter_map(|group| Some((group, lock.get(group)?.as_object()?)));
    let components = groups.flat_map(|(group, packages)| {
        packages.iter().map(move |(name, package)| Component {
            is_dev: group == "develop",
            ..Component::new(
                Ecosystem::Pypi,
                &normal(name),
                package["version"].as_str().and_then(|pin| pin.strip_prefix("==")),
            )
        })
    });
    Ok(components.collect())
}

/// The files that a list of requirements takes in.
pub fn included(text: &str) -> impl Iterator<Item = &str> {
    text.lines()
        .filter_map(|line| line.strip_prefix("-r ").or(line.strip_prefix("--requirement "))?.split_whitespace().next())
}

/// Options, paths and bare addresses name no package.
pub fn requirements(text: &str) -> Parsed {
    let component = |line: &str| {
        let line = line.split(['#', ';']).next()?.trim();
        let (name, rest) =
            line.split_at(line.find(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c)).unwrap_or(line.len()));
        let version = rest
            .split_once("==")
            .and_then(|(_, pin)| pin.trim_start_matches(['=', ' ']).split([' ', ',', '\\']).next());
        (name.starts_with(|c: char| c.is_ascii_alphanumeric()) && !rest.starts_with([':', '+', '/']))
            .then(|| Component::new(Ecosystem::Pypi, &normal(name), version.filter(|version| !version.contains('*'))))
    };
    Ok(text.lines().filter_map(component).collect())
}

/// Normalizes a package's name as PEP 503 says.
pub fn normal(name: &str) -> String {
    name.split(['-', '_', '.']).filter(|part| !part.is_empty()).collect::<Vec<_>>().join("-").to_ascii_lowercase()
}
