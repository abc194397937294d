//! The standard's hints on files that have an effect. A value that is not valid has none.

use rankwire::__files::Aggregation;
use rustix::fs::Mode;

use super::handle::with;
use crate::prelude::*;

const STRIPE: &str = "cb_buffer_size";
const AGGREGATORS: &str = "cb_nodes";

/// Takes what `info` has, and keeps the rest.
pub fn aggregation(
    info: MPI_Info,
    Aggregation { stripe, aggregators }: Aggregation,
) -> Result<Aggregation> {
    let number = |key, old| -> Result<u64> {
        Ok(info::text(info, key)?.and_then(|text| text.trim().parse().ok()).unwrap_or(old))
    };
    Ok(Aggregation {
        stripe: number(STRIPE, stripe)?,
        aggregators: number(AGGREGATORS, aggregators)?,
    })
}

/// Those of a new file, before the umask.
pub fn permissions(info: MPI_Info) -> Result<Mode> {
    let given =
        info::text(info, "file_perm")?.and_then(|text| u16::from_str_radix(text.trim(), 8).ok());
    Ok(Mode::from_raw_mode(given.unwrap_or(0o666).into()))
}

export!(
    fn MPI_File_set_info(file: MPI_File, info: MPI_Info) -> Result {
        with(file, |file| {
            let mut state = file.state();
            state.aggregation = aggregation(info, state.aggregation)?;
            Ok(())
        })
    }

    fn MPI_File_get_info(file: MPI_File, used: Ptr<MPI_Info>) -> Result {
        with(file, |file| {
            let in_effect = file.state().aggregation.resolved(file.comm.wire.size());
            let path = file.disk.path().to_string_lossy();
            let hints = [
                (STRIPE, &*in_effect.stripe.to_string()),
                (AGGREGATORS, &*in_effect.aggregators.to_string()),
                ("filename", &*path),
            ];
            let fits = path.len() <= MPI_MAX_INFO_VAL as usize;
            used.set(info::create(if fits { &hints } else { &hints[..2] })?)
        })
    }
);
