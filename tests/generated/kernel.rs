//! Writes a kernel from a seed. Whatever the seed, it ends and has only one possible output.
//!
//! Thread `t` of block `b` is number `i` in the grid, and folds all that it sees into `u`. Nothing
//! writes `in`. A thread alone writes `out[i]` and `tile[t]`, and barriers stand on both sides of
//! any time at which another uses them. `fixtures/generated/harness.cuh` defines the other names.

use fastrand::Rng;

use super::elementwise;
use super::shape::Shape;

pub struct Kernel {
    pub seed: u64,
    pub name: String,
    pub source: String,
    /// The grid and the block.
    pub shape: [[u32; 3]; 2],
    pub shared_bytes: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    /// Two in five of these are light.
    Mixed,
    /// Few statements, no call, and a load in each loop: most can be interleaved.
    Light,
    /// Each thread has its own elements of arrays, so many can move them as vectors.
    Elementwise,
    /// Most loops go by a parameter, and so get yield points.
    LongLoops,
}

/// The largest group of threads that is sure to take the same path.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    Lane,
    Warp,
    Block,
}

use Group::{Block, Lane, Warp};

struct Writer {
    rng: Rng,
    grid: Shape,
    block: Shape,
    /// The smallest group that may return early.
    leaves: Group,
    /// The largest group that may synchronise.
    meets: Group,
    is_light: bool,
    has_reals: bool,
    has_tile: bool,
    has_long_loops: bool,
}

/// Formats one of the templates, at random. Each has the same chance.
macro_rules! one_of {
    ($writer:ident: $($template:literal),+ $(,)?) => {{
        let choices = [$(format!($template)),+];
        $writer.rng.choice(choices).unwrap()
    }};
}
pub(super) use one_of;

impl Kernel {
    pub fn new(seed: u64, family: Family) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (grid, block) = (Shape::grid(&mut rng), Shape::block(&mut rng));
        Self::shaped(seed, rng, [grid, block], family)
    }

    /// One that the interpreter can run.
    pub fn small(seed: u64, family: Family) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (columns, threads) = match family {
            Family::Light => (2..12, 100),
            Family::Elementwise => (13..32, 64),
            _ => (2..6, 100),
        };
        let grid = Shape([rng.u32(columns), rng.u32(1..3), 1]);
        let mut blocks = std::iter::repeat_with(|| Shape::block(&mut rng));
        let block = blocks.find(|it| it.count() <= threads).unwrap();
        Self::shaped(seed, rng, [grid, block], family)
    }

    fn shaped(seed: u64, mut rng: Rng, [grid, block]: [Shape; 2], family: Family) -> Self {
        let is_light = rng.u32(..10) < 4 && family == Family::Mixed || family == Family::Light;
        let meets = rng.choice(&[Lane, Warp, Block][usize::from(!is_light)..]).copied().unwrap();
        let leaves = if is_light { meets } else { rng.choice([Lane, Warp, Block]).unwrap() };
        let has_reals = rng.bool() && !(is_light && rng.bool());
        let is_dynamic = meets == Block && rng.u32(..4) == 0 && !is_light;
        let qualifier = if rng.bool() { ", __restrict__" } else { "" };
        let writer = Writer {
            rng,
            grid,
            block,
            leaves,
            meets,
            is_light,
            has_reals,
            has_tile: false,
            has_long_loops: family == Family::LongLoops,
        };
        let body = match family {
            Family::Elementwise => elementwise::body(writer.rng, grid, block),
            _ => writer.body(is_dynamic),
        };
        let name = format!("k{seed}");
        let source = format!("KERNEL({name}{qualifier}) {}\n", braced(&body));
        let shared_bytes = if is_dynamic { 4 * block.count() } else { 0 };
        Self { seed, name, source, shape: [grid.0, block.0], shared_bytes }
    }
}

