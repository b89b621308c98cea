//! A paired permutation test, and the interval that goes with it.
//!
//! If two arms are alike, each task's difference is as likely to have the other sign. Flipping the signs of a subset
//! gives a mean as high as the one seen exactly when that subset's own mean is at most 0. So the share of such subsets
//! is the p-value, and the quantiles of the subsets' means bound the gain, with no assumption about scores' shape.

use harness_proto::keywords;

/// With more tasks than this, subsets are drawn and not listed.
const MAX_EXACT: usize = 14;
const DRAWS: usize = 19_999;
/// Sums are of whole millionths, so that a tie is exactly a tie.
const UNIT: f64 = 1e6;

keywords! {
    Verdict as "EvolveVerdict", "verdict" {
        Better = "better",
        Worse = "worse",
        Inconclusive = "inconclusive",
    }
}

pub struct Paired {
    pub gain: f64,
    pub interval: [f64; 2],
    /// One-sided, for a gain.
    pub p_value: f64,
    pub verdict: Verdict,
}

/// `level` is the chance of a false `better`, and also of a false `worse`.
pub fn compare(differences: &[f64], level: f64) -> Paired {
    let whole: Vec<i64> = differences.iter().map(|difference| (difference * UNIT).round() as i64).collect();
    let mut means: Vec<f64> =
        subsets(&whole).into_iter().filter(|(_, size)| *size > 0).map(|(sum, size)| sum as f64 / size as f64).collect();
    means.sort_unstable_by(f64::total_cmp);
    // The empty subset is the data as they are, which count on both sides.
    let arrangements = (means.len() + 1) as f64;
    let [low, high] = match (level * arrangements) as usize {
        0 => [-UNIT, UNIT],
        rank => [means[rank - 1], means[means.len() - rank]],
    };
    let verdict = match (low > 0.0, high < 0.0) {
        (true, _) => Verdict::Better,
        (_, true) => Verdict::Worse,
        _ => Verdict::Inconclusive,
    };
    Paired {
        gain: mean(differences.iter().copied()),
        interval: [round(low / UNIT), round(high / UNIT)],
        p_value: round((1 + means.partition_point(|mean| *mean <= 0.0)) as f64 / arrangements),
        verdict,
    }
}

/// How many tasks must all be won for a gain to be shown.
pub fn fewest_tasks(level: f64) -> usize {
    (-level.log2()).ceil() as usize
}

/// 0 for no values.
pub fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) = values.into_iter().fold((0.0, 0_u32), |(sum, count), value| (sum + value, count + 1));
    round(sum / f64::from(count.max(1)))
}

/// Rounds to millionths, and never to the negative zero that a receipt refuses.
pub fn round(value: f64) -> f64 {
    (value * UNIT).round() / UNIT + 0.0
}

/// The sum and the size of each subset.
fn subsets(values: &[i64]) -> Vec<(i64, i64)> {
    let add = |(sum, size), value: &i64| (sum + value, size + 1);
    if values.len() <= MAX_EXACT {
        let double = |all: Vec<_>, value| all.iter().flat_map(|subset| [*subset, add(*subset, value)]).collect();
        return values.iter().fold(vec![(0, 0)], double);
    }
    let mut coin = fastrand::Rng::with_seed(0);
    (0..DRAWS).map(|_| values.iter().filter(|_| coin.bool()).fold((0, 0), add)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seven_wins_are_the_fewest_that_count() {
        assert_eq!(fewest_tasks(0.01), 7);
        let verdict = |wins, ties, size| compare(&[vec![size; wins], vec![0.0; ties]].concat(), 0.01).verdict;
        assert_eq!(verdict(6, 6, 1.0), Verdict::Inconclusive);
        assert_eq!(verdict(7, 5, 0.001), Verdict::Better);
        assert_eq!(verdict(7, 0, -1.0), Verdict::Worse);
        assert_eq!(verdict(0, 40, 0.0), Verdict::Inconclusive);
        assert_eq!(verdict(0, 0, 0.0), Verdict::Inconclusive);
    }

    #[test]
    fn on_wins_and_losses_it_is_the_sign_test() {
        // 9 or more heads in 10 tosses: 11 in 1,024. 22 or more in 30: 0.00806.
        let p_value = |wins, losses| compare(&[vec![1.0; wins], vec![-1.0; losses]].concat(), 0.01).p_value;
        assert_eq!(p_value(9, 1), round(11.0 / 1024.0));
        assert!((p_value(22, 8) - 0.00806).abs() < 0.002);
    }

    #[test]
    fn the_interval_holds_the_true_gain_as_often_as_it_says() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut misses = || {
            let differences: Vec<_> = (0..10).map(|_| 0.2 + (random.f64() - random.f64()) / 2.0).collect();
            let [low, high] = compare(&differences, 0.01).interval;
            !(low..=high).contains(&0.2)
        };
        let missed = (0..500).filter(|_| misses()).count();
        assert!((2..=20).contains(&missed), "{missed} of 500, where 10 are expected");
    }
}
