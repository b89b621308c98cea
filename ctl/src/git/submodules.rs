//! Submodules: the repository around one, filling them in a new worktree, and keeping work that was done in them.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use harness_config::files::read_text;
use harness_proto::{CommitId, RepoPath, Result};

use super::{Checkout, Repo};

const SAVED: &str = "refs/harness/submodules";

impl Repo {
    /// The repository that this is a submodule of, and this one's folder in it.
    pub fn superproject(&self) -> Option<(Self, RepoPath)> {
        let outer = Checkout::containing(self.root().parent()?)?;
        let folder = RepoPath::of_file(self.root().strip_prefix(&outer.root).ok()?.as_os_str().as_bytes()).ok()?;
        let listed = read_text(&outer.root.join(".gitmodules")).ok()?;
        let is_its_path =
            |(key, value): (&str, &str)| key.trim() == "path" && value.trim().trim_matches('"') == folder.as_str();
        listed.lines().filter_map(|line| line.split_once('=')).any(is_its_path).then_some(())?;
        Some((Self::containing(&outer.root).ok()??, folder))
    }

    /// Checks out a worktree's submodules, from the clone's own copies where it has them.
    pub async fn fill_submodules(&self) -> Result<()> {
        let submodules = self.submodules().await;
        for (name, folder) in &submodules {
            let copy = self.common_dir().join("modules").join(name);
            if !copy.join("HEAD").is_file() || self.root().join(folder).join(".git").exists() {
                continue;
            }
            let url = format!("submodule.{name}.url={}", copy.display());
            let settings =
                ["-c", "protocol.file.allow=always", "-c", &url, "-c", &format!("submodule.{name}.active=true")];
            let _ = self.git(settings).args(["submodule", "update", "--checkout", "--", folder]).run().await;
            let origin =
                self.git(["config", "--file"]).args([copy.join("config")]).args(["remote.origin.url"]).text().await;
            if let (Ok(inner), Ok(origin)) = (self.submodule(folder), origin) {
                inner.git(["config", "remote.origin.url", &origin]).run().await?;
            }
        }
        // Work of an earlier attempt is on no remote of the submodule's.
        for inner in submodules.iter().filter_map(|(_, folder)| self.submodule(folder).ok()) {
            let _ = inner.fetch_from(self.common_dir(), &format!("+{SAVED}/*:{SAVED}/*")).await;
        }
        if submodules.is_empty() {
            return Ok(());
        }
        self.git(["submodule", "update", "--init", "--checkout", "--force", "--recursive"]).run().await
    }

    /// Commits what is left in each submodule, and keeps in this clone each commit that its remote lacks.
    pub async fn save_submodules(&self, message: &str) -> Result<Vec<(String, CommitId)>> {
        let mut unpushed = Vec::new();
        for (_, folder) in self.submodules().await {
            let Ok(inner) = self.submodule(&folder) else { continue };
            let Some(mut head) = inner.resolve("HEAD").await? else { continue };
            let deeper = Box::pin(inner.save_submodules(message)).await?;
            inner.git(["add", "--all"]).run().await?;
            let tree = inner.git(["write-tree"]).text().await?.parse()?;
            if tree != inner.tree(&head).await? {
                head = inner.commit(&tree, &[&head], message, None).await?;
                inner.git(["update-ref", "--no-deref", "HEAD", head.as_str()]).run().await?;
            }
            let recorded = self.git(["rev-parse", &format!("HEAD:{folder}")]).text().await.unwrap_or_default();
            let is_pushed =
                inner.git(["rev-list", "-1", head.as_str(), "--not", "--remotes", "--tags"]).text().await?.is_empty();
            let was_saved = inner.resolve(&format!("{SAVED}/{head}")).await?.is_some();
            if !is_pushed && (was_saved || recorded != head.as_str()) {
                inner.git(["update-ref", &format!("{SAVED}/{head}"), head.as_str()]).run().await?;
                let _clone = self.lock_clone().await?;
                self.fetch_from(inner.root(), &format!("+{SAVED}/*:{SAVED}/*")).await?;
                unpushed.push((folder.clone(), head));
            }
            unpushed.extend(deeper.into_iter().map(|(below, commit)| (format!("{folder}/{below}"), commit)));
        }
        Ok(unpushed)
    }

    async fn fetch_from(&self, folder: &Path, refspec: &str) -> Result<()> {
        let fetch =
            self.git(["-c", "protocol.file.allow=always", "fetch", "--quiet", "--no-tags", "--no-recurse-submodules"]);
        fetch.args([folder]).args([refspec]).run().await
    }

    fn submodule(&self, folder: &str) -> Result<Self> {
        Self::worktree_at(&self.root().join(folder), Default::default())
    }

    /// The name and the folder of each.
    pub async fn submodules(&self) -> Vec<(String, String)> {
        if !self.root().join(".gitmodules").is_file() {
            return Vec::new();
        }
        let listed = self
            .git(["config", "-z", "--file", ".gitmodules", "--get-regexp", r"^submodule\..*\.path$"])
            .entries()
            .await;
        let parse = |entry: Vec<u8>| {
            let entry = String::from_utf8(entry).ok()?;
            let (key, folder) = entry.split_once('\n')?;
            let name = key.strip_prefix("submodule.")?.strip_suffix(".path")?;
            // The file is the agent's to write, so neither may lead elsewhere.
            let is_inside =
                |path: &str| path != "." && path.parse::<RepoPath>().is_ok() && PathBuf::from(path).is_relative();
            (is_inside(name) && is_inside(folder) && !name.contains('=')).then(|| (name.to_owned(), folder.to_owned()))
        };
        listed.unwrap_or_default().into_iter().filter_map(parse).collect()
    }
}
