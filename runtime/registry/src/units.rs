//! The parts in which hardware can fence a GPU, and which of them a tenant gets.

use std::ops::{BitAnd, BitOr, Sub};

use serde::{Deserialize, Serialize};
use smcc_abi::control::MAX_UNITS;
use smcc_abi::settings::Size;

/// How the driver splits a GPU: into equal groups, and a rest. Each is a unit; the rest comes last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub groups: u32,
    pub group_sms: u32,
    pub rest_sms: u32,
}

/// A set of one GPU's units, a bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Units(pub u32);

impl Layout {
    /// Splits a GPU's SMs, which every process must do alike. Returns each unit's resource too.
    ///
    /// `split_by_count` is the driver's call. Given room for the groups, room for the rest and the
    /// least size of a group, it returns how many groups it made. `sms_of` counts a resource's SMs.
    pub fn split<Resource: Copy, E>(
        device_sms: u32,
        empty: Resource,
        split_by_count: impl FnOnce(&mut [Resource], &mut Resource, u32) -> Result<u32, E>,
        sms_of: impl FnOnce(&Resource) -> u32,
    ) -> Result<(Self, Vec<Resource>), E> {
        let (mut units, mut rest) = (vec![empty; device_sms as usize], empty);
        let groups = split_by_count(&mut units, &mut rest, device_sms.div_ceil(MAX_UNITS - 1))?;
        units.truncate(groups as usize);
        let group_sms = units.first().map_or(0, sms_of);
        units.push(rest);
        Ok((Self { groups, group_sms, rest_sms: device_sms - groups * group_sms }, units))
    }

    pub fn all(&self) -> Units {
        Units((1 << (self.groups + u32::from(self.rest_sms > 0))) - 1)
    }

    pub fn sms(&self, units: Units) -> u32 {
        units.iter().map(|it| if it < self.groups { self.group_sms } else { self.rest_sms }).sum()
    }

    /// A share rounds down to a size that hardware can fence, so that shares which add up to 100%
    /// fit together.
    pub fn count(&self, size: Size) -> u32 {
        match size {
            Size::Sms(count) => count,
            Size::Share(share) => {
                let most = (f64::from(self.sms(self.all())) * share.fraction()) as u32;
                let sizes = self.choices(self.all(), Units::default()).map(|it| self.sms(it));
                sizes.filter(|&it| it <= most).max().unwrap_or(most.max(1))
            }
        }
    }

    /// The fewest of `available` that have `sms`, with as many of `held` as can be.
    pub fn choose(&self, sms: u32, available: Units, held: Units) -> Option<Units> {
        let rest = self.rest() & available;
        let fits = |it: &Units| self.sms(*it) >= sms;
        let best = self.choices(available, held).filter(fits).min_by_key(|&it| self.sms(it));
        // The rest may not hold a large cluster, so it stands alone only if it must.
        best.or(Some(rest).filter(fits))
    }

    /// So many units of `available`, with as many of `held` as can be.
    pub fn part(&self, count: usize, available: Units, held: Units) -> Units {
        let choices = self.choices(available, held).filter(|it| it.count() == count);
        choices.min_by_key(|&it| (it - held).count()).unwrap_or(available)
    }

    /// About so many quarters of `held`.
    pub fn quarters(&self, quarters: usize, held: Units) -> Units {
        self.part((held.count() * quarters).div_ceil(4), held, held)
    }

    /// The first and the last 1, 2, 4 or more groups of `held`. Whichever of those a shrink keeps,
    /// they include one of these sets that is over half as large.
    pub fn fallbacks(&self, held: Units) -> Vec<Units> {
        let groups = Vec::from_iter((held - self.rest()).iter().map(|it| Units(1 << it)));
        let counts = (0..).map(|it| 1 << it).take_while(|&it| it <= groups.len());
        let ends = counts.flat_map(|it| [&groups[..it], &groups[groups.len() - it..]]);
        ends.map(|it| it.iter().copied().collect()).filter(|&it| it != held).collect()
    }

    /// One set of each shape that has a group in it.
    ///
    /// The driver deals groups out to the GPCs in turn, and short kernels run a fifth faster on a
    /// set that is spread evenly over those. The first groups are, and so are the last with the
    /// rest.
    fn choices(&self, available: Units, held: Units) -> impl Iterator<Item = Units> {
        let (groups, rest) = (available - self.rest(), available & self.rest());
        let (kept, new) = (groups & held, groups - held);
        let add = |taken: &mut Units, group: u32| {
            taken.0 |= 1 << group;
            Some(*taken)
        };
        let firsts = kept.iter().chain(new.iter()).scan(Units::default(), add);
        firsts.chain(kept.iter().rev().chain(new.iter().rev()).scan(rest, add))
    }

    fn rest(&self) -> Units {
        Units(1 << self.groups)
    }
}

impl Units {
    pub fn iter(self) -> impl DoubleEndedIterator<Item = u32> {
        (0..MAX_UNITS).filter(move |it| self.0 >> it & 1 == 1)
    }

    pub fn count(self) -> usize {
        self.0.count_ones() as usize
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn contains(self, other: Self) -> bool {
        (other - self).is_empty()
    }
}

impl BitOr for Units {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Units {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for Units {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl FromIterator<Self> for Units {
    fn from_iter<T: IntoIterator<Item = Self>>(sets: T) -> Self {
        sets.into_iter().fold(Self::default(), BitOr::bitor)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub const H100: Layout = Layout { groups: 15, group_sms: 8, rest_sms: 12 };

    #[test]
    fn counts_round_up_to_groups_and_the_rest() {
        let fence = |sms| H100.sms(H100.choose(sms, H100.all(), Units::default()).unwrap());
        let sizes = [1, 8, 9, 17, 33, 64, 68, 121, 131].map(fence);
        assert_eq!(sizes, [8, 8, 16, 20, 36, 64, 68, 124, 132]);
        assert_eq!(H100.choose(12, Units(1 << 15), Units::default()), Some(Units(1 << 15)));
        assert_eq!(H100.choose(17, Units(0b11), Units::default()), None);
    }

    #[test]
    fn halves_are_the_same_whichever_comes_first() {
        let first = |sms| H100.choose(sms, H100.all(), Units::default());
        assert_eq!([64, 68].map(first), [Some(Units(0x00FF)), Some(Units(0xFF00))]);
    }

    #[test]
    fn shares_round_down() {
        let sms = |text: &str| H100.count(text.parse().unwrap());
        assert_eq!(["25%", "50%", "100%", "5%", "0.1%", "33"].map(sms), [32, 64, 132, 6, 1, 33]);
    }

    #[test]
    fn every_shrink_has_a_fallback() {
        let groups = |it: Units| (it - H100.rest()).iter().count();
        for before in 9..=132 {
            let held = H100.choose(before, H100.all(), Units::default()).unwrap();
            for after in (1..before).flat_map(|it| H100.choose(it, H100.all(), held)) {
                let within = H100.fallbacks(held).into_iter().filter(|&it| (it - after).is_empty());
                let best = within.map(groups).max().unwrap_or(0);
                assert!(after == held || 2 * best > groups(after & held), "{held:?} to {after:?}");
            }
        }
    }

    #[test]
    fn a_resize_keeps_what_is_held() {
        let held = Units(0b1110_0000);
        assert_eq!(H100.choose(16, H100.all(), held), Some(Units(0b0110_0000)));
        assert_eq!(H100.choose(32, H100.all(), held), Some(Units(0b1110_0001)));
    }
}
