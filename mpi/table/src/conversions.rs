//! Generates an interface's `Conversion` for each family, and its `Interface` type.

use crate::constants::{Family, Interface, Style, families};
use crate::kinds::type_name;

/// The body of a module. It expects `rankwire_mpi_translation::*` in scope.
pub fn conversions(interface: Interface) -> String {
    let mut code = String::new();
    for family in families() {
        match (family.name, family.style) {
            ("other" | "weights", _) => code += &plain_constants(&family, interface),
            ("tools", _) => {}
            (_, Style::Handles(size)) => code += &handles(&family, size, interface),
            (_, Style::Bits) => code += &bits(&family, interface),
            _ => code += &values(&family, interface),
        }
    }
    let (is_fortran, is_standard) = (
        interface == Interface::OpenMpiFortran,
        matches!(interface, Interface::Standard | Interface::StandardIntegers),
    );
    // MPI 1 gave Fortran an `INTEGER` where C has an address.
    let (old_address, index, capacity) = match is_fortran {
        true => ("Widened", "FromOne", "WithoutTerminator"),
        false => ("Same<isize>", "Same<c_int>", "Same<c_int>"),
    };
    let families = "Datatype Class Rank Tag Keyval Flavor Model Order Distribution Darg";
    let types = String::from_iter(families.split(' ').map(|it| format!("type {it} = {it};")));
    code + &format!(
        "pub type State = Same<isize>;
        pub type OldState = {old_address};
        pub type OldAddress = {old_address};
        pub type Index = {index};
        pub type Capacity = {capacity};
        pub type Code = ErrorCode<Api>;
        pub struct Api;
        impl Interface for Api {{
            const IS_FORTRAN: bool = {is_fortran};
            const IS_STANDARD: bool = {is_standard};
            const LAST_CODE: c_int = MPI_ERR_LASTCODE as c_int;
            const UNWEIGHTED: usize = MPI_UNWEIGHTED as usize;
            const WEIGHTS_EMPTY: usize = MPI_WEIGHTS_EMPTY as usize;
            {types}
        }}\n"
    )
}

fn plain_constants(family: &Family, interface: Interface) -> String {
    let known = family.constants.iter().filter_map(|it| Some((it.name, it.value(interface)?)));
    known.map(|(name, value)| format!("pub const {name}: isize = {value};\n")).collect()
}

/// The program's value and the library's, of each constant that both have.
fn pairs(family: &Family, interface: Interface) -> Vec<(i64, i64)> {
    family.constants.iter().filter_map(|it| it.value(interface).zip(it.mpich)).collect()
}

/// `inward` and `outward` are expressions of `value`.
fn conversion(name: &str, (foreign, own): (&str, &str), inward: &str, outward: &str) -> String {
    format!(
        "pub struct {name};
        impl Conversion for {name} {{
            type Foreign = {foreign};
            type Own = {own};
            #[inline(always)]
            fn inward(value: {foreign}) -> {own} {{ {inward} }}
            #[inline(always)]
            fn outward(value: {own}) -> {foreign} {{ {outward} }}
        }}\n"
    )
}

fn matching<A: ToString, B: ToString>(
    arms: impl IntoIterator<Item = (A, B)>,
    otherwise: &str,
) -> String {
    let arms = arms.into_iter().map(|it| format!("{} => {},", it.0.to_string(), it.1.to_string()));
    format!("match value {{ {} _ => {otherwise} }}", String::from_iter(arms))
}

fn swapped(pairs: &[(i64, i64)]) -> impl Iterator<Item = (i64, i64)> {
    pairs.iter().map(|&(foreign, own)| (own, foreign))
}

fn values(family: &Family, interface: Interface) -> String {
    let number = match family.style {
        Style::Offsets => "i64",
        Style::Pointers(_) => "isize",
        _ => "c_int",
    };
    let pairs = pairs(family, interface);
    // A wrong value must stay wrong, though it means something to MPICH.
    let wrong = family.constants.iter().filter_map(|it| Some((it.mpich?, i32::MIN.into())));
    let inward = matching(pairs.iter().copied().chain(wrong), "value");
    let unknown = if family.name == "class" { "Self::outward(OTHER_CLASS)" } else { "value" };
    let outward = matching(swapped(&pairs), unknown);
    let inward = match family.name {
        "rank" | "tag" => format!("if value >= 0 {{ return value; }} {inward}"),
        _ => inward,
    };
    conversion(&type_name(family.name), (number, number), &inward, &outward)
}

fn bits(family: &Family, interface: Interface) -> String {
    let pairs = pairs(family, interface);
    let convert = |pairs: Vec<_>| format!("convert_bits(value, &{pairs:?})");
    let (inward, outward) = (convert(pairs.clone()), convert(swapped(&pairs).collect()));
    conversion(&type_name(family.name), ("c_int", "c_int"), &inward, &outward)
}

/// The library's `MPI_File` has a pointer's size. Its conversion is built on one of an `int`.
fn handles(family: &Family, size: usize, interface: Interface) -> String {
    let (name, wrapper) = match family.name {
        "File" => ("FileWord", "pub type File = WideHandle<FileWord>;\n"),
        name => (name, ""),
    };
    let pairs = pairs(family, interface);
    let made = "pointer_of(value)";
    let conversion = match interface {
        Interface::StandardIntegers | Interface::OpenMpiFortran => {
            let (inward, outward) =
                (matching(pairs.clone(), "value"), matching(swapped(&pairs), "value"));
            conversion(name, ("c_int", "c_int"), &inward, &outward)
        }
        Interface::Standard => {
            let inward = matching(pairs.clone(), "made_handle(value)");
            conversion(name, ("isize", "c_int"), &inward, &matching(swapped(&pairs), made))
        }
        Interface::OpenMpi => {
            let known = family.constants.iter().filter_map(|it| it.mpich.zip(it.object));
            let arms = Vec::from_iter(known.map(|(own, it)| (own, format!("{it}.address()"))));
            let list = String::from_iter(arms.iter().map(|(own, it)| format!("({it}, {own}),")));
            let inward = format!("{}_OBJECTS.handle(value)", name.to_uppercase());
            let objects = family.constants.iter().filter_map(|it| it.object).map(|object| {
                format!("#[unsafe(no_mangle)] static {object}: Object<{size}> = Object::new();\n")
            });
            String::from_iter(objects)
                + &format!("static {}_OBJECTS: Objects = ", name.to_uppercase())
                + &format!("Objects::new(|| vec![{list}]);\n")
                + &conversion(name, ("isize", "c_int"), &inward, &matching(arms, made))
        }
    };
    // The null handle is first, and its bits give the kind.
    let null = family.constants[0].mpich.expect("every kind has a null handle");
    conversion + &format!("impl Handle for {name} {{ const NULL: c_int = {null}; }}\n") + wrapper
}
