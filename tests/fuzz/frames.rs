//! Changes one frame of a simulated job that sends every kind of message. See `damage` in the test library.

#![no_main]

// libfuzzer's own hook would abort at the panics with which the API refuses a bad argument.
libfuzzer_sys::fuzz_target!(init: std::panic::set_hook(Box::new(|_| ())), |input: &[u8]| {
    if let Err(report) = charmeuse_test_library::damage::run(input) {
        eprintln!("{report}");
        std::process::abort();
    }
});
