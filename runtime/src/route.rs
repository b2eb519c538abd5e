//! Which route a launch takes, and why. Plain policy, which needs no GPU.

use cudarc::driver::sys::CUlaunchAttributeID::*;
use smcc_abi::companion::{Form, Twin};
use smcc_abi::dispatch::{MAX_BLOCKS, MAX_CLUSTERED_BLOCKS};
use smcc_abi::ledger::{Reason, Route};
use smcc_abi::settings::Routing;

use crate::cluster::{Cluster, ONE_BLOCK};
use crate::cuda::{Attribute, Geometry};

const MAX_GRID_HEIGHT: u32 = 65_535;

pub type Decision = (Route, Reason);

/// What is known of a launch whose kernel has a twin.
#[derive(Clone, Copy)]
pub struct Case<'c> {
    pub routing: Routing,
    pub twin: Twin,
    pub geometry: Geometry,
    pub attributes: &'c [Attribute],
    pub cluster: Option<Cluster>,
    pub partition_sms: u32,
    pub fence_sms: u32,
    pub setting: Setting,
}

/// What bears on a launch's route beyond the launch itself.
#[derive(Clone, Copy, Default)]
pub struct Setting {
    /// Whether the program has launched in a stream of higher priority than this one.
    pub is_outranked: bool,
    /// Whether it is known to be over in less time than a twin could save.
    pub is_brief: bool,
    pub steering: Steering,
}

/// Which launches are to be twins so that they can be steered while they run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Steering {
    #[default]
    None,
    /// Those of several waves, since a wave cannot give way once it has started.
    Waves,
    /// All, since only a twin can say what it has moved.
    Metered,
}

/// How many blocks of this launch an SM can hold, or clusters a fence, of each kernel.
#[derive(Clone, Copy, Debug)]
pub struct Occupancy {
    pub original: u32,
    pub twin: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    Take(Decision),
    /// Either would do: time both, and until then take this.
    Measure {
        guess: Decision,
    },
}

impl Case<'_> {
    /// Why the launch must or should be fenced, as far as that is clear before asking the driver.
    pub fn objection(&self) -> Option<Reason> {
        let Geometry { grid, block, .. } = self.geometry;
        let mut sizes = grid.into_iter().zip(self.cluster.unwrap_or(ONE_BLOCK));
        let is_whole = sizes.all(|(grid, cluster)| grid > 0 && grid.is_multiple_of(cluster));
        let most = if self.twin.clusters { MAX_CLUSTERED_BLOCKS } else { MAX_BLOCKS };
        if self.routing == Routing::Fence {
            Some(Reason::Requested)
        } else if let Some(reason) = self.attributes.iter().find_map(forbids_twin) {
            Some(reason)
        } else if self.cluster.is_some() && !self.twin.clusters {
            Some(Reason::ClusterLaunch)
        } else if !is_whole || grid[1].max(grid[2]) > MAX_GRID_HEIGHT {
            // The driver will refuse the original, whereas the twin's own grid might be valid.
            Some(Reason::Refused)
        } else if self.geometry.blocks() > most {
            Some(Reason::HugeGrid)
        } else if self.twin.needs_whole_warps && block[0] % 32 != 0 {
            Some(Reason::BlockShape)
        } else if self.need(1).is_none()
            && (self.twin.form == Form::Single || self.fits(1) || self.setting.is_brief)
        {
            Some(Reason::NoGain)
        } else {
            None
        }
    }

    /// Decides on a launch against which there is no [`Self::objection`].
    pub fn choose(&self, occupancy: Occupancy) -> Choice {
        // Blocks that all fit at once may wait for each other, in any order.
        let squeezes =
            self.twin.polls && self.fits(occupancy.original) && !self.fits(occupancy.twin);
        if occupancy.original == 0 || occupancy.twin == 0 || squeezes {
            Choice::Take((Route::Fence, Reason::NoRoom))
        } else if let Some(reason) = self.need(occupancy.original) {
            Choice::Take((Route::Twin, reason))
        } else if self.fits(occupancy.original) {
            Choice::Take((Route::Fence, Reason::NoGain))
        } else if self.setting.is_outranked {
            Choice::Take((Route::Fence, Reason::Priority))
        } else if matches!(self.twin.form, Form::Loop { width: 2.. })
            && !self.fits(16 * occupancy.original)
        {
            Choice::Measure { guess: (Route::Twin, Reason::Interleaved) }
        } else {
            Choice::Measure { guess: (Route::Fence, Reason::Unmeasured) }
        }
    }

    /// Why the twin is wanted whatever its speed.
    fn need(&self, blocks_per_sm: u32) -> Option<Reason> {
        let is_steered = match self.setting.steering {
            Steering::None => false,
            Steering::Waves => !self.fits(blocks_per_sm),
            Steering::Metered => true,
        };
        match self.routing {
            Routing::Twin => Some(Reason::Requested),
            _ if is_steered && self.twin.is_steerable() => Some(Reason::Steered),
            _ => (self.fence_sms > self.partition_sms).then_some(Reason::ExactCount),
        }
    }

    fn fits(&self, blocks_per_sm: u32) -> bool {
        self.geometry.blocks() <= u64::from(blocks_per_sm * self.partition_sms)
    }
}

