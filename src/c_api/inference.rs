//! Shape and dtype inference. Results come in three lists: arguments, outputs, auxiliary states.

use super::arguments::ragged;
use super::prelude::*;
use super::symbol::graph;
use crate::base::shape::UNKNOWN;
use crate::base::{PartialShape, thread_state};
use crate::graph::{Graph, InputKind, ValueId};

/// Reads shapes in the calling thread's NumPy-shape mode.
pub unsafe fn caller_shapes<Bound: Copy + Into<i64>, Extent: Copy + Into<i64>>(
    count: u32,
    bounds: *const Bound,
    extents: *const Extent,
) -> Result<Vec<PartialShape>> {
    let numpy_mode = thread_state::is_numpy_shape();
    ragged(count, bounds, extents, "the shapes")?
        .iter()
        .map(|dims| PartialShape::from_caller(dims, numpy_mode))
        .collect()
}

unsafe fn optional_keys<'a>(keys: *mut *const c_char, count: u32) -> Result<Option<Vec<&'a str>>> {
    Ok(if keys.is_null() { None } else { Some(texts!(keys, count)) })
}

fn three_lists(graph: &Graph) -> [(&'static str, Vec<ValueId>); 3] {
    let inputs = |kind| graph.inputs_of_kind(kind).map(|input| input.value).collect();
    [
        ("inferred arguments", inputs(InputKind::Argument)),
        ("inferred outputs", graph.outputs.clone()),
        ("inferred states", inputs(InputKind::Auxiliary)),
    ]
}

/// Where one list of shapes goes: its length, each rank, and each list of extents.
type ShapeList<Count, Rank, Extent> = (*mut Count, *mut *const Rank, *mut *mut *const Extent);

fn narrow<T: TryFrom<i64>>(value: i64) -> Result<T> {
    T::try_from(value)
        .map_err(|_| error!("{value} does not fit this call's integers: use its Ex64 form"))
}

unsafe fn give_shapes<
    Count: TryFrom<i64>,
    Rank: TryFrom<i64> + 'static,
    Extent: TryFrom<i64> + 'static,
>(
    slot: &'static str,
    shapes: &[&PartialShape],
    (count, ranks, extents): ShapeList<Count, Rank, Extent>,
) -> Result<()> {
    outputs!(count, ranks, extents);
    // The oldest calls have no way to say -1.
    let unknown = if thread_state::is_numpy_shape() && Extent::try_from(UNKNOWN).is_ok() {
        UNKNOWN
    } else {
        0
    };
    let spell = |extent: i64| narrow::<Extent>(if extent == UNKNOWN { unknown } else { extent });
    // End to end in one buffer, because DJL reads them all from the first pointer.
    let all_extents = shapes.iter().flat_map(|shape| shape.dims().unwrap_or_default());
    let all_extents = all_extents.map(spell).collect::<Result<Vec<_>>>()?;
    let row_ranks =
        shapes.iter().map(|shape| narrow(shape.rank().map_or(unknown, |rank| rank as i64)));
    let row_ranks = row_ranks.collect::<Result<Vec<Rank>>>()?;
    let (mut row_starts, mut offset) = (Vec::new(), 0);
    for shape in shapes {
        row_starts.push(all_extents[offset..].as_ptr());
        offset += shape.rank().unwrap_or(0);
    }
    (*count, *ranks, *extents) =
        (narrow(shapes.len() as i64)?, row_ranks.as_ptr(), row_starts.as_mut_ptr());
    keep(slot, (all_extents, row_ranks, row_starts));
    Ok(())
}

unsafe fn infer_shapes<
    Count: TryFrom<i64>,
    Rank: TryFrom<i64> + 'static,
    Extent: TryFrom<i64> + 'static,
>(
    sym: SymbolHandle,
    keys: *mut *const c_char,
    given: Vec<PartialShape>,
    lists: [ShapeList<Count, Rank, Extent>; 3],
    is_partial: bool,
    complete: *mut c_int,
) -> Result<()> {
    outputs!(complete);
    let (graph, keys) = (graph(sym)?, optional_keys(keys, given.len() as u32)?);
    let shapes = graph.infer_shapes(graph.spread_over_inputs(keys.as_deref(), given)?)?;
    for ((slot, values), list) in three_lists(&graph).into_iter().zip(lists) {
        give_shapes(slot, &values.iter().map(|&value| &shapes[value]).collect::<Vec<_>>(), list)?;
    }
    *complete = (is_partial || shapes.iter().all(PartialShape::is_known)).into();
    Ok(())
}

unsafe fn infer_types(
    sym: SymbolHandle,
    keys: *mut *const c_char,
    given: &[c_int],
    lists: [(*mut u32, *mut *const c_int); 3],
    is_partial: bool,
    complete: *mut c_int,
) -> Result<()> {
    outputs!(complete);
    let (graph, keys) = (graph(sym)?, optional_keys(keys, given.len() as u32)?);
    let given = given.iter().map(|&code| DType::from_optional_code(code)).collect::<Result<_>>()?;
    let dtypes = graph.infer_types(graph.spread_over_inputs(keys.as_deref(), given)?)?;
    let slots = ["argument dtypes", "output dtypes", "state dtypes"];
    for (((_, values), (count, codes)), slot) in
        three_lists(&graph).into_iter().zip(lists).zip(slots)
    {
        outputs!(count, codes);
        *count = values.len() as u32;
        *codes = keep_list(slot, values.iter().map(|&value| dtypes[value].map_or(-1, DType::code)));
    }
    *complete = (is_partial || !dtypes.contains(&None)).into();
    Ok(())
}

/// Infers shapes from those given, by name or in the order of the arguments if `keys` is null.
/// `complete` is 0 if some stay unknown. The extents of each list lie end to end in one buffer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolInferShape(
    sym: SymbolHandle,
    num_args: u32,
    keys: *mut *const c_char,
    arg_ind_ptr: *const u32,
    arg_shape_data: *const u32,
    in_shape_size: *mut u32,
    in_shape_ndim: *mut *const u32,
    in_shape_data: *mut *mut *const u32,
    out_shape_size: *mut u32,
    out_shape_ndim: *mut *const u32,
    out_shape_data: *mut *mut *const u32,
    aux_shape_size: *mut u32,
    aux_shape_ndim: *mut *const u32,
    aux_shape_data: *mut *mut *const u32,
    complete: *mut c_int,
) -> c_int {
    guard("MXSymbolInferShape", || {
        let lists = [
            (in_shape_size, in_shape_ndim, in_shape_data),
            (out_shape_size, out_shape_ndim, out_shape_data),
            (aux_shape_size, aux_shape_ndim, aux_shape_data),
        ];
        let given = caller_shapes(num_args, arg_ind_ptr, arg_shape_data)?;
        infer_shapes(sym, keys, given, lists, false, complete)
    })
}

