//! `.params` files and pickled arrays. All numbers are little-endian, with no padding.
//!
//! A file is: u64 `0x112`, u64 0, u64 count, the arrays, u64 name count (0 or the same), and each
//! name as u64 length and bytes. An array is a header, whose first u32 tells its version, and then
//! its values in row-major order. A sparse array has only its stored values, and then its indices.

use crate::base::room;
use crate::base::shape::{byte_count, check_rank, shape_from};
use crate::base::{Context, DType, Result, Shape, Storage, ensure};
use std::io::{Read, Write};

const FILE_MAGIC: u64 = 0x112;
/// Shape, device, dtype. Before this version the first u32 was the rank, and extents were u32.
const V1_MAGIC: u32 = 0xF993_FAC8;
/// Adds the storage type in front.
const V2_MAGIC: u32 = 0xF993_FAC9;
/// Like V2, but written in NumPy-shape mode: rank 0 is a scalar, and rank -1 an absent array.
const V3_MAGIC: u32 = 0xF993_FACA;

#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    pub shape: Shape,
    pub context: Context,
    pub dtype: DType,
    pub sparse: Option<SparseParts>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SparseParts {
    pub storage: Storage,
    pub values: Shape,
    /// The shape of each int64 index array.
    pub indices: Vec<Shape>,
}

fn to_shape(dims: &[i64]) -> Result<Shape> {
    shape_from(dims).map_err(|error| error.within("corrupt"))
}

/// A source that knows how much it has left, so that no length field is taken on trust.
pub struct Reader<R> {
    source: R,
    remaining: u64,
}

impl<R: Read> Reader<R> {
    pub fn new(source: R, len: u64) -> Self {
        Self { source, remaining: len }
    }

    fn expect(&self, bytes: u64, what: &str) -> Result<()> {
        let left = self.remaining;
        ensure!(
            bytes <= left,
            "cut short or corrupt: {what} needs {bytes} bytes, and {left} remain"
        );
        Ok(())
    }

    pub fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.expect(bytes.len() as u64, "the next field")?;
        self.remaining -= bytes.len() as u64;
        Ok(self.source.read_exact(bytes)?)
    }

    fn number<T: bytemuck::Pod>(&mut self) -> Result<T> {
        let mut value = T::zeroed();
        self.fill(bytemuck::bytes_of_mut(&mut value))?;
        Ok(value)
    }

    fn extents<T: bytemuck::Pod + Into<i64>>(&mut self, rank: u32) -> Result<Vec<i64>> {
        self.expect(u64::from(rank) * size_of::<T>() as u64, "a shape")?;
        check_rank(rank as usize)?;
        (0..rank).map(|_| self.number::<T>().map(T::into)).collect()
    }

    /// Reads up to an array's values, which are known to be there and which `fill` then reads.
    /// `None` is an absent array. `accept(is_v3)` may refuse a version.
    pub fn header(&mut self, accept: &dyn Fn(bool) -> Result<()>) -> Result<Option<Header>> {
        let magic: u32 = self.number()?;
        accept(magic == V3_MAGIC)?;
        let storage = match magic {
            V2_MAGIC | V3_MAGIC => {
                Storage::from_code(self.number()?).map_err(|error| error.within("corrupt"))?
            }
            _ => Storage::Dense,
        };
        let values = storage.is_sparse().then(|| self.shape()).transpose()?;
        let dims = match magic {
            V1_MAGIC | V2_MAGIC | V3_MAGIC => match self.number()? {
                u32::MAX => return Ok(None),
                rank => self.extents::<i64>(rank)?,
            },
            rank => self.extents::<u32>(rank)?,
        };
        if if magic == V3_MAGIC { dims.contains(&-1) } else { dims.is_empty() } {
            return Ok(None);
        }
        let shape = to_shape(&dims)?;
        let context = Context::from_codes(self.number()?, self.number()?)?;
        let dtype = DType::from_code(self.number()?)?;
        let mut bytes = byte_count(values.as_ref().unwrap_or(&shape), dtype)? as u64;
        let mut indices = Vec::new();
        for _ in 0..storage.index_count() {
            ensure!(self.number::<i32>()? == DType::I64.code(), "corrupt: indices must be int64");
            indices.push(self.shape()?);
            bytes =
                bytes.saturating_add(byte_count(&indices[indices.len() - 1], DType::I64)? as u64);
        }
        self.expect(bytes, "its data")?;
        let sparse = values.map(|values| SparseParts { storage, values, indices });
        Ok(Some(Header { shape, context, dtype, sparse }))
    }

    fn shape(&mut self) -> Result<Shape> {
        let rank = self.number()?;
        to_shape(&self.extents::<i64>(rank)?)
    }

    /// Reads a whole file, with `read_array` for each array. There are no names, or one per array.
    pub fn file<T>(
        &mut self,
        mut read_array: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<(Vec<T>, Vec<Vec<u8>>)> {
        let [magic, _reserved, count]: [u64; 3] = self.number()?;
        ensure!(magic == FILE_MAGIC, "Invalid NDArray file format: not a .params file");
        self.expect(count.saturating_mul(4), "the list of arrays")?;
        let read = |i| read_array(self).map_err(|error| error.within(format_args!("array {i}")));
        let arrays = (0..count).map(read).collect::<Result<_>>()?;
        let name_count: u64 = self.number()?;
        ensure!(
            name_count == 0 || name_count == count,
            "corrupt: {name_count} names for {count} arrays"
        );
        let names = (0..name_count).map(|_| self.name()).collect::<Result<_>>()?;
        Ok((arrays, names))
    }

    fn name(&mut self) -> Result<Vec<u8>> {
        let len: u64 = self.number()?;
        self.expect(len, "a name")?;
        let mut name = room::filled(0, len as usize);
        self.fill(&mut name)?;
        Ok(name)
    }
}

