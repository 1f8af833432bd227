//! The wheel and the tarball in the folder `$DIST`, as `scripts/dist` writes them.

mod support;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use support::launch::launcher;
use support::{Job, Workshop, assert_replaces_the_host, output_of, python, source, tool};

/// The package whose name ends so, unless there is no distribution.
fn package(ending: &str) -> Option<PathBuf> {
    let Some(folder) = env::var_os("DIST") else {
        eprintln!("skipped: DIST is not set; scripts/test builds the packages");
        return None;
    };
    let mut files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    Some(files.find(|file| file.to_string_lossy().ends_with(ending)).expect(ending))
}

/// A fresh Python environment with the wheel.
static ENVIRONMENT: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let wheel = package(".whl")?;
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("an environment");
    output_of(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&folder));
    let mut pip = Command::new(folder.join("bin/python"));
    output_of(pip.args(["-m", "pip", "install", "--no-index"]).arg(wheel));
    Some(folder)
});

fn installed(file: &str) -> Option<PathBuf> {
    ENVIRONMENT.as_ref().map(|folder| folder.join(file))
}

/// The folder from which the tests' interpreter imports mpi4py.
fn folder_of_mpi4py() -> Option<OsString> {
    let script = "import mpi4py; print(mpi4py.__path__[0] + '/..', end='')";
    Some(output_of(Command::new(python()?).args(["-c", script])).into())
}

