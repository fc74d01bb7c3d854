//! What the programs in `fuzz/targets` do with their bytes. An error is a fine outcome, and a panic
//! is a finding, even one that is caught.

use crate::base::params::Pairs;
use crate::base::shape::element_count;
use crate::base::thread_state::{self, NumpyShape};
use crate::base::{Context, PartialShape, Result, ensure, error};
use crate::formats::record_io::{ImageRecord, Reader, Writer};
use crate::formats::text_rows;
use crate::graph::{Graph, Symbol};
use crate::iterators::KINDS;
use crate::ops::registry;
use crate::runtime::autograd::GradRequest;
use crate::runtime::executor::Placement;
use crate::runtime::simple_bind::{Sharing, Wishes, simple_bind};
use crate::runtime::{Array, array_files};
use std::path::Path;
use tempfile::NamedTempFile;

/// Past this many elements a slow run is honest work, and no finding.
const LARGE: usize = 1 << 12;

fn is_small(shape: &[usize]) -> bool {
    element_count(shape).is_ok() && shape.iter().map(|&n| n.max(1)).product::<usize>() <= LARGE
}

/// Succeeds if `body` does so in either mode.
fn in_both_shape_modes(body: impl Fn() -> Result<()>) -> Result<()> {
    let [numpy, legacy] = [NumpyShape::ThisThread, NumpyShape::Off].map(|mode| {
        thread_state::set_numpy_shape(mode);
        body()
    });
    numpy.or(legacy)
}

/// Whatever loads must save, and load again as the same.
pub fn params_file(bytes: &[u8]) -> Result<()> {
    in_both_shape_modes(|| {
        for array in array_files::load_from_bytes(bytes)?.arrays.iter().flatten() {
            let saved = array_files::pickle(Some(array))?;
            let again = array_files::unpickle(&saved).expect("what was saved must load");
            assert_eq!(array_files::pickle(again.as_ref())?, saved);
            if is_small(array.shape()) {
                array.read(|dense| dense.read::<f64>().map(drop))?;
            }
        }
        Ok(())
    })
}

/// Loads, saves and binds a graph whose variables declare their shapes. A small one also trains.
pub fn symbol_json(bytes: &[u8]) -> Result<()> {
    in_both_shape_modes(|| {
        let symbol = Symbol::from_json(bytes)?;
        let saved = Graph::new(&symbol).to_json();
        let again = Symbol::from_json(saved.as_bytes()).expect("what was saved must load");
        assert_eq!(again.output_names(), symbol.output_names());
        bind(&symbol, GradRequest::Null).and(bind(&symbol, GradRequest::Write))
    })
}

fn bind(symbol: &Symbol, request: GradRequest) -> Result<()> {
    let graph = Graph::new(symbol);
    let count = graph.inputs.len();
    let shapes = graph.infer_shapes(vec![PartialShape::default(); count])?;
    let fits = |shape: &PartialShape| shape.to_shape().is_some_and(|shape| is_small(&shape));
    let mut ends = graph.inputs.iter().map(|input| &input.value).chain(&graph.outputs);
    ensure!(ends.all(|&value| !shapes[value].is_known() || fits(&shapes[value])), "too large");
    // A loop may be asked for any number of rounds.
    let is_quick = shapes.iter().all(fits) && graph.operators().all(|op| op.def.driver.is_none());
    let wishes = Wishes {
        shapes: vec![PartialShape::default(); count],
        dtypes: vec![None; count],
        storage: vec![None; count],
        requests: vec![request; count],
    };
    let placement = Placement { default: Context::CPU, groups: Default::default() };
    let mut sharing = Sharing { executor: None, parameters: Default::default(), buffers: None };
    let executor = simple_bind(graph, &placement, wishes, &mut sharing)?;
    executor.describe();
    if is_quick {
        executor.forward(request != GradRequest::Null)?;
        executor.backward(Vec::new(), true)?;
        let gradients = executor.inputs.iter().flat_map(|input| &input.gradient);
        executor.outputs.iter().chain(gradients).try_for_each(Array::wait_to_read)?;
    }
    Ok(())
}

