//! The contract of the `Transport` trait, checked on every transport. Each joins by one line.

#[cfg(all(target_os = "linux", feature = "verbs"))]
mod rdma;
mod simulated;

use rankwire_test_support::conformance;
use rankwire_test_support::conformance::Subject;
use rankwire_transports as transports;

conformance!(sim, Subject::simulated(|_| transports::sim::Conditions::gigabit(), 1));
conformance!(
    sim_erratic,
    Subject::simulated(transports::sim::Conditions::erratic, 4).with_remote_reads()
);
#[cfg(target_os = "linux")]
conformance!(shm, Subject::new(transports::shm::Shm::open).with_remote_reads());
#[cfg(target_os = "linux")]
conformance!(udp, Subject::new(transports::udp::Udp::open).without_death_detection());
#[cfg(target_os = "linux")]
conformance!(udp_plain, Subject::new(transports::udp::Udp::open_plain).without_death_detection());
#[cfg(target_os = "linux")]
conformance!(quic, Subject::new(transports::quic::Quic::open).without_death_detection());
conformance!(tcp, Subject::new(transports::tcp::Tcp::open));
#[cfg(target_os = "linux")]
conformance!(tcp_striped, Subject::new(tcp_on_three_networks));
#[cfg(all(target_os = "linux", feature = "verbs"))]
conformance!(verbs, rdma::subject(), ignore = "needs RDMA; .ci/soft-roce-tests runs it");

/// Subnets of loopback stand for the networks.
#[cfg(target_os = "linux")]
fn tcp_on_three_networks(
    setup: &rankwire_runtime::transport::Setup,
) -> std::io::Result<transports::tcp::Tcp> {
    use transports::tcp::{Interface, Tcp};
    let [first, others @ ..] = [1, 2, 3].map(|subnet| {
        let ip = [127, 0, subnet, 1 + setup.rank as u8].into();
        Interface { prefix: 24, megabits: 1000, ..Interface::at(ip) }
    });
    Tcp::open_on(setup, &first, &others)
}
