//! Reads `functions.txt`.

use crate::constants::lines;

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    In,
    Out,
    InOut,
}

#[derive(Clone)]
pub struct Parameter {
    pub direction: Direction,
    pub kind: String,
    /// What stands in brackets after the kind.
    pub length: Option<String>,
    pub name: String,
}

#[derive(Clone)]
pub struct Function {
    /// Without `MPI_`.
    pub name: String,
    flags: Vec<String>,
    pub helper: Option<String>,
    pub parameters: Vec<Parameter>,
    /// Whether this is the `_c` form of a row that has both.
    pub is_large: bool,
}

impl Function {
    pub fn has(&self, flag: &str) -> bool {
        self.flags.iter().any(|it| it == flag)
    }
}

/// Every function, with each `_c` form after the plain one.
pub fn functions() -> Vec<Function> {
    let table = include_str!("../functions.txt").replace("\n    ", " ");
    let mut functions = Vec::new();
    for row in lines(&table) {
        let (head, parameters) = row.split_once(':').expect(row);
        let (head, helper) = head.split_once(" via ").map_or((head, None), |it| (it.0, Some(it.1)));
        let mut words = head.split(' ').map(String::from);
        let function = Function {
            name: words.next().expect(row),
            flags: words.collect(),
            helper: helper.map(|helper| helper.replace(' ', ", ")),
            parameters: parameters.split_terminator(',').map(parameter).collect(),
            is_large: false,
        };
        let large = function.has("large").then(|| Function {
            name: format!("{}_c", function.name),
            is_large: true,
            ..function.clone()
        });
        functions.extend([function].into_iter().chain(large));
    }
    functions
}

fn parameter(text: &str) -> Parameter {
    let (direction, text) = match text.trim().split_once(' ') {
        Some(("out", rest)) => (Direction::Out, rest),
        Some(("inout", rest)) => (Direction::InOut, rest),
        _ => (Direction::In, text.trim()),
    };
    let (kind, name) = text.rsplit_once(' ').unwrap_or((text, text));
    let (kind, length) = match kind.strip_suffix(']').and_then(|kind| kind.split_once('[')) {
        Some((kind, length)) => (kind, Some(length.replace(' ', ", "))),
        None => (kind, None),
    };
    Parameter { direction, kind: kind.into(), length, name: name.to_lowercase() }
}
