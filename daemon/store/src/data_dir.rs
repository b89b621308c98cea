//! The data directory: its lock, its format, the node's key, and where the rest goes.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use harness_config::files::{Mode, write_atomic};
use harness_config::{Home, LeaseFiles};
use harness_proto::{Code, Error, Result, SecretKey};

use crate::files::{create_dir, remove_dir, sync};

/// The layout of the directory, and of every record in it and in a backup.
pub const FORMAT: u32 = 2;

/// What must be free before failed storage is worth opening again.
const ROOM_BYTES: usize = 4 << 20;
const ROOM_DESCRIPTORS: usize = 16;

/// What a home's `format` file can say, unless a newer release wrote it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Earlier,
    Migrating,
    Current,
}

impl Format {
    fn as_str(self) -> &'static str {
        match self {
            Self::Earlier => "1",
            Self::Migrating => "1 to 2",
            Self::Current => "2",
        }
    }
}

/// A home that this process has locked, in a format that it knows or can migrate.
pub struct DataDir {
    root: PathBuf,
    leases: LeaseFiles,
    _lock: File,
}

impl DataDir {
    pub fn open(home: &Home) -> Result<Self> {
        home.create()?;
        let root = home.dir().to_owned();
        // A newer format is refused before anything is touched.
        read_format(&root)?;

        let failed = |cause| Error::storage(format!("{}: {cause}", home.pid_file().display()));
        let mut lock =
            File::options().create(true).truncate(false).write(true).open(home.pid_file()).map_err(failed)?;
        match lock.try_lock() {
            Ok(()) => lock.set_len(0).and_then(|()| writeln!(lock, "{}", std::process::id())).map_err(failed)?,
            Err(TryLockError::WouldBlock) => {
                let message = format!("another harnessd is already running in {}", root.display());
                return Err(Code::AlreadyRunning
                    .error(message, "Stop it with `harnessctl down`, or give this one another --home."));
            }
            Err(TryLockError::Error(cause)) => return Err(failed(cause)),
        }

        home.hide_from_git()?;
        let dir = Self { root, leases: home.lease_files(), _lock: lock };
        if read_format(&dir.root)?.is_none() {
            // The earlier release's `restore --force` set data aside without its format file.
            dir.set_format(if dir.store().exists() { Format::Earlier } else { Format::Current })?;
        }
        remove_dir(&dir.scratch())?;
        for private in [dir.scratch(), dir.raft(), dir.store(), dir.leases.dir().into()] {
            create_dir(&private)?;
        }
        Ok(dir)
    }

    pub(crate) fn format(&self) -> Result<Format> {
        read_format(&self.root)?.ok_or_else(|| Error::storage("the home's format file is gone"))
    }

    pub(crate) fn set_format(&self, format: Format) -> Result<()> {
        self.write_private("format", &format!("{}\n", format.as_str()))
    }

    pub fn store(&self) -> PathBuf {
        self.root.join("store")
    }

    /// Whether the store's folder holds anything but what a file manager leaves, such as `.DS_Store`.
    pub fn has_store(&self) -> Result<bool> {
        let mut entries = self.store().read_dir().map_err(Error::storage)?;
        Ok(entries.any(|entry| !entry.is_ok_and(|entry| entry.file_name().as_encoded_bytes().starts_with(b"."))))
    }

    pub fn raft(&self) -> PathBuf {
        self.root.join("raft")
    }

    pub fn leases(&self) -> &LeaseFiles {
        &self.leases
    }

    /// Emptied at each start.
    pub fn scratch(&self) -> PathBuf {
        self.root.join("scratch")
    }

    pub fn read_key(&self) -> Result<Option<SecretKey>> {
        let path = self.root.join("node.key");
        let pem = match fs::read_to_string(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            pem => pem.map_err(Error::storage)?,
        };
        if path.metadata().map_err(Error::storage)?.permissions().mode() & 0o077 != 0 {
            return Err(
                Code::InvalidConfig.error(format!("other users can read {}", path.display()), "Run chmod 600 on it.")
            );
        }
        SecretKey::from_pem(&pem).map(Some).map_err(|error| error.context(path.display()))
    }

    pub fn write_key(&self, key: &SecretKey) -> Result<()> {
        self.write_private("node.key", &key.to_pem()?)
    }

    /// Moves the node's key and data into a new directory of the home, leaving it empty.
    pub fn move_aside(&self, name: &str) -> Result<()> {
        let aside = self.root.join(name);
        create_dir(&aside)?;
        fs::copy(self.root.join("format"), aside.join("format")).map_err(Error::storage)?;
        for part in ["store", "raft", "node.key"].into_iter().filter(|part| self.root.join(part).exists()) {
            fs::rename(self.root.join(part), aside.join(part)).map_err(Error::storage)?;
        }
        create_dir(&self.raft())
    }

    /// Moves a store of the current format into a home that has none.
    pub fn install_store(&self, store: &Path) -> Result<()> {
        self.set_format(Format::Current)?;
        remove_dir(self.leases.dir())?;
        remove_dir(&self.store())?;
        fs::rename(store, self.store()).map_err(Error::storage)?;
        sync(&self.root)
    }

    fn write_private(&self, name: &str, text: &str) -> Result<()> {
        write_atomic(&self.root.join(name), text, Mode::Private).map_err(Error::storage)
    }

    pub fn free_bytes(&self) -> Result<u64> {
        let disk = rustix::fs::statvfs(self.store()).map_err(Error::storage)?;
        Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    /// Tries what the store and the Raft logs do as they grow: opening files, and writing past the store's end.
    pub fn check_room(&self) -> Result<()> {
        // Writing to a disk that is known to be full would take what little other programs have.
        if self.free_bytes()? < ROOM_BYTES as u64 {
            return Err(Error::storage("the disk is full"));
        }
        let probe = || {
            let _open: Vec<_> = (0..ROOM_DESCRIPTORS).map(|_| File::open(&self.root)).collect::<io::Result<_>>()?;
            let sizes = self.store().read_dir()?.filter_map(|entry| Some(entry.ok()?.metadata().ok()?.len()));
            let file = tempfile::tempfile_in(self.scratch())?;
            file.write_all_at(&vec![1; ROOM_BYTES], sizes.max().unwrap_or(0))?;
            file.sync_data()
        };
        probe().map_err(Error::storage)
    }
}

fn read_format(root: &Path) -> Result<Option<Format>> {
    let path = root.join("format");
    let text = match fs::read_to_string(&path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        text => text.map_err(|cause| Error::storage(format!("{}: {cause}", path.display())))?,
    };
    let known =
        [Format::Earlier, Format::Migrating, Format::Current].into_iter().find(|one| one.as_str() == text.trim());
    known.map(Some).ok_or_else(|| {
        let message =
            format!("{} says format {:?}, and this release knows format {FORMAT}", path.display(), text.trim());
        Code::UnsupportedFormat.error(message, "Run the newer harnessd that wrote this directory.")
    })
}
