//! Turns the declarations of the preprocessed `mpi.h` into input for `src/wrappers.rs`.

use std::collections::BTreeMap;

/// What `src` defines itself, apart from the functions that take a window.
const WRITTEN_BY_HAND: &str = "
    MPI_Init MPI_Init_thread MPI_Query_thread MPI_Finalize MPI_Session_init MPI_Session_finalize
    MPI_Alloc_mem MPI_Free_mem MPI_Group_free MPI_Errhandler_free MPI_Error_string
    MPI_Win_create_keyval MPI_Win_free_keyval MPI_Win_create_errhandler
    MPIX_Win_create_errhandler_x MPI_Wait MPI_Waitall MPI_Waitany MPI_Waitsome MPI_Test MPI_Testall
    MPI_Testany MPI_Testsome MPI_Request_free MPI_Request_get_status MPI_Request_get_status_all
    MPI_Request_get_status_any MPI_Request_get_status_some MPI_Start MPI_Startall MPIX_Async_start
    MPI_Comm_spawn MPI_Comm_spawn_multiple MPI_Intercomm_merge MPI_Type_set_attr MPI_Type_free
    MPI_Barrier MPI_Recv MPI_Probe MPI_Iprobe MPI_Comm_disconnect MPI_Type_vector
    MPI_Type_create_subarray";
const WRITTEN_BY_HAND_UNLESS_OPEN_MPI: &str = "MPI_Comm_set_attr MPI_Attr_put MPI_Comm_free";
/// Functions that any thread may call at any time, or that share nothing with communication.
const LEFT_ALONE: &str = "
    MPI_Abort MPI_Initialized MPI_Finalized MPI_Is_thread_main MPI_Get_version
    MPI_Get_library_version MPI_Pcontrol MPI_Wtime MPI_Wtick MPI_Aint_add MPI_Aint_diff
    MPI_Abi_get_version MPIX_Request_is_complete";

/// A function of the header, with each type as its words, such as `["MPI_Request", "*"]`.
struct Function<'a> {
    name: &'a str,
    result: &'a str,
    parameters: Vec<Vec<&'a str>>,
}

pub fn generate(header: &str) -> String {
    let is_open_mpi = header.contains("ompi_mpi_comm_world");
    let code: Vec<_> = header.lines().filter(|line| !line.starts_with('#')).collect();
    let code = code.join(" ").replace('*', " * ").replace('[', " * [");
    let functions: BTreeMap<_, _> =
        code.split(';').filter_map(Function::parse).map(|found| (found.name, found)).collect();
    let wanted = functions.values().filter(|function| function.needs_wrapper(is_open_mpi));
    let mut wrappers = BTreeMap::new();
    for function in wanted {
        // Open MPI 4 has the persistent collectives of Open MPI 5 as extensions.
        let is_extension = is_open_mpi && function.is_persistent_collective();
        let older_name = is_extension.then(|| function.name.replace("MPI_", "MPIX_"));
        for name in older_name.into_iter().chain([function.name.into()]) {
            wrappers.insert(name.clone(), function.wrapper(&name, is_open_mpi));
        }
    }
    wrappers.into_values().collect()
}

impl<'a> Function<'a> {
    /// Reads the declaration of a function's profiling name, which begins with a `P`.
    fn parse(declaration: &'a str) -> Option<Self> {
        let (before, rest) = declaration.split_once(" P").filter(|(_, rest)| is_mpi(rest))?;
        let (name, rest) = rest.split_once('(')?;
        let parameters = rest.split_once(')')?.0.split(',');
        let words = |text: &'a str| text.split_whitespace().filter(|word| *word != "const");
        let parameters = parameters.map(|text| words(text).collect::<Vec<_>>());
        Some(Self {
            name: name.trim(),
            result: before.split_whitespace().last()?,
            parameters: parameters.filter(|words| !matches!(words[..], [] | ["void"])).collect(),
        })
    }

    fn needs_wrapper(&self, is_open_mpi: bool) -> bool {
        let is_in = |names: &str| names.split_whitespace().any(|name| name == self.name);
        let has_window =
            self.result == "MPI_Win" || self.parameters.iter().any(|words| words[0] == "MPI_Win");
        let is_written = has_window
            || is_in(WRITTEN_BY_HAND)
            || (!is_open_mpi && is_in(WRITTEN_BY_HAND_UNLESS_OPEN_MPI));
        let is_harmless =
            is_in(LEFT_ALONE) || self.name.starts_with("MPI_T_") || self.name.ends_with("_f2c");
        !is_written && !is_harmless
    }

    /// The name of the last parameter whose type is `base`, or a pointer to it.
    fn parameter(&self, base: &str, is_pointer: bool) -> Option<String> {
        let fits = |words: &Vec<_>| words[0] == base && words.contains(&"*") == is_pointer;
        self.parameters.iter().rposition(fits).map(|index| format!("a{index}"))
    }

    fn is_persistent_collective(&self) -> bool {
        let is_partitioned = matches!(self.name, "MPI_Psend_init" | "MPI_Precv_init");
        self.name.ends_with("_init")
            && self.parameter("MPI_Info", false).is_some()
            && !is_partitioned
    }

    /// What `src/datatype/spares.rs` has to do before the call.
    fn effect_on_spare_types(&self, is_open_mpi: bool) -> Option<String> {
        let let_go = || Some(format!("spares::let_go({})", self.parameter("MPI_Datatype", false)?));
        let makes_type = self.parameter("MPI_Datatype", true).is_some();
        match self.name.trim_end_matches("_c") {
            "MPI_Type_create_keyval" => Some("spares::stop()".into()),
            // Open MPI gives copies of the inner types, and MPICH further references.
            "MPI_Type_get_contents" if is_open_mpi => None,
            "MPI_Type_get_contents" | "MPI_Type_create_struct" => {
                Some("spares::let_all_go()".into())
            }
            // Open MPI's Fortran sets attributes by a way of its own.
            "MPI_Type_c2f" | "MPI_Type_toint" if is_open_mpi => let_go(),
            name if name == "MPI_Type_set_name" || name.ends_with("_init") || makes_type => {
                let_go()
            }
            _ => None,
        }
    }

    fn wrapper(&self, name: &str, is_open_mpi: bool) -> String {
        let declare = |(index, words): (_, &Vec<_>)| format!("a{index}: {}", rust_type(words));
        let parameters: Vec<_> = self.parameters.iter().enumerate().map(declare).collect();
        let reduction = self.parameter("MPI_Op", false).zip(self.parameter("MPI_Request", true));
        let is_persistent = self.name.contains("_init");
        let reduction =
            reduction.map(|(op, request)| format!(", reduces({op}, {request}, {is_persistent})"));
        let before = self.effect_on_spare_types(is_open_mpi).map(|call| format!(", after {call}"));
        format!(
            "wrapper!({name}({}) -> {}{}{});\n",
            parameters.join(", "),
            rust_type(&[self.result]),
            reduction.unwrap_or_default(),
            before.unwrap_or_default()
        )
    }
}

fn is_mpi(name: &str) -> bool {
    name.starts_with("MPI_") || name.starts_with("MPIX_")
}

fn rust_type(words: &[&str]) -> String {
    match words[0] {
        _ if words.contains(&"*") => "*mut c_void".into(),
        "int" => "c_int".into(),
        "void" => "()".into(),
        name if is_mpi(name) => format!("ffi::{name}"),
        _ => panic!("mpi.h has a type that cannot be wrapped: {}", words.join(" ")),
    }
}
