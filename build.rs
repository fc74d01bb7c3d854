//! Sets the link options of `libmxnet.so`, and makes the C headers in `OUT_DIR`. The copies in
//! `include/` are committed: a test compares them, and `make generated` updates them.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// A header under the name that users include.
struct Header {
    path: &'static str,
    about: &'static str,
    /// Files of `src/c_api`, without the extension. `c_api.h` takes all
    /// that no other header names.
    sources: &'static [&'static str],
    /// Types to declare although no function uses them.
    extra_types: &'static str,
    preamble: &'static str,
}

const HEADERS: &[Header] = &[
    Header {
        path: "mxnet/c_api.h",
        about: "The C API",
        sources: &[],
        extra_types: "mx_uint mx_float AtomicSymbolHandle CustomOpCallbacks CustomOpPropCallbacks \
            CustomFunctionCallbacks CustomOpFBFunc CustomOpDelFunc CustomOpListFunc \
            CustomOpInferShapeFunc CustomOpInferStorageTypeFunc CustomOpInferTypeFunc \
            CustomOpBackwardInferStorageTypeFunc CustomOpBwdDepFunc CustomOpCreateFunc \
            CustomFunctionBwdFunc CustomFunctionDelFunc",
        preamble: "
#define MXNET_DLL
#ifdef __cplusplus
#define DEFAULT(x) = x
#else
#define DEFAULT(x)
#endif

typedef void (MXKVStoreUpdater)(int key, void *recv, void *local, void *handle);
typedef void (MXKVStoreStrUpdater)(const char *key, void *recv, void *local, void *handle);
typedef void (MXKVStoreServerController)(int head, const char *body, void *controller_handle);",
    },
    Header {
        path: "mxnet/c_predict_api.h",
        about: "The predictor",
        sources: &["predict"],
        extra_types: "mx_uint mx_float",
        preamble: "",
    },
    Header {
        path: "mxnet/c_api_test.h",
        about: "The calls for tests",
        sources: &["environment", "subgraph_tests"],
        extra_types: "",
        preamble: "#include <mxnet/c_api.h>",
    },
    Header {
        path: "mxnet/runtime/c_runtime_api.h",
        about: "The packed functions",
        sources: &["packed"],
        extra_types: "",
        preamble: "#include <mxnet/c_api.h>",
    },
    Header {
        path: "nnvm/c_api.h",
        about: "The NNVM graph API",
        sources: &["nnvm", "nnvm_graph"],
        extra_types: "nn_uint",
        preamble: "",
    },
];

/// The C++ default values of each function's last arguments.
const DEFAULT_ARGUMENTS: &[(&str, &[&str])] = &[
    ("MXFuncGetInfo", &["NULL"]),
    ("MXCreateCachedOpEX", &["false"]),
    ("MXSymbolGetAtomicSymbolInfo", &["NULL"]),
    ("MXKVStoreGetNumDeadNode", &["60"]),
    ("MXEnginePushAsync", &["NULL", "0", "NULL", "false"]),
    ("MXEnginePushSync", &["NULL", "0", "NULL"]),
    ("MXEnginePushAsyncND", &["NULL", "0", "NULL", "false"]),
    ("MXEnginePushSyncND", &["NULL", "0", "NULL"]),
];

fn main() -> Result<(), Box<dyn Error>> {
    if env::var("CARGO_CFG_TARGET_OS")? == "linux" {
        // Extensions that were linked to the original bind to us only by this name.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libmxnet.so");
        // Worker threads and fork handlers run this code for as long as the process lives.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    }
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed=src/c_api");

    let mut sources = Vec::new();
    for entry in fs::read_dir("src/c_api")? {
        sources.push(entry?.path());
    }
    sources
        .retain(|path| path.is_file() && !path.ends_with("mod.rs") && !path.ends_with("types.rs"));
    sources.sort();
    for header in HEADERS {
        let target = Path::new(&env::var("OUT_DIR")?).join("include").join(header.path);
        fs::create_dir_all(target.parent().ok_or("a header needs a folder")?)?;
        fs::write(target, add_default_arguments(generate(header, &sources)?))?;
    }
    Ok(())
}

fn generate(header: &Header, sources: &[PathBuf]) -> Result<String, Box<dyn Error>> {
    let mut config = cbindgen::Config {
        language: cbindgen::Language::C,
        cpp_compat: true,
        usize_is_size_t: true,
        no_includes: true,
        sys_includes: ["stdbool.h", "stddef.h", "stdint.h"].map(String::from).into(),
        documentation_style: cbindgen::DocumentationStyle::Doxy,
        include_guard: Some(header.path.to_uppercase().replace(['/', '.'], "_") + "_"),
        after_includes: Some(header.preamble.into()),
        header: Some(format!(
            "/* {} of MXNet 1.9.1, as remx exports it. Made from src/c_api; do not edit.\n \
         * A call returns 0, or -1 with the reason in the calling thread's last error.\n \
         * Returned strings and arrays stay valid until that thread makes a call of the same kind.\n \
         * SPDX-License-Identifier: Apache-2.0 */",
            header.about
        )),
        ..Default::default()
    };
    config.export.include = header.extra_types.split_whitespace().map(String::from).collect();
    config.export.exclude =
        ["CBool", "MXKVStoreUpdater", "MXKVStoreStrUpdater", "MXKVStoreServerController"]
            .map(String::from)
            .into();
    config.export.rename.insert("CBool".into(), "bool".into());

    let names = |header: &Header, path: &Path| {
        header.sources.iter().any(|name| path.ends_with(format!("{name}.rs")))
    };
    let belongs = |path: &&PathBuf| match header.sources {
        [] => !HEADERS.iter().any(|other| names(other, path)),
        _ => names(header, path),
    };
    let builder = cbindgen::Builder::new().with_config(config).with_src("src/c_api/types.rs");
    let mut text = Vec::new();
    sources
        .iter()
        .filter(belongs)
        .fold(builder, cbindgen::Builder::with_src)
        .generate()?
        .write(&mut text);
    // An underscore only tells the Rust compiler that an argument is not used.
    Ok(String::from_utf8(text)?
        .replace(" _", " ")
        .replace("*_", "*")
        .replace(" _cplusplus", " __cplusplus"))
}

fn add_default_arguments(mut text: String) -> String {
    for (function, defaults) in DEFAULT_ARGUMENTS {
        let Some(start) = text.find(&format!("int {function}(")) else { continue };
        let Some(len) = text[start..].find(");") else { continue };
        let mut arguments: Vec<_> = text[start..start + len].split(',').map(String::from).collect();
        for (argument, default) in arguments.iter_mut().rev().zip(defaults.iter().rev()) {
            *argument += &format!(" DEFAULT({default})");
        }
        text.replace_range(start..start + len, &arguments.join(","));
    }
    text
}
