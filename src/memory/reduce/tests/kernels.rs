//! Every operation on every element, at any alignment and stride, against the reference.

use bytemuck::Contiguous;
use fastrand::Rng;

use crate::memory::reference::{self, Scalar};
use crate::memory::{Element, Kernel, Op, Run, Sink, Source, Update};
use crate::testing::{for_each_seed, random_bytes};

fn kernels() -> impl Iterator<Item = Kernel> {
    let ops = || (0..).map_while(Op::from_integer);
    let on = move |element| ops().filter_map(move |op| Kernel::new(op, element).ok());
    (0..).map_while(Element::from_integer).flat_map(on)
}

#[test]
fn the_kernels_are_those_that_mpi_defines() {
    let count = |element| kernels().filter(|kernel| kernel.element() == element).count();
    // Each has `Replace` and `NoOp` too.
    let expected = [(Element::U128, 10), (Element::F16, 4), (Element::LongDouble, 4)];
    let more =
        [(Element::ComplexF16, 2), (Element::ComplexLongDouble, 2), (Element::PairI16I32, 2)];
    expected.into_iter().chain(more).for_each(|(element, ops)| assert_eq!(count(element), ops + 2));
    assert_eq!(kernels().count(), 10 * 12 + 5 * 6 + 5 * 4 + 10 * 4);
}

#[test]
fn the_reference_writes_floats_as_the_machine_does() {
    let mut bytes = [0; 8];
    reference::write(Element::F64, (-37, 0), &mut bytes);
    assert_eq!(
        (f64::from_ne_bytes(bytes), reference::read(Element::F64, &bytes)),
        (-37.0, (-37, 0))
    );
}

/// Memory that holds a run of elements among random bytes, and where each element starts.
fn memory(
    random: &mut Rng,
    element: Element,
    each: usize,
    count: usize,
) -> (Vec<u8>, Run, Vec<usize>) {
    let (size, start) = (element.size(), random.usize(..16));
    let step = size * each + random.usize(..3) * random.usize(..9);
    let mut blocks: Vec<_> = (0..count).map(|index| start + index * step).collect();
    let stride = if random.bool() { step as isize } else { -(step as isize) };
    if stride < 0 {
        blocks.reverse();
    }
    let run = Run { offset: blocks[0] as isize, len: size * each, count, stride };
    let starts: Vec<_> =
        blocks.iter().flat_map(|block| (0..each).map(move |index| block + index * size)).collect();
    let mut bytes = random_bytes(random, start + count * step + 16);
    for &at in &starts {
        // Small values make ties and zeros; integers also keep their random bits, to overflow.
        if !element.is_integer() || random.bool() {
            reference::write(element, (random.i128(-3..=3), random.i128(-9..=9)), &mut bytes[at..]);
        }
    }
    (bytes, run, starts)
}

/// Checks `count` blocks of `each` elements.
fn check(random: &mut Rng, kernel: Kernel, each: usize, count: usize) {
    let (element, size) = (kernel.element(), kernel.element().size());
    let (mut target, to, targets) = memory(random, element, each, count);
    let (operand, from, operands) = memory(random, element, each, count);
    let mut expected = target.clone();
    for (&to, &from) in targets.iter().zip(&operands) {
        reference::combine(kernel, &mut expected[to..][..size], &operand[from..][..size]);
    }
    // SAFETY: the runs lie in their vectors.
    let (sink, operand) =
        unsafe { (Sink::new(target.as_mut_ptr(), to), Source::new(operand.as_ptr(), from)) };
    let update = Update::Combine { kernel, operand, old: None };
    if each == 1 && count == 1 && sink.is_word() {
        update.apply_atomically(sink);
    } else {
        update.apply_plainly(sink);
    }
    if let (Scalar::Float(..), _) = reference::scalars(element) {
        // Zeros have signs and long doubles have padding, so floats are compared as numbers.
        for &at in &targets {
            let [found, wanted] =
                [&target, &expected].map(|all| reference::read(element, &all[at..]));
            assert_eq!(found, wanted, "{kernel:?}");
            target[at..][..size].copy_from_slice(&expected[at..][..size]);
        }
    }
    assert_eq!(target, expected, "{kernel:?}");
}

#[test]
fn every_kernel_agrees_with_the_reference() {
    for_each_seed(60, |seed| {
        let random = &mut Rng::with_seed(seed);
        for kernel in kernels() {
            // One word, a few elements, and enough for the widest vectors and their remainder.
            let many = random.usize(1..600) / kernel.element().size() + 1;
            let each = [1, 1, random.usize(2..8), many][random.usize(..4)];
            let count = [1, 1, 3][random.usize(..3)];
            check(random, kernel, each, count);
        }
    });
}

/// Only some of these elements are aligned, and so take a CPU atomic.
#[test]
fn every_kernel_agrees_with_the_reference_on_a_word() {
    for_each_seed(500, |seed| {
        let random = &mut Rng::with_seed(seed);
        kernels().for_each(|kernel| check(random, kernel, 1, 1));
    });
}

#[test]
fn every_kernel_agrees_with_the_reference_on_a_long_block() {
    for_each_seed(1, |seed| {
        let random = &mut Rng::with_seed(seed);
        for kernel in kernels() {
            let each = ((128 << 10) + random.usize(32..1000)) / kernel.element().size();
            check(random, kernel, each, 1);
        }
    });
}
