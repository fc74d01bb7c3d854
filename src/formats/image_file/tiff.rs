//! TIFF, as libtiff turns it into colours for OpenCV. The crate unpacks the samples, and their
//! meaning is given here, since it has none for a palette or for grey with alpha.

use super::{Image, invalid};
use crate::base::Result;
use crate::base::room::{self, CollectLarge};
use std::io::Cursor;
use tiff::decoder::{Decoder, Limits};
use tiff::tags::{ByteOrder, PhotometricInterpretation as Colours, Tag};

const UNASSOCIATED_ALPHA: usize = 2;
const MOST_SAMPLES: usize = 16;

pub struct Tiff<'a> {
    decoder: Decoder<Cursor<&'a [u8]>>,
    bytes: &'a [u8],
    pub size: [usize; 2],
    pub orientation: u8,
}

impl<'a> Tiff<'a> {
    pub fn open(bytes: &'a [u8]) -> Result<Self> {
        let mut decoder = Decoder::new(Cursor::new(bytes)).map_err(invalid)?;
        let (width, height) = decoder.dimensions().map_err(invalid)?;
        let size = [height as usize, width as usize];
        let mut file = Self { decoder, bytes, size, orientation: 1 };
        // The original flips, but never swaps rows with columns.
        if let given @ 1..=8 = file.number(Tag::Orientation, 1) {
            file.orientation = (given as u8 - 1) % 4 + 1;
        }
        Ok(file)
    }

    fn numbers(&mut self, tag: Tag) -> Vec<usize> {
        self.decoder.find_tag_unsigned_vec(tag).ok().flatten().unwrap_or_default()
    }

    fn number(&mut self, tag: Tag, default: usize) -> usize {
        self.numbers(tag).first().copied().unwrap_or(default)
    }

    /// Gives grey, RGB or RGBA.
    pub fn decode(mut self) -> Result<Image> {
        let code = self.number(Tag::PhotometricInterpretation, 1);
        let colours = Colours::from_u16(code as u16).unwrap_or(Colours::BlackIsZero);
        let samples = self.number(Tag::SamplesPerPixel, 1);
        let bits = self.number(Tag::BitsPerSample, 1);
        if !matches!(bits, 1 | 2 | 4 | 8 | 16) || self.number(Tag::SampleFormat, 1) > 2 {
            return Err(invalid("TIFF samples must be integers of 1, 2, 4, 8 or 16 bits"));
        }
        let top = (1 << bits) - 1;
        let level = move |sample: usize| ((sample * 255 + top / 2) / top) as u8;
        let has_plain_alpha = self.number(Tag::ExtraSamples, 0) == UNASSOCIATED_ALPHA;
        match (colours, samples) {
            (Colours::BlackIsZero | Colours::WhiteIsZero, 1..=MOST_SAMPLES) => {
                let inversion = if colours == Colours::WhiteIsZero { 255 } else { 0 };
                let level = |sample| if bits == 16 { (sample >> 8) as u8 } else { level(sample) };
                let is_faded = samples > 1 && has_plain_alpha && self.is_planar();
                self.pixels(samples.min(2), |stored, pixel| {
                    pixel.iter_mut().zip(stored).for_each(|(new, &old)| *new = level(old));
                    pixel[0] ^= inversion;
                    if is_faded {
                        multiply_by_alpha(pixel);
                    }
                })
            }
            (Colours::RGBPalette, 1..=MOST_SAMPLES) => {
                let palette = self.palette(top + 1)?;
                self.pixels(3, |stored, pixel| pixel.copy_from_slice(&palette[stored[0]]))
            }
            (Colours::RGB, 3..=MOST_SAMPLES) => {
                let is_faded = samples > 3 && has_plain_alpha;
                self.pixels(samples.min(4), |stored, pixel| {
                    pixel.iter_mut().zip(stored).for_each(|(new, &old)| *new = level(old));
                    if is_faded {
                        multiply_by_alpha(pixel);
                    }
                })
            }
            (Colours::CMYK, 4..=MOST_SAMPLES) => self.pixels(3, |inks, pixel| {
                let left = |ink: usize| u32::from(255 - level(ink));
                let mix =
                    |(value, &ink): (&mut u8, _)| *value = (left(ink) * left(inks[3]) / 255) as u8;
                pixel.iter_mut().zip(inks).for_each(mix);
            }),
            (Colours::YCbCr, 3) if bits == 8 && self.has_full_chroma() => {
                self.pixels(3, from_ycbcr)
            }
            _ => Err(invalid(format_args!(
                "a TIFF in {colours:?} with {samples} samples of {bits} bits is not supported"
            ))),
        }
    }

    fn is_planar(&mut self) -> bool {
        self.number(Tag::PlanarConfiguration, 1) == 2
    }

    /// The JPEG decoder fills in the chroma by itself.
    fn has_full_chroma(&mut self) -> bool {
        const JPEG: usize = 7;
        self.numbers(Tag::ChromaSubsampling) == [1, 1] || self.number(Tag::Compression, 1) == JPEG
    }

