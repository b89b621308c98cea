//! What a router believes of each model, and the chance that it gives each of being a task's first.

use fastrand::Rng;
use harness_proto::keywords;

use crate::escalation::cheapest_start;
use crate::{Calibration, Catalog, Estimate, Estimates, Goal, Method, Model, Query, Router, Strategy, rule};

/// A bandit makes this many draws and follows one, so the chance of its choice is known exactly.
const DRAWS: usize = 64;

keywords! {
    RoutedBy, "way of routing" {
        Untrained = "untrained",
        Mixing = "mixing",
        Rule = "rule",
        Blend = "blend",
        Ridge = "ridge",
        Knn = "knn",
        FastGrnn = "fastgrnn",
        Bandit = "bandit",
        Explore = "explore",
        Escalation = "escalation",
    }
}

keywords! {
    #[derive(Default)]
    PickMethod, "method" {
        /// The node's router, as far as its evidence goes.
        #[default]
        Auto = "auto",
        /// The three-tier rule.
        Rule = "rule",
    }
}

/// What a caller wants of a pick.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wish {
    /// With none, the router's own operating point.
    pub goal: Option<Goal>,
    pub method: PickMethod,
    /// A check will catch a bad result, and the task will then be tried again.
    pub is_checked: bool,
}

#[derive(Clone, Copy)]
pub struct Policy<'a> {
    pub router: Option<(&'a Router, &'a Calibration)>,
    pub catalog: &'a Catalog,
    /// The share of picks that go to any model at all.
    pub explore: f64,
}

/// The candidates for one prompt, cheapest first.
pub(crate) struct Odds {
    pub models: Vec<Model>,
    pub estimates: Vec<Estimate>,
    pub chances: Vec<f64>,
    pub routed_by: RoutedBy,
    /// The place that the draw fell on.
    pub dealt: usize,
}

impl<'a> Policy<'a> {
    /// What the router predicts, whether or not picks follow it. Never empty.
    pub fn predict(self, query: &Query) -> Estimates {
        self.with_prices(query, self.router.map(|(router, _)| router.predict(query)).unwrap_or_default())
    }

    pub fn is_untrained(self) -> bool {
        *self.strategy() == Strategy::Untrained
    }

    /// Why picks don't follow a router's predictions, if they don't.
    pub fn notice(self) -> Option<String> {
        let untrained = || Some("the router is untrained; `harnessctl route train` teaches it".into());
        self.router.map_or_else(untrained, |(_, calibration)| calibration.notice())
    }

    /// The bar or the cost weight that a pick goes by.
    pub fn goal(self, wish: Wish) -> Option<Goal> {
        match *self.strategy() {
            _ if wish.method == PickMethod::Rule => None,
            Strategy::Predictions { cost_weight } if !wish.is_checked => {
                wish.goal.or(Some(Goal::CostWeight(cost_weight)))
            }
            _ => wish.goal,
        }
    }