impl Writer {
    fn body(mut self, is_dynamic: bool) -> String {
        let (t, b) =
            (self.block.rank("threadIdx", "blockDim"), self.grid.rank("blockIdx", "gridDim"));
        let threads = self.block.count();
        let mut lines = vec![
            format!("const unsigned t = {t}, b = {b}, i = b * {threads} + t;"),
            one_of!(self: "unsigned u = in[i];", "unsigned u = i * 0x85EBCA6Bu;"),
            "float f = fq;\ndouble d = dq;".to_owned(),
        ];
        lines.extend(self.has_long_loops.then(|| "unsigned own[8] = {};".to_owned()));
        if self.meets == Block {
            // No thread may leave its block until it has filled its part of the tile.
            let leaves = std::mem::replace(&mut self.leaves, Block);
            lines.push(self.statement(Block, 1));
            lines.push(match is_dynamic {
                true => "extern __shared__ unsigned tile[];".to_owned(),
                false => format!("__shared__ unsigned tile[{threads}];"),
            });
            lines.push("tile[t] = u;\n__syncthreads();".to_owned());
            (self.leaves, self.has_tile) = (leaves, true);
        }
        let (count, depth) = (if self.is_light { 2..4 } else { 3..7 }, 2);
        lines.extend((0..self.rng.u32(count)).map(|_| self.statement(Block, depth)));
        if self.has_long_loops {
            let at = lines.len() - self.rng.usize(..3);
            lines.insert(at, self.repeat(Block, depth));
        }
        if self.has_tile {
            // Only the twin's own barrier keeps this from the next block's first write.
            lines.push(format!("fold(u, tile[{threads} - 1 - t]);"));
        }
        // A sum shows a block that ran twice.
        lines.push(one_of!(self: "out[i] += u;", "atomicAdd(out + i, u);", "out[i] = u;"));
        lines.join("\n")
    }

    /// A statement that each `group` runs together, nested at most `depth` deep.
    fn statement(&mut self, group: Group, depth: u32) -> String {
        let meets = group.min(self.meets);
        loop {
            return match self.rng.u32(..24) {
                0..3 if depth > 0 => self.branch(group, depth - 1),
                3..6 if depth > 0 => self.repeat(group, depth - 1),
                6..9 if group >= self.leaves => self.exit(group),
                9..11 => self.load(),
                11..13 => self.store(),
                13..17 if self.has_reals => self.real(group, depth),
                17..20 if meets >= Warp => self.collective(depth),
                20..23 if meets == Block => self.barrier(),
                23 if !self.is_light => one_of!(self: "u = with_block(u);", "u += with_grid(u);"),
                _ => continue,
            };
        }
    }

    fn compound(&mut self, group: Group, depth: u32) -> String {
        let count = self.rng.u32(1..3);
        braced(&Vec::from_iter((0..count).map(|_| self.statement(group, depth))).join("\n"))
    }

    /// A group from `least` to `most`.
    fn group(&mut self, least: Group, most: Group) -> Group {
        let groups = [Lane, Lane, Warp, Block].into_iter();
        let groups = Vec::from_iter(groups.filter(|it| (least..=most).contains(it)));
        self.rng.choice(groups).unwrap()
    }

    /// An unsigned value on which each `group` agrees.
    fn key(&mut self, group: Group) -> String {
        match group {
            Lane => one_of!(self: "t", "i", "(u >> 7)", "(u >> 20)", "in[i]"),
            // Warps are cut from the threads in the order of `t`, whatever the block's shape.
            Warp if self.block.0[0].is_multiple_of(32) => {
                one_of!(self: "(t / 32)", "(threadIdx.x / 32 + threadIdx.y + b)", "in[i / 32]")
            }
            Warp => one_of!(self: "(t / 32 + b)", "in[t / 32 + b]"),
            Block => one_of!(self: "b", "blockIdx.x", "(blockIdx.y + 1)", "in[b]"),
        }
    }

