//! Round trips beside a stream, on one thread that tests its requests in turn.
//!
//! Each ping leaves when it is due, whether or not earlier ones were answered, and is timed from when it was due. So a
//! stall counts against every ping that it delays.

use std::collections::VecDeque;
use std::mem::{replace, take};
use std::time::Instant;

use rankwire::{Message, Rank, Request};

use super::Result;
use super::comm::{Comm, DATA, PING, finish};
use super::measure::{Plan, Samples};
use super::payload::Payload;
use super::report::Record;

const LAST_PING: u64 = u64::MAX;

enum Transfer {
    None,
    Sending(Request<Vec<u64>>),
    Receiving(Request<Message<Vec<u64>>>),
}

/// Messages to or from a partner in the other half of the ranks, one after another.
struct Stream<'a> {
    comm: &'a Comm,
    partner: Rank,
    data: Vec<u64>,
    transfer: Transfer,
    count: usize,
    finished: usize,
    ended: Instant,
}

impl Stream<'_> {
    /// Tests its requests once, and tells whether the whole stream has passed.
    fn advance(&mut self) -> Result<bool> {
        self.start_next();
        let returned = match &mut self.transfer {
            Transfer::None => None,
            Transfer::Sending(request) => request.test().transpose()?,
            Transfer::Receiving(request) => request.test().transpose()?.map(|message| message.data),
        };
        returned.map(|data| self.take_back(data)).transpose()?;
        Ok(self.finished == self.count)
    }

    /// For the ranks that have no pings to attend to.
    async fn wait_for_all(&mut self) -> Result<()> {
        loop {
            self.start_next();
            let data = match replace(&mut self.transfer, Transfer::None) {
                Transfer::None => return Ok(()),
                Transfer::Sending(request) => finish!(self.comm, request)?,
                Transfer::Receiving(request) => finish!(self.comm, request)?.data,
            };
            self.take_back(data)?;
        }
    }

    fn start_next(&mut self) {
        let (world, payload) = (&self.comm.world, Payload::new(0, 0));
        if matches!(self.transfer, Transfer::None) && self.finished < self.count {
            self.transfer = if self.comm.rank < self.partner {
                payload.stamp(self.finished, &mut self.data);
                Transfer::Sending(world.send(self.partner, DATA, take(&mut self.data)))
            } else {
                Transfer::Receiving(world.recv_into(self.partner, DATA, take(&mut self.data)))
            };
        }
    }

    fn take_back(&mut self, data: Vec<u64>) -> Result<()> {
        Payload::new(0, 0).check_stamp(self.finished, &data)?;
        (self.data, self.transfer, self.ended) = (data, Transfer::None, Instant::now());
        self.finished += 1;
        Ok(())
    }

    /// Streams `count` messages, with pings if given their plan. Gives messages a second, and the round trips.
    async fn run(&mut self, count: usize, pings: Option<&Plan>) -> Result<(f64, Vec<f64>)> {
        (self.count, self.finished) = (count, 0);
        self.comm.barrier().await?;
        let start = Instant::now();
        let mut round_trips = Vec::new();
        match pings {
            Some(plan) if self.comm.rank == 0 => round_trips = self.send_pings(plan).await?,
            Some(_) if self.partner == 0 => self.answer_pings().await?,
            _ if self.comm.rank != 0 && self.partner != 0 => self.wait_for_all().await?,
            _ => {}
        }
        while !self.advance()? {}
        let spent = self.comm.largest(vec![(self.ended - start).as_secs_f64()]).await?[0];
        Ok((count as f64 / spent, round_trips))
    }

    async fn send_pings(&mut self, plan: &Plan) -> Result<Vec<f64>> {
        let comm = self.comm;
        let most = (2.0 * plan.seconds / plan.period.as_secs_f64()) as usize + 1;
        let (mut round_trips, mut sends, mut spare) = (Vec::new(), VecDeque::new(), Vec::new());
        let (mut sent, mut streamed, mut answer) = (0, false, None);
        let start = Instant::now();
        let due = |ping| start + plan.period * ping as u32;
        while !streamed || round_trips.len() < sent {
            let streaming = !streamed;
            streamed = self.advance()?;
            while streaming && sent < most && Instant::now() >= due(sent) {
                let mut buffer = || spare.pop().unwrap_or_else(|| vec![0_u64]);
                answer.get_or_insert_with(|| comm.world.recv_into(self.partner, PING, buffer()));
                let mut ping = buffer();
                ping[0] = sent as u64;
                sends.push_back(comm.world.send(self.partner, PING, ping));
                sent += 1;
            }
            while let Some(message) = answer.as_mut().and_then(Request::test).transpose()? {
                let ping = round_trips.len();
                round_trips.push(due(ping).elapsed().as_secs_f64());
                if message.data[0] != ping as u64 {
                    return Err(format!("ping {ping} got the wrong answer").into());
                }
                if let Some(send) = sends.pop_front() {
                    spare.push(finish!(comm, send)?);
                }
                if round_trips.len() < sent {
                    answer = Some(comm.world.recv_into(self.partner, PING, message.data));
                } else {
                    answer = None;
                    spare.push(message.data);
                }
            }
        }
        comm.send(self.partner, PING, &mut vec![LAST_PING]).await?;
        Ok(round_trips)
    }

    async fn answer_pings(&mut self) -> Result<()> {
        let comm = self.comm;
        let mut ping = comm.world.recv_into(self.partner, PING, vec![0_u64]);
        loop {
            self.advance()?;
            while let Some(mut message) = ping.test().transpose()? {
                if message.data[0] == LAST_PING {
                    return Ok(());
                }
                comm.send(self.partner, PING, &mut message.data).await?;
                ping = comm.world.recv_into(self.partner, PING, message.data);
            }
        }
    }
}

pub async fn loaded(comm: &Comm, plan: &Plan) -> Result<Record> {
    let payload = Payload::new(0, 0);
    let partner = (comm.rank + comm.ranks / 2) % comm.ranks;
    let data =
        if comm.rank < partner { payload.words(plan.words()) } else { vec![0; plan.words()] };
    let mut stream = Stream {
        comm,
        partner,
        data,
        transfer: Transfer::None,
        count: 0,
        finished: 0,
        ended: Instant::now(),
    };
    let (cold, _) = stream.run(1, None).await?;
    let (alone, _) = stream.run((plan.seconds / 10.0 * cold) as usize + 1, None).await?;
    plan.show_progress(0.1);
    let (beside, round_trips) = stream.run((plan.seconds * alone) as usize + 1, Some(plan)).await?;
    payload.check_body(&stream.data)?;
    let megabytes = plan.size as f64 / 1e6;
    Ok(Record::of(&Samples::new(round_trips))
        .with("mb_per_s", beside * megabytes)
        .with("alone_mb_per_s", alone * megabytes))
}
