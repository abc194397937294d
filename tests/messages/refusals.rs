//! Bad arguments get a clear error, and cost no message and no buffer.

use rankwire::testing::Ranks;
use rankwire::{Communicator, Error, ErrorKind, MAX_TAG, Result};

use crate::LARGE;

#[track_caller]
fn assert_says(error: &Error, kind: ErrorKind, words: &[&str]) {
    assert_eq!(error.kind(), kind, "{error}");
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{error}");
}

#[rankwire::test(ranks = 2)]
fn a_bad_rank_or_tag_is_refused_and_the_buffer_returned(world: Communicator) -> Result<()> {
    let other = 1 - world.rank();
    let error = world.send(2, 0, vec![1_u8]).wait().unwrap_err();
    assert_says(&error, ErrorKind::Invalid, &["send", "no rank 2", "0 to 1"]);
    assert_eq!(error.into_buffer(), Some(vec![1_u8]));
    let error = world.recv_into(other, MAX_TAG + 1, vec![2_u8]).wait().unwrap_err();
    assert_says(&error, ErrorKind::Invalid, &["recv_into", "tag 2147483648"]);
    assert_eq!(error.into_buffer(), Some(vec![2_u8]));
    let error = world.send_recv(other, 0, vec![3_u8], 9, 0, vec![4_u8]).wait().unwrap_err();
    assert_eq!(error.into_buffer(), Some((vec![3_u8], vec![4_u8])));
    assert_says(&world.try_probe(7, 0).unwrap_err(), ErrorKind::Invalid, &["no rank 7"]);

    world.send_slice(other, MAX_TAG, &[5_u8])?;
    assert_eq!(world.recv::<u8>(other, rankwire::TagFilter::Any).wait()?.data, [5]);
    Ok(())
}

#[rankwire::test(ranks = 2)]
fn a_receive_that_does_not_fit_leaves_its_message_for_one_that_does(
    world: Communicator,
) -> Result<()> {
    for len in [3, LARGE] {
        if world.rank() == 0 {
            world.barrier().wait()?;
            world.send_slice(1, 4, &vec![1.5_f32; len])?;
            continue;
        }
        let posted_before = world.recv_into(0, 4, vec![0.0_f32; 2]);
        world.barrier().wait()?;
        let error = posted_before.wait().unwrap_err();
        assert_says(
            &error,
            ErrorKind::TooSmall,
            &["rank 0 (", &format!("{len} elements"), "holds 2"],
        );
        assert_eq!(error.into_buffer(), Some(vec![0.0_f32; 2]));
        assert_says(
            &world.recv::<i32>(0, 4).wait().unwrap_err(),
            ErrorKind::WrongType,
            &["f32", "i32"],
        );
        let error = world.recv::<[f32; 7]>(0, 4).wait().unwrap_err();
        assert_says(&error, ErrorKind::WrongType, &["28 bytes each"]);
        assert_says(
            &world.recv_value::<f32>(0, 4).wait().unwrap_err(),
            ErrorKind::WrongType,
            &["serde"],
        );
        assert_eq!(world.recv::<f32>(0, 4).wait()?.data, vec![1.5; len]);
    }
    Ok(())
}

#[rankwire::test(ranks = 1)]
fn bytes_that_are_no_value_of_the_type_are_an_error(world: Communicator) -> Result<()> {
    (0..2).try_for_each(|_| world.send_slice(0, 0, &[1_u8, 2]))?;
    assert_says(
        &world.recv::<bool>(0, 0).wait().unwrap_err(),
        ErrorKind::Corrupt,
        &["element 1", "bool"],
    );
    assert_says(
        &world.recv_value::<u8>(0, 0).wait().unwrap_err(),
        ErrorKind::Corrupt,
        &["left over"],
    );
    Ok(())
}

#[test]
fn a_message_above_the_allocation_limit_can_still_go_into_a_buffer() {
    Ranks::new(2).env("RANKWIRE_MAX_ALLOCATION", "1000").run(|world| {
        if world.rank() == 0 {
            return world.send_slice(1, 0, &[3_u8; 1001]);
        }
        let error = world.recv::<u8>(0, 0).wait().unwrap_err();
        assert_says(&error, ErrorKind::Limit, &["1001 bytes", "RANKWIRE_MAX_ALLOCATION"]);
        assert_eq!(world.recv_into(0, 0, vec![0_u8; 1001]).wait()?.data, [3; 1001]);
        Ok(())
    });
}

#[rankwire::test(ranks = 2)]
fn an_error_names_derived_types_even_if_only_the_sender_uses_one(
    world: Communicator,
) -> Result<()> {
    #[derive(rankwire::Element, Debug)]
    struct Particle(f64, bool);
    #[derive(rankwire::Element, Debug)]
    struct Cell(f64, bool);
    if world.rank() == 0 {
        world.send_slice(1, 0, &[[Particle(1.0, true)]])?;
        world.send_sync_slice(1, 1, &[0_u8])?;
        return Ok(());
    }
    let error = world.recv::<Cell>(0, 0).wait().unwrap_err();
    assert_says(&error, ErrorKind::WrongType, &["::Particle, but the receive is for ", "::Cell"]);
    world.recv::<u8>(0, 0).wait()?;
    world.recv::<u8>(0, 1).wait().map(drop)
}
