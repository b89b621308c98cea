//! Checking Ruflo's signed documents, with no daemon and no state.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use clap::{Args, Subcommand, ValueEnum};
use harness_proto::{Error, Result, Timestamp};
use harness_ruflo::Mode;
use harness_ruflo::frame::Frame;
use harness_ruflo::manifest::Manifest;
use harness_ruflo::product::{IssuerKey, Observation, Tenant, Verified, Verifier};
use serde_json::json;

use crate::cli::examples;
use crate::ops::input::read_document;
use crate::output::{Output, Report, good, list, plain, strong};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Envelope {
    Verify(Verify),
}

/// Check form, signature, audience and freshness. It keeps no state, so it can't tell a replay
#[derive(Args)]
#[command(after_help = examples!(
    "harnessctl envelope verify frame.json --format ruflo --manifest sender.json --audience node-b",
    "harnessctl envelope verify action.json --format product --key ruflo.policy,key-1,$HEX --audience comms --tenant cognitum-tenant,t-7",
    "harnessctl envelope verify seen.json --format observation"
))]
pub struct Verify {
    /// The document, or - for standard input
    file: PathBuf,
    #[arg(long)]
    format: Format,
    /// The sender's signed manifest
    #[arg(long, value_name = "FILE", required_if_eq("format", "ruflo"), conflicts_with_all = ["key", "tenant"])]
    manifest: Option<PathBuf>,
    /// The node, or the product authority, that it must be for
    #[arg(long, required_if_eq_any([("format", "ruflo"), ("format", "product")]))]
    audience: Option<String>,
    /// A trusted key; repeat for several
    #[arg(long, value_name = "ISSUER,KEY_ID,HEX", value_parser = issuer_key, required_if_eq("format", "product"))]
    key: Vec<IssuerKey>,
    /// The tenant that it must be for
    #[arg(long, value_name = "NAMESPACE,ID", value_parser = tenant, required_if_eq("format", "product"))]
    tenant: Option<Tenant>,
    /// Judge freshness at this RFC 3339 time [default: now]
    #[arg(long, value_name = "TIME")]
    at: Option<Timestamp>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// A federation frame
    Ruflo,
    /// A signed product action
    Product,
    /// A RuView observation, which has only its form to check
    Observation,
}

impl Envelope {
    pub fn execute(self, output: Output) -> Result<()> {
        let Self::Verify(Verify { file, format, manifest, audience, key, tenant, at }) = self;
        let text = read_document(&file)?;
        let now = at.unwrap_or_else(|| SystemTime::now().into());
        match (format, manifest, audience, tenant) {
            (Format::Ruflo, Some(manifest), Some(audience), None) => frame(output, &text, &manifest, &audience, now),
            (Format::Product, None, Some(audience), Some(tenant)) => {
                let verifier = Verifier { audience: audience.parse()?, tenant: &tenant, keys: &key };
                action(output, verifier.verify(&text, now)?)
            }
            (Format::Observation, None, None, None) if key.is_empty() && at.is_none() => output
                .show(&Observation::parse(&text)?, |seen| {
                    Report::line([good("well formed"), strong(seen.observation_type), plain(seen.canonical_digest)])
                }),
            _ => Err(Error::invalid("those flags don't go with that --format", "Add --help to see examples.")),
        }
    }
}

fn frame(output: Output, text: &str, manifest: &Path, audience: &str, now: Timestamp) -> Result<()> {
    let audience = audience.parse()?;
    let sender = Manifest::verify(&read_document(manifest)?)?;
    let frame = Frame::parse(text)?;
    if *frame.source() != sender.node_id {
        return Err(frame.unknown_source());
    }
    let message = frame.verify(&sender.public_key, Mode::PreferJcs)?.addressed_to(&audience, now)?;
    let found = json!({
        "id": message.id, "type": message.kind, "sourceNodeId": message.source, "signatureVersion": message.signing,
        "bodySigned": message.body.is_some(), "body": message.body,
    });
    output.show(&found, |_| {
        let caveat = message.body.is_none().then_some("(legacy: its body, target and date are not signed)");
        Report::line([good("verified"), strong(message.kind), plain("from"), strong(&message.source), list(caveat)])
    })
}

fn action(output: Output, Verified { envelope, digest, .. }: Verified) -> Result<()> {
    let found = json!({
        "action": envelope.action, "issuer": envelope.issuer, "eventId": envelope.event_id,
        "canonicalDigest": digest, "replayKey": envelope.replay_key(),
    });
    output.show(&found, |_| {
        Report::line([good("verified"), strong(envelope.action), plain("from"), strong(envelope.issuer), plain(digest)])
    })
}

fn issuer_key(text: &str) -> Result<IssuerKey> {
    let [issuer, key_id, hex] = text.split(',').collect::<Vec<_>>()[..] else {
        return Err(Error::invalid("a key is ISSUER,KEY_ID,HEX", "Give all three."));
    };
    Ok(IssuerKey { issuer: issuer.parse()?, key_id: key_id.into(), public_key: hex.parse()? })
}

fn tenant(text: &str) -> Result<Tenant> {
    let (namespace, id) =
        text.split_once(',').ok_or_else(|| Error::invalid("a tenant is NAMESPACE,ID", "Give both."))?;
    Ok(Tenant { namespace: namespace.parse()?, id: id.into() })
}
