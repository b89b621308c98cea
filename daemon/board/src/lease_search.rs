//! Finding leases for a person: those that are live, and who has held each thing over time.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use harness_proto::api::{FindLeases, FoundLeases, GetTimeline, Tenure, Timeline, TimelineRow};
use harness_proto::board::event::{Event, Subject};
use harness_proto::board::lease::Supervisor;
use harness_proto::{EventKind, Fence, RepoId, RepoPath, Result, Scope, SpaceTime, Text, Timestamp};

use crate::budget::{Budget, Terms};
use crate::holds::Pattern;
use crate::items::fold;
use crate::leases::LeaseRecord;
use crate::{Reader, Shared};

/// How many leases are read before entries get a turn.
const STRIDE: usize = 500;
const MAX_TENURES: usize = 100;
/// `doctor` locks such a path to prove that the guards block.
const DOCTORS_PROBE: &str = ".harness/doctor-";

/// What a row of the timeline is about.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Held {
    Path(Option<RepoId>, RepoPath),
    Other(String),
}

impl<S: Shared> Reader<S> {
    pub fn find_leases(&self, ask: &FindLeases, now: SpaceTime) -> FoundLeases {
        let now = now.max(self.tables.with_board(|board| board.now()));
        let is_quiet = |lease: &LeaseRecord| {
            let is_watched = lease.queued.is_some()
                || matches!(lease.supervisor, Some(Supervisor::Worker | Supervisor::Worktree(_)));
            ask.quiet_ms.is_none_or(|quiet| !is_watched && now.since(lease.heard) >= quiet)
        };
        let mut found = self.live_leases(is_quiet);
        found.retain(|(_, subject)| mentions(subject, ask.search.as_ref()));
        let view = |(_, subject): &(Timestamp, Subject)| {
            self.tables.with_board(|board| Some(board.view_lease(board.leases.get(subject.fence?)?, now)))
        };
        FoundLeases { leases: ask.window.cut(found.iter().rev()).filter_map(view).collect(), total: found.len() }
    }

    pub fn timeline(&self, ask: &GetTimeline) -> Result<Timeline> {
        let mut leases = BTreeMap::<Fence, (Tenure, Subject)>::new();
        for (granted_at, subject) in self.live_leases(|_| true) {
            leases.extend(tenure_of(subject, Some(granted_at), None));
        }
        let truncated = self.walk_events_since(ask.since, |Event { at, kind, subject, .. }| match kind {
            EventKind::Claimed | EventKind::Locked => {
                subject
                    .fence
                    .and_then(|fence| leases.get_mut(&fence))
                    .into_iter()
                    .for_each(|(tenure, _)| tenure.from = Some(at));
            }
            EventKind::Extended | EventKind::Offered => {}
            // A landing names the fence of an attempt that has long ended.
            _ if subject.landed.is_some() => {}
            _ => leases.extend(tenure_of(subject, None, Some((at, kind)))),
        })?;

        let mut things = BTreeMap::<Held, Vec<&(Tenure, Subject)>>::new();
        for lease in leases.values() {
            held_by(&lease.1).into_iter().for_each(|held| things.entry(held).or_default().push(lease));
        }
        let is_wanted = |held: &Held, (_, subject): &(Tenure, Subject)| {
            let paths = if let Held::Path(_, path) = held { vec![path.clone()] } else { Vec::new() };
            ask.search.is_none() || mentions(&Subject { paths, ..subject.clone() }, ask.search.as_ref())
        };
        let mut rows: Vec<_> =
            things.iter().filter(|(held, all)| all.iter().any(|lease| is_wanted(held, lease))).collect();
        rows.sort_by_cached_key(|(_, all)| Reverse(all.iter().map(|(tenure, _)| recency(tenure)).max()));

        let pattern = |path: &RepoPath| Pattern::new(&Scope::Pattern(path.clone()));
        let paths = things.iter().filter_map(|(held, all)| match held {
            Held::Path(repo, path) => Some((repo, path, pattern(path), all)),
            Held::Other(_) => None,
        });
        let paths: Vec<_> = paths.collect();
        let describe = |(held, own): &(&Held, &Vec<&(Tenure, Subject)>)| {
            let mut tenures: BTreeMap<_, _> = own.iter().map(|(tenure, _)| (tenure.fence, tenure.clone())).collect();
            let (repo, name) = match held {
                Held::Other(name) => (None, name.clone()),
                Held::Path(repo, path) => {
                    let wanted = pattern(path);
                    for (_, through, other, all) in paths.iter().filter(|(theirs, ..)| *theirs == repo) {
                        if other.overlaps_within(&wanted, &mut Budget::new(Terms::Quick)).unwrap_or(true) {
                            for (tenure, _) in all.iter() {
                                let overlapping = || Tenure { through: Some((*through).clone()), ..tenure.clone() };
                                tenures.entry(tenure.fence).or_insert_with(overlapping);
                            }
                        }
                    }
                    (repo.clone(), path.to_string())
                }
            };
            let total = tenures.len();
            let mut tenures: Vec<_> = tenures.into_values().collect();
            tenures.sort_by_key(|tenure| Reverse(recency(tenure)));
            tenures.truncate(MAX_TENURES);
            TimelineRow { repo, name, tenures, total }
        };
        Ok(Timeline { rows: ask.window.cut(&rows).map(describe).collect(), total: rows.len(), truncated })
    }

