//! Strided arrays, borrowed parts of arrays, half floats and a GPU's memory.

mod devices;
mod halves;
mod strided;

/// One that is packed whole, one that is announced, and one of many pieces.
const ROWS: [usize; 5] = [0, 5, 1_000, 9_000, 300_001];

fn numbers(len: usize) -> Vec<u64> {
    (1..=len as u64).collect()
}

/// The most anonymous memory that this process has beyond what it had, while `work` polls this.
fn growth(work: impl FnOnce(&mut dyn FnMut())) -> usize {
    let anonymous = || {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        1024 * line.trim_end_matches("kB").trim().parse::<usize>().unwrap()
    };
    let (before, mut most) = (anonymous(), 0);
    work(&mut || most = most.max(anonymous()));
    most.saturating_sub(before)
}
