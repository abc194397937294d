//! Reads a crate's source into its modules, each with the names that it has and the paths that it uses.
//!
//! Code is read as tokens, so a path counts inside a macro too. Items under `cfg(test)` are left out.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Spacing, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Item, ItemMod, ItemUse, UseTree};

/// The segments of a path. A module's are those after `crate`.
pub type Segments = Vec<String>;

pub type Tree = BTreeMap<Segments, Module>;

#[derive(Default)]
pub struct Module {
    pub file: PathBuf,
    /// The names of its own items, other than modules.
    pub defined: BTreeSet<String>,
    /// The names that `use` items bring in, each with its path.
    pub imported: BTreeMap<String, Segments>,
    pub globs: Vec<Segments>,
    /// Every path in its code and in its `use` items, other than globs.
    pub paths: BTreeSet<Segments>,
}

/// `folder` holds `lib.rs` or `main.rs`.
pub fn read(folder: &Path) -> Tree {
    let mut tree = Tree::new();
    read_file(&mut tree, &[], [folder.join("lib.rs"), folder.join("main.rs")], folder);
    tree
}

/// Reads the first of `files` that exists. Its child modules are in `folder`.
fn read_file(tree: &mut Tree, module: &[String], files: [PathBuf; 2], folder: &Path) {
    let file = files.iter().find(|file| file.exists()).unwrap_or(&files[0]);
    let text = fs::read_to_string(file).unwrap_or_else(|error| panic!("{file:?}: {error}"));
    let parsed = syn::parse_file(&text).unwrap_or_else(|error| panic!("{file:?}: {error}"));
    read_items(tree, module, &parsed.items, file, folder);
}

fn read_items(tree: &mut Tree, path: &[String], items: &[Item], file: &Path, folder: &Path) {
    tree.entry(path.into()).or_default().file = file.into();
    for item in items {
        let tokens = Vec::from_iter(item.to_token_stream());
        if is_for_tests(&tokens) {
            continue;
        }
        let module = tree.get_mut(path).unwrap();
        match item {
            Item::Use(item) => module.import(&item.tree, Vec::new()),
            Item::Mod(ItemMod { ident, content, .. }) => {
                let name = ident.to_string();
                let files = [folder.join(format!("{name}.rs")), folder.join(&name).join("mod.rs")];
                let (folder, child) = (folder.join(&name), [path, &[name]].concat());
                match content {
                    Some((_, items)) => read_items(tree, &child, items, file, &folder),
                    None => read_file(tree, &child, files, &folder),
                }
            }
            _ => {
                module.defined.extend(name_of(item));
                module.scan(&tokens);
            }
        }
    }
}

/// Whether one of the attributes that an item begins with keeps it to tests.
fn is_for_tests(item: &[TokenTree]) -> bool {
    let attributes = item.chunks_exact(2).take_while(|pair| pair[0].to_string() == "#");
    let mut texts = attributes.map(|pair| pair[1].to_string().replace(' ', ""));
    texts.any(|text| text == "[cfg(test)]" || text.starts_with("[cfg(all(test,"))
}

fn name_of(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Macro(item) => item.ident.as_ref()?,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        Item::Union(item) => &item.ident,
        _ => return None,
    };
    Some(name.to_string())
}

impl Module {
    fn import(&mut self, tree: &UseTree, mut path: Segments) {
        let (last, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.import(&step.tree, path);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.import(tree, path.clone()));
            }
            UseTree::Glob(_) => return self.globs.push(path),
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
        };
        path.extend((last != "self").then(|| last.to_string()));
        self.imported.insert(alias.unwrap_or_else(|| path[path.len() - 1].clone()), path.clone());
        self.paths.insert(path);
    }

    /// A `use` inside a function counts as one of the whole module.
    fn scan(&mut self, mut tokens: &[TokenTree]) {
        while let [first, rest @ ..] = tokens {
            let whole = std::mem::replace(&mut tokens, rest);
            match first {
                TokenTree::Group(group) => self.scan(&Vec::from_iter(group.stream())),
                // A method or a field, or else a range.
                TokenTree::Punct(dot) if dot.as_char() == '.' => {
                    if let [TokenTree::Ident(_), rest @ ..] | [TokenTree::Punct(_), rest @ ..] =
                        rest
                    {
                        tokens = rest;
                    }
                }
                TokenTree::Ident(word) if word == "use" => {
                    let item = whole.split_inclusive(|token| token.to_string() == ";").next();
                    let item = item.unwrap_or_default();
                    if let Ok(parsed) =
                        syn::parse2::<ItemUse>(TokenStream::from_iter(item.to_vec()))
                    {
                        self.import(&parsed.tree, Vec::new());
                        tokens = &whole[item.len()..];
                    }
                }
                TokenTree::Ident(word) => {
                    let mut path = vec![word.to_string()];
                    while let [TokenTree::Punct(colon), _, TokenTree::Ident(next), rest @ ..] =
                        tokens
                        && (colon.as_char(), colon.spacing()) == (':', Spacing::Joint)
                    {
                        path.push(next.to_string());
                        tokens = rest;
                    }
                    if path.len() > 1 || !is_variable(&path[0], tokens.first()) {
                        self.paths.insert(path);
                    }
                }
                _ => {}
            }
        }
    }
}

/// A lower-case word alone is taken for an item only where it is called.
fn is_variable(word: &str, next: Option<&TokenTree>) -> bool {
    let is_called = match next {
        Some(TokenTree::Group(group)) => group.delimiter() == proc_macro2::Delimiter::Parenthesis,
        Some(TokenTree::Punct(mark)) => (mark.as_char(), mark.spacing()) == ('!', Spacing::Alone),
        _ => false,
    };
    !word.starts_with(char::is_uppercase) && !is_called
}