    /// When each was granted and what it holds, the oldest first.
    fn live_leases(&self, is_wanted: impl Fn(&LeaseRecord) -> bool) -> Vec<(Timestamp, Subject)> {
        let mut found = Vec::new();
        let mut fence = Fence::default();
        while self.tables.with_board(|board| {
            let start = fence;
            for lease in board.leases.after(start).take(STRIDE) {
                fence = lease.fence;
                found.extend(is_wanted(lease).then(|| (lease.granted_at, board.subject_of(lease))));
            }
            fence != start
        }) {}
        found
    }
}

fn tenure_of(
    subject: Subject,
    from: Option<Timestamp>,
    ending: Option<(Timestamp, EventKind)>,
) -> Option<(Fence, (Tenure, Subject))> {
    let (to, outcome) = ending.unzip();
    let tenure = Tenure { fence: subject.fence?, holder: subject.holder.clone()?, from, to, outcome, through: None };
    let is_probe = subject.paths.iter().any(|path| path.as_str().starts_with(DOCTORS_PROBE));
    (!is_probe).then_some((tenure.fence, (tenure, Subject { reason: None, ..subject })))
}

/// Live leases rank above those that have ended.
fn recency(tenure: &Tenure) -> (bool, Option<Timestamp>, Fence) {
    (tenure.to.is_none(), tenure.to, tenure.fence)
}

fn held_by(subject: &Subject) -> Vec<Held> {
    let paths = subject.paths.iter().map(|path| Held::Path(subject.repo.clone(), path.clone()));
    let mut held: Vec<_> = paths.chain(subject.resources.iter().map(|name| Held::Other(name.to_string()))).collect();
    held.extend(subject.item.iter().filter(|_| subject.paths.is_empty()).map(|id| Held::Other(format!("item {id}"))));
    held
}

fn mentions(subject: &Subject, search: Option<&Text>) -> bool {
    let Some(wanted) = search.map(|text| fold(text.as_str().trim())) else { return true };
    let fence = subject.fence.map(|fence| fence.to_string());
    let mut names = (fence.iter().chain(&subject.holder).map(String::as_str))
        .chain(subject.item.iter().map(|id| id.as_str()))
        .chain(subject.paths.iter().map(RepoPath::as_str))
        .chain(subject.resources.iter().map(|name| name.as_str()));
    names.any(|name| fold(name).contains(&wanted))
}
