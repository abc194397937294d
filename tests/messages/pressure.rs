//! Very large messages, and very many.

use std::time::Duration;

use rankwire::testing::Ranks;
use rankwire::{Communicator, Result, TagFilter};

use crate::{LARGE, everywhere, pattern};

fn peak_memory() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

#[test]
fn a_message_of_more_than_4_gib_arrives_intact() {
    const LEN: usize = (1 << 32) + 1;
    // Marks at a prime stride show any shift, and leave most of the sender's pages untouched.
    let marks = || (0..LEN).step_by(1_000_003).chain([LEN - 1]).zip((1..=251_u8).cycle());
    // Both UDP drivers leave offsets to one protocol, and each transport takes many seconds.
    for transport in rankwire_test_support::transports().iter().filter(|&&name| name != "udp-plain")
    {
        Ranks::new(2).transport(transport).deadline(Duration::from_secs(240)).run(|world| {
            if world.rank() == 0 {
                let mut data = vec![0_u8; LEN];
                marks().for_each(|(at, mark)| data[at] = mark);
                return world.send_slice(1, 0, &data);
            }
            let mut data = world.recv::<u8>(0, 0).wait()?.data;
            assert_eq!(data.len(), LEN);
            marks().for_each(|(at, mark)| assert_eq!(std::mem::take(&mut data[at]), mark));
            assert!(data.chunks(4096).all(|page| *page == [0; 4096][..page.len()]));
            Ok(())
        });
    }
}

#[rankwire::test(ranks = 2, timeout = "240s")]
fn a_million_messages_wait_while_the_last_is_taken_first(world: Communicator) -> Result<()> {
    const COUNT: u32 = 1_000_000;
    /// The bound in `docs/architecture.md`, with room for a table that is growing.
    const BYTES_PER_MESSAGE: usize = 400;
    if world.rank() == 0 {
        let sends: Vec<_> =
            (0..COUNT).map(|index| world.send(1, index, vec![index; 256])).collect();
        return sends.into_iter().try_for_each(|send| send.wait().map(drop));
    }
    let before = peak_memory();
    assert_eq!(world.recv::<u32>(0, COUNT - 1).wait()?.data, [COUNT - 1; 256]);
    for first in (0..COUNT - 1).step_by(999) {
        let receives = [(); 999].map(|()| world.recv::<u32>(0, TagFilter::Any));
        for (index, receive) in (first..).zip(receives) {
            assert_eq!(receive.wait()?.data, [index; 256]);
        }
    }
    let grown = peak_memory() - before;
    assert!(grown < COUNT as usize * BYTES_PER_MESSAGE, "the receiver grew by {grown} bytes");
    Ok(())
}

#[test]
fn all_ranks_may_send_everything_before_any_receives() {
    // The small ones use up every credit first.
    let lens = || std::iter::repeat_n(4000, 400).chain([60_000, 60_000, LARGE, 2 * LARGE]);
    everywhere(4, |world| {
        let plan = || (0..world.size()).flat_map(|peer| lens().map(move |len| (peer, len)));
        let sends: Vec<_> =
            plan().map(|(to, len)| world.send(to, 0, pattern(world.rank(), len))).collect();
        world.barrier().wait()?;
        for (from, len) in plan() {
            assert!(world.recv::<u8>(from, 0).wait()?.data == pattern(from, len));
        }
        sends.into_iter().try_for_each(|send| send.wait().map(drop))
    });
}
