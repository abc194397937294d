//! The hand-over under loom, against a model of the kernel and of the most delicate transport: one
//! whose descriptor reports a packet only if it was told that polling had stopped. A lost wake-up
//! shows as a deadlock.

use loom::sync::{Arc, Condvar, Mutex};
use loom::thread;

use super::*;

struct Machine {
    now: Instant,
    watched: bool,
    alarm: Option<Instant>,
    asleep: bool,
    doorbell: bool,
    packets: usize,
    /// Packets taken in, and deferred sends that have left.
    served: usize,
    wakes_by_packet: usize,
}

struct Kernel {
    machine: Mutex<Machine>,
    changed: Condvar,
}

impl Kernel {
    fn with<R>(&self, change: impl FnOnce(&mut Machine) -> R) -> R {
        let result = change(&mut self.machine.lock().unwrap());
        self.changed.notify_all();
        result
    }

    fn now(&self) -> Instant {
        self.machine.lock().unwrap().now
    }

    fn deliver_packet(&self) {
        self.with(|machine| {
            machine.packets += 1;
            machine.doorbell |= machine.asleep;
        });
    }

    /// Sleeps as the progress thread does. Returns false once `goal` things have been served.
    fn sleep(&self, goal: usize) -> bool {
        let mut machine = self.machine.lock().unwrap();
        while machine.served < goal {
            if machine.watched && machine.doorbell {
                machine.wakes_by_packet += 1;
                return true;
            }
            if let Some(alarm) = machine.alarm {
                machine.now = machine.now.max(alarm);
                return true;
            }
            machine = self.changed.wait(machine).unwrap();
        }
        false
    }
}

impl Bell for Arc<Kernel> {
    fn watch(&self, descriptors: bool) {
        self.with(|machine| machine.watched = descriptors);
    }

    fn set_alarm(&self, delay: Option<Duration>) {
        self.with(|machine| machine.alarm = delay.map(|delay| machine.now + delay));
    }
}

struct Engine {
    kernel: Arc<Kernel>,
    deferred: usize,
}

impl Driven for Engine {
    fn progress(&mut self, _: Instant) -> bool {
        self.flush();
        self.kernel.with(|machine| {
            (machine.asleep, machine.doorbell) = (false, false);
            // One packet a turn, as a bounded poll may leave some.
            let taken = machine.packets.min(1);
            machine.packets -= taken;
            machine.served += taken;
            taken > 0
        })
    }

    fn flush(&mut self) {
        if self.deferred > 0 {
            self.kernel.with(|machine| machine.served += std::mem::take(&mut self.deferred));
        }
    }

    fn prepare_sleep(&mut self, now: Instant) -> Option<Instant> {
        let waiting = self.kernel.with(|machine| {
            machine.asleep = true;
            machine.packets > 0
        });
        waiting.then_some(now).or((self.deferred > 0).then(|| now + LEASE))
    }
}

#[derive(Clone, Copy)]
enum Call {
    /// Polls with the lease, and may never come back.
    Poll,
    PollThenSleep,
    /// Polls without the lease, as a rare `test` does.
    Test,
    DeferSend,
}

fn start() -> (Arc<Kernel>, Arc<Mutex<(Handover, Engine)>>) {
    let machine = Mutex::new(Machine {
        now: Instant::now(),
        watched: true,
        alarm: None,
        asleep: true,
        doorbell: false,
        packets: 0,
        served: 0,
        wakes_by_packet: 0,
    });
    let kernel = Arc::new(Kernel { machine, changed: Condvar::new() });
    let engine = Engine { kernel: kernel.clone(), deferred: 0 };
    (kernel, Arc::new(Mutex::new((Handover::new(), engine))))
}

fn call(kernel: &Arc<Kernel>, locked: &Mutex<(Handover, Engine)>, call: Call) {
    let (handover, engine) = &mut *locked.lock().unwrap();
    let now = kernel.now();
    if matches!(call, Call::Poll | Call::PollThenSleep) {
        handover.lease(now, LEASE / 2, LEASE, kernel);
    }
    match call {
        Call::DeferSend => engine.deferred += 1,
        _ => _ = engine.progress(now),
    }
    match call {
        Call::Poll => {}
        Call::PollThenSleep => handover.release(now, engine, kernel),
        Call::Test | Call::DeferSend => handover.after_call(now, engine, kernel),
    }
}

/// Checks that two packets and every deferred send are served, however the threads interleave.
fn check(calls: [Call; 2]) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    model.check(move || {
        let (kernel, locked) = start();
        let goal = 2 + calls.iter().filter(|call| matches!(call, Call::DeferSend)).count();
        let network = kernel.clone();
        let network = thread::spawn(move || (0..2).for_each(|_| network.deliver_packet()));
        let caller = (kernel.clone(), locked.clone());
        let caller = thread::spawn(move || calls.map(|each| call(&caller.0, &caller.1, each)));

        while kernel.sleep(goal) {
            while {
                let (handover, engine) = &mut *locked.lock().unwrap();
                !handover.on_wake(kernel.now(), engine, &kernel)
            } {}
        }
        network.join().unwrap();
        caller.join().unwrap();
        assert_eq!(kernel.with(|machine| (machine.served, machine.packets)), (goal, 0));
    });
}

#[test]
fn no_wake_up_is_lost_whatever_a_caller_does_and_whenever_it_leaves() {
    let calls = [Call::Poll, Call::PollThenSleep, Call::Test, Call::DeferSend];
    for first in calls {
        for second in calls {
            check([first, second]);
        }
    }
}

#[test]
fn a_long_burst_of_calls_keeps_the_lease_and_still_serves_packets() {
    loom::model(|| {
        let (kernel, locked) = start();
        let (handover, engine) = &mut *locked.lock().unwrap();
        handover.lease(kernel.now(), LEASE / 2, LEASE, &kernel);
        kernel.deliver_packet();
        for _ in 0..20 {
            kernel.with(|machine| machine.now += LEASE / 10);
            handover.extend(kernel.now(), (LEASE / 2, LEASE), LEASE, engine, &kernel);
            assert!(kernel.with(|machine| machine.alarm > Some(machine.now)));
        }
        assert_eq!(kernel.with(|machine| (machine.served, machine.watched)), (1, false));
    });
}

#[test]
fn packets_wake_nobody_while_a_caller_holds_the_lease() {
    loom::model(|| {
        let (kernel, locked) = start();
        let began = kernel.now();
        locked.lock().unwrap().0.lease(began, LEASE / 2, LEASE, &kernel);
        kernel.deliver_packet();
        assert!(kernel.sleep(1));
        assert_eq!(
            kernel.with(|machine| (machine.wakes_by_packet, machine.now)),
            (0, began + LEASE)
        );
    });
}
