//! How many tokens a text takes, without asking a model.

/// A common rule of thumb for English and code.
pub const BYTES_PER_TOKEN: usize = 4;

/// An estimate. The characters of most Asian scripts take about a token each.
pub fn tokens_in(text: &str) -> u32 {
    let weight = |c: char| if c.len_utf8() > 2 { BYTES_PER_TOKEN } else { c.len_utf8() };
    (text.chars().map(weight).sum::<usize>() / BYTES_PER_TOKEN) as u32
}

/// The fewest tokens in which a model could give this file back with a little added.
pub fn tokens_to_rewrite(text: &str) -> u32 {
    tokens_in(text) * 9 / 8 + 16
}
