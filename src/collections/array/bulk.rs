//! The calls that take a list of indices.
//!
//! A list is usually sorted by owner, but two cases have a shorter way. Where every rank is mapped,
//! a gather just loads. And if the list is about as long as the array, a gather copies the whole
//! array first, and a sum is added up in a private array whose totals are then sent.

use std::ptr;

use bytemuck::{Pod, bytes_of, cast_slice};

use super::Array;
use super::by_owner::Sorter;
use crate::memory::{PREFETCHED_ELEMENTS, racy};
use crate::raw::{Action, IndexedOperation};
use crate::window::kernel;
use crate::{Number, Op, Result};

/// Copying an element costs about this many times less than gathering it.
const COPY_ADVANTAGE: usize = 4;
/// A longer copy would not stay in the cache, and so gain nothing.
const LONGEST_COPY: usize = 16 << 20;
/// The sums of a private copy are sent in lists of up to so many.
const SUMS_PER_LIST: usize = if cfg!(test) { 50 } else { 1 << 15 };

impl<T: Pod> Array<T> {
    /// Fills `buffer` with the elements at `indices`, of which it has as many. Not collective.
    ///
    /// ```
    /// # let farside = farside::initialize()?;
    /// let array = farside.array::<u8>(&farside.world(), 26, farside::Distribution::Cyclic)?;
    /// array.write(0, &Vec::from_iter(b'a'..=b'z'))?;
    /// let mut word = [0; 3];
    /// array.gather(&[5, 0, 17], &mut word)?;
    /// assert_eq!(&word, b"far");
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn gather(&self, indices: &[usize], buffer: &mut [T]) -> Result<()> {
        self.storage.check_len("buffer", buffer.len(), indices.len())?;
        self.storage.check(false)?;
        if let Some(bases) = self.mapped_bases()? {
            self.load(&bases, indices, buffer)
        } else if indices.len() >= self.len() / COPY_ADVANTAGE && self.fits_the_cache() {
            let mut copy = vec![T::zeroed(); self.len()];
            self.read(0, &mut copy)?;
            for (place, &index) in buffer.iter_mut().zip(indices) {
                let Some(&value) = copy.get(index) else { return self.out_of_range(index, 1) };
                *place = value;
            }
            Ok(())
        } else {
            self.by_owner(Action::Get, indices, &[], buffer)
        }
    }

    /// Sets the elements at `indices` to `values`: one for each index, or one for all. Where an
    /// index repeats, the last value stays. Not collective.
    pub fn scatter(&self, indices: &[usize], values: &[T]) -> Result<()> {
        self.check_operands("values", values, indices)?;
        self.by_owner(Action::Put, indices, values, &mut [])
    }

    fn check_operands(&self, name: &str, operands: &[T], indices: &[usize]) -> Result<()> {
        let wanted = if operands.len() == 1 { 1 } else { indices.len() };
        self.storage.check_len(name, operands.len(), wanted)
    }

    fn fits_the_cache(&self) -> bool {
        self.len() <= LONGEST_COPY / size_of::<T>()
    }

    /// Where the elements of each rank start, if all are mapped.
    fn mapped_bases(&self) -> Result<Option<Vec<*const T>>> {
        let base =
            |rank| Ok(self.storage.raw().shared_query(rank)?.map(|part| part.base as *const T));
        (0..self.size()).map(base).collect()
    }

    /// Gathers from mapped ranks. Each address waits in a ring while its element is prefetched.
    fn load(&self, bases: &[*const T], indices: &[usize], buffer: &mut [T]) -> Result<()> {
        self.flush()?;
        let placement = self.placement;
        let mut addresses = [ptr::null(); PREFETCHED_ELEMENTS];
        for position in 0..indices.len() + PREFETCHED_ELEMENTS {
            let address = &mut addresses[position % PREFETCHED_ELEMENTS];
            if let Some(earlier) = position.checked_sub(PREFETCHED_ELEMENTS) {
                // SAFETY: the address is that of an element, of which no rank has a mutable slice.
                buffer[earlier] = unsafe { racy::load(*address) };
            }
            if let Some(&index) = indices.get(position) {
                if index >= placement.len {
                    return self.out_of_range(index, 1);
                }
                let (rank, offset) = placement.locate(index);
                *address = bases[rank].wrapping_add(offset);
                racy::prefetch(address.addr(), false);
            }
        }
        Ok(())
    }

