//! Values that travel in batches to the rank that has work to do with them.
//!
//! An [`Outbox`] gathers one thread's values into batches. The [`Rings`] carry each batch to a slot
//! in its receiver's window. There the [`Receiver`] lends it to the program, and sends the values
//! with which that *replies*.

mod outbox;
mod receiver;
mod rings;

use std::marker::PhantomData;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, thread};

use bytemuck::Pod;
use mpi::Rank;
use mpi::topology::Communicator;

use self::outbox::Batches;
pub use self::outbox::Outbox;
use self::receiver::{Receiver, ReceiverState};
pub(crate) use self::rings::Geometry;
use self::rings::{Kind, Rings};
use crate::window::{or_abort, refuse_collective};
use crate::{Error, Farside, Result, Window};

/// Carries values of type `T` from any rank to any other, in batches, for its own code to handle.
///
/// Use it where an update is more than an [`Op`](crate::Op): to insert into a hash table, or to
/// visit a vertex. All traffic happens in an [`exchange`](Self::exchange), which ends when every
/// value has been received.
///
/// A mailbox takes at most 24 MiB at each rank, and 4 MiB for each further thread that sends;
/// beyond 16,384 ranks, or with values over 256 bytes, that grows with the ranks.
///
/// ```
/// # let farside = farside::initialize()?;
/// let mut mailbox = farside.mailbox::<u64>(&farside.world())?;
/// let size = mailbox.size();
/// let mut seen = std::collections::HashSet::new();
/// mailbox.exchange(
///     |outbox| (0..1000).try_for_each(|key| outbox.send(key % size, key as u64 % 10)),
///     |keys, _| Ok(seen.extend(keys.iter().copied())),
/// )?;
/// assert!(seen.len() <= 10);
/// # Ok::<(), farside::Error>(())
/// ```
pub struct Mailbox<T> {
    rings: Rings,
    state: ReceiverState<T>,
    batches: Batches<T>,
}

/// What lets any thread send during [`Mailbox::exchange_from_threads`].
pub struct Senders<'a, T> {
    rings: &'a Rings,
    sent: AtomicU64,
    element: PhantomData<fn(T) -> T>,
}

impl Farside {
    /// Creates a mailbox at each rank. Collective over `comm`; if it fails on one rank, it fails on
    /// all.
    pub fn mailbox<T: Pod>(&self, comm: &impl Communicator) -> Result<Mailbox<T>> {
        let geometry = Geometry::new::<T>(self.rank_and_size(comm)?.1);
        let words = match size_of::<T>() {
            0 => Err(Error::Argument("a mailbox cannot carry values whose size is zero".into())),
            _ => Ok(geometry.words()),
        };
        let layout = std::alloc::Layout::new::<T>();
        Mailbox::over(
            self.allocate_for::<Mailbox<T>, u64>(comm, words, layout.align(), layout)?,
            geometry,
        )
    }
}

impl<T: Pod> Mailbox<T> {
    /// Every rank of `window` makes this call, with zeroed memory that suits `geometry`.
    pub(crate) fn over(window: Window<u64>, geometry: Geometry) -> Result<Self> {
        let (rings, heads) = Rings::new(window, geometry)?;
        Ok(Self { state: ReceiverState::new(&rings, heads), batches: Batches::new(&rings), rings })
    }

    /// This process's rank. Not collective.
    pub fn rank(&self) -> Rank {
        self.rings.raw().rank()
    }

    /// The number of ranks. Not collective.
    pub fn size(&self) -> Rank {
        self.rings.raw().size()
    }

    /// Sets what errors and stall reports call the mailbox at this rank. Not collective.
    pub fn set_name(&self, name: &str) {
        self.rings.raw().set_name(name);
    }

