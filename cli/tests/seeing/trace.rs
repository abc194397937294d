//! `rankwire run --trace`, and the verdict that `rankwire report` draws from it.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;
use std::{env, fs, thread};

use rankwire::Result;
use rankwire::op::Sum;
use rankwire_test_support::cluster::{Cluster, Topology};
use rankwire_test_support::process::*;
use rustix::process::{Signal, kill_process};
use serde_json::Value;
use tempfile::tempdir;

use crate::report::report;

fn traced(size: usize, folder: &Path, program: &[String]) -> std::process::Command {
    let mut command = run(&format!("-n {size} --trace"), &[]);
    command.arg(folder).args(program);
    command
}

/// The whole file must be JSON.
fn events(folder: &Path) -> Vec<Value> {
    serde_json::from_slice(&fs::read(folder.join("trace.json")).unwrap()).unwrap()
}

fn totals(events: &[Value], rank: usize) -> &Value {
    let is_it = |event: &&Value| event["name"] == "rankwire_rank" && event["args"]["rank"] == rank;
    &events.iter().rfind(is_it).unwrap()["args"]
}

/// Microseconds from each message's sending to its arrival. Every one must have both.
fn flights(events: &[Value]) -> Vec<f64> {
    let times = |flow: &str| -> HashMap<_, _> {
        let ends = events.iter().filter(|event| event[flow] == true);
        ends.map(|event| (event["bind_id"].to_string(), event["ts"].as_f64().unwrap())).collect()
    };
    let (sent, received) = (times("flow_out"), times("flow_in"));
    assert_eq!(sent.len(), received.len());
    sent.iter().map(|(id, sent)| received[id] - sent).collect()
}

#[test]
fn the_slow_rank_is_named_though_most_wait_for_it_through_others() {
    let program = program(|| {
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
            let world = rankwire::init().await?;
            let (rank, size) = (world.rank(), world.size());
            for _ in 0..10 {
                thread::sleep(Duration::from_millis(if rank == 3 { 100 } else { 2 }));
                if env::var_os("AS_RING").is_none() {
                    world.allreduce_slice(&[1; 100_000], &mut vec![0; 100_000], Sum)?;
                } else {
                    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
                    world.send_recv(next, 0, vec![0_u8], previous, 0, vec![0_u8]).await?;
                }
            }
            world.shutdown().await
        })
    });
    for variable in ["AS_RING", "AS_ALLREDUCE"] {
        let folder = tempdir().unwrap();
        finish(traced(6, folder.path(), &program).env(variable, "1")).lines();
        let said = report(folder.path()).lines().join("\n");
        assert!(said.contains("The others wait for rank 3 ("), "{variable}: {said}");
        assert!(said.contains("costs 5 ranks"), "{variable}: {said}");

        let events = events(folder.path());
        assert!(flights(&events).iter().all(|&flight| flight >= 0.0));
        let count = |name: &str| events.iter().filter(|event| event["name"] == name).count();
        assert!(count("waiting for rank 3") >= 5);
        assert_eq!(count("allreduce"), if variable == "AS_RING" { 0 } else { 2 * 6 * 10 });
    }
}

/// Ten steps in which rank 2 is slow, while every rank also awaits a stop message from rank 0.
async fn work_until_stopped(style: &str) -> Result<()> {
    const STOP: u32 = 9;
    let world = rankwire::init().await?;
    let (rank, size, stop) = (world.rank(), world.size(), world.recv::<u8>(0, STOP));
    let listener = match style {
        "thread" => tokio::task::spawn_blocking(|| stop.wait()),
        _ => tokio::spawn(stop),
    };
    tokio::task::yield_now().await;
    for _ in 0..10 {
        thread::sleep(Duration::from_millis(if rank == 2 { 80 } else { 2 }));
        match (style, rank) {
            ("producer", 2) => {
                [0, 1, 3].iter().try_for_each(|&to| world.send_slice(to, 0, &[1]))?
            }
            ("producer", _) => drop(world.recv::<i32>(2, 0).await?),
            ("ring", _) => {
                world.send((rank + 1) % size, 0, vec![1]).await?;
                world.recv::<i32>((rank + size - 1) % size, 0).await?;
            }
            _ => drop(world.allreduce(vec![1], Sum).await?),
        }
    }
    if rank == 0 {
        (0..size).try_for_each(|to| world.send_slice::<u8>(to, STOP, &[]))?;
    }
    listener.await.unwrap()?;
    world.shutdown().await
}

