//! Saves and loads arrays, as `.params` files and as the single records of pickles.

use super::Array;
use crate::base::room;
use crate::base::thread_state::{self, NumpyShape};
use crate::base::{Context, DType, Result, ensure};
use crate::formats::params_file::{self, Header, Reader, SparseParts};
use crate::formats::paths::stream_path;
use crate::formats::safe_save;
use crate::tensor::Tensor;
use crate::tensor::sparse::{Sparse, items_shape};
use std::io::{BufReader, Read, Write};
use std::path::Path;

/// The arrays of a file, where `None` is an absent one, and no names or one for each.
pub struct Loaded {
    pub arrays: Vec<Option<Array>>,
    pub names: Vec<Vec<u8>>,
}

fn check_mode(is_numpy_file: bool) -> Result<()> {
    match thread_state::numpy_shape_scope() {
        NumpyShape::Off => ensure!(
            !is_numpy_file,
            "it was saved in NumPy-shape mode: load it inside `with np_shape(True)`"
        ),
        NumpyShape::ThisThread => ensure!(
            is_numpy_file,
            "it was not saved in NumPy-shape mode: load it inside `with np_shape(False)`"
        ),
        NumpyShape::AllThreads => {}
    }
    Ok(())
}

fn read_array(reader: &mut Reader<impl Read>) -> Result<Option<Array>> {
    let Some(Header { shape, dtype, sparse, .. }) = reader.header(&check_mode)? else {
        return Ok(None);
    };
    // As in the original, the device that an array was saved from does not matter.
    let mut tensor = |shape: &[usize], dtype| {
        let tensor = Tensor::empty(shape, dtype, Context::CPU)?;
        tensor.with_bytes_mut(|bytes| reader.fill(bytes)).map(|()| tensor)
    };
    let Some(SparseParts { storage, values, indices }) = sparse else {
        return Ok(Some(Array::new(tensor(&shape, dtype)?)));
    };
    storage.check_shape(&shape)?;
    let mut values = tensor(&values, dtype)?;
    let indices = indices.iter().map(|shape| tensor(&[shape.iter().product()], DType::I64));
    let indices = indices.collect::<Result<_>>()?;
    if values.len() == 0 {
        // The original gives no values a shape of its own choosing.
        values = values.reshape(&items_shape(storage, &shape, 0))?;
    }
    let sparse = Sparse { storage, shape, values, indices };
    sparse.check_ranges().map_err(|error| error.within("corrupt"))?;
    Array::from_sparse(sparse).map(Some)
}

fn read_all(source: impl Read, len: u64) -> Result<Loaded> {
    let (arrays, names) = Reader::new(source, len).file(read_array)?;
    Ok(Loaded { arrays, names })
}

pub fn load(uri: &Path) -> Result<Loaded> {
    let path = stream_path(uri)?;
    let loaded = safe_save::read_saved(path, |mut file, found| {
        if found.is_file() {
            return read_all(BufReader::new(file), found.len());
        }
        // A pipe has no length to check fields against, so take what it has first.
        let mut bytes = Vec::new();
        file.take(8).read_to_end(&mut bytes)?;
        if params_file::starts_like_a_file(&bytes) {
            file.read_to_end(&mut bytes)?;
        }
        read_all(&bytes[..], bytes.len() as u64)
    });
    loaded.map_err(|error| error.within(format_args!("cannot load {}", path.display())))
}

pub fn load_from_bytes(bytes: &[u8]) -> Result<Loaded> {
    read_all(bytes, bytes.len() as u64)
        .map_err(|error| error.within("cannot load the buffer of arrays"))
}

pub fn unpickle(bytes: &[u8]) -> Result<Option<Array>> {
    read_array(&mut Reader::new(bytes, bytes.len() as u64))
        .map_err(|error| error.within("cannot load the raw bytes"))
}

fn write_array(out: &mut dyn Write, array: &Option<&Array>) -> Result<()> {
    let numpy_mode = thread_state::is_numpy_shape();
    let Some(array) = array else { return params_file::write_header(out, None, numpy_mode) };
    array.read_stored(|stored| {
        let sparse = array.is_sparse().then(|| stored.sparse()).transpose()?;
        sparse.iter().try_for_each(Sparse::check_ranges)?;
        let (values, indices) =
            (stored.values(), sparse.map_or(Vec::new(), |sparse| sparse.indices));
        let parts = || SparseParts {
            storage: array.storage(),
            values: values.shape().into(),
            indices: indices.iter().map(|index| index.shape().into()).collect(),
        };
        let (shape, context, dtype) = (array.shape().into(), array.context(), array.dtype());
        let header = Header { shape, context, dtype, sparse: array.is_sparse().then(parts) };
        params_file::write_header(out, Some(&header), numpy_mode)?;
        [&values]
            .into_iter()
            .chain(&indices)
            .try_for_each(|part| Ok(out.write_all(&part.to_host()?.bytes())?))
    })
}

pub fn save(path: &Path, arrays: &[Option<&Array>], names: &[&[u8]]) -> Result<()> {
    // A deferred error must come out before the file is touched.
    arrays.iter().flatten().try_for_each(|array| array.wait_to_read())?;
    safe_save::save(path, &|out| params_file::write_file(out, arrays, names, write_array))
}

struct Pickle(Vec<u8>);

impl Write for Pickle {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        room::reserve(&mut self.0, bytes.len());
        self.0.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub fn pickle(array: Option<&Array>) -> Result<Vec<u8>> {
    let headers = 32 + array.map_or(0, |array| 40 * array.shape().len());
    let mut bytes = Pickle(room::with_capacity(
        headers + array.map_or(0, |array| array.stored().values().byte_len()),
    ));
    write_array(&mut bytes, &array)?;
    Ok(bytes.0)
}
