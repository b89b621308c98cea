//! Imports point one way: no crate has a ring among its top-level modules.
//!
//! An import is any path that starts with `crate` or climbs out of its module with `super`. A name that `lib.rs`
//! re-exports counts as its module's. What `lib.rs` defines itself is open to all.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// These list their modules in `lib.rs` from the bottom up, and each module may import only those before it.
const LAYERED: [&str; 3] = ["proto", "daemon", "ctl"];

/// A crate's top-level modules in the order of `lib.rs`, and the others that each one imports.
struct Layout {
    modules: Vec<String>,
    imports: BTreeMap<String, BTreeSet<String>>,
}

impl Layout {
    fn of(folder: &Path) -> Self {
        let src = folder.join("src");
        let root = tokens(&src.join("lib.rs"));
        let after = |keywords: &[&str]| -> Vec<String> {
            let declarations = root.windows(2).filter(|pair| keywords.contains(&&*pair[0].to_string()));
            declarations.map(|pair| pair[1].to_string()).collect()
        };
        let modules = after(&["mod"]);
        let own_items = after(&["struct", "enum", "trait", "type", "const", "static", "fn"]);

        let mut owners: BTreeMap<_, _> = modules.iter().map(|module| (module.clone(), module.clone())).collect();
        for statement in root.split(|token| token.to_string() == ";") {
            let words = words(statement.iter().cloned());
            let mut path = words.iter().skip_while(|word| *word != "use").skip(1);
            let first = path.find(|word| !["self", "crate", ":"].contains(&word.as_str()));
            if let Some(module) = first.filter(|first| modules.contains(first)) {
                owners.extend(path.filter(|name| !modules.contains(name)).map(|name| (name.clone(), module.clone())));
            }
        }

        let mut imports = BTreeMap::<_, BTreeSet<_>>::new();
        for file in rust_files(&src).into_iter().filter(|file| *file != src.join("lib.rs")) {
            let path = file.strip_prefix(&src).unwrap().with_extension("");
            let path: Vec<_> = path.iter().map(|part| part.to_str().unwrap()).filter(|part| *part != "mod").collect();
            let mut names = Vec::new();
            names_from_root(&tokens(&file), path.len(), &mut names);
            let foreign = names.iter().filter(|name| !own_items.contains(name));
            let used = foreign.filter_map(|name| owners.get(name).or(owners.get("*")));
            imports.entry(path[0].to_owned()).or_default().extend(used.filter(|used| *used != path[0]).cloned());
        }
        Self { modules, imports }
    }

    /// The imports that lie on a ring.
    fn rings(&self) -> Vec<String> {
        self.imports_where(|from, to| {
            let mut reached = BTreeSet::new();
            let mut next = vec![to];
            while let Some(module) = next.pop() {
                let imports = self.imports.get(module).into_iter().flatten();
                next.extend(imports.map(String::as_str).filter(|import| reached.insert(*import)));
            }
            reached.contains(from)
        })
    }

    fn upward(&self) -> Vec<String> {
        let place = |name: &str| self.modules.iter().position(|module| module == name);
        self.imports_where(|from, to| place(from) < place(to))
    }

    fn imports_where(&self, is_wrong: impl Fn(&str, &str) -> bool) -> Vec<String> {
        let all = self.imports.iter().flat_map(|(from, used)| used.iter().map(move |to| (from, to)));
        all.filter(|(from, to)| is_wrong(from, to)).map(|(from, to)| format!("{from} -> {to}")).collect()
    }
}

