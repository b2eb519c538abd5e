//! The lattice of the uniformity analysis, and integer arithmetic on it.

use super::Variance;

const LANE_BITS: u32 = 5;
const LANE_MASK: u64 = (1 << LANE_BITS) - 1;

/// What is known about a value across the threads of one block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Value {
    /// No definition has been seen yet.
    Undefined,
    Constant(u64),
    /// Equal in all the threads of the block or of each warp, and perhaps a multiple of 32.
    Uniform {
        across: Variance,
        aligned: bool,
    },
    /// The lane's number plus a multiple of 32 that is equal across the warp.
    Lane,
    Divergent,
}

impl Value {
    pub fn varying(across: Variance) -> Self {
        Self::uniform(across, false)
    }

    pub fn uniform(across: Variance, aligned: bool) -> Self {
        match across {
            Variance::Thread => Self::Divergent,
            _ => Self::Uniform { across, aligned },
        }
    }

    pub fn variance(self) -> Variance {
        match self {
            Self::Undefined | Self::Constant(_) => Variance::Block,
            Self::Uniform { across, .. } => across,
            Self::Lane | Self::Divergent => Variance::Thread,
        }
    }

    /// Whether it is a multiple of 32 that is equal across each warp.
    pub fn is_aligned(self) -> bool {
        match self {
            Self::Undefined => true,
            Self::Constant(value) => value & LANE_MASK == 0,
            Self::Uniform { aligned, .. } => aligned,
            Self::Lane | Self::Divergent => false,
        }
    }

    /// The value of a register that may hold either.
    pub fn join(self, other: Self) -> Self {
        match (self, other) {
            (Self::Undefined, value) | (value, Self::Undefined) => value,
            _ if self == other => self,
            _ => self.combine(other, self.is_aligned() && other.is_aligned()),
        }
    }

    /// This value, given that threads which differ as `control` says may have different
    /// definitions of it, or the same one from different turns of a loop.
    pub fn under(self, control: Variance) -> Self {
        match self {
            Self::Uniform { across, aligned } => Self::uniform(across.max(control), aligned),
            Self::Lane if control == Variance::Thread => Self::Divergent,
            _ => self,
        }
    }

    pub fn add(self, other: Self) -> Self {
        match (self, other) {
            (Self::Lane, base) | (base, Self::Lane) if base.is_aligned() => Self::Lane,
            _ => self.combine(other, self.is_aligned() && other.is_aligned()),
        }
    }

    pub fn multiply(self, other: Self) -> Self {
        self.combine(other, self.is_aligned() || other.is_aligned())
    }

    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Lane, mask) | (mask, Self::Lane) if mask.is_aligned() => {
                Self::uniform(Variance::Warp, true)
            }
            _ => self.multiply(other),
        }
    }

    pub fn shift_left(self, bits: Self) -> Self {
        self.combine(bits, self.is_aligned() || bits.shifts_out_lanes())
    }

    pub fn shift_right(self, bits: Self) -> Self {
        match self {
            Self::Lane if bits.shifts_out_lanes() => Self::varying(Variance::Warp),
            _ => self.combine(bits, false),
        }
    }

    /// `self < bound`, or its negation.
    pub fn less_than(self, bound: Self) -> Self {
        match (self, bound) {
            (Self::Lane, _) if bound.is_aligned() => Self::varying(Variance::Warp),
            (Self::Constant(value), Self::Lane) if value & LANE_MASK == LANE_MASK => {
                Self::varying(Variance::Warp)
            }
            _ => self.combine(bound, false),
        }
    }

    fn shifts_out_lanes(self) -> bool {
        matches!(self, Self::Constant(bits) if bits as u32 >= LANE_BITS)
    }

    fn combine(self, other: Self, aligned: bool) -> Self {
        Self::uniform(self.variance().max(other.variance()), aligned)
    }
}