    /// Does `action` at each index. `operands` and `fetched` have lengths that suit it.
    fn by_owner(
        &self,
        action: Action,
        indices: &[usize],
        operands: &[T],
        fetched: &mut [T],
    ) -> Result<()> {
        self.storage.check(action.writes())?;
        // A write checks the whole list first, so that a bad one changes nothing.
        if action.writes()
            && let Some(index) = self.placement.first_outside(indices)
        {
            return self.out_of_range(index, 1);
        }
        let spare = self.sorters.lock().pop();
        let mut sorter = spare.unwrap_or_else(|| Sorter::new(self.placement));
        sorter.run(self, action, indices, operands, fetched)?;
        self.sorters.lock().push(sorter);
        Ok(())
    }
}

impl<T: Number> Array<T> {
    /// Combines `operands` into the elements at `indices`, each atomically: one operand for each
    /// index, or one for all. The operands of a sum may be added to each other first, which rounds
    /// floating-point numbers differently. Not collective.
    pub fn scatter_op(&self, indices: &[usize], operands: &[T], op: Op) -> Result<()> {
        let action = Action::Accumulate(kernel::<T>(op)?);
        self.check_operands("operands", operands, indices)?;
        let is_summed = op == Op::Sum && indices.len() >= self.len() && self.fits_the_cache();
        let (Some((zero, _)), true) = (T::SUM, is_summed) else {
            return self.by_owner(action, indices, operands, &mut []);
        };
        // The addition is taken from the constant at each use, so that the compiler inlines it.
        let add = |sum, operand| T::SUM.map_or(sum, |(_, add)| add(sum, operand));
        let mut sums = vec![zero; self.len()];
        let add_at = |(&index, &operand): (&usize, &T)| {
            sums.get_mut(index).map(|sum| *sum = add(*sum, operand)).ok_or(index)
        };
        let added = match operands {
            [operand] => indices.iter().map(|index| (index, operand)).try_for_each(add_at),
            _ => indices.iter().zip(operands).try_for_each(add_at),
        };
        added.or_else(|index| self.out_of_range(index, 1))?;
        self.add_sums(action, &sums, zero)
    }

    /// Sends those of the `sums`, one for each element, that are not `zero`. Adding a zero is still
    /// a store, which could undo another thread's write to an element that the list does not name.
    fn add_sums(&self, action: Action, sums: &[T], zero: T) -> Result<()> {
        self.storage.check(true)?;
        let (size, longest) = (size_of::<T>(), SUMS_PER_LIST.min(sums.len()));
        let (mut offsets, mut operands) = (vec![0_u32; longest], vec![zero; longest]);
        // Each rank starts with another owner.
        for rank in (self.rank() + 1..self.size()).chain(0..=self.rank()) {
            let mut theirs = self.placement.indices_of(rank as usize).map(|index| sums[index]);
            for first in (0..theirs.len()).step_by(SUMS_PER_LIST) {
                let mut kept = 0;
                for (offset, sum) in (0..SUMS_PER_LIST as u32).zip(&mut theirs) {
                    // A zero is overwritten by the next sum, which saves a branch.
                    (offsets[kept], operands[kept]) = (offset, sum);
                    kept += usize::from(bytes_of(&sum) != bytes_of(&zero));
                }
                let (offsets, operands) =
                    (cast_slice(&offsets[..kept]), cast_slice(&operands[..kept]));
                let operation =
                    IndexedOperation { action, size, first: first * size, offsets, operands };
                // SAFETY: these are elements of `rank`, and nothing is fetched.
                unsafe { self.storage.raw().indexed(rank, operation, ptr::null_mut()) }?;
                self.storage.raw().serve_peers();
            }
        }
        Ok(())
    }

    /// A [`scatter_op`](Self::scatter_op) that fills `old` with the value that each update found.
    /// Those of one index take effect in the order of the list. With [`Op::NoOp`] it is an atomic
    /// gather, and ignores `operands`. Not collective.
    ///
    /// ```
    /// # let farside = farside::initialize()?;
    /// let counters = farside.array::<u32>(&farside.world(), 1000, farside::Distribution::Block)?;
    /// let mut tickets = [0; 3];
    /// counters.scatter_fetch_op(&[7, 999, 7], &[1], &mut tickets, farside::Op::Sum)?;
    /// assert!(tickets[0] < tickets[2]);
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn scatter_fetch_op(
        &self,
        indices: &[usize],
        mut operands: &[T],
        old: &mut [T],
        op: Op,
    ) -> Result<()> {
        let action = Action::GetAccumulate(kernel::<T>(op)?);
        match op {
            Op::NoOp => operands = &[],
            _ => self.check_operands("operands", operands, indices)?,
        }
        self.storage.check_len("old", old.len(), indices.len())?;
        self.by_owner(action, indices, operands, old)
    }
}
