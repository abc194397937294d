//! Claims, truncating buffers, copied sends and foreign memory.

use rankwire::{Communicator, Foreign, Result, Source, Truncating};
use rankwire_test_support::pattern;

const LENGTHS: [usize; 2] = [10, 1 << 20];

#[rankwire::test(ranks = 2)]
fn a_claimed_message_is_hidden_until_its_claim_is_used_or_dropped(
    world: Communicator,
) -> Result<()> {
    let other = 1 - world.rank();
    for len in LENGTHS {
        let sends = [0, 1].map(|salt| world.send(other, 0, pattern(salt, len)));
        let claim = || {
            world.probe(other, 0).wait()?;
            world.try_claim(Source::Any, 0).map(Option::unwrap)
        };
        let (first, second) = (claim()?, claim()?);
        assert_eq!((first.status().source, first.status().len), (other, len));
        assert!(world.try_probe(other, 0)?.is_none());

        let waiting = world.recv::<u8>(other, 0);
        assert!(second.recv_into(vec![0_u8; len]).wait()?.data == pattern(1, len));
        drop(first);
        assert!(waiting.wait()?.data == pattern(0, len));
        sends.into_iter().try_for_each(|send| send.wait().map(drop))?;
        world.barrier().wait()?;
    }
    Ok(())
}

#[rankwire::test(ranks = 2)]
fn a_truncating_buffer_keeps_the_start_and_consumes_the_message(world: Communicator) -> Result<()> {
    let other = 1 - world.rank();
    for len in LENGTHS {
        let sent = world.send_copy(other, 0, &pattern(0, len));
        let buffer = Truncating(Foreign::from(vec![0_u8; len - 1]));
        let message = world.recv_into(other, 0, buffer).wait()?;
        assert_eq!(message.status.len, len);
        assert!(*message.data == pattern(0, len)[..len - 1]);
        assert!(world.try_probe(other, 0)?.is_none());
        sent.wait()?;
        world.barrier().wait()?;

        let (sent, mut start) = (world.send_copy(other, 1, &pattern(1, len)), [0; 4]);
        assert_eq!(world.recv_truncating_slice(other, 1, &mut start)?.len, len);
        assert_eq!(start, pattern(1, len)[..4]);
        sent.wait()?;
    }
    Ok(())
}
