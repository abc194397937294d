//! Suggests the name that a misspelt one was meant to be.

/// The known name that is nearest, if at most a third of the letters differ or it begins with all
/// that was typed. Case does not count.
pub(super) fn nearest<'a>(
    typed: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let measure = |name: &'a str| {
        let lower = name.to_lowercase();
        let distance = strsim::damerau_levenshtein(&typed, &lower);
        let is_cut_short = typed.len() > 3 && lower.starts_with(&typed);
        (3 * distance <= name.len().max(typed.len()) || is_cut_short).then_some((distance, name))
    };
    known.into_iter().filter_map(measure).min_by_key(|&(distance, _)| distance).map(|it| it.1)
}
