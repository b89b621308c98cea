use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::command::isolated;

/// A git checkout named `repo`, with room beside it for clones and worktrees.
pub struct Repo {
    pub root: PathBuf,
    _dir: TempDir,
}

impl Repo {
    pub fn init(flags: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let repo = Self { root: dir.path().canonicalize().unwrap().join("repo"), _dir: dir };
        std::fs::create_dir(&repo.root).unwrap();
        repo.git(&format!("init --initial-branch main {flags}"));
        repo
    }

    /// With one commit that no other repository has.
    pub fn new() -> Self {
        let repo = Self::init("");
        repo.write("README.md", &repo.root.to_string_lossy());
        repo.write("src/app.rs", "fn main() {}\n");
        repo.commit();
        repo
    }

    #[track_caller]
    pub fn git(&self, line: &str) -> String {
        let output = isolated("git")
            .current_dir(&self.root)
            .args(["-c", "protocol.file.allow=always"])
            .args(shell_words::split(line).unwrap())
            .output()
            .unwrap();
        assert!(output.status.success(), "git {line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    pub fn write(&self, path: &str, content: &str) {
        let path = self.root.join(path);
        std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(path, content)).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.root.join(path)).unwrap()
    }

    /// With this project file committed.
    pub fn enrolled(project: &str) -> Self {
        let repo = Self::new();
        repo.write(".harness/project.toml", project);
        repo.commit();
        repo
    }

    pub fn commit(&self) {
        self.git("add --all");
        self.git("commit --allow-empty --message change");
    }

    pub fn beside(&self, name: &str) -> PathBuf {
        self.root.with_file_name(name)
    }

    pub fn clone_as(&self, name: &str, flags: &str) -> PathBuf {
        self.git(&format!("clone {flags} 'file://{}' ../{name}", self.root.display()));
        self.beside(name)
    }
}

impl AsRef<Path> for Repo {
    fn as_ref(&self) -> &Path {
        &self.root
    }
}
