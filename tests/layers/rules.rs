//! The two rules: imports run down a crate's rows, and never in a circle among siblings.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;

use crate::imports::{self, Graph};
use crate::tree;

#[derive(Default)]
pub struct Rules<'a> {
    /// The crate's top modules, lowest row first. With no rows, only circles are looked for.
    pub rows: &'a [&'a [&'a str]],
    /// Imports that are not counted, as a module's path and its sibling's name. Each must exist.
    pub exceptions: &'a [(&'a str, &'a str)],
}

impl Rules<'_> {
    /// Describes each way in which the crate in `folder` breaks them.
    pub fn violations(&self, folder: &Path) -> Vec<String> {
        let (tree, mut found) = (tree::read(folder), Vec::new());
        let mut graphs = imports::among_siblings(&tree);
        for &(from, to) in self.exceptions {
            let mut parent = Vec::from_iter(from.split("::").map(String::from));
            let import = (parent.pop().unwrap(), to.into());
            if graphs.entry(parent).or_default().remove(&import).is_none() {
                found.push(format!("needless exception: {from} -> {to}"));
            }
        }
        if !self.rows.is_empty() {
            let row = |name: &str| self.rows.iter().position(|row| row.contains(&name));
            let modules = Vec::from_iter(tree.keys().filter(|it| it.len() == 1).map(|it| &*it[0]));
            let unlisted = modules.iter().filter(|name| row(name).is_none());
            found.extend(unlisted.map(|name| format!("in no row: {name}")));
            let missing = self.rows.concat().into_iter().filter(|name| !modules.contains(name));
            found.extend(missing.map(|name| format!("no such module: {name}")));
            for ((from, to), example) in graphs.get(&Vec::new()).into_iter().flatten() {
                if row(from).is_some_and(|own| row(to) >= Some(own)) {
                    found.push(format!("not downward: {from} -> {to}\n    {example}"));
                }
            }
        }
        found.extend(graphs.values().flat_map(circles));
        found
    }
}

/// The shortest circle through each module that is in one, each told once.
fn circles(graph: &Graph) -> Vec<String> {
    let mut found = BTreeMap::new();
    for mut circle in graph.keys().filter_map(|(start, _)| shortest_circle(graph, start)) {
        let least = (0..circle.len()).min_by_key(|&at| circle[at]).unwrap();
        circle.rotate_left(least);
        circle.push(circle[0]);
        let steps = circle.windows(2).map(|step| &graph[&(step[0].into(), step[1].into())]);
        let examples = String::from_iter(steps.flat_map(|example| ["\n    ", example]));
        found.insert(circle, examples);
    }
    let describe =
        |(circle, examples): (Vec<_>, _)| format!("circle: {}{examples}", circle.join(" -> "));
    found.into_iter().map(describe).collect()
}

fn shortest_circle<'a>(graph: &'a Graph, start: &'a str) -> Option<Vec<&'a str>> {
    let (mut paths, mut seen) = (VecDeque::from([vec![start]]), Vec::new());
    while let Some(path) = paths.pop_front() {
        for (_, to) in graph.keys().filter(|(from, _)| from == path[path.len() - 1]) {
            if to == start {
                return Some(path);
            }
            if !seen.contains(&to) {
                seen.push(to);
                paths.push_back([&path[..], &[to]].concat());
            }
        }
    }
    None
}
