//! Reads `constants.txt`.

/// A way of writing MPI's handles and constants that is not MPICH's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interface {
    /// MPI 5's, in `libmpi_abi.so.1`.
    Standard,
    /// The standard interface's handles, as `MPI_Comm_toint` and its like give them.
    StandardIntegers,
    /// Open MPI's for C, in `libmpi.so.40`.
    OpenMpi,
    /// Open MPI's for Fortran, which differs from C in its handles.
    OpenMpiFortran,
}

/// How a family's values are written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    /// With the size of Open MPI's objects.
    Handles(usize),
    /// Values of an `int`.
    Integers,
    /// Flags that are combined in an `int`.
    Bits,
    /// Values of an `MPI_Offset`.
    Offsets,
    /// With their C type.
    Pointers(&'static str),
}

/// The constants that one kind of argument can have.
#[derive(Debug)]
pub struct Family {
    /// As `functions.txt` names the kind.
    pub name: &'static str,
    /// How its values are written.
    pub style: Style,
    /// If two have one value in MPICH, the first is what programs get.
    pub constants: Vec<Constant>,
}

/// One constant, with its value in each interface that has it.
#[derive(Debug)]
pub struct Constant {
    /// Its name in C.
    pub name: &'static str,
    /// Its value in MPICH, and so in the library.
    pub mpich: Option<i64>,
    /// Its value in the standard interface.
    pub standard: Option<i64>,
    /// Its value in Open MPI. A handle has it only in Fortran.
    pub open_mpi: Option<i64>,
    /// The object whose address is this handle in Open MPI.
    pub object: Option<&'static str>,
}

impl Constant {
    pub(crate) fn value(&self, interface: Interface) -> Option<i64> {
        match interface {
            Interface::Standard | Interface::StandardIntegers => self.standard,
            Interface::OpenMpi | Interface::OpenMpiFortran => self.open_mpi,
        }
    }
}

/// The lines of a table that are neither blank nor comments.
pub(crate) fn lines(table: &str) -> impl Iterator<Item = &str> {
    table.lines().filter(|line| !line.trim().is_empty() && !line.starts_with('#'))
}

/// Every family, in the table's order.
pub fn families() -> Vec<Family> {
    let mut families = Vec::<Family>::new();
    for line in lines(include_str!("../constants.txt")) {
        let words = Vec::from_iter(line.trim_matches(['[', ']']).split_whitespace());
        if line.starts_with('[') {
            let style = match words[1..] {
                ["handles", size] => Style::Handles(size.parse().expect(line)),
                ["integers"] => Style::Integers,
                ["bits"] => Style::Bits,
                ["offsets"] => Style::Offsets,
                ["pointers", c_type] => Style::Pointers(c_type),
                _ => panic!("no such style: {line}"),
            };
            families.push(Family { name: words[0], style, constants: Vec::new() });
        } else {
            families.last_mut().expect(line).constants.push(Constant {
                name: words[0],
                mpich: number(words[1]),
                standard: number(words[2]),
                open_mpi: number(words[words.len() - 1]),
                object: Some(words[3]).filter(|&object| words.len() == 5 && object != "-"),
            });
        }
    }
    families
}

/// Hexadecimal gives the bits of an `int`.
fn number(word: &str) -> Option<i64> {
    (word != "-").then(|| match word.strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16).expect(word).cast_signed().into(),
        None => word.parse().expect(word),
    })
}
