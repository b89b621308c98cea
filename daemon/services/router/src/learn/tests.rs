use fastrand::Rng;

pub use super::bandit::normal;
use super::*;

const EASY: &str = "rename the typo in";
const HARD: &str = "debug the concurrency deadlock in";

/// `small` does the easy prompts and few of the hard ones. `large` does nearly all, and hard ones cost more.
pub fn examples(rows: usize, seed: u64) -> Vec<Example> {
    let mut rng = Rng::with_seed(seed);
    let example = |row: usize| {
        let is_hard = row % 2 == 1;
        let prompt = format!("{} part{} of unit{}", if is_hard { HARD } else { EASY }, rng.u8(..30), rng.u16(..300));
        let mut seen = |chance: f64, cost: f64| Observed {
            quality: f64::from(rng.f64() < chance),
            cost: cost * if is_hard { 3.0 } else { 1.0 },
            probability: 1.0,
        };
        let results = [("small", seen(if is_hard { 0.1 } else { 0.95 }, 0.01)), ("large", seen(0.95, 0.2))];
        let results = results.map(|(model, seen)| (model.parse().unwrap(), seen)).into();
        Example { query: Query::new(&prompt, None).unwrap(), results, logged: false, line: None }
    };
    (0..rows).map(example).collect()
}

fn train(examples: Vec<Example>) -> Router {
    Router::train(examples, Method::Blend, &|_| {}).unwrap()
}

fn query(start: &str) -> Query {
    Query::new(&format!("{start} part7 of unit999"), None).unwrap()
}

#[test]
fn every_method_learns_quality_and_cost_from_rows_that_each_saw_one_model() {
    let mut rows = examples(400, 1);
    for (row, example) in rows.iter_mut().enumerate() {
        example.results.retain(|model, _| (model.as_str() == "small") == (row % 4 < 2));
    }
    let router = train(rows);
    for &method in Method::ALL {
        let [easy, hard] = [EASY, HARD].map(|start| router.predict_by(method, &query(start)));
        let large = 0;
        let small = 1;
        assert!(easy[small].quality > Some(0.75) && hard[small].quality < Some(0.35), "{method}: {easy:?} {hard:?}");
        assert!(hard[large].quality > Some(0.75), "{method}: {hard:?}");
        assert!((easy[large].cost_usd - 0.2).abs() < 0.06 && (hard[large].cost_usd - 0.6).abs() < 0.08, "{method}");
    }
}

#[test]
fn selection_probabilities_undo_a_skewed_log() {
    // `small` ran on all the easy prompts and a tenth of the hard ones. Over both it scores about a half.
    let mut rows = examples(600, 2);
    for (row, example) in rows.iter_mut().enumerate() {
        example.results.retain(|model, _| model.as_str() == "large" || row % 2 == 0 || row % 20 == 1);
        let small = example.results.get_mut(&"small".parse().unwrap()).filter(|_| row % 2 == 1);
        small.into_iter().for_each(|seen| seen.probability = 0.1);
    }
    let mean = train(rows).fit().models[&"small".parse().unwrap()].mean_quality;
    assert!((mean - 0.525).abs() < 0.07, "{mean}");
}

#[test]
fn cross_validation_shrinks_a_fit_to_noise() {
    let mut noise = examples(200, 3);
    let mut rng = Rng::with_seed(9);
    noise
        .iter_mut()
        .flat_map(|example| example.results.values_mut())
        .for_each(|seen| seen.quality = f64::from(rng.bool()));
    let signal = train(examples(200, 3));
    let noise = train(noise);
    assert!(noise.fit().lambda.quality > signal.fit().lambda.quality, "{:?} {:?}", noise.fit(), signal.fit());
    // A coin's variance is a quarter, and only a leak between folds could beat it.
    assert!(noise.fit().errors.values().all(|error| error.quality > 0.24), "{:?}", noise.fit());
}

#[test]
fn past_the_longest_prompt_a_trend_may_only_raise_a_cost() {
    let example = |row: u32| {
        let step = f64::from(row) / 100.0;
        let seen = |cost| Observed { quality: 0.2 + step, cost, probability: 1.0 };
        let results = [("falling", seen(2.0 - step)), ("rising", seen(1.0 + step))];
        let results = results.map(|(model, seen)| (model.parse().unwrap(), seen)).into();
        Example { query: Query::of_length(100 + row), results, logged: false, line: None }
    };
    let router = train((0..=40).map(example).collect());
    let [longest, huge] = [140, 100_000].map(|chars| router.predict_by(Method::Ridge, &Query::of_length(chars)));
    assert_eq!((huge[0], huge[1].quality), (longest[0], longest[1].quality));
    assert!(huge[1].cost_usd > 10.0 * longest[1].cost_usd, "{huge:?}");
}

#[test]
fn a_stored_router_predicts_the_same_and_a_newer_format_is_refused() {
    let router = train(examples(40, 4));
    let bytes = router.to_bytes().unwrap();
    assert_eq!(train(examples(40, 4)).to_bytes().unwrap(), bytes);
    let loaded = Router::from_bytes(&bytes).unwrap();
    for &method in Method::ALL {
        assert_eq!(loaded.predict_by(method, &query(HARD)), router.predict_by(method, &query(HARD)));
    }
    let newer = Router::from_bytes(br#"{"format": 2, "layers": []}"#).err().unwrap();
    assert_eq!(newer.code, harness_proto::Code::UnsupportedFormat);
}

#[test]
fn degenerate_sets_give_finite_estimates() {
    let mut same = vec![examples(1, 5).remove(0); 7];
    same.iter_mut().flat_map(|example| example.results.values_mut()).for_each(|seen| seen.cost = 0.0);
    let wordless = examples(6, 5).into_iter().map(|example| Example { query: Query::of_length(9), ..example });
    for rows in [examples(1, 5), examples(2, 5), same, wordless.collect()] {
        let router = Router::from_bytes(&train(rows).to_bytes().unwrap()).unwrap();
        for (&method, query) in Method::ALL.iter().flat_map(|m| [(m, query(EASY)), (m, Query::of_length(u32::MAX))]) {
            for Estimate { quality, cost_usd } in router.predict_by(method, &query) {
                assert!((0.0..=1.0).contains(&quality.unwrap()) && cost_usd.is_finite() && cost_usd >= 0.0, "{method}");
            }
        }
    }
}
