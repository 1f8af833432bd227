//! Copies between this process and a neighbour by the kernel, which need no help from the
//! neighbour.
//!
//! Yama, a container or the neighbour's own flags may forbid them, and in another PID namespace
//! its number means another process. So the first copy looks for a token in its memory.

use std::hash::{BuildHasher, RandomState};
use std::ptr;
use std::sync::OnceLock;

use bytemuck::{Pod, Zeroable};

use crate::protocol::LongBuffer;

/// How other processes of the host find this one.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ProcessName {
    pid: u64,
    /// A random number, and where the process keeps it.
    token: u64,
    token_address: usize,
}

impl ProcessName {
    pub fn own() -> Self {
        static TOKEN: OnceLock<u64> = OnceLock::new();
        let token = TOKEN.get_or_init(|| RandomState::new().hash_one(0));
        let token_address = ptr::from_ref(token).expose_provenance();
        Self { pid: std::process::id().into(), token: *token, token_address }
    }

    /// Whether the kernel lets this process reach the one that is meant.
    pub fn is_reachable(&self) -> bool {
        let mut found = !self.token;
        let local = libc::iovec { iov_base: ptr::from_mut(&mut found).cast(), iov_len: 8 };
        // SAFETY: the vector is that of a variable.
        unsafe { self.transfer(libc::process_vm_readv, local, self.token_address) };
        found == self.token
    }

    /// Puts to or gets from `address` there. Returns whether all bytes were copied.
    pub fn copy(&self, buffer: LongBuffer, address: usize) -> bool {
        let (call, (start, len)): (Call, _) = match buffer {
            LongBuffer::Put(source) => (libc::process_vm_writev, source.as_block()),
            LongBuffer::Get(sink) => (libc::process_vm_readv, sink.as_block()),
        };
        // SAFETY: the span is valid, and writable if the call writes it.
        unsafe {
            self.transfer(call, libc::iovec { iov_base: start.cast(), iov_len: len }, address)
        }
    }

    /// # Safety
    /// `local` must be valid for what `call` does with it.
    unsafe fn transfer(&self, call: Call, local: libc::iovec, address: usize) -> bool {
        let remote = libc::iovec { iov_base: ptr::without_provenance_mut(address), ..local };
        // SAFETY: the caller's promise. The kernel checks the other process's addresses.
        unsafe { call(self.pid as libc::pid_t, &local, 1, &remote, 1, 0) == local.iov_len as isize }
    }
}

type Vectors = *const libc::iovec;
type Call = unsafe extern "C" fn(libc::pid_t, Vectors, u64, Vectors, u64, u64) -> isize;

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_process_with_another_token_is_not_taken_for_the_neighbour() {
        let own = ProcessName::own();
        assert!(!ProcessName { token: own.token ^ 1, ..own }.is_reachable());
        assert!(!ProcessName { token_address: 8, ..own }.is_reachable());
    }
}
