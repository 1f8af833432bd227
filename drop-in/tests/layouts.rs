//! C programs that check what datatypes cost, and which bytes they leave alone.

mod support;

use support::{Workshop, passes};

#[test]
fn a_datatype_takes_memory_by_its_description() {
    passes(2, Workshop::new().c("nested_types"), &[]);
}

#[test]
fn accumulates_on_pairs_write_only_the_members() {
    passes(2, Workshop::new().c("pair_padding"), &[]);
}