/// `MXSymbolInferShape`, but `complete` is always 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolInferShapePartial(
    sym: SymbolHandle,
    num_args: u32,
    keys: *mut *const c_char,
    arg_ind_ptr: *const u32,
    arg_shape_data: *const u32,
    in_shape_size: *mut u32,
    in_shape_ndim: *mut *const u32,
    in_shape_data: *mut *mut *const u32,
    out_shape_size: *mut u32,
    out_shape_ndim: *mut *const u32,
    out_shape_data: *mut *mut *const u32,
    aux_shape_size: *mut u32,
    aux_shape_ndim: *mut *const u32,
    aux_shape_data: *mut *mut *const u32,
    complete: *mut c_int,
) -> c_int {
    guard("MXSymbolInferShapePartial", || {
        let lists = [
            (in_shape_size, in_shape_ndim, in_shape_data),
            (out_shape_size, out_shape_ndim, out_shape_data),
            (aux_shape_size, aux_shape_ndim, aux_shape_data),
        ];
        let given = caller_shapes(num_args, arg_ind_ptr, arg_shape_data)?;
        infer_shapes(sym, keys, given, lists, true, complete)
    })
}

/// `MXSymbolInferShape` with signed extents, where NumPy-shape mode spells unknown as -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolInferShapeEx(
    sym: SymbolHandle,
    num_args: u32,
    keys: *mut *const c_char,
    arg_ind_ptr: *const u32,
    arg_shape_data: *const c_int,
    in_shape_size: *mut u32,
    in_shape_ndim: *mut *const c_int,
    in_shape_data: *mut *mut *const c_int,
    out_shape_size: *mut u32,
    out_shape_ndim: *mut *const c_int,
    out_shape_data: *mut *mut *const c_int,
    aux_shape_size: *mut u32,
    aux_shape_ndim: *mut *const c_int,
    aux_shape_data: *mut *mut *const c_int,
    complete: *mut c_int,
) -> c_int {
    guard("MXSymbolInferShapeEx", || {
        let lists = [
            (in_shape_size, in_shape_ndim, in_shape_data),
            (out_shape_size, out_shape_ndim, out_shape_data),
            (aux_shape_size, aux_shape_ndim, aux_shape_data),
        ];
        let given = caller_shapes(num_args, arg_ind_ptr, arg_shape_data)?;
        infer_shapes(sym, keys, given, lists, false, complete)
    })
}

