//! Rankwire and Debian's MPICH in one process.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::{env, ptr};

use libloading::Library;
use rankwire::Settings;
use rankwire_test_support::installed;
use rankwire_test_support::process::*;

use crate::launch;
use crate::programs::*;

const COMM_WORLD: c_int = 0x4400_0000;
const BYTE: c_int = 0x4c00_010d;

struct Mpi(ManuallyDrop<Library>);

impl Mpi {
    fn init() -> Self {
        type Init = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
        // SAFETY: the library is never unloaded, and `MPI_Init` takes two null pointers.
        unsafe {
            let mpi = Self(ManuallyDrop::new(Library::new("libmpich.so.12").unwrap()));
            assert_eq!(
                mpi.0.get::<Init>(b"MPI_Init").unwrap()(ptr::null_mut(), ptr::null_mut()),
                0
            );
            mpi
        }
    }

    /// The rank and the size.
    fn place(&self) -> [usize; 2] {
        type Ask = unsafe extern "C" fn(c_int, &mut c_int) -> c_int;
        [b"MPI_Comm_rank", b"MPI_Comm_size"].map(|name| {
            let mut answer = 0;
            // SAFETY: that is the type of both functions.
            unsafe { self.0.get::<Ask>(name).unwrap()(COMM_WORLD, &mut answer) };
            answer as usize
        })
    }

    fn allgather(&self, own: &[u8], all: &mut [u8]) -> Result<(), &'static str> {
        type Allgather =
            unsafe extern "C" fn(*const u8, c_int, c_int, *mut u8, c_int, c_int, c_int) -> c_int;
        assert_eq!(all.len(), own.len() * self.place()[1]);
        let count = own.len() as c_int;
        // SAFETY: that is the function's type, and `all` has room for every rank's bytes.
        let status = unsafe {
            let allgather = self.0.get::<Allgather>(b"MPI_Allgather").unwrap();
            allgather(own.as_ptr(), count, BYTE, all.as_mut_ptr(), count, BYTE, COMM_WORLD)
        };
        if status == 0 { Ok(()) } else { Err("MPI_Allgather failed") }
    }

    fn finalize(self) {
        // SAFETY: that is the function's type.
        unsafe { self.0.get::<unsafe extern "C" fn() -> c_int>(b"MPI_Finalize").unwrap()() };
    }
}

fn both() -> rankwire::Result<()> {
    let mpi = Mpi::init();
    let [rank, size] = mpi.place();
    let misled = env::var("MISLED").is_ok_and(|which| which == rank.to_string());
    let settings = Settings::new().transport(if misled { "pigeon" } else { "auto" });
    let world = settings.init_with_allgather(rank, size, |own, all| mpi.allgather(own, all)).wait();

    let mut ranks = [0; 3];
    mpi.allgather(&[rank as u8], &mut ranks).unwrap();
    assert_eq!(ranks, [0, 1, 2]);
    let outcome = world.and_then(sum);
    mpi.finalize();
    outcome
}

#[test]
fn both_libraries_work_in_one_process_and_one_ranks_bad_setting_strands_nobody() {
    let program = program(both);
    if !installed("mpiexec.mpich") {
        return;
    }
    // Cargo's path holds the build folder, where Rankwire's MPI library may have MPICH's name.
    let line = "env -u LD_LIBRARY_PATH UCX_TLS=sm,self mpiexec.mpich -localhost 127.0.0.1 -n 3";
    let job = || launch(line, &program);
    assert_says(&mut job(), &SUM_OF_THREE);
    for rank in ["0", "2"] {
        let hint = format!("rank {rank} could not start: there is no transport \"pigeon\"");
        assert_fails(job().env("MISLED", rank), &hint);
    }
}
