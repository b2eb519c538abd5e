//! What the passes need to know of a kernel before they copy it. Nothing here writes PTX.

pub(crate) mod constants;
pub(crate) mod facts;
pub(crate) mod footprint;
pub(crate) mod indices;
pub(crate) mod joins;
pub(crate) mod occupancy;
pub(crate) mod optix;
pub(crate) mod parking;
pub(crate) mod probe_code;
pub(crate) mod turns;
pub(crate) mod unrolling;
