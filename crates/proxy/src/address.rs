//! Tells public IP addresses from those that lead to this machine or to a private network.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::sync::LazyLock;

use ipnet::IpNet;

const NOT_PUBLIC: [&str; 14] = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    // Azure's virtual machines reach their host's agent here.
    "168.63.129.16/32",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    // Multicast, reserved and broadcast addresses.
    "224.0.0.0/3",
    // Teredo and 6to4, which carry an IPv4 address.
    "2001::/32",
    "2002::/16",
    // Benchmarking.
    "2001:2::/48",
];

pub fn is_public(address: IpAddr) -> bool {
    static RANGES: LazyLock<[IpNet; 14]> =
        LazyLock::new(|| NOT_PUBLIC.map(|range| range.parse().expect("the range is valid")));
    if let IpAddr::V6(address) = address {
        // On a network with only IPv6, every IPv4 host has such an address.
        if let Some(translated) = nat64_target(address) {
            return is_public(translated.into());
        }
        let is_global_unicast = address.segments()[0] & 0xe000 == 0x2000;
        if !is_global_unicast {
            return false;
        }
    }
    !RANGES.iter().any(|range| range.contains(&address))
}

/// Returns true if one of this machine's interfaces has the address. No packet is sent.
pub fn is_own(address: IpAddr) -> bool {
    let any: IpAddr = match address {
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let source = UdpSocket::bind((any, 0)).and_then(|socket| {
        socket.connect((address, 1))?;
        socket.local_addr()
    });
    source.is_ok_and(|source| source.ip() == address)
}

fn nat64_target(address: Ipv6Addr) -> Option<Ipv4Addr> {
    let [.., a, b, c, d] = address.octets();
    (address.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0]).then(|| Ipv4Addr::new(a, b, c, d))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_form_of_a_private_address_is_public() {
        let private = "0.0.0.0 127.0.0.1 127.9.9.9 10.1.2.3 172.16.0.1 172.31.255.255 192.168.1.1
            169.254.169.254 100.64.0.1 100.100.100.200 168.63.129.16 192.0.0.192 224.0.0.1
            255.255.255.255 :: ::1 fe80::1 fd00:ec2::254 fec0::1 ff02::1 ::ffff:127.0.0.1
            ::ffff:8.8.8.8 ::10.0.0.1 64:ff9b::169.254.169.254 64:ff9b:1::1 2002:7f00:1:: 2001:0:1::1";
        for address in private.split_whitespace() {
            assert!(!is_public(address.parse().unwrap()), "{address}");
        }
        let public = "1.1.1.1 172.15.0.1 172.32.0.1 100.63.0.1 100.128.0.1 2606:4700::1
            64:ff9b::1.1.1.1";
        for address in public.split_whitespace() {
            assert!(is_public(address.parse().unwrap()), "{address}");
        }
    }

    #[test]
    fn an_address_of_this_machine_is_its_own() {
        assert!(is_own(Ipv4Addr::LOCALHOST.into()));
    }
}
