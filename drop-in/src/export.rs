//! The macros that define C functions.

/// Defines C functions under their `MPI_` and `PMPI_` names, because Fortran bindings call either.
///
/// A function marked `on any win` gets the [`Window`](crate::window::Window) behind that argument
/// in its place. Its body gives an [`Outcome`](crate::failure::Outcome), and a failure goes to the
/// window's error handler. One marked `on win` does so only for the windows that Farside serves,
/// and passes the others to the host.
macro_rules! export {
    () => {};
    (
        $(#[$attribute:meta])*
        fn $name:ident($($arg:ident: $type:ty),* $(,)?) on any $win:ident $body:block
        $($rest:tt)*
    ) => {
        export! {
            $(#[$attribute])*
            fn $name($($arg: $type),*) -> ::std::ffi::c_int {
                $crate::window::serve($win, stringify!($name), #[inline(always)] move |$win| $body)
            }
            $($rest)*
        }
    };
    (
        $(#[$attribute:meta])*
        fn $name:ident($($arg:ident: $type:ty),* $(,)?) on $win:ident $body:block
        $($rest:tt)*
    ) => {
        export! {
            $(#[$attribute])*
            fn $name($($arg: $type),*) on any $win {
                unless_host_serves!($name($($arg: $type),*) on $win $body)
            }
            $($rest)*
        }
    };
    (
        $(#[$attribute:meta])*
        $(first $first:block)?
        fn $name:ident($($arg:ident: $type:ty),* $(,)?) -> $result:ty $body:block
        $($rest:tt)*
    ) => {
        $(#[$attribute])*
        export_profiled! {
            [stringify!($name), concat!("P", stringify!($name))] $(first $first)?
            fn($($arg: $type),*) -> $result $body
        }
        export! { $($rest)* }
    };
}

/// Runs `$body`, or the host's own function if `$win` is a window that the host serves.
macro_rules! unless_host_serves {
    ($name:ident($($arg:ident: $type:ty),*) on $win:ident $body:block) => {{
        #[cold]
        #[inline(never)]
        fn to_host($($arg: $type),*) -> $crate::failure::Outcome {
            // SAFETY: the caller's own arguments, with the host's handle of the window.
            $crate::host::check(unsafe {
                call_next!(concat!("P", stringify!($name)), ($($arg: $type),*) -> ::std::ffi::c_int)
            })
        }
        if let Some($win) = $win.of_host() { to_host($($arg),*) } else { $body }
    }};
}

/// [`export!`] for calls on a window that can take as little as a few nanoseconds.
///
/// The `shortcut` gets the engine's window. It does the whole call and gives `Ok(true)` or a
/// failure, or it does nothing and gives `Ok(false)`. The body, which handles every case, is a
/// function of its own, so that the shortcut keeps its arguments in registers.
///
/// `first` is that of [`export_profiled!`], and may call that function as `in_full`.
macro_rules! export_with_shortcut {
    ($(
        fn $name:ident($($arg:ident: $type:ty),* $(,)?) on $win:ident $body:block
        $(shortcut |$engine:ident| $shortcut:block)? $(first $first:block)?
    )+) => {$(
        const _: () = {
            #[cold]
            #[inline(never)]
            extern "C-unwind" fn in_full($($arg: $type),*) -> ::std::ffi::c_int {
                $crate::window::serve($win, stringify!($name), #[inline(always)] move |$win| {
                    unless_host_serves!($name($($arg: $type),*) on $win $body)
                })
            }
            export! {
                $(first $first)?
                fn $name($($arg: $type),*) -> ::std::ffi::c_int {
                    $(if let Some(code) = $crate::window::Shortcut::on($win).run(
                        stringify!($name), #[inline(always)] move |$engine| $shortcut,
                    ) {
                        return code;
                    })?
                    in_full($($arg),*)
                }
            }
        };
    )+};
}

/// Defines a C function under its usual name and its profiling name.
///
/// A profiler in a library after this one gets the calls by the usual name, and comes back by the
/// other. So the usual name jumps: to the profiler if there is one, and else to the body.
///
/// `first` runs before the jump to the body, and may give the result. It is for what takes so few
/// instructions that the jump, or the body's saving of registers, would show.
macro_rules! export_profiled {
    (
        [$symbol:expr, $profiling:expr] $(first $first:block)?
        fn($($arg:ident: $type:ty),* $(,)?) -> $result:ty $body:block
    ) => {
        const _: () = {
            use ::std::mem::transmute;
            use ::std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed};
            type Function = unsafe extern "C-unwind" fn($($type),*) -> $result;
            static ADDRESS: AtomicPtr<()> = AtomicPtr::new(first_call as *mut ());
            static HAS_NO_PROFILER: AtomicBool = AtomicBool::new(false);

            #[inline(never)]
            unsafe extern "C-unwind" fn body($($arg: $type),*) -> $result $body

            unsafe extern "C-unwind" fn first_call($($arg: $type),*) -> $result {
                let found = $crate::host::profiler::find(concat!($symbol, "\0"), concat!($profiling, "\0"));
                let address = found.map_or(body as *mut (), |found| found.cast());
                ADDRESS.store(address, Relaxed);
                HAS_NO_PROFILER.store(found.is_none(), Relaxed);
                // SAFETY: the caller's own call, and a profiler's function has the same signature.
                unsafe { transmute::<*mut (), Function>(address)($($arg),*) }
            }

            #[unsafe(export_name = $profiling)]
            unsafe extern "C-unwind" fn unprofiled($($arg: $type),*) -> $result {
                $(if let Some(result) = $first {
                    return result;
                })?
                // SAFETY: the caller's own call.
                unsafe { body($($arg),*) }
            }

            #[unsafe(export_name = $symbol)]
            unsafe extern "C-unwind" fn exported($($arg: $type),*) -> $result {
                $(if HAS_NO_PROFILER.load(Relaxed) && let Some(result) = $first {
                    return result;
                })?
                // SAFETY: as in `first_call`.
                unsafe { transmute::<*mut (), Function>(ADDRESS.load(Relaxed))($($arg),*) }
            }
        };
    };
}

/// Defines one C function under each of several names. A C++ error handler may throw through it.
macro_rules! export_as {
    ([$($symbol:expr),+] fn $arguments:tt -> $result:ty $body:block) => {
        $(const _: () = {
            #[unsafe(export_name = $symbol)]
            unsafe extern "C-unwind" fn exported $arguments -> $result $body
        };)+
    };
}

/// Calls the next definition of `$symbol` after this library's, through the
/// [gate](crate::gate). The pointer first leads to a stub that looks the function up.
macro_rules! call_next {
    ($symbol:expr, ($($arg:ident: $type:ty),*) -> $result:ty) => {{
        use ::std::mem::transmute;
        use ::std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
        use $crate::gate;
        type Function = unsafe extern "C-unwind" fn($($type),*) -> $result;
        static ADDRESS: AtomicPtr<()> = AtomicPtr::new(first_call as *mut ());
        unsafe extern "C-unwind" fn first_call($($arg: $type),*) -> $result {
            let address = $crate::host::next::find(concat!($symbol, "\0")).cast();
            ADDRESS.store(address, Relaxed);
            // SAFETY: the next definition has the same signature.
            unsafe { transmute::<*mut (), Function>(address)($($arg),*) }
        }
        /// A function of its own, so that the main thread's call saves no registers for this one's
        /// sake.
        #[cold]
        #[inline(never)]
        unsafe extern "C-unwind" fn on_any_thread($($arg: $type),*) -> $result {
            let _pass = gate::enter();
            // SAFETY: the stub or the next definition, which have this signature.
            unsafe { transmute::<*mut (), Function>(ADDRESS.load(Relaxed))($($arg),*) }
        }
        match gate::enter_quickly() {
            Some(_pass) => transmute::<*mut (), Function>(ADDRESS.load(Relaxed))($($arg),*),
            None => on_any_thread($($arg),*),
        }
    }};
}
