//! Records that their origin makes in one go: a list of elements, or the value of a signal.
//!
//! ```text
//! head     zero u8, kind u8, size u16, count u32, key u64, first u64
//! indexed  so many of offset u32, then one operand or so many, if the action carries any
//! ```
//!
//! No other record starts with a zero. The key is that of an ordinary record, and gives the action.
//! Offsets count elements of `size` bytes from byte `first`. A signal has its number as `count`,
//! and its value as `first`.

use bytemuck::{Pod, Zeroable, bytes_of};

use super::{Action, damaged, take, take_bytes};
use crate::error::Result;
use crate::memory::SIGNALS;

pub const BULK_HEAD: usize = size_of::<Head>();

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Head {
    zero: u8,
    kind: u8,
    size: u16,
    count: u32,
    key: u64,
    first: u64,
}

const SIGNAL: u8 = 0;
const OPERAND_FOR_EACH: u8 = 1;
const OPERAND_FOR_ALL: u8 = 2;

/// One action on each of the elements that `offsets` name, in that order.
#[derive(Clone, Copy)]
pub struct IndexedOperation<'a> {
    /// A put, a get, or an accumulate of either kind.
    pub action: Action,
    /// The bytes of an element.
    pub size: usize,
    /// The byte of the target's memory from which the offsets count.
    pub first: usize,
    pub offsets: &'a [[u8; 4]],
    /// One for each offset or one for all; none unless the action carries them.
    pub operands: &'a [u8],
}

impl IndexedOperation<'_> {
    pub fn reply_bytes(&self) -> usize {
        self.action.reply(self.size * self.offsets.len())
    }

    /// The same for `count` elements from position `start` on.
    pub fn part(self, start: usize, count: usize) -> Self {
        let operands = match self.operands.len() > self.size {
            true => &self.operands[start * self.size..][..count * self.size],
            false => self.operands,
        };
        Self { offsets: &self.offsets[start..][..count], operands, ..self }
    }
}

#[derive(Clone, Copy)]
pub enum Bulk<'a> {
    Indexed(IndexedOperation<'a>),
    SetSignal { signal: usize, value: u64 },
}

impl<'a> Bulk<'a> {
    #[inline]
    pub fn is_next(records: &[u8]) -> bool {
        records.first() == Some(&0)
    }

    pub fn append_to(self, frame: &mut Vec<u8>) {
        let parts = match self {
            Self::SetSignal { signal, value } => {
                (Head { count: signal as u32, first: value, ..Head::default() }, &[][..], &[][..])
            }
            Self::Indexed(IndexedOperation { action, size, first, offsets, operands }) => {
                let head = Head {
                    zero: 0,
                    kind: if operands.len() > size { OPERAND_FOR_EACH } else { OPERAND_FOR_ALL },
                    size: size.try_into().expect("an element fits an item"),
                    count: offsets.len() as u32,
                    key: action.code().into(),
                    first: first as u64,
                };
                (head, offsets.as_flattened(), operands)
            }
        };
        frame.reserve_exact(BULK_HEAD + parts.1.len() + parts.2.len());
        [bytes_of(&parts.0), parts.1, parts.2]
            .iter()
            .for_each(|part| frame.extend_from_slice(part));
    }

    /// Splits the next record off the front of `records`.
    pub fn take(records: &mut &'a [u8]) -> Result<Self> {
        let Head { kind, size, count, key, first, .. } = take(records)?;
        let (size, count) = (usize::from(size), count as usize);
        let operands = match kind {
            SIGNAL if count < SIGNALS => {
                return Ok(Self::SetSignal { signal: count, value: first });
            }
            OPERAND_FOR_EACH => count,
            OPERAND_FOR_ALL => 1,
            _ => return damaged("no such signal or record"),
        };
        let fits = |action: &Action| match action.kernel() {
            Some(kernel) => kernel.element().size() == size,
            None => matches!(action, Action::Put | Action::Get) && size > 0,
        };
        let Some(action) = Action::from_key(key).filter(fits) else {
            return damaged("its action does not fit its elements");
        };
        let (offsets, _) = take_bytes(records, count * size_of::<u32>())?.as_chunks();
        let operands = take_bytes(records, action.payload(operands * size))?;
        Ok(Self::Indexed(IndexedOperation {
            action,
            size,
            first: first as usize,
            offsets,
            operands,
        }))
    }
}
