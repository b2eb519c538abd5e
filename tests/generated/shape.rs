//! Odd grids and blocks, within the harness's `kMaxThreads`.

use std::fmt;

use fastrand::Rng;

#[derive(Clone, Copy)]
pub struct Shape(pub [u32; 3]);

impl Shape {
    /// Thousands of blocks, so that each worker on a few SMs runs many.
    pub fn grid(rng: &mut Rng) -> Self {
        let (blocks, a, b) = (rng.u32(2500..=4096), rng.u32(2..14), rng.u32(2..8));
        Self(match rng.u32(..10) {
            0..3 => [blocks, 1, 1],
            3..6 => [blocks / a, a, 1],
            6..8 => [blocks / (a * b), a, b],
            // Rows so short that they end most runs, and cut interleaved steps.
            8 => [b - 1, blocks / (b - 1), 1],
            _ => [a, b, blocks / (a * b)],
        })
    }

    pub fn block(rng: &mut Rng) -> Self {
        Self(match rng.u32(..20) {
            0..8 => [32 * rng.u32(1..=8), 1, 1],
            8..11 => [32 * rng.u32(1..=2), rng.u32(2..=4), rng.u32(1..=2)],
            11..14 => [rng.u32(1..200), 1, 1],
            14..17 => [rng.u32(1..20), rng.u32(2..12), 1],
            17..19 => [rng.u32(1..10), rng.u32(1..6), rng.u32(2..6)],
            _ => [32, 32, 1],
        })
    }

    pub fn count(self) -> u32 {
        self.0.iter().product()
    }

    /// An expression that numbers the points of this shape, from built-in variables so named.
    pub fn rank(self, index: &str, size: &str) -> String {
        match self.0 {
            [_, 1, 1] => format!("{index}.x"),
            [_, _, 1] => format!("{index}.y * {size}.x + {index}.x"),
            _ => format!("({index}.z * {size}.y + {index}.y) * {size}.x + {index}.x"),
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [x, y, z] = self.0;
        write!(f, "dim3({x}, {y}, {z})")
    }
}
