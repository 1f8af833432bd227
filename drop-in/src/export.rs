//! How functions and their arguments cross the C boundary.

use std::ffi::{CStr, c_char};

use crate::failure::{Failure, Outcome};
use crate::host::class;

/// Defines C functions under their `MPI_` and `PMPI_` names, because Fortran bindings call either.
///
/// A function marked `on win` gets the [`Window`](crate::window::Window) behind that argument in
/// its place. Its body gives an [`Outcome`], and a failure goes to the window's error handler.
/// An `unless` block is tried first and gives `Some(true)` if it has done the call. It is compiled
/// twice: for mapped peers, where it calls nothing, and then for any.
macro_rules! export {
    () => {};
    (
        fn $name:ident($($arg:ident: $type:ty),* $(,)?) on $win:ident $body:block
        unless |$routes:pat_param| $shortcut:block $($rest:tt)*
    ) => {
        export! {
            fn $name($($arg: $type),*) -> ::std::ffi::c_int {
                use ::farside::raw::{Routes, Window};
                use ::std::ffi::c_int;
                use $crate::{host::SUCCESS, window::engine_of};

                #[inline(always)]
                fn is_done($routes: Routes, engine: Option<&Window>, $($arg: $type),*) -> bool {
                    let _ = $win;
                    engine.and_then(#[inline(always)] move |$win| $shortcut) == Some(true)
                }
                #[inline(never)]
                extern "C" fn general($($arg: $type),*) -> c_int {
                    let call = stringify!($name);
                    $crate::window::serve($win, call, #[inline(always)] move |$win| $body)
                }
                #[inline(never)]
                extern "C" fn any($($arg: $type),*) -> c_int {
                    let is_done = is_done(Routes::Any, engine_of($win), $($arg),*);
                    if is_done { SUCCESS } else { general($($arg),*) }
                }
                let engine = engine_of($win);
                let is_done = engine.is_some_and(Window::has_mapped_peers)
                    && is_done(Routes::Mapped, engine, $($arg),*);
                if is_done { SUCCESS } else { any($($arg),*) }
            }
            $($rest)*
        }
    };
    ($(#[$attribute:meta])* fn $name:ident($($arg:ident: $type:ty),* $(,)?) on $win:ident $body:block $($rest:tt)*) => {
        export! {
            $(#[$attribute])*
            fn $name($($arg: $type),*) -> ::std::ffi::c_int {
                $crate::window::serve($win, stringify!($name), #[inline(always)] move |$win| $body)
            }
            $($rest)*
        }
    };
    ($(#[$attribute:meta])* fn $name:ident($($arg:ident: $type:ty),* $(,)?) -> $result:ty $body:block $($rest:tt)*) => {
        $(#[$attribute])*
        export_as! {
            [stringify!($name), concat!("P", stringify!($name))]
            fn($($arg: $type),*) -> $result $body
        }
        export! { $($rest)* }
    };
}

/// Defines one C function under each of several names.
macro_rules! export_as {
    ([$($symbol:expr),+] fn $arguments:tt -> $result:ty $body:block) => {
        $(const _: () = {
            #[unsafe(export_name = $symbol)]
            unsafe extern "C" fn exported $arguments -> $result $body
        };)+
    };
}

/// An argument through which a call returns a value. Only a caller in C makes one.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T: Copy> Out<T> {
    /// The pointer, if it is not null.
    #[inline]
    pub fn checked(self) -> Outcome<*mut T> {
        if self.0.is_null() { Err(null_argument()) } else { Ok(self.0) }
    }

    /// The value on entry, of an argument that is read as well.
    pub fn get(self) -> Outcome<T> {
        // SAFETY: the caller in C passed a valid pointer or null.
        self.checked().map(|pointer| unsafe { pointer.read() })
    }

    #[inline]
    pub fn set(self, value: T) -> Outcome {
        // SAFETY: the caller in C passed a valid pointer or null.
        self.checked().map(|pointer| unsafe { pointer.write(value) })
    }
}

/// Stores as much of `text` as fits `buffer` with a final zero, and returns that length.
///
/// # Safety
/// `buffer` holds `capacity` bytes.
pub unsafe fn copy_text(text: &[u8], buffer: *mut c_char, capacity: usize) -> i32 {
    let len = text.len().min(capacity - 1);
    // SAFETY: `len + 1` is within `capacity`.
    unsafe {
        buffer.copy_from(text.as_ptr().cast(), len);
        buffer.add(len).write(0);
    }
    len as i32
}

/// A string argument. Only a caller in C makes one.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    pub fn bytes(&self) -> Outcome<&[u8]> {
        if self.0.is_null() {
            return Err(null_argument());
        }
        // SAFETY: the caller in C passed a string that ends with a zero.
        Ok(unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }
}

#[cold]
pub fn null_argument() -> Failure {
    Failure::new(class::ARG, "an argument is a null pointer")
}
