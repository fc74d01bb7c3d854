//! Arrays as a library is told of them: one list for each property.

use super::library::{Arguments, words};
use crate::base::{Context, Result, Storage};
use crate::tensor::{Stored, Tensor};
use std::ffi::{c_char, c_int};

/// The device's kind and number.
pub fn device_of(context: Context) -> (*const c_char, c_int) {
    if context.is_gpu() { (c"gpu".as_ptr(), context.id) } else { (c"cpu".as_ptr(), 0) }
}

/// Where a plain tensor starts. It is valid while the tensor lives and its variable is held.
pub fn address_of(tensor: &Tensor, is_written: bool) -> usize {
    match is_written {
        _ if tensor.is_on_gpu() => tensor.gpu_address() as usize,
        true => tensor.with_bytes_mut(<[u8]>::as_mut_ptr).expose_provenance(),
        false => tensor.bytes().as_ptr().expose_provenance(),
    }
}

#[derive(Default)]
pub struct Columns {
    pub shapes: Vec<*const usize>,
    pub ranks: Vec<c_int>,
    pub data: Vec<usize>,
    pub dtypes: Vec<c_int>,
    /// Libraries keep what they derive from an array while this stays the same.
    pub versions: Vec<u64>,
    pub device_kinds: Vec<*const c_char>,
    pub device_ids: Vec<c_int>,
    pub storage: Vec<c_int>,
    pub indices: Vec<usize>,
    pub index_counts: Vec<usize>,
    pub offsets: Vec<usize>,
    pub offset_counts: Vec<usize>,
}

impl Columns {
    /// The arrays must outlive the result. `is_written` is asked about each position.
    pub fn of<'a>(
        arrays: impl IntoIterator<Item = &'a Stored>,
        is_written: impl Fn(usize) -> bool,
    ) -> Result<Self> {
        let mut columns = Self::default();
        for (i, array) in arrays.into_iter().enumerate() {
            let (values, mut lists) = (array.values(), Vec::new());
            if array.storage() != Storage::Dense {
                let sparse = array.sparse()?;
                sparse.check_ranges()?;
                lists = sparse.indices;
            }
            let mut last_list =
                || lists.pop().map_or((0, 0), |list| (address_of(&list, false), list.len()));
            let ((indices, index_count), (offsets, offset_count)) = (last_list(), last_list());
            let (kind, id) = device_of(values.context());
            columns.shapes.push(array.shape().as_ptr());
            columns.ranks.push(array.shape().len() as c_int);
            columns.versions.push(values.content_number());
            columns.data.push(address_of(&values, is_written(i)));
            columns.dtypes.push(array.dtype().code());
            columns.device_kinds.push(kind);
            columns.device_ids.push(id);
            columns.storage.push(array.storage().code());
            columns.indices.push(indices);
            columns.index_counts.push(index_count);
            columns.offsets.push(offsets);
            columns.offset_counts.push(offset_count);
        }
        Ok(columns)
    }
}

/// What follows the shapes and addresses, whose order differs between the entry points.
impl Arguments for &Columns {
    fn append_to(self, words: &mut Vec<usize>) {
        let Columns { dtypes, versions, device_kinds, device_ids, .. } = self;
        words.extend(words![
            dtypes.as_ptr(),
            versions.as_ptr(),
            device_kinds.as_ptr(),
            device_ids.as_ptr()
        ]);
    }
}

/// Shapes in 32 bits. As arguments, they are the extents, the ranks and their number.
pub struct NarrowShapes {
    starts: Vec<*const u32>,
    ranks: Vec<c_int>,
    _extents: Vec<Vec<u32>>,
}

impl NarrowShapes {
    pub fn new(shapes: impl IntoIterator<Item = impl IntoIterator<Item = usize>>) -> Result<Self> {
        let narrow = |extent| {
            u32::try_from(extent)
                .map_err(|_| crate::base::error!("the extent {extent} is too large for a library"))
        };
        let extents = shapes.into_iter().map(|shape| shape.into_iter().map(narrow).collect());
        let extents = extents.collect::<Result<Vec<Vec<_>>>>()?;
        let (starts, ranks) = extents.iter().map(|all| (all.as_ptr(), all.len() as c_int)).unzip();
        Ok(Self { starts, ranks, _extents: extents })
    }
}

impl Arguments for &NarrowShapes {
    fn append_to(self, words: &mut Vec<usize>) {
        words.extend(words![self.starts.as_ptr(), self.ranks.as_ptr(), self.ranks.len()]);
    }
}
