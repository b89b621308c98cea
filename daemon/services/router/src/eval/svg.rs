//! The cost-quality curves as a picture.

use super::Evaluation;
use crate::Point;

const LEFT: f64 = 70.0;
const RIGHT: f64 = 590.0;
const TOP: f64 = 50.0;
const BOTTOM: f64 = 420.0;
const TICKS: u8 = 5;
/// Okabe and Ito's colours, which stay apart for readers who are colour-blind.
const COLOURS: [&str; 5] = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9"];

/// The ranges that the plot spans. Costs start at zero.
struct Axes {
    dearest: f64,
    worst: f64,
    best: f64,
}

impl Evaluation {
    pub fn to_svg(&self) -> String {
        let methods = self.methods.iter().zip(COLOURS).map(|((method, found), colour)| {
            let width = if *method == self.method { 3.0 } else { 1.2 };
            (method.to_string(), &found.score, format!(r#"stroke="{colour}" stroke-width="{width}""#))
        });
        let bounds = [("random mixing", &self.random_mixing, "6 4"), ("oracle", &self.oracle, "2 3")];
        let bounds = bounds.map(|(name, score, dashes)| {
            (name.into(), score, format!(r##"stroke="#555" stroke-dasharray="{dashes}""##))
        });
        let lines: Vec<_> = methods.chain(bounds).collect();
        let axes = Axes::around(lines.iter().flat_map(|(_, score, _)| &score.curve).chain(self.models.values()));

        let mut parts = vec![
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 480" font-family="sans-serif" font-size="12">"#
                .into(),
            format!("<title>Quality against cost on {} prompts</title>", self.rows),
            r#"<rect width="800" height="480" fill="white"/>"#.into(),
            text(LEFT, 28.0, "start", &format!("Mean quality against mean cost, on {} prompts", self.rows)),
            text(LEFT.midpoint(RIGHT), BOTTOM + 42.0, "middle", "dollars for each prompt"),
            text(RIGHT + 190.0, TOP, "end", "C95"),
        ];
        parts.extend((0..=TICKS).map(|tick| axes.tick(f64::from(tick) / f64::from(TICKS))));
        // Backwards, so that the first method lies on top.
        for (row, (name, score, style)) in lines.iter().enumerate().rev() {
            let flat = score.curve.last().map(|last| Point { cost_usd: axes.dearest, ..*last });
            let corners = score.curve.iter().chain(&flat).map(|point| axes.place(point));
            let corners: Vec<_> = corners.map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
            let y = TOP + 20.0 * (row + 1) as f64;
            parts.extend([
                format!(r#"<polyline fill="none" {style} points="{}"/>"#, corners.join(" ")),
                format!(r#"<path {style} d="M{} {}h24"/>"#, RIGHT + 20.0, y - 4.0),
                text(RIGHT + 52.0, y, "start", name),
                text(RIGHT + 190.0, y, "end", &score.c95.map_or("never".into(), |c95| format!("{c95:.2}"))),
            ]);
        }
        for (model, point) in &self.models {
            let (x, y) = axes.place(point);
            let anchor = if x > LEFT + 0.8 * (RIGHT - LEFT) { "end" } else { "start" };
            parts.extend([
                format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="4"/>"#),
                text(x, y + 17.0, anchor, model.as_str()),
            ]);
        }
        parts.join("\n") + "\n</svg>\n"
    }
}

impl Axes {
    fn around<'a>(points: impl Iterator<Item = &'a Point> + Clone) -> Self {
        let qualities = points.clone().map(|point| point.quality);
        let worst = ((qualities.clone().fold(1.0, f64::min) - 0.02).max(0.0) * 20.0).floor() / 20.0;
        let best = ((qualities.fold(0.0, f64::max) * 20.0).ceil() / 20.0).max(worst + 0.05);
        // Rounded up so that each tick has two digits.
        let step = points.map(|point| point.cost_usd).fold(1e-9, f64::max) / f64::from(TICKS);
        let unit = 10_f64.powf(step.log10().floor() - 1.0);
        Self { dearest: (step / unit).ceil() * unit * f64::from(TICKS), worst, best }
    }

    fn place(&self, point: &Point) -> (f64, f64) {
        let height = (point.quality - self.worst) / (self.best - self.worst);
        (LEFT + (RIGHT - LEFT) * point.cost_usd / self.dearest, BOTTOM - (BOTTOM - TOP) * height)
    }

    /// The grid lines and labels at a share of the way along both axes.
    fn tick(&self, share: f64) -> String {
        let point = Point { cost_usd: self.dearest * share, quality: self.worst + (self.best - self.worst) * share };
        let (x, y) = self.place(&point);
        let digits = (1.0 - (self.dearest / f64::from(TICKS)).log10().floor()).max(0.0) as usize;
        format!(r##"<path stroke="#e4e4e4" d="M{x:.1} {TOP}V{BOTTOM}M{LEFT} {y:.1}H{RIGHT}"/>"##)
            + &text(x, BOTTOM + 18.0, "middle", &format!("{:.digits$}", point.cost_usd))
            + &text(LEFT - 8.0, y + 4.0, "end", &format!("{:.2}", point.quality))
    }
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    // A model's name has no control characters, but may have the two others that XML forbids.
    let words =
        words.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace(['\u{fffe}', '\u{ffff}'], " ");
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{words}</text>"#)
}
