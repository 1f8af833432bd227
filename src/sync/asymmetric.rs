//! A store-load fence that is free on one side and a system call (`membarrier`) on the other.
//!
//! A [`light`] and a [`heavy`] fence order memory as two `SeqCst` fences would. That lets a path
//! taken millions of times do without an atomic read-modify-write, at the cost of the rare one.

use std::sync::LazyLock;
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

use rustix::thread::{MembarrierCommand, membarrier};

/// Whose light fences a heavy one pairs with.
#[derive(Clone, Copy)]
pub enum Reach {
    Process,
    /// Every process on the host for which [`is_available`] has returned true.
    Host,
}

/// Whether the kernel grants this process the heavy fence. Without it, use neither.
pub fn is_available() -> bool {
    static REGISTERED: LazyLock<bool> = LazyLock::new(|| {
        membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok()
            && membarrier(MembarrierCommand::RegisterGlobalExpedited).is_ok()
    });
    *REGISTERED
}

#[inline]
pub fn light() {
    compiler_fence(SeqCst);
}

pub fn heavy(reach: Reach) {
    let command = match reach {
        Reach::Process => MembarrierCommand::PrivateExpedited,
        Reach::Host => MembarrierCommand::GlobalExpedited,
    };
    membarrier(command).expect("membarrier works once it is registered");
}
