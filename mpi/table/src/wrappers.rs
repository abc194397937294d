//! Generates the functions that programs call. Each translates its arguments, calls the library,
//! and translates what that wrote. They expect an interface's conversions in scope.

use crate::constants::{Interface, Style, families};
use crate::functions::{Direction, Function, Parameter, functions};
use crate::kinds::Translation;

/// The parts of one function's source.
#[derive(Default)]
struct Wrapper {
    /// Names and types.
    parameters: Vec<(String, String)>,
    /// The lengths of its strings, which Fortran passes after all else.
    hidden: Vec<(String, String)>,
    /// Arguments that are passed by value come first, since arrays' lengths depend on them.
    values: String,
    copies: String,
    arguments: Vec<String>,
    results: String,
}

impl Wrapper {
    fn new(function: &Function, is_fortran: bool) -> Self {
        let mut wrapper = Self::default();
        for parameter in &function.parameters {
            wrapper.add(parameter, parameter.translation(function.is_large), is_fortran);
        }
        wrapper
    }

    fn add(&mut self, parameter: &Parameter, translation: Translation, is_fortran: bool) {
        let name = format!("r#{}", parameter.name);
        let pointer = if is_fortran { format!("as_in_c({name})") } else { name.clone() };
        let read = if is_fortran { format!("read({name})") } else { name.clone() };
        let by_value = |c_type: &str| if is_fortran { "usize" } else { c_type }.to_owned();
        let constructor = match parameter.direction {
            Direction::In => "input",
            Direction::Out => "output",
            Direction::InOut => "both",
        };
        let length = format!("{} as i64", parameter.length.as_deref().unwrap_or("1"));
        let (mut declared, mut value, mut copy) = ("usize".to_owned(), None, None);
        match translation {
            Translation::Ignored => return,
            Translation::CommandLine if is_fortran => return self.arguments.push("0_usize".into()),
            Translation::CommandLine | Translation::Opaque => {}
            Translation::Same(_) if parameter.is_pointer() => {}
            Translation::Same(number) => {
                declared = by_value(number);
                value = is_fortran.then(|| format!("read::<{number}>({name})"));
            }
            Translation::Converted(kind) if !parameter.is_pointer() => {
                declared = by_value(&format!("Foreign<{kind}>"));
                value = Some(format!("<{kind}>::inward({read})"));
            }
            Translation::Converted(kind)
                if parameter.length.is_some() && parameter.kind != "length" =>
            {
                copy = Some(format!("Array::<{kind}>::{constructor}({name}, {length})"));
            }
            Translation::Converted(kind) => {
                copy = Some(format!("Single::<{kind}>::{constructor}({name})"));
            }
            Translation::Buffer => value = Some(format!("Buffer::inward({pointer} as isize)")),
            Translation::Weights => value = Some(format!("own_weights::<Api>({pointer})")),
            Translation::Status => {
                copy = Some(format!("Statuses::<Api>::{constructor}({pointer}, {length})"));
            }
            Translation::Text if is_fortran => {
                self.hidden.push((format!("{name}_length"), "c_int".into()));
                copy = Some(format!("PaddedText::{constructor}({name}, {name}_length)"));
            }
            Translation::Text if parameter.length.is_some() => {
                copy = Some(format!("BoundedText::output({name}, MPI_{})", parameter.bound()));
            }
            Translation::Text => {}
            Translation::Detached => {
                let place = if is_fortran { "&raw mut unwanted as usize" } else { &name };
                self.values += if is_fortran { "let mut unwanted = 0_usize;" } else { "" };
                copy = Some(format!("Single::<Buffer>::output({place})"));
            }
        }
        if let Some(value) = value {
            self.values += &format!("let {name} = {value};");
        }
        self.arguments.push(if copy.is_some() { format!("{name}.own()") } else { name.clone() });
        if let Some(copy) = copy {
            self.copies += &format!("let mut {name} = {copy};");
            if parameter.direction != Direction::In || parameter.kind == "detached" {
                self.results += &format!("{name}.finish();");
            }
        }
        self.parameters.push((name, declared));
    }

    /// Statements that leave the library's error code in `returned`.
    fn body(&self, function: &Function) -> String {
        let Self { values, copies, results, .. } = self;
        let arguments = self.arguments.join(", ");
        let call = match function.helper.as_deref().map(|it| (it, it.split_once('<'))) {
            None => format!("call!(MPI_{}({arguments}))", function.name),
            Some((helper, None)) => format!("helpers::{helper}::<Api>({arguments})"),
            Some((_, Some((helper, types)))) => {
                format!("helpers::{helper}::<Api, {types}({arguments})")
            }
        };
        format!("{values} {copies} let returned = {call}; {results}")
    }
}