    /// Runs `send` once, and `receive` on every batch that comes to this rank, until no value is
    /// under way anywhere. Returns how many values all ranks have sent. Collective.
    ///
    /// Both run on the calling thread: `receive` within [`Outbox::send`], and after `send` has
    /// returned. So a full mailbox slows its senders down, and never deadlocks them. What one of
    /// the closures sends to a rank arrives in that order.
    ///
    /// `receive` may send too, and never waits for room. While its values have none, the rank holds
    /// them, stops `send`, and receives only what other `receive`s have sent. Memory thus grows
    /// only if those lead to yet more values.
    ///
    /// If a closure fails, the exchange runs to its end and then returns the error; after one from
    /// `receive`, this rank drops what comes. A panic ends the job. Neither closure may wait for
    /// another rank's program, as a collective call does.
    pub fn exchange<E: From<Error>>(
        &mut self,
        send: impl FnOnce(&mut Outbox<'_, T>) -> Result<(), E>,
        receive: impl FnMut(&[T], &mut Outbox<'_, T>) -> Result<(), E>,
    ) -> Result<u64, E> {
        self.run(receive, |rings, batches, receiver| {
            let post = &mut |rank, batch: &mut Vec<T>| receiver.post(rank, batch);
            let sent = batches.outbox(rings, post, send);
            batches.flush(post).map(|_| sent)
        })
    }

    /// An [`exchange`](Self::exchange) in which any threads send, while the calling one only
    /// receives. `send` runs on a new thread, and may share its [`Senders`] with others.
    /// Collective.
    ///
    /// ```
    /// # let farside = farside::initialize()?;
    /// # let mut mailbox = farside.mailbox::<u32>(&farside.world())?;
    /// let mut sum = 0;
    /// mailbox.exchange_from_threads(
    ///     |senders| {
    ///         std::thread::scope(|threads| {
    ///             let other = threads.spawn(|| senders.with_outbox(|outbox| outbox.send(0, 1)));
    ///             senders.with_outbox(|outbox| outbox.send(0, 2))?;
    ///             other.join().unwrap()
    ///         })
    ///     },
    ///     |values, _| Ok(sum += values.iter().sum::<u32>()),
    /// )?;
    /// # assert_eq!(sum, 3);
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn exchange_from_threads<E: From<Error> + Send>(
        &mut self,
        send: impl FnOnce(&Senders<'_, T>) -> Result<(), E> + Send,
        receive: impl FnMut(&[T], &mut Outbox<'_, T>) -> Result<(), E>,
    ) -> Result<u64, E> {
        self.run(receive, |rings, _, receiver| {
            let senders = Senders { rings, sent: AtomicU64::new(0), element: PhantomData };
            let sent = thread::scope(|threads| {
                let sender = threads.spawn(|| or_abort(rings.raw(), SCOPE, || send(&senders)));
                // A panic must not wait for senders, which may be waiting for this thread.
                let served = or_abort(rings.raw(), SCOPE, || {
                    let what = "the threads of this rank to finish sending";
                    receiver.serve_until(what, |_, _| Ok(sender.is_finished().then_some(())))
                });
                served.map(|()| sender.join().expect("a panic has ended the job"))
            });
            receiver.state.counts.sent += senders.sent.into_inner();
            sent
        })
    }

    /// Runs one exchange. The outer result of `send` is the engine's, and the inner one is that of
    /// the program's closure, after whose failure the exchange still runs to its end.
    fn run<F: FnMut(&[T], &mut Outbox<'_, T>) -> Result<(), E>, E: From<Error>>(
        &mut self,
        receive: F,
        send: impl FnOnce(&Rings, &mut Batches<T>, &mut Receiver<'_, T, F, E>) -> Result<Result<(), E>>,
    ) -> Result<u64, E> {
        let Self { rings, state, batches } = self;
        refuse_collective(|| rings.raw().runtime());
        let outcome = or_abort(rings.raw(), SCOPE, || {
            let mut receiver = Receiver::new(rings, state, receive);
            let sent = send(rings, batches, &mut receiver)?;
            let total = receiver.finish()?;
            sent.and(receiver.failure.map_or(Ok(total), Err))
        });
        rings.exchanges += 1;
        outcome
    }
}

/// What the message of a panic calls the closures.
const SCOPE: &str = "an exchange";

impl<T: Pod> Senders<'_, T> {
    /// Lends `body` an outbox for the calling thread, and then sends what is left in it. Give each
    /// call much to send, or the batches will be short. Not collective.
    pub fn with_outbox<R, E: From<Error>>(
        &self,
        body: impl FnOnce(&mut Outbox<'_, T>) -> Result<R, E>,
    ) -> Result<R, E> {
        let (rings, mut batches) = (self.rings, Batches::new(self.rings));
        let post = &mut |rank, batch: &mut Vec<T>| {
            self.sent.fetch_add(batch.len() as u64, Relaxed);
            let mut sent = Ok(false);
            rings.raw().wait_until("send", "a rank to make room in its mailbox", || {
                sent = rings.try_send(Kind::Original, rank, batch);
                sent != Ok(false)
            })?;
            sent.map(drop)
        };
        let outcome = or_abort(rings.raw(), SCOPE, || batches.outbox(rings, post, body));
        let flushed = batches.flush(post);
        outcome.and_then(|value| Ok(flushed.map(|_| value)?))
    }
}

impl<T> fmt::Debug for Mailbox<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mailbox").field("window", &self.rings.raw().name()).finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Senders<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Senders").field("window", &self.rings.raw().name()).finish_non_exhaustive()
    }
}
