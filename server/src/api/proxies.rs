//! Finds the client's address behind proxies.

use std::net::{IpAddr, SocketAddr};

use axum::http::HeaderMap;
use ipnet::IpNet;

/// The proxies whose `X-Forwarded-For` is believed.
#[derive(Default)]
pub struct Proxies {
    /// Whether whatever connects to the listener is a proxy.
    pub trusts_nearest: bool,
    pub trusted: Vec<IpNet>,
}

impl Proxies {
    /// Each proxy adds the address that it was called from. The list is therefore read from its end,
    /// up to the first address that is no trusted proxy. The client may have forged the rest.
    pub fn client_address(&self, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
        let lines = headers.get_all("x-forwarded-for").iter().rev();
        let entries = lines.flat_map(|line| line.to_str().unwrap_or_default().rsplit(','));
        let mut address = peer.to_canonical();
        for (index, forwarded) in entries.map_while(parse).enumerate() {
            let is_proxy = index == 0 && self.trusts_nearest
                || self.trusted.iter().any(|net| net.contains(&address));
            if !is_proxy {
                break;
            }
            address = forwarded.to_canonical();
        }
        address
    }
}

/// Some load balancers add the port.
fn parse(entry: &str) -> Option<IpAddr> {
    let entry = entry.trim();
    entry
        .parse()
        .or_else(|_| entry.parse().map(|with_port: SocketAddr| with_port.ip()))
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(trusts_nearest: bool, peer: &str, forwarded: &str) -> String {
        let proxies = Proxies {
            trusts_nearest,
            trusted: vec!["10.0.0.0/8".parse().unwrap()],
        };
        let mut headers = HeaderMap::new();
        headers.insert("x-forwarded-for", forwarded.parse().unwrap());
        proxies
            .client_address(peer.parse().unwrap(), &headers)
            .to_string()
    }

    #[test]
    fn only_what_a_trusted_proxy_has_added_is_believed() {
        let chain = "10.9.9.9, 192.0.2.1:4711, 10.0.0.2";
        assert_eq!(client(false, "10.0.0.1", chain), "192.0.2.1");
        assert_eq!(client(true, "172.16.0.1", chain), "192.0.2.1");
        assert_eq!(client(false, "172.16.0.1", chain), "172.16.0.1");
        assert_eq!(
            client(true, "172.16.0.1", "192.0.2.1, unknown"),
            "172.16.0.1"
        );
    }
}