fn forbids_twin(attribute: &Attribute) -> Option<Reason> {
    let harmless = [
        CU_LAUNCH_ATTRIBUTE_IGNORE,
        CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW,
        CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
        CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION,
        CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE,
        CU_LAUNCH_ATTRIBUTE_PRIORITY,
        CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP,
        CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN,
    ];
    let unless_zero = [
        (CU_LAUNCH_ATTRIBUTE_COOPERATIVE, Reason::CooperativeLaunch),
        (CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, Reason::DependentLaunch),
        (CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE, Reason::LaunchCall),
    ];
    match unless_zero.into_iter().find(|(id, _)| attribute.is(*id)) {
        Some((_, reason)) => (attribute.int() != 0).then_some(reason),
        None => (!harmless.into_iter().any(|id| attribute.is(id))).then_some(Reason::LaunchCall),
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    const ROOMY: Occupancy = Occupancy { original: 8, twin: 8 };

    pub fn case(blocks: u32) -> Case<'static> {
        Case {
            routing: Routing::Auto,
            twin: Twin {
                form: Form::Loop { width: 1 },
                parameters: 0,
                needs_whole_warps: false,
                polls: false,
                clusters: false,
            },
            geometry: Geometry { grid: [blocks, 1, 1], block: [48, 1, 1], shared_bytes: 0 },
            attributes: &[],
            cluster: None,
            partition_sms: 64,
            fence_sms: 64,
            setting: Setting::default(),
        }
    }

    fn decide(case: Case<'_>, occupancy: Occupancy) -> Choice {
        case.objection().map_or_else(|| case.choose(occupancy), fenced)
    }

    fn fenced(reason: Reason) -> Choice {
        Choice::Take((Route::Fence, reason))
    }

    #[test]
    fn only_grids_of_several_waves_are_measured() {
        assert_eq!(decide(case(512), ROOMY), fenced(Reason::NoGain));
        assert!(matches!(decide(case(513), ROOMY), Choice::Measure { .. }));
        assert_eq!(
            decide(
                Case { setting: Setting { is_outranked: true, ..Setting::default() }, ..case(513) },
                ROOMY
            ),
            fenced(Reason::Priority)
        );
    }

    #[test]
    fn a_count_that_hardware_cannot_fence_takes_the_twin() {
        let trimmed = Case { partition_sms: 33, fence_sms: 36, ..case(1) };
        assert_eq!(decide(trimmed, ROOMY), Choice::Take((Route::Twin, Reason::ExactCount)));
        assert_eq!(
            decide(Case { routing: Routing::Fence, ..trimmed }, ROOMY),
            fenced(Reason::Requested)
        );
    }

    #[test]
    fn steering_takes_the_twins_that_can_be_steered() {
        let steered = |steering, blocks, polls| {
            let mut case = case(blocks);
            case.setting.steering = steering;
            case.twin.polls = polls;
            decide(case, ROOMY) == Choice::Take((Route::Twin, Reason::Steered))
        };
        assert!(steered(Steering::Waves, 513, false) && steered(Steering::Metered, 1, false));
        assert!(!steered(Steering::Waves, 512, false) && !steered(Steering::Metered, 513, true));
    }

    #[test]
    fn asking_for_twins_overrides_no_precondition() {
        let forced = |blocks| Case { routing: Routing::Twin, ..case(blocks) };
        let mut odd_block = forced(9);
        odd_block.twin.needs_whole_warps = true;
        assert_eq!(decide(odd_block, ROOMY), fenced(Reason::BlockShape));
        assert_eq!(decide(forced(0), ROOMY), fenced(Reason::Refused));
        assert_eq!(decide(forced(1 << 30 | 1), ROOMY), fenced(Reason::HugeGrid));

        let with = |id: u32, value| {
            decide(Case { attributes: &[Attribute { id, value: [value; 8] }], ..forced(9) }, ROOMY)
        };
        assert_eq!(
            with(CU_LAUNCH_ATTRIBUTE_COOPERATIVE as u32, 1),
            fenced(Reason::CooperativeLaunch)
        );
        assert_eq!(with(CU_LAUNCH_ATTRIBUTE_COOPERATIVE as u32, 0), decide(forced(9), ROOMY));
        assert_eq!(with(999, 0), fenced(Reason::LaunchCall));
    }

    #[test]
    fn clusters_need_a_twin_that_was_made_for_them_and_a_grid_that_they_divide() {
        let pairs = |blocks, clusters| {
            let mut case = Case { partition_sms: 63, cluster: Some([2, 1, 1]), ..case(blocks) };
            case.twin = Twin { form: Form::Single, clusters, ..case.twin };
            decide(case, ROOMY)
        };
        assert_eq!(pairs(8, true), Choice::Take((Route::Twin, Reason::ExactCount)));
        assert_eq!(pairs(8, false), fenced(Reason::ClusterLaunch));
        assert_eq!(pairs(9, true), fenced(Reason::Refused));
        assert_eq!(pairs(1 << 22, true), fenced(Reason::HugeGrid));
    }

    #[test]
    fn blocks_that_may_wait_for_each_other_are_never_squeezed() {
        let tight = Occupancy { original: 8, twin: 6 };
        let polling = |blocks| {
            let mut case = Case { routing: Routing::Twin, ..case(blocks) };
            case.twin.polls = true;
            decide(case, tight) == fenced(Reason::NoRoom)
        };
        assert_eq!([384, 385, 512, 513].map(polling), [false, true, true, false]);
    }
}
