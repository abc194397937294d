//! MPI 5's calls about the binary interface, and about the Fortran compiler that the bindings were built with.

use std::sync::Mutex;

use crate::prelude::*;

/// The error of setting either twice.
const MPI_ERR_ABI: c_int = 81;

/// What the bindings have said of their compiler.
static FACTS: Mutex<Option<MPI_Info>> = Mutex::new(None);
/// The bytes of `.TRUE.` and of `.FALSE.`, for each size of `LOGICAL`.
static BOOLEANS: Mutex<Vec<[Vec<u8>; 2]>> = Mutex::new(Vec::new());

fn logical_len(size: c_int) -> Result<usize> {
    match size {
        1 | 2 | 4 | 8 | 16 => Ok(size as usize),
        _ => fail!(MPI_ERR_ARG, "no LOGICAL has {size} bytes"),
    }
}

export!(
    // This is MPICH's interface, and not the standard one.
    fn MPI_Abi_get_version(major: Ptr<c_int>, minor: Ptr<c_int>) -> Result {
        major.set(-1).and(minor.set(-1))
    }

    fn MPI_Abi_get_info(facts: Ptr<MPI_Info>) -> Result {
        let [address, count] =
            [size_of::<MPI_Aint>(), size_of::<MPI_Count>()].map(|it| it.to_string());
        let sizes =
            [("mpi_aint_size", &*address), ("mpi_count_size", &count), ("mpi_offset_size", &count)];
        facts.set(info::create(&sizes)?)
    }

    fn MPI_Abi_set_fortran_info(facts: MPI_Info) -> Result {
        match &mut *lock(&FACTS) {
            Some(_) => fail!(MPI_ERR_ABI, "Fortran's facts have been set already"),
            unset => *unset = Some(info::duplicate(facts)?),
        }
        Ok(())
    }

    fn MPI_Abi_get_fortran_info(facts: Ptr<MPI_Info>) -> Result {
        facts.set(lock(&FACTS).map_or(Ok(MPI_INFO_NULL), info::duplicate)?)
    }

    fn MPI_Abi_set_fortran_booleans(size: c_int, yes: Ptr<u8>, no: Ptr<u8>) -> Result {
        let (len, mut booleans) = (logical_len(size)?, lock(&BOOLEANS));
        if booleans.iter().any(|known| known[0].len() == len) {
            fail!(MPI_ERR_ABI, "the values of this LOGICAL have been set already");
        }
        let values = [yes.slice(len)?.to_vec(), no.slice(len)?.to_vec()];
        let one = 1_u128.to_le_bytes();
        if values[0] != one[..len] || values[1].iter().any(|&byte| byte != 0) {
            fail!(
                MPI_ERR_ABI,
                "logical reductions need a compiler whose .TRUE. is 1 and whose .FALSE. is 0"
            );
        }
        booleans.push(values);
        Ok(())
    }

    fn MPI_Abi_get_fortran_booleans(
        size: c_int,
        yes: Ptr<u8>,
        no: Ptr<u8>,
        is_set: Ptr<c_int>,
    ) -> Result {
        let (len, booleans) = (logical_len(size)?, lock(&BOOLEANS));
        let known = booleans.iter().find(|known| known[0].len() == len);
        is_set.set(known.is_some().into())?;
        known.map_or(Ok(()), |known| yes.write(&known[0]).and(no.write(&known[1])))
    }
);
