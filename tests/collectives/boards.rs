//! Long collectives within a host, which go through each rank's shared board.
#![cfg(target_os = "linux")]

use rankwire::testing::Ranks;
use rankwire::{Communicator, ErrorKind, Result, op};

use crate::serial::{Trial, all_cases};

/// Several times round the board, with an uneven rest.
const LONG: usize = 400_003;

#[test]
fn every_collective_equals_the_serial_result_when_the_cells_are_reused() {
    for size in [2, 5] {
        Ranks::new(size).transport("shm").run(|world| -> Result<()> {
            for case in all_cases() {
                let trial = Trial::new(&world, case, 1, LONG / 2);
                let mut output = trial.blank_output();
                trial.plan.run(&trial.input, &mut output)?;
                assert!(output == trial.expected, "{case:?}");
            }
            Ok(())
        });
    }
}

#[rankwire::test(ranks = 3)]
fn collectives_that_start_in_another_order_on_each_rank_do_not_wait_for_the_board(
    world: Communicator,
) -> Result<()> {
    let copies = [(); 3].map(|()| world.duplicate().wait().unwrap());
    let start = |index: usize| (index, copies[index].allreduce(vec![index + 1; LONG], op::Sum));
    let started = [0, 1, 2].map(|step| start((world.rank() + step) % 3));
    for (index, request) in started.into_iter().rev() {
        assert!(request.wait()? == vec![3 * (index + 1); LONG]);
    }
    Ok(())
}

#[rankwire::test(ranks = 3)]
fn the_board_serves_the_next_collective_after_a_mismatch(world: Communicator) -> Result<()> {
    let len = LONG + usize::from(world.rank() == 2);
    let error = world.allreduce(vec![1_u64; len], op::Sum).wait().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Mismatch);
    assert!(world.allreduce(vec![2_u64; LONG], op::Sum).wait()? == vec![6; LONG]);
    Ok(())
}
