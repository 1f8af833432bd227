//! Sorts a list of indices by owner.

use mpi::Rank;

use super::placement::Placement;

/// Offsets have this many bits, so a rank with more elements than that gets several buckets.
const OFFSET_BITS: u32 = if cfg!(test) { 6 } else { u32::BITS };
/// The indices that all buckets hold together, and the bounds for each. The offsets of the longest
/// fill a frame of the default size.
const CAPACITY: usize = 1 << 21;
const BUCKET_LENS: (usize, usize) = if cfg!(test) { (1, 70) } else { (256, 16_000) };

/// Some indices that fall to one rank, in the order of their list.
pub(super) struct Bucket<'a> {
    pub rank: Rank,
    /// The rank's element from which the offsets count.
    pub first: usize,
    pub offsets: &'a [u32],
    /// Where in the list each index stands, if that was asked for.
    pub positions: &'a [u32],
}

pub(super) struct Buckets {
    placement: Placement,
    /// The buckets lie in these, `len` places apart.
    offsets: Box<[u32]>,
    positions: Box<[u32]>,
    len: usize,
    /// How many places each bucket has left.
    rooms: Box<[usize]>,
}

impl Buckets {
    pub fn new(placement: Placement) -> Self {
        let count =
            placement.indices_of(0).len().div_ceil(1 << OFFSET_BITS).max(1) * placement.ranks;
        let len = (CAPACITY / count).clamp(BUCKET_LENS.0, BUCKET_LENS.1);
        let places = || vec![0; count * len].into();
        Self {
            placement,
            offsets: places(),
            positions: places(),
            len,
            rooms: vec![len; count].into(),
        }
    }

    /// Sorts `indices` from position `start` on. They lie within the array, and are fewer than 2^32.
    /// If that fills a bucket, stops and returns its number and the position to go on from.
    pub fn fill<const WITH_POSITIONS: bool>(
        &mut self,
        indices: &[usize],
        start: usize,
    ) -> Option<(usize, usize)> {
        let Self { placement, len, .. } = *self;
        let (offsets, rooms) = (&mut self.offsets[..], &mut self.rooms[..]);
        let positions = &mut self.positions[..offsets.len()];
        for (position, &index) in (start..).zip(&indices[start..]) {
            let (rank, offset) = placement.locate(index);
            let number = (offset >> OFFSET_BITS) * placement.ranks + rank;
            let room = rooms[number];
            let place = (number + 1) * len - room;
            rooms[number] = room - 1;
            offsets[place] = (offset & ((1 << OFFSET_BITS) - 1)) as u32;
            if WITH_POSITIONS {
                positions[place] = position as u32;
            }
            if room == 1 {
                return Some((number, position + 1));
            }
        }
        None
    }

    /// The numbers of all buckets. Each rank starts with another owner, and comes to itself last.
    pub fn numbers(&self, rank: Rank) -> impl Iterator<Item = usize> + use<> {
        (rank as usize + 1..self.rooms.len()).chain(0..=rank as usize)
    }

    /// Empties a bucket, and returns what it held if that is anything.
    pub fn take(&mut self, number: usize) -> Option<Bucket<'_>> {
        let room = std::mem::replace(&mut self.rooms[number], self.len);
        let (places, ranks) =
            (number * self.len..(number + 1) * self.len - room, self.placement.ranks);
        (!places.is_empty()).then(|| Bucket {
            rank: (number % ranks) as Rank,
            first: (number / ranks) << OFFSET_BITS,
            offsets: &self.offsets[places.clone()],
            positions: &self.positions[places],
        })
    }
}
