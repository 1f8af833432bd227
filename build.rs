//! Compiles the kernels for the C floating-point types.

fn main() {
    println!("cargo:rerun-if-changed=src/memory/wide.c");
    cc::Build::new().file("src/memory/wide.c").compile("farside_wide");
}
