//! The functions of `smcc.h`, which has their contracts.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::Arc;

use smcc_abi::settings::{Class, Routing, Share, Size, Terms};
use smcc_registry::{Registry, TenantTable};

use super::shutdown;
use crate::cuda::{Device, Stream};
use crate::error::{Logged, Result, catch_panic};
use crate::resources::Tenant;
use crate::settings::SETTINGS;
use crate::submit::graph;
use crate::submit::partitions::{self, Owner};

thread_local!(static LAST_ERROR: RefCell<CString> = RefCell::default());

/// `smcc_partition`.
struct Handle {
    tenant: Arc<Tenant>,
    device: Device,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn smcc_partition_create(
    made: Option<&mut *mut Handle>,
    name: *const c_char,
    device: c_int,
    sms: u32,
    kind: c_int,
) -> c_int {
    // SAFETY: a name that is not null is a C string.
    let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_string_lossy().into());
    answer(|| {
        let made = given(made)?;
        let terms = Terms { size: Some(size(sms)?), class: class(kind)?, ..Terms::default() };
        if !super::loader::is_interposed() {
            return Err(
                "libsmcc.so sees no launches: link it into the executable, or preload it".into()
            );
        }
        let device =
            Device::numbered(device).map_err(|it| format!("cannot use GPU {device} ({it})"))?;
        let folder =
            SETTINGS.as_ref().map_or_else(smcc_registry::default_folder, |it| it.registry.clone());
        let tenant =
            Arc::new(Tenant::join(Registry::open(folder)?, name, terms, &[device], Routing::Auto)?);
        partitions::open(&tenant, Owner::Primary(device))?;
        shutdown::arrange_shutdown(device);
        *made = Box::into_raw(Box::new(Handle { tenant, device }));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn smcc_partition_destroy(handle: Option<Box<Handle>>) -> c_int {
    answer(|| {
        let handle = given(handle)?;
        // Its work could not end while it is paused.
        handle.edit(|table| table.named(&handle.tenant.name).map(|it| it.is_paused = false))?;
        partitions::close(|it| it.tenant == handle.tenant.id, graph::release);
        handle.tenant.ledger.discard();
        Ok(handle.tenant.leave()?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn smcc_partition_resize(handle: Option<&Handle>, sms: u32) -> c_int {
    answer(|| {
        let (handle, size) = (given(handle)?, size(sms)?);
        handle.edit(|table| table.resize(&[(&handle.tenant.name, size)]))
    })
}

#[unsafe(no_mangle)]
extern "C" fn smcc_partition_set_class(handle: Option<&Handle>, kind: c_int) -> c_int {
    answer(|| {
        let (handle, class) = (given(handle)?, class(kind)?);
        handle.edit(|table| table.named(&handle.tenant.name).map(|it| it.terms.class = class))
    })
}

#[unsafe(no_mangle)]
extern "C" fn smcc_partition_set_slowdown(handle: Option<&Handle>, percent: f64) -> c_int {
    answer(|| {
        let (handle, share) = (given(handle)?, Some(Share::of_percent(percent)?));
        handle.edit(|table| table.named(&handle.tenant.name).map(|it| it.terms.slowdown = share))
    })
}

#[unsafe(no_mangle)]
extern "C" fn smcc_partition_sms(handle: Option<&Handle>, sms: Option<&mut u32>) -> c_int {
    answer(|| {
        let handle = given(handle)?;
        *given(sms)? = handle.tenant.registry.table()?.named(&handle.tenant.name)?.holdings[0].sms;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn smcc_stream_bind(stream: Stream, handle: Option<&Handle>) -> c_int {
    answer(|| {
        let partition =
            handle.map(|it| partitions::open(&it.tenant, Owner::Primary(it.device))).transpose()?;
        let context = stream.context().map_err(|it| format!("cannot use that stream ({it})"))?;
        if partition
            .as_ref()
            .is_some_and(|it| it.resources.context != partitions::as_the_program_sees(context))
        {
            return Err("the stream is not in the primary context of the partition's GPU".into());
        }
        partitions::bind(stream, partition)
    })
}

#[unsafe(no_mangle)]
extern "C" fn smcc_last_error() -> *const c_char {
    LAST_ERROR.with_borrow(|it| it.as_ptr())
}

impl Handle {
    fn edit(
        &self,
        change: impl FnOnce(&mut TenantTable) -> smcc_registry::Result<()>,
    ) -> Result<()> {
        Ok(self.tenant.registry.edit(change)?)
    }
}

fn answer(call: impl FnOnce() -> Result<()>) -> c_int {
    let panicked = || Err("smcc has a fault, which it has printed".into());
    let Err(fault) = catch_panic(call).unwrap_or_else(panicked) else {
        return 0;
    };
    LAST_ERROR
        .try_with(|it| it.replace(CString::new(fault.to_string()).unwrap_or_default()))
        .logged();
    1
}

fn given<T>(argument: Option<T>) -> Result<T> {
    argument.ok_or_else(|| "an argument is NULL".into())
}

fn size(sms: u32) -> Result<Size> {
    if sms > 0 { Ok(Size::Sms(sms)) } else { Err("a partition has at least 1 SM".into()) }
}

fn class(kind: c_int) -> Result<Class> {
    let classes = [Class::Fixed, Class::Latency, Class::Batch];
    classes.get(kind as usize).copied().ok_or_else(|| format!("{kind} is no smcc_class").into())
}
