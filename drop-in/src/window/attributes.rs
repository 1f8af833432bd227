//! The attributes of windows, across C and Fortran (MPI 4.1, sections 7.7.3 and 19.3.7).
//!
//! The host numbers each key, so that none equals a key of a communicator or a datatype.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ptr::{from_ref, null_mut};
use std::sync::{Arc, Mutex};

use farside::raw::Flavor;
use mpi::ffi::{self, MPI_Aint, MPI_Win};

use super::Window;
use crate::arguments::Out;
use crate::failure::{Failure, Outcome, class};
use crate::host::{self, SUCCESS, next, output};
use crate::lock;
use crate::reporting::serve_without_window;

/// The language of a call. C stores addresses and Fortran integers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Language {
    C,
    Fortran,
}

/// The callback that runs when an attribute goes. Windows are never copied, so no other does.
#[derive(Clone)]
pub enum Deleter {
    C(ffi::MPI_Win_delete_attr_function, *mut c_void),
    #[cfg_attr(standard_abi, expect(dead_code, reason = "no bindings make one"))]
    Fortran(Arc<FortranDeleter>),
}

/// Runs a Fortran program's callback on a window, a key and its attribute, as the host would.
pub type FortranDeleter = dyn Fn(MPI_Win, c_int, &Attribute) -> c_int + Send + Sync;

// SAFETY: MPI lets any thread run a callback with its state.
unsafe impl Send for Deleter {}

struct Key {
    number: c_int,
    deleter: Mutex<Deleter>,
}

impl Drop for Key {
    fn drop(&mut self) {
        // SAFETY: the host made this key for us.
        unsafe { next::PMPI_Win_free_keyval(&mut self.number) };
    }
}

/// The keys that the program has not freed. An attribute keeps its key beyond that.
static KEYS: Mutex<BTreeMap<c_int, Arc<Key>>> = Mutex::new(BTreeMap::new());

pub fn create_key(deleter: Deleter) -> Outcome<c_int> {
    let (copy, delete) = (host::WIN_NULL_COPY_FN, host::WIN_NULL_DELETE_FN);
    // SAFETY: these are the host's own callbacks.
    let number =
        output(|key| unsafe { next::PMPI_Win_create_keyval(copy, delete, key, null_mut()) })?;
    lock(&KEYS).insert(number, Arc::new(Key { number, deleter: Mutex::new(deleter) }));
    Ok(number)
}

/// Changes the callback of a key, if that is one of ours.
#[cfg(mpich)]
pub fn change_deleter(key: c_int, change: impl FnOnce(&mut Deleter)) {
    if let Some(key) = lock(&KEYS).get(&key) {
        change(&mut lock(&key.deleter));
    }
}

#[cold]
fn unknown_key(key: c_int) -> Failure {
    Failure::new(
        class::KEYVAL,
        format!("key {key} did not come from MPI_Win_create_keyval, or is freed"),
    )
}

/// In the order in which they were set.
pub(super) type Attributes = Vec<Arc<Attribute>>;

pub struct Attribute {
    key: Arc<Key>,
    pub value: MPI_Aint,
    pub set_by: Language,
}

impl Attribute {
    /// C sees the address of an integer that Fortran has set.
    fn as_seen_by(&self, language: Language) -> MPI_Aint {
        let is_indirect = (self.set_by, language) == (Language::Fortran, Language::C);
        if is_indirect { address(&self.value) } else { self.value }
    }
}

fn address<T>(value: &T) -> MPI_Aint {
    from_ref(value).expose_provenance() as MPI_Aint
}

/// The attributes that every window has.
pub struct Predefined {
    base: MPI_Aint,
    size: MPI_Aint,
    unit: c_int,
    flavor: c_int,
    model: c_int,
}

impl Predefined {
    pub fn new(
        base: *mut u8,
        size: MPI_Aint,
        unit: MPI_Aint,
        flavor: Flavor,
        model: c_int,
    ) -> Self {
        let flavor = match flavor {
            Flavor::Existing => host::WIN_FLAVOR_CREATE,
            Flavor::Allocated => host::WIN_FLAVOR_ALLOCATE,
            Flavor::Shared => host::WIN_FLAVOR_SHARED,
            Flavor::Dynamic => host::WIN_FLAVOR_DYNAMIC,
        };
        let unit = unit.try_into().unwrap_or(host::UNDEFINED);
        Self { base: base.expose_provenance() as MPI_Aint, size, unit, flavor, model }
    }

