//! The lockfiles of Cargo, uv, Poetry and PDM, and `pylock.toml`: each a list of tables.

use std::collections::{BTreeMap, BTreeSet};

use toml::{Table, Value};

use super::python::normal;
use super::{Component, Ecosystem, Parsed};

/// The packages' places in their list, by name.
struct Index<'a>(BTreeMap<String, Vec<(Option<&'a str>, usize)>>);

pub fn cargo(text: &str) -> Parsed {
    let packages = packages(text)?;
    let index = Index::of(&packages, str::to_owned);
    let component = |package: &Value| {
        let is_published = field(package, "source").is_some_and(|source| source.contains("crates.io"));
        let ecosystem = if is_published { Ecosystem::Cargo } else { Ecosystem::None };
        let is_sha256 = |digest: &&str| digest.len() == 64 && digest.bytes().all(|byte| byte.is_ascii_hexdigit());
        // `name`, or `name version` where there are several.
        let find = |need: &Value| {
            let mut words = need.as_str()?.split(' ');
            index.find(words.next()?, words.next())
        };
        Component {
            checksum: field(package, "checksum")
                .filter(is_sha256)
                .map(|digest| ("SHA256", digest.to_ascii_lowercase())),
            needs: list(package.get("dependencies")).filter_map(find).collect(),
            ..Component::new(ecosystem, field(package, "name").unwrap_or_default(), field(package, "version"))
        }
    };
    Ok(packages.iter().map(component).collect())
}

pub fn python(text: &str) -> Parsed {
    let packages = packages(text)?;
    let index = Index::of(&packages, normal);
    let component = |package: &Value| {
        // uv has tables, PDM has requirements, and Poetry has a table by name.
        let find = |need: &Value| {
            let name = field(need, "name").or_else(|| need.as_str()?.split(|c| "<>=!~[; ".contains(c)).next())?;
            index.find(&normal(name), field(need, "version"))
        };
        let extras = package.get("optional-dependencies").and_then(Value::as_table).into_iter().flat_map(Table::values);
        let listed =
            list(package.get("dependencies")).chain(extras.flat_map(|extra| list(Some(extra)))).filter_map(find);
        let named = package.get("dependencies").and_then(Value::as_table).into_iter().flat_map(Table::keys);
        let is_local =
            package.get("source").is_some_and(|source| source.get("editable").or(source.get("virtual")).is_some());
        let groups: Vec<_> = list(package.get("groups")).filter_map(Value::as_str).collect();
        let ecosystem = if is_local { Ecosystem::None } else { Ecosystem::Pypi };
        Component {
            is_dev: field(package, "category") == Some("dev")
                || (!groups.is_empty() && !groups.iter().any(|group| matches!(*group, "main" | "default"))),
            needs: listed.chain(named.filter_map(|name| index.find(&normal(name), None))).collect(),
            ..Component::new(ecosystem, &normal(field(package, "name").unwrap_or_default()), field(package, "version"))
        }
    };
    let mut components: Vec<_> = packages.iter().map(component).collect();
    // uv marks nothing: what the project's own packages don't lead to is for development.
    let mut waiting: Vec<_> = (0..components.len()).filter(|at| components[*at].ecosystem == Ecosystem::None).collect();
    let mut reached = BTreeSet::from_iter(waiting.clone());
    while let Some(at) = waiting.pop() {
        waiting.extend(components[at].needs.iter().filter(|need| reached.insert(**need)));
    }
    for (at, component) in components.iter_mut().enumerate() {
        component.is_dev |= !reached.is_empty() && !reached.contains(&at);
    }
    Ok(components)
}

impl<'a> Index<'a> {
    fn of(packages: &'a [Value], key: fn(&str) -> String) -> Self {
        let mut index = BTreeMap::<_, Vec<_>>::new();
        for (at, package) in packages.iter().enumerate() {
            index
                .entry(key(field(package, "name").unwrap_or_default()))
                .or_default()
                .push((field(package, "version"), at));
        }
        Self(index)
    }

    fn find(&self, name: &str, version: Option<&str>) -> Option<usize> {
        self.0.get(name)?.iter().find(|(known, _)| version.is_none() || version == *known).map(|(_, at)| *at)
    }
}

fn packages(text: &str) -> Result<Vec<Value>, String> {
    let mut lock: Table =
        text.parse().map_err(|cause: toml::de::Error| format!("it is not valid TOML: {}", cause.message()))?;
    match lock.remove("package").or_else(|| lock.remove("packages")) {
        Some(Value::Array(all)) if all.iter().all(|package| field(package, "name").is_some()) => Ok(all),
        None if !lock.is_empty() => Ok(Vec::new()),
        _ => Err("it is not a list of named packages".into()),
    }
}

fn field<'a>(table: &'a Value, key: &str) -> Option<&'a str> {
    table.get(key)?.as_str()
}

fn list(value: Option<&Value>) -> impl Iterator<Item = &Value> {
    value.and_then(Value::as_array).into_iter().flatten()
}
