//! Finds the module that defines what each path names, through any re-exports and globs.

use std::collections::BTreeMap;

use crate::tree::{Segments, Tree};

/// For each module, which of its children import which others, with one example of each.
pub type Graphs = BTreeMap<Segments, Graph>;
pub type Graph = BTreeMap<(String, String), String>;

enum Target {
    Module(Segments),
    /// An item, by the module that defines it.
    Item(Segments),
    OtherCrate,
}

/// An import between any two modules counts between the two siblings that hold them. One between a
/// module and its own ancestor counts nowhere.
pub fn among_siblings(tree: &Tree) -> Graphs {
    let mut graphs = Graphs::new();
    for (from, module) in tree {
        // A module of nothing but re-exports is not imported itself: the names in use say what is.
        let has_items = |glob: &&Segments| match resolve(tree, from, glob, &[]) {
            Some(Target::Module(to)) => !tree[&to].defined.is_empty(),
            _ => true,
        };
        for path in module.paths.iter().chain(module.globs.iter().filter(has_items)) {
            let Some(Target::Module(to) | Target::Item(to)) = resolve(tree, from, path, &[]) else {
                continue;
            };
            if let Some(depth) = from.iter().zip(&to).position(|(ours, theirs)| ours != theirs) {
                let graph = graphs.entry(from[..depth].into()).or_default();
                let example = format!("{} uses {}", module.file.display(), path.join("::"));
                graph.entry((from[depth].clone(), to[depth].clone())).or_insert(example);
            }
        }
    }
    graphs
}

/// The names that are being looked up, each with its module. Globs may lead back to one.
type Open<'a> = &'a [(&'a [String], &'a str)];

fn resolve(tree: &Tree, from: &[String], path: &[String], open: Open) -> Option<Target> {
    let mut module = from.to_vec();
    for (index, segment) in path.iter().enumerate() {
        match &**segment {
            "crate" => module.clear(),
            "super" => _ = module.pop(),
            "self" => {}
            name => match look_up(tree, &module, name, open) {
                Some(Target::Module(next)) => module = next,
                // A macro has defined it there.
                None if index > 0 => return Some(Target::Item(module)),
                other => return other,
            },
        }
    }
    Some(Target::Module(module))
}

fn look_up(tree: &Tree, path: &[String], name: &str, open: Open) -> Option<Target> {
    let (module, child) = (&tree[path], [path, &[name.into()]].concat());
    if tree.contains_key(&child) {
        return Some(Target::Module(child));
    }
    if module.defined.contains(name) {
        return Some(Target::Item(path.into()));
    }
    if open.contains(&(path, name)) {
        return None;
    }
    let open = &[open, &[(path, name)]].concat();
    if let Some(import) = module.imported.get(name) {
        return resolve(tree, path, import, open).or(Some(Target::OtherCrate));
    }
    module.globs.iter().find_map(|glob| match resolve(tree, path, glob, open)? {
        Target::Module(source) => look_up(tree, &source, name, open),
        _ => None,
    })
}
