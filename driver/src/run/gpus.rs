//! Checks, before the program starts, that there is a GPU on which its partition can be made.

use anyhow::{Context, Result, bail, ensure};
use cudarc::driver::result::{self, device};
use cudarc::driver::sys::{self, CUdevice_attribute, CUresult};
use smcc_abi::settings::Size;

/// CUDA 12.5 is the first to have streams in green contexts.
const OLDEST_DRIVER: i32 = 12_050;

/// Returns the value of `CUDA_VISIBLE_DEVICES` that leaves only the `chosen` GPU.
pub fn check(chosen: Option<u16>, size: Size) -> Result<Option<String>> {
    let count = start_driver()?;
    let ordinals = match chosen.map(i32::from) {
        Some(ordinal) if ordinal >= count => {
            bail!("there is no GPU {ordinal}: give --device a number from 0 to {}", count - 1)
        }
        Some(ordinal) => ordinal..ordinal + 1,
        None => 0..count,
    };
    for ordinal in ordinals.clone() {
        let attribute = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
        // SAFETY: the device comes from the driver.
        let sms = unsafe { device::get_attribute(device::get(ordinal)?, attribute) }? as u32;
        let other = if count > 1 { ", or choose another GPU with --device" } else { "" };
        ensure!(
            size.sms(sms) <= sms,
            "GPU {ordinal} has {sms} SMs: give --sms {sms} or fewer{other}"
        );
    }
    chosen.map(|_| visible_name(ordinals.start)).transpose()
}

/// Returns the number of GPUs, which is not 0.
fn start_driver() -> Result<i32> {
    const NO_GPU: &str =
        "found no GPU: check that `nvidia-smi` lists one, and CUDA_VISIBLE_DEVICES";
    // SAFETY: loading libcuda runs only its own initialisers.
    let is_present = unsafe { sys::is_culib_present() };
    ensure!(is_present, "found no GPU driver (libcuda.so.1): run this where NVIDIA's is installed");
    let mut version = 0;
    // SAFETY: the pointer is to a live integer.
    let status = unsafe { sys::cuDriverGetVersion(&mut version) };
    ensure!(
        status == CUresult::CUDA_SUCCESS,
        "libcuda does not answer ({status:?}): take any stubs folder off LD_LIBRARY_PATH"
    );
    ensure!(
        version >= OLDEST_DRIVER,
        "the GPU driver is for CUDA {}.{}: upgrade to one for CUDA 12.5 (driver 555) or later",
        version / 1000,
        version % 1000 / 10
    );
    match result::init() {
        Ok(()) => device::get_count().ok().filter(|&count| count > 0).context(NO_GPU),
        Err(error) if error.0 == CUresult::CUDA_ERROR_NO_DEVICE => bail!(NO_GPU),
        Err(error) => bail!("the GPU driver does not start ({:?}): check `nvidia-smi`", error.0),
    }
}

/// What selects one GPU in `CUDA_VISIBLE_DEVICES`, whose present entries the ordinal counts.
fn visible_name(ordinal: i32) -> Result<String> {
    match std::env::var("CUDA_VISIBLE_DEVICES") {
        Ok(list) => list.split(',').nth(ordinal as usize).map(str::to_owned).context("no such GPU"),
        Err(_) => Ok(ordinal.to_string()),
    }
}