    /// True for a minority, so that most threads outlive a few early returns.
    fn condition(&mut self, group: Group) -> String {
        let (key, k) = (self.key(group), self.rng.u32(3..8));
        one_of!(self: "{key} % {k} == 2", "({key} & 3) == 3", "{key} % 16 > {k} + 6")
    }

    fn branch(&mut self, group: Group, depth: u32) -> String {
        let group = self.group(Lane, group);
        let (test, then) = (self.condition(group), self.compound(group, depth));
        match self.rng.u32(..3) {
            0 => format!("if ({test}) {then}"),
            1 => format!("if (!({test})) {then}"),
            _ => format!("if ({test}) {then} else {}", self.compound(group, depth)),
        }
    }

    fn repeat(&mut self, group: Group, depth: u32) -> String {
        let group = self.group(Lane, group);
        let (key, body) = (self.key(group), self.compound(group, depth));
        if self.has_long_loops && self.rng.u32(..4) > 0 {
            let head = one_of!(self: "j = {key} % 3 + turns; j > 0; --j", "j = 0; j < turns + {key} % 2; ++j");
            let last =
                one_of!(self: "fold(u, j);", "fold(u, in[j]);", "fold(u, own[u >> 29]++ + in[j]);");
            return format!(
                "#pragma unroll 1\nfor (unsigned {head}) {}",
                braced(&format!("{body}\n{last}"))
            );
        }
        // Unrolling would multiply the time to compile. A key may change, but the bound holds.
        let head = one_of!(self: "j = {key} % 4; j > 0; --j", "j = 0; j < {key} % 5; ++j");
        let body = match self.is_light {
            true => braced(&format!("{}{body}\nfold(u, in[i + j]);", self.jump(group))),
            false => body,
        };
        format!("#pragma unroll 1\nfor (unsigned {head}) {body}")
    }

    /// Sometimes, a way out of a turn.
    fn jump(&mut self, group: Group) -> String {
        let test = self.condition(group);
        one_of!(self: "", "", "if ({test}) break;\n", "if ({test}) continue;\n")
    }

    /// Returns are bare: threads that had more to do would not have exited when the others meet.
    fn exit(&mut self, group: Group) -> String {
        let group = self.group(self.leaves, group);
        let (test, key) = (self.condition(group), self.key(group));
        let at = format!("{key} % 8 / 7 * far + b");
        one_of!(self: "if ({test}) return;", "if ({at} >= far) return;\nfold(u, in[{at} + t]);")
    }

    fn load(&mut self) -> String {
        let group = self.group(Lane, Block);
        let (key, columns, threads) = (self.key(group), self.grid.0[0], self.block.count());
        if self.has_tile && self.rng.bool() {
            return format!("fold(u, tile[({key} + t + 1) % {threads}]);");
        }
        one_of!(self:
            "fold(u, in[{key} % 4096]);",
            "fold(u, ((const unsigned char*)in)[i]);",
            "{{ uint2 pair = ((const uint2*)in)[i / 2]; fold(u, pair.x - pair.y); }}",
            // Each of these faults if it loses its guard, or runs for a block beyond the grid.
            "if (size_t at = {key} % 2 * far + i; at < far) fold(u, in[at]);",
            "if (size_t at = {key} / 2 % 2 * far + b; at < far) fold(u, in[at]); else u = ~u;",
            "if (none) fold(u, none[i]);",
            "fold(u, in[(blockIdx.x >= {columns}) * far + i]);",
        )
    }

    fn store(&mut self) -> String {
        one_of!(self:
            "out[i] += u;\nfold(u, reread(alias + i));",
            "out[i] = u;\nfold(u, reread(alias + i));",
            "atomicAdd(cells + b % kCells, u);",
            "atomicXor(cells + kCells + i % kCells, u);",
            "atomicMax(cells + 2 * kCells + (u >> 9) % kCells, u);",
        )
    }

