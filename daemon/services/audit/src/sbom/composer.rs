//! PHP's `composer.lock`.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::{Component, Ecosystem, Parsed, json};

pub fn lock(text: &str) -> Parsed {
    let lock = json(text)?;
    let main = lock.get("packages").and_then(Value::as_array).ok_or("it has no `packages`")?;
    let all: Vec<_> =
        main.iter().chain(lock.get("packages-dev").and_then(Value::as_array).into_iter().flatten()).collect();
    let name = |package: &Value| package["name"].as_str().unwrap_or_default().to_lowercase();
    let places: BTreeMap<_, _> = all.iter().enumerate().map(|(index, package)| (name(package), index)).collect();
    let component = |(index, package): (usize, &&Value)| {
        let needs = package["require"].as_object().into_iter().flat_map(Map::keys);
        let is_sha1 = |digest: &&str| digest.len() == 40 && digest.bytes().all(|byte| byte.is_ascii_hexdigit());
        Component {
            checksum: package["dist"]["shasum"].as_str().filter(is_sha1).map(|digest| ("SHA1", digest.to_lowercase())),
            is_dev: index >= main.len(),
            needs: needs.filter_map(|need| places.get(&need.to_lowercase()).copied()).collect(),
            ..Component::new(Ecosystem::Composer, &name(package), package["version"].as_str())
        }
    };
    Ok(all.iter().enumerate().map(component).collect())
}
