//! The `.npy` files of the Rust calls, against NumPy. They are tested here, where it is installed.

use std::path::{Path, PathBuf};

use rankwire::ErrorKind::{Corrupt, WrongType};
use rankwire::testing::Ranks;
use rankwire::{Communicator, Complex, Dtype, Result, f16};

use crate::support::{limited, output, python, scratch};

/// Writes `ours-NAME.npy` by columns, or reads `theirs-NAME.npy` whole.
fn exchange<T: Dtype + Clone + PartialEq>(
    (world, folder, is_writing): (&Communicator, &Path, bool),
    name: &str,
    from: fn(u8) -> T,
) -> Result<()> {
    let (shape, own) = ([2, 3, 4], 2 * world.rank()..2 * world.rank() + 2);
    let value = |index: usize| from(index as u8 % 5);
    if is_writing {
        let data = Vec::from_iter((0..24).filter(|index| own.contains(&(index % 4))).map(value));
        let path = folder.join(format!("ours-{name}.npy"));
        return world.write_array(path, &shape, &[0..2, 0..3, own], &data);
    }
    let (path, mut found) = (folder.join(format!("theirs-{name}.npy")), vec![from(9); 24]);
    world.read_array(path, &shape, &shape.map(|len| 0..len), &mut found)?;
    assert!(found.into_iter().eq((0..24).map(value)), "{name}");
    Ok(())
}

fn exchange_all(how: (&Communicator, &Path, bool)) -> Result<()> {
    exchange(how, "bool", |it| it != 0)?;
    exchange(how, "int8", |it| it as i8)?;
    exchange(how, "uint16", u16::from)?;
    exchange(how, "int32", i32::from)?;
    exchange(how, "uint64", u64::from)?;
    exchange(how, "float16", f16::from)?;
    exchange(how, "float32", f32::from)?;
    exchange(how, "float64", f64::from)?;
    exchange(how, "complex64", |it| Complex::from(f32::from(it)))?;
    exchange(how, "complex128", |it| Complex::from(f64::from(it)))
}

#[test]
fn numpy_opens_our_arrays_and_we_read_or_refuse_its_own() {
    let Some(python) = python(&["mpi4py==4.1.2", "numpy"]) else { return };
    Ranks::new(2).run(|world| -> Result<()> {
        let made = (world.rank() == 0).then(|| scratch("numpy"));
        let folder: PathBuf = world.broadcast_value(0, made.as_ref()).wait()?;
        exchange_all((&world, &folder, true))?;
        if world.rank() == 0 {
            let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases/numpy_files.py");
            output(limited(python.join("bin/python")).arg(script).arg(&folder));
        }
        world.barrier().wait()?;
        exchange_all((&world, &folder, false))?;

        let read = |name: &str| {
            let mut row = [0.0; 3];
            world.read_array(folder.join(name), &[2, 3], &[1..2, 0..3], &mut row).map(|()| row)
        };
        for version in 1..=3 {
            assert_eq!(read(&format!("version-{version}.npy"))?, [3.0, 4.0, 5.0]);
        }
        let mut scalar = [0.0];
        world.read_array(folder.join("scalar.npy"), &[], &[], &mut scalar)?;
        assert_eq!(scalar, [2.5]);
        for (name, kind, words) in [
            ("fortran.npy", WrongType, "Fortran's order"),
            ("swapped.npy", WrongType, "the dtype >f8, not <f8"),
            ("records.npy", Corrupt, "no header of an array of numbers"),
            ("archive.npz", Corrupt, "is a .npz archive"),
        ] {
            let error = read(name).unwrap_err();
            assert!(error.kind() == kind && error.to_string().contains(words), "{error}");
        }
        Ok(())
    });
}
