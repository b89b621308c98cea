//! SPDX 2.3, in JSON.

use std::collections::{BTreeMap, BTreeSet};

use harness_proto::{Digest, Error, Result, Timestamp};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Component, Ecosystem, omission};

const ROOT: &str = "SPDXRef-Repository";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_').remove(b'~').remove(b'/');

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Document {
    spdx_version: &'static str,
    data_license: &'static str,
    #[serde(rename = "SPDXID")]
    id: &'static str,
    name: String,
    document_namespace: String,
    creation_info: Value,
    /// Says which lockfiles are left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
    #[serde(skip)]
    pub left_out: Vec<String>,
    packages: Vec<Package>,
    relationships: BTreeSet<Relationship>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Package {
    #[serde(rename = "SPDXID")]
    id: String,
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    version_info: Option<String>,
    download_location: &'static str,
    files_analyzed: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    checksums: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    external_refs: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    comment: Option<String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
struct Relationship {
    spdx_element_id: String,
    relationship_type: &'static str,
    related_spdx_element: String,
}

impl Document {
    pub(super) fn new(
        name: &str,
        created: Timestamp,
        lists: &[Vec<Component>],
        left_out: Vec<String>,
        include_dev: bool,
    ) -> Result<Self> {
        let relate = |from: &str, relationship_type, to: &str| Relationship {
            spdx_element_id: from.into(),
            relationship_type,
            related_spdx_element: to.into(),
        };
        let mut packages = BTreeMap::new();
        let mut relationships = BTreeSet::from([relate("SPDXRef-DOCUMENT", "DESCRIBES", ROOT)]);
        for list in lists {
            let is_wanted = |at: &usize| (include_dev || !list[*at].is_dev) && !list[*at].name.is_empty();
            let ids: Vec<_> = list.iter().map(id).collect();
            let needs = |at: usize| list[at].needs.iter().copied().filter(is_wanted);
            let needed: BTreeSet<_> = (0..list.len()).filter(is_wanted).flat_map(needs).collect();
            for at in (0..list.len()).filter(is_wanted) {
                let package = packages.entry(&list[at].name).or_insert_with(BTreeMap::new).entry(ids[at].clone());
                let package = package.or_insert_with(|| Package::of(&list[at], ids[at].clone()));
                package.comment = package.comment.take().or_else(|| list[at].comment.clone());
                relationships.extend(needs(at).map(|need| relate(&ids[at], "DEPENDS_ON", &ids[need])));
                relationships.extend((!needed.contains(&at)).then(|| match list[at].is_dev {
                    true => relate(&ids[at], "DEV_DEPENDENCY_OF", ROOT),
                    false => relate(ROOT, "DEPENDS_ON", &ids[at]),
                }));
            }
        }
        let root = Package::of(&Component { name: name.into(), ..Component::default() }, ROOT.into());
        let packages: Vec<_> =
            [root].into_iter().chain(packages.into_values().flat_map(BTreeMap::into_values)).collect();
        // SPDX's times have no fractions.
        let created = format!("{:.19}Z", created.to_string());
        let content = Digest::of(serde_json::to_vec(&(&created, &packages, &relationships)).map_err(Error::internal)?);
        Ok(Self {
            spdx_version: "SPDX-2.3",
            data_license: "CC0-1.0",
            id: "SPDXRef-DOCUMENT",
            name: name.into(),
            document_namespace: format!("https://spdx.org/spdxdocs/{}-{:.32}", plain(name), content.hex()),
            creation_info: json!({"created": created, "creators": [concat!("Tool: harnessctl-", env!("CARGO_PKG_VERSION"))]}),
            comment: (!left_out.is_empty()).then(|| omission(&left_out)),
            left_out,
            packages,
            relationships,
        })
    }

    /// The number of packages, not counting the repository itself.
    pub fn package_count(&self) -> usize {
        self.packages.len() - 1
    }
}

impl Package {
    fn of(component: &Component, id: String) -> Self {
        let reference =
            |purl| json!({"referenceCategory": "PACKAGE-MANAGER", "referenceType": "purl", "referenceLocator": purl});
        Self {
            id,
            name: component.name.clone(),
            version_info: component.version.clone(),
            download_location: "NOASSERTION",
            files_analyzed: false,
            checksums: component
                .checksum
                .iter()
                .map(|(algorithm, hex)| json!({"algorithm": algorithm, "checksumValue": hex}))
                .collect(),
            external_refs: purl(component).map(reference).into_iter().collect(),
            comment: component.comment.clone(),
        }
    }
}

fn purl(component: &Component) -> Option<String> {
    let kind = match component.ecosystem {
        Ecosystem::Cargo => "cargo",
        Ecosystem::Npm => "npm",
        Ecosystem::Pypi => "pypi",
        Ecosystem::Golang => "golang",
        Ecosystem::Composer => "composer",
        Ecosystem::Nuget => "nuget",
        Ecosystem::Docker => "docker",
        Ecosystem::None => return None,
    };
    let version = component.version.as_ref().map(|version| format!("@{}", utf8_percent_encode(version, ESCAPED)));
    Some(format!("pkg:{kind}/{}{}", utf8_percent_encode(&component.name, ESCAPED), version.unwrap_or_default()))
}

/// The same for one package in every lockfile.
fn id(component: &Component) -> String {
    let whole = purl(component)
        .unwrap_or_else(|| format!("{} {}", component.name, component.version.as_deref().unwrap_or_default()));
    format!("SPDXRef-Package-{}-{:.12}", plain(&component.name), Digest::of(whole).hex())
}

fn plain(name: &str) -> String {
    name.trim_start_matches('@').chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect()
}
