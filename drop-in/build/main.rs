//! Compiles the host's constants, tells the crate which optional calls the host has, and writes
//! a wrapper for each function of `mpi.h`.

mod wrappers;

use std::path::PathBuf;
use std::{env, fs};

/// Each `cfg` of the crate, with the words in `mpi.h` that turn it on. The first three are ABIs.
const FEATURES: [(&str, &str); 10] = [
    ("open_mpi", "ompi_mpi_comm_world"),
    ("mpich", "typedef int MPI_Comm;"),
    ("standard_abi", "struct MPI_ABI_Comm"),
    ("large_counts", "PMPI_Put_c"),
    ("sessions", "PMPI_Session_init"),
    ("status_arrays", "PMPI_Request_get_status_all"),
    ("integer_handles", "PMPI_Win_toint"),
    ("stateful_errhandlers", "PMPIX_Win_create_errhandler_x"),
    ("async_hook", "PMPIX_Async_start"),
    ("intel_mpi", "PMPIX_Win_create_notify"),
];
const CONSTANTS: &str = "src/host/constants.c";

fn main() {
    println!("cargo::rerun-if-changed={CONSTANTS}");
    let host = build_probe_mpi::probe().expect("no MPI library found: set MPICC to its mpicc");
    let mut compiler = cc::Build::new();
    compiler.file(CONSTANTS).includes(&host.include_paths);
    if let Some(mpicc) = &host.mpicc {
        compiler.compiler(mpicc);
    }
    compiler.compile("farside_mpi_constants");

    let header = String::from_utf8_lossy(&compiler.expand()).into_owned();
    for (feature, name) in FEATURES {
        println!("cargo::rustc-check-cfg=cfg({feature})");
        if header.contains(name) {
            println!("cargo::rustc-cfg={feature}");
        }
    }

    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    fs::write(folder.join("wrappers.rs"), wrappers::generate(&header)).expect("cannot write");

    // The library is preloaded into shells and interpreters too, which cannot find the host's.
    for folder in &host.lib_paths {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-rpath,{}", folder.display());
    }
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libfarside_mpi.so,-Bsymbolic");
}
