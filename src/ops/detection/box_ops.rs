//! The `box_*` operators.

use super::geometry::{
    Format, area, box_at, decode, encode, intersection, overlap, to_centered, to_corners,
};
use super::suppression::{Suppressor, best_first, limit_of};
use super::{composed, gradient_from_sources};
use crate::base::room::{self, CollectLarge};
use crate::engine::parallel_chunks;
use crate::ops::prelude::*;
use crate::ops::spatial::real::{Real, for_real};
use crate::ops::spatial::{extents, shape_of};
use std::array::from_fn;

params! {
    pub struct NmsParams {
        /// A box is dropped if its intersection over union with a better one is above this.
        overlap_thresh: f32 = "0.5",
        /// A box is dropped unless its score is above this.
        valid_thresh: f32 = "0",
        /// Only so many of the best boxes are considered. If negative all are, and 0 copies the data.
        topk: i32 = "-1",
        /// The column of the first of the four coordinates.
        coord_start: i32 = "2",
        /// The column of the score.
        score_index: i32 = "1",
        /// The column of the class, or -1 if there is none.
        id_index: i32 = "-1",
        /// Boxes of this class are dropped.
        background_id: i32 = "-1",
        /// Let boxes of different classes suppress each other.
        force_suppress: bool = "0",
        /// Whether input boxes are (x, y, width, height) or (left, top, right, bottom).
        in_format: Format = "corner",
        /// The same for output boxes.
        out_format: Format = "corner",
    }
}

params! {
    struct IouParams {
        /// Whether boxes are (x, y, width, height) or (left, top, right, bottom).
        format: Format = "corner",
    }
}

params! {
    pub struct DecodeParams {
        /// The factor of the offset of x.
        std0: f32 = "1",
        /// The factor of the offset of y.
        std1: f32 = "1",
        /// The factor of the offset of the width.
        std2: f32 = "1",
        /// The factor of the offset of the height.
        std3: f32 = "1",
        /// If positive, the largest logarithm of the factor by which a side grows.
        clip: f32 = "-1",
        /// Whether anchors are (x, y, width, height) or (left, top, right, bottom).
        format: Format = "center",
    }
}

fn nms_shapes(
    p: &NmsParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let [start, score, id] = [p.coord_start, p.score_index, p.id_index].map(i64::from);
    let coordinates = start..start + 4;
    ensure!(start >= 0 && score >= 0, "coord_start and score_index must not be negative");
    ensure!(
        !coordinates.contains(&score) && !coordinates.contains(&id) && id != score,
        "the coordinates, the score and the class must lie in different columns"
    );
    infer::unify(inputs, &mut outputs[..1])?;
    let Some(mut dims) = inputs[0].dims() else { return Ok(()) };
    let [.., _, columns] = &mut dims[..] else {
        bail!("data must have at least 2 dimensions, but has shape {}", inputs[0]);
    };
    let last = score.max(id).max(start + 3);
    ensure!(*columns == UNKNOWN || last < *columns, "data {} has no column {last}", inputs[0]);
    *columns = 1;
    outputs[1].merge(&dims)
}

/// The rows of one image that survive, best first.
fn survivors<T: Real>(p: &NmsParams, records: &[T], columns: usize) -> Vec<usize> {
    let record = |row: usize| &records[row * columns..][..columns];
    let class = |row| usize::try_from(p.id_index).ok().map(|column| record(row)[column]);
    let background = Some(T::from_i64(p.background_id.into()));
    let scores = (0..records.len() / columns).map(|row| (row, record(row)[p.score_index as usize]));
    let valid =
        scores.filter(|&(row, score)| score > p.valid_thresh.into() && class(row) != background);
    let mut rows = best_first(valid, limit_of(p.topk));
    let mut suppressor = Suppressor::new(T::ZERO, |overlap| overlap > p.overlap_thresh.into());
    rows.retain(|&row| {
        let class = class(row).filter(|_| !p.force_suppress).map_or(0, T::to_i64);
        let numbers = box_at(record(row), p.coord_start as usize);
        suppressor.admits(class, p.in_format.convert(Format::Corner, numbers))
    });
    rows
}

