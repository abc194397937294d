//! Messages move while a rank computes.

use std::path::PathBuf;
use std::time::Duration;

use rankwire::{Communicator, Result, op};

use crate::{LARGE, everywhere, pattern};

/// A file by which rank 1 tells rank 0 something without the library.
struct Flag(PathBuf);

impl Flag {
    fn share(world: &Communicator) -> Result<(Self, Option<tempfile::TempDir>)> {
        if world.rank() == 1 {
            return Ok((Self(world.recv_value(0, 99).wait()?.data), None));
        }
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("flag");
        world.send_value(1, 99, &path).wait()?;
        Ok((Self(path), Some(folder)))
    }

    fn raise(&self) {
        std::fs::write(&self.0, "").unwrap();
    }

    /// Never calls the library. If the flag stays down, the test's deadline ends it.
    fn compute_until_raised(&self) {
        while std::fs::remove_file(&self.0).is_err() {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

#[test]
fn sends_arrive_while_their_rank_computes() {
    everywhere(2, |world| {
        let (flag, _folder) = Flag::share(&world)?;
        for lens in [&[4 * LARGE][..], &[8, 8], &[8; 100], &[8, LARGE, 8]] {
            let data: Vec<_> = lens.iter().map(|&len| pattern(len, len)).collect();
            // Leaves rank 0 holding the lease, as a program's last wait does.
            world.barrier().wait()?;
            if world.rank() == 0 {
                let sends: Vec<_> = data.into_iter().map(|data| world.send(1, 0, data)).collect();
                flag.compute_until_raised();
                sends.into_iter().try_for_each(|send| send.wait().map(drop))?;
            } else {
                for data in data {
                    assert!(world.recv::<u8>(0, 0).wait()?.data == data);
                }
                flag.raise();
            }
        }
        Ok(())
    });
}

#[test]
fn receives_and_collectives_advance_while_their_rank_computes() {
    everywhere(2, |world| {
        let (flag, _folder) = Flag::share(&world)?;
        let sum = world.allreduce(vec![1.5_f64; LARGE], op::Sum);
        if world.rank() == 0 {
            let receive = world.recv::<u8>(1, 0);
            flag.compute_until_raised();
            assert!(receive.wait()?.data == pattern(0, 4 * LARGE));
            assert_eq!(sum.wait()?, vec![3.0; LARGE]);
        } else {
            world.send_sync_slice(0, 0, &pattern(0, 4 * LARGE))?;
            assert_eq!(sum.wait()?, vec![3.0; LARGE]);
            flag.raise();
        }
        Ok(())
    });
}
