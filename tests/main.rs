//! End-to-end tests, with the real nvcc, ptxas and clang. Those marked `ignore` need a GPU.

mod builds;
mod generated;
mod gpu;
mod protocol;
mod rewrite;
mod run;
mod snapshots;
mod support;
mod wrapper;
