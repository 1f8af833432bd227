//! The last words of a job, and the wrapper of `MPI_Finalize`.

use std::io::{self, Read, Write};
use std::process::{self, Command, Stdio};
use std::{env, fs};

use super::abort::wait_until_read;

#[test]
fn an_abort_waits_until_the_launcher_has_read_the_message() {
    let (mut launcher, mut stream) = io::pipe().unwrap();
    stream.write_all(b"the cause").unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(std::time::Duration::from_millis(20));
            launcher.read_exact(&mut [0; 9]).unwrap();
        });
        wait_until_read(&stream);
        assert_eq!(rustix::io::ioctl_fionread(&stream), Ok(0));
    });
}

/// The program has MPI built in, as if it were linked statically.
#[test]
fn finalizing_reaches_an_mpi_that_is_in_no_later_library() {
    const MAIN: &str = "int PMPI_Finalize(void) { return 42; }
                        int main(void) { return MPI_Finalize(); }";
    let program = env::temp_dir().join(format!("farside-finalize-{}", process::id()));
    let mut compiler = Command::new("cc");
    compiler.args(["-xc", "-", "-ldl", "-o"]).arg(&program).stdin(Stdio::piped());
    let mut compiler = compiler.spawn().unwrap();
    write!(compiler.stdin.take().unwrap(), "{}{MAIN}", include_str!("finalize.c")).unwrap();
    assert!(compiler.wait().unwrap().success());
    let status = Command::new(&program).status().unwrap();
    fs::remove_file(program).unwrap();
    assert_eq!(status.code(), Some(42));
}
