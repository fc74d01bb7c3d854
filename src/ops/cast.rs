//! Operators that copy their input, perhaps to another dtype.

use super::prelude::*;

params! {
    struct CastParams {
        /// The dtype of the result.
        dtype: DTypeIn<ALL_DTYPES>,
    }
}

params! {
    struct AmpCastParams {
        /// The dtype of the result.
        dtype: DTypeIn<NUMERIC_DTYPES>,
    }
}

params! {
    struct MulticastParams {
        /// The number of arrays.
        num_outputs: i32,
        /// Cast to the narrowest of the dtypes, not the widest.
        cast_narrow: bool = "0",
    }
}

fn copy_each<P>(_: &P, call: &Call) -> Result<()> {
    call.outputs.iter().zip(call.inputs).try_for_each(|(out, input)| out.assign(input))
}

fn pass_heads<P>(_: &P, b: &Backward) -> Result<()> {
    (0..b.input_count()).for_each(|input| b.set(input, b.head(input)));
    Ok(())
}

fn identity(op: Op) -> OpDef {
    op.in_place(&[0]).view(|_, input, _, _| Ok(input.clone()))
}

fn multicast_types(
    p: &MulticastParams,
    inputs: &mut [Option<DType>],
    outputs: &mut [Option<DType>],
) -> Result<()> {
    let floats =
        || inputs.iter().chain(&*outputs).flatten().copied().filter(|dtype| dtype.is_float());
    let chosen = match p.cast_narrow {
        true => floats().min_by_key(|dtype| dtype.size()),
        false => floats().max_by_key(|dtype| dtype.size()),
    };
    for (input, output) in inputs.iter_mut().zip(outputs) {
        if let Some(dtype) = input.filter(|dtype| !dtype.is_float()).or(chosen) {
            infer::set_type(output, dtype)?;
            input.get_or_insert(dtype);
        }
    }
    Ok(())
}

fn lower_cast(dtype: DType, site: &Site) -> Option<Primitive> {
    Some(if site.inputs[0].dtype == dtype {
        Primitive::Identity
    } else {
        Primitive::Map(Formula::copy())
    })
}

pub fn ops() -> Vec<OpDef> {
    vec![
        identity(
            Op::new("_copy", "A copy of the array.").aliases(&["identity"]).gradient(pass_heads),
        ),
        identity(
            Op::new("BlockGrad", "A copy through which no gradient flows.")
                .aliases(&["stop_gradient", "_sparse_stop_gradient"])
                .zero_gradient(),
        ),
        identity(
            Op::new("make_loss", "Marks an array as a loss.")
                .aliases(&["_sparse_make_loss"])
                .outputs(&["loss"], |_| 1)
                .gradient(|_, b| {
                    b.set(0, b.full(b.input(0).signature(), 1.0));
                    Ok(())
                }),
        ),
        identity(
            Op::new("_identity_with_attr_like_rhs", "A copy of lhs, which has the shape of rhs.")
                .inputs(&["lhs", "rhs"])
                .gradient(|_, b| {
                    b.set(0, b.head(0));
                    Ok(())
                }),
        ),
        identity(
            Op::new("_CrossDeviceCopy", "A copy at the border between the devices of a graph.")
                .crosses_devices()
                .advertise("data", None)
                .gradient(pass_heads),
        ),
        Op::<()>::new("_copyto", "Copies into an array of any dtype and context.")
            .aliases(&["_npi_copyto"])
            .crosses_devices()
            .advertise("data", Some("NDArray"))
            .elementwise()
            .types(|_, inputs, outputs| {
                outputs[0] = outputs[0].or(inputs[0]);
                Ok(())
            })
            .gradient(pass_heads)
            .compute(copy_each),
        Op::<CastParams>::new("Cast", "Converts to another dtype. Integers truncate, then wrap.")
            .aliases(&["cast", "_npi_cast", "_npx_cast"])
            .elementwise()
            .types(|p, _, outputs| infer::set_type(&mut outputs[0], p.dtype.0))
            .lower(|p, site| lower_cast(p.dtype.0, site))
            .gradient(pass_heads)
            .compute(copy_each),
        Op::<AmpCastParams>::new("amp_cast", "A cast that mixed precision has put in.")
            .elementwise()
            .types(|p, _, outputs| infer::set_type(&mut outputs[0], p.dtype.0))
            .lower(|p, site| lower_cast(p.dtype.0, site))
            .gradient(pass_heads)
            .compute(copy_each),
        Op::<MulticastParams>::new("amp_multicast", "Casts floating-point arrays to one dtype.")
            .inputs(&["data[]"])
            .numbered_inputs("data_", |p| p.num_outputs as usize)
            .numbered_outputs(|p| p.num_outputs as usize)
            .shapes(|_, inputs, outputs| {
                let mut pairs = inputs.chunks_mut(1).zip(outputs.chunks_mut(1));
                pairs.try_for_each(|(input, output)| infer::unify(input, output))
            })
            .types(multicast_types)
            .gradient(pass_heads)
            .compute(copy_each),
    ]
}
