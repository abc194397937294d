//! Slurm's short forms for a list of nodes, and for a number on each.

/// Far more than any cluster has.
const MOST: usize = 1 << 20;

/// Expands `node[01-03,7],gpu1`. A name may have several brackets.
pub fn names(list: &str) -> Option<Vec<String>> {
    let mut is_inside = false;
    let items = list.split(|letter| {
        is_inside = (is_inside || letter == '[') && letter != ']';
        letter == ',' && !is_inside
    });
    let mut all = Vec::new();
    for item in items {
        let (mut names, mut rest) = (vec![String::new()], item);
        while let Some((text, after)) = rest.split_once('[') {
            let (ranges, after) = after.split_once(']')?;
            let numbers = numbers(ranges, (MOST - all.len()) / names.len())?;
            let extend = |name| numbers.iter().map(move |number| format!("{name}{text}{number}"));
            (names, rest) = (names.iter().flat_map(extend).collect(), after);
        }
        all.extend(names.into_iter().map(|name| name + rest));
        all.len().le(&MOST).then_some(())?;
    }
    Some(all)
}

/// Expands `01-03,7` into at most `room` numbers, with their zeros.
fn numbers(ranges: &str, room: usize) -> Option<Vec<String>> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        let (width, low, high) =
            (low.len(), low.parse::<usize>().ok()?, high.parse::<usize>().ok()?);
        (high.checked_sub(low)? < room - numbers.len()).then_some(())?;
        numbers.extend((low..=high).map(|number| format!("{number:0width$}")));
    }
    Some(numbers)
}

/// Expands `4(x2),1`, which must have a count for each of `nodes`.
pub fn counts(list: &str, nodes: usize) -> Option<Vec<usize>> {
    let mut counts = Vec::new();
    for item in list.split(',') {
        let repeated = item.strip_suffix(')').and_then(|item| item.split_once("(x"));
        let (count, times) = repeated.unwrap_or((item, "1"));
        let times = times.parse().ok().filter(|&times| times <= nodes - counts.len())?;
        counts.extend(std::iter::repeat_n(count.parse::<usize>().ok()?, times));
    }
    (counts.len() == nodes).then_some(counts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_keep_their_order_and_their_zeros() {
        let expanded = |list| names(list).map(|names| names.join(" "));
        assert_eq!(expanded("z,n[09-11,3],a-1").unwrap(), "z n09 n10 n11 n3 a-1");
        assert_eq!(expanded("r[1-2]n[8-9]-ib").unwrap(), "r1n8-ib r1n9-ib r2n8-ib r2n9-ib");
        for list in ["n[1-", "n[]", "n[3-1]", "n[a]", "n[1-99999999999]", "n[1-9999][1-9999]"] {
            assert_eq!(expanded(list), None, "{list}");
        }
    }

    #[test]
    fn counts_must_cover_the_nodes() {
        assert_eq!(counts("4(x2),1", 3), Some(vec![4, 4, 1]));
        for list in ["4(x2)", "4(x99999999999)", "4(x3),1", "", "4(3)"] {
            assert_eq!(counts(list, 3), None, "{list}");
        }
    }
}
