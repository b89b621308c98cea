//! What changed from one audit to another.

use std::collections::{BTreeMap, BTreeSet};

use harness_proto::{Timestamp, keywords, shapes};

use super::record::{Audit, Fingerprint, Summary};
use crate::finding::{Finding, Severity};

keywords!(Direction, "direction" { Improved = "improved", Unchanged = "unchanged", Worsened = "worsened", });
keywords!(Likeness, "likeness" {
    NearIdentical = "near-identical",
    MinorDrift = "minor-drift",
    ModerateDrift = "moderate-drift",
    MajorDrift = "major-drift",
});

shapes! {
    replies {
        pub struct Trend {
            pub baseline: Summary,
            pub current: Summary,
            pub delta: Delta,
            /// A record left findings out, so the lists of changes may be wrong about the least of them.
            pub incomplete: bool,
            pub generated_at: Timestamp,
        }

        pub struct Delta {
            pub verdict: Direction,
            pub worst: Worst,
            /// The values of the score and the genome that differ.
            pub components: BTreeMap<String, Shift>,
            pub findings: Changes,
            pub structural_distance: Distance,
        }

        pub struct Worst {
            pub baseline: Severity,
            pub current: Severity,
            pub rank_delta: i8,
            pub verdict: Direction,
        }

        pub struct Shift {
            pub baseline: f64,
            pub current: f64,
        }

        pub struct Changes {
            pub introduced_count: usize,
            pub cleared_count: usize,
            pub introduced: Vec<Finding>,
            pub cleared: Vec<Finding>,
        }

        pub struct Distance {
            /// The similarity, from 0 to 1.
            pub overall: f64,
            pub distance: f64,
            pub verdict: Likeness,
        }
    }
}

impl Trend {
    pub fn between((baseline, old): (Summary, &Audit), (current, new): (Summary, &Audit)) -> Self {
        let rank_delta = current.worst as i8 - baseline.worst as i8;
        let by_rank = match rank_delta {
            ..0 => Direction::Improved,
            0 => Direction::Unchanged,
            1.. => Direction::Worsened,
        };
        let findings = Changes::between(old.findings(), new.findings());
        let medium_or_worse = |counts: crate::finding::Counts| counts.critical + counts.high + counts.medium;
        // A new finding can make things worse without raising the worst severity.
        let verdict = match by_rank {
            Direction::Unchanged if Finding::worst_severity(&findings.introduced) >= Severity::Medium => {
                Direction::Worsened
            }
            Direction::Unchanged if medium_or_worse(current.counts) > medium_or_worse(baseline.counts) => {
                Direction::Worsened
            }
            Direction::Unchanged if findings.cleared_count > findings.introduced_count => Direction::Improved,
            direction => direction,
        };
        let pairs = numbers(&old.fingerprint).into_iter().zip(numbers(&new.fingerprint));
        let shifts = pairs.filter(|((_, was), (_, is))| was != is);
        Self {
            delta: Delta {
                verdict,
                worst: Worst { baseline: baseline.worst, current: current.worst, rank_delta, verdict: by_rank },
                components: shifts
                    .map(|((name, baseline), (_, current))| (name.into(), Shift { baseline, current }))
                    .collect(),
                findings,
                structural_distance: Distance::between(&old.fingerprint, &new.fingerprint),
            },
            incomplete: old.omitted + new.omitted > 0,
            generated_at: current.finished_at,
            baseline,
            current,
        }
    }
}

impl Changes {
    pub fn between(old: &[Finding], new: &[Finding]) -> Self {
        let only_in = |these: &[Finding], those: &[Finding]| -> Vec<_> {
            let known: BTreeSet<_> = those.iter().map(|finding| &finding.fingerprint).collect();
            these.iter().filter(|finding| !known.contains(&finding.fingerprint)).cloned().collect()
        };
        let introduced = only_in(new, old);
        let cleared = only_in(old, new);
        Self { introduced_count: introduced.len(), cleared_count: cleared.len(), introduced, cleared }
    }
}

impl Distance {
    /// MetaHarness's weights: 0.6 for the numbers' cosine, 0.25 for the categories and 0.15 for the roles.
    fn between(old: &Fingerprint, new: &Fingerprint) -> Self {
        let [a, b] = [old, new].map(|side| numbers(side).map(|(_, value)| value));
        let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
        let cosine = if a == b { 1.0 } else { dot(&a, &b) / (dot(&a, &a) * dot(&b, &b)).sqrt().max(f64::EPSILON) };
        let same = [
            old.genome.repo_type == new.genome.repo_type,
            old.genome.mcp_surface == new.genome.mcp_surface,
            old.score.archetype == new.score.archetype,
            old.score.recommended_mode == new.score.recommended_mode,
        ];
        let categories = same.iter().filter(|same| **same).count() as f64 / same.len() as f64;
        let [a, b] = [old, new].map(|side| BTreeSet::from_iter(&side.genome.agent_topology));
        let roles = if a == b { 1.0 } else { a.intersection(&b).count() as f64 / a.union(&b).count() as f64 };
        let thousandths = ((0.6 * cosine + 0.25 * categories + 0.15 * roles) * 1000.0).round();
        let verdict = match thousandths {
            950.0.. => Likeness::NearIdentical,
            800.0.. => Likeness::MinorDrift,
            500.0.. => Likeness::ModerateDrift,
            _ => Likeness::MajorDrift,
        };
        Self { overall: thousandths / 1000.0, distance: (1000.0 - thousandths) / 1000.0, verdict }
    }
}

/// The values that similarity is computed from, each scaled from 0 to 1.
fn numbers(Fingerprint { score, genome }: &Fingerprint) -> [(&'static str, f64); 8] {
    let share = |points: u32| f64::from(points) / 100.0;
    [
        ("harnessFit", share(score.harness_fit)),
        ("compileConfidence", share(score.compile_confidence)),
        ("taskCoverage", share(score.task_coverage)),
        ("toolSafety", share(score.tool_safety)),
        ("memoryUsefulness", share(score.memory_usefulness)),
        ("riskScore", genome.risk_score),
        ("testConfidence", genome.test_confidence),
        ("publishReadiness", genome.publish_readiness),
    ]
}
