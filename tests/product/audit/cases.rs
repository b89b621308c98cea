//! Scans many small set-ups at once, each as a project of one repository, and compares the ids of their findings.

use std::collections::{BTreeMap, BTreeSet};

use super::folder;
use crate::support::{Node, text};

/// Each case is a file, its content, and the ids in order of name.
#[track_caller]
pub fn expect(cases: impl IntoIterator<Item = (&'static str, String, &'static str)>) {
    expect_of_files(cases.into_iter().map(|(file, content, ids)| (vec![(file, content)], ids)));
}

#[track_caller]
pub fn expect_of_files(cases: impl IntoIterator<Item = (Vec<(&'static str, String)>, &'static str)>) {
    let (node, cases) = (Node::new("a"), Vec::from_iter(cases));
    for (index, (files, _)) in cases.iter().enumerate() {
        let files: Vec<_> = files.iter().map(|(file, content)| (*file, content.as_str())).collect();
        folder(&node, &format!("all/{index}"), &files);
    }
    let mut found = BTreeMap::<usize, BTreeSet<_>>::new();
    for finding in ctl!(node, "audit scan all --fail-on never").ok()["findings"].as_array().unwrap() {
        let index = text(&finding["file"]).split('/').next().unwrap().parse().unwrap();
        found.entry(index).or_default().insert(text(&finding["id"]));
    }
    let mut wrong = Vec::new();
    for (index, (files, wanted)) in cases.iter().enumerate() {
        let found = Vec::from_iter(found.remove(&index).unwrap_or_default()).join(" ");
        if found != *wanted {
            wrong.push(format!("{files:?}: wanted [{wanted}], found [{found}]"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
