//! End-to-end tests, with the real nvcc, ptxas and clang. Those marked `ignore` need a GPU.

mod generated;
mod gpu;
mod protocol;
mod rewrite;
mod run;
mod snapshots;
mod support;
mod wrapper;
