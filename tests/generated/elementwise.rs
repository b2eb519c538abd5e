//! Kernels with no loop, in which each thread reads and writes its own elements of arrays.
//!
//! Most accesses are side by side and aligned. The others are what a twin must not make a vector of.

use fastrand::Rng;

use super::kernel::one_of;
use super::shape::Shape;

struct Writer {
    rng: Rng,
    threads: u32,
}

pub fn body(rng: Rng, grid: Shape, block: Shape) -> String {
    let (t, b) = (block.rank("threadIdx", "blockDim"), grid.rank("blockIdx", "gridDim"));
    let mut writer = Writer { rng, threads: grid.count() * block.count() };
    let index = one_of!(writer: "int", "unsigned", "size_t", "long");
    let mut lines = vec![
        format!("const {index} i = ({index})({b}) * {} + ({t});", block.count()),
        one_of!(writer: "unsigned u = i;", "unsigned u = blockIdx.x << 10 ^ threadIdx.x;"),
    ];
    for _ in 0..writer.rng.u32(1..4) {
        lines.extend([writer.exit(), writer.load()]);
    }
    let element = writer.element();
    lines
        .push(one_of!(writer: "(({element}*)out)[i] = u >> 9;", "(({element}*)out)[i] += u >> 9;"));
    lines.join("\n")
}

impl Writer {
    fn element(&mut self) -> String {
        one_of!(self: "unsigned", "int", "unsigned short", "short", "unsigned char", "signed char")
    }

    fn exit(&mut self) -> String {
        let (edge, k) = (self.rng.u32(..=self.threads / 4), self.rng.u32(40..200));
        let test = match self.rng.u32(..24) {
            0..4 => format!("i >= {}", self.threads - edge),
            4..6 => format!("i < {edge}"),
            6..8 => format!("(unsigned)i % {k} == 1"),
            8 => "u % 5 == 0".to_owned(),
            _ => return String::new(),
        };
        format!("if ({test}) return;")
    }

    /// The compiler cannot know that `zero` is 0.
    fn load(&mut self) -> String {
        let (element, zero, k) = (self.element(), "(unsigned)far", self.rng.u32(..8));
        let last = self.threads - 1;
        let at = match self.rng.u32(..16) {
            0 => one_of!(self: "i + {k}", "i / 2", "u % 64", "{last} - i"),
            1 => return "fold(u, ((const short*)in)[2 * i]);".to_owned(),
            2..5 => format!("i + ({zero} + {k})"),
            5 => format!("blockIdx.x + {k}"),
            _ => one_of!(self: "i", "i + 16 * {k}", "i + {zero}"),
        };
        format!("fold(u, ((const {element}*)in)[{at}]);")
    }
}