/// The lines are an operator's name, and then `key=value` or the shape of an input, as in `2,3`.
pub fn parameter_strings(bytes: &[u8]) -> Result<()> {
    let text = String::from_utf8_lossy(bytes);
    let mut lines = text.lines();
    let def = registry::find(lines.next().unwrap_or_default())?;
    let pairs: Vec<_> = lines.clone().filter_map(|line| line.split_once('=')).collect();
    let shape = |line: &str| line.split_terminator(',').map(|n| n.parse().ok()).collect();
    let shapes: Vec<Vec<i64>> = lines.filter_map(shape).collect();
    let op = def.instantiate_for(&pairs, shapes.len())?;
    ensure!(op.input_count.max(op.output_count) <= LARGE, "too large");
    assert_eq!(op.input_names().len(), op.input_count);
    (0..op.output_count).for_each(|index| drop(op.output_name(index)));
    in_both_shape_modes(|| {
        let mut inputs = vec![PartialShape::default(); op.input_count];
        for (input, dims) in inputs.iter_mut().zip(&shapes) {
            *input = PartialShape::from_caller(dims, thread_state::is_numpy_shape())?;
        }
        op.infer_types(&mut vec![None; op.input_count], &mut vec![None; op.output_count])?;
        op.infer_shapes(&mut inputs, &mut vec![PartialShape::default(); op.output_count])
    })
}

fn file_of(bytes: &[u8]) -> Result<NamedTempFile> {
    let file = NamedTempFile::new()?;
    std::fs::write(&file, bytes)?;
    Ok(file)
}

fn records_in(path: &Path) -> Result<Vec<Vec<u8>>> {
    let mut reader = Reader::open(path.into())?;
    std::iter::from_fn(|| reader.read().transpose()).collect()
}

/// The bytes are a file, a record, and a line of the index and of the list that go with a file.
pub fn record_io(bytes: &[u8]) -> Result<()> {
    let file = file_of(&[])?;
    Writer::create(file.path())?.write(bytes)?;
    assert_eq!(records_in(file.path()).expect("what was written must read"), [bytes]);
    let _ = text_rows::parse_index(bytes);
    let _ = [None, Some(2)].map(|width| text_rows::parse_image_list(bytes, width));

    let (file, len) = (file_of(bytes)?, bytes.len() as u64);
    let mut reader = Reader::open(file.path().into())?;
    for offset in [0..len / 2, len / 2..len].map(|range| reader.offsets_in(range)).concat() {
        reader.position = offset;
        let _ = reader.read().map(|record| record.map(|found| ImageRecord::parse(&found).is_ok()));
    }
    records_in(file.path()).map(drop)
}

/// How many rows an iterator gives from the file that its parameter `key` names.
fn rows_of(name: &str, key: &str, file: &NamedTempFile, pairs: &Pairs) -> Result<usize> {
    let kind = KINDS.iter().find(|kind| kind.name == name).ok_or_else(|| error!("no {name}"))?;
    let path = file.path().to_string_lossy();
    let mut batches = kind.create(&[&[(key, &*path), ("batch_size", "2")], pairs].concat())?;
    let mut rows = 0;
    while batches.advance()? {
        rows += 2 - batches.current()?.pad;
    }
    Ok(rows)
}

pub fn csv(bytes: &[u8]) -> Result<()> {
    let file = file_of(bytes)?;
    let ways = [("1", "float64"), ("3", "int32"), ("3", "float32")];
    let read = |(shape, dtype)| {
        rows_of("CSVIter", "data_csv", &file, &[("data_shape", shape), ("dtype", dtype)])
    };
    let [_, _, last] = ways.map(read);
    last.map(drop)
}

/// Readers that share a file must get each row once between them.
pub fn libsvm(bytes: &[u8]) -> Result<()> {
    let file = file_of(bytes)?;
    let part = |index, count| {
        let pairs = [("data_shape", "100"), ("part_index", index), ("num_parts", count)];
        rows_of("LibSVMIter", "data_libsvm", &file, &pairs)
    };
    assert_eq!(part("0", "1")?, part("0", "2")? + part("1", "2")?);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    macro_rules! stored {
        ($name:literal) => {
            include_bytes!(concat!("../bindings/python/tests/formats/stored_files/", $name))
        };
    }

    const GRAPH: &str = r#"{"heads": [[1, 0]], "arg_nodes": [0], "nodes": [
        {"op": "null", "name": "x", "inputs": [], "attrs": {"__shape__": "(2, 3)"}},
        {"op": "exp", "name": "y", "inputs": [[0, 0]]}]}"#;

    /// A target that refused everything would never find anything.
    #[test]
    fn each_target_goes_through_a_good_input_and_refuses_a_bad_one() {
        type Target = fn(&[u8]) -> Result<()>;
        let inputs: [(Target, &[u8]); 7] = [
            (params_file, stored!("version2.params")),
            (params_file, stored!("version3.params")),
            (symbol_json, GRAPH.as_bytes()),
            (parameter_strings, b"sum\naxis=(0, 1)\n2,3"),
            (record_io, stored!("data.rec")),
            (csv, b"1,2,3\n4,5,6\n"),
            (libsvm, b"1 0:0.5\n0 99:1\n"),
        ];
        for (target, good) in inputs {
            target(good).unwrap();
            target(&[b"?", good].concat()).unwrap_err();
        }
    }
}
