//! Operators that decode image files.

use crate::base::params::{Pairs, ParamRow, Params};
use crate::base::{Context, sync::Mutex};
use crate::formats::image_file::ImageFile;
use crate::formats::paths::{about, local_path};
use crate::ops::prelude::*;
use std::sync::Arc;

params! {
    struct Decode {
        /// 0 gives one grey channel, and 1 three channels of colour.
        flag: i32 = "1",
        /// Whether colour comes in the order RGB, and not BGR.
        to_rgb: bool = "1",
    }
}

params! {
    struct FileName {
        /// The path of the image file.
        filename: String,
        /// 0 gives one grey channel, and 1 three channels of colour.
        flag: i32 = "1",
        /// Whether colour comes in the order RGB, and not BGR.
        to_rgb: bool = "1",
    }
}

/// The file is read during the call, so the caller may delete it before it has been decoded.
struct ReadFile {
    filename: String,
    decode: Decode,
    content: Mutex<Arc<Vec<u8>>>,
}

impl Params for ReadFile {
    const TABLE: &'static [ParamRow] = FileName::TABLE;

    fn read(pairs: &Pairs) -> Result<Self> {
        let FileName { filename, flag, to_rgb } = FileName::read(pairs)?;
        Ok(Self { filename, decode: Decode { flag, to_rgb }, content: Mutex::default() })
    }
}

impl Decode {
    fn open<'a>(&self, bytes: &'a [u8]) -> Result<(ImageFile<'a>, Shape)> {
        ensure!(self.flag >= 0, "flag must not be negative");
        // The original follows EXIF only in a file that does not start with a JFIF segment, as
        // those from cameras do not, and unless OpenCV's flag to ignore it is set.
        const IGNORE_ORIENTATION: i32 = 128;
        let is_jfif = bytes.get(6..11) == Some(b"JFIF\0");
        let file = ImageFile::open(bytes, !is_jfif && self.flag & IGNORE_ORIENTATION == 0)?;
        let [height, width] = file.size();
        Ok((file, [height, width, if self.flag == 0 { 1 } else { 3 }][..].into()))
    }

    fn run(&self, bytes: &[u8], out: &Tensor) -> Result<()> {
        let (file, shape) = self.open(bytes)?;
        ensure!(out.shape() == &shape[..], "the image has changed its size to {}", show(&shape));
        let mut image = file.decode(shape[2])?;
        if !self.to_rgb {
            image.bytes.chunks_exact_mut(shape[2]).for_each(<[u8]>::reverse);
        }
        out.write(|out: &mut [u8]| {
            out.copy_from_slice(&image.bytes);
            Ok(())
        })
    }
}

params! {
    pub struct LegacyDecode {
        /// Which image of a batch to write.
        index: u32,
        /// The left edge of the region to keep.
        x0: u32,
        /// Its top edge.
        y0: u32,
        /// Its right edge.
        x1: u32,
        /// Its bottom edge. If it equals `y0`, the whole image is kept.
        y1: u32,
        /// The number of channels.
        c: u32,
        /// The length of the file in bytes.
        size: u32,
    }
}

/// A region of an image as planes in the order BGR, less `mean`.
pub fn decode_planes(p: &LegacyDecode, bytes: &[u8], mean: Option<&Tensor>) -> Result<Tensor> {
    let [left, top, right, bottom, channels] = [p.x0, p.y0, p.x1, p.y1, p.c].map(|n| n as usize);
    ensure!((1..=4).contains(&channels), "c must be from 1 to 4, not {channels}");
    let mut image =
        ImageFile::open(bytes, channels == 1)?.decode(if channels == 2 { 3 } else { channels })?;
    if channels > 1 {
        image.bytes.chunks_exact_mut(image.channels).for_each(|pixel| pixel.swap(0, 2));
    }
    let (height, width) = (image.height, image.width);
    let (rows, columns) =
        if top == bottom { (0..height, 0..width) } else { (top..bottom, left..right) };
    let is_inside =
        !rows.is_empty() && !columns.is_empty() && rows.end <= height && columns.end <= width;
    ensure!(is_inside, "the region is empty or outside the image of {width}x{height}");

    let pixels = Tensor::empty(&[height, width, image.channels], DType::U8, Context::CPU)?;
    pixels.with_bytes_mut(|bytes| bytes.copy_from_slice(&image.bytes));
    let region = pixels.narrow(0, rows.start, rows.len()).narrow(1, columns.start, columns.len());
    let planes = region.narrow(2, 0, channels).move_axis(2, 0);
    let planes = planes.copy_as(mean.map_or(DType::F32, Tensor::dtype))?;
    if let Some(mean) = mean {
        ensure!(mean.shape() == planes.shape(), "mean must have shape {}", show(planes.shape()));
        planes.zip(Binary::Sub, &planes, mean)?;
    }
    Ok(planes)
}

fn bytes_only<P>(_: &P, inputs: &mut [Option<DType>], outputs: &mut [Option<DType>]) -> Result<()> {
    inputs.iter_mut().chain(outputs).try_for_each(|slot| infer::set_type(slot, DType::U8))
}

/// The work is in proportion to the pixels, and many times that of copying them.
fn decoding_cost(_: &[Tensor], outputs: &[Tensor]) -> usize {
    8 * outputs[0].len()
}

pub fn ops() -> Vec<OpDef> {
    let legacy = Op::<LegacyDecode>::new(
        "_imdecode",
        "Decodes a region of an image into planes, less a mean. Only MXFuncInvokeEx can pass it \
         the bytes of a file.",
    );
    let legacy =
        LegacyDecode::TABLE.iter().fold(legacy, |op, row| op.advertise(row.name, Some("int")));
    vec![
        Op::<Decode>::new(
            "_cvimdecode",
            "Decodes the bytes of a JPEG, PNG, BMP, TIFF or WebP file.",
        )
        .aliases(&["_npi_cvimdecode"])
        .inputs(&["buf"])
        .advertise("buf", Some("NDArray"))
        .shapes(|_, _, _| Ok(()))
        .types(bytes_only)
        .sized_by_data(|p, inputs| Ok(vec![p.open(&inputs[0].read::<u8>()?)?.1]))
        .cost(decoding_cost)
        .compute(|p, call| p.run(&call.inputs[0].read::<u8>()?, &call.outputs[0])),
        Op::<ReadFile>::new("_cvimread", "Reads a JPEG, PNG, BMP, TIFF or WebP file.")
            .aliases(&["_npi_cvimread"])
            .inputs(&[])
            .shapes(|_, _, _| Ok(()))
            .types(bytes_only)
            .sized_by_data(|p, _| {
                let path = local_path(&p.filename)?;
                let content = std::fs::read(path).map_err(|cause| about(path, cause))?;
                let shape = p.decode.open(&content).map_err(|error| error.within(&p.filename))?.1;
                *p.content.lock() = Arc::new(content);
                Ok(vec![shape])
            })
            .cost(decoding_cost)
            .compute(|p, call| {
                let content = p.content.lock().clone();
                p.decode.run(&content, &call.outputs[0]).map_err(|error| error.within(&p.filename))
            }),
        legacy.inputs(&["mean"]).compute(|_, _| {
            bail!("a parameter of an operator is text, and cannot hold an image: use _cvimdecode")
        }),
    ]
}
