//! Naming the hosts that a piece of advice concerns.

use super::facts::Facts;

/// The most hosts that a sentence lists.
const LISTED: usize = 4;

pub fn list<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let names: Vec<_> = names.into_iter().map(String::as_str).collect();
    match names.split_at_checked(LISTED) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

/// The hosts whose limit is under `wanted`, and the lowest.
pub fn short_of(
    hosts: &[Facts],
    wanted: u64,
    limit: fn(&Facts) -> Option<u64>,
) -> Option<(String, u64)> {
    let short = || hosts.iter().filter(|facts| limit(facts).is_some_and(|limit| limit < wanted));
    let lowest = short().filter_map(limit).min()?;
    Some((list(short().map(|facts| &facts.host)), lowest))
}
