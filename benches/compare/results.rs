//! What the runs printed, and the medians drawn from it.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Contender, Figure, Job};

/// One line of `rankwire bench --json` or of a twin.
#[derive(serde::Deserialize)]
pub struct Record {
    #[serde(rename = "case")]
    _case: String,
    of: Option<String>,
    pub size: usize,
    #[serde(flatten)]
    pub metrics: BTreeMap<String, f64>,
}

/// The records of each repeat, in order. A run that failed has none.
#[derive(Default)]
pub struct Results(BTreeMap<(Job, Contender), Vec<Vec<Record>>>);

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    Some((values.get(values.len() / 2)? + values[(values.len() - 1) / 2]) / 2.0)
}

/// A 95% confidence interval of the median, from order statistics. It takes at least six values.
pub fn interval(values: &[f64]) -> Option<(f64, f64)> {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    let count = values.len();
    // The chance that exactly `outside` values lie below the median, and that at most so many do.
    let (mut outside, mut exactly) = (0, 0.5_f64.powi(count as i32));
    let mut at_most = exactly;
    while at_most <= 0.025 {
        outside += 1;
        exactly *= (count + 1 - outside) as f64 / outside as f64;
        at_most += exactly;
    }
    Some((values[outside.checked_sub(1)?], values[count - outside]))
}

impl Results {
    pub fn add(&mut self, job: Job, contender: Contender, records: Vec<Record>) {
        self.0.entry((job, contender)).or_default().push(records);
    }

    fn runs(&self, figure: &Figure) -> &[Vec<Record>] {
        self.0.get(&(figure.job, figure.contender)).map_or(&[], Vec::as_slice)
    }

    /// The figure in each repeat.
    pub fn values(&self, figure: &Figure) -> Vec<Option<f64>> {
        let wanted =
            |record: &&Record| record.size == figure.size && record.of.as_deref() == figure.of;
        let value = |records: &Vec<Record>| {
            records.iter().find(wanted)?.metrics.get(figure.metric).copied()
        };
        self.runs(figure).iter().map(value).collect()
    }

    pub fn failures(&self, figure: &Figure) -> usize {
        self.runs(figure).iter().filter(|records| records.is_empty()).count()
    }

    pub fn median(&self, figure: &Figure) -> Option<f64> {
        median(self.values(figure).into_iter().flatten())
    }

    pub fn best(&self, figures: &[Figure]) -> Option<Figure> {
        let cost = |figure: &Figure| {
            Some((*figure, self.median(figure)? * if figure.more_is_better() { -1.0 } else { 1.0 }))
        };
        figures.iter().filter_map(cost).min_by(|a, b| a.1.total_cmp(&b.1)).map(|(figure, _)| figure)
    }

    pub fn contenders(&self, job: &Job) -> Vec<Contender> {
        self.0.keys().filter(|(run, _)| run == job).map(|&(_, contender)| contender).collect()
    }

    pub fn sizes(&self, figure: &Figure) -> BTreeSet<usize> {
        self.runs(figure).iter().flatten().map(|record| record.size).collect()
    }
}
