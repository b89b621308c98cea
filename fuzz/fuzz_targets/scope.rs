//! Two paths, a line each. Overlap is mutual, and what covers a scope overlaps it.
#![no_main]

use harness_board::Pattern;
use harness_proto::{RepoPath, Scope};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = (serde_json::from_str::<Scope>(text), RepoPath::of_file(text.as_bytes()));
    let Some((first, second)) = text.split_once('\n') else { return };
    let (Ok(first), Ok(second)) = (first.parse(), second.parse::<RepoPath>()) else { return };
    let ours = Pattern::new(&Scope::Pattern(first));
    for theirs in [Scope::File { file: second.clone() }, Scope::Pattern(second)].iter().map(Pattern::new) {
        let overlaps = ours.overlaps(&theirs);
        assert!(theirs.overlaps(&theirs));
        assert_eq!(overlaps, theirs.overlaps(&ours));
        assert!(overlaps || !ours.covers(&theirs));
    }
});
