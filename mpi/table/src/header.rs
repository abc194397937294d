//! Generates `mpi.h` for the standard interface.

use crate::constants::{Style, families};
use crate::functions::functions;

/// The whole header.
pub fn header() -> String {
    let (mut handles, mut constants) = (String::new(), String::new());
    for family in families() {
        let cast = match family.style {
            Style::Handles(_) => {
                handles += &handle_type(family.name);
                format!("(MPI_{})", family.name)
            }
            Style::Offsets => "(MPI_Offset)".into(),
            Style::Pointers(c_type) => format!("({c_type})"),
            Style::Integers | Style::Bits => String::new(),
        };
        constants += "\n";
        for (name, value) in family.constants.iter().filter_map(|it| Some((it.name, it.standard?)))
        {
            constants += &format!("#define {name} ({cast}{value})\n");
        }
    }
    include_str!("header.h")
        .replace("@HANDLES@", &handles)
        .replace("@CONSTANTS@", &constants)
        .replace("@PROTOTYPES@", &prototypes())
}

/// Programs that call Fortran expect `c2f` and `f2c`, which the standard interface leaves out.
fn handle_type(kind: &str) -> String {
    let prefix = format!("MPI_{}", kind.replace("Datatype", "Type"));
    let mut text = format!("\ntypedef struct MPI_ABI_{kind} *MPI_{kind};\n");
    for prefix in [prefix.clone(), format!("P{prefix}")] {
        text += &format!(
            "int {prefix}_toint(MPI_{kind} handle);\nMPI_{kind} {prefix}_fromint(int handle);\n\
             #define {prefix}_c2f {prefix}_toint\n#define {prefix}_f2c {prefix}_fromint\n"
        );
    }
    text
}

/// The declarations of the functions that return an error code.
pub fn prototypes() -> String {
    let (families, mut text) = (families(), String::new());
    for function in functions().iter().filter(|function| !function.has("removed")) {
        let declared = function.parameters.iter();
        let declared =
            Vec::from_iter(declared.map(|it| it.declaration(function.is_large, &families)));
        let list = if declared.is_empty() { "void".into() } else { declared.join(", ") };
        for prefix in ["MPI", "PMPI"] {
            text += &format!("int {prefix}_{}({list});\n", function.name);
        }
    }
    text
}
