//! The table of where the time went, by region and operation.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use maud::{Markup, html};

use super::trace::{Totals, time};

#[derive(Default)]
struct Region<'a> {
    total: u64,
    computing: u64,
    overlapping: u64,
    waits: BTreeMap<&'a str, u64>,
}

pub fn render(ranks: &[Totals]) -> Markup {
    let mut regions = BTreeMap::<&str, Region<'_>>::new();
    for (name, activity, nanos) in ranks.iter().flat_map(|totals| &totals.spent) {
        let region = regions.entry(name).or_default();
        let part = match &**activity {
            "computing" => &mut region.computing,
            "overlapping" => &mut region.overlapping,
            operation => region.waits.entry(operation).or_default(),
        };
        (*part, region.total) = (part.saturating_add(*nanos), region.total.saturating_add(*nanos));
    }
    let mut regions = Vec::from_iter(regions);
    regions.sort_by_key(|(_, region)| Reverse(region.total));
    let mean = |nanos: u64| time(nanos / ranks.len() as u64);
    html! {
        @if !regions.is_empty() {
            h2 { "Regions and operations" }
            p.quiet {
                "Means over the ranks. A rank overlaps when it computes while a collective or a "
                "long message is under way."
            }
            table #regions {
                tr { th { "region" } th { "time" } th { "computing" } th { "overlapping" } th { "waiting for" } }
                @for (name, region) in &regions {
                    tr {
                        td { @if name.is_empty() { "outside any region" } @else { (name) } }
                        td { (mean(region.total)) }
                        td { (mean(region.computing)) }
                        td { (mean(region.overlapping)) }
                        td { @for (operation, &nanos) in &region.waits { div { (operation) " " (mean(nanos)) } } }
                    }
                }
            }
        }
    }
}