fn put<T: bytemuck::Pod>(out: &mut dyn Write, value: T) -> Result<()> {
    Ok(out.write_all(bytemuck::bytes_of(&value))?)
}

/// Writes what comes before an array's values. `None` is an absent array.
pub fn write_header(out: &mut dyn Write, header: Option<&Header>, numpy_mode: bool) -> Result<()> {
    put(out, if numpy_mode { V3_MAGIC } else { V2_MAGIC })?;
    let Some(Header { shape, context, dtype, sparse }) = header else {
        return put(out, [-1i32, if numpy_mode { -1 } else { 0 }]);
    };
    // In V2 rank 0 means an absent array, so a scalar goes out as that mode shows it.
    let shape: &[usize] = if shape.is_empty() && !numpy_mode { &[1] } else { shape };
    ensure!(sparse.is_none() || !numpy_mode, "a sparse array cannot be saved in NumPy-shape mode");
    put(out, sparse.as_ref().map_or(Storage::Dense, |parts| parts.storage).code())?;
    sparse.iter().try_for_each(|parts| put_shape(out, &parts.values))?;
    put_shape(out, shape)?;
    put(out, [context.kind as i32, context.id, dtype.code()])?;
    let mut indices = sparse.iter().flat_map(|parts| &parts.indices);
    indices.try_for_each(|shape| put(out, DType::I64.code()).and_then(|()| put_shape(out, shape)))
}

fn put_shape(out: &mut dyn Write, shape: &[usize]) -> Result<()> {
    put(out, shape.len() as i32)?;
    shape.iter().try_for_each(|&extent| put(out, extent as i64))
}

pub fn write_file<T>(
    out: &mut dyn Write,
    arrays: &[T],
    names: &[&[u8]],
    write_array: impl Fn(&mut dyn Write, &T) -> Result<()>,
) -> Result<()> {
    put(out, [FILE_MAGIC, 0, arrays.len() as u64])?;
    arrays.iter().try_for_each(|array| write_array(out, array))?;
    put(out, names.len() as u64)?;
    for name in names {
        put(out, name.len() as u64)?;
        out.write_all(name)?;
    }
    Ok(())
}

pub fn starts_like_a_file(bytes: &[u8]) -> bool {
    bytes.starts_with(&FILE_MAGIC.to_le_bytes())
}
