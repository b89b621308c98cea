//! The keys that sign a harness, and those that a verifier trusts.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::path::Path;

use data_encoding::HEXLOWER_PERMISSIVE;
use ed25519_dalek::SigningKey;
use ed25519_dalek::pkcs8::DecodePrivateKey;
use harness_config::files::{Draft, Mode};
use harness_proto::{Error, PublicKey, Result, decode_text, without_bom};

const MAX_FILE_BYTES: u64 = 64 * 1024;

/// It has no `Debug`, so it can't reach a log by accident.
pub struct Key(pub(super) SigningKey);

impl Key {
    /// A seed in 64 hex digits, or PKCS#8 PEM. An error never quotes it.
    pub fn parse(text: &str) -> Result<Self> {
        let text = without_bom(text).trim();
        let seed = HEXLOWER_PERMISSIVE.decode(text.as_bytes()).ok().and_then(|bytes| bytes.try_into().ok());
        let key = seed.map(|seed| SigningKey::from_bytes(&seed)).or_else(|| SigningKey::from_pkcs8_pem(text).ok());
        key.map(Self)
            .ok_or_else(|| Error::invalid("it is not an Ed25519 signing key", "Give 64 hex digits, or PKCS#8 PEM."))
    }

    pub fn load(file: &Path) -> Result<Self> {
        Self::parse(&read(file)?).map_err(|error| error.context(file.display()))
    }

    /// Makes the file, for its owner alone, if there is none.
    pub fn load_or_create(file: &Path) -> Result<Self> {
        if !file.exists() {
            let mut seed = [0; 32];
            getrandom::fill(&mut seed).map_err(Error::internal)?;
            let create = || {
                let mut draft = Draft::new(file, Mode::Private)?;
                writeln!(draft.file(), "{}", HEXLOWER_PERMISSIVE.encode(&seed))?;
                draft.commit_new()
            };
            // If two processes race to create the key, both use the one that was written first.
            if let Some(cause) = create().err().filter(|cause| cause.kind() != ErrorKind::AlreadyExists) {
                return Err(Error::invalid(
                    format!("can't write {}: {cause}", file.display()),
                    "Give a key with --key.",
                ));
            }
        }
        Self::load(file)
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.verifying_key().to_bytes())
    }
}

/// A public key, or a file with one to a line and `#` before comments.
pub fn trusted(given: &str) -> Result<Vec<PublicKey>> {
    let parse = |text: &str| text.trim().to_ascii_lowercase().parse::<PublicKey>().ok();
    if let Some(key) = parse(given) {
        return Ok(vec![key]);
    }
    let refuse =
        || Error::invalid("it is not a public key", "A public key is 64 hex digits, as `witness sign` prints it.");
    if !Path::new(given).exists() {
        return Err(Error::invalid("--trust was given neither a public key nor a file", &refuse().hint));
    }
    let text = read(given.as_ref())?;
    let lines = text.lines().map(|line| line.split('#').next().unwrap_or_default());
    let keys = lines.enumerate().filter(|(_, line)| !line.trim().is_empty());
    keys.map(|(index, line)| parse(line).ok_or_else(|| refuse().at_line(index + 1).context(given))).collect()
}

fn read(file: &Path) -> Result<String> {
    let unreadable = |cause| Error::invalid(format!("can't read {}: {cause}", file.display()), "Check the path.");
    let mut bytes = Vec::new();
    File::open(file).and_then(|opened| opened.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)).map_err(unreadable)?;
    Error::at_most(MAX_FILE_BYTES as usize, bytes.len(), "bytes of keys")?;
    Ok(decode_text(&bytes).map_err(unreadable)?.into())
}