#[test]
fn the_slow_rank_is_named_though_every_rank_awaits_a_stop_message() {
    let program = program(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(work_until_stopped(&env::var("STYLE").unwrap()))
    });
    let jobs = ["allreduce", "ring", "producer", "thread"].map(|style| {
        let folder = tempdir().unwrap();
        (style, start(traced(4, folder.path(), &program).env("STYLE", style)), folder)
    });
    for (style, mut job, folder) in jobs {
        job.finish().lines();
        let said = report(folder.path()).lines().join("\n");
        assert!(said.contains("The others wait for rank 2 ("), "{style}: {said}");
    }
}

#[test]
fn hosts_with_other_clocks_and_no_shared_disk_share_one_timeline() {
    let program = program(|| -> Result<()> {
        let world = rankwire::init().wait()?;
        (0..50).try_for_each(|_| world.barrier().wait())?;
        world.shutdown().wait()
    });
    let Some(hosts) = Cluster::up(Topology::unshaped(3)) else { return };
    let folder = tempdir().unwrap();
    // The host is the third word of the remote shell. Its clock is ahead by its number of days.
    let apart =
        r#"mount -t tmpfs none "$0"; exec unshare --time --monotonic $((${3##*.} * 86400)) "$@""#;
    let wrapper = ["unshare", "--mount", "sh", "-c", apart, folder.path().to_str().unwrap()];
    let mut command = hosts.on_all_hosts("run", &wrapper);
    finish(command.args(["-N", "2", "--trace"]).arg(folder.path()).args(&program)).lines();

    let events = events(folder.path());
    let errors: Vec<_> =
        (0..6).map(|rank| totals(&events, rank)["clock_error_ns"].as_f64()).collect();
    let errors: Vec<_> = errors.into_iter().map(|nanos| nanos.unwrap() / 1000.0).collect();
    assert!(errors[..2] == [0.0; 2] && errors[2..].iter().all(|&error| error > 0.0), "{errors:?}");
    let (flights, slack) = (flights(&events), 2.0 * errors.iter().copied().fold(0.0, f64::max));
    assert!(flights.len() >= 250 && slack < 1e6, "{slack}");
    assert!(flights.iter().all(|flight| (-slack..30e6).contains(flight)), "{slack} {flights:?}");
    assert_eq!(totals(&events, 5)["host"], "host3");
}

