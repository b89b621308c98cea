//! The lineage as an SVG picture: generations from left to right, and scores upwards.

use harness_proto::Name;

use crate::api::Standing;
use crate::{Report, Variant};

const LEFT: f64 = 80.0;
const WIDTH: f64 = 680.0;
const TOP: f64 = 70.0;
const HEIGHT: f64 = 300.0;
/// Where variants with no score go.
const UNSCORED: f64 = TOP + HEIGHT + 35.0;
const INK: &str = "#57606a";
const LEGEND: [(Standing, &str); 5] = [
    (Standing::Baseline, "#24292f"),
    (Standing::Promoted, "#1a7f37"),
    (Standing::Kept, "#8c959f"),
    (Standing::Dropped, "#d4a72c"),
    (Standing::Disqualified, "#cf222e"),
];

pub fn draw(variants: &[&Variant], report: Option<&Report>) -> String {
    let columns = variants.iter().map(|variant| variant.generation).max().unwrap_or(0) + 1;
    let step = WIDTH / f64::from(columns);
    let place = |variant: &Variant| {
        let peers: Vec<_> = variants.iter().filter(|other| other.generation == variant.generation).collect();
        let rank = peers.iter().position(|other| other.id == variant.id).unwrap_or(0);
        let within = 0.2 + 0.6 * (rank as f64 + 0.5) / peers.len() as f64;
        (LEFT + step * (f64::from(variant.generation) + within), variant.score.map_or(UNSCORED, height))
    };
    let find = |id: &Name| variants.iter().copied().find(|variant| variant.id == *id);
    let champion = report.and_then(|report| find(&report.champion.id));
    let line: Vec<_> = std::iter::successors(champion, |variant| find(variant.parent_id.as_ref()?)).collect();

    let title = report.map_or("The search so far".into(), |report| format!("{}: {}", report.verdict, report.reason));
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 800 470' font-family='sans-serif' font-size='12' \
         fill='{INK}'>\n<rect width='800' height='470' fill='white'/>\n<text x='20' y='26' font-size='15'>{}</text>\n",
        escape(&title)
    );
    let levels = [0.0, 0.25, 0.5, 0.75, 1.0].map(|score| (height(score), format!("{score:.2}")));
    for (y, label) in levels.into_iter().chain([(UNSCORED, "no score".into())]) {
        svg += &format!(
            "<path d='M{LEFT} {y}h{WIDTH}' stroke='#eaeef2'/><text x='72' y='{y}' dy='4' text-anchor='end'>{label}</text>\n"
        );
    }
    for generation in (0..columns).step_by(columns.div_ceil(17) as usize) {
        let x = LEFT + step * (f64::from(generation) + 0.5);
        svg += &format!("<text x='{x:.1}' y='435' text-anchor='middle'>{generation}</text>\n");
    }
    svg += "<text x='420' y='456' text-anchor='middle'>generation</text>\n";
    for (x, (standing, colour)) in (25..).step_by(95).zip(LEGEND) {
        svg +=
            &format!("<circle cx='{x}' cy='44' r='5' fill='{colour}'/><text x='{x}' dx='9' y='48'>{standing}</text>\n");
    }
    for variant in variants {
        let is_winning = line.iter().any(|member| member.id == variant.id);
        let stroke = if is_winning { "stroke='#0969da' stroke-width='2.5'" } else { "stroke='#d0d7de'" };
        for (parent, dashes) in [(&variant.parent_id, "none"), (&variant.merged_with, "4 3")] {
            let Some(((x1, y1), (x2, y2))) = parent.as_ref().and_then(find).map(|from| (place(from), place(variant)))
            else {
                continue;
            };
            svg += &format!("<path d='M{x1:.1} {y1:.1}L{x2:.1} {y2:.1}' {stroke} stroke-dasharray='{dashes}'/>\n");
        }
    }
    for variant in variants {
        let (x, y) = place(variant);
        let about = escape(&format!("{}: {}", variant.id, variant.mutation_summary));
        let colour =
            LEGEND.iter().find(|(standing, _)| *standing == variant.standing).map_or(INK, |(_, colour)| colour);
        svg += &format!("<circle cx='{x:.1}' cy='{y:.1}' r='5' fill='{colour}'><title>{about}</title></circle>\n");
    }
    if let Some(champion) = champion {
        let (x, y) = place(champion);
        svg += &format!(
            "<circle cx='{x:.1}' cy='{y:.1}' r='9' fill='none' stroke='#0969da' stroke-width='2'/>\
             <text x='{x:.1}' y='{y:.1}' dy='-14' text-anchor='middle' fill='#0969da'>champion {}</text>\n",
            champion.id
        );
    }
    svg + "</svg>\n"
}

fn height(score: f64) -> f64 {
    TOP + HEIGHT * (1.0 - score)
}

/// XML has no way to write most control characters.
fn escape(text: &str) -> String {
    let is_unwritable = |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}');
    text.replace(is_unwritable, " ").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
