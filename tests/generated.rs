//! Seeded random kernels.
