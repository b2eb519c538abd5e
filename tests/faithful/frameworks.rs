//! Stock frameworks and NVIDIA's libraries give the bits of a plain run.

use super::CLASSES;
use super::faults::{self, Fault, Faults};
use super::program::Program;
use super::run::Gpu;
use super::trial::{Trial, judge};
use crate::support::SMCC;

const AT_ONCE: usize = 15;
const SEES_PARTITION: &str = "--visible-sms partition";
/// The cases whose results come from NVIDIA's libraries alone.
const PYTORCH_LIBRARIES: &str = "ones bf16 fp16 fp8 fp32 convolutions cudnn_attention";
const CUPY_LIBRARIES: &str = "cublas cufft cusparse cusolver";

/// Every size that hardware can fence, and some that it cannot. The slowest come first.
fn sizes() -> impl Iterator<Item = u32> {
    [1, 8, 33, 101].into_iter().chain((16..=132).step_by(4).filter(|&sms| sms != 128))
}

/// A library may make a cooperative launch that is sized for the whole GPU.
fn script(words: &str) -> Program {
    Program { may_leave: &["resident"], ..Program::python(words) }
}

/// One trial of each size, with the classes in turn.
fn at_sizes(words: &str, sizes: impl IntoIterator<Item = u32>, options: &str) -> Vec<Trial> {
    let program = script(words);
    let trial =
        |(sms, class)| Trial::alone(&program, class, format!("--sms {sms} {options}").trim_end());
    sizes.into_iter().zip(CLASSES.into_iter().cycle()).map(trial).collect()
}

fn pytorch() -> Vec<Trial> {
    let program = script("pytorch_work.py");
    sizes().flat_map(|sms| Trial::in_each_class(&program, &format!("--sms {sms}"))).collect()
}

fn others() -> Vec<Trial> {
    let sizes = [8, 33, 72, 104];
    [
        at_sizes("jax_work.py", sizes, ""),
        at_sizes("cupy_work.py", sizes, ""),
        at_sizes(&format!("cupy_work.py {CUPY_LIBRARIES}"), [24, 100, 104], SEES_PARTITION),
    ]
    .concat()
}

#[test]
#[ignore = "needs a GPU, and PyTorch"]
fn pytorch_at_every_size_without_mps() {
    judge(&Gpu::without_mps(), &pytorch(), AT_ONCE).assert_faultless();
}

#[test]
#[ignore = "needs a GPU, and PyTorch"]
fn pytorch_at_every_size_with_mps() {
    judge(&Gpu::with_mps_for_many(), &pytorch(), AT_ONCE).assert_faultless();
}

#[test]
#[ignore = "needs a GPU, and PyTorch"]
fn libraries_at_every_size_when_the_program_sees_its_partition() {
    let trials = at_sizes(&format!("pytorch_work.py {PYTORCH_LIBRARIES}"), sizes(), SEES_PARTITION);
    judge(&Gpu::without_mps(), &trials, AT_ONCE).assert_faultless();
}

#[test]
#[ignore = "needs a GPU, JAX and CuPy"]
fn jax_and_cupy_without_mps() {
    judge(&Gpu::without_mps(), &others(), AT_ONCE).assert_faultless();
}

#[test]
#[ignore = "needs a GPU, JAX and CuPy"]
fn jax_and_cupy_with_mps() {
    judge(&Gpu::with_mps_for_many(), &others(), AT_ONCE).assert_faultless();
}

/// Closed kernels cannot record their SMs, but these cannot be fast on few.
#[test]
#[ignore = "needs a GPU, and PyTorch"]
fn products_that_never_pause_follow_a_shrink() {
    // A persistent grid for 132 SMs takes two waves on the first, and six on the second.
    let (before, after) = (72, 24);
    let mut program = Program::python("shrunk_products.py");
    program.command.extend([SMCC, "set", "t", "--sms", &after.to_string()].map(String::from));
    let mut faults = Faults::default();
    for (mps, take_gpu) in [("off", Gpu::without_mps as fn() -> Gpu), ("on", Gpu::with_mps)] {
        let options = format!("--name t --sms {before}");
        let outcome = take_gpu().run(&program, Some(&options));
        let mut found = faults::failures(&outcome, &outcome);
        found.extend(faults::of_report(&outcome, &program));

        let is_outside = |reason| matches!(reason, "resident" | "immovable");
        if outcome.kernels().any(|kernel| kernel["overstayed_launches"] != 0)
            || outcome.launches().any(|[_, _, reason]| is_outside(reason))
        {
            found.push(Fault::new("launches were outside the partition", outcome.complaint()));
        }
        let times = Vec::from_iter(outcome.stdout.split_whitespace().flat_map(str::parse::<f64>));
        println!("MPS {mps}: {times:.2?} ms a product on {before} SMs and on {after}");
        // The clock is lower when more SMs are busy.
        let ideal = f64::from(before) / f64::from(after);
        if !matches!(times[..], [fast, slow] if (0.65..1.4).contains(&(slow / fast / ideal))) {
            found.push(Fault::new("the time did not follow the size", format!("{times:.2?} ms")));
        }
        faults.add(&program.name, &format!("MPS {mps}"), found);
    }
    faults.assert_none();
}