    fn get(&self, key: c_int, language: Language) -> Option<MPI_Aint> {
        let integer = |value: &c_int| (address(value), *value as MPI_Aint);
        let attributes = [
            (host::WIN_BASE, (self.base, self.base)),
            (host::WIN_SIZE, (address(&self.size), self.size)),
            (host::WIN_DISP_UNIT, integer(&self.unit)),
            (host::WIN_CREATE_FLAVOR, integer(&self.flavor)),
            (host::WIN_MODEL, integer(&self.model)),
        ];
        let is_fortran = language == Language::Fortran;
        // MPICH's Fortran names for these keys are one higher.
        let matches = |known| key == known || cfg!(mpich) && is_fortran && key == known + 1;
        let (_, (in_c, in_fortran)) = attributes.into_iter().find(|&(known, _)| matches(known))?;
        Some(if is_fortran { in_fortran } else { in_c })
    }
}

impl Window {
    /// The attribute under `key`. Fails if there is none and `key` is no key either.
    fn attribute(&self, key: c_int) -> Outcome<Option<Arc<Attribute>>> {
        let found = lock(&self.state).attributes.iter().find(|set| set.key.number == key).cloned();
        if found.is_some() || lock(&KEYS).contains_key(&key) {
            Ok(found)
        } else {
            Err(unknown_key(key))
        }
    }

    pub fn get_attribute(
        &self,
        key: c_int,
        value: Out<MPI_Aint>,
        flag: Out<c_int>,
        language: Language,
    ) -> Outcome {
        let found = match self.predefined.get(key, language) {
            None => self.attribute(key)?.map(|attribute| attribute.as_seen_by(language)),
            predefined => predefined,
        };
        flag.set(found.is_some().into())?;
        found.map_or(Ok(()), |found| value.set(found))
    }

    pub fn set_attribute(&self, number: c_int, value: MPI_Aint, set_by: Language) -> Outcome {
        let key = lock(&KEYS).get(&number).cloned().ok_or_else(|| unknown_key(number))?;
        if let Some(old) = self.attribute(number)? {
            self.delete(&old)?;
        }
        lock(&self.state).attributes.push(Arc::new(Attribute { key, value, set_by }));
        Ok(())
    }

    /// Runs the callback, and removes the attribute if that agrees.
    fn delete(&self, attribute: &Arc<Attribute>) -> Outcome {
        let (key, deleter) = (attribute.key.number, lock(&attribute.key.deleter).clone());
        // SAFETY: the program registered the callback with this signature.
        let code = unsafe {
            match deleter {
                Deleter::C(None, _) => SUCCESS,
                Deleter::C(Some(function), state) => {
                    function(self.handle, key, attribute.as_seen_by(Language::C) as _, state)
                }
                Deleter::Fortran(deleter) => deleter(self.handle, key, attribute),
            }
        };
        if code != SUCCESS {
            let cause = format!("{}: the delete callback of key {key} failed", self.name());
            return Err(Failure::new(code, cause));
        }
        lock(&self.state).attributes.retain(|other| !Arc::ptr_eq(other, attribute));
        Ok(())
    }

    /// Deletes all attributes, the newest first.
    pub fn delete_attributes(&self) -> Outcome {
        let newest = || lock(&self.state).attributes.last().cloned();
        std::iter::from_fn(newest).try_for_each(|attribute| self.delete(&attribute))
    }
}

export! {
    fn MPI_Win_create_keyval(
        _copy: ffi::MPI_Win_copy_attr_function, delete: ffi::MPI_Win_delete_attr_function,
        key: Out<c_int>, state: *mut c_void,
    ) -> c_int {
        serve_without_window("MPI_Win_create_keyval", || {
            key.checked()?;
            key.set(create_key(Deleter::C(delete, state))?)
        })
    }

    fn MPI_Win_free_keyval(key: Out<c_int>) -> c_int {
        serve_without_window("MPI_Win_free_keyval", || {
            let number = key.get()?;
            let _freed = lock(&KEYS).remove(&number).ok_or_else(|| unknown_key(number))?;
            key.set(host::KEYVAL_INVALID)
        })
    }

    fn MPI_Win_set_attr(win: MPI_Win, key: c_int, value: *mut c_void) on any win {
        win.set_attribute(key, value.expose_provenance() as MPI_Aint, Language::C)
    }

    fn MPI_Win_get_attr(
        win: MPI_Win, key: c_int, value: Out<MPI_Aint>, flag: Out<c_int>,
    ) on any win {
        win.get_attribute(key, value, flag, Language::C)
    }

    fn MPI_Win_delete_attr(win: MPI_Win, key: c_int) on any win {
        win.attribute(key)?.map_or(Ok(()), |attribute| win.delete(&attribute))
    }
}
