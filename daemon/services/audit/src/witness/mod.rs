//! A signed list of a harness's files. The signature is plain Ed25519 over the compact JSON of the first four fields.

mod key;

use std::collections::BTreeMap;
use std::io::{BufReader, ErrorKind};
use std::os::unix::fs::PermissionsExt;

use data_encoding::HEXLOWER;
use ed25519_dalek::{Signature, Signer, VerifyingKey};
use harness_proto::{Code, Digest, Error, PublicKey, Result};
pub use key::{Key, trusted};
use serde::{Deserialize, Serialize};

use crate::inventory;
use crate::read::Folder;
use crate::scan::Inspection;

pub const PATH: &str = ".harness/witness.json";
const MAX_WITNESS_BYTES: u64 = 32 << 20;
const MAX_FILE_BYTES: u64 = 256 << 20;
const MAX_NAMED: usize = 10;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Witness {
    schema: u32,
    harness: String,
    version: String,
    entries: Vec<Entry>,
    public_key: PublicKey,
    signature: String,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    /// The file's path.
    id: String,
    /// `file` or `executable`.
    desc: String,
    /// What the hash is of.
    marker: String,
    sha256: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Attested {
    pub harness: String,
    pub file: &'static str,
    pub files: usize,
    pub public_key: PublicKey,
}

pub fn sign(inspection: &Inspection, key: &Key) -> Result<Attested> {
    let folder = &inspection.folder;
    let manifest = inventory::manifest(folder)?;
    let mut witness = Witness {
        schema: 1,
        harness: manifest["vars"]["name"].as_str().map_or_else(|| folder.name(), Into::into),
        version: manifest["template_version"].as_str().unwrap_or("0.0.0").into(),
        entries: entries(inspection)?,
        public_key: key.public(),
        signature: String::new(),
    };
    if witness.entries.is_empty() {
        let message = format!("{} has no agent's files to sign", folder.root().display());
        return Err(Code::NotFound.error(message, "Name the folder of a harness."));
    }
    witness.signature = HEXLOWER.encode(&key.0.sign(&witness.message()?).to_bytes());
    folder.write_own("witness.json", &crate::pretty(&witness)?)?;
    Ok(witness.attested())
}

/// The key in the file proves nothing by itself, since whoever changes a file can sign again.
pub fn verify(inspection: &Inspection, trusted: &[PublicKey]) -> Result<Attested> {
    let witness = Witness::read(&inspection.folder)?;
    if !trusted.contains(&witness.public_key) {
        let message = format!("{PATH} is signed by {}, which is not a trusted key", witness.public_key);
        return Err(
            Code::VerificationFailed.error(message, "Get the key from the harness's author, and give it with --trust.")
        );
    }
    witness.compare(inspection)?;
    Ok(witness.attested())
}

/// Whether the witness matches the files, no matter whose key signed it.
pub(crate) fn is_intact(inspection: &Inspection) -> bool {
    Witness::read(&inspection.folder).and_then(|witness| witness.compare(inspection)).is_ok()
}

impl Witness {
    /// Reads the witness, and refuses it unless its signature verifies under the key that it names.
    fn read(folder: &Folder) -> Result<Self> {
        let text =
            folder.text(PATH, MAX_WITNESS_BYTES).map_err(|cause| failed(format!("can't read {PATH}: {cause}")))?;
        let text = text.ok_or_else(|| failed(format!("there is no {PATH}")))?;
        let witness: Self =
            serde_json::from_str(&text).map_err(|cause| failed(format!("{PATH} is not a witness: {cause}")))?;
        let signature =
            HEXLOWER.decode(witness.signature.as_bytes()).ok().and_then(|bytes| Signature::from_slice(&bytes).ok());
        let key = VerifyingKey::from_bytes(&witness.public_key.0).ok();
        let message = witness.message()?;
        match key.zip(signature).is_some_and(|(key, signature)| key.verify_strict(&message, &signature).is_ok()) {
            true if witness.schema == 1 => Ok(witness),
            true => Err(failed(format!("{PATH} has the schema {}, which this release doesn't know", witness.schema))),
            false => Err(failed(format!("the signature in {PATH} does not verify"))),
        }
    }

    fn compare(&self, inspection: &Inspection) -> Result<()> {
        let now = entries(inspection).map_err(|error| failed(error.to_string()))?;
        let mut signed: BTreeMap<_, _> = self.entries.iter().map(|entry| (&entry.id, entry)).collect();
        let mut faults = Vec::new();
        for entry in &now {
            match signed.remove(&entry.id) {
                None => faults.push(format!("{} was added", entry.id)),
                Some(was) if was != entry => faults.push(format!("{} was changed", entry.id)),
                Some(_) => {}
            }
        }
        faults.extend(signed.into_keys().map(|path| format!("{path} was removed")));
        let more = faults.len().saturating_sub(MAX_NAMED);
        faults.truncate(MAX_NAMED);
        faults.extend((more > 0).then(|| format!("and {more} more")));
        if faults.is_empty() { Ok(()) } else { Err(failed(format!("since it was signed, {}", faults.join(", ")))) }
    }

    fn message(&self) -> Result<Vec<u8>> {
        #[derive(Serialize)]
        struct Signed<'a> {
            schema: u32,
            harness: &'a str,
            version: &'a str,
            entries: &'a [Entry],
        }
        let Self { schema, harness, version, entries, .. } = self;
        serde_json::to_vec(&Signed { schema: *schema, harness, version, entries }).map_err(Error::internal)
    }

    fn attested(self) -> Attested {
        Attested { harness: self.harness, file: PATH, files: self.entries.len(), public_key: self.public_key }
    }
}

fn entries(inspection: &Inspection) -> Result<Vec<Entry>> {
    let entry = |path: String| {
        let hash = || {
            let file = inspection.folder.file(&path)?.ok_or(ErrorKind::NotFound)?;
            let about = file.metadata()?;
            if about.len() > MAX_FILE_BYTES {
                return Err(std::io::Error::new(
                    ErrorKind::FileTooLarge,
                    format!("it is over the limit of {MAX_FILE_BYTES} bytes"),
                ));
            }
            Ok((about.permissions().mode() & 0o100 != 0, Digest::of_reader(BufReader::new(file))?))
        };
        let (runs, digest) = hash().map_err(|cause| Folder::refusal(&path, cause))?;
        Ok(Entry {
            id: path,
            desc: if runs { "executable" } else { "file" }.into(),
            marker: "content".into(),
            sha256: digest.hex(),
        })
    };
    inventory::files(inspection)?.into_iter().filter(|path| path != PATH).map(entry).collect()
}

fn failed(message: String) -> Error {
    Code::VerificationFailed
        .error(message, "Don't rely on this harness. If the change is yours, run `harnessctl witness sign`.")
}
