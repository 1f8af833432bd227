//! The kernel object behind an arena, and how another process gets at it.
//!
//! It is usually a part of this process's one anonymous file (`memfd`), which neighbours open
//! through `/proc`. Where they could not, or the file cannot grow, it is a System V segment that
//! is already marked as removed, which Linux still lets them attach. The host has only a few
//! thousand of those. Neither kind outlives the job, counts against `/dev/shm`, or opens for
//! another user.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use bytemuck::{Pod, Zeroable};
use rustix::fs::{self, MemfdFlags, Mode, OFlags};
use rustix::process::{self, DumpableBehavior, Resource};

use super::mapping::Mapping;

/// Names an arena to the other processes of the host.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub struct Name {
    /// Of the file, or of the segment's IPC namespace. The other numbers may mean something else
    /// in the neighbour's namespaces.
    identity: u64,
    /// No part of the file is used twice, so a name never comes to mean other memory.
    start: u64,
    len_mib: u32,
    /// Zero for a segment.
    pid: i32,
    /// The file's descriptor, or the segment's identifier.
    handle: i32,
    /// Every process aligns its mapping to two to this power.
    align_log: u32,
}

fn identity(status: fs::Stat) -> u64 {
    status.st_ino ^ status.st_dev.rotate_left(32)
}

impl Name {
    pub fn bytes(&self) -> usize {
        (self.len_mib as usize) << 20
    }

    pub fn align(&self) -> usize {
        1 << self.align_log
    }

    fn reserve(&self) -> io::Result<Mapping> {
        Mapping::reserve(self.bytes(), self.align())
    }

    fn check(&self, path: &str) -> io::Result<()> {
        let is_same = identity(fs::stat(path)?) == self.identity;
        if is_same { Ok(()) } else { Err(io::ErrorKind::NotFound.into()) }
    }

    /// Maps an arena that another process keeps.
    pub fn open(&self) -> io::Result<Mapping> {
        if self.pid == 0 {
            self.check(IPC_NAMESPACE)?;
            // SAFETY: in this namespace the identifier is that of a segment of this length.
            return unsafe { self.reserve()?.of_segment(self.handle) };
        }
        let path = format!("/proc/{}/fd/{}", self.pid, self.handle);
        self.check(&path)?;
        let file = fs::open(&path, OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?;
        self.reserve()?.of_file(file.as_fd(), self.start)
    }
}

const IPC_NAMESPACE: &str = "/proc/self/ns/ipc";

/// Whether other processes of this user can be expected to open this one's descriptors. They
/// cannot from another user or PID namespace, and each rank may have its own.
fn descriptors_are_visible() -> bool {
    // The kernel's `PROC_USER_INIT_INO` and `PROC_PID_INIT_INO`.
    let initial = [("/proc/self/ns/user", 0xEFFF_FFFD), ("/proc/self/ns/pid", 0xEFFF_FFFC)];
    process::dumpable_behavior() == Ok(DumpableBehavior::Dumpable)
        && initial.iter().all(|&(path, inode)| fs::stat(path).map_or(true, |ns| ns.st_ino == inode))
}

/// The memory of a new arena, all zeros.
pub struct Backing {
    pub name: Name,
    /// The file and the arena's offset in it; `None` for a segment.
    pub file: Option<(BorrowedFd<'static>, u64)>,
}

/// Makes the memory of this process's arenas.
pub struct Supply {
    file: Option<&'static OwnedFd>,
    file_len: u64,
}

impl Supply {
    pub const NEW: Self = Self { file: None, file_len: 0 };

    /// `align` is a power of two, and both numbers are whole mebibytes.
    pub fn make(&mut self, len: usize, align: usize) -> io::Result<(Backing, Mapping)> {
        let name =
            Name { len_mib: (len >> 20) as u32, align_log: align.ilog2(), ..Name::default() };
        if descriptors_are_visible() {
            self.extend_file(name).or_else(|_| make_segment(name))
        } else {
            make_segment(name).or_else(|_| self.extend_file(name))
        }
    }

    fn extend_file(&mut self, name: Name) -> io::Result<(Backing, Mapping)> {
        let (start, end) = (self.file_len, self.file_len + name.bytes() as u64);
        // Passing this limit raises a signal instead of an error.
        if process::getrlimit(Resource::Fsize).current.is_some_and(|limit| end > limit) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let file = match self.file {
            Some(file) => file,
            None => Box::leak(Box::new(fs::memfd_create("farside", MemfdFlags::CLOEXEC)?)),
        };
        self.file = Some(file);
        fs::ftruncate(file, end)?;
        self.file_len = end;
        let name = Name {
            identity: identity(fs::fstat(file)?),
            pid: process::getpid().as_raw_pid(),
            handle: file.as_raw_fd(),
            start,
            ..name
        };
        let mapping = name.reserve()?.of_file(file.as_fd(), start)?;
        Ok((Backing { name, file: Some((file.as_fd(), start)) }, mapping))
    }
}

fn make_segment(name: Name) -> io::Result<(Backing, Mapping)> {
    let (namespace, reserved) = (fs::stat(IPC_NAMESPACE)?, name.reserve()?);
    // SAFETY: the segment is new and as long as the mapping. Removing it takes effect once no
    // process has it attached.
    let (handle, mapping) = unsafe {
        let id = libc::shmget(libc::IPC_PRIVATE, name.bytes(), libc::SHM_NORESERVE | 0o600);
        if id < 0 {
            return Err(io::Error::last_os_error());
        }
        let mapping = reserved.of_segment(id);
        libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut());
        (id, mapping?)
    };
    let name = Name { identity: identity(namespace), handle, ..name };
    Ok((Backing { name, file: None }, mapping))
}
