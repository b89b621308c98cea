//! Tells a slip of the pen from another word.

/// The name among `names` that a word was meant to be, unless it is one of them.
pub fn meant<'a>(word: &str, names: &'a str) -> Option<&'a str> {
    // `_hooks` and `// hooks` are switched off on purpose.
    if super::among(word, names) || !word.starts_with(char::is_alphabetic) || word.len() > 64 {
        return None;
    }
    let plain = |name: &str| name.to_lowercase().replace(['_', '-', ' '], "");
    let word = plain(word);
    let slips = |name: &'a str| {
        let most = match name.len() {
            ..=3 => 0,
            4..=7 => 1,
            _ => 2,
        };
        Some((strsim::osa_distance(&word, &plain(name)), name)).filter(|(slips, _)| *slips <= most)
    };
    names.split(' ').filter_map(slips).min().map(|(_, name)| name)
}
