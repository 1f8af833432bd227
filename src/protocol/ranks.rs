//! The addresses of a group's ranks.

use std::sync::Arc;

use super::Address;

/// Evenly spaced groups, which are most, take no memory; windows of one communicator share a list.
#[derive(Clone, Debug)]
pub enum Ranks {
    Spaced { first: Address, step: i32, len: u32 },
    Listed(Arc<[Address]>),
}

impl Ranks {
    /// `addresses` is not empty.
    pub fn new(addresses: &[Address]) -> Self {
        let first = addresses[0];
        let step = addresses.get(1).map_or(0, |second| second.wrapping_sub(first) as i32);
        let spaced = Self::Spaced { first, step, len: addresses.len() as u32 };
        if (0..).zip(addresses).all(|(rank, &address)| spaced.address(rank) == address) {
            spaced
        } else {
            Self::Listed(addresses.into())
        }
    }

    pub fn len(&self) -> u32 {
        match self {
            Self::Spaced { len, .. } => *len,
            Self::Listed(addresses) => addresses.len() as u32,
        }
    }

    pub fn address(&self, rank: u32) -> Address {
        match self {
            Self::Spaced { first, step, .. } => first.wrapping_add(rank.wrapping_mul(*step as u32)),
            Self::Listed(addresses) => addresses[rank as usize],
        }
    }

    /// For reports.
    pub fn rank_of(&self, address: Address) -> Option<u32> {
        match self {
            Self::Spaced { first, step, len } => {
                let rank =
                    (address.wrapping_sub(*first) as i32).checked_div(*step).unwrap_or(0) as u32;
                (rank < *len && self.address(rank) == address).then_some(rank)
            }
            Self::Listed(addresses) => {
                (0..).zip(&**addresses).find(|x| *x.1 == address).map(|x| x.0)
            }
        }
    }
}
