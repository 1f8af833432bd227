//! Takes the stubs out of the way, so that a call costs what it would with the drop-in preloaded.
//!
//! The loader finds a name in this library's table of symbols, and stores the address in the
//! caller's table of addresses. Both are changed here. Each change is one store of a word, and a
//! stub that is missed still leads to the right function.

use std::collections::BTreeMap;
use std::ffi::CStr;

use crate::Address;
use crate::choice::own_name;
use crate::elf::Object;
use crate::stubs::STUBS;

/// Has each stub's name mean what `function` gives for it, or else no longer be defined here.
pub fn rebind(function: impl Fn(&CStr) -> Option<Address>) {
    let objects = Object::all();
    let own = objects.iter().find(|it| *it.path == *own_name()).expect("this library is loaded");
    let stubs: BTreeMap<_, _> = STUBS.iter().map(|stub| (stub.name(), stub)).collect();

    // For lazy binding, for `dlsym`, and for libraries that are loaded later.
    let (mut changes, mut by_address) = (Vec::new(), BTreeMap::new());
    for symbol in own.symbols() {
        let Some(stub) = stubs.get(symbol.name) else { continue };
        let target = function(symbol.name);
        target.inspect(|&target| stub.lead_to(target));
        by_address.insert(symbol.address, (stub.name(), target));
        // The value counts from the library's base. The loader takes a zero for no definition.
        let value = target.map_or(0, |target| target.addr().get().wrapping_sub(own.base));
        changes.push((symbol.value, value));
    }
    own.store(changes);

    // For the references that are bound already.
    for object in objects.iter().filter(|object| object.base != own.base) {
        let changes = object.references().filter_map(|reference| {
            let &(name, target) = by_address.get(&reference.address)?;
            let target = target.or_else(|| object.library.symbol(name));
            let address = target.map(|it| it.addr().get()).or(reference.is_weak.then_some(0))?;
            Some((reference.place, address))
        });
        object.store(changes.collect());
    }
}
