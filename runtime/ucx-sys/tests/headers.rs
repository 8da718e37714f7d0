//! The declarations agree with the installed C headers and library.

#![allow(unsafe_code)]

use std::fmt::Write;
use std::process::Command;

use ucx_sys::{CONSTANTS, LAYOUTS, LIBRARY_NAME, Ucp, ucs_status_t};

/// Has the C compiler check each `condition`, and returns its complaints.
fn refuted(conditions: &[String]) -> Option<String> {
    let mut source = String::from("#include <stddef.h>\n#include <ucp/api/ucp.h>\n");
    for condition in conditions {
        writeln!(source, "_Static_assert({condition}, \"{condition}\");").unwrap();
    }
    let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    std::fs::write(&file, source).unwrap();
    let output = Command::new("cc").arg("-fsyntax-only").arg(file.path()).output().unwrap();
    (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into_owned())
}

#[test]
fn layouts_and_constants_are_those_of_the_headers() {
    let mut conditions = vec![format!("sizeof(ucs_status_t) == {}", size_of::<ucs_status_t>())];
    conditions.extend(CONSTANTS.iter().map(|(name, value)| format!("{name} == {value}")));
    for (name, size, align, fields) in LAYOUTS {
        // Later versions append fields.
        conditions.push(format!("sizeof({name}) == {size} || UCP_API_MINOR > 13"));
        conditions.push(format!("sizeof({name}) >= {size} && _Alignof({name}) == {align}"));
        for (field, offset, size) in *fields {
            conditions.push(format!("offsetof({name}, {field}) == {offset}"));
            conditions.push(format!("sizeof((({name} *)0)->{field}) == {size}"));
        }
    }
    if let Some(complaints) = refuted(&conditions) {
        panic!("{complaints}\n(the headers are in the package libucx-dev)");
    }
}

#[test]
fn a_wrong_offset_is_noticed() {
    let complaints = refuted(&["offsetof(ucp_params_t, features) == 0".into()]).unwrap();
    assert!(complaints.contains("static assertion failed"), "{complaints}");
}

#[test]
fn the_library_has_every_function() {
    // SAFETY: this is the system's UCP.
    let ucp = unsafe { Ucp::load(LIBRARY_NAME.as_ref()) }.expect("the package libucx0");
    let (mut major, mut minor, mut release) = (0, 0, 0);
    // SAFETY: the three pointers are valid.
    unsafe { (ucp.ucp_get_version)(&mut major, &mut minor, &mut release) };
    assert!((major, minor) >= (1, 13), "UCX {major}.{minor}.{release}");
}

#[test]
fn another_library_is_refused() {
    // SAFETY: the C library is loaded already, and has nothing of a UCP name.
    assert!(unsafe { Ucp::load("libc.so.6".as_ref()) }.is_err());
}
