//! A rank's control thread: it joins the job, then passes the hub's frames to the engine.

mod exit;

use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use rankwire_runtime::node::{Config, Node, Planning, Stage, setup_error, sign_errors};
use rankwire_runtime::os::spawn_masked;
use rankwire_runtime::transport::Setup;

use super::endpoint::{self, Endpoint};
use super::handle::{Init, Promise};
use super::place::Entry;
use super::transports::{Opened, offers_rdma};
use crate::control::wire::{Up, clip};
use crate::member::reporter::{self, Reporter};
use crate::member::{Member, Ticket};
use crate::system::limits::GRACE;
use crate::system::stdio::{Flush, flush_c_output};
use crate::{Communicator, Settings, system};
use exit::{ExitTask, report_setback, watch_panics};

/// The thread opens the transports and runs wakers. Only the pages that it touches cost memory.
const STACK: usize = 512 << 10;

pub(super) fn start(settings: Settings, entry: Entry) -> io::Result<Init> {
    let (rank, size) = entry.place();
    sign_errors(rank);
    flush_c_output(if matches!(entry, Entry::Ticket(_)) { Flush::AtOnce } else { Flush::ByLine });
    system::exit::watch_this_thread();
    system::debugger::hold(settings.debug_rank, rank, size)?;
    let (init, promise) = Init::pending();
    let thread = thread::Builder::new().name("rankwire-control".into()).stack_size(STACK);
    spawn_masked(thread, move || run(&settings, entry, promise))?;
    Ok(init)
}

fn run(settings: &Settings, entry: Entry, mut promise: Promise) {
    let (ticket, hub) = &match entry.admit(settings) {
        Ok(admitted) => admitted,
        Err(error) => return promise.keep(Err(setup_error(error))),
    };
    let (timeout, liveness) = (settings.start_timeout, settings.liveness_timeout);
    let mut member = match Member::enter(ticket, system::hostname(), timeout, liveness) {
        Ok(member) => member,
        Err(error) => return promise.keep(Err(setup_error(error))),
    };
    let node = match join(settings, ticket, &mut member) {
        Ok((node, world)) => {
            promise.keep(Ok(world));
            node
        }
        Err(error) => {
            member.sender.send(&Up::Failed(clip(error.to_string())));
            return promise.keep(Err(setup_error(error)));
        }
    };

    let cause = member.serve(&node);
    drop(member);
    if let Some(hub) = hub {
        // Ending the process is left to the program and its scheduler.
        return node.fail(&hub.hub_lost(&cause));
    }
    let cause = format!("the launcher was lost: {cause}");
    node.fail(&cause);
    // Nobody else is left to end this rank. The message goes from a thread of its own, since the
    // program may hold stderr, or the pipe behind it may be full.
    thread::sleep(GRACE / 2);
    let rank = ticket.rank;
    let _ = thread::Builder::new()
        .spawn(move || writeln!(io::stderr(), "rankwire: rank {rank} ends because {cause}"));
    thread::sleep(GRACE / 20);
    system::process::exit_now(1);
}

fn join(
    settings: &Settings,
    ticket: &Ticket,
    member: &mut Member,
) -> io::Result<(Node, Communicator)> {
    let &Ticket { rank, size, .. } = ticket;
    let one_host = member.one_host;
    let ip = if one_host {
        Ipv4Addr::LOCALHOST.into()
    } else {
        system::network::for_rank(&settings.interface, member.ip)?
    };
    let mut setup = Setup::new(rank, size, ticket.key.clone(), ip);
    setup.ports = settings.ports.clone();
    setup.patience = settings.liveness_timeout;
    let opened = Opened::open(settings, &setup)?;

    if let Some(directory) = &settings.trace {
        member.ask_for_trace(directory)?;
    }
    let own = Endpoint::new(settings, ip, opened.addresses());
    let endpoints = member.allgather(own.encode(), settings.start_timeout)?;
    let endpoints = endpoints.iter().enumerate().map(|(rank, bytes)| Endpoint::decode(rank, bytes));
    let endpoints = endpoints.collect::<io::Result<Vec<_>>>()?;
    endpoint::check_agreement(&endpoints, settings)?;

    let addresses = endpoints.iter().map(|endpoint| &endpoint.addresses);
    let allgather =
        &mut |own| member.allgather(own, settings.start_timeout).map(|all| all.to_vecs());
    let (transports, peers) =
        opened.connect(rank, endpoint::hosts(&endpoints), addresses, allgather)?;
    #[cfg(target_os = "linux")]
    if transports.iter().any(|used| used.profile().name == "shm") {
        system::yama::admit_fellow_ranks();
    }
    let mut planning = plan(settings, &endpoints)?;
    if !one_host && endpoints.iter().all(|it| offers_rdma(&it.addresses)) {
        let uses_sockets = transports.iter().any(|used| used.profile().name == "tcp");
        planning.is_rdma = allgather(vec![uses_sockets.into()])?.iter().all(|it| it == &[0]);
    }
    let mut tuning = settings.tuning(endpoint::may_spin(&endpoints, rank));
    tuning.is_rationed = !tuning.spin && endpoint::is_rationed(&endpoints, rank);
    tuning.timeline =
        settings.trace.as_ref().map(|_| reporter::budget(settings.trace_events, size));
    let sender = member.sender.clone();
    let dying = Arc::new(AtomicBool::new(false));
    let muted = dying.clone();
    let report = move |stage| {
        // A failing rank flushes too, but its peers must hear that it died and not that it left.
        if !muted.load(Ordering::SeqCst) {
            report_setback(&sender);
            sender.send(if stage == Stage::Leaving { &Up::Leaving } else { &Up::Done });
        }
    };
    let (node, world) =
        Node::start(Config { rank, peers, transports, tuning, planning }, Box::new(report))
            .map_err(io::Error::other)?;
    let voter = member.sender.clone();
    node.notify_through(Arc::new(move |notice| voter.send(&Up::from(notice))));
    let trace = |_| Reporter::start(node.clone(), member.sender.clone(), size);
    let reporter = settings.trace.as_ref().map(trace).transpose()?;
    watch_panics(member.sender.clone());
    ExitTask { node: node.clone(), sender: member.sender.clone(), dying, reporter }.register()?;
    Ok((node, world))
}

fn plan(settings: &Settings, endpoints: &[Endpoint]) -> io::Result<Planning> {
    Ok(Planning {
        // All ranks must plan alike, so rank 0's machine stands for all.
        shared_cores: !endpoint::may_spin(endpoints, 0),
        link_speed: endpoint::link_speed(endpoints).unwrap_or(Planning::default().link_speed),
        is_rdma: settings.transport == "verbs",
        forced: settings.forced_algorithms()?,
    })
}
