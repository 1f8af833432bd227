//! Sorts a list of indices by owner.

use mpi::Rank;

use super::placement::Placement;

/// Offsets have this many bits, so a rank with more elements than that gets several buckets.
const OFFSET_BITS: u32 = if cfg!(test) { 7 } else { u32::BITS };
/// The indices that all buckets hold together, as far as the next two allow.
const CAPACITY: usize = 1 << 21;
const SHORTEST_BUCKET: usize = if cfg!(test) { 33 } else { 512 };
/// So many offsets fill a frame of the default size.
const LONGEST_BUCKET: usize = if cfg!(test) { 100 } else { 16_000 };
/// The indices that are located together, and then sorted.
pub(super) const STEP: usize = if cfg!(test) { 32 } else { 256 };
/// Up to so many buckets are filled faster by `add_by_vectors`.
#[cfg(target_arch = "x86_64")]
const FEW_BUCKETS: usize = 4;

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
    /// The buckets lie in these, `stride` places apart.
    offsets: Box<[u32]>,
    positions: Box<[u32]>,
    stride: usize,
    /// How many indices each holds.
    lens: Box<[usize]>,
    /// The numbers of those that might not hold another step.
    pub full: Vec<usize>,
}

impl Buckets {
    pub fn new(placement: Placement) -> Self {
        let longest = placement.indices_of(0).len();
        let count = longest.div_ceil(1 << OFFSET_BITS).max(1) * placement.ranks;
        let stride = (CAPACITY / count).clamp(SHORTEST_BUCKET, LONGEST_BUCKET);
        let (places, lens) = (|| vec![0; count * stride].into(), vec![0; count].into());
        Self { placement, offsets: places(), positions: places(), stride, lens, full: Vec::new() }
    }

    /// Sorts up to [`STEP`] `indices`, which lie within the array. No bucket may be full. With
    /// `first`, the position of the first of them in their list, it records their positions too.
    pub fn add(&mut self, indices: &[usize], first: Option<u32>) {
        let Self { placement, offsets, positions, stride, lens, full } = self;
        // The number of each index's bucket, and its offset.
        let (mut located, stride) = ([[0; STEP]; 2], *stride);
        if placement.len < 1 << OFFSET_BITS {
            placement.locate_narrow(indices, located.each_mut().map(|part| &mut part[..]));
        } else {
            for (at, &index) in indices.iter().enumerate() {
                let (rank, offset) = placement.locate(index);
                located[0][at] = ((offset >> OFFSET_BITS) * placement.ranks + rank) as u32;
                located[1][at] = (offset & ((1 << OFFSET_BITS) - 1)) as u32;
            }
        }
        #[cfg(target_arch = "x86_64")]
        if lens.len() <= FEW_BUCKETS && indices.len() == STEP && is_x86_feature_detected!("avx512f")
        {
            // SAFETY: the CPU has the feature.
            return unsafe { self.add_by_vectors(&located, first) };
        }
        let [numbers, located] = &located;
        for (at, (&number, &offset)) in (0..).zip(numbers[..indices.len()].iter().zip(located)) {
            let (number, len) = (number as usize, &mut lens[number as usize]);
            let place = number * stride + *len;
            *len += 1;
            if *len == stride - STEP {
                full.push(number);
            }
            offsets[place] = offset;
            if let Some(first) = first {
                positions[place] = first + at;
            }
        }
    }

    /// With few buckets the loop in `add` is slow, as most indices have to load the length that the
    /// one before has just stored. This makes a pass for each bucket, over 16 indices at a time.
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f,popcnt")]
    fn add_by_vectors(&mut self, located: &[[u32; STEP]; 2], first: Option<u32>) {
        use std::arch::x86_64::*;

        use bytemuck::cast;

        const LANES: usize = 16;
        let [numbers, offsets] = located.each_ref().map(|part| part.as_chunks::<LANES>().0);
        for (number, len) in self.lens.iter_mut().enumerate() {
            let (start, mut picked) = (number * self.stride + *len, 0);
            let places =
                [&mut self.offsets, &mut self.positions].map(|all| &mut all[start..][..STEP]);
            for (at, (&numbers, &offsets)) in (0..).step_by(LANES).zip(numbers.iter().zip(offsets))
            {
                let own = _mm512_cmpeq_epi32_mask(cast(numbers), _mm512_set1_epi32(number as i32));
                let pick = |lanes: [u32; LANES]| {
                    cast::<_, [u32; LANES]>(_mm512_maskz_compress_epi32(own, cast(lanes)))
                };
                places[0][picked..][..LANES].copy_from_slice(&pick(offsets));
                if let Some(first) = first {
                    let positions = std::array::from_fn(|lane| first + at + lane as u32);
                    places[1][picked..][..LANES].copy_from_slice(&pick(positions));
                }
                picked += own.count_ones() as usize;
            }
            *len += picked;
            if *len >= self.stride - STEP {
                self.full.push(number);
            }
        }
    }

    /// The numbers of all buckets. Each rank starts with another owner, and comes to itself last.
    pub fn numbers(&self, rank: Rank) -> impl Iterator<Item = usize> + use<> {
        (rank as usize + 1..self.lens.len()).chain(0..=rank as usize)
    }

    /// Empties a bucket, and returns what it held if that is anything.
    pub fn take(&mut self, number: usize) -> Option<Bucket<'_>> {
        let (start, ranks) = (number * self.stride, self.placement.ranks);
        let places = start..start + std::mem::take(&mut self.lens[number]);
        (!places.is_empty()).then(|| Bucket {
            rank: (number % ranks) as Rank,
            first: (number / ranks) << OFFSET_BITS,
            offsets: &self.offsets[places.clone()],
            positions: &self.positions[places],
        })
    }
}
