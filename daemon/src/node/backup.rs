//! A backup is one line of JSON, with the node's key, policy and settings, and then an archive of its store.
//!
//! It holds no Raft log. A restored node has forgotten what it voted for and signed since, so it
//! gets a new Raft id and starts a new log of receipts.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use harness_board::table::Lookup;
use harness_config::Home;
use harness_proto::api::Restored;
use harness_proto::board::member::Incarnation;
use harness_proto::wire::raft::Checksum;
use harness_proto::{Code, Error, Result, SecretKey};
use harness_store::{DataDir, FORMAT, Store, archive, create_wal, files, migration, schema};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::identity::Identity;
use super::settings_files::{MAX_FILE_BYTES, SettingsFiles, SettingsPaths};
use crate::access::Tokens;
use crate::api::{Context, Download};
use crate::cluster::LocalMembership;
use crate::runtime::{blocking, wall_clock};
use crate::space::Replica;

/// Two files, in which JSON may spend six bytes on one, and the key.
const MAX_HEADING_BYTES: u64 = 13 * MAX_FILE_BYTES as u64;

#[derive(Serialize, Deserialize)]
struct Heading {
    #[serde(rename = "harnessdBackup")]
    format: u32,
    key: String,
    #[serde(rename = "dump")]
    archive: Checksum,
    /// A backup of format 1 has none.
    files: Option<SettingsFiles>,
}

/// What to do with a space in which the backed-up node was the only voter.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum SoleVoter {
    /// Refuse, and say what the choices are.
    Ask,
    /// Start a new incarnation.
    Recover,
    /// The space has had other voters since. Ask them.
    Rejoin,
}

pub async fn take(Context { api, .. }: Context, paths: SettingsPaths) -> Result<Download> {
    for space in api.spaces.all() {
        space.board.try_catch_up(tokio::time::Instant::now() + harness_proto::api::DEFAULT_TIMEOUT.duration()).await;
        space.replica.flush().await?;
    }
    blocking(move || {
        let (file, archive) = archive::write(&api.store.frozen(), schema::NODE, &api.dir.scratch())?;
        let heading = Heading { format: FORMAT, key: api.net.key().to_pem()?, archive, files: Some(paths.read()?) };
        let mut heading = serde_json::to_vec(&heading).map_err(Error::internal)?;
        heading.push(b'\n');
        Ok(Download { heading, file })
    })
    .await
}

/// Builds the whole store aside and then moves it in, so that a refusal or a crash changes nothing.
pub async fn restore(home: &Home, path: &Path, sole_voter: SoleVoter, replace: bool) -> Result<Restored> {
    let dir = &DataDir::open(home)?;
    let (heading, file) = open(path)?;
    let key = SecretKey::from_pem(&heading.key)?;
    let occupied = dir.has_store()?;
    if occupied && !replace {
        let hint = "Restore into an empty --home, or add --force to move the present data aside.";
        return Err(Code::AlreadyExists.error("this home already holds a node", hint));
    }

    let draft = dir.scratch().join("store");
    files::create_dir(&draft)?;
    let store = Store::open(&draft)?;
    match heading.format {
        FORMAT => archive::load(file, schema::NODE, &store.view(Vec::new())).await?,
        _ => migration::load_backup(file, &store).await?,
    }
    Tokens::erase(&store).await?;
    let mut restored = Restored {
        node: store.require(&Identity::key())?.name,
        recovered: Vec::new(),
        rejoining: Vec::new(),
        files: Vec::new(),
        set_aside: Vec::new(),
        warning: None,
    };
    let mut memberships = Vec::new();
    for mut membership in LocalMembership::load_all(&store)?.into_iter().filter(|membership| !membership.left) {
        let replica = Replica::open(membership.space, membership.name.clone(), store.clone(), dir.scratch()).await?;
        let voted_alone = membership.raft_id.is_some_and(|id| replica.position().membership.voter_ids() == [id].into());
        membership.log = Uuid::now_v7();
        membership.raft_id = None;
        match sole_voter {
            SoleVoter::Ask if voted_alone => return Err(confirmation_needed(&membership)),
            SoleVoter::Recover if voted_alone => {
                let incarnation = Incarnation { number: membership.roster.incarnation.number + 1, id: Uuid::now_v7() };
                let begun = replica.begin_log(|board| {
                    let raft_id = board.recover(incarnation, key.id(), &BTreeSet::new(), wall_clock())?;
                    membership.roster = board.roster().clone();
                    membership.raft_id = Some(raft_id);
                    Ok((raft_id, membership.saving(&store)?))
                });
                begun.await?;
                restored.recovered.push(membership.name.clone());
            }
            _ => {
                replica.leave_log(membership.saving(&store)?).await?;
                restored.rejoining.push(membership.name.clone());
            }
        }
        memberships.push(membership);
    }

    let aside = format!("replaced-{}", wall_clock().millis());
    if occupied {
        dir.move_aside(&aside)?;
    }
    // Before the store, so that no crash leaves a node that would start without its policy.
    match &heading.files {
        Some(files) => files.put_back(home, &home.dir().join(aside), &mut restored)?,
        None => {
            restored.warning = Some(format!(
                "this backup is from 0.1.0, and holds neither policy.cedar nor config.toml. If the node had them, put them at {} \
                 and {} before it starts, or it will allow what its policy denied",
                home.policy_file().display(),
                home.config_file().display(),
            ));
        }
    }
    for raft_dir in memberships.iter().filter_map(|membership| membership.raft_dir(dir)) {
        create_wal(&raft_dir)?;
        files::sync(&dir.raft())?;
    }
    dir.write_key(&key)?;
    dir.install_store(&draft)?;
    Ok(restored)
}

/// Checks a backup, and returns its heading and the file at the start of its archive.
fn open(path: &Path) -> Result<(Heading, File)> {
    let refuse = |fault: String| {
        Error::invalid(format!("{}: {fault}", path.display()), "Give a whole file that `harnessctl backup` wrote.")
    };
    let mut file = File::open(path).map_err(|cause| refuse(cause.to_string()))?;
    let mut line = Vec::new();
    BufReader::new((&file).take(MAX_HEADING_BYTES))
        .read_until(b'\n', &mut line)
        .map_err(|cause| refuse(cause.to_string()))?;
    let heading: Heading = serde_json::from_slice(&line).map_err(|_| refuse("not a harnessd backup".into()))?;
    if heading.format > FORMAT {
        let message = format!("the backup has format {}, and this release knows format {FORMAT}", heading.format);
        return Err(Code::UnsupportedFormat.error(message, "Restore it with the newer harnessd that wrote it."));
    }
    let found = file
        .seek(SeekFrom::Start(line.len() as u64))
        .and_then(|_| archive::checksum(&mut file))
        .map_err(|cause| refuse(cause.to_string()))?;
    if found != heading.archive || !heading.files.as_ref().map_or(heading.format < FORMAT, SettingsFiles::are_whole) {
        return Err(refuse("the backup is cut short or damaged".into()));
    }
    Ok((heading, file))
}

fn confirmation_needed(membership: &LocalMembership) -> Error {
    let members = membership.roster.present().map(|member| member.name.as_str()).collect::<Vec<_>>().join(", ");
    let message = format!(
        "this node was the only voter of {} (members: {members}), so restoring it takes every member back to the backup and voids \
         every lease and ticket; the old node and all holders of leases must be stopped",
        membership.name
    );
    Code::ConfirmationNeeded.error(
        message,
        "If they are, repeat with --yes. If another peer has a later copy, use --rejoin, and then `space recover` there if it has no quorum.",
    )
}