fn nms<T: Real>(p: &NmsParams, call: &Call) -> Result<()> {
    let data = &call.inputs[0];
    let (rows, columns) = (data.shape()[data.rank() - 2], data.shape()[data.rank() - 1]);
    let records = data.read::<T>()?;
    let (records, image_len, start) = (&*records, rows * columns, p.coord_start as usize);
    let mut kept = room::filled(Vec::new(), records.len() / image_len);
    parallel_chunks(&mut kept, 1, rows * 100, |image, kept| {
        kept[0] = match p.topk {
            0 => (0..rows).collect_large(),
            _ => survivors(p, &records[image * image_len..][..image_len], columns),
        };
    });
    // Pairs of a row of the result and its source, both counted through the whole batch.
    let moves = || {
        kept.iter().enumerate().flat_map(|(image, kept)| {
            (image * rows..).zip(kept.iter().map(move |row| image * rows + row))
        })
    };
    call.outputs[0].write::<T>(|out| {
        out.fill(T::from(-1.0));
        for (to, from) in moves() {
            let record = &mut out[to * columns..][..columns];
            record.copy_from_slice(&records[from * columns..][..columns]);
            let converted = p.in_format.convert(p.out_format, box_at(record, start));
            record[start..start + 4].copy_from_slice(&converted);
        }
        Ok(())
    })?;
    let Some(sources) = call.outputs.get(1) else { return Ok(()) };
    sources.write::<T>(|sources| {
        sources.fill(T::from(-1.0));
        moves().for_each(|(to, from)| sources[to] = T::from_count(from));
        Ok(())
    })
}

fn nms_gradient(p: &NmsParams, b: &Backward) -> Result<()> {
    let (mut head, shape) = (b.head(0), b.head(0).shape());
    let (axis, start) = (shape.len() - 1, p.coord_start as usize);
    if p.in_format != p.out_format {
        let columns = |start, count| head.slice(axis, start, count, 1);
        let (first, second) = (columns(start, 2), columns(start + 2, 2));
        let [first, second] = match p.out_format {
            Format::Center => [first * 0.5 - second, first * 0.5 + second],
            Format::Corner => [first + second, (second - first) * 0.5],
        };
        let parts = [columns(0, start), first, second, columns(start + 4, shape[axis] - start - 4)];
        head = b.op("Concat", &parts, &[("dim", "-1")])?;
    }
    gradient_from_sources(b, head, b.output(1), shape[axis])
}

fn iou_shapes(
    _: &IouParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let mut result = Dims::new();
    for input in inputs {
        let Some(mut dims) = input.dims() else { return Ok(()) };
        let holds_boxes = dims.len() >= 2 && matches!(dims.pop(), Some(4 | UNKNOWN));
        ensure!(holds_boxes, "boxes must have a shape of the form [..., n, 4], not {input}");
        result.extend_from_slice(&dims);
        dims.push(4);
        input.merge(&dims)?;
    }
    outputs[0].merge(&result)
}

fn iou<T: Real>(p: &IouParams, call: &Call) -> Result<()> {
    let with_areas = |boxes: &Tensor| -> Result<Vec<_>> {
        let numbers = boxes.read::<T>()?;
        let corners = numbers.as_chunks().0.iter().map(|&b| p.format.convert(Format::Corner, b));
        Ok(corners.map(|corners| (corners, area(corners, T::ZERO))).collect_large())
    };
    let (lhs, rhs) = (with_areas(&call.inputs[0])?, with_areas(&call.inputs[1])?);
    call.outputs[0].write::<T>(|out| {
        parallel_chunks(out, rhs.len(), rhs.len() * 10, |row, out| {
            let (a, a_area) = lhs[row];
            for (out, &(b, b_area)) in out.iter_mut().zip(&rhs) {
                let shared = area(intersection(a, b), T::ZERO);
                *out = if shared == T::ZERO { shared } else { overlap(a_area, b_area, shared) };
            }
        });
        Ok(())
    })
}

fn decode_shapes(
    _: &DecodeParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let [sets, count, _] = extents(&inputs[1], "anchors")?;
    inputs[0].merge(&[if sets == 1 { UNKNOWN } else { sets }, count, 4])?;
    infer::unify(&mut inputs[..1], outputs)?;
    let [_, count, _] = extents(&inputs[0], "data")?;
    inputs[1].merge(&[UNKNOWN, count, 4])
}

fn decode_boxes<T: Real>(p: &DecodeParams, call: &Call) -> Result<()> {
    const BOXES_PER_CHUNK: usize = 256;
    let (offsets, anchors) = (call.inputs[0].read::<T>()?, call.inputs[1].read::<T>()?);
    let (offsets, anchors) = (offsets.as_chunks::<4>().0, anchors.as_chunks::<4>().0);
    let factors = [p.std0, p.std1, p.std2, p.std3].map(T::from);
    let limit = T::from(if p.clip > 0.0 { p.clip } else { f32::INFINITY });
    call.outputs[0].write::<T>(|out| {
        parallel_chunks(
            out.as_chunks_mut().0,
            BOXES_PER_CHUNK,
            BOXES_PER_CHUNK * 40,
            |chunk, out| {
                for (index, out) in (chunk * BOXES_PER_CHUNK..).zip(out) {
                    let anchor = p.format.convert(Format::Center, anchors[index % anchors.len()]);
                    let [dx, dy, dw, dh] = from_fn(|i| offsets[index][i] * factors[i]);
                    *out =
                        to_corners(decode(anchor, [dx, dy, dw.at_most(limit), dh.at_most(limit)]));
                }
            },
        );
        Ok(())
    })
}

