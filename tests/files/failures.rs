#![allow(clippy::single_range_in_vec_init)]

use std::path::Path;
use std::time::Duration;
use std::{fs, io, process, thread};

use rankwire::ErrorKind::{Corrupt, Invalid, Io, Mismatch, PeerDied, WrongType};
use rankwire::testing::Ranks;
use rankwire::{Communicator, Result};
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::{assert_fails, block, empty_folder, indices};

fn write(world: &Communicator, path: &Path, shape: [usize; 2]) -> Result<()> {
    let own = block(world.rank(), &shape, &[1, world.size()]);
    world.write_array(path, &shape, &own, &indices(&shape, &own))
}

/// The folder holds only what `write` gave this shape.
fn assert_intact(world: &Communicator, path: &Path, shape: [usize; 2]) -> Result<()> {
    let (all, mut found) = (shape.map(|len| 0..len), vec![0_u64; shape[0] * shape[1]]);
    world.read_array(path, &shape, &all, &mut found)?;
    assert_eq!(found, indices(&shape, &all));
    assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
    Ok(())
}

#[test]
fn wrong_arguments_on_one_rank_fail_all_and_touch_no_file() {
    Ranks::new(3).run(|world| -> Result<()> {
        let (path, rank) = (empty_folder(&world, "arguments")?.join("a.npy"), world.rank());
        write(&world, &path, [2, 3])?;
        let attempt = |len, wrong: std::ops::Range<usize>, elements| match rank {
            1 => world.write_array(&path, &[len], &[wrong], &vec![0.0; elements]),
            _ => world.write_array(&path, &[6], &[2 * rank..2 * rank + 2], &[0.0; 2]),
        };
        assert_fails(attempt(6, 2..4, 3), Invalid, "has 2 elements, but the buffer has 3");
        assert_fails(attempt(6, 5..7, 2), Invalid, "does not lie within the shape [6]");
        assert_fails(attempt(7, 2..4, 2), Mismatch, "the shape [7]");
        assert_fails(attempt(6, 1..3, 2), Mismatch, "overlaps the block");
        assert_fails(attempt(6, 2..3, 1), Mismatch, "only 5 of the 6");
        let huge = world.write_array(&path, &[1 << 40; 2], &[0..0, 0..0], &[0_u8; 0]);
        assert_fails(huge, Invalid, "too large");
        assert_fails(
            write(&world, &path.with_extension(rank.to_string()), [2, 3]),
            Mismatch,
            "/a.0 with",
        );
        assert_fails(write(&world, path.parent().unwrap(), [2, 3]), Invalid, "is no file");
        assert_intact(&world, &path, [2, 3])
    });
}

#[test]
fn a_file_that_is_missing_damaged_or_another_array_is_named_on_every_rank() {
    Ranks::new(2).run(|world| -> Result<()> {
        let path = empty_folder(&world, "damage")?.join("a.npy");
        let read = |shape: &[usize]| world.read_array(&path, shape, &[0..1, 0..1], &mut [0_u64]);
        for missing in [read(&[2, 3]), write(&world, &path.join("b.npy"), [2, 3])] {
            let error = assert_fails(missing, Io, "a.npy");
            assert_eq!(error.os_error().unwrap().kind(), io::ErrorKind::NotFound);
        }
        write(&world, &path, [2, 3])?;
        assert_fails(read(&[3, 2]), WrongType, "has the shape [2, 3], not [3, 2]");
        let signed = world.read_array(&path, &[2, 3], &[0..1, 0..1], &mut [0_i64]);
        assert_fails(signed, WrongType, "holds the dtype <u8, not <i8");

        let whole = fs::read(&path).unwrap();
        for (bytes, words) in [
            (&whole[..175], "truncated: it has 175 of its 176 bytes"),
            (&whole[..50], "truncated within its header"),
            (b"", "is empty"),
            (b"1,2,3\n4,5,6\n", "is not a .npy file"),
            (b"\x93NUMPY\x04\x00\x00\x00", "version 4.0"),
            (b"\x93NUMPY\x02\x00\xff\xff\xff\xff", "claims a header of 4294967295 bytes"),
        ] {
            world.barrier().wait()?;
            fs::write(&path, bytes).unwrap();
            world.barrier().wait()?;
            assert_fails(read(&[2, 3]), Corrupt, words);
        }
        Ok(())
    });
}

#[test]
#[allow(unsafe_code)]
fn a_write_that_fails_on_one_rank_leaves_the_earlier_file() {
    Ranks::new(3).run(|world| -> Result<()> {
        let path = empty_folder(&world, "full")?.join("a.npy");
        write(&world, &path, [2, 3])?;
        if world.rank() == 1 {
            // SAFETY: ignoring a signal runs no code.
            unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
            setrlimit(Resource::Fsize, Rlimit { current: Some(1 << 20), maximum: None }).unwrap();
        }
        // Short runs, which are merged, and long ones, which each rank writes itself.
        for shape in [[2000, 300], [6, 100_000]] {
            let error = assert_fails(write(&world, &path, shape), Io, "File too large");
            assert_eq!(error.peer(), (world.rank() != 1).then_some(1));
            assert_intact(&world, &path, [2, 3])?;
        }
        Ok(())
    });
}

#[test]
fn the_death_of_rank_0_during_a_write_leaves_the_earlier_file() {
    let body = |world: Communicator| -> Result<()> {
        let folder = empty_folder(&world, "death")?;
        let path = folder.join("a.npy");
        write(&world, &path, [2, 3])?;
        if world.rank() == 0 {
            thread::spawn(move || {
                while fs::read_dir(&folder).unwrap().count() < 2 {
                    thread::sleep(Duration::from_micros(100));
                }
                process::abort();
            });
        }
        // Whichever write is cut short, the file is that of a whole one.
        let error = (0..).find_map(|_| write(&world, &path, [20_000, 30]).err());
        assert_eq!(error.unwrap().kind(), PeerDied);
        let alone = world.subset(&[world.rank()], 0)?;
        let shape = alone.array_shape(&path)?;
        let (all, mut found) = ([0..shape[0], 0..shape[1]], vec![0_u64; shape[0] * shape[1]]);
        alone.read_array(&path, &shape, &all, &mut found)?;
        assert!(found == indices(&shape, &all));
        println!("intact");
        Ok(())
    };
    Ranks::new(3).observe(body, |endings| {
        assert!(endings[1..].iter().all(|ending| ending.stdout().contains("intact")));
    });
}
