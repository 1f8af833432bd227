//! The standard's error classes.

macro_rules! classes {
    ($($name:ident = $value:ident),+ $(,)?) => {
        $(pub const $name: i32 = mpi::ffi::$value as i32;)+

        /// The name of a class in `mpi.h`, if Farside raises it.
        pub fn name(class: i32) -> Option<&'static str> {
            match class {
                $($name => Some(stringify!($value)),)+
                _ => None,
            }
        }
    };
}

classes! {
    ARG = MPI_ERR_ARG, ASSERT = MPI_ERR_ASSERT, BASE = MPI_ERR_BASE, BUFFER = MPI_ERR_BUFFER,
    COMM = MPI_ERR_COMM, COUNT = MPI_ERR_COUNT, DISP = MPI_ERR_DISP, GROUP = MPI_ERR_GROUP,
    INFO_VALUE = MPI_ERR_INFO_VALUE, INTERN = MPI_ERR_INTERN, KEYVAL = MPI_ERR_KEYVAL,
    LOCKTYPE = MPI_ERR_LOCKTYPE, NO_MEM = MPI_ERR_NO_MEM, OP = MPI_ERR_OP,
    OTHER = MPI_ERR_OTHER, RANK = MPI_ERR_RANK, RMA_ATTACH = MPI_ERR_RMA_ATTACH,
    RMA_FLAVOR = MPI_ERR_RMA_FLAVOR, RMA_RANGE = MPI_ERR_RMA_RANGE,
    RMA_SHARED = MPI_ERR_RMA_SHARED, RMA_SYNC = MPI_ERR_RMA_SYNC, SIZE = MPI_ERR_SIZE,
    TRUNCATE = MPI_ERR_TRUNCATE, TYPE = MPI_ERR_TYPE, WIN = MPI_ERR_WIN,
    UNSUPPORTED_OPERATION = MPI_ERR_UNSUPPORTED_OPERATION,
}