#[test]
fn the_launcher_runs_c_cpp_and_fortran_even_from_a_script() {
    let workshop = Workshop::new();
    let Some(farside) = installed("bin/farside") else { return };
    let cpp = workshop.compile(tool("MPICC", "mpicc"), "exceptions.cpp", ["-lstdc++"]);
    for program in [workshop.c("datatypes"), cpp, workshop.fortran("USE_MPI_F08", &[])] {
        let job = Job::new(2, &farside).args(["sh", "-c", r#"cd / && "$0" 0 50 | cat"#]);
        job.args([program]).succeeds().says("passed");
    }
    let job = Job::new(2, &farside).args([workshop.c("requests")]);
    job.env("FARSIDE_SHARED_MEMORY", "off").succeeds().says("passed");
}

#[test]
fn a_call_passes_no_stub_and_the_program_sees_only_the_hosts_functions() {
    let workshop = Workshop::new();
    let Some(farside) = installed("bin/farside") else { return };
    for binding in ["-Wl,-z,lazy", "-Wl,-z,relro,-z,now"] {
        let program = workshop.c_with("binding", [binding, "-fPIC", "-ldl"]);
        Job::new(2, &farside).args([program]).succeeds().says("passed");
    }
}

#[test]
fn the_drop_in_for_this_abi_replaces_every_function_of_this_release() {
    let abi = if cfg!(open_mpi) { "openmpi" } else { "mpich" };
    let Some(library) = installed(&format!("libexec/farside/libfarside_{abi}.so")) else { return };
    assert_replaces_the_host(&library);
}

#[test]
fn python_gets_farside_from_the_launcher_or_by_import() {
    let _workshop = Workshop::new();
    let Some((python, mpi4py)) = installed("bin/python").zip(folder_of_mpi4py()) else { return };
    let (farside, program) = (python.with_file_name("farside"), source("windows.py"));
    let importing = ["-c", "import farside, runpy, sys; runpy.run_path(sys.argv[1])"];
    for job in [
        Job::new(2, &farside).args([&python]),
        Job::new(2, &python).args(importing),
        Job::new(2, &farside).args([&python]).args(importing),
    ] {
        job.args([&program]).env("PYTHONPATH", &mpi4py).succeeds().says("passed");
    }
    let too_late = Job::singleton(&python).args(["-c", "import mpi4py.MPI, farside"]);
    too_late.env("PYTHONPATH", &mpi4py).fails().says("import farside before mpi4py");
}

#[test]
fn the_wheel_works_from_a_plain_folder() {
    let workshop = Workshop::new();
    let Some((python, wheel)) = installed("bin/python").zip(package(".whl")) else { return };
    let mut pip = Command::new(python);
    pip.args(["-m", "pip", "install", "--no-index", "--target"]).arg(&workshop.folder);
    output_of(pip.arg(wheel));
    let job = Job::new(2, workshop.folder.join("bin/farside")).args([workshop.c("progress")]);
    job.succeeds().says("passed");
    let script = "import farside; print(open('/proc/self/maps').read())";
    let job = Job::singleton("python3").args(["-c", script]).env("PYTHONPATH", &workshop.folder);
    job.succeeds().says("plain_folder/libexec/libfarside_mpi.so");

    let unusable = workshop.folder.join("a:b");
    fs::create_dir(&unusable).unwrap();
    for part in ["bin", "libexec"] {
        fs::rename(workshop.folder.join(part), unusable.join(part)).unwrap();
    }
    let job = Job::singleton(unusable.join("bin/farside")).args(["true"]);
    job.fails().says("cannot use a path with ':'");
}

#[test]
fn a_program_on_an_unknown_mpi_runs_bare_after_one_line() {
    let workshop = Workshop::new();
    let Some(farside) = installed("bin/farside") else { return };
    let library = workshop.compile("cc".into(), "unknown_mpi.c", ["-DLIBRARY", "-shared", "-fPIC"]);
    fs::rename(library, workshop.folder.join("libunknown.so")).unwrap();
    let flags = ["-L.", "-Wl,-lunknown,-rpath,$ORIGIN"];
    let program = workshop.compile("cc".into(), "unknown_mpi.c", flags);
    let outcome = Job::new(2, &farside).args([&program]).args(["a"]).succeeds();
    assert_eq!(outcome.stdout, "12345678 99\n".repeat(2));
    assert_eq!(outcome.stderr.lines().count(), 1, "{outcome}");
    outcome.says("running without Farside").says("libunknown.so");

    let outcome = Job::singleton(&farside).args(["sh", "-c", "echo hello | cat"]).succeeds();
    assert_eq!((outcome.stdout.as_str(), outcome.stderr.as_str()), ("hello\n", ""));
}

#[test]
fn the_check_says_what_it_finds_and_what_to_do() {
    let _workshop = Workshop::new();
    let Some(farside) = installed("bin/farside") else { return };
    let version = Job::singleton(&farside).args(["--version"]).succeeds().stdout;
    assert_eq!(version, format!("farside {}\n", env!("CARGO_PKG_VERSION")));

    let alone = Job::singleton(&farside).args(["--check"]).env("MPIEXEC", launcher()).succeeds();
    alone.says(if cfg!(open_mpi) { "the Open MPI ABI" } else { "the MPICH ABI" });
    alone.says("Ranks:          2").says("Mapped memory:  yes").says("Self-test:      passed");
    alone.says(if cfg!(any(open_mpi, async_hook)) { "hook:  yes" } else { "hook:  no" });

    let library = alone.stdout.lines().nth(1).unwrap().split_once(" in ").unwrap().1;

    let unmapped = Job::new(3, &farside).args(["--check"]).env("FARSIDE_SHARED_MEMORY", "off");
    unmapped.succeeds().says("Ranks:          3").says("no. Unset FARSIDE_SHARED_MEMORY");
    let apart = Job::singleton(&farside).args(["--check"]).env("FARSIDE_LAUNCHED", "1");
    let size = if cfg!(open_mpi) { "PMI_SIZE" } else { "OMPI_COMM_WORLD_SIZE" };
    apart.args([library]).env(size, "2").fails().says("use this MPI library's own mpirun");
    let missing = Job::new(1, &farside).args(["--check", "/nowhere/libmpi.so"]);
    missing.fails().says("found no MPI library").says("/nowhere/libmpi.so");
}

#[test]
fn the_tarball_links_by_cmake_and_by_pkg_config() {
    let workshop = Workshop::new();
    let Some(tarball) = package(".tar.gz") else { return };
    let prefix = workshop.folder.join("a prefix");
    fs::create_dir(&prefix).unwrap();
    let run = |program: &str, words: &[&str]| {
        let mut command = Command::new(program);
        command.env("PKG_CONFIG_PATH", prefix.join("lib/pkgconfig"));
        command.env("CMAKE_PREFIX_PATH", &prefix);
        output_of(command.current_dir(&workshop.folder).args(words))
    };
    run("tar", &["-C", "a prefix", "--strip-components=1", "-xf", tarball.to_str().unwrap()]);

    let compiler = run("sh", &["-c", r#"command -v "${MPICC:-mpicc}""#]);
    let compiler = format!("-DMPI_C_COMPILER={}", compiler.trim_end());
    let (sources, flags) = (source(""), "-DCMAKE_EXE_LINKER_FLAGS=-Wl,--as-needed");
    run("cmake", &["-S", sources.to_str().unwrap(), "-B", "build", &compiler, flags]);
    run("cmake", &["--build", "build"]);

    // Split into words as the shell of a makefile would. Before pkgconf, only `--define-prefix`
    // escapes a space.
    let script = r#"eval "printf '%s\n' $(pkg-config --define-prefix --libs farside-mpi)""#;
    let flags = run("sh", &["-c", script]);
    let linked = workshop.c_with("progress", ["-Wl,--as-needed"].into_iter().chain(flags.lines()));
    for program in [workshop.folder.join("build/windows"), linked] {
        Job::new(2, program).succeeds().says("passed");
    }
}

/// `scripts/dist` has installed these libraries for their headers. They do not depend on `$MPICC`.
#[cfg(open_mpi)]
#[test]
fn the_launcher_runs_the_latest_releases_and_the_standard_abi() {
    let workshop = Workshop::new();
    let Some(farside) = installed("bin/farside") else { return };
    for (host, compiler) in [("openmpi5", "mpicc"), ("mpich5", "mpicc"), ("mpich5", "mpicc_abi")] {
        let tools = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target").join(host).join("bin");
        for file in ["binding.c", "errors.c", "windows.c"] {
            let program = workshop.compile(tools.join(compiler).into(), file, ["-fPIC", "-ldl"]);
            let job = Job::singleton(tools.join("mpiexec")).args(["-n", "2"]);
            job.args([&farside, &program]).succeeds().says("passed");
        }
    }
}
