//! Builds the drop-in and the programs in `tests/programs`, and runs one on the other.
//!
//! The compilers are `$MPICC` and `$MPIFC`, or else `mpicc` and `mpifort`.

#![allow(dead_code, reason = "each test binary uses a part")]

#[path = "../../../tests/launch/mod.rs"]
pub mod launch;

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::{env, fs};

pub use launch::Job;

/// The library under test: `$DROP_IN`, such as that of a distribution, or else [`BUILT`].
pub static LIBRARY: LazyLock<PathBuf> =
    LazyLock::new(|| env::var_os("DROP_IN").map_or_else(|| BUILT.clone(), PathBuf::from));

/// Cargo does not build a C library for a package's tests, so they ask for it.
pub static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    let (profile, folder) =
        if cfg!(debug_assertions) { ("dev", "debug") } else { ("release", "release") };
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--package", env!("CARGO_PKG_NAME"), "--profile", profile]);
    output_of(cargo.arg("--target-dir").arg(target));
    target.join(folder).join("libfarside_mpi.so")
});

/// What a command prints. Panics unless it succeeds.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed:\n{errors}");
    String::from_utf8(output.stdout).unwrap()
}

pub fn is_soaking() -> bool {
    env::var_os("FARSIDE_SOAK").is_some_and(|soak| soak == "1")
}

pub fn tool(variable: &str, default: &str) -> OsString {
    env::var_os(variable).unwrap_or_else(|| default.into())
}

/// The interpreter, unless none was asked for and the usual one has no mpi4py.
pub fn python() -> Option<OsString> {
    let python = tool("PYTHON", "python3");
    let has_mpi4py = Command::new(&python).args(["-c", "import mpi4py"]).output();
    if env::var_os("PYTHON").is_none() && !has_mpi4py.is_ok_and(|ran| ran.status.success()) {
        eprintln!("skipped: python3 has no mpi4py; scripts/test installs it");
        return None;
    }
    Some(python)
}

pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(name)
}

/// A test's empty folder. Tests take turns, because the ranks of one job spin on every core.
pub struct Workshop {
    pub folder: PathBuf,
    _turn: MutexGuard<'static, ()>,
}

impl Workshop {
    pub fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let test = std::thread::current().name().unwrap().to_owned();
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("drop-in").join(test);
        _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(&folder).unwrap();
        Self { folder, _turn: turn }
    }

    /// Compiles `name.c`.
    pub fn c(&self, name: &str) -> PathBuf {
        self.c_with(name, ["-pthread"])
    }

    pub fn c_with(&self, name: &str, flags: impl IntoIterator<Item: AsRef<OsStr>>) -> PathBuf {
        self.compile(tool("MPICC", "mpicc"), &format!("{name}.c"), flags)
    }

    /// Compiles `bindings.F90` for one of its bindings, together with `bindings.c`.
    pub fn fortran(&self, binding: &str, flags: &[String]) -> PathBuf {
        let object = self.c_with("bindings", ["-c"]);
        let own = [format!("-D{binding}").into(), object.into_os_string()];
        let flags = own.into_iter().chain(flags.iter().map(OsString::from));
        self.compile(tool("MPIFC", "mpifort"), "bindings.F90", flags)
    }

    /// What each of two ranks writes to standard error, with one variable set. They write to the
    /// files `stderr-RANK` in their working folder, as a launcher may cut and mix their lines.
    #[track_caller]
    pub fn stderr_by_rank(&self, program: &Path, variable: &str, value: &str) -> [String; 2] {
        let job = after_script(2, r#"cd "$WORKSHOP"; exec 2>"stderr-$rank""#, program);
        let outcome = job.env("WORKSHOP", &self.folder).env(variable, value).run();
        let read = |rank| fs::read_to_string(self.folder.join(format!("stderr-{rank}")));
        let texts = [0, 1].map(|rank| read(rank).unwrap_or_default());
        assert!(outcome.status.success(), "the job failed\n{outcome}{}", texts.concat());
        texts
    }

    pub fn compile(
        &self,
        compiler: OsString,
        file: &str,
        flags: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> PathBuf {
        let product = self.folder.join(file.replace('.', "-"));
        let mut command = Command::new(compiler);
        output_of(
            command.current_dir(&self.folder).arg(source(file)).args(flags).arg("-o").arg(&product),
        );
        product
    }
}

/// Preloads the drop-in by way of the search path, which may hold spaces.
pub fn preload(job: Job) -> Job {
    let inherited = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let folders =
        [LIBRARY.parent().unwrap().into()].into_iter().chain(env::split_paths(&inherited));
    let job = if is_soaking() { job.seconds(1200) } else { job };
    job.env("LD_LIBRARY_PATH", env::join_paths(folders).unwrap())
        .env("LD_PRELOAD", LIBRARY.file_name().unwrap())
}

pub fn preloaded(ranks: usize, program: impl AsRef<OsStr>) -> Job {
    preload(Job::new(ranks, program))
}

/// A preloaded job in which each rank first runs a shell script that is given its `$rank`.
pub fn after_script(ranks: usize, script: &str, program: &Path) -> Job {
    let script = format!(r#"rank=${{PMIX_RANK:-$PMI_RANK}}; {script}; exec "$@""#);
    preloaded(ranks, "sh").args(["-ec", &script, "sh"]).args([program])
}

/// Runs a program that checks itself on three ranks, of which only the last sends messages.
#[track_caller]
pub fn passes_with_both_kinds_of_peer(program: &Path, arguments: &[&str]) {
    let script = r#"[ "$rank" != 2 ] || export FARSIDE_SHARED_MEMORY=off"#;
    let job = after_script(3, script, program).args(arguments);
    job.env("FARSIDE_STATS", "1").succeeds().says("passed").says(" 0 sent ");
}

/// Runs a program that checks itself, with mapped peers and again with messages.
#[track_caller]
pub fn passes(ranks: usize, program: impl AsRef<OsStr>, arguments: &[&str]) {
    for shared_memory in ["on", "off"] {
        let job = preloaded(ranks, &program).args(arguments);
        job.env("FARSIDE_SHARED_MEMORY", shared_memory).succeeds().says("passed");
    }
}

/// Panics unless `library` defines every function of the host that takes a window or may
/// communicate.
pub fn assert_replaces_the_host(library: &Path) {
    let mut compiler = Command::new(tool("MPICC", "mpicc"));
    let header = output_of(compiler.arg("-E").arg(source("extensions.h")));
    let symbols = output_of(Command::new("nm").args(["-D", "--defined-only"]).arg(library));
    let defined: HashSet<_> = symbols.split_whitespace().collect();

    let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let mut found = 0;
    for declaration in header.split(';').filter(|text| !text.contains("typedef")) {
        let words: Vec<_> = declaration.split(|letter| !is_word(letter)).collect();
        let is_profiled = |word: &&&str| word.starts_with("PMPI_") || word.starts_with("PMPIX_");
        let handles = ["MPI_Win", "MPI_Comm", "MPI_Request", "MPI_File", "MPI_Datatype"];
        let Some(name) = words.iter().find(is_profiled) else { continue };
        let is_harmless = name.starts_with("PMPI_T_")
            || name.ends_with("_f2c")
            || ["PMPI_Abort", "PMPIX_Request_is_complete"].contains(name);
        if words.contains(&"MPI_Win")
            || (!is_harmless && handles.iter().any(|it| words.contains(it)))
        {
            assert!(defined.contains(name) && defined.contains(&name[1..]), "{name} is missing");
            found += 1;
        }
    }
    assert!(found > 250, "the header declares only {found} such functions");
}
