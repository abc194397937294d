//! Judges each row against its target.

use rankwire_test_support::results::Cells;
use rankwire_test_support::statistics::{interval, median};

use crate::model::{Against, Contender, Figure, Row, Target, name_of, three_digits};
use crate::results::Results;

/// The first cells of a row, which tell it from all others.
pub fn key(row: &Row) -> Cells {
    let (transport, api) = row.subject;
    vec![
        row.title.clone(),
        row.ours.job.link.to_string(),
        format!("{} {}", name_of(transport), name_of(api)),
    ]
}

/// The other side of a row's pairs in each repeat, and how the table shows it.
fn reference(row: &Row, results: &Results) -> (Vec<Option<f64>>, String) {
    let measured = |figure: &Figure, name: &str| {
        let text = results.median(figure).map(|value| format!("{}, {name}", figure.text(value)));
        (results.values(figure), text.unwrap_or_default())
    };
    let fixed = |value, name: &str| {
        (vec![Some(value); row.repeats], format!("{}, {name}", row.ours.text(value)))
    };
    match &row.against {
        Against::Best(figures) => results
            .best(figures)
            .map(|best| measured(&best, &best.contender.to_string()))
            .unwrap_or_default(),
        Against::Own(figure, name) => measured(figure, name),
        Against::Fixed(value, name) => fixed(*value, name),
        Against::WireBound(bound, bare) => match results.median(bare) {
            Some(bare) => {
                fixed(*bound, &format!("the wire; bare sockets {}x", three_digits(bare / bound)))
            }
            None => fixed(*bound, "the wire"),
        },
        Against::Nothing => (vec![Some(f64::NAN); row.repeats], String::new()),
    }
}

/// Whether a run of Rankwire that the row needs ended without its figures.
pub fn has_failed(row: &Row, results: &Results) -> bool {
    let is_ours = |figure: &Figure| {
        *figure == row.ours || matches!(figure.contender, Contender::Rankwire(..))
    };
    row.figures().iter().any(|figure| is_ours(figure) && results.failures(figure) > 0)
}

pub fn judge(row: &Row, results: &Results) -> Cells {
    let (theirs, against) = reference(row, results);
    let pairs = results.values(&row.ours).into_iter().zip(theirs);
    let scores =
        Vec::from_iter(pairs.filter_map(|(ours, theirs)| Some(row.target.score(ours?, theirs?))));
    let score = median(scores.iter().copied());
    let out_of_reach = match &row.against {
        Against::WireBound(bound, bare) => {
            results.median(bare).and_then(|bare| row.target.is_met(bare / bound)) == Some(false)
        }
        _ => false,
    };
    let verdict = match score.map(|score| row.target.is_met(score)) {
        _ if has_failed(row, results) => "failed",
        None => "not compared",
        Some(None) => "",
        Some(Some(true)) => "met",
        Some(Some(false)) if out_of_reach => "missed, by bare sockets too",
        Some(Some(false)) => "missed",
    };
    let is_ratio = matches!(row.target, Target::AtMost(_) | Target::AtLeast(_));
    let spread = interval(&scores).filter(|_| is_ratio).map_or(String::new(), |(low, high)| {
        format!(" ({}-{})", three_digits(low), three_digits(high))
    });
    let mut cells = key(row);
    cells.extend([
        results.median(&row.ours).map(|value| row.ours.text(value)).unwrap_or_default(),
        against,
        score.map(|score| row.target.score_text(score) + &spread).unwrap_or_default(),
        row.target.to_string(),
        scores.len().to_string(),
        verdict.to_owned(),
    ]);
    cells
}
