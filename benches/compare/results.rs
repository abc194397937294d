//! What the runs printed, and the medians drawn from it.

use rankwire_test_support::statistics::median;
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
