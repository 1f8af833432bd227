//! The plain sequential model of one rank's memory, and MPI's rules on what may race there.

use std::ops::Range;

use super::program::Verb;
use crate::memory::{Element, Kernel, Op, reference};

/// One thread's run of steps within an epoch.
pub type Actor = u32;
/// The owner of claims that conflict with every access.
pub const NOBODY: Actor = 0;

/// A dynamic window's memory is so many regions that touch.
pub const REGIONS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Usage {
    Read,
    Write,
    /// With its kernel, if the order among others of that kernel makes no difference.
    Atomic(Element, Option<Kernel>),
}

struct Claim {
    bytes: Range<usize>,
    actor: Actor,
    usage: Usage,
}

impl Claim {
    fn allows(&self, bytes: &Range<usize>, actor: Actor, usage: Usage) -> bool {
        // One thread's operations on one target take effect in the order issued.
        let is_own = self.actor == actor && actor != NOBODY;
        let is_apart = self.bytes.end <= bytes.start || bytes.end <= self.bytes.start;
        is_apart
            || is_own
            || match (self.usage, usage) {
                (Usage::Read, Usage::Read) => true,
                (Usage::Atomic(old, first), Usage::Atomic(new, second)) => {
                    old == new
                        && self.bytes.start % old.size() == bytes.start % old.size()
                        && first.is_some()
                        && first == second
                }
                _ => false,
            }
    }
}

pub struct Memory {
    pub bytes: Vec<u8>,
    pub attached: [bool; REGIONS],
    /// The accesses of the current epoch.
    claims: Vec<Claim>,
}

impl Memory {
    pub fn new(bytes: Vec<u8>, is_dynamic: bool) -> Self {
        Self { bytes, attached: [!is_dynamic; REGIONS], claims: Vec::new() }
    }

    pub fn region(&self, index: usize) -> Range<usize> {
        let len = self.bytes.len();
        index * len / REGIONS..(index + 1) * len / REGIONS
    }

    pub fn is_attached(&self, bytes: &Range<usize>) -> bool {
        let misses = |region: Range<usize>| region.end <= bytes.start || bytes.end <= region.start;
        (0..REGIONS).all(|index| self.attached[index] || misses(self.region(index)))
    }

    /// Records an access, unless its result or that of another would then be undefined.
    pub fn claim(&mut self, blocks: &[Range<usize>], actor: Actor, usage: Usage) -> Option<()> {
        let allows = |claim: &Claim| blocks.iter().all(|block| claim.allows(block, actor, usage));
        self.claims.iter().all(allows).then_some(())?;
        let claim = |bytes| Claim { bytes, actor, usage };
        self.claims.extend(blocks.iter().cloned().map(claim));
        Some(())
    }

    /// The blocks that `actor` has put; nothing may touch them again in this epoch.
    pub fn hand_over(&mut self, actor: Actor) -> Vec<Range<usize>> {
        let is_put = |claim: &&mut Claim| claim.actor == actor && claim.usage == Usage::Write;
        let hand_over = |claim: &mut Claim| {
            claim.actor = NOBODY;
            claim.bytes.clone()
        };
        self.claims.iter_mut().filter(is_put).map(hand_over).collect()
    }

    pub fn end_epoch(&mut self) {
        self.claims.clear();
    }

    pub fn read(&self, blocks: &[Range<usize>]) -> Vec<u8> {
        let blocks: Vec<_> = blocks.iter().map(|block| &self.bytes[block.clone()]).collect();
        blocks.concat()
    }

    /// Does an operation, and returns the bytes as they were before it.
    pub fn apply(&mut self, verb: Verb, blocks: &[Range<usize>], operand: &[u8]) -> Vec<u8> {
        let old = self.read(blocks);
        let mut new = old.clone();
        match verb {
            Verb::Get => {}
            Verb::GetAccumulate(kernel) if kernel.op() == Op::NoOp => {}
            Verb::Put => new[..operand.len()].copy_from_slice(operand),
            Verb::Accumulate(kernel) | Verb::GetAccumulate(kernel) => {
                reference::combine(kernel, &mut new[..operand.len()], operand);
            }
            Verb::Swap => {
                if let Some(replacement) = operand.strip_prefix(&old[..]) {
                    new.copy_from_slice(replacement);
                }
            }
        }
        let mut rest = &new[..];
        for block in blocks {
            self.bytes[block.clone()].copy_from_slice(rest.split_off(..block.len()).unwrap());
        }
        old
    }
}
