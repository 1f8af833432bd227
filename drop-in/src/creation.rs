//! Creating and freeing windows, and attaching memory (MPI 4.1, section 12.2).

use std::ffi::c_int;
use std::mem::ManuallyDrop;

use farside::Error;
use farside::raw::{self, Flavor, Memory, WindowSpec};
use mpi::ffi::{self, MPI_Aint, MPI_Comm, MPI_Info, MPI_Win};

use crate::arguments::{Out, byte_count};
use crate::failure::{Failure, Outcome, class, contain};
use crate::host::{self, SUCCESS, check, next, output};
use crate::host_windows::{self, Reason, Vote};
use crate::window::attributes::Predefined;
use crate::window::hints::Hints;
use crate::window::{Server, Window, handles, serve};
use crate::{requests, runtime};

/// The memory that a call asks for, with the argument that gives or takes its address.
#[derive(Clone, Copy)]
enum Source {
    Existing(*mut u8),
    Allocate(Out<*mut u8>),
    Shared(Out<*mut u8>),
    Dynamic,
}

/// The arguments of a call that creates a window.
struct Creation {
    source: Source,
    size: MPI_Aint,
    unit: MPI_Aint,
    info: MPI_Info,
    comm: MPI_Comm,
    win: Out<MPI_Win>,
}

/// What a rank has made ready on its own.
struct Prepared {
    spec: WindowSpec,
    hints: Hints,
    handle: MPI_Win,
    /// Why this rank wants the host to serve the window.
    reason: Option<Reason>,
}

impl Creation {
    /// Serves a call. `on_host` is the host's own, with another place for the handle.
    fn serve(self, call: &str, on_host: impl FnOnce(*mut MPI_Win) -> c_int) -> c_int {
        contain(|| self.create(on_host)).unwrap_or_else(|failure| failure.raise_on(self.comm, call))
    }

    /// Returns the host's error code, which the host has raised already.
    fn create(&self, on_host: impl FnOnce(*mut MPI_Win) -> c_int) -> Outcome<c_int> {
        let comm = self.comm;
        if comm == host::COMM_NULL {
            return Err(Failure::new(class::COMM, "the communicator is MPI_COMM_NULL"));
        }
        let runtime = runtime::runtime_for(comm)?;
        // SAFETY: `comm` is the caller's.
        if output(|is_inter| unsafe { ffi::PMPI_Comm_test_inter(comm, is_inter) })? != 0 {
            return Err(Failure::new(class::COMM, "a window needs an intracommunicator"));
        }
        // A rank that has bad arguments, or a reason to use the host, still takes part. All ranks
        // then fail together, so only such windows need a further agreement.
        // SAFETY: `comm` is an intracommunicator, and the caller lends its memory to the window.
        let create = |spec| unsafe { runtime.create_window(comm, spec) };
        let Prepared { spec, hints, handle, reason } = self.prepare().or_else(|failure| {
            _ = create(Err(Error::Argument(failure.cause().into())));
            host_windows::agree(comm, Vote::Fail).and(Err(failure))
        })?;
        let refusal =
            reason.map(|reason| Error::Argument(format!("left to the host for {reason}")));
        let outcome = match create(refusal.map_or(Ok(spec), Err)) {
            Ok(engine) => self.publish_own(engine, hints, handle).map(|()| SUCCESS),
            Err(error) => match Vote::of(reason, &error, comm)
                .and_then(|vote| host_windows::agree(comm, vote))
            {
                Ok(Some(reason)) => self.create_on_host(on_host, handle, reason),
                Ok(None) => Err(error.into()),
                Err(failure) => Err(failure),
            },
        };
        if !matches!(outcome, Ok(SUCCESS)) {
            handles::release(handle);
        }
        outcome
    }

    fn prepare(&self) -> Outcome<Prepared> {
        self.win.set(host::WIN_NULL)?;
        let bytes = byte_count(self.size)?;
        if self.unit < 1 {
            let cause = format!("the displacement unit {} is not positive", self.unit);
            return Err(Failure::new(class::DISP, cause));
        }
        let mut hints = Hints::read(self.info)?;
        let contiguous = hints.is_contiguous;
        let mut align = |base: Out<_>| base.checked().and_then(|_| hints.read_alignment(self.info));
        let memory = match self.source {
            Source::Existing(base) => Memory::Existing { base, bytes },
            Source::Allocate(base) => Memory::Allocate { bytes, align: align(base)? },
            Source::Shared(base) => Memory::Shared { bytes, align: align(base)?, contiguous },
            Source::Dynamic => Memory::Dynamic,
        };
        let reason = Reason::of(&memory, self.info)?;
        let spec = WindowSpec { memory, unit: self.unit as usize, element: "" };
        Ok(Prepared { spec, hints, reason, handle: handles::reserve()? })
    }

