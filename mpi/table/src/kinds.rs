//! What each kind of parameter is in C, and how it is translated.

use crate::constants::{Family, Style};
use crate::functions::{Direction, Parameter};

pub enum Translation {
    /// A number, or a pointer to some, that means the same in every interface. Gives its Rust type.
    Same(&'static str),
    /// A value, or a pointer to some, that goes through this `Conversion`.
    Converted(String),
    /// A pointer to the program's data, or one of the pointers that stand for something else.
    Buffer,
    Weights,
    Status,
    Text,
    /// A pointer or a register that is passed on unread.
    Opaque,
    /// `argc` or `argv`, which Fortran does not pass.
    CommandLine,
    /// Where a detached buffer's address goes. Fortran gives no room for it.
    Detached,
    /// The `...` of `MPI_Pcontrol`.
    Ignored,
}

/// The name of a family's conversion.
pub fn type_name(family: &str) -> String {
    family.split('_').map(|word| word[..1].to_uppercase() + &word[1..]).collect()
}

/// `count`, `displacement` and `extent` are wider in a function's large form.
fn number(kind: &str, is_large: bool) -> Option<(&'static str, &'static str)> {
    Some(match (kind, is_large) {
        ("int", _) | ("count" | "displacement", false) => ("int", "c_int"),
        ("Aint", _) | ("displacement", true) | ("extent", false) => ("MPI_Aint", "isize"),
        ("Count", _) | ("count" | "extent", true) => ("MPI_Count", "i64"),
        ("Offset", _) => ("MPI_Offset", "i64"),
        _ => return None,
    })
}

impl Parameter {
    pub fn is_pointer(&self) -> bool {
        self.direction != Direction::In || self.length.is_some()
    }

    pub fn translation(&self, is_large: bool) -> Translation {
        if let Some((_, rust)) = number(&self.kind, is_large) {
            return Translation::Same(rust);
        }
        match &*self.kind {
            "buffer" => Translation::Buffer,
            "weights" => Translation::Weights,
            "Status" => Translation::Status,
            "text" => Translation::Text,
            "argc" | "argv" | "argument_count" | "arguments" => Translation::CommandLine,
            "detached" => Translation::Detached,
            "..." => Translation::Ignored,
            "ranges" => Translation::Opaque,
            kind if kind.starts_with('"') || kind.starts_with("callback<") => Translation::Opaque,
            // A string's length, which can't pass that of the program's array.
            "length" => Translation::Converted(format!("Length<MPI_{}>", self.bound())),
            // The rest are families, or conversions that `conversions.rs` names.
            kind => Translation::Converted(type_name(kind)),
        }
    }

    pub fn bound(&self) -> &str {
        self.length.as_deref().unwrap_or_default()
    }

    /// As a prototype has it.
    pub fn declaration(&self, is_large: bool, families: &[Family]) -> String {
        let (name, constant) =
            (&self.name, if self.direction == Direction::In { "const " } else { "" });
        let style = families.iter().find(|family| family.name == self.kind).map(|it| it.style);
        let element = match (&*self.kind, style) {
            ("...", _) => return "...".into(),
            ("argc", _) => return "int *argc".into(),
            ("argv", _) => return "char ***argv".into(),
            ("arguments", _) => return "char **argv".into(),
            ("ranges", _) => return "int ranges[][3]".into(),
            ("length", _) => return format!("int *{name}"),
            ("state" | "old_state" | "detached", _) => return format!("void *{name}"),
            ("buffer", _) => return format!("{constant}void *{name}"),
            ("text", _) => return format!("{constant}char *{name}"),
            ("weights", _) => return format!("{constant}int *{name}"),
            ("Status", _) => return format!("{constant}MPI_Status *{name}"),
            (kind, _) if kind.starts_with('"') => {
                return format!("{} {name}", kind.trim_matches('"'));
            }
            (kind, _) if kind.starts_with("callback<") => {
                return format!("MPI_{} *{name}", &kind["callback<".len()..kind.len() - 1]);
            }
            (kind, Some(Style::Handles(_))) => format!("MPI_{kind}"),
            (_, Some(Style::Offsets)) => "MPI_Offset".into(),
            (kind, _) => number(kind, is_large).map_or("int", |types| types.0).into(),
        };
        match (&self.length, self.direction) {
            (Some(_), _) => format!("{constant}{element} {name}[]"),
            (None, Direction::In) => format!("{element} {name}"),
            (None, _) => format!("{element} *{name}"),
        }
    }
}
