//! Lists the stubs: one for each line of the file `$FARSIDE_EXPORTS`, which `scripts/dist` writes.

use std::path::PathBuf;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-env-changed=FARSIDE_EXPORTS");
    let names = env::var("FARSIDE_EXPORTS").map_or(String::new(), |path| {
        println!("cargo::rerun-if-changed={path}");
        fs::read_to_string(path).expect("cannot read FARSIDE_EXPORTS")
    });
    let list: String = names.lines().map(|name| format!("{name:?} ")).collect();
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    fs::write(folder.join("stubs.rs"), format!("stubs![{list}]")).expect("cannot write");

    // Only the older kind of hash table says how many symbols there are.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libfarside_mpi.so,--hash-style=both");
    // The address of a stub must be the stub's own, whoever else defines its name.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-Bsymbolic");
}