    fn publish_own(&self, engine: raw::Window, hints: Hints, handle: MPI_Win) -> Outcome {
        crate::polling::marks::window_created(self.comm)?;
        match self.source {
            Source::Allocate(out) => out.set(engine.local().base)?,
            Source::Shared(out) => out.set(hints.base_of(engine.local()))?,
            Source::Existing(_) | Source::Dynamic => {}
        }
        self.publish(Server::Farside(ManuallyDrop::new(engine)), host::WIN_UNIFIED, hints, handle)
    }

    fn create_on_host(
        &self,
        on_host: impl FnOnce(*mut MPI_Win) -> c_int,
        handle: MPI_Win,
        reason: Reason,
    ) -> Outcome<c_int> {
        let mut of_host = host::WIN_NULL;
        let code = on_host(&mut of_host);
        if code == SUCCESS {
            let model = host_windows::adopt(of_host, reason)?;
            self.publish(Server::Host(of_host), model, Hints::default(), handle)?;
        }
        Ok(code)
    }

    fn publish(&self, server: Server, model: c_int, hints: Hints, handle: MPI_Win) -> Outcome {
        let (flavor, base) = match self.source {
            Source::Existing(base) => (Flavor::Existing, base),
            Source::Allocate(base) => (Flavor::Allocated, base.get()?),
            Source::Shared(base) => (Flavor::Shared, base.get()?),
            Source::Dynamic => (Flavor::Dynamic, std::ptr::null_mut()),
        };
        let predefined = Predefined::new(base, self.size, self.unit, flavor, model);
        // SAFETY: `comm` is the caller's.
        let group = output(|group| unsafe { ffi::PMPI_Comm_group(self.comm, group) })?;
        handles::publish(Window::new(server, handle, group, predefined, hints));
        self.win.set(handle)
    }
}

/// Defines a call that creates a window. The place for the handle is added as its last argument.
macro_rules! creator {
    (
        $name:ident($($arg:ident: $type:ty),+)
        from $source:expr, $size:expr, $unit:expr, $info:ident, $comm:ident
    ) => {
        export! {
            fn $name($($arg: $type,)+ win: Out<MPI_Win>) -> c_int {
                // SAFETY: the caller's own arguments, and a place for the handle.
                let on_host = |win| unsafe {
                    call_next!(
                        concat!("P", stringify!($name)),
                        ($($arg: $type,)+ win: *mut MPI_Win) -> c_int
                    )
                };
                let (source, size, unit) = ($source, $size, $unit as MPI_Aint);
                Creation { source, size, unit, info: $info, comm: $comm, win }
                    .serve(stringify!($name), on_host)
            }
        }
    };
}

/// Defines the calls that create a window with memory, for a type of displacement unit.
macro_rules! creators {
    ($unit:ty: $create:ident, $($allocate:ident => $source:ident),+) => {
        creator! {
            $create(base: *mut u8, size: MPI_Aint, unit: $unit, info: MPI_Info, comm: MPI_Comm)
            from Source::Existing(base), size, unit, info, comm
        }
        $(creator! {
            $allocate(
                size: MPI_Aint, unit: $unit, info: MPI_Info, comm: MPI_Comm, base: Out<*mut u8>
            )
            from Source::$source(base), size, unit, info, comm
        })+
    };
}

creators!(c_int: MPI_Win_create, MPI_Win_allocate => Allocate, MPI_Win_allocate_shared => Shared);
#[cfg(large_counts)]
creators! {
    MPI_Aint: MPI_Win_create_c, MPI_Win_allocate_c => Allocate, MPI_Win_allocate_shared_c => Shared
}

creator! {
    MPI_Win_create_dynamic(info: MPI_Info, comm: MPI_Comm) from Source::Dynamic, 0, 1, info, comm
}

export! {
    fn MPI_Win_attach(win: MPI_Win, base: *mut u8, size: MPI_Aint) on win {
        // SAFETY: the caller lends this memory to the window.
        Ok(unsafe { win.engine().attach(base, byte_count(size)?) }?)
    }

    fn MPI_Win_detach(win: MPI_Win, base: *const u8) on win {
        Ok(win.engine().detach(base)?)
    }

    fn MPI_Win_free(win: Out<MPI_Win>) -> c_int {
        const CALL: &str = "MPI_Win_free";
        let handle = match win.get() {
            Ok(handle) => handle,
            Err(failure) => return failure.raise(CALL),
        };
        let mut is_closed = false;
        let code = serve(handle, CALL, |window| {
            let freed = if let Some(mut of_host) = window.of_host() {
                window.delete_attributes()?;
                // SAFETY: the host's own window.
                check(unsafe { next::PMPI_Win_free(&mut of_host) })?;
                Ok(())
            } else {
                window.engine().check_idle()?;
                window.delete_attributes()?;
                let engine = window.close();
                requests::free_spares(window);
                engine.free()
            };
            is_closed = true;
            win.set(host::WIN_NULL)?;
            freed?;
            // SAFETY: the window held this reference. The call is our own, in `groups`.
            check(unsafe { ffi::PMPI_Group_free(&mut { window.group }) })
        });
        if is_closed {
            handles::release(handle);
        }
        code
    }
}
