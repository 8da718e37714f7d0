//! The declarations agree with the installed C headers and library.

#![allow(unsafe_code)]

use std::io::Write;
use std::process::Command;

use ofi_sys::*;

/// Whether the C compiler finds all `claims` true of the headers. If not, the error has its messages.
fn compile(claims: impl IntoIterator<Item = String>) -> Result<(), String> {
    let mut file = tempfile::NamedTempFile::with_suffix(".c").unwrap();
    for header in ["fabric", "fi_cm", "fi_errno", "fi_rma", "fi_tagged"] {
        writeln!(file, "#include <rdma/{header}.h>").unwrap();
    }
    claims.into_iter().for_each(|it| writeln!(file, "_Static_assert({it}, \"\");").unwrap());
    let compiled = Command::new("cc").arg("-fsyntax-only").arg(file.path()).output().unwrap();
    compiled.status.success().then_some(()).ok_or(String::from_utf8_lossy(&compiled.stderr).into())
}

#[test]
fn fields_and_constants_are_those_of_the_headers() {
    let values = VALUES.iter().map(|(name, value)| format!("{name} == {value}ULL"));
    let fields = FIELDS.iter().map(|FieldLayout { structure, name, offset, size }| {
        let name = name.trim_start_matches("r#");
        let its_size = format!("sizeof(((struct {structure} *)0)->{name})");
        format!("offsetof(struct {structure}, {name}) == {offset} && {its_size} == {size}")
    });
    let allocated = [
        ("fi_av_attr", size_of::<fi_av_attr>()),
        ("fi_cq_attr", size_of::<fi_cq_attr>()),
        ("fi_cq_msg_entry", size_of::<fi_cq_msg_entry>()),
        ("fi_msg_rma", size_of::<fi_msg_rma>()),
    ];
    let sizes = allocated.map(|(name, size)| format!("sizeof(struct {name}) == {size}"));
    if let Err(messages) = compile(values.chain(fields).chain(sizes)) {
        panic!("{messages}\n(the headers are in the package libfabric-dev)");
    }
    assert!(compile(["FI_MSG == FI_RMA".into()]).is_err());
}

#[test]
fn the_library_has_every_function_and_another_is_refused() {
    // SAFETY: one is the system's libfabric, and the C library has no function of its names.
    unsafe {
        let library = Libfabric::load(LIBRARY_NAME.as_ref()).expect("the package libfabric1");
        assert!((library.fi_version)() >> 16 >= 1);
        assert!(Libfabric::load("libc.so.6".as_ref()).is_err());
    }
}