fn encode_shapes(_: &(), inputs: &mut [PartialShape], outputs: &mut [PartialShape]) -> Result<()> {
    infer::unify(&mut inputs[..2], &mut [])?;
    let [batch, count] = extents(&inputs[0], "samples")?;
    inputs[2].merge(&[batch, count, 4])?;
    infer::unify(&mut inputs[2..3], outputs)?;
    let [batch, count, _] = extents(&inputs[2], "anchors")?;
    inputs[..2].iter_mut().try_for_each(|shape| shape.merge(&[batch, count]))?;
    inputs[3].merge(&[batch, UNKNOWN, 4])?;
    inputs[4..].iter_mut().try_for_each(|shape| shape.merge(&[4]))
}

fn encode_boxes<T: Real>(call: &Call) -> Result<()> {
    let ([_, count], [_, ref_count, _]) = (shape_of(&call.inputs[0]), shape_of(&call.inputs[3]));
    let values = call.inputs.iter().map(Tensor::read::<T>).collect::<Result<Vec<_>>>()?;
    let [samples, matches, anchors, refs, means, stds] = from_fn(|i| &*values[i]);
    let is_positive = |index: usize| samples[index] > T::HALF;
    call.outputs[0].write::<T>(|targets| {
        for (index, target) in targets.as_chunks_mut::<4>().0.iter_mut().enumerate() {
            *target = [T::ZERO; 4];
            if is_positive(index) {
                let matched = matches[index].to_f64();
                let exists = matched > -1.0 && (matched as usize) < ref_count;
                ensure!(exists, "match {matched} is not one of the {ref_count} reference boxes");
                let reference = box_at(refs, (index / count * ref_count + matched as usize) * 4);
                let offsets =
                    encode(to_centered(box_at(anchors, index * 4)), to_centered(reference));
                *target = from_fn(|i| (offsets[i] - means[i]) / stds[i]);
            }
        }
        Ok(())
    })
}

pub fn ops() -> Vec<OpDef> {
    vec![
        Op::<NmsParams>::new(
            "_contrib_box_nms",
            "Sorts boxes by score and drops those that a better one overlaps. Spare rows are -1.",
        )
        .aliases(&["_contrib_box_non_maximum_suppression"])
        .outputs(&["output0", "output1"], |_| 1)
        .shapes(nms_shapes)
        .types(|p, inputs, outputs| {
            infer::same_float_type(p, inputs, &mut outputs[..1])?;
            // Half precision cannot number the rows.
            inputs[0].map_or(Ok(()), |dtype| infer::set_type(&mut outputs[1], dtype.compute_type()))
        })
        .gradient(nms_gradient)
        .cost(|inputs, _| inputs[0].len().saturating_mul(20))
        .compute(|p, call| loop_or_compose(&call.outputs[0], || for_real!(call.inputs[0].dtype(), nms(p, call)), || composed::nms(p, call))),
        Op::<IouParams>::new(
            "_contrib_box_iou",
            "The intersection over union of each box of lhs with each box of rhs.",
        )
        .inputs(&["lhs", "rhs"])
        .shapes(iou_shapes).zero_gradient()
        .types(infer::same_float_type)
        .compute(|p, call| loop_or_compose(&call.outputs[0], || for_real!(call.inputs[0].dtype(), iou(p, call)), || composed::iou(p.format, call))),
        Op::<DecodeParams>::new(
            "_contrib_box_decode",
            "Applies predicted offsets to anchors, and gives the corners of the boxes.",
        )
        .inputs(&["data", "anchors"])
        .shapes(decode_shapes).zero_gradient()
        .types(infer::same_float_type)
        .compute(|p, call| loop_or_compose(&call.outputs[0], || for_real!(call.inputs[0].dtype(), decode_boxes(p, call)), || composed::decode(p, call))),
        Op::<()>::new(
            "_contrib_box_encode",
            "The offsets from each positive anchor to its matched box, and a mask of those anchors.",
        )
        .inputs(&["samples", "matches", "anchors", "refs", "means", "stds"])
        .numbered_outputs(|_| 2)
        .shapes(encode_shapes).zero_gradient()
        .types(infer::same_float_type)
        .compute(|_, call| {
            let (samples, by_loop) = (&call.inputs[0], || for_real!(call.inputs[0].dtype(), encode_boxes(call)));
            loop_or_compose(&call.outputs[0], by_loop, || if composed::encode(call)? { Ok(()) } else { by_loop() })?;
            call.outputs[1].zip(Binary::Greater, &samples.insert_axis(2), &samples.constant(0.5)?)
        }),
    ]
}
