//! Parses the user's choice of algorithms.

use std::str::FromStr;

use strum::VariantArray;

use super::algorithms;
use super::planning::ForcedAlgorithms;
use crate::wire::Kind;

impl FromStr for ForcedAlgorithms {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let has_choice = |kind: &Kind| algorithms::suited_to(*kind).len() > 1;
        let kinds = Vec::from_iter(Kind::VARIANTS.iter().copied().filter(has_choice));
        let parse = |item: &str| {
            let malformed = || format!("{item:?} is not a pair such as allreduce=ring");
            let (kind, algorithm) = item.split_once('=').ok_or_else(malformed)?;
            let kind = named(kind, &kinds, Kind::name, "a collective with several algorithms")?;
            let what = format!("an algorithm for {}", kind.name());
            Ok((kind, named(algorithm, &algorithms::suited_to(kind), Into::into, &what)?))
        };
        text.split_terminator(',').map(parse).collect::<Result<_, _>>().map(Self)
    }
}

fn named<T: Copy>(
    text: &str,
    choices: &[T],
    name: fn(T) -> &'static str,
    what: &str,
) -> Result<T, String> {
    let found = choices.iter().find(|&&choice| name(choice).eq_ignore_ascii_case(text.trim()));
    found.copied().ok_or_else(|| {
        let names = Vec::from_iter(choices.iter().copied().map(name));
        format!("{text:?} is not {what}; choose from {}", names.join(", "))
    })
}
