//! Power cuts and a full disk, on an ext4 file system in a file.
//!
//! What was never synced is only in the mounted file system's cache. So a copy of its file, made as the
//! daemons die, is the disk after a power cut.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use harness_robustness::{CONFIG, Tally, Trial, rounds};
use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::namespaces::run;
use crate::processes::{block_on, plan, port};
use crate::support::{Network, Node, Process, text};

const COMPACTED: &str = "cuts with compaction since the last";

struct Disk(TempDir);

impl Disk {
    fn new(megabytes: u64) -> Self {
        let disk = Self(tempfile::tempdir().unwrap());
        File::create(disk.path("image")).and_then(|image| image.set_len(megabytes << 20)).unwrap();
        run(&format!("mkfs.ext4 -q -E lazy_itable_init=0,lazy_journal_init=0 {}", disk.path("image").display()));
        fs::create_dir(disk.path("mounted")).unwrap();
        disk.mount();
        disk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The journal's own timer would save what the daemons had not.
    fn mount(&self) {
        run(&format!("mount -o loop,commit=600 {} {}", self.path("image").display(), self.path("mounted").display()));
    }

    fn unmount(&self) -> bool {
        Command::new("umount").arg("--lazy").arg(self.path("mounted")).status().is_ok_and(|status| status.success())
    }

    /// Carries on from the image, so that each recovery is also the start of the next crash.
    fn cut_power(&self) {
        run(&format!("cp --sparse=always {} {}", self.path("image").display(), self.path("copy").display()));
        assert!(self.unmount());
        fs::rename(self.path("copy"), self.path("image")).unwrap();
        self.mount();
    }

    fn nodes(&self, network: &Network, count: usize) -> Vec<Node> {
        let node = |n| {
            let mut node = Node::new(&format!("n{n}"));
            node.home = self.path("mounted").join(&node.name);
            fs::create_dir(&node.home).unwrap();
            let mut node = node.with_config(CONFIG);
            run(&format!("sync --file-system {}", node.home.display()));
            network.start(&mut node);
            node
        };
        (0..count).map(node).collect()
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        self.unmount();
    }
}

#[test]
#[ignore = "needs root and loop devices"]
fn as_root_power_cuts_lose_nothing_that_was_acknowledged() {
    let round = async |(seed, cuts): (u64, usize)| {
        let (disk, network, mut dice) = (Disk::new(512), Network::new(), fastrand::Rng::with_seed(seed));
        let mut nodes = disk.nodes(&network, if seed.is_multiple_of(2) { 1 } else { 3 });
        let mut trial = Trial::begin(nodes.iter().map(port).collect(), plan(seed, nodes.len())).await;
        let mut compacted = None;
        for _ in 0..cuts {
            let before = std::mem::replace(&mut compacted, nodes[0].status()["space"]["compacted"].as_u64());
            trial.tally.add(COMPACTED, usize::from(before.is_some() && compacted > before));
            std::thread::sleep(Duration::from_millis(dice.u64(..800)));
            nodes.iter().for_each(|node| node.process().signal(Signal::SIGKILL));
            nodes.iter_mut().for_each(Node::kill);
            trial.note("power cut".into());
            fs::write(disk.path("mounted/unsynced"), "lost").unwrap();
            disk.cut_power();
            assert!(!disk.path("mounted/unsynced").exists(), "the image holds what was never synced");
            trial.tally.add("crash images", 1);
            nodes.iter_mut().for_each(|node| network.start(node));
            trial.await_grants(5).await;
        }
        trial.end().await.tally
    };
    let tally = rounds(100).map(round).map(block_on).sum::<Tally>();
    println!("{tally}");
    assert!(tally.count(COMPACTED) > 0, "the log was never compacted");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs root and loop devices"]
async fn as_root_a_full_disk_is_a_clear_error_and_room_cures_it() {
    let (disk, network) = (Disk::new(96), Network::new());
    let mut nodes = disk.nodes(&network, 1);
    let node = &mut nodes[0];
    let trial = Trial::begin(vec![port(node)], plan(3, 1)).await;
    for round in 0..6 {
        let mut ballast = File::create(disk.path("mounted/ballast")).unwrap();
        for size in [1 << 20, 1 << 10] {
            while ballast.write_all(&vec![1; size]).and_then(|()| ballast.sync_data()).is_ok() {}
        }
        let error = trial.await_storage_error().await;
        assert!(text(&error["hint"]).contains("space"), "{error}");
        if round % 2 == 0 {
            assert_eq!(node.status()["space"]["problem"]["code"], "storage-failed");
            ballast.set_len(0).and_then(|()| ballast.sync_all()).unwrap();
            trial.await_grants(20).await;
            continue;
        }
        node.kill();

        // With no room it may start or not, but it must say why.
        let mut again = Process::start(node.daemon());
        crate::support::wait_until("it starts or ends", || again.has_ended() || again.stderr().contains(" ready "));
        assert!(!again.has_ended() || again.stderr().contains("No space left"), "{}", again.stderr());
        drop(again);
        ballast.set_len(0).and_then(|()| ballast.sync_all()).unwrap();
        network.start(node);
        trial.await_grants(20).await;
    }
    println!("{}", trial.end().await.tally);
}
