//! Spelling correction for "did you mean" suggestions.

// With these bounds a search takes constant time, however large the file and however many errors.
const MAX_CANDIDATES: usize = 1000;
const MAX_LEN: usize = 100;

/// Returns the candidate that is the fewest edits from `typed`, ignoring case, if it is close
/// enough.
pub fn closest<T: AsRef<str>>(typed: &str, candidates: impl IntoIterator<Item = T>) -> Option<T> {
    if typed.len() > MAX_LEN {
        return None;
    }
    let typed = typed.to_lowercase();
    let max_edits = typed.len().div_ceil(4).min(3);
    let typed_letters = letters(&typed);
    // An edit changes the length by one at most, and the set of letters by two.
    let may_be_close = |name: &str| {
        name.len().abs_diff(typed.len()) <= max_edits
            && (letters(name) ^ typed_letters).count_ones() as usize <= 2 * max_edits
    };
    (candidates.into_iter().take(MAX_CANDIDATES))
        .filter(|name| may_be_close(name.as_ref()))
        .map(|name| (strsim::osa_distance(&typed, &name.as_ref().to_lowercase()), name))
        .filter(|(edits, _)| *edits <= max_edits)
        .min_by_key(|(edits, _)| *edits)
        .map(|(_, name)| name)
}

fn letters(name: &str) -> u128 {
    name.bytes().fold(0, |set, byte| set | 1 << (byte.to_ascii_lowercase() % 128))
}
