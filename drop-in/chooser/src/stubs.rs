//! The exported functions. Each jumps to the target of its [`Stub`], whatever its arguments.

use std::arch::naked_asm;
use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Release};

use crate::choice::Choice;
use crate::{Address, say};

#[repr(C)]
pub struct Stub {
    /// Leads to `first_call` until the function is known.
    target: AtomicPtr<c_void>,
    /// Ends with a zero.
    name: &'static str,
}

impl Stub {
    pub fn name(&self) -> &'static CStr {
        CStr::from_bytes_with_nul(self.name.as_bytes()).expect("the name ends with a zero")
    }

    pub fn lead_to(&self, function: Address) {
        self.target.store(function.as_ptr(), Release);
    }
}

macro_rules! stubs {
    ($($name:literal)*) => {
        &[$({
            static STUB: Stub =
                Stub { target: AtomicPtr::new(first_call as _), name: concat!($name, "\0") };

            // The stub's address goes in a register that no call preserves or passes.
            #[unsafe(naked)]
            #[unsafe(export_name = $name)]
            extern "C" fn exported() {
                #[cfg(target_arch = "x86_64")]
                naked_asm!("lea r11, [rip + {}]", "jmp [r11]", sym STUB);
                #[cfg(target_arch = "aarch64")]
                naked_asm!(
                    "adrp x16, {0}", "add x16, x16, :lo12:{0}", "ldar x17, [x16]", "br x17", sym STUB
                );
            }
            &STUB
        }),*]
    };
}

pub static STUBS: &[&Stub] = include!(concat!(env!("OUT_DIR"), "/stubs.rs"));

/// Jumps to the function that `find` gives, with the arguments as they were. None is a float.
#[allow(dead_code, reason = "only scripts/dist lists any stubs")]
#[unsafe(naked)]
extern "C" fn first_call() {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        "push rdi; push rsi; push rdx; push rcx; push r8; push r9; push rax",
        "mov rdi, r11; call {}; mov r11, rax",
        "pop rax; pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi",
        "jmp r11",
        sym find,
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        "stp x29, x30, [sp, -80]!",
        "stp x0, x1, [sp, 16]; stp x2, x3, [sp, 32]; stp x4, x5, [sp, 48]; stp x6, x7, [sp, 64]",
        "mov x0, x16; bl {}; mov x17, x0",
        "ldp x0, x1, [sp, 16]; ldp x2, x3, [sp, 32]; ldp x4, x5, [sp, 48]; ldp x6, x7, [sp, 64]",
        "ldp x29, x30, [sp], 80",
        "br x17",
        sym find,
    );
}

/// Ends the process as the loader would, if no library defines the function.
extern "C" fn find(stub: &Stub) -> Address {
    let Some(function) = Choice::get().function_anywhere(stub.name()) else {
        let name = stub.name().to_string_lossy();
        say(&format!("the program calls {name}, but has loaded no MPI library that defines it"));
        // SAFETY: always allowed.
        unsafe { libc::_exit(127) }
    };
    stub.lead_to(function);
    function
}
