//! Checks of the repository itself. With `REMX_UPDATE_GENERATED=1`, as `make generated` sets it,
//! the tests of generated files rewrite those files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// Paths under `src` that may hold `unsafe`: five layers, and thin wrappers of foreign objects.
const MAY_BE_UNSAFE: &[&str] = &[
    "c_api",
    "cpu",
    "cuda",
    "engine",
    "kvstore/dist/mpi",
    "os",
    "runtime/callbacks",
    "runtime/dlpack.rs",
    "runtime/extensions",
];

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// Every file below `folder`, relative to it.
fn files_under(folder: &Path) -> BTreeSet<PathBuf> {
    let mut files = BTreeSet::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = PathBuf::from(entry.file_name());
        if entry.path().is_dir() {
            files.extend(files_under(&entry.path()).iter().map(|file| name.join(file)));
        } else {
            files.insert(name);
        }
    }
    files
}

/// Each Rust file below `folder`, with its text less the comments.
fn code_under(folder: &str) -> Vec<(PathBuf, String)> {
    let folder = in_repository(folder);
    let code = |file: PathBuf| {
        let text = read(&folder.join(&file));
        let lines: Vec<_> = text.lines().filter_map(|line| line.split("//").next()).collect();
        (file, lines.join("\n"))
    };
    let is_rust = |file: &PathBuf| file.extension().is_some_and(|extension| extension == "rs");
    files_under(&folder).into_iter().filter(is_rust).map(code).collect()
}

fn is_outside_word(character: char) -> bool {
    !character.is_alphanumeric() && character != '_'
}

fn first_word(text: &str) -> &str {
    text.trim_start().split(is_outside_word).next().unwrap_or_default()
}

fn check_or_update(path: &Path, expected: &str) {
    // Writing a file that is current would make Cargo build the library again.
    let is_stale = fs::read_to_string(path).ok().is_none_or(|text| text != expected);
    if is_stale && env::var("REMX_UPDATE_GENERATED").is_ok_and(|value| value == "1") {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, expected).unwrap();
    }
    assert!(read(path) == expected, "{} is stale: run `make generated`", path.display());
}

#[test]
fn generated_headers_are_current() {
    let (made, committed) = (Path::new(env!("OUT_DIR")).join("include"), in_repository("include"));
    let headers = files_under(&made);
    assert!(headers.contains(Path::new("mxnet/c_api.h")));
    for header in &headers {
        check_or_update(&committed.join(header), &read(&made.join(header)));
    }
    assert_eq!(files_under(&committed), headers, "include/ has files that build.rs does not make");
}

#[test]
fn every_function_of_the_original_is_exported() {
    let mut names = BTreeSet::new();
    for (_, code) in code_under("src/c_api") {
        let defined = code.split("extern \"C\" fn ").skip(1).map(first_word);
        let of_original = |name: &&str| name.starts_with("MX") || name.starts_with("NN");
        names.extend(defined.filter(of_original).map(String::from));
    }
    assert_eq!(names.len(), 294);
}

/// The names that come first after each `prefix`, as in `prefix a::b` and `prefix {a::{b, c}, d}`.
fn names_after<'a>(prefix: &str, code: &'a str) -> Vec<&'a str> {
    let mut names = Vec::new();
    for path in code.split(prefix).skip(1) {
        if !path.starts_with('{') {
            names.push(first_word(path));
            continue;
        }
        let mut depth = 0;
        for (position, character) in path.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (0, _) => break,
                (1, '{' | ',') => names.push(first_word(&path[position + 1..])),
                _ => {}
            }
        }
    }
    names
}

#[test]
fn grouped_imports_are_seen() {
    let code = "use crate::{a::{b, c}, d}; let x = crate::e::f();";
    assert_eq!(names_after("crate::", code), ["a", "d", "e"]);
}

#[test]
fn a_layer_imports_only_from_those_before_it() {
    let root = read(&in_repository("src/lib.rs"));
    let (_, order) = root.split_once("lowest first").expect("src/lib.rs gives the order");
    let layers: Vec<_> = order.split('.').next().unwrap().split('`').skip(1).step_by(2).collect();
    let rank = |name: &str| layers.iter().position(|layer| *layer == name);

    let mut violations = BTreeSet::new();
    for (file, code) in code_under("src") {
        if file == Path::new("lib.rs") || file == Path::new("project_tests.rs") {
            continue;
        }
        let module = file.with_extension("");
        let layer = module.iter().next().unwrap().to_str().unwrap();
        assert!(rank(layer).is_some(), "src/lib.rs does not list the layer {layer}");
        let depth = module.iter().filter(|part| *part != "mod").count();
        for to_root in ["crate::".into(), "super::".repeat(depth)] {
            for name in names_after(&to_root, &code) {
                if rank(name) > rank(layer) {
                    violations.insert(format!("{} uses {name}", file.display()));
                }
            }
        }
    }
    assert!(violations.is_empty(), "imports from a later layer: {violations:#?}");
}

#[test]
fn operators_and_the_compiler_never_ask_which_device_they_are_on() {
    let files = ["src/ops", "src/graph", "src/compiler"].into_iter().flat_map(code_under);
    let names_one =
        |code: &str| ["gpu", "cuda", "devicekind"].iter().any(|word| code.contains(word));
    // Every second piece lies between quotes, where descriptions may speak of devices.
    let asks =
        |(_, code): &(PathBuf, String)| code.to_lowercase().split('"').step_by(2).any(names_one);
    let files: Vec<_> = files.filter(asks).map(|(file, _)| file).collect();
    assert!(files.is_empty(), "these should go through `tensor`: {files:?}");
}

#[test]
fn only_one_module_calls_the_c_library() {
    let is_outside = |file: &Path| !file.starts_with("os") && file != Path::new("project_tests.rs");
    let mut files = code_under("src");
    files.retain(|(file, code)| is_outside(file) && code.contains("libc::"));
    let files: Vec<_> = files.into_iter().map(|(file, _)| file).collect();
    assert!(files.is_empty(), "these should go through `os`: {files:?}");
}

#[test]
fn unsafe_code_stays_in_its_places() {
    let mut files = code_under("src");
    files.retain(|(file, code)| {
        file != Path::new("project_tests.rs")
            && !MAY_BE_UNSAFE.iter().any(|allowed| file.starts_with(allowed))
            && code.split(is_outside_word).any(|word| word == "unsafe")
    });
    let files: Vec<_> = files.into_iter().map(|(file, _)| file).collect();
    assert!(files.is_empty(), "unsafe code outside {MAY_BE_UNSAFE:?}: {files:?}");
}
