#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(mxnet::fuzz_targets::symbol_json(bytes)));
