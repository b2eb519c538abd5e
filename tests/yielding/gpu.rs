//! Blocks that are suspended on a real GPU.

use std::time::Duration;

use serde_json::Value;
use smcc_abi::control::{CLAIM, HOLD};
use smcc_registry::{Registry, Reservation, now};

use super::KINDS;
use crate::mock::Running;
use crate::support::{Folder, GPU, Run, SMCC, fixture};

/// Does `work` beside a latency tenant with no MPS, which holds the GPU and lets it go thousands of
/// times a second.
pub fn with_random_holds<T: Send>(folder: &Folder, work: impl FnOnce() -> T + Send) -> T {
    let mut neighbour = folder.command(SMCC, "run --class latency --mps off -- sh -c");
    let neighbour = Running::start(neighbour.arg("echo ready; exec cat"));
    assert_eq!(neighbour.line, "ready");
    let gpu = &Registry::open(folder.registry().into()).unwrap().signals.gpus[0];
    let (mut reservation, mut rng) = (Reservation::default(), fastrand::Rng::with_seed(0));
    std::thread::scope(|scope| {
        let work = scope.spawn(work);
        while !work.is_finished() {
            for (bits, microseconds) in [(HOLD | CLAIM, 20..100), (0, 20..400)] {
                reservation.set(gpu, bits, now());
                gpu.update_taken(now());
                std::thread::sleep(Duration::from_micros(rng.u64(microseconds)));
            }
        }
        work.join().unwrap()
    })
}

#[test]
#[ignore = "needs a GPU"]
fn each_kind_of_loop_is_suspended_and_gives_the_originals_bits() {
    let folder = Folder::new();
    let flags = "--smcc-yield-points -DTURNS=300 -w -arch=native -o program";
    folder.command(SMCC, flags).arg(fixture("yielding/kernels.cu")).succeed();
    let (_alone, expected) =
        (GPU.write(), folder.command("timeout", "60 ./program").succeed().stdout);
    let mut suspensions = [0; KINDS.len()];
    for options in ["--sms 8", "--sms 16 --bandwidth 5%", "--class batch"] {
        let words = format!(
            "run {options} --mps off --route twin --report report.json -- timeout 60 ./program"
        );
        let ended = with_random_holds(&folder, || folder.command(SMCC, &words).succeed());
        assert_eq!(ended.stdout, expected, "{options}");
        let report: Value = folder.read("report.json").parse().unwrap();
        for kernel in report["kernels"].as_array().unwrap() {
            let kind = KINDS.iter().position(|it| kernel["name"] == *it).unwrap();
            suspensions[kind] += kernel["suspensions"].as_u64().unwrap();
            assert_eq!(kernel["blocks_without_room"], 0, "{kernel}");
        }
    }
    assert!(!suspensions.contains(&0), "{suspensions:?}");
}
