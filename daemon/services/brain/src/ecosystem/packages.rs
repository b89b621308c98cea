//! Where installed packages are: npm's `node_modules` and a Python virtual environment.

use std::path::{Path, PathBuf};

use crate::files::{Reader, is_absent};

const MAX_PACKAGES: usize = 10_000;
/// How many levels of `node_modules` within `node_modules` are searched.
const MAX_NESTING: usize = 3;

/// Each package's name and directory, the least nested first.
pub fn installed(reader: &mut Reader) -> Vec<(String, PathBuf)> {
    let root = reader.root;
    let mut packages = Vec::new();
    let mut owners = vec![root.to_path_buf()];
    for _ in 0..MAX_NESTING {
        let known = packages.len();
        for owner in &owners {
            for (name, dir) in folders(reader, &owner.join("node_modules")) {
                if name.starts_with('@') {
                    packages
                        .extend(folders(reader, &dir).into_iter().map(|(inner, dir)| (format!("{name}/{inner}"), dir)));
                } else {
                    packages.push((name, dir));
                }
            }
            if packages.len() > MAX_PACKAGES {
                break;
            }
        }
        owners = packages[known..].iter().map(|(_, dir)| dir.clone()).collect();
    }
    for environment in [".venv/lib", "venv/lib"] {
        for (_, python) in folders(reader, &root.join(environment)) {
            packages.extend(folders(reader, &python.join("site-packages")));
        }
    }
    if let Some((_, first_skipped)) = packages.get(MAX_PACKAGES) {
        reader.report(first_skipped, format!("the search stopped here, after {MAX_PACKAGES} packages"));
        packages.truncate(MAX_PACKAGES);
    }
    packages
}

/// The folders in one, by name, without the hidden ones.
pub fn folders(reader: &mut Reader, dir: &Path) -> Vec<(String, PathBuf)> {
    let entries = dir.read_dir().map_err(|cause| {
        if !is_absent(&cause) {
            reader.report(dir, format!("can't list it: {cause}"));
        }
    });
    let named = entries.into_iter().flatten().flatten().take(MAX_PACKAGES + 1);
    let mut folders: Vec<_> = named
        .map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))
        .filter(|(name, path)| !name.starts_with('.') && path.is_dir())
        .collect();
    folders.sort();
    folders
}
