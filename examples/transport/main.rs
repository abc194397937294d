//! Plugs in a transport from outside Rankwire, and runs messages and a collective over it.
//!
//! `RANKWIRE_RANKS=4 cargo run --example transport`

#[cfg(target_os = "linux")]
mod datagrams;
#[cfg(all(test, target_os = "linux"))]
mod tests;

#[cfg(target_os = "linux")]
fn main() -> rankwire::Result<()> {
    let settings =
        rankwire::Settings::new().custom_transport("datagrams", datagrams::Datagrams::open);
    let world = settings.init().wait()?;
    let (rank, size) = (world.rank(), world.size());
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);

    // The short message takes the priority lane, and the long one the bulk lane.
    for len in [1, 1 << 18] {
        let sent = world.send(next, 0, Vec::from_iter(rank..rank + len));
        let received = world.recv::<usize>(previous, 0).wait()?;
        assert!(received.data.into_iter().eq(previous..previous + len));
        sent.wait()?;
    }
    assert_eq!(world.allreduce(vec![1], rankwire::op::Sum).wait()?, [size]);

    println!("rank {rank} reached rank {next} over {}", world.transport(next));
    world.shutdown().wait()
}

#[cfg(not(target_os = "linux"))]
fn main() {
    eprintln!("This example needs Linux, whose Unix datagram sockets are reliable.");
}
