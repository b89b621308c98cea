//! The lockfiles of npm, pnpm, Yarn and Bun.

use std::collections::BTreeMap;

use data_encoding::{BASE64, HEXLOWER};
use serde_json::{Map, Value};

use super::{Component, Ecosystem, Parsed, json};
use crate::text::package::is_release;

const FOLDER: &str = "node_modules/";

pub fn package_lock(text: &str) -> Parsed {
    let lock = json(text)?;
    let mut packages = BTreeMap::new();
    match (lock.get("packages").and_then(Value::as_object), lock.get("dependencies")) {
        (Some(flat), _) => packages.extend(flat.iter().map(|(path, package)| (path.clone(), package))),
        (None, Some(nested)) => flatten("", nested, &mut packages),
        (None, None) if lock.contains_key("lockfileVersion") => {}
        (None, None) => return Err("it has no `lockfileVersion`".into()),
    }
    packages.retain(|path, package| path.contains(FOLDER) && package["link"] != true);
    let places: BTreeMap<_, _> = packages.keys().enumerate().map(|(index, path)| (path.as_str(), index)).collect();
    let component = |(path, package): (&String, &&Value)| {
        // As Node.js looks for it: in the package's own folder, and then in each above.
        let find = |name: &String| {
            let above = path.rmatch_indices(FOLDER).map(|(at, _)| path[..at].to_owned());
            let mut folders = [format!("{path}/")].into_iter().chain(above).chain([String::new()]);
            folders.find_map(|folder| places.get(&*format!("{folder}{FOLDER}{name}")).copied())
        };
        let lists = if package.get("requires").is_some() {
            &["requires"][..]
        } else {
            &["dependencies", "optionalDependencies", "peerDependencies"]
        };
        let names = lists.iter().filter_map(|list| package[list].as_object()).flat_map(Map::keys);
        let name = package["name"].as_str().or(path.rsplit(FOLDER).next()).unwrap_or_default();
        Component {
            checksum: package["integrity"].as_str().and_then(checksum),
            is_dev: package["dev"] == true,
            needs: names.filter_map(find).collect(),
            ..Component::new(Ecosystem::Npm, name, package["version"].as_str())
        }
    };
    Ok(packages.iter().map(component).collect())
}

/// With no lockfile, only the direct dependencies are known, and only exact versions.
pub fn manifest(text: &str) -> Parsed {
    let package = json(text)?;
    let lists = ["dependencies", "optionalDependencies", "peerDependencies", "devDependencies"];
    let entries = lists.into_iter().filter_map(|list| Some((list, package.get(list)?.as_object()?)));
    let components = entries.flat_map(|(list, entries)| {
        entries.iter().map(move |(name, range)| Component {
            is_dev: list == "devDependencies",
            ..Component::new(Ecosystem::Npm, name, range.as_str().filter(|range| is_release(range)))
        })
    });
    Ok(components.collect())
}

/// The keys under `packages`, which pnpm has written as `/a/1.0.0`, `/a@1.0.0(b@2.0.0)` and `a@1.0.0`.
pub fn pnpm(text: &str) -> Parsed {
    if !text.lines().any(|line| line.starts_with("lockfileVersion:")) {
        return Err("it has no `lockfileVersion`".into());
    }
    let mut components = Vec::<Component>::new();
    let mut is_inside = false;
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        let Some(rest) = line.strip_prefix("  ") else {
            is_inside = line.trim_end() == "packages:";
            continue;
        };
        if is_inside && !rest.starts_with([' ', '#']) {
            let key = rest.trim_end().trim_end_matches(": {}").trim_matches([':', '\'', '"']).trim_start_matches('/');
            let key = key.split('(').next().unwrap_or(key);
            let old = key
                .match_indices('/')
                .nth(usize::from(key.starts_with('@')))
                .map(|(at, _)| (&key[..at], &key[at + 1..]));
            components.push(match old.filter(|(name, _)| !name.trim_start_matches('@').contains('@')) {
                Some((name, version)) => Component::new(Ecosystem::Npm, name, version.split('_').next()),
                None => of_spec(key),
            });
        } else if is_inside && let Some(last) = components.last_mut() {
            last.is_dev |= rest.trim() == "dev: true";
            if let Some((_, integrity)) = rest.split_once("integrity: ") {
                last.checksum = integrity.split([',', '}']).next().and_then(checksum);
            }
        }
    }
    Ok(components)
}

/// Yarn 1's own format, and the YAML of later ones.
pub fn yarn(text: &str) -> Parsed {
    let mut components = Vec::<Component>::new();
    let mut is_package = false;
    for (index, line) in text.lines().enumerate().filter(|(_, line)| !line.trim().is_empty() && !line.starts_with('#'))
    {
        let Some(rest) = line.strip_prefix("  ") else {
            let key = line.trim_end().strip_suffix(':').ok_or_else(|| format!("line {} is not an entry", index + 1))?;
            is_package = key != "__metadata" && !key.contains("@workspace:");
            components.extend(is_package.then(|| of_spec(key.trim_start_matches('"'))));
            continue;
        };
        if let Some((last, (key, value))) = components.last_mut().filter(|_| is_package).zip(rest.split_once(' ')) {
            match key {
                "version" | "version:" => last.version = Some(value.trim().trim_matches('"').into()),
                "integrity" => last.checksum = checksum(value.trim_matches('"')),
                _ => {}
            }
        }
    }
    Ok(components)
}

pub fn bun(text: &str) -> Parsed {
    let lock: Value = jsonc_parser::parse_to_serde_value(text, &jsonc_parser::ParseOptions::default())
        .map_err(|cause| format!("it is not valid JSON, at line {}", cause.line_display()))?;
    let packages = lock["packages"].as_object().ok_or("it has no `packages`")?.values();
    let component = |package: &Value| {
        let spec = package[0].as_str().filter(|spec| !spec.contains("@workspace:"))?;
        Some(Component { checksum: package[3].as_str().and_then(checksum), ..of_spec(spec) })
    };
    Ok(packages.filter_map(component).collect())
}

/// The nested form of npm 6 and before.
fn flatten<'a>(folder: &str, dependencies: &'a Value, packages: &mut BTreeMap<String, &'a Value>) {
    for (name, package) in dependencies.as_object().into_iter().flatten() {
        let path = format!("{folder}{FOLDER}{name}");
        flatten(&format!("{path}/"), &package["dependencies"], packages);
        packages.insert(path, package);
    }
}

fn of_spec(spec: &str) -> Component {
    let at = spec.match_indices('@').map(|(at, _)| at).find(|at| *at > 0);
    Component::new(Ecosystem::Npm, &spec[..at.unwrap_or(spec.len())], at.map(|at| &spec[at + 1..]))
}

fn checksum(integrity: &str) -> Option<(&'static str, String)> {
    let (algorithm, digest) = integrity.split_whitespace().last()?.split_once('-')?;
    let digest = BASE64.decode(digest.as_bytes()).ok()?;
    let algorithm = match (algorithm, digest.len()) {
        ("sha512", 64) => "SHA512",
        ("sha256", 32) => "SHA256",
        ("sha1", 20) => "SHA1",
        _ => return None,
    };
    Some((algorithm, HEXLOWER.encode(&digest)))
}
