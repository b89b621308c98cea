use fastrand::Rng;

use super::evidence::Draw;
use super::*;
use crate::learn::tests::normal;
use crate::log::{Arm, Outcome};

/// The chance of success, and the scales of a log-normal cost and latency.
type Truth = (f64, f64, f64);

const BASE: Truth = (0.7, 1.0, 1000.0);

fn outcome(quality: f64, cost: f64, latency: f64) -> Option<Outcome> {
    let cost_usd = Some(cost.try_into().unwrap());
    let latency_ms = Some(latency.try_into().unwrap());
    Some(Outcome { quality: quality.try_into().unwrap(), cost_usd, latency_ms })
}

fn run((quality, cost, latency): Truth, picks: usize, rng: &mut Rng) -> Evidence {
    let mut evidence = Evidence::default();
    for _ in 0..picks {
        let won = rng.f64() < quality;
        let spread = [0.6, 0.3].map(|sigma| (sigma * normal(rng)).exp());
        evidence.add(outcome(won.into(), cost * spread[0], latency * spread[1]), 0.5);
    }
    evidence
}

fn passes(rule: Rule, challenger: Truth, picks: usize, trials: u64) -> usize {
    let trial = |seed: &u64| {
        let mut rng = Rng::with_seed(*seed);
        rule.judge(&run(BASE, picks, &mut rng), &run(challenger, picks, &mut rng)).promotable
    };
    (0..trials).filter(trial).count()
}

fn verdicts(judgement: &Judgement) -> Vec<Verdict> {
    judgement.criteria.iter().map(|criterion| criterion.verdict).collect()
}

#[test]
fn a_challenger_that_never_ran_is_refused() {
    let incumbent = run(BASE, 500, &mut Rng::with_seed(1));
    let mut unreported = Evidence::default();
    (0..500).for_each(|_| unreported.add(None, 0.5));
    for (rule, challenger) in
        Rule::ALL.iter().flat_map(|rule| [(rule, Evidence::default()), (rule, unreported.clone())])
    {
        let judgement = rule.judge(&incumbent, &challenger);
        assert_eq!((judgement.promotable, verdicts(&judgement)), (false, vec![Verdict::Insufficient; 3]));
    }
}

#[test]
fn failing_any_one_criterion_is_a_no() {
    use Verdict::{Fail, Pass};
    let mut rng = Rng::with_seed(2);
    let incumbent = run(BASE, 3000, &mut rng);
    for (rule, challenger, expected) in [
        (Rule::Better, (0.85, 0.8, 800.0), [Pass, Pass, Pass]),
        (Rule::Better, (0.62, 0.8, 800.0), [Fail, Pass, Pass]),
        (Rule::Better, (0.85, 1.2, 800.0), [Pass, Fail, Pass]),
        (Rule::Better, (0.85, 0.8, 1300.0), [Pass, Pass, Fail]),
        (Rule::Cheaper, (0.6, 0.5, 800.0), [Fail, Pass, Pass]),
        (Rule::Cheaper, (0.85, 1.1, 800.0), [Pass, Fail, Pass]),
        (Rule::Cheaper, (0.85, 0.5, 1300.0), [Pass, Pass, Fail]),
    ] {
        let judgement = rule.judge(&incumbent, &run(challenger, 3000, &mut rng));
        assert_eq!(verdicts(&judgement), expected, "{judgement:?}");
        assert_eq!(judgement.verdict, if expected.contains(&Fail) { Fail } else { Pass });
    }
}

#[test]
fn an_equal_challenger_passes_at_most_20_of_1000_trials() {
    for (&rule, picks) in Rule::ALL.iter().flat_map(|rule| [(rule, 120), (rule, 500)]) {
        let passed = passes(rule, BASE, picks, 1000);
        println!("{rule}, equal, {picks} picks an arm: {passed} of 1000");
        assert!(passed <= 20);
    }
}

/// The hardest cases: far ahead on two measures, and exactly at the threshold of the third.
#[test]
fn a_challenger_on_one_threshold_passes_at_most_20_of_1000_trials() {
    for challenger in [(0.714, 0.3, 300.0), (1.0, 1.01, 300.0), (1.0, 0.3, 1050.0)] {
        let passed = passes(Rule::Better, challenger, 300, 1000);
        println!("{challenger:?}: {passed} of 1000");
        assert!(passed <= 20);
    }
}

#[test]
fn a_truly_better_challenger_passes() {
    for (picks, least) in [(500, 950), (200, 500)] {
        let passed = passes(Rule::Better, (0.85, 0.8, 800.0), picks, 1000);
        println!("better, {picks} picks an arm: {passed} of 1000");
        assert!(passed >= least);
    }
}

