//! Creating and freeing windows, and attaching memory (MPI 4.1, section 12.2).

use std::ffi::c_int;

use farside::Error;
use farside::raw::{self, Memory, WindowSpec};
use mpi::ffi::{self, MPI_Aint, MPI_Comm, MPI_Info, MPI_Win};

use crate::arguments::{Out, byte_count, null_argument};
use crate::failure::{Failure, Outcome, class, contain};
use crate::host::{self, SUCCESS, check, info, output};
use crate::window::attributes::Predefined;
use crate::window::hints::Hints;
use crate::window::{Window, handles, serve};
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

impl Creation {
    fn serve(self, call: &str) -> c_int {
        contain(|| self.create())
            .map_or_else(|failure| failure.raise_on(self.comm, call), |()| SUCCESS)
    }

    fn create(&self) -> Outcome {
        let comm = self.comm;
        if comm == host::COMM_NULL {
            return Err(Failure::new(class::COMM, "the communicator is MPI_COMM_NULL"));
        }
        let runtime = runtime::runtime_for(comm)?;
        // SAFETY: `comm` is the caller's.
        if output(|is_inter| unsafe { ffi::PMPI_Comm_test_inter(comm, is_inter) })? != 0 {
            return Err(Failure::new(class::COMM, "a window needs an intracommunicator"));
        }
        // SAFETY: `comm` is an intracommunicator, and the caller lends its memory to the window.
        let create = |spec| unsafe { runtime.create_window(comm, spec) };
        // A rank with bad arguments still takes part, so that all fail together.
        let (spec, hints, handle) = self.prepare().inspect_err(|failure| {
            _ = create(Err(Error::Argument(failure.cause().into())));
        })?;
        let engine = create(Ok(spec)).inspect_err(|_| _ = handles::release(handle))?;
        #[cfg(not(open_mpi))]
        crate::polling::marks::window_created(comm)?;
        self.publish(engine, hints, handle)
    }

    fn prepare(&self) -> Outcome<(WindowSpec, Hints, MPI_Win)> {
        self.win.set(host::WIN_NULL)?;
        let bytes = byte_count(self.size)?;
        if self.unit < 1 {
            let cause = format!("the displacement unit {} is not positive", self.unit);
            return Err(Failure::new(class::DISP, cause));
        }
        let hints = Hints::read(self.info)?;
        let align = |base: Out<_>| base.checked().and_then(|_| info::alignment(self.info));
        let memory = match self.source {
            Source::Existing(base) if base.is_null() && bytes > 0 => return Err(null_argument()),
            Source::Existing(base) => Memory::Existing { base, bytes },
            Source::Allocate(base) => Memory::Allocate { bytes, align: align(base)? },
            Source::Shared(base) => {
                Memory::Shared { bytes, align: align(base)?, contiguous: hints.is_contiguous() }
            }
            Source::Dynamic => Memory::Dynamic,
        };
        let spec = WindowSpec { memory, unit: self.unit as usize, element: "" };
        Ok((spec, hints, handles::reserve()?))
    }

    fn publish(&self, engine: raw::Window, hints: Hints, handle: MPI_Win) -> Outcome {
        let base = match self.source {
            Source::Existing(base) => base,
            Source::Shared(_) => hints.base_of(engine.local()),
            _ => engine.local().base,
        };
        if let Source::Allocate(out) | Source::Shared(out) = self.source {
            out.set(base)?;
        }
        let predefined = Predefined::new(base, self.size, self.unit, engine.flavor());
        // SAFETY: `comm` is the caller's.
        let group = output(|group| unsafe { ffi::PMPI_Comm_group(self.comm, group) })?;
        handles::publish(Window::new(engine, handle, group, predefined, hints));
        self.win.set(handle)
    }
}

/// Defines the calls that create a window with memory, for a type of displacement unit.
macro_rules! creators {
    ($unit:ty: $create:ident, $($allocate:ident => $source:ident),+) => {
        export! {
            fn $create(
                base: *mut u8, size: MPI_Aint, unit: $unit, info: MPI_Info, comm: MPI_Comm,
                win: Out<MPI_Win>,
            ) -> c_int {
                Creation { source: Source::Existing(base), size, unit: unit as _, info, comm, win }
                    .serve(stringify!($create))
            }

            $(fn $allocate(
                size: MPI_Aint, unit: $unit, info: MPI_Info, comm: MPI_Comm, base: Out<*mut u8>,
                win: Out<MPI_Win>,
            ) -> c_int {
                Creation { source: Source::$source(base), size, unit: unit as _, info, comm, win }
                    .serve(stringify!($allocate))
            })+
        }
    };
}

creators!(c_int: MPI_Win_create, MPI_Win_allocate => Allocate, MPI_Win_allocate_shared => Shared);
#[cfg(large_counts)]
creators! {
    MPI_Aint: MPI_Win_create_c, MPI_Win_allocate_c => Allocate, MPI_Win_allocate_shared_c => Shared
}

export! {
    fn MPI_Win_create_dynamic(info: MPI_Info, comm: MPI_Comm, win: Out<MPI_Win>) -> c_int {
        Creation { source: Source::Dynamic, size: 0, unit: 1, info, comm, win }
            .serve("MPI_Win_create_dynamic")
    }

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
            window.engine().check_idle()?;
            window.delete_attributes()?;
            let engine = window.close();
            is_closed = true;
            requests::free_spares(window);
            win.set(host::WIN_NULL)?;
            engine.free()?;
            // SAFETY: the window held this reference. The call is our own, in `groups`.
            check(unsafe { ffi::PMPI_Group_free(&mut { window.group }) })
        });
        if is_closed {
            handles::release(handle);
        }
        code
    }
}