/// Exports `body` under each of `names`. The others call the first, so it must be one that no
/// profiler replaces.
fn export(names: &[String], parameters: &[(String, String)], result: &str, body: &str) -> String {
    let declared = String::from_iter(parameters.iter().map(|(name, it)| format!("{name}: {it},")));
    let passed = String::from_iter(parameters.iter().map(|(name, _)| format!("{name},")));
    let forward = format!("{}({passed})", names[0]);
    let functions = names.iter().enumerate().map(|(at, name)| {
        let body = if at == 0 { body } else { &forward };
        format!(
            "#[unsafe(no_mangle)] unsafe extern \"C\" fn {name}({declared}) -> {result} \
             {{ unsafe {{ {body} }} }}\n"
        )
    });
    functions.collect()
}

fn c_names(name: &str) -> Vec<String> {
    vec![format!("PMPI_{name}"), format!("MPI_{name}")]
}

/// Open MPI's library for `mpi_f08` calls the `ompi_` names.
fn fortran_names(prefix: &str, name: &str) -> Vec<String> {
    let name = format!("{prefix}_{name}").to_lowercase();
    vec![format!("o{name}_f"), format!("p{name}_"), format!("{name}_")]
}

/// Every function of C. It expects the interface's integer handles in a module `integers`.
pub fn c_wrappers(interface: Interface) -> String {
    let (mut code, is_standard) = (String::new(), interface == Interface::Standard);
    for function in functions().iter().filter(|it| !(is_standard && it.has("removed"))) {
        let mut names = c_names(&function.name);
        if !is_standard && function.has("mpix") && !function.is_large {
            names.extend(["PMPIX", "MPIX"].map(|prefix| format!("{prefix}_{}", function.name)));
        }
        let wrapper = Wrapper::new(function, false);
        let body = wrapper.body(function) + "Code::outward(returned)";
        code += &export(&names, &wrapper.parameters, "c_int", &body);
    }
    let (to_integer, to_handle) = if is_standard { ("toint", "fromint") } else { ("c2f", "f2c") };
    for family in families().iter().filter(|it| matches!(it.style, Style::Handles(_))) {
        let (handle, integer) = (family.name.to_owned(), format!("integers::{}", family.name));
        for (suffix, from, to) in [(to_integer, &handle, &integer), (to_handle, &integer, &handle)]
        {
            code += &export(
                &c_names(&format!("{}_{suffix}", handle.replace("Datatype", "Type"))),
                &[("handle".into(), format!("Foreign<{from}>"))],
                &format!("Foreign<{to}>"),
                &format!("<{to}>::outward(<{from}>::inward(handle))"),
            );
        }
    }
    code
}

/// Every subroutine of `mpif.h` and `use mpi`, as gfortran and Intel's compiler name them.
pub fn fortran_wrappers() -> String {
    let mut code = String::new();
    let error = ("ierror".to_owned(), "usize".to_owned());
    for function in functions().iter().filter(|it| !it.has("c") && !it.is_large) {
        let mut names = fortran_names("mpi", &function.name);
        if function.has("cptr") {
            names.extend(fortran_names("mpi", &format!("{}_cptr", function.name)));
        }
        if function.has("mpix") {
            names.extend(fortran_names("mpix", &function.name));
        }
        let wrapper = Wrapper::new(function, true);
        let parameters = [&wrapper.parameters[..], std::slice::from_ref(&error), &wrapper.hidden];
        let body = wrapper.body(function) + "write(ierror, Code::outward(returned))";
        code += &export(&names, &parameters.concat(), "()", &body);
    }
    // `MPI_SIZEOF` is a generic, with a subroutine for each type and number of dimensions.
    let types = "character 1, logical 4, int8 1, int16 2, int32 4, int64 8, real32 4, real64 8, \
                 real128 16, complex32 8, complex64 16, complex128 32";
    for (name, size) in types.split(", ").filter_map(|it| it.split_once(' ')) {
        let shapes = (1..=15).map(|rank| format!("r{rank}")).chain(["scalar".into()]);
        let names = shapes.flat_map(|it| ["p", ""].map(|p| format!("{p}mpi_sizeof_{name}_{it}_")));
        let parameters = ["_value", "size", "ierror"].map(|it| (it.to_owned(), "usize".to_owned()));
        let body = format!("write::<c_int>(size, {size}); write::<c_int>(ierror, 0)");
        code += &export(&Vec::from_iter(names), &parameters, "()", &body);
    }
    code
}
