//! Takes any bytes as far through smcc as they go. An error is fine, and a panic is a fault.

#[allow(dead_code, unused_imports, reason = "the driver uses more of it")]
#[path = "../../../driver/src/binary/mod.rs"]
mod binary;

use std::io::sink;
use std::sync::LazyLock;

use smcc_bpf::{Object, Options};
use smcc_passes::probe::{Compiler, Probe};
use smcc_passes::{detach, hook, partition};
use smcc_recording::{Filter, Header, Record, Writer};
use smcc_trace::{Choices, Report, Rows, Trace, chrome, page};

/// Every pass, each on what the last has written, which must parse.
pub fn ptx(bytes: &[u8]) {
    static PROBES: LazyLock<[Probe; 5]> = LazyLock::new(|| {
        ["bytes", "banks", "blocks", "tensor", "divergence"].map(|name| {
            let object = std::fs::read(format!("bpf/{name}.o")).expect("scripts/fuzz makes it");
            Probe::new(Object::load(&object, &Options::default()).unwrap(), true)
        })
    });
    static COMPILER: LazyLock<Compiler<'_>> = LazyLock::new(|| Compiler::new(&*PROBES));
    let Ok(source) = str::from_utf8(bytes) else { return };
    let Ok(probed) = hook::run(source, &*COMPILER, Default::default()) else { return };
    let mut text = source.to_owned();
    let options = partition::Options { adds_yield_points: true, ..Default::default() };
    let Ok(twins) = partition::run(&text, options) else { return };
    text.extend(probed.additions);
    text.extend(twins.additions);
    text.extend(partition::run(&text, options).unwrap().additions);
    let module = smcc_ptx::Module::parse(&text).unwrap();
    module.kernels().for_each(|it| {
        assert!(
            !it.name.contains("_yielding_")
                || source.contains(it.name)
                || smcc_ptx::Body::parse(&module, it).is_ok(),
            "{text}"
        );
    });
    partition::originals(&text).unwrap();
    _ = detach::run(&text);
}

pub fn binary(bytes: &[u8]) {
    use self::binary::payload::Payload;
    _ = (binary::sources(bytes, 90), binary::probings(bytes, 90));
    _ = (smcc_abi::image::may_have_ptx(bytes, 90), smcc_abi::image::twinned(bytes));
    smcc_abi::image::length(|at| bytes.get(at).copied());
    let modules = binary::modules(bytes).unwrap_or_default();
    for entry in modules.iter().flat_map(|it| &it.entries) {
        let Ok(bytes) = entry.unpack() else { continue };
        _ = (Payload::in_cubin(&bytes), binary::text(&bytes).and_then(Payload::in_ptx));
        if binary::cubin::Cubin::parse(&bytes).is_ok() {
            _ = Payload::default().embed_in(&bytes);
        }
    }
}

/// The loader and the verifier, and the printing of what its maps would hold.
pub fn bpf(bytes: &[u8]) {
    let Ok(object) = Object::load(bytes, &Options::default()) else { return };
    for (map, layout) in object.maps.iter().zip(&object.layouts) {
        for (fields, bytes) in [(&layout.key, map.key_bytes), (&layout.value, map.value_bytes)] {
            let bytes = vec![0xa5; bytes as usize];
            fields.iter().for_each(|it| drop(it.read(&bytes).to_string()));
        }
    }
    Probe::new(object, true);
}

/// The bytes are the records of a process, and from a tenant's name on, those of smcc itself.
pub fn recording(mut bytes: &[u8]) {
    let file = tempfile::NamedTempFile::new().unwrap();
    Header::create(file.path()).unwrap();
    let mut writer = Writer::join(file.path()).unwrap();
    writer.write(&Record::Process(Default::default()));
    while let Ok((record, rest)) = postcard::take_from_bytes(bytes) {
        if let Record::Tenant(_) = record {
            writer = Writer::join(file.path()).unwrap();
        }
        writer.write(&record);
        bytes = rest;
    }
    let Ok(trace) = Trace::load(&[file.path()], &Filter::default()) else { return };
    let report = Report::new(&trace, Choices { properties: true, each_launch: true });
    _ = (report.write_text(&mut sink(), 20), report.write_csv(&mut sink()));
    _ = (report.write_json(&mut sink()), chrome::write(&trace, Rows::Stream, &mut sink()));
    _ = page::write(&trace, &report, Rows::Kernel, &mut sink());
}
