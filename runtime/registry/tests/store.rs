//! The registry through its files, as several processes would use it.

use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::Ordering::SeqCst;

use fastrand::Rng;
use smcc_abi::settings::{Class, Size, Terms};
use smcc_registry::{
    Domain, Error, Gpu, Layout, Lease, Registry, Request, Result, TenantTable, Units,
};
use tempfile::TempDir;

const GPUS: [Gpu; 2] = [
    Gpu { uuid: [1; 16], layout: Layout { groups: 15, group_sms: 8, rest_sms: 12 } },
    Gpu { uuid: [2; 16], layout: Layout { groups: 27, group_sms: 4, rest_sms: 0 } },
];

fn open() -> (Registry, TempDir) {
    let folder = TempDir::new_in("/dev/shm").unwrap();
    (Registry::open(folder.path().join("registry")).unwrap(), folder)
}

fn join(
    registry: &Registry,
    name: Option<&str>,
    size: Option<Size>,
    gpus: &[Gpu],
) -> Result<Lease> {
    let (name, terms) = (name.map(str::to_owned), Terms { size, ..Terms::default() });
    registry.join(|_| Ok(Request { name, terms, domain: Domain::Alone, gpus: gpus.to_vec() }))
}

fn join_small(registry: &Registry, name: Option<&str>) -> Result<Lease> {
    join(registry, name, Some(Size::Sms(8)), &GPUS)
}

fn sweep(registry: &Registry) -> Result<TenantTable> {
    registry.edit(|table| Ok(table.clone()))
}

#[test]
fn a_tenant_lives_as_long_as_any_lease() {
    let (registry, _folder) = open();
    let first = join_small(&registry, Some("a")).unwrap();
    let (id, folder) = (first.id, first.folder.clone());
    let second = registry.attach(id).unwrap();
    drop(first);
    assert!(sweep(&registry).unwrap().tenant(id).is_some() && folder.exists());
    drop(second);
    assert!(sweep(&registry).unwrap().tenants.is_empty() && !folder.exists());
    assert!(registry.attach(id).is_none());
    assert_ne!(join_small(&registry, Some("a")).unwrap().id, id);
}

#[test]
fn a_chosen_name_never_blocks_a_tenant_that_has_none() {
    for number in 1..8 {
        let (registry, _folder) = open();
        let _named = join_small(&registry, Some(&format!("tenant-{number}"))).unwrap();
        let _unnamed = [(); 4].map(|()| join_small(&registry, None).unwrap());
    }
}

#[test]
fn a_folder_that_others_can_write_to_is_refused() {
    let (registry, _folder) = open();
    assert_eq!(registry.folder().metadata().unwrap().permissions().mode() & 0o777, 0o700);
    fs::set_permissions(registry.folder(), Permissions::from_mode(0o777)).unwrap();
    assert!(matches!(Registry::open(registry.folder().into()), Err(Error::Folder { .. })));
}

#[test]
fn a_table_that_cannot_be_read_lasts_only_as_long_as_its_tenants() {
    let (registry, _folder) = open();
    let lease = join_small(&registry, None).unwrap();
    fs::write(registry.folder().join("tenants.json"), "[\"of another release\"]").unwrap();
    assert!(sweep(&registry).unwrap_err().to_string().contains("another release of smcc"));
    drop(lease);
    assert_eq!(sweep(&registry).unwrap(), registry.table().unwrap());
    join_small(&registry, None).unwrap();
}

#[test]
fn random_edits_keep_every_invariant() {
    for seed in 0..20 {
        let ((registry, _folder), mut rng, mut leases) = (open(), Rng::with_seed(seed), Vec::new());
        for _ in 0..300 {
            let before = registry.table().unwrap();
            let result = edit_at_random(&registry, &mut leases, &mut rng);
            let after = registry.table().unwrap();
            assert!(result.is_ok() || after == before, "seed {seed}: {result:?}");
            assert!(after.tenants.iter().map(|it| it.id).eq(leases.iter().map(|it| it.id)));
            check_holdings(&after);
            check_generations(&registry, &before, &after);
        }
    }
}

fn edit_at_random(registry: &Registry, leases: &mut Vec<Lease>, rng: &mut Rng) -> Result<()> {
    let size = match rng.u8(..8) {
        0 => Size::Sms(rng.u32(1..140)),
        1 => format!("{}%", rng.u8(1..=100)).parse().unwrap(),
        _ => Size::Sms(rng.u32(1..40)),
    };
    if leases.is_empty() || rng.u8(..3) == 0 {
        let gpus = rng.choice([&GPUS[..1], &GPUS[1..], &GPUS[..]]).unwrap();
        return join(registry, None, (rng.u8(..3) > 0).then_some(size), gpus)
            .map(|it| leases.push(it));
    }
    let chosen = rng.usize(..leases.len());
    if rng.u8(..4) == 0 {
        leases.remove(chosen);
        return sweep(registry).map(drop);
    }
    registry.edit(|table| {
        let tenant = &mut table.tenants[chosen];
        match rng.u8(..4) {
            0 => tenant.is_paused = rng.bool(),
            1 => {
                tenant.terms.class =
                    rng.choice([Class::Fixed, Class::Latency, Class::Batch]).unwrap()
            }
            _ => {}
        }
        let name = tenant.name.clone();
        if rng.bool() { table.resize(&[(&name, size)]) } else { Ok(()) }
    })
}

fn check_holdings(table: &TenantTable) {
    let slots: HashSet<_> = table.tenants.iter().map(|it| it.slot).collect();
    assert_eq!(slots.len(), table.tenants.len());
    for (gpu, Gpu { layout, .. }) in table.gpus.iter().enumerate() {
        let mut free = layout.all();
        for (tenant, holding) in table.holders(gpu) {
            assert_eq!(holding.units - free, Units::default(), "{table:?}");
            assert!((1..=layout.sms(holding.units)).contains(&holding.sms), "{table:?}");
            assert!(tenant.terms.size.is_none_or(|it| layout.count(it) == holding.sms));
            free = free - holding.units;
        }
        assert_eq!(table.free(gpu), free);
        let is_unsized = |it: &Terms| it.size.is_none() && it.class != Class::Fixed;
        let parts = table.holders(gpu).filter(|(it, _)| is_unsized(&it.terms));
        let parts = Vec::from_iter(parts.map(|(_, it)| it.units.count()));
        if let Some((least, most)) = parts.iter().min().zip(parts.iter().max()) {
            assert!(free.is_empty() && most - least <= 1, "{table:?}");
        }
    }
}

fn check_generations(registry: &Registry, before: &TenantTable, after: &TenantTable) {
    for tenant in &after.tenants {
        let views = |table: &TenantTable| [0, 1].map(|gpu| table.view(tenant.id, gpu));
        let old = before.tenant(tenant.id).map(|it| it.generation);
        assert_eq!(old == Some(tenant.generation), views(before) == views(after));
        assert_eq!(registry.signals.generations[tenant.slot].load(SeqCst), tenant.generation);
    }
}

#[test]
fn the_next_edit_delivers_what_a_killed_editor_wrote() {
    let (registry, _folder) = open();
    let _lease = join(&registry, None, None, &GPUS).unwrap();
    let table = registry.table().unwrap();
    let (word, generation) =
        (&registry.signals.generations[table.tenants[0].slot], table.tenants[0].generation);
    word.store(generation.wrapping_sub(1), SeqCst);
    registry.edit(|_| Result::Ok(())).unwrap();
    assert_eq!(word.load(SeqCst), generation);
}
