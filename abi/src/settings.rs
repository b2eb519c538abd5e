//! What `smcc run` tells the runtime in each process of a program.

use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

/// The environment variable that holds [`Settings`] as JSON.
pub const VARIABLE: &str = "SMCC_RUN";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub size: Size,
    pub routing: Routing,
    /// See [`crate::ledger`].
    pub ledger: PathBuf,
}

/// The size of a partition: `64` or `25%`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Size {
    Sms(u32),
    Percent(f64),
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

impl Size {
    /// A share rounds down, so that shares which add up to 100% fit together.
    pub fn sms(self, device_sms: u32) -> u32 {
        match self {
            Self::Sms(count) => count,
            Self::Percent(share) => ((f64::from(device_sms) * share / 100.0) as u32).max(1),
        }
    }
}

impl FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let size = match text.strip_suffix('%') {
            Some(share) => {
                share.parse().ok().filter(|&it| 0.0 < it && it <= 100.0).map(Self::Percent)
            }
            None => text.parse().ok().filter(|&it| it > 0).map(Self::Sms),
        };
        size.ok_or("give a count from 1, such as 64, or a share up to 100%, such as 25%")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_counts_or_shares() {
        let sms = |text: &str| text.parse::<Size>().map(|size| size.sms(132)).ok();
        let good = ["33", "25%", "100%", "12.5%", "0.1%"];
        assert_eq!(good.map(sms), [33, 33, 132, 16, 1].map(Some));
        assert_eq!(["0", "-1", "0%", "101%", "NaN%", "many", ""].map(sms), [None; 7]);
    }
}
