//! The clusters of a launch, and whether a twin's have room to keep to the partition.
//!
//! The hardware puts a cluster on SMs of its own choice. A worker that has a block on a spare SM
//! waits, and its other blocks meanwhile take up places in the partition.

use cudarc::driver::sys::CUfunction_attribute::*;
use cudarc::driver::sys::CUlaunchAttributeID::*;
use smcc_abi::dispatch::Room;
use smcc_abi::ledger::Reason;

use crate::cuda::{Attribute, Function};
use crate::route::{Case, Occupancy};

/// A cluster's size in blocks.
pub type Cluster = [u32; 3];

/// What a launch without clusters amounts to.
pub const ONE_BLOCK: Cluster = [1; 3];

/// The size that a launch of `function` gives its clusters, if it has any.
pub fn of_launch(function: Function, attributes: &[Attribute]) -> Result<Option<Cluster>, Reason> {
    let size = |attribute| function.attribute(attribute).unwrap_or(0) as u32;
    let width = size(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH);
    let required = (width > 0).then(|| {
        let height = size(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT);
        [width, height.max(1), size(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH).max(1)]
    });
    agree(required, attributes)
}

/// A twin's plan is for one size, so all that name a size must name the same.
fn agree(required: Option<Cluster>, attributes: &[Attribute]) -> Result<Option<Cluster>, Reason> {
    let named = |id| attributes.iter().filter(move |it| it.is(id) && it.int() != 0);
    let mut sizes = named(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).map(Attribute::sizes);
    let cluster = required.or_else(|| sizes.next());
    let preferred = named(CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION).map(Attribute::sizes);
    let is_one = sizes.chain(preferred).all(|it| cluster.is_none_or(|cluster| it == cluster));
    if is_one { Ok(cluster) } else { Err(Reason::ClusterLaunch) }
}

/// Whether enough workers fit beside all that may wait, given how many clusters the fence holds.
pub fn has_room(case: &Case<'_>, cluster: Cluster, room: Room, in_fence: Occupancy) -> bool {
    let clusters = case.geometry.blocks() / cluster.map(u64::from).iter().product::<u64>();
    // Clusters that all fit at once may wait for each other, in any order.
    let may_meet = case.twin.polls && clusters <= in_fence.original.into();
    u64::from(room.beside_waiting(in_fence.twin)) >= if may_meet { clusters } else { 1 }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::route::tests::case;

    #[test]
    fn a_launch_has_one_size_of_cluster_or_is_fenced() {
        let given = |it| Attribute::of_sizes(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, it);
        let preferred =
            |it| Attribute::of_sizes(CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION, it);
        let (pair, eight) = ([2, 1, 1], [1, 4, 2]);
        assert_eq!(agree(None, &[given([0; 3]), preferred([0; 3])]), Ok(None));
        assert_eq!(agree(None, &[given(eight), preferred(eight)]), Ok(Some(eight)));
        assert_eq!(agree(Some(pair), &[given([0; 3])]), Ok(Some(pair)));
        assert_eq!(agree(Some(pair), &[given(eight)]), Err(Reason::ClusterLaunch));
        assert_eq!(agree(None, &[given(pair), preferred(eight)]), Err(Reason::ClusterLaunch));
    }

    #[test]
    fn waiting_workers_never_take_the_room_that_a_launch_needs() {
        let room = Room { partition_sms: 33, fence_sms: 40, last_sm: 32, workers_per_sm: 1 };
        let fits = |size: u32, clusters, polls| {
            let mut case = case(size * clusters);
            case.twin.polls = polls;
            has_room(&case, [size, 1, 1], room, Occupancy { original: 40 / size, twin: 40 / size })
        };
        assert_eq!([2, 4, 8].map(|size| fits(size, 99, false)), [true, true, false]);
        assert_eq!([13, 14, 20, 21].map(|it| fits(2, it, true)), [true, false, false, true]);
        assert!(fits(2, 20, false));
    }
}
