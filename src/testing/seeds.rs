//! Runs a random test on many seeds, and names the one that fails.

use std::env;
use std::panic::{self, AssertUnwindSafe};
use std::sync::LazyLock;

use fastrand::Rng;

const SOAK_FACTOR: u64 = 20;

/// Runs `test` on the first `count` seeds, or on more with `FARSIDE_SOAK=1`. `FARSIDE_SEED` picks
/// one seed instead, or a range such as `0..100000`.
pub fn for_each_seed(count: u64, test: impl Fn(u64)) {
    let number = |text: &str| -> u64 {
        text.trim().parse().expect("FARSIDE_SEED is a number, or a range such as 0..1000")
    };
    let seeds = match env::var("FARSIDE_SEED") {
        Ok(text) => match text.split_once("..") {
            Some((first, end)) => number(first)..number(end),
            None => number(&text)..number(&text) + 1,
        },
        Err(_) if env::var("FARSIDE_SOAK").is_ok_and(|soak| soak == "1") => 0..count * SOAK_FACTOR,
        Err(_) => 0..count,
    };
    for seed in seeds {
        if panic::catch_unwind(AssertUnwindSafe(|| test(seed))).is_err() {
            panic!("replay this with FARSIDE_SEED={seed}");
        }
    }
}

/// Whether `FARSIDE_SEED` names one seed, so that a test should tell what it does.
pub fn is_replay() -> bool {
    static IS_REPLAY: LazyLock<bool> =
        LazyLock::new(|| env::var("FARSIDE_SEED").is_ok_and(|seeds| !seeds.contains("..")));
    *IS_REPLAY
}

pub fn random_bytes(random: &mut Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    random.fill(&mut bytes);
    bytes
}