/// `MXSymbolInferShapeEx`, but `complete` is always 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolInferShapePartialEx(
    sym: SymbolHandle,
    num_args: u32,
    keys: *mut *const c_char,
    arg_ind_ptr: *const u32,
    arg_shape_data: *const c_int,
    in_shape_size: *mut u32,
    in_shape_ndim: *mut *const c_int,
    in_shape_data: *mut *mut *const c_int,
    out_shape_size: *mut u32,
    out_shape_ndim: *mut *const c_int,
    out_shape_data: *mut *mut *const c_int,
    aux_shape_size: *mut u32,
    aux_shape_ndim: *mut *const c_int,
    aux_shape_data: *mut *mut *const c_int,
    complete: *mut c_int,
) -> c_int {
    guard("MXSymbolInferShapePartialEx", || {
        let lists = [
            (in_shape_size, in_shape_ndim, in_shape_data),
            (out_shape_size, out_shape_ndim, out_shape_data),
            (aux_shape_size, aux_shape_ndim, aux_shape_data),
        ];
        let given = caller_shapes(num_args, arg_ind_ptr, arg_shape_data)?;
        infer_shapes(sym, keys, given, lists, true, complete)
    })
}

/// `MXSymbolInferShapeEx` with 64-bit extents.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolInferShapeEx64(
    sym: SymbolHandle,
    num_args: u32,
    keys: *mut *const c_char,
    arg_ind_ptr: *const i64,
    arg_shape_data: *const i64,
    in_shape_size: *mut usize,
    in_shape_ndim: *mut *const c_int,
    in_shape_data: *mut *mut *const i64,
    out_shape_size: *mut usize,
    out_shape_ndim: *mut *const c_int,
    out_shape_data: *mut *mut *const i64,
    aux_shape_size: *mut usize,
    aux_shape_ndim: *mut *const c_int,
    aux_shape_data: *mut *mut *const i64,
    complete: *mut c_int,
) -> c_int {
    guard("MXSymbolInferShapeEx64", || {
        let lists = [
            (in_shape_size, in_shape_ndim, in_shape_data),
            (out_shape_size, out_shape_ndim, out_shape_data),
            (aux_shape_size, aux_shape_ndim, aux_shape_data),
        ];
        let given = caller_shapes(num_args, arg_ind_ptr, arg_shape_data)?;
        infer_shapes(sym, keys, given, lists, false, complete)
    })
}

/// `MXSymbolInferShapeEx64`, but `complete` is always 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolInferShapePartialEx64(
    sym: SymbolHandle,
    num_args: u32,
    keys: *mut *const c_char,
    arg_ind_ptr: *const i64,
    arg_shape_data: *const i64,
    in_shape_size: *mut usize,
    in_shape_ndim: *mut *const c_int,
    in_shape_data: *mut *mut *const i64,
    out_shape_size: *mut usize,
    out_shape_ndim: *mut *const c_int,
    out_shape_data: *mut *mut *const i64,
    aux_shape_size: *mut usize,
    aux_shape_ndim: *mut *const c_int,
    aux_shape_data: *mut *mut *const i64,
    complete: *mut c_int,
) -> c_int {
    guard("MXSymbolInferShapePartialEx64", || {
        let lists = [
            (in_shape_size, in_shape_ndim, in_shape_data),
            (out_shape_size, out_shape_ndim, out_shape_data),
            (aux_shape_size, aux_shape_ndim, aux_shape_data),
        ];
        let given = caller_shapes(num_args, arg_ind_ptr, arg_shape_data)?;
        infer_shapes(sym, keys, given, lists, true, complete)
    })
}

/// Infers dtypes as `MXSymbolInferShape` does shapes. An unknown one is -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolInferType(
    sym: SymbolHandle,
    num_args: u32,
    keys: *mut *const c_char,
    arg_type_data: *const c_int,
    in_type_size: *mut u32,
    in_type_data: *mut *const c_int,
    out_type_size: *mut u32,
    out_type_data: *mut *const c_int,
    aux_type_size: *mut u32,
    aux_type_data: *mut *const c_int,
    complete: *mut c_int,
) -> c_int {
    guard("MXSymbolInferType", || {
        let lists = [
            (in_type_size, in_type_data),
            (out_type_size, out_type_data),
            (aux_type_size, aux_type_data),
        ];
        infer_types(sym, keys, list!(arg_type_data, num_args), lists, false, complete)
    })
}

/// `MXSymbolInferType`, but `complete` is always 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolInferTypePartial(
    sym: SymbolHandle,
    num_args: u32,
    keys: *mut *const c_char,
    arg_type_data: *const c_int,
    in_type_size: *mut u32,
    in_type_data: *mut *const c_int,
    out_type_size: *mut u32,
    out_type_data: *mut *const c_int,
    aux_type_size: *mut u32,
    aux_type_data: *mut *const c_int,
    complete: *mut c_int,
) -> c_int {
    guard("MXSymbolInferTypePartial", || {
        let lists = [
            (in_type_size, in_type_data),
            (out_type_size, out_type_data),
            (aux_type_size, aux_type_data),
        ];
        infer_types(sym, keys, list!(arg_type_data, num_args), lists, true, complete)
    })
}
