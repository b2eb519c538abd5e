//! The special registers that differ in a twin, and the registers that stand in for them.

pub(crate) const BLOCK_X: &str = "%smcc_block_x";
pub(crate) const THREAD_X: &str = "%tid.x";

/// Each special register that differs in a twin, and the register that stands in for it.
pub(crate) const STAND_INS: [(&str, &str); 6] = [
    ("%ctaid.x", BLOCK_X),
    ("%ctaid.y", "%smcc_block_y"),
    ("%ctaid.z", "%smcc_block_z"),
    ("%nctaid.x", "%smcc_grid_x"),
    ("%nctaid.y", "%smcc_grid_y"),
    ("%nctaid.z", "%smcc_grid_z"),
];

/// Likewise, but a body that reads these works them out for itself.
const DERIVED: [(&str, &str); 6] = [
    ("%clusterid.x", "%smcc_cluster_x"),
    ("%clusterid.y", "%smcc_cluster_y"),
    ("%clusterid.z", "%smcc_cluster_z"),
    ("%nclusterid.x", "%smcc_clusters_x"),
    ("%nclusterid.y", "%smcc_clusters_y"),
    ("%nclusterid.z", "%smcc_clusters_z"),
];

pub(crate) fn stand_in(special: &str) -> Option<&'static str> {
    let mut all = STAND_INS.iter().chain(&DERIVED);
    all.find(|(name, _)| *name == special).map(|(_, register)| *register)
}

pub(crate) fn is_derived(special: &str) -> bool {
    DERIVED.iter().any(|(name, _)| *name == special)
}

/// Whether a special register is a thread's or a block's index, or the size of a block or a grid.
pub(crate) fn is_index(special: &str) -> bool {
    let of_threads = matches!(special.split_once('.'), Some(("%tid" | "%ntid", "x" | "y" | "z")));
    of_threads || stand_in(special).is_some()
}
