//! The arguments from which the host built a datatype (MPI 4.1, section 5.1.13).

use std::ffi::c_int;

use mpi::ffi::{MPI_Aint, MPI_Count, MPI_Datatype};
use smallvec::SmallVec;

use super::Datatype;
use crate::failure::{Failure, Outcome, class};
use crate::host::{self, constructors, next};

/// The constructor of a datatype.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Combiner {
    Named,
    F90Integer,
    F90Real,
    F90Complex,
    Dup,
    Resized,
    Contiguous,
    Vector,
    Hvector,
    Indexed,
    Hindexed,
    IndexedBlock,
    HindexedBlock,
    Struct,
    Subarray,
    Darray,
    ValueIndex,
}

use Combiner::*;

/// In the order of `host::COMBINERS`.
#[rustfmt::skip]
const COMBINERS: [Combiner; 17] = [
    Named, F90Integer, F90Real, F90Complex, Dup, Resized, Contiguous, Vector, Hvector, Indexed,
    Hindexed, IndexedBlock, HindexedBlock, Struct, Subarray, Darray, ValueIndex,
];

impl Combiner {
    /// Whether such types live for ever and must not be freed.
    pub fn is_predefined(self) -> bool {
        matches!(self, Named | F90Integer | F90Real | F90Complex | ValueIndex)
    }
}

/// So many arguments need no allocation; enough for a subarray of three dimensions.
const FEW: usize = 12;
type List<T> = SmallVec<T, FEW>;

pub struct Contents {
    pub combiner: Combiner,
    /// The constructor's numeric arguments in the order of its signature, arrays flattened.
    pub numbers: List<isize>,
    /// The types that it was given. Derived ones are references that this struct frees.
    pub types: List<MPI_Datatype>,
}

/// A combiner, and how many integers, addresses, large counts and types it was given.
fn envelope(handle: MPI_Datatype) -> Outcome<(Combiner, [usize; 4])> {
    let (code, lengths) = constructors::envelope(handle)?;
    let Some(position) = host::COMBINERS.iter().position(|&known| known == code) else {
        return Err(Failure::new(
            class::TYPE,
            format!("a datatype has the unknown combiner {code}"),
        ));
    };
    Ok((COMBINERS[position], lengths))
}

impl Contents {
    pub fn of(handle: MPI_Datatype) -> Outcome<Self> {
        let (combiner, lengths) = envelope(handle)?;
        if combiner == Named {
            return Ok(Self { combiner, numbers: List::new(), types: List::new() });
        }
        let mut integers: List<c_int> = List::from_elem(0, lengths[0]);
        let mut addresses: List<MPI_Aint> = List::from_elem(0, lengths[1]);
        let mut large: List<MPI_Count> = List::from_elem(0, lengths[2]);
        let mut types = List::from_elem(host::DATATYPE_NULL, lengths[3]);
        constructors::contents(handle, &mut integers, &mut addresses, &mut large, &mut types)?;

        // Addresses and large counts follow the integers in every signature but these two.
        let split = match combiner {
            Subarray => 1,
            Darray => 3,
            _ => integers.len(),
        };
        let (before, after) = integers.split_at(split);
        let mut numbers = List::from_elem(0, lengths[..3].iter().sum());
        let places = &mut numbers[..];
        (before.iter().map(|&integer| integer as isize))
            .chain(addresses.iter().map(|&address| address as isize))
            .chain(large.iter().map(|&count| count as isize))
            .chain(after.iter().map(|&integer| integer as isize))
            .enumerate()
            .for_each(|(index, number)| places[index] = number);
        Ok(Self { combiner, numbers, types })
    }
}

impl Drop for Contents {
    fn drop(&mut self) {
        for handle in &mut self.types {
            if is_predefined(*handle).is_ok_and(|is_predefined| !is_predefined) {
                // SAFETY: the host gave us this reference. Our own `MPI_Type_free` would forget a
                // type that the running call may be using.
                unsafe { next::PMPI_Type_free(handle) };
            }
        }
    }
}

pub fn is_predefined(handle: MPI_Datatype) -> Outcome<bool> {
    match Datatype::known(handle) {
        Some(datatype) => Ok(datatype.is_predefined),
        None => Ok(envelope(handle)?.0.is_predefined()),
    }
}
