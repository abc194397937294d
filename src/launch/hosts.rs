//! Which ranks go to which host, which of the hosts is this one, and where the others find it.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};

use crate::system::{self, network};
use crate::{Rank, Settings};

#[derive(Clone, Debug)]
pub(super) enum Hosts {
    /// Each name has an even share of the ranks, and a host's ranks are consecutive.
    Even(Vec<String>),
    ByRank(Vec<String>),
}

/// The ranks of one host.
#[derive(Debug, PartialEq)]
pub(super) struct Block {
    /// `None` for this host.
    pub host: Option<String>,
    /// Rising, and never empty.
    pub ranks: Vec<Rank>,
}

/// Opens the hub's socket, and gives the addresses at which other hosts should look for it.
pub(super) fn listen(
    blocks: &[Block],
    settings: &Settings,
) -> io::Result<(TcpListener, Vec<SocketAddr>)> {
    let others: Vec<_> = blocks.iter().filter_map(|block| block.host.as_deref()).collect();
    if others.is_empty() {
        return Ok((network::listen(Ipv4Addr::LOCALHOST.into(), &settings.ports)?, Vec::new()));
    }
    let typed: Vec<_> =
        others.iter().filter_map(|host| host.rsplit('@').next()?.parse().ok()).collect();
    let offered = network::offered(&settings.interface, &typed)?;
    let listener = network::listen(network::wildcard(&offered), &settings.ports)?;
    let port = listener.local_addr()?.port();
    Ok((listener, offered.into_iter().map(|ip| SocketAddr::new(ip, port)).collect()))
}

pub(super) fn place(size: usize, hosts: &Hosts) -> io::Result<Vec<Block>> {
    if matches!(hosts, Hosts::Even(names) if names.is_empty()) {
        return Ok(vec![Block { host: None, ranks: (0..size).collect() }]);
    }
    let (hostname, addresses) = (system::hostname(), network::own()?);
    spread(size, hosts, |host| match host.parse::<IpAddr>() {
        Ok(ip) => ip.is_loopback() || addresses.contains(&ip),
        Err(_) => ["localhost", &hostname].iter().any(|own| own.eq_ignore_ascii_case(host)),
    })
}

fn spread(size: usize, hosts: &Hosts, is_here: impl Fn(&str) -> bool) -> io::Result<Vec<Block>> {
    let (Hosts::Even(names) | Hosts::ByRank(names)) = hosts;
    if matches!(hosts, Hosts::ByRank(_)) && names.len() != size {
        return Err(io::Error::other(format!("{} hosts are given for {size} ranks", names.len())));
    }
    let (mut blocks, mut index_of, mut next) = (Vec::new(), HashMap::new(), 0);
    for (index, host) in names.iter().enumerate() {
        // The remote shell would take a leading dash for an option.
        if host.is_empty() || host.starts_with('-') || host.contains(char::is_whitespace) {
            return Err(io::Error::other(format!("{host:?} is not a host's name or address")));
        }
        let share = size / names.len() + usize::from(index < size % names.len());
        let host = (!is_here(host)).then_some(host);
        let block = *index_of.entry(host).or_insert_with(|| {
            blocks.push(Block { host: host.cloned(), ranks: Vec::new() });
            blocks.len() - 1
        });
        blocks[block].ranks.extend(next..next + share);
        next += share;
    }
    blocks.retain(|block| !block.ranks.is_empty());
    if matches!(hosts, Hosts::Even(_)) {
        let ranks = blocks.iter_mut().flat_map(|block| &mut block.ranks);
        ranks.enumerate().for_each(|(number, rank)| *rank = number);
    }
    Ok(blocks)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blocks(size: usize, kind: fn(Vec<String>) -> Hosts, names: &str) -> io::Result<String> {
        let hosts = kind(names.split(',').map(str::to_owned).collect());
        let show = |Block { host, ranks }| format!("{}{ranks:?}", host.unwrap_or_default());
        Ok(spread(size, &hosts, |host| host.starts_with("here"))?.into_iter().map(show).collect())
    }

    #[test]
    fn ranks_go_to_hosts_in_even_blocks() {
        assert_eq!(blocks(5, Hosts::Even, "a,b").unwrap(), "a[0, 1, 2]b[3, 4]");
        assert_eq!(blocks(1, Hosts::Even, "a,b").unwrap(), "a[0]");
    }

    #[test]
    fn a_host_named_twice_gets_two_shares_and_one_block() {
        assert_eq!(blocks(6, Hosts::Even, "a,b,a").unwrap(), "a[0, 1, 2, 3]b[4, 5]");
        assert_eq!(blocks(3, Hosts::Even, "here,b,here-too").unwrap(), "[0, 1]b[2]");
    }

    #[test]
    fn a_host_for_each_rank_keeps_its_order() {
        assert_eq!(blocks(4, Hosts::ByRank, "a,here,a,here-too").unwrap(), "a[0, 2][1, 3]");
        assert!(blocks(3, Hosts::ByRank, "a,b").unwrap_err().to_string().contains("for 3 ranks"));
    }

    #[test]
    fn what_cannot_be_a_host_is_refused() {
        for hosts in ["a,,b", "-v", "a b"] {
            assert!(blocks(2, Hosts::Even, hosts).unwrap_err().to_string().contains("not a host"));
        }
    }
}
