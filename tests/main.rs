//! End-to-end tests, with the real nvcc, ptxas and clang. Those in `gpu` need a GPU.

mod generated;
mod gpu;
mod support;
