//! The wire format. All ranks share one byte order and word size.
//!
//! A frame is a [`HEADER`] and a body. The body of a request is a list of records, and a record is
//! a head and any number of items that differ only in offset and payload:
//!
//! ```text
//! header  kind 4 bits, flags 8 bits, detail 20 bits, stamp u32, window u64
//! head    action u8, element u8, len u16, offset's high half u32, items' bytes u32
//!         [guard u32]                                              if the element says guarded
//!         [count u32, stride i64]                                  if the action says strided
//!         [count u32, so many of (offset i32, len u32)]            if the element says listed
//! item    offset's low half u32, payload
//! ```
//!
//! The blocks of a list count from the item's offset, and the head's `len` is their sum. A
//! [`Bulk`] record has a form of its own.
//!
//! The body of a reply is the fetched bytes of its request, in order and with nothing between.

mod bulk;
mod message;
mod record;

pub use bulk::*;
use bytemuck::Pod;
pub use message::*;
pub use record::*;

use crate::error::{Error, Result};

pub fn damaged<T>(what: &'static str) -> Result<T> {
    Err(Error::Protocol(what))
}

/// Splits a `T` off the front of `bytes`.
#[inline]
fn take<T: Pod>(bytes: &mut &[u8]) -> Result<T> {
    take_bytes(bytes, size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

#[inline]
fn take_bytes<'a>(bytes: &mut &'a [u8], len: usize) -> Result<&'a [u8]> {
    bytes.split_off(..len).map_or_else(|| damaged("it ends too early"), Ok)
}

/// The values that a body consists of.
pub fn read_all<T: Pod>(body: &[u8]) -> Vec<T> {
    body.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect()
}
