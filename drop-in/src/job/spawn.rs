//! Spawned processes get their environment from the launcher, and so would lack the preload.
//! Each command is therefore started by way of `env`, with this library and Farside's settings.

use std::env;
use std::ffi::{CStr, CString, OsStr, OsString, c_char, c_int};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::ptr::null;

use mpi::ffi::{self, MPI_Comm, MPI_Info};

use crate::failure::{Outcome, contain};
use crate::host::{self, check, info, loading, next, output};

const ENV: &CStr = c"/usr/bin/env";
/// The info key of the folders in which to look for the command.
const PATH: &CStr = c"path";

type Text = *const c_char;

/// What the root of a call asks the host to start.
struct Command {
    program: Text,
    arguments: *const Text,
    info: MPI_Info,
    /// If the fields above are not the caller's: the words that were added, and all arguments.
    owned: Option<(Vec<CString>, Vec<Text>)>,
}

impl Command {
    /// A command that cannot be found from here stays as it is, and the host deals with it.
    ///
    /// # Safety
    /// The arguments are those of the root of `MPI_Comm_spawn`.
    unsafe fn with_farside(program: Text, arguments: *const Text, info: MPI_Info) -> Outcome<Self> {
        // SAFETY: the caller's promise.
        let name = (!program.is_null()).then(|| os_str(unsafe { CStr::from_ptr(program) }));
        let Some(path) = name.map(|name| find(name, info)).transpose()?.flatten() else {
            return Ok(Self { program, arguments, info, owned: None });
        };
        let c_string = |word: OsString| CString::new(word.into_vec()).expect("it has no zero");
        let added: Vec<_> = variables().chain([path.into()]).map(c_string).collect();
        // SAFETY: the caller's list is null, or ends with a null pointer.
        let given = (0..).map_while(|index| unsafe {
            (!arguments.is_null()).then(|| *arguments.add(index)).filter(|word| !word.is_null())
        });
        let all: Vec<_> = added.iter().map(|it| it.as_ptr()).chain(given).chain([null()]).collect();
        let info = info::extended(info, [])?;
        if info::get(info, PATH)?.is_some() {
            // SAFETY: the info is ours, and has that key.
            check(unsafe { ffi::PMPI_Info_delete(info, PATH.as_ptr()) })?;
        }
        Ok(Self { program: ENV.as_ptr(), arguments: all.as_ptr(), info, owned: Some((added, all)) })
    }
}

impl Drop for Command {
    fn drop(&mut self) {
        if self.owned.is_some() {
            // SAFETY: the info is ours.
            unsafe { ffi::PMPI_Info_free(&mut self.info) };
        }
    }
}

fn os_str(text: &CStr) -> &OsStr {
    OsStr::from_bytes(text.to_bytes())
}

/// The path of the program `name`, as its process will see it from its working folder.
fn find(name: &OsStr, info: MPI_Info) -> Outcome<Option<PathBuf>> {
    let working = PathBuf::from(info::get(info, c"wdir")?.unwrap_or_default());
    let asked = info::get(info, PATH)?.map(OsString::from);
    let usual = env::var_os("PATH").filter(|_| !name.as_bytes().contains(&b'/'));
    let lists = [asked, usual, Some(".".into())];
    let mut paths = lists.iter().flatten().flat_map(env::split_paths).map(|it| it.join(name));
    let is_program = |path: &PathBuf| {
        let path = working.join(path);
        path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
    };
    // `env` would take a path with an equals sign for a variable.
    Ok(paths.find(is_program).filter(|path| !path.as_os_str().as_bytes().contains(&b'=')))
}

/// The variables that give a process Farside as this one has it, each as `NAME=value`.
fn variables() -> impl Iterator<Item = OsString> {
    let library = loading::path();
    let library = Path::new(os_str(&library));
    let library = std::path::absolute(library).unwrap_or_else(|_| library.into());
    let (folder, name) = (library.parent().unwrap_or(&library), library.file_name());
    let list = |variable| {
        let value = env::var_os(variable).unwrap_or_default();
        env::split_paths(&value).filter(|it| !it.as_os_str().is_empty()).collect::<Vec<_>>()
    };
    let mut preloads = list("LD_PRELOAD");
    preloads.retain(|other| other.file_name() != name);
    // LD_PRELOAD is split at spaces, but the search path is not.
    let has_space = library.as_os_str().as_bytes().contains(&b' ');
    preloads.push(name.filter(|_| has_space).map_or(library.clone(), PathBuf::from));
    let search = has_space.then(|| [vec![folder.into()], list("LD_LIBRARY_PATH")].concat());
    let lists = [("LD_PRELOAD", Some(preloads)), ("LD_LIBRARY_PATH", search)].into_iter();
    let lists =
        lists.filter_map(|(name, paths)| Some((name.into(), env::join_paths(paths?).ok()?)));
    let settings = env::vars_os().filter(|(name, _)| name.as_bytes().starts_with(b"FARSIDE_"));
    lists.chain(settings).map(|(name, value)| [name, value].join(OsStr::new("=")))
}

/// Whether this process is the root, whose commands count. The host reports a bad communicator.
fn is_root(root: c_int, comm: MPI_Comm) -> bool {
    // SAFETY: `comm` is the caller's.
    comm != host::COMM_NULL
        && output(|rank| unsafe { ffi::PMPI_Comm_rank(comm, rank) }).is_ok_and(|rank| rank == root)
}

export! {
    fn MPI_Comm_spawn(
        program: Text, arguments: *const Text, count: c_int, info: MPI_Info, root: c_int,
        comm: MPI_Comm, children: *mut MPI_Comm, codes: *mut c_int,
    ) -> c_int {
        // SAFETY: the caller's own arguments, or ours that live until the host returns.
        unsafe {
            let command = if is_root(root, comm) {
                contain(|| Command::with_farside(program, arguments, info))
                    .unwrap_or_else(|failure| failure.abort("MPI_Comm_spawn"))
            } else {
                Command { program, arguments, info, owned: None }
            };
            let Command { program, arguments, info, .. } = command;
            next::PMPI_Comm_spawn(program, arguments, count, info, root, comm, children, codes)
        }
    }

    fn MPI_Comm_spawn_multiple(
        len: c_int, programs: *const Text, arguments: *const *const Text, counts: *const c_int,
        infos: *const MPI_Info, root: c_int, comm: MPI_Comm, children: *mut MPI_Comm,
        codes: *mut c_int,
    ) -> c_int {
        // SAFETY: the caller's own arguments, or ours that live until the host returns.
        unsafe {
            let spawn = |programs, arguments, infos| next::PMPI_Comm_spawn_multiple(
                len, programs, arguments, counts, infos, root, comm, children, codes,
            );
            if !is_root(root, comm) || programs.is_null() || infos.is_null() {
                return spawn(programs, arguments, infos);
            }
            // Each command needs a list if one has a list.
            let none = [null()];
            let command = |index| {
                let given = if arguments.is_null() { none.as_ptr() } else { *arguments.add(index) };
                Command::with_farside(*programs.add(index), given, *infos.add(index))
            };
            let all: Vec<_> = contain(|| (0..len.max(0) as usize).map(command).collect())
                .unwrap_or_else(|failure| failure.abort("MPI_Comm_spawn_multiple"));
            let (programs, arguments, infos): (Vec<_>, Vec<_>, Vec<_>) =
                all.iter().map(|it| (it.program, it.arguments, it.info)).collect();
            spawn(programs.as_ptr(), arguments.as_ptr(), infos.as_ptr())
        }
    }
}