/// Showing that a cost which varies has not risen by 1% takes far more picks than showing a gain.
#[test]
fn a_gain_in_quality_alone_is_undecided_until_cost_and_latency_are_known_closely() {
    let judge = |picks| {
        let mut rng = Rng::with_seed(6);
        Rule::Better.judge(&run(BASE, picks, &mut rng), &run((0.85, 1.0, 1000.0), picks, &mut rng)).verdict
    };
    assert_eq!([500, 400_000].map(judge), [Verdict::Insufficient, Verdict::Pass]);
}

#[test]
fn equal_quality_at_half_the_cost_passes_only_the_second_rule() {
    let half = (0.7, 0.5, 900.0);
    assert_eq!([Rule::Better, Rule::Cheaper].map(|rule| passes(rule, half, 40_000, 3)), [0, 3]);
}

#[test]
fn thresholds_are_strict_and_free_models_compare() {
    let steady = |quality, cost, latency| {
        let mut evidence = Evidence::default();
        (0..200).for_each(|_| evidence.add(outcome(quality, cost, latency), 0.5));
        evidence
    };
    let judge =
        |base, cost, latency| Rule::Better.judge(&steady(0.0, base, 100.0), &steady(1.0, cost, latency)).verdict;
    assert_eq!([judge(1.0, 1.009, 104.9), judge(0.0, 0.0, 100.0)], [Verdict::Pass; 2]);
    assert_eq!([judge(1.0, 1.01, 100.0), judge(1.0, 1.0, 105.0), judge(0.0, 0.1, 100.0)], [Verdict::Fail; 3]);
}

#[test]
fn unreported_failures_do_not_make_a_winner() {
    let mut rng = Rng::with_seed(3);
    let incumbent = run(BASE, 500, &mut rng);
    let mut challenger = run((1.0, 0.5, 500.0), 300, &mut rng);
    assert!(Rule::Better.judge(&incumbent, &challenger).promotable);
    (0..200).for_each(|_| challenger.add(None, 0.5));
    assert_eq!(Rule::Better.judge(&incumbent, &challenger).verdict, Verdict::Insufficient);
}

#[test]
fn unreported_failures_make_no_winner_where_both_routers_lose_half_their_outcomes() {
    let trial = |seed: &u64| {
        let mut rng = Rng::with_seed(*seed);
        let [incumbent, challenger] = [(1.0, 0.0), (0.7, 0.5)].map(|(scale, hidden)| {
            let mut evidence = Evidence::default();
            for _ in 0..500 {
                let won = rng.f64() < 0.7;
                let is_lost = rng.bool() || (!won && rng.f64() < hidden);
                evidence.add(outcome(won.into(), scale, scale).filter(|_| !is_lost), 0.5);
            }
            evidence
        });
        Rule::Better.judge(&incumbent, &challenger).promotable
    };
    let passed = (0..1000).filter(trial).count();
    assert!(passed <= 20, "{passed}");
}

/// A router's costs are mostly small, and a short trial may never meet its dear model.
#[test]
fn a_rare_dear_pick_is_allowed_for() {
    let trial = |seed: &u64| {
        let mut rng = Rng::with_seed(*seed);
        let mut incumbent = Evidence::default();
        let mut challenger = Evidence::default();
        for pick in 0..120 {
            incumbent.add(outcome((pick % 2).into(), 1.36 / 1.01, 2.0), 0.5);
            challenger.add(outcome(1.0, if rng.f64() < 0.01 { 37.0 } else { 1.0 }, 1.0), 0.5);
            challenger.dearest += 37.0;
        }
        Rule::Better.judge(&incumbent, &challenger).promotable
    };
    assert_eq!((0..1000).filter(trial).count(), 0);
}

#[test]
fn raising_the_share_as_work_gets_easier_does_not_make_a_winner() {
    for early in [0.001, 0.01, 0.05] {
        let trial = |seed: &u64| {
            let mut draws = Draws::default();
            let mut rng = Rng::with_seed(*seed);
            for (share, wins, scale) in [[(early, 0.4, 2.0); 300], [(0.5, 0.9, 1.0); 300]].concat() {
                let (arm, chance) =
                    if rng.f64() < share { (Arm::Challenger, share) } else { (Arm::Incumbent, 1.0 - share) };
                let outcome = outcome((rng.f64() < wins).into(), scale, scale);
                draws.all.push(Draw { arm, chance, outcome, dearest: 0.0 });
            }
            let [incumbent, challenger] = draws.evidence();
            assert!(challenger.picks > MIN_LATENCIES);
            Rule::Better.judge(&incumbent, &challenger).promotable
        };
        let passed = (0..1000).filter(trial).count();
        assert!(passed <= 20, "{passed} after a share of {early}");
    }
}
