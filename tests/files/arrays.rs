use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use ndarray::{Array3, ShapeBuilder, s};
use rankwire::testing::Ranks;
use rankwire::{DeviceBuffer, Result, Strided};
use rankwire_test_support::{cuda, everywhere};

use crate::{block, empty_folder, folder, indices};

/// Large enough for two rounds of three aggregators, and divisible by nothing.
const SHAPE: [usize; 3] = [101, 131, 127];

#[test]
fn any_number_of_ranks_reads_what_another_wrote() {
    Ranks::new(3).run(|world| {
        let (path, own) =
            (empty_folder(&world, "regrid")?, block(world.rank(), &SHAPE, &[1, 1, 3]));
        world.write_array(path.join("a.npy"), &SHAPE, &own, &indices(&SHAPE, &own))
    });
    for grid in [[1, 1, 1], [2, 1, 1], [1, 2, 2]] {
        Ranks::new(grid.iter().product()).run(|world| -> Result<()> {
            let path = folder("regrid").join("a.npy");
            let shape = world.array_shape(&path)?;
            // With a halo, so that blocks overlap.
            let mut own = block(world.rank(), &shape, &grid);
            own.iter_mut().for_each(|range| range.start = range.start.saturating_sub(1));
            let expected = indices(&SHAPE, &own);
            let mut found = vec![0_u64; expected.len()];
            world.read_array(&path, &shape, &own, &mut found[..])?;
            assert!(shape == SHAPE && found == expected);
            Ok(())
        });
    }
}

#[test]
fn strided_buffers_go_both_ways_and_their_gaps_stay() {
    everywhere(2, |world| {
        let (path, shape) = (empty_folder(&world, "strided")?.join("a.npy"), [40, 50, 300]);
        for grid in [[1, 1, 2], [2, 1, 1]] {
            let own = block(world.rank(), &shape, &grid);
            let (expected, [x, y, z]) = (indices(&shape, &own), [0, 1, 2].map(|it| own[it].len()));
            let mut padded = Array3::zeros((x + 2, y + 2, z + 2).f());
            let inner = s![1..=x, 1..=y, 1..=z];
            padded.slice_mut(inner).iter_mut().zip(&expected).for_each(|(to, from)| *to = *from);
            world.write_array(&path, &shape, &own, &padded.slice(inner))?;

            let mut odd = Strided::new(vec![7_u64; 2 * expected.len()], 1, &[(expected.len(), 2)]);
            world.read_array(&path, &shape, &own, &mut odd)?;
            assert!(odd.into_inner().into_iter().eq(expected.iter().flat_map(|&it| [7, it])));
        }
        Ok(())
    });
}

#[test]
fn a_devices_memory_goes_both_ways() {
    let driver = cuda::stand_in(env!("CARGO_TARGET_TMPDIR"));
    Ranks::new(2).env("LD_LIBRARY_PATH", driver).run(|world| -> Result<()> {
        let (path, shape) = (empty_folder(&world, "device")?.join("a.npy"), [1100, 1000]);
        let own = block(world.rank(), &shape, &[1, 2]);
        let data = DeviceBuffer::from_slice(0, &indices(&shape, &own))?;
        world.write_array(&path, &shape, &own, &data)?;
        let own = block(world.rank(), &shape, &[2, 1]);
        let mut room = DeviceBuffer::from_slice(0, &vec![0_u64; 550 * 1000])?;
        world.read_array(&path, &shape, &own, &mut room)?;
        assert!(room.to_vec()? == indices(&shape, &own));
        Ok(())
    });
}

#[test]
#[allow(clippy::single_range_in_vec_init)]
fn blocks_and_arrays_may_be_empty_and_elements_may_be_flags_or_arrays() {
    Ranks::new(3).run(|world| -> Result<()> {
        let path = empty_folder(&world, "odd")?.join("a.npy");
        let own = block(world.rank(), &[2], &[3]);
        world.write_array(&path, &[2], &own, &vec![[world.rank() == 1, true]; own[0].len()])?;
        let mut flags = [false; 4];
        world.read_array(&path, &[2, 2], &[0..2, 0..2], &mut flags)?;
        assert_eq!(flags, [true, true, false, true]);

        world.write_array(&path, &[0, 5], &[0..0, 0..5], &[0.0_f32; 0])?;
        assert_eq!(world.array_shape(&path)?, [0, 5]);
        world.read_array(&path, &[0], &[0..0], &mut Vec::<[f32; 5]>::new())
    });
}

#[test]
fn replacing_a_file_keeps_its_links_and_permissions_and_leaves_nothing_else() {
    Ranks::new(2).run(|world| -> Result<()> {
        let folder = empty_folder(&world, "replace")?;
        let (link, target) = (folder.join("latest.npy"), folder.join("target.npy"));
        if world.rank() == 0 {
            fs::write(&target, [0; 1000]).unwrap();
            fs::set_permissions(&target, fs::Permissions::from_mode(0o640)).unwrap();
            symlink("target.npy", &link).unwrap();
        }
        world.write_array(&link, &[2], &block(world.rank(), &[2], &[2]), &[1_u8])?;
        let facts = fs::metadata(&target).unwrap();
        assert_eq!((facts.len(), facts.permissions().mode() & 0o777), (130, 0o640));
        assert!(link.is_symlink() && fs::read_dir(&folder).unwrap().count() == 2);
        Ok(())
    });
}
