//! Classifies IP addresses. The proxy checks them because whoever owns an allowed name chooses what
//! it resolves to.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    Public,
    /// This machine or its own networks.
    Private,
    /// Link-local, cloud metadata, multicast and reserved addresses. Only a rule that names the
    /// address allows one.
    Special,
}

pub(super) fn scope(address: IpAddr) -> Scope {
    match address {
        IpAddr::V4(address) => scope_v4(address),
        IpAddr::V6(address) => scope_v6(address),
    }
}

fn scope_v4(address: Ipv4Addr) -> Scope {
    match address.octets() {
        // Alibaba's and Azure's metadata services lie outside the link-local range.
        [100, 100, 100, 200] | [168, 63, 129, 16] => Scope::Special,
        [0 | 224.., ..] | [169, 254, ..] | [192, 0, 0 | 2, _] => Scope::Special,
        [198, 51, 100, _] | [203, 0, 113, _] => Scope::Special,
        [10 | 127, ..] | [172, 16..=31, ..] | [192, 168, ..] => Scope::Private,
        [100, 64..=127, ..] | [198, 18 | 19, ..] => Scope::Private,
        _ => Scope::Public,
    }
}

fn scope_v6(address: Ipv6Addr) -> Scope {
    let embedded = |high: u16, low: u16| scope_v4((u32::from(high) << 16 | u32::from(low)).into());
    match address.segments() {
        [0, 0, 0, 0, 0, 0, 0, 1] => Scope::Private,
        // IPv4-mapped, NAT64 and 6to4 addresses reach the IPv4 address inside them.
        [0, 0, 0, 0, 0, 0xffff, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => embedded(high, low),
        // AWS's metadata service, Teredo, and documentation.
        [0xfd00, 0xec2, ..] | [0x2001, 0 | 0xdb8, ..] => Scope::Special,
        [0xfc00..=0xfdff, ..] => Scope::Private,
        [0x2000..=0x3fff, ..] => Scope::Public,
        _ => Scope::Special,
    }
}
