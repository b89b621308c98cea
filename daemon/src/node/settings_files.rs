//! The operator's files in a backup: `policy.cedar` and `config.toml`.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use harness_config::files::{Mode, read_text, write_atomic};
use harness_config::{Home, Settings};
use harness_proto::api::Restored;
use harness_proto::{Code, Digest, Error, Result};
use harness_store::files;
use serde::{Deserialize, Serialize};

/// Of each file, so that a backup's heading has a bound.
pub const MAX_FILE_BYTES: usize = 4 << 20;

/// Where a running node's files are.
#[derive(Clone)]
pub struct SettingsPaths {
    policy: PathBuf,
    config: PathBuf,
}

/// The text of each file that the node had.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SettingsFiles {
    policy: Option<SavedFile>,
    config: Option<SavedFile>,
}

#[derive(Serialize, Deserialize)]
struct SavedFile {
    text: String,
    digest: Digest,
}

impl SettingsPaths {
    pub fn of(settings: &Settings) -> Self {
        Self { policy: settings.policy_file.clone(), config: settings.config_file.clone() }
    }

    pub fn read(&self) -> Result<SettingsFiles> {
        Ok(SettingsFiles { policy: SavedFile::read(&self.policy)?, config: SavedFile::read(&self.config)? })
    }
}

impl SettingsFiles {
    pub fn are_whole(&self) -> bool {
        self.policy.iter().chain(&self.config).all(|file| Digest::of(&file.text) == file.digest)
    }

    /// Writes the files into `home`. One that is there and differs is first copied to the folder `aside`.
    pub fn put_back(&self, home: &Home, aside: &Path, restored: &mut Restored) -> Result<()> {
        for (saved, path) in [(&self.policy, home.policy_file()), (&self.config, home.config_file())] {
            let (Some(saved), Some(folder), Some(name)) = (saved, path.parent(), path.file_name()) else { continue };
            let failed = |cause| Error::storage(format!("{}: {cause}", path.display()));
            restored.files.push(path.display().to_string());
            match std::fs::read(&path) {
                Ok(present) if present == saved.text.as_bytes() => continue,
                Ok(present) => {
                    files::create_dir(aside)?;
                    write_atomic(&aside.join(name), present, Mode::Private).map_err(failed)?;
                    restored.set_aside.push(aside.join(name).display().to_string());
                }
                Err(cause) if cause.kind() == ErrorKind::NotFound => files::create_dir(folder)?,
                Err(cause) => return Err(failed(cause)),
            }
            write_atomic(&path, &saved.text, Mode::KeepOr(0o600)).map_err(failed)?;
        }
        Ok(())
    }
}

impl SavedFile {
    fn read(path: &Path) -> Result<Option<Self>> {
        let text = match read_text(path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            text => text.map_err(|cause| {
                let hint = "A backup holds that file, so make it readable.";
                Code::InvalidConfig.error(format!("can't read {}: {cause}", path.display()), hint)
            })?,
        };
        Error::at_most(MAX_FILE_BYTES, text.len(), "bytes").map_err(|error| error.context(path.display()))?;
        Ok(Some(Self { digest: Digest::of(&text), text }))
    }
}