#[test]
fn a_trace_outlives_a_killed_rank_and_a_killed_launcher() {
    let program = program(|| -> Result<()> {
        let world = ready()?;
        world.barrier().wait()?;
        world.recv::<u8>(1 - world.rank(), 0).wait().map(drop)
    });
    for kills_rank in [true, false] {
        let folder = tempdir().unwrap();
        let mut job = start(&mut traced(2, folder.path(), &program));
        let pids = job.pids(2);
        eventually("the trace shows both ranks waiting", || {
            let text = fs::read_to_string(folder.path().join("trace.json")).unwrap();
            text.ends_with("]\n")
                && text.matches("rankwire_rank").count() >= 4
                && text.matches(r#""percent":100.0"#).count() >= 6
        });
        kill_process(if kills_rank { pids[1] } else { job.pid() }, Signal::KILL).unwrap();
        assert!(!job.finish().status.success());

        let said = report(folder.path()).lines().join("\n");
        if kills_rank {
            assert!(said.contains("Rank 1 (") && said.contains("SIGKILL"), "{said}");
            let events = events(folder.path());
            let has = |rank: usize, name: &str| {
                events.iter().any(|event| event["pid"] == 10_000 + rank && event["name"] == name)
            };
            assert!(has(1, "barrier") && has(1, "still waiting") && has(0, "waiting for rank 1"));
        } else {
            assert!(said.contains("The trace stops before the end of 2 ranks"), "{said}");
        }
    }
}

#[test]
fn regions_split_the_time_by_operation_and_show_what_overlapped() {
    let program = program(|| -> Result<()> {
        let world = rankwire::init().wait()?;
        let pause = |millis| thread::sleep(Duration::from_millis(millis));
        let step = world.region("<step>");
        pause(400 * world.rank() as u64);
        let sum = world.allreduce(vec![1], Sum);
        pause(150);
        sum.wait()?;
        drop(step);
        world.shutdown().wait()
    });
    let folder = tempdir().unwrap();
    finish(&mut traced(2, folder.path(), &program)).lines();
    let events = events(folder.path());
    assert_eq!(events.iter().filter(|event| event["cat"] == "region").count(), 4);
    for (rank, activity, least) in
        [(0, "overlapping", 100), (0, "allreduce", 50), (1, "computing", 400)]
    {
        let spent = totals(&events, rank)["spent"].as_array().unwrap();
        let found = spent.iter().find(|it| it[0] == "<step>" && it[1] == activity);
        assert!(found.is_some_and(|it| it[2].as_u64() > Some(least * 1_000_000)), "{spent:?}");
    }
    report(folder.path()).lines();
    let page = fs::read_to_string(folder.path().join("report.html")).unwrap();
    assert!(page.contains("<td>&lt;step&gt;</td>") && page.contains("allreduce"));
}

#[test]
fn a_rank_that_is_late_for_shutdown_is_named() {
    let program = program(|| -> Result<()> {
        let world = rankwire::init().wait()?;
        thread::sleep(Duration::from_millis(if world.rank() == 1 { 1000 } else { 0 }));
        world.shutdown().wait()?;
        // This holds nobody up.
        thread::sleep(Duration::from_millis(if env::var("RANKWIRE_RANK").unwrap() == "0" {
            1500
        } else {
            0
        }));
        Ok(())
    });
    let folder = tempdir().unwrap();
    finish(&mut traced(3, folder.path(), &program)).lines();
    let said = report(folder.path()).lines().join("\n");
    assert!(said.contains("wait for rank 1 (") && said.contains("costs 2 ranks"), "{said}");
}

#[test]
fn a_flood_keeps_the_file_small_and_the_totals_exact() {
    let program = program(|| -> Result<()> {
        let world = rankwire::init().wait()?;
        (0..20_000).try_for_each(|_| match world.rank() {
            0 => world.send_slice(1, 0, &[0_u64]),
            _ => world.recv_slice(0, 0, &mut [0_u64]).map(drop),
        })
    });
    let folder = tempdir().unwrap();
    finish(traced(2, folder.path(), &program).env("RANKWIRE_TRACE_EVENTS", "1000")).lines();
    let events = events(folder.path());
    assert!(events.iter().filter(|event| event["ph"] == "X").count() <= 1000);
    let sender = totals(&events, 0);
    assert_eq!(sender["sizes"], serde_json::json!([[4, 20_000, 160_000]]));
    assert!(sender["events_left_out"].as_u64() > Some(19_000) && sender["exited"] == true);
}

#[test]
fn a_trace_that_would_replace_another_or_has_nowhere_to_go_stops_the_job() {
    let program = program(|| rankwire::init().wait().map(drop));
    let folder = tempdir().unwrap();
    let earlier = folder.path().join("trace.json");
    fs::write(&earlier, "precious").unwrap();
    finish(&mut traced(2, folder.path(), &program)).assert_verdict(&["holds an earlier trace"]);
    finish(&mut traced(2, &earlier, &program)).assert_verdict(&["cannot create the trace"]);
    assert_eq!(fs::read_to_string(earlier).unwrap(), "precious");

    let alone = finish(command(&program).env("RANKWIRE_TRACE", folder.path()));
    assert!(!alone.status.success() && alone.stderr.contains("rankwire run -n 1"), "{alone:?}");
}
