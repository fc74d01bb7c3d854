//! JPEG, as libjpeg decodes it for OpenCV.

use super::{Image, MAX_SIDE, invalid};
use crate::base::{Result, room};
use image::metadata::Orientation;
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::{bytestream::ZCursor, colorspace::ColorSpace, options::DecoderOptions};

pub struct Jpeg<'a> {
    decoder: JpegDecoder<ZCursor<&'a [u8]>>,
    bytes: &'a [u8],
    pub size: [usize; 2],
}

impl<'a> Jpeg<'a> {
    pub fn open(bytes: &'a [u8]) -> Result<Self> {
        let options = DecoderOptions::default().set_max_width(MAX_SIDE).set_max_height(MAX_SIDE);
        // Stray bytes between segments are common and harmless, which only strict mode refuses.
        let options = options.set_strict_mode(false);
        let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options);
        decoder.decode_headers().map_err(invalid)?;
        let (width, height) = decoder.dimensions().ok_or_else(|| invalid("it has no size"))?;
        Ok(Self { decoder, bytes, size: [height, width] })
    }

    pub fn orientation(&self) -> u8 {
        let orientation = self.decoder.exif().and_then(|exif| Orientation::from_exif_chunk(exif));
        orientation.map_or(1, Orientation::to_exif)
    }

    /// Gives grey or RGB, and prefers grey if one channel is wanted.
    pub fn decode(mut self, channels: usize) -> Result<Image> {
        let (mut image, rows) = self.decode_rows(channels)?;
        if rows < image.height {
            match self.decode_unterminated(channels) {
                Some(whole) => image = whole,
                None => repeat_last_row(&mut image, rows)?,
            }
        }
        if image.channels < 4 {
            return Ok(image);
        }
        // Adobe stores the inks inverted, so 255 is white.
        image.map_pixels(3, |inks, rgb| {
            let key = u32::from(inks[3]);
            for (value, &ink) in rgb.iter_mut().zip(inks) {
                *value = (key - (((255 - u32::from(ink)) * key) >> 8)) as u8;
            }
        })
    }

    /// Also gives how many rows were decoded before the file ended.
    fn decode_rows(&mut self, channels: usize) -> Result<(Image, usize)> {
        let decoder = &mut self.decoder;
        let space = match decoder.input_colorspace() {
            Some(ColorSpace::CMYK | ColorSpace::YCCK) => ColorSpace::CMYK,
            Some(ColorSpace::YCbCr) if channels == 1 => ColorSpace::Luma,
            Some(ColorSpace::Luma) => ColorSpace::Luma,
            _ => ColorSpace::RGB,
        };
        decoder.set_options(decoder.options().jpeg_set_out_colorspace(space));
        // Otherwise the decoder would not tell where a file was cut short.
        decoder.set_incremental_mode(true);
        let mut image = Image::black(self.size[0], self.size[1], space.num_components())?;
        let rows = match decoder.decode_into(&mut image.bytes) {
            Ok(()) => image.height,
            Err(cause) if cause.is_recoverable_eof() => decoder.decoded_scanlines().unwrap_or(0),
            Err(cause) => return Err(invalid(cause)),
        };
        Ok((image, rows))
    }

    /// Some writers leave out the end marker. No pixel is missing from such a file if what is put
    /// in the marker's place makes no difference.
    fn decode_unterminated(&self, channels: usize) -> Option<Image> {
        const END_MARKER: &[u8] = b"\xFF\xD9";
        let decode = |filler: u8| {
            let mut completed =
                room::copy_of(self.bytes.strip_suffix(&END_MARKER[..1]).unwrap_or(self.bytes));
            room::extend(&mut completed, [filler; 64].iter().chain(END_MARKER).copied());
            let (image, rows) = Jpeg::open(&completed).ok()?.decode_rows(channels).ok()?;
            (rows == image.height).then_some(image)
        };
        let image = decode(0x00)?;
        (image.bytes == decode(0xAA)?.bytes).then_some(image)
    }
}

/// What the original makes of a file that was cut short. Data sets from the web hold a few.
fn repeat_last_row(image: &mut Image, rows: usize) -> Result<()> {
    let last = rows.checked_sub(1).ok_or_else(|| invalid("it ends before any row is whole"))?;
    let row_len = image.width * image.channels;
    let (decoded, missing) = image.bytes.split_at_mut(rows * row_len);
    missing
        .chunks_exact_mut(row_len)
        .for_each(|row| row.copy_from_slice(&decoded[last * row_len..]));
    Ok(())
}
