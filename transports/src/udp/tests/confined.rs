//! Threads that confine themselves: to a slow link of their own, or to a world without io_uring.
#![allow(unsafe_code)]

use std::os::fd::AsFd;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter, sock_fprog};
use rankwire_runtime::transport::Transport;
use rankwire_test_support::requires;
use rustix::event::{PollFd, PollFlags, poll};
use socket2::SockRef;

use super::{LOOPBACK, Lane, Pair, Udp, noise};

fn on_its_own_thread(body: impl FnOnce() + Send) {
    thread::scope(|scope| scope.spawn(body).join().unwrap());
}

/// Has one system call fail on this thread, as Docker's default profile does to io_uring's.
fn forbid(call: libc::c_long) {
    let step = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, 1, call as u32),
        step(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: the program outlives the call, in which the kernel copies it.
    let result = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) };
    assert_eq!(result, 0);
}

#[test]
fn where_io_uring_is_forbidden_plain_sockets_serve_and_the_name_says_so() {
    for call in [libc::SYS_io_uring_setup, libc::SYS_io_uring_register, libc::SYS_io_uring_enter] {
        on_its_own_thread(|| {
            forbid(call);
            let mut pair = Pair::new(LOOPBACK, [Udp::open; 2]).unwrap();
            assert_eq!(pair.ends[0].profile().name, "udp-plain");
            pair.exchange(3 << 20);
        });
    }
}

#[test]
fn io_uring_forbidden_in_the_middle_of_a_job_loses_nothing() {
    on_its_own_thread(|| {
        let mut pair = Pair::new(LOOPBACK, [Udp::open; 2]).unwrap();
        pair.exchange(1 << 20);
        forbid(libc::SYS_io_uring_enter);
        pair.exchange(3 << 20);
        assert!(pair.ends.iter().all(|end| !end.driver.rings.in_use()));
    });
}

#[test]
fn a_sender_whose_socket_is_full_sleeps_until_there_is_room() {
    on_its_own_thread(|| {
        // SAFETY: a new network namespace leaves the descriptor table as it is.
        if !requires("root", unsafe { libc::unshare(libc::CLONE_NEWNET) } == 0) {
            return;
        }
        let slow =
            "ip link set lo up && tc qdisc add dev lo root tbf rate 200mbit burst 72kb limit 9mb";
        assert!(Command::new("sh").args(["-c", slow]).status().unwrap().success());

        for open in [Udp::open, Udp::open_plain] {
            let Pair { ends: [mut sender, mut receiver], events: [mut sent, mut got] } =
                Pair::new(LOOPBACK, [open; 2]).unwrap();
            let socket = sender.driver.sockets[Lane::Bulk as usize].as_fd();
            SockRef::from(&socket).set_send_buffer_size(10_000).unwrap();
            let (bytes, start) = (noise(3, 2 << 20), Instant::now());
            receiver.recv_bulk(0, vec![0; bytes.len()].into());
            sender.send_bulk(1, bytes.clone().into());

            let mut blocked = 0;
            while sent.sources_back == 0 {
                assert!(start.elapsed() < Duration::from_secs(60), "timed out");
                sender.poll(Instant::now(), &mut sent);
                // Its timers are ignored, and the receiver is silent: only room can wake it.
                while sender.driver.is_blocked(Lane::Bulk) {
                    blocked += 1;
                    sender.prepare_sleep(Instant::now());
                    let descriptor = sender.descriptor().unwrap();
                    let mut watched = [PollFd::new(&descriptor, PollFlags::IN)];
                    let limit = Duration::from_secs(30).try_into().unwrap();
                    let woken = rustix::io::retry_on_intr(|| poll(&mut watched, Some(&limit)));
                    assert_eq!(woken, Ok(1));
                    sender.poll(Instant::now(), &mut sent);
                }
                receiver.poll(Instant::now(), &mut got);
            }
            assert!(got.bulk == bytes);
            assert!((1..1000).contains(&blocked), "woken {blocked} times");
        }
    });
}
