//! One rank of a job: runs its cases on one library, and tells the driver the results.

mod kernels;
mod pattern;
mod role;
mod special;
mod timer;
mod transfer;

use crate::backend::{Backend, Element, Host, Window};
use crate::case::{Case, Library, Memory, Operation, WORD};
use crate::cli::Job;
use crate::driver::launch_rank;
use crate::event::{Event, Fault, Setting};
use anyhow::Result;
use kernels::Mover;
use mpi::Threading;
use mpi::topology::SimpleCommunicator;
use mpi::traits::*;
use timer::Timer;

pub fn run(job: &Job) -> Result<()> {
    std::panic::set_hook(Box::new(|panic| Fault::Crashed.end_job(panic)));
    if job.stand_in.is_some() && job.stand_in == launch_rank() {
        // SAFETY: the process has no other thread yet.
        unsafe { std::env::set_var(role::SHARED_MEMORY, "off") };
    }
    match job.library {
        Library::Farside => run_cases(
            &farside::initialize().unwrap_or_else(|error| Fault::Refused.end_job(error)),
            job,
        ),
        Library::Host => {
            let threaded = job.cases.iter().any(|case| case.threads > 1);
            run_cases(
                &Host::start(if threaded { Threading::Multiple } else { Threading::Single }),
                job,
            )
        }
    }
}

fn run_cases(backend: &(impl Backend + Mover), job: &Job) -> Result<()> {
    let world = SimpleCommunicator::world();
    // No rank goes on before the event is out, so that a failure counts against the right case.
    let announce = |event: Event| {
        world.barrier();
        let sent = if world.rank() == 0 { event.send() } else { Ok(()) };
        world.barrier();
        sent
    };
    announce(Event::Started(setting(&world)?))?;
    for case in &job.cases {
        announce(Event::Measured(measure(backend, &Timer::new(case, job))))?;
    }
    Ok(())
}

/// Nanoseconds per operation at an origin.
fn measure(backend: &(impl Backend + Mover), timer: &Timer) -> f64 {
    let case = timer.case;
    if let Some(bytes) = case.table {
        return kernels::measure(backend, timer, bytes);
    }
    let idle = (1..case.windows).map(|_| backend.create::<u64>(Memory::Allocated, 1, 8));
    let idle: Vec<_> = idle.collect();
    let nanoseconds = match case.operation {
        Operation::RandomUpdate => special::random_updates(backend, timer),
        Operation::HandOff => special::hand_off(backend, timer),
        Operation::CreateWindow => special::create_windows(backend, timer),
        Operation::RoundTrip => special::round_trip(backend, timer),
        _ if case.bytes.is_multiple_of(WORD) => transfer::measure::<u64>(backend, timer),
        _ => transfer::measure::<u8>(backend, timer),
    };
    idle.into_iter().for_each(Window::free);
    nanoseconds
}

fn setting(world: &SimpleCommunicator) -> Result<Setting> {
    let leads_host = i32::from(world.split_shared(0).rank() == 0);
    let mut hosts = 0;
    world.all_reduce_into(&leads_host, &mut hosts, mpi::collective::SystemOperation::sum());
    let version = mpi::environment::library_version()?;
    let name = version.split([',', '\n', '\0']).next().unwrap_or_default();
    let name: Vec<&str> = name.split_whitespace().filter(|&word| word != "Version:").collect();
    Ok(Setting {
        mpi: name.join(" "),
        ranks: world.size() as usize,
        hosts: hosts as usize,
        cpus: std::thread::available_parallelism()?.get(),
    })
}

/// A window for `case` with `len` elements in each region, which start as `initial(index)`.
fn filled_window<T: Element, B: Backend>(
    backend: &B,
    case: &Case,
    len: usize,
    initial: impl Fn(usize) -> T,
) -> B::Window<T> {
    let window = backend.create(case.window, case.regions, len);
    let mut indices = 0..;
    window.with_regions(|region| {
        region.iter_mut().zip(&mut indices).for_each(|(element, index)| *element = initial(index));
    });
    window.barrier();
    window
}

/// Ends the job unless `found` is `expected`.
#[inline(always)]
fn expect<T: Element>(found: T, expected: T, what: &str, index: usize) {
    #[cold]
    fn wrong<T: Element>(found: T, expected: T, what: &str, index: usize) -> ! {
        Fault::Wrong.end_job(format!("{what} {index} is {found:?} instead of {expected:?}"))
    }
    if found != expected {
        wrong(found, expected, what, index);
    }
}
