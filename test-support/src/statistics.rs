//! What the benchmarks report of their repeats.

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
