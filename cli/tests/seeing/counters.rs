//! What a program can see of itself.

use std::fmt::{Debug, Write};
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use rankwire::testing::Ranks;
use rankwire::{Communicator, LaneCounters, Result};
use rankwire_test_support::cluster::{Cluster, Topology};
use rankwire_test_support::process::*;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

const LARGE: usize = 3 << 20;

fn sent(lane: LaneCounters) -> [u64; 2] {
    [lane.messages_sent, lane.bytes_sent]
}

fn received(lane: LaneCounters) -> [u64; 2] {
    [lane.messages_received, lane.bytes_received]
}

#[test]
fn each_lane_of_each_peer_is_counted_exactly_and_kept_after_shutdown() {
    for transport in ["shm", "tcp"] {
        Ranks::new(3).transport(transport).run(|world| -> Result<()> {
            for len in [0, 8, 1000, LARGE] {
                match world.rank() {
                    0 => world.send_slice(1, 0, &vec![7_u8; len])?,
                    1 => assert_eq!(world.recv::<u8>(0, 0).wait()?.data.len(), len),
                    _ => {}
                }
            }
            world.clone().shutdown().wait()?;
            let peers = world.counters().peers;
            let view = |peer, way: fn(_) -> _| [peers[&peer].priority, peers[&peer].bulk].map(way);
            let expected = [[3, 1008], [1, LARGE as u64]];
            match world.rank() {
                0 => assert_eq!((view(1, sent), view(1, received)), (expected, [[0; 2]; 2])),
                1 => assert_eq!((view(0, received), view(0, sent)), (expected, [[0; 2]; 2])),
                _ => {}
            }
            assert_eq!(peers.len(), usize::from(world.rank() < 2));
            Ok(())
        });
    }
}

#[rankwire::test(ranks = 2, transport = "tcp")]
fn both_ends_count_the_same_for_collectives_and_windows(world: Communicator) -> Result<()> {
    let (other, window) = (1 - world.rank(), world.window(vec![0_u64; LARGE / 8]).wait()?);
    for len in [1, LARGE / 8] {
        window.put_slice(other, 0, &vec![1; len])?;
        window.get_slice(other, 0, &mut vec![0; len])?;
    }
    window.fetch_add(other, 0, 1).wait()?;
    window.close().wait()?;
    world.barrier().wait()?;
    let peer = world.counters().peers[&other];
    assert!(peer.bulk.bytes_sent == 2 * LARGE as u64 && peer.priority.bytes_sent > 16, "{peer:?}");
    // The two ranks do the same, so what one sends it also receives. The other's next is a goodbye.
    assert_eq!([peer.priority, peer.bulk].map(sent), [peer.priority, peer.bulk].map(received));
    Ok(())
}

#[rankwire::test(ranks = 2)]
async fn waiting_is_counted_once_and_computing_is_not(world: Communicator) -> Result<()> {
    let pause = Duration::from_millis(300);
    if world.rank() == 1 {
        for tags in [0..1, 1..3] {
            world.recv::<u8>(0, 9).await?;
            thread::sleep(2 * pause);
            tags.into_iter().try_for_each(|tag| world.send_slice(0, tag, &[0_u8]))?;
        }
        return Ok(());
    }
    let (start, before) = (Instant::now(), world.counters().waiting);
    world.send_slice::<u8>(1, 9, &[])?;
    world.recv::<u8>(1, 0).wait()?;
    world.send_slice::<u8>(1, 9, &[])?;
    tokio::try_join!(world.recv::<u8>(1, 1), world.recv::<u8>(1, 2))?;
    let waited = world.counters().waiting;
    assert!((3 * pause..=start.elapsed()).contains(&(waited - before)), "{waited:?}");

    let abandoned = tokio::time::timeout(pause / 10, world.recv::<u8>(0, 5)).await;
    let waited = world.counters().waiting;
    thread::sleep(pause / 10);
    assert!(abandoned.is_err() && world.counters().waiting == waited);
    Ok(())
}

#[test]
fn a_lossy_link_shows_as_retransmits() {
    let program = program(|| -> Result<()> {
        let world = rankwire::init().wait()?;
        world.allreduce(vec![1_u8; 1 << 20], rankwire::op::Max).wait()?;
        world.clone().shutdown().wait()?;
        let retransmits = world.counters().peers[&(1 - world.rank())].retransmits;
        // 3% of 720 packets are lost.
        assert!((1..720).contains(&retransmits), "{retransmits}");
        Ok(())
    });
    let Some(hosts) = Cluster::up(Topology::unshaped(2).losing(30)) else { return };
    for transport in ["tcp", "udp"] {
        finish(hosts.on_all_hosts("run", &[]).args(["--transport", transport]).args(&program))
            .lines();
    }
}

static LOG: Mutex<String> = Mutex::new(String::new());

/// Writes a line to `LOG` for each span and event.
struct Logger;

fn log(field: &Field, value: &dyn Debug) {
    write!(LOG.lock().unwrap(), " {field}={value:?}").unwrap();
}

impl Subscriber for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "rankwire"
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        write!(LOG.lock().unwrap(), "\n{}", span.metadata().name()).unwrap();
        span.record(&mut log);
        Id::from_u64(1)
    }

    fn event(&self, event: &Event<'_>) {
        LOG.lock().unwrap().push('\n');
        event.record(&mut log);
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn a_subscriber_sees_messages_waits_and_collectives() {
    let program = program(|| -> Result<()> {
        tracing::subscriber::set_global_default(Logger).unwrap();
        let world = rankwire::init().wait()?;
        let other = 1 - world.rank();
        world.send_recv_slice(other, 7, &[0_u64; 3], other, 7, &mut [0_u64; 3])?;
        world.barrier().wait()?;
        world.shutdown().wait()?;
        let log = LOG.lock().unwrap();
        for line in [
            format!(r#" message=sent peer={other} bytes=24 lane="priority" tag=7"#),
            format!(r#" message=received peer={other} bytes=24 lane="priority" tag=7"#),
            r#"collective operation="barrier" communicator=0 sequence=0"#.into(),
            "wait".into(),
        ] {
            assert!(log.lines().any(|logged| logged == line), "{line} is not in {log}");
        }
        Ok(())
    });
    finish(&mut run("-n 2", &program)).lines();
}
