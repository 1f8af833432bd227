//! Whether another thread of the program might still release a lock, so that a wait is no deadlock.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::sync::Mutex;
use std::{fs, io};

use farside::raw::Runtime;

use super::level;
use crate::{lock, runtime};

const TASKS: &str = "/proc/self/task";

/// The threads that have begun while the host or Farside started.
static NOT_THE_PROGRAMS: Mutex<BTreeSet<OsString>> = Mutex::new(BTreeSet::new());

fn threads() -> io::Result<BTreeSet<OsString>> {
    fs::read_dir(TASKS)?.map(|entry| Ok(entry?.file_name())).collect()
}

/// Runs `start`, and takes the threads that begin meanwhile for the host's.
pub fn while_starting<T>(start: impl FnOnce() -> T) -> T {
    let (before, result) = (threads(), start());
    if let (Ok(before), Ok(after)) = (before, threads()) {
        lock(&NOT_THE_PROGRAMS).extend(after.difference(&before).cloned());
    }
    result
}

/// Whether a thread other than the caller might call MPI without being woken by another.
pub fn might_call_mpi() -> bool {
    if !level::program_has_multiple() {
        return false;
    }
    let Ok(mut threads) = threads() else { return true };
    let background = runtime::running().and_then(Runtime::thread_id);
    for id in background.into_iter().chain([rustix::thread::gettid().as_raw_pid()]) {
        threads.remove(&OsString::from(id.to_string()));
    }
    let foreign = lock(&NOT_THE_PROGRAMS).clone();
    threads.difference(&foreign).any(|thread| {
        let path = [TASKS.as_ref(), thread.as_os_str(), "syscall".as_ref()].join("/".as_ref());
        !fs::read_to_string(path).is_ok_and(|call| is_endless_sleep(&call))
    })
}

/// Whether a system call, as `/proc` shows it, is a futex wait without a timeout.
fn is_endless_sleep(call: &str) -> bool {
    let words: Vec<_> = call.split_whitespace().collect();
    let [number, _address, operation, _value, timeout, ..] = words[..] else { return false };
    let operation = u64::from_str_radix(operation.trim_start_matches("0x"), 16);
    let flags = libc::FUTEX_PRIVATE_FLAG | libc::FUTEX_CLOCK_REALTIME;
    let command = operation.map(|operation| operation as i32 & !flags);
    number.parse() == Ok(libc::SYS_futex)
        && matches!(command, Ok(libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET))
        && timeout == "0x0"
}