    /// Products that ptxas may fuse with a sum. `f` and `d` are scaled only by less than 1, so
    /// there is no NaN, whose bits could depend on the order of operands.
    fn real(&mut self, group: Group, depth: u32) -> String {
        let (r, real) = self.rng.choice([("f", "float"), ("f", "float"), ("d", "double")]).unwrap();
        let [a, c] = [(); 2].map(|()| one_of!(self: "{r}p", "{r}q", "{real}_from(u)"));
        // A loop over blocks tempts ptxas to hoist a product that they have in common.
        let [b, e] = [(); 2].map(|()| match self.rng.u32(..4) {
            0 => one_of!(self: "{r}q", "{real}(threadIdx.x)", "{real}(blockIdx.y)"),
            1 => one_of!(self: "{real}(blockIdx.x)", "{real}(i % 13)"),
            _ => one_of!(self: "{real}_from(u * 77)", "{real}_from(in[i])"),
        });
        if depth > 0 && self.rng.u32(..3) == 0 {
            let (between, inner) = (self.statement(group, depth - 1), self.group(Lane, group));
            let (test, product) = (self.condition(inner), format!("{r} = {a} * {b};"));
            let sum = format!("fold(u, bits({r} - {c}));");
            return one_of!(self:
                "{product}\n{between}\n{sum}",
                "{product}\n{between}\nif ({test}) {sum}",
                "if ({test}) {product}\n{between}\n{sum}",
            );
        }
        one_of!(self:
            "fold(u, bits({a} * {b} - {c}));",
            "fold(u, bits({e} - {a} * {b}));",
            "fold(u, bits({a} * {b} - {c} * {e}));",
            "{r} = {r} * {r}p - {e};\nfold(u, bits({r}));",
        )
    }

    fn collective(&mut self, depth: u32) -> String {
        // What is at stake is that lanes come together again, so they often part just before.
        let before = match self.rng.u32(..4) {
            0 if depth > 0 => self.repeat(Lane, 0) + "\n",
            1 if depth > 0 => self.branch(Lane, 0) + "\n",
            _ => String::new(),
        };
        let k = self.rng.u32(1..32);
        let is_whole = self.leaves > Lane && self.block.count().is_multiple_of(32);
        let value = match self.rng.u32(..16) {
            0 if !self.is_light => "with_vote(u)".to_owned(),
            0..6 => {
                one_of!(self: "__ballot_sync(kAll, u >> {k} & 1)", "__any_sync(kAll, u < 1 << 27)")
            }
            _ if is_whole => one_of!(self:
                "__shfl_xor_sync(kAll, u, {k})",
                "__shfl_down_sync(kAll, u, {k})",
                "__shfl_sync(kAll, u, u >> 27)",
            ),
            _ => format!("__shfl_sync(kAll, u, live_lane((t + {k}) % 32, t))"),
        };
        format!("{before}fold(u, {value});")
    }

    fn barrier(&mut self) -> String {
        let (threads, k) = (self.block.count(), self.rng.u32(1..100));
        let other = format!("(t + {k}) % {threads}");
        match self.rng.u32(..4) {
            0..2 if self.has_tile => {
                let write = one_of!(self: "tile[t] = u;", "atomicAdd(tile + u % {threads}, u);");
                format!("__syncthreads();\n{write}\n__syncthreads();\nfold(u, tile[{other}]);")
            }
            // No barrier would order the last store of a thread that has left.
            2 if self.leaves == Block => format!(
                "out[i] += u;\n__syncthreads();\nfold(u, reread(alias + (i - t + {other})));\n__syncthreads();"
            ),
            _ if self.is_light => "__syncthreads();".to_owned(),
            _ => one_of!(self: "__syncthreads();", "fold(u, __syncthreads_count(u >> 11 & 1));"),
        }
    }
}

fn braced(statements: &str) -> String {
    format!("{{\n  {}\n}}", statements.replace('\n', "\n  "))
}
