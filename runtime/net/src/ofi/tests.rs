//! The paths for providers that demand more, or allow less, than those which run without an adapter.

use ofi_sys::FI_MR_LOCAL;

use super::*;

/// `ofi` on an adapter that is said to demand local regions, and to have short messages and little room.
struct Demanding;

impl Provider for Demanding {
    fn name(&self) -> &'static str {
        "demanding"
    }

    fn probe(&self) -> Result<String> {
        Ofi.probe()
    }

    fn tables(&self) -> Vec<Table> {
        Ofi.tables()
    }

    fn open(&self, opening: &mut Opening<'_>) -> Result<Vec<Box<dyn Endpoint>>> {
        let mut adapters = Adapter::find_with(Library::load()?, Peers::OnThisHost, &[], true)?;
        for adapter in &mut adapters {
            adapter.mr_mode |= FI_MR_LOCAL;
            adapter.limits = adapter::Limits { inject: 0, message: 50_000, receives: 4 };
        }
        open_on(&adapters, opening)
    }
}

#[test]
fn local_regions_pieces_and_few_receives_conform() {
    assert_eq!(crate::conformance::check(&Demanding).unwrap().len(), 22);
}
