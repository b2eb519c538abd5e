//! `libsmcc.so`, which holds a program on a partition. `smcc run` preloads it, and a program that
//! makes partitions of its own links it. It holds no LLVM, since its host may carry another.
//!
//! # Layers
//!
//! A module imports only from those below it, which `tests/layers.rs` checks.
//!
//! | Module | Job |
//! |---|---|
//! | [`intercept`] | The driver's entry points, the C API, and shutdown |
//! | [`submit`] | For a kernel, graph or copy: gathers facts, asks for a plan, and carries it out |
//! | [`probes`] | Probed copies of kernels, and their maps |
//! | [`scheduler`] | Running twins, and the tenant's reservation while it has work |
//! | [`resources`] | Fences, streams, the kernel cache, helper kernels and quotas |
//! | [`policy`] | [`policy::plan`], which makes no driver call, takes no lock and reads no clock |
//! | [`cuda`] | The real driver, behind safe functions |
//! | [`os`], [`settings`], [`error`] | What every layer may use |
//!
//! # Threads
//!
//! Each partition has a scheduler and a watchdog. With probes it also has a thread that copies maps
//! out, and a short-lived one for each change of probes. An MPS client has one that waits for a
//! fatal signal. None of them waits for the program's work inside the driver.
//!
//! # Locks
//!
//! These are held across driver calls, and are taken in this order:
//!
//! 1. the probe cache, while a probed copy is built and loaded;
//! 2. one executable graph's record, and then the graph that is being pinned;
//! 3. the legacy stream's lock, then one stream's state, and then its proxy;
//! 4. the submission gate of [`resources::backlog`], for which no writer ever waits;
//! 5. the allocation, the list of proxies, the streams that have joined captures, one profile, or
//!    the scheduler's while it sends grids;
//! 6. one fence's context, or the list of captures.
//!
//! Only the first three are held across a call that can wait for the GPU, and they hold back only
//! work that is ordered behind that call, or that gives up on them. Any other lock guards one table
//! for the length of a lookup. The watchdog takes none of the six.

#![deny(unsafe_code)]

#[allow(unsafe_code)]
mod cuda;
mod error;
#[allow(unsafe_code)]
mod intercept;
#[allow(unsafe_code)]
mod os;
mod policy;
mod probes;
mod resources;
mod scheduler;
mod settings;
mod submit;