/// Collects the first name of each path that starts at the crate's root, in code that is `depth` modules below it.
fn names_from_root(tokens: &[TokenTree], depth: usize, names: &mut Vec<String>) {
    let is = |at: usize, word: &str| tokens.get(at).is_some_and(|token| token.to_string() == word);
    for (at, token) in tokens.iter().enumerate() {
        if let TokenTree::Group(group) = token {
            let is_module = at >= 2 && is(at - 2, "mod");
            names_from_root(&Vec::from_iter(group.stream()), depth + usize::from(is_module), names);
            continue;
        }
        let climbs = |steps: usize| (0..steps).all(|step| is(at + 3 * step, "super") && is(at + 3 * step + 1, ":"));
        let name_at = match token.to_string().as_str() {
            "crate" if is(at + 1, ":") => at + 3,
            "super" if climbs(depth) => at + 3 * depth,
            _ => continue,
        };
        match tokens.get(name_at) {
            Some(TokenTree::Group(list)) if list.delimiter() == Delimiter::Brace => {
                let list = Vec::from_iter(list.stream());
                let paths = list.split(|token| token.to_string() == ",");
                names.extend(paths.filter_map(|path| Some(path.first()?.to_string())));
            }
            name => names.extend(name.map(ToString::to_string)),
        }
    }
}

fn tokens(file: &Path) -> Vec<TokenTree> {
    fs::read_to_string(file).unwrap().parse::<TokenStream>().unwrap().into_iter().collect()
}

fn words(tokens: impl IntoIterator<Item = TokenTree>) -> Vec<String> {
    let flatten = |token| match token {
        TokenTree::Group(group) => words(group.stream()),
        word => vec![word.to_string()],
    };
    tokens.into_iter().flat_map(flatten).collect()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path())
}

fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let files = entries(folder).flat_map(|path| if path.is_dir() { rust_files(&path) } else { vec![path] });
    files.filter(|file| file.extension().is_some_and(|extension| extension == "rs")).collect()
}

fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

#[test]
fn no_crate_has_a_ring_among_its_top_level_modules() {
    let folders = ["", "daemon", "daemon/services"].into_iter().flat_map(|parent| entries(&project(parent)));
    let crates: Vec<_> = folders.filter(|folder| folder.join("src/lib.rs").exists()).collect();
    assert!(crates.len() >= 11, "{crates:?}");
    let rings = crates.iter().map(|folder| (folder, Layout::of(folder).rings()));
    assert_eq!(Vec::from_iter(rings.filter(|(_, rings)| !rings.is_empty())), []);
}

#[test]
fn each_layer_imports_only_those_below_it() {
    for name in LAYERED {
        assert_eq!(Layout::of(&project(name)).upward(), [""; 0], "in {name}");
    }
}

#[test]
fn the_faces_of_ctl_do_not_import_each_other() {
    let faces = ["cli", "mcp", "hook"];
    let layout = Layout::of(&project("ctl"));
    assert!(faces.iter().all(|face| layout.imports[*face].contains("ops")));
    assert_eq!(layout.imports_where(|from, to| faces.contains(&from) && faces.contains(&to)), [""; 0]);
}

#[test]
fn no_service_depends_on_another() {
    let services: Vec<_> = entries(&project("daemon/services")).collect();
    for service in &services {
        let manifest = fs::read_to_string(service.join("Cargo.toml")).unwrap();
        for other in &services {
            let dependency = format!("\nharness-{}", other.file_name().unwrap().display());
            assert!(!manifest.contains(&dependency), "{service:?} depends on {other:?}");
        }
    }
}

#[test]
fn a_ring_is_found_however_its_imports_are_spelt() {
    let folder = tempfile::tempdir().unwrap();
    let files = [
        ("lib.rs", "mod a; mod b; mod c; mod d; mod e; pub use c::Thing; pub use d::*; pub struct Own;"),
        ("a.rs", "use crate::{Own, b::{self, x}}; // crate::e\nmod tests { use super::e; }"),
        ("b/mod.rs", "fn f() { crate::Thing::new(\"crate::e\") }"),
        ("c/deep.rs", "use super::e; use super::super::Globbed;"),
        ("d.rs", "mod tests { use super::super::a; }"),
        ("e.rs", "use super::a;"),
    ];
    for (name, text) in files {
        let file = folder.path().join("src").join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
    }
    let layout = Layout::of(folder.path());
    assert_eq!(layout.rings(), ["a -> b", "b -> c", "c -> d", "d -> a"]);
    assert_eq!(layout.upward(), ["a -> b", "b -> c", "c -> d"]);
}
