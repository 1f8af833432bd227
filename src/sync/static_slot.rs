//! `slot` for a shared library that is loaded at start-up, on x86-64.
//!
//! There a `thread_local!` costs a call, a third of a mapped operation. Stable Rust cannot ask for
//! the initial-exec model, which costs two loads, so the variable is declared in assembly.

use std::arch::{asm, global_asm};
use std::ptr;

use super::Thread;

global_asm!(
    ".pushsection .tbss, \"awT\", @nobits",
    ".balign 8",
    ".globl farside_thread",
    ".hidden farside_thread",
    "farside_thread: .zero 8",
    ".popsection",
);

#[inline(always)]
pub fn get() -> Option<&'static Thread> {
    let record: *const Thread;
    // SAFETY: reads this thread's variable, which is null or what `replace` stored.
    unsafe {
        asm!(
            "mov {record}, qword ptr [rip + farside_thread@gottpoff]",
            "mov {record}, qword ptr fs:[{record}]",
            record = out(reg) record,
            options(nostack, readonly, pure, preserves_flags),
        );
        record.as_ref()
    }
}

pub fn replace(record: Option<&'static Thread>) -> Option<&'static Thread> {
    let before = get();
    // SAFETY: writes this thread's variable.
    unsafe {
        asm!(
            "mov {offset}, qword ptr [rip + farside_thread@gottpoff]",
            "mov qword ptr fs:[{offset}], {record}",
            offset = out(reg) _,
            record = in(reg) record.map_or(ptr::null(), ptr::from_ref),
            options(nostack, preserves_flags),
        );
    }
    before
}
