//! Opening the transport: its ports, its queues, and the link to itself.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use rankwire_runtime::os::{Interest, Poller};
use rankwire_runtime::transport::{Setup, Transport};
use rustix::event::{PollFd, PollFlags, poll};

use super::address::PortInfo;
use super::completions::Completions;
use super::connect::Mail;
use super::device::{self, Device};
use super::event_timer::EventTimer;
use super::pair::AckTimeout;
use super::pins::Pins;
use super::port::{Limits, PortChoice};
use super::sizes::{Crowd, FIRST_RECEIVES, STRIPE_DEPTH, Sizes};
use super::slots::{Batch, SharedQueue, Slots};
use super::state::State;
use super::workers::{Mailbox, Workers};
use super::{EVENTS, Options, SIDE, STRIPES, Verbs, WORK, locked};
use crate::tcp::Tcp;

/// A port that doesn't answer holds a thread for seconds, and must not hold up other links.
const MOST_CONNECTING: usize = 256;

impl Verbs {
    /// Opens the ports that the options allow, with the nearest as its home. It never uses sockets in
    /// their place. A [`Trial`](super::Trial) chooses with the whole job in view.
    pub fn open(setup: &Setup, options: &Options) -> io::Result<Self> {
        locked::raise_limit();
        let choices = device::usable_ports(options, setup.ip)?;
        let home = choices.iter().position(|choice| choice.is_nearest).unwrap_or(0);
        let crowd = Crowd { ranks: setup.size, on_host: 1, on_port: 1 };
        Self::open_ports(setup, options, (&choices, home), crowd, false)
    }

    /// If it may use sockets, it also refuses a job that doesn't fit the home port's device.
    pub(super) fn open_ports(
        setup: &Setup,
        options: &Options,
        (choices, home): (&[PortChoice], usize),
        crowd: Crowd,
        may_use_sockets: bool,
    ) -> io::Result<Self> {
        let device = Device::open(&choices[home])?;
        let plan = |limits: &Limits| match Sizes::plan(limits, crowd, locked::limit()) {
            (sizes, Some(shortage)) if may_use_sockets || sizes.links == 0 => {
                Err(io::Error::other(format!("{}: {shortage}", device.choice.port.name())))
            }
            planned => Ok(planned),
        };
        let limits = device.choice.port.limits;
        let (mut sizes, mut shortage) = plan(&limits)?;
        let shared = sizes.has_shared_queue.then(|| SharedQueue::new(&device, sizes.receives).ok());
        let shared = shared.flatten();
        if shared.is_none() {
            (sizes, shortage) = plan(&Limits { shared_receives: 0, ..limits })?;
        }
        let mut slots = Slots::new(&device)?;
        if let Some(shared) = &shared {
            let first = slots.add(Batch::new(&device, FIRST_RECEIVES)?);
            first.into_iter().try_for_each(|slot| shared.receive_into(slot, &slots))?;
        }

        let mut ports = vec![Completions::new(device, sizes.completions(), setup.rank)?];
        let others = choices.iter().enumerate().filter(|&(index, _)| index != home);
        for (_, choice) in others.filter(|_| sizes.striped_links > 0) {
            let capacity = sizes.striped_links * STRIPE_DEPTH;
            match Device::open(choice).and_then(|it| Completions::new(it, capacity, setup.rank)) {
                Ok(port) => ports.push(port),
                Err(cause) => tracing::warn!(%cause, "leaving out {}", choice.port.name()),
            }
        }
        let others_locked = (ports.len() - 1) * sizes.stripe_queue_bytes();

        let (side, poller, mailbox) = (Tcp::open(setup)?, Poller::new()?, Mailbox::new()?);
        poller.add(&*mailbox, WORK, Interest::READ)?;
        poller.add(side.descriptor().expect("TCP has a descriptor"), SIDE, Interest::READ)?;
        for (index, port) in ports.iter().enumerate() {
            poller.add(&**port, if index == 0 { WORK } else { STRIPES }, Interest::READ)?;
            poller.add(port.device.events(), EVENTS, Interest::READ)?;
            tracing::debug!(choice = ?port.device.choice, ?sizes, "opened an RDMA port");
        }
        let mut endpoints = vec![Box::default(); setup.size];
        endpoints[setup.rank] =
            ports.iter().map(|port| PortInfo::of(&port.device.choice)).collect();
        let (devices, bell) =
            (ports.iter().map(|port| port.device.clone()), Arc::downgrade(&mailbox));
        let notify = move || _ = bell.upgrade().inspect(|mailbox| mailbox.post(Mail::Pinned));
        let this = Self {
            links: (0..setup.size).map(|_| None).collect(),
            pins: Pins::new(devices.collect(), sizes.room.saturating_sub(others_locked), notify),
            ports,
            shared,
            slots,
            sizes,
            left: Sizes { receives: sizes.receives - FIRST_RECEIVES, ..sizes },
            shortage,
            may_use_sockets,
            timeout: AckTimeout::new(options.retry_timeout, setup.patience),
            rank: setup.rank,
            endpoints: endpoints.into(),
            pairs: Default::default(),
            workers: Workers::new(MOST_CONNECTING),
            mailbox,
            side,
            is_side_due: false,
            side_alarm: None,
            side_watchers: 0,
            closing: Default::default(),
            exposures: Default::default(),
            serial: 0,
            unnoted: Vec::new(),
            released: Vec::new(),
            due: Vec::new(),
            starved: Vec::new(),
            await_pins: Vec::new(),
            striped_tasks: 0,
            have_stripes_rung: false,
            completed: Vec::new(),
            read: Vec::new(),
            ended: Vec::new(),
            poller,
            ready: Vec::new(),
            event_timer: EventTimer::new(Instant::now()),
            is_sleeping: false,
        };
        this.link_to_itself()
    }

    /// This comes first, since peers that find no queue pairs left reach our windows through it.
    fn link_to_itself(mut self) -> io::Result<Self> {
        loop {
            match &self.link(self.rank).state {
                State::Open => return Ok(self),
                State::Broken(cause) => return Err(io::Error::other(cause.to_string())),
                _ => _ = poll(&mut [PollFd::new(&*self.mailbox, PollFlags::IN)], None),
            }
            self.read_mail();
        }
    }
}
