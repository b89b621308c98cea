//! Chooses the keys that sign a harness, and those that are trusted to have signed one.

use std::path::{Path, PathBuf};

use harness_audit::witness::{self, Key};
use harness_config::Home;
use harness_proto::{PublicKey, Result};

const KEY_VARIABLE: &str = "WITNESS_SIGNING_KEY";

/// The key in `file`; else the one in the environment; else the home's, which is made on first use.
pub fn signing_key(home: &Home, file: Option<&Path>) -> Result<Key> {
    let given = file.map(Key::load).or_else(key_from_environment);
    given.unwrap_or_else(|| {
        home.create().and_then(|()| home.hide_from_git()).and_then(|()| Key::load_or_create(&key_file(home)))
    })
}

/// Each of `given` is a public key or a file of them. With none, only the key that would sign is trusted.
pub fn trusted_keys(home: &Home, given: &[String]) -> Result<Vec<PublicKey>> {
    if given.is_empty() {
        let file = key_file(home);
        let key = key_from_environment().or_else(|| file.exists().then(|| Key::load(&file)));
        return Ok(key.transpose()?.iter().map(Key::public).collect());
    }
    Ok(given.iter().map(|given| witness::trusted(given)).collect::<Result<Vec<_>>>()?.concat())
}

fn key_file(home: &Home) -> PathBuf {
    home.dir().join("witness.key")
}

fn key_from_environment() -> Option<Result<Key>> {
    let text = std::env::var(KEY_VARIABLE).ok().filter(|text| !text.is_empty())?;
    Some(Key::parse(&text).map_err(|error| error.context(KEY_VARIABLE)))
}
