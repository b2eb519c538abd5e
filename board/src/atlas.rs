//! Which SMs make up each unit of a GPU, by the values of `%smid` outside any fence.
//!
//! Finding out takes an empty GPU. So the first process to use one does it, for all that follow.

use serde::{Deserialize, Serialize};

use crate::{Roster, Units};

/// Processes that agree in this agree in the values of `%smid`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Numbering {
    /// Among the roster's.
    pub gpu: usize,
    pub is_under_mps: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Atlas {
    numbering: Numbering,
    /// It is empty if the survey has failed.
    units: Vec<Vec<u32>>,
}

impl Roster {
    /// One that has failed is tried again only by a tenant that has the GPU to itself.
    pub fn wants_survey(&self, numbering: Numbering, id: u32) -> bool {
        let is_alone = || self.holders(numbering.gpu).all(|(it, _)| it.id == id);
        self.atlas(numbering).is_none_or(|it| it.units.is_empty() && is_alone())
    }

    pub fn note_survey(&mut self, numbering: Numbering, units: Vec<Vec<u32>>) {
        self.atlases.retain(|it| it.numbering != numbering);
        self.atlases.push(Atlas { numbering, units });
    }

    pub fn sms_of(&self, numbering: Numbering, units: Units) -> Option<Vec<u32>> {
        let all = &self.atlas(numbering)?.units;
        let each = units.iter().map(|it| all.get(it as usize).cloned());
        each.collect::<Option<Vec<_>>>().map(|it| it.concat())
    }

    fn atlas(&self, numbering: Numbering) -> Option<&Atlas> {
        self.atlases.iter().find(|it| it.numbering == numbering)
    }
}