    fn palette(&mut self, len: usize) -> Result<Vec<[u8; 3]>> {
        let map = self.numbers(Tag::ColorMap);
        if map.len() < 3 * len {
            return Err(invalid("its palette is too short"));
        }
        // Old writers put 8-bit values into the 16-bit entries.
        let shift = if map.iter().all(|&value| value < 256) { 0 } else { 8 };
        let colour = |index| [0, 1, 2].map(|channel| (map[channel * len + index] >> shift) as u8);
        Ok((0..len).map(colour).collect_large())
    }

    /// The file as one of grey bands, whose samples the crate gives as they are stored.
    fn as_grey_bands(&mut self) -> Option<Vec<u8>> {
        const LOWEST_BIT_FIRST: usize = 2;
        const ENTRY_LEN: usize = 12;
        let mut bytes = room::copy_of(self.bytes);
        if self.number(Tag::FillOrder, 1) == LOWEST_BIT_FIRST {
            let starts = [Tag::StripOffsets, Tag::TileOffsets].map(|tag| self.numbers(tag));
            let lens = [Tag::StripByteCounts, Tag::TileByteCounts].map(|tag| self.numbers(tag));
            // Chunks that overlap would otherwise cost more than the file is long.
            let mut budget = bytes.len();
            for (&start, &len) in starts.iter().flatten().zip(lens.iter().flatten()) {
                budget = budget.checked_sub(len)?;
                let chunk = bytes.get_mut(start..)?.get_mut(..len)?;
                chunk.iter_mut().for_each(|byte| *byte = byte.reverse_bits());
            }
        }
        let is_big_endian = self.decoder.byte_order() == ByteOrder::BigEndian;
        let short =
            |value: u16| if is_big_endian { value.to_be_bytes() } else { value.to_le_bytes() };
        // A directory is a count and then entries: a tag, a type, a 32-bit count and the value.
        let entries = bytes.get_mut(self.decoder.ifd_pointer()?.0 as usize + 2..)?;
        let tag = short(Tag::PhotometricInterpretation.to_u16());
        let entry = entries.chunks_exact_mut(ENTRY_LEN).find(|entry| entry.starts_with(&tag))?;
        entry[2..4].copy_from_slice(&short(tiff::tags::Type::SHORT.to_u16()));
        entry[8..10].copy_from_slice(&short(Colours::BlackIsZero.to_u16()));
        Some(bytes)
    }

    /// Calls `convert` with the samples of each pixel.
    fn pixels(&mut self, channels: usize, convert: impl Fn(&[usize], &mut [u8])) -> Result<Image> {
        let [height, width] = self.size;
        let samples = self.number(Tag::SamplesPerPixel, 1);
        let bits = self.number(Tag::BitsPerSample, 1);
        let planes = if self.is_planar() { samples } else { 1 };
        let bands = self.as_grey_bands().ok_or_else(|| invalid("its directory is damaged"))?;
        let mut limits = Limits::default();
        limits.intermediate_buffer_size = limits.intermediate_buffer_size.max(bands.len());
        let mut decoder = Decoder::new(Cursor::new(bands)).map_err(invalid)?.with_limits(limits);
        let row_len = (width * (samples / planes) * bits).div_ceil(8);
        let mut packed = room::filled(0, planes * height * row_len);
        decoder.read_image_bytes(&mut packed).map_err(invalid)?;

        let unpack = |row: &[u8], index: usize| match bits {
            8 => usize::from(row[index]),
            16 => u16::from_ne_bytes(row.as_chunks().0[index]).into(),
            _ => usize::from(row[index * bits / 8] << (index * bits % 8) >> (8 - bits)),
        };
        let (mut image, mut stored) = (Image::black(height, width, channels)?, vec![0; samples]);
        for (y, row) in image.bytes.chunks_exact_mut(width * channels).enumerate() {
            for (x, pixel) in row.chunks_exact_mut(channels).enumerate() {
                for (band, sample) in stored.iter_mut().enumerate() {
                    let (plane, index) =
                        if planes > 1 { (band, x) } else { (0, x * samples + band) };
                    *sample = unpack(&packed[(plane * height + y) * row_len..], index);
                }
                convert(&stored, pixel);
            }
        }
        Ok(image)
    }
}

fn multiply_by_alpha(pixel: &mut [u8]) {
    if let [colours @ .., alpha] = pixel {
        for value in colours {
            *value = ((u32::from(*value) * u32::from(*alpha) + 127) / 255) as u8;
        }
    }
}

/// With the weights of ITU-R BT.601, over the full range of a byte.
fn from_ycbcr(stored: &[usize], pixel: &mut [u8]) {
    let (luma, [blue, red]) = (stored[0] as f32, [1, 2].map(|band| stored[band] as f32 - 128.0));
    let offsets = [1.402 * red, -0.344_136 * blue - 0.714_136 * red, 1.772 * blue];
    pixel.copy_from_slice(&offsets.map(|offset| (luma + offset).round() as u8));
}
