//! Why a function gets no probed copy.

use std::fmt;

use strum::{EnumMessage, IntoStaticStr};

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumMessage, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Refusal {
    /// ptxas might not fuse or fold the same floating-point operations in a copy
    Rounding,
    /// probes would take more stack at each level of its recursion
    Recursion,
    /// it declares a global variable that a copy would not share
    PrivateVariable,
    /// a function with shared memory of its own might run both probed and unprobed
    PrivateShared,
    /// its parameters leave no room for the probes'
    ParameterSpace,
    /// its static shared memory leaves no room to count the threads that have left a block
    SharedSpace,
    /// it has an instruction that smcc does not know
    UnknownInstruction,
    /// probes need sm_70, PTX ISA 6.3 and 64-bit addresses
    OldTarget,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} [{}]", self.get_documentation().unwrap_or_default(), <&str>::from(self))
    }
}
