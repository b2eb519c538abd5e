//! The terms of a tenancy, and what `smcc run` tells the runtime in each process of a program.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

/// The environment variable that holds [`Settings`] as JSON.
pub const VARIABLE: &str = "SMCC_RUN";
pub const DEFAULT_SLOWDOWN: Share = Share(5.0);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// The folder that tenants share.
    pub registry: PathBuf,
    /// That of its tenant table. A program such as `srun` passes these settings to other machines.
    pub stamp: u64,
    /// The tenant's id there.
    pub tenant: u32,
    /// As they were at the start. A process that outlives the tenant asks for the same again.
    pub terms: Terms,
    pub routing: Routing,
    pub visible_sms: VisibleSms,
    /// The smcc binary, which compiles probes for the runtime.
    pub smcc: PathBuf,
    /// The `PATH` of `smcc run`, on which it has found NVIDIA's tool for MPS.
    #[serde(default)]
    pub path: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    /// Without one, a part of what is free.
    pub size: Option<Size>,
    pub class: Class,
    /// What neighbours may add to a latency tenant's time. Without one, [`DEFAULT_SLOWDOWN`].
    pub slowdown: Option<Share>,
    /// Of the GPU's nominal memory bandwidth.
    pub bandwidth: Option<Share>,
    /// In bytes, on each GPU.
    pub memory: Option<u64>,
}

/// The size of a partition: `64` or `25%`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Size {
    Sms(u32),
    Share(Share),
}

/// A percentage above 0, up to 100.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Share(f64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[derive(Display, EnumString, VariantNames)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Class {
    /// Neither lends nor borrows.
    #[default]
    Fixed,
    /// Uses all the SMs that no fixed tenant holds, and others give way while it works.
    Latency,
    /// Uses those SMs too, and gives way.
    Batch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[derive(Display, EnumString, VariantNames)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Routing {
    Auto,
    Twin,
    Fence,
}

/// How many SMs the program is told that a GPU has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[derive(Display, EnumString, VariantNames)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum VisibleSms {
    #[default]
    Gpu,
    Partition,
}

impl Terms {
    pub fn slowdown(&self) -> Share {
        self.slowdown.unwrap_or(DEFAULT_SLOWDOWN)
    }
}

impl Share {
    pub fn of_percent(percent: f64) -> Result<Self, &'static str> {
        let share = (0.0 < percent && percent <= 100.0).then_some(Self(percent));
        share.ok_or("give a share above 0% and up to 100%, such as 30%")
    }

    pub fn fraction(self) -> f64 {
        self.0 / 100.0
    }
}

impl FromStr for Share {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::of_percent(text.strip_suffix('%').and_then(|it| it.parse().ok()).unwrap_or(0.0))
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", self.0)
    }
}

impl FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let count = text.parse().ok().filter(|&it| it > 0).map(Self::Sms);
        let size = count.or_else(|| text.parse().ok().map(Self::Share));
        size.ok_or("give a count from 1, such as 64, or a share up to 100%, such as 25%")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_counts_or_shares() {
        let size = |text: &str| text.parse::<Size>().ok();
        assert_eq!(size("33"), Some(Size::Sms(33)));
        assert_eq!(size("12.5%"), Some(Size::Share(Share(12.5))));
        assert_eq!(["0", "-1", "0%", "101%", "NaN%", "many", ""].map(size), [None; 7]);
    }
}
