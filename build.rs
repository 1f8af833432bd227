//! Compiles the kernels for the C floating-point types, and the wrapper of `MPI_Finalize`.

const SOURCES: [&str; 2] = ["src/memory/reduce/wide.c", "src/transport/mpi/finalize.c"];

fn main() {
    for source in SOURCES {
        println!("cargo:rerun-if-changed={source}");
    }
    cc::Build::new().files(SOURCES).compile("farside_c");
}