    pub(crate) fn odds(self, query: &Query, wish: Wish, rng: &mut Rng) -> Odds {
        let mut by_cost = Vec::from_iter(self.trusted(query));
        by_cost.sort_by(|a, b| a.1.cost_usd.total_cmp(&b.1.cost_usd));
        let (models, estimates): (Vec<_>, Vec<_>) = by_cost.into_iter().unzip();
        let only = |chosen: usize| Vec::from_iter((0..models.len()).map(|place| f64::from(place == chosen)));
        let goal = self.goal(wish);
        let follow = |router: &Router, estimates: &[Estimate]| {
            goal.map_or_else(|| cheapest_start(estimates), |goal| goal.best(estimates, router.reference_cost()))
        };
        let (routed_by, chances) = match (self.router, self.strategy()) {
            _ if wish.method == PickMethod::Rule => (RoutedBy::Rule, only(rule::place(query, models.len()))),
            (None, _) | (_, Strategy::Untrained) => {
                // No model is known to meet any bar but zero.
                let takes_any = if let Some(Goal::Bar(bar)) = goal { bar.get() == 0.0 } else { wish.is_checked };
                (RoutedBy::Untrained, only(if takes_any { 0 } else { models.len() - 1 }))
            }
            (_, Strategy::Mixing { shares }) if goal.is_none() && !wish.is_checked => {
                (RoutedBy::Mixing, models.iter().map(|model| shares.get(model).copied().unwrap_or(0.0)).collect())
            }
            (Some((router, _)), Strategy::Mixing { .. }) => (RoutedBy::Mixing, only(follow(router, &estimates))),
            (Some((router, _)), _) if router.learns_online() => {
                let beliefs = router.beliefs(query, &models);
                let mut chances = vec![0.0; models.len()];
                for _ in 0..DRAWS {
                    let drawn = beliefs.iter().zip(&estimates);
                    let drawn = drawn.map(|(belief, known)| Estimate { quality: Some(belief.draw(rng)), ..*known });
                    chances[follow(router, &drawn.collect::<Vec<_>>())] += 1.0 / DRAWS as f64;
                }
                (RoutedBy::Bandit, chances)
            }
            (Some((router, _)), _) => (router.fit().method.into(), only(follow(router, &estimates))),
        };
        // Mixing draws by the prompt, so that picks get the very figures that `eval` prints.
        let dealt = deal(&chances, if routed_by == RoutedBy::Mixing { query.lot() } else { rng.f64() });
        Odds { models, estimates, chances, routed_by, dealt }
    }

    fn strategy(self) -> &'a Strategy {
        self.router.map_or(&Strategy::Untrained, |(_, calibration)| &calibration.strategy)
    }

    /// As much of the predictions as the held-out folds bear out.
    fn trusted(self, query: &Query) -> Estimates {
        let Some((router, Calibration { strategy, compared, .. })) = self.router else { return self.predict(query) };
        let mut learnt = router.predict(query);
        for (model, estimate) in &mut learnt {
            match (compared.get(model), strategy) {
                (Some(_), Strategy::Predictions { .. }) => {}
                (Some(mean), _) => *estimate = Estimate { quality: Some(mean.quality), cost_usd: mean.cost_usd },
                (None, _) => *estimate = Estimate { quality: None, cost_usd: router.fit().models[model].mean_cost_usd },
            }
        }
        self.with_prices(query, learnt)
    }

    /// An estimate for each candidate. One whose quality is not known goes by its price, if it has one.
    fn with_prices(self, query: &Query, mut learnt: Estimates) -> Estimates {
        let Some((router, calibration)) = self.router else {
            return self.catalog.or_default_models(learnt.keys()).estimates(query);
        };
        let mut priced = router.priced(self.catalog).estimates(query);
        // A price is that of one short answer. Left so beside the costs of real jobs, an untried model would pass for
        // the cheapest, and no failure would move up to it.
        let ratios = learnt.iter().filter_map(|(model, real)| Some(real.cost_usd / priced.get(model)?.cost_usd));
        let scale = ratios.filter(|ratio| ratio.is_finite()).fold(1.0, f64::max);
        priced.values_mut().for_each(|price| price.cost_usd *= scale);
        priced.retain(|model, _| learnt.get(model).is_none_or(|estimate| estimate.quality.is_none()));
        learnt.extend(priced);
        learnt.retain(|model, _| calibration.candidates.contains(model));
        learnt
    }
}

/// The place that a `draw` from 0 to 1 falls on.
fn deal(chances: &[f64], mut draw: f64) -> usize {
    let mut dealt = 0;
    for (place, chance) in chances.iter().enumerate().filter(|(_, chance)| **chance > 0.0) {
        dealt = place;
        draw -= chance;
        if draw < 0.0 {
            break;
        }
    }
    dealt
}

impl From<Method> for RoutedBy {
    fn from(method: Method) -> Self {
        match method {
            Method::Blend => Self::Blend,
            Method::Ridge => Self::Ridge,
            Method::Knn => Self::Knn,
            Method::FastGrnn => Self::FastGrnn,
            Method::Bandit => Self::Bandit,
        }
    }
}
