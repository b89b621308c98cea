//! Paths in a policy. A rule sees a path as leases do, whatever its spelling, and whether it is named or only covered.

use std::ffi::OsStr;
use std::path::Path;

use cedar_policy::{Policy, PolicyId};
use harness_board::{Pattern, fold};
use harness_proto::policy::{Action, Need};
use harness_proto::{Error, Result, Scope};
use serde_json::{Value, json};

/// Each wildcard in the middle of a place doubles the globs that stand for it.
const MAX_INNER_WILDCARDS: usize = 4;

/// A place that a rule names, by comparing `context.path` with text that starts literally.
#[derive(Clone)]
pub struct Place {
    rule: PolicyId,
    /// Folded, with the rule's wildcards as `*`.
    text: String,
    /// The place with each wildcard in its middle kept within one name.
    reach: Pattern,
    /// The rest of it, where such a wildcard spans folders.
    deeper: Vec<Pattern>,
}

/// Folds the text that a rule compares with `context.path`, and returns the places that it names.
pub fn fold_rule(rule: &Policy) -> Result<(Policy, Vec<Place>)> {
    let mut tree = rule.to_json().map_err(Error::internal)?;
    let mut texts = Vec::new();
    fold_comparisons(&mut tree["conditions"], &mut texts);
    let places = texts.into_iter().filter_map(|text| Place::new(rule.id(), text)).collect();
    Ok((Policy::from_json(Some(rule.id().clone()), tree).map_err(Error::internal)?, places))
}

/// The values of `context.path` that one of a request's paths is judged by. The first is the path itself. Each other is
/// a place that it reaches into, with the rule that names that place, which alone can refuse the path for it.
pub fn judged_as<'a>(need: &Need, path: &str, places: &'a [Place]) -> Vec<(String, Option<&'a PolicyId>)> {
    // `policy explain` passes on a path as it was typed.
    let path = path.strip_prefix("./").filter(|rest| !rest.is_empty()).unwrap_or(path).trim_end_matches('/');
    let own = fold(path);
    let is_scope = matches!(need.action, Action::Lock | Action::Claim | Action::AddWork | Action::EditWork);
    let scope = path.parse().ok().filter(|_| is_scope).map(|path| Pattern::new(&Scope::Pattern(path)));
    let is_file = looks_like_file(&own);
    let reaches = |scope: &Pattern, place: &Place| {
        scope.overlaps(&place.reach) || (!is_file && place.deeper.iter().any(|deeper| scope.overlaps(deeper)))
    };
    let reached = places.iter().filter(|place| scope.as_ref().is_some_and(|scope| reaches(scope, place)));
    let fixed = scope.as_ref().map(Pattern::fixed_start).unwrap_or_default();
    let within = |place: &Place| match place.text.strip_suffix('*') {
        Some(start) if own.starts_with(start) => None,
        // The glob's last name is kept, for a rule that makes an exception of it.
        Some(_) if own.contains(['*', '?']) => Some([&place.text, own.rsplit('/').next()?].concat()),
        _ => Some(match place.text.split_once('*') {
            // The scope's own folder is kept, for the same reason.
            Some((start, rest)) if fixed.starts_with(start) => format!("{fixed}*{rest}"),
            _ => place.text.clone(),
        }),
    };
    [(own.clone(), None)]
        .into_iter()
        .chain(reached.filter_map(|place| Some((within(place)?, Some(&place.rule)))))
        .collect()
}

/// Any plain path could be a folder, but a rule on `cfg/*.key` must not refuse `cfg/app.toml` for what might be below it.
fn looks_like_file(path: &str) -> bool {
    let extension = Path::new(path).extension().and_then(OsStr::to_str);
    !path.contains(['*', '?']) && extension.is_some_and(|end| end != "d" && end.starts_with(char::is_alphabetic))
}

/// `tree` is part of a rule in Cedar's JSON form, where an operator's operands are `left`, and `right` or `pattern`.
fn fold_comparisons(tree: &mut Value, texts: &mut Vec<String>) {
    for (path, other) in [("left", "right"), ("right", "left"), ("left", "pattern")] {
        if tree.get(path).is_some_and(can_be_path)
            && let Some(other) = tree.get_mut(other)
        {
            fold_operand(other, texts);
        }
    }
    match tree {
        Value::Array(all) => all.iter_mut().for_each(|inner| fold_comparisons(inner, texts)),
        Value::Object(fields) => fields.values_mut().for_each(|inner| fold_comparisons(inner, texts)),
        _ => {}
    }
}

/// Whether an expression's value, or a member of it, can be `context.path`.
fn can_be_path(expression: &Value) -> bool {
    let branches = expression.get("if-then-else").into_iter().flat_map(|choice| [&choice["then"], &choice["else"]]);
    expression["."]["attr"] == "path"
        || expression["Set"].as_array().into_iter().flatten().chain(branches).any(can_be_path)
}

fn fold_operand(operand: &mut Value, texts: &mut Vec<String>) {
    if let Some(elements) = operand.as_array() {
        // A pattern may come a character at a time, and a letter must be folded together with its accents.
        let literal = |run: &[Value]| fold(&run.iter().filter_map(|one| one["Literal"].as_str()).collect::<String>());
        let runs: Vec<_> = elements.split(|element| element == "Wildcard").map(literal).collect();
        texts.push(runs.join("*"));
        let elements = runs.iter().flat_map(|run| [json!("Wildcard"), json!({"Literal": run})]);
        *operand = elements.skip(1).collect();
    } else if let Some(Value::String(text)) = operand.get_mut("Value") {
        *text = fold(text);
        texts.push(text.clone());
    } else if let Some(Value::Array(members)) = operand.get_mut("Set") {
        members.iter_mut().for_each(|member| fold_operand(member, texts));
    } else if let Some(choice) = operand.get_mut("if-then-else") {
        ["then", "else"].into_iter().for_each(|branch| fold_operand(&mut choice[branch], texts));
    }
}

impl Place {
    /// Text that starts with a wildcard, such as `*.pem`, is no place: any folder might hold such a file.
    fn new(rule: &PolicyId, text: String) -> Option<Self> {
        if !text.contains('*') {
            let reach = Pattern::new(&Scope::File { file: text.parse().ok()? });
            return Some(Self { rule: rule.clone(), text, reach, deeper: Vec::new() });
        }
        let literals: Vec<_> = text.split('*').filter(|literal| !literal.is_empty()).collect();
        let (start, rest) = literals.split_first().filter(|_| !text.starts_with('*'))?;
        // Cedar's wildcard spans folders, and a glob's doesn't.
        let end = if text.ends_with('*') { "*/**" } else { "" };
        let glob = |text: String| Some(Pattern::new(&Scope::Pattern(text.parse().ok()?)));
        let spanning = |which: usize| {
            let wildcard = |number: usize| if (which >> number) & 1 == 1 { "*/**/*" } else { "*" };
            let rest: String = rest.iter().enumerate().flat_map(|(number, text)| [wildcard(number), *text]).collect();
            glob(format!("{start}{rest}{end}"))
        };
        let deeper = match rest.len() {
            count @ ..=MAX_INNER_WILDCARDS => (1..1_usize << count).filter_map(spanning).collect(),
            _ => Vec::from_iter(glob(format!("{start}*/**"))),
        };
        let reach = glob(format!("{}{end}", literals.join("*")))?;
        Some(Self { rule: rule.clone(), text, reach, deeper })
    }
}
