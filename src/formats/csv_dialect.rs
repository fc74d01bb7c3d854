//! How a CSV file is written. This is settled once, and then holds for each of its rows.

use super::csv_rows::{Record, Records, tidy};
use super::data_uri::DataUri;
use super::numbers::{Number, is_name, not_a_number, quoted};
use crate::base::room::CollectLarge;
use crate::base::{Result, bail, ensure, error};
use std::path::Path;
use std::sync::Arc;

/// A comma comes after the others, since beside one of them it is a decimal mark.
const DELIMITERS: [u8; 5] = *b";|\t, ";
/// How far a decimal comma is looked for in a file where it would be a rarity.
const SAMPLED_ROWS: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Empty,
    Name,
    Number,
    Other,
}

impl Kind {
    fn of(field: &[u8]) -> Self {
        match str::from_utf8(field).map(tidy) {
            Ok("") => Self::Empty,
            Ok(text) if with_either_mark::<f64>(text).is_some() => Self::Number,
            Ok(text) if is_name(text) => Self::Name,
            // A name in an encoding older than UTF-8.
            Err(_) if !field[0].is_ascii_digit() => Self::Name,
            _ => Self::Other,
        }
    }
}

/// A column, and what it holds.
type Field = (usize, Kind);

fn count(fields: &[Field], kind: Kind) -> usize {
    fields.iter().filter(|field| field.1 == kind).count()
}

fn with_either_mark<T: Number>(text: &str) -> Option<T> {
    // A whole line may come as one field, and must not be copied.
    const LONGEST: usize = 1000;
    match text.contains(',') && text.len() <= LONGEST {
        true => T::parse(&text.replace(',', ".")),
        false => T::parse(text),
    }
}

/// What the caller has said about a file.
pub struct Options {
    width: usize,
    delimiter: Option<u8>,
    decimal_mark: Option<DecimalMark>,
    left_out: Vec<usize>,
}

impl Options {
    pub fn new(uri: &DataUri, width: usize) -> Result<Self> {
        uri.check_options("csv", &["delimiter", "decimal", "label_column", "weight_column"])?;
        let delimiter = uri.option::<char>("delimiter")?;
        ensure!(delimiter.is_none_or(|mark| mark.is_ascii()), "the delimiter must be ASCII");
        let decimal_mark = match uri.option::<char>("decimal")? {
            None => None,
            Some('.') => Some(DecimalMark::Point),
            Some(',') => Some(DecimalMark::Comma),
            Some(_) => bail!("the option decimal must be a point or a comma"),
        };
        let columns = [uri.option::<isize>("label_column")?, uri.option("weight_column")?];
        let left_out = columns.into_iter().flatten().flat_map(usize::try_from).collect();
        Ok(Self { width, delimiter: delimiter.map(|mark| mark as u8), decimal_mark, left_out })
    }

    /// Those that are not left out.
    fn fields(&self, record: &Record) -> Vec<Field> {
        let kept = record.fields().enumerate().filter(|field| !self.left_out.contains(&field.0));
        kept.map(|(column, field)| (column, Kind::of(field))).collect_large()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum DecimalMark {
    Point,
    Comma,
    /// No number in the file tells.
    Unknown,
}

impl DecimalMark {
    /// `1.200` and `1,200` show nothing, since the mark may be that of thousands.
    fn shown_by(field: &str) -> Option<Self> {
        let (whole, fraction) = field.trim_start_matches(['-', '+']).split_once(['.', ','])?;
        let may_be_thousands =
            fraction.len() == 3 && (1..=3).contains(&whole.len()) && !whole.starts_with('0');
        let shows = !may_be_thousands && with_either_mark::<f64>(field).is_some();
        shows.then_some(if field.contains(',') { Self::Comma } else { Self::Point })
    }
}

/// How many records lie above the rows, and the first row.
fn heading(path: &Arc<Path>, delimiter: u8, options: &Options) -> Result<(usize, Vec<Field>)> {
    let mut records = Records::open(path.clone(), delimiter)?;
    let (mut len, mut seen, mut has_header, mut first_row) = (0, 0, false, None);
    while let Some(record) = records.next()? {
        seen += 1;
        let fields = options.fields(&record);
        let (filled, names) =
            (fields.len() - count(&fields, Kind::Empty), count(&fields, Kind::Name));
        first_row.get_or_insert(fields);
        if has_header || names < filled {
            break;
        }
        // A title is one cell above a header of several, perhaps with empty rows between.
        if names > 1 || (names == 1 && len == 0) {
            (len, first_row, has_header) = (seen, None, names > 1 || options.width == 1);
        }
    }
    Ok((len, first_row.unwrap_or_default()))
}

/// As in the original, the shape of a row may count its numbers alone.
fn text_columns(first_row: &[Field], width: usize) -> Vec<usize> {
    let text = first_row.iter().filter(|field| matches!(field.1, Kind::Empty | Kind::Name));
    let columns = text.map(|field| field.0).collect_large();
    if first_row.len() - columns.len() == width { columns } else { Vec::new() }
}

pub struct Dialect {
    pub path: Arc<Path>,
    delimiter: u8,
    /// How many records, such as a header, lie above the rows.
    heading_len: usize,
    decimal_mark: DecimalMark,
    left_out: Vec<usize>,
    /// The columns that hold no numbers, such as names, in ascending order.
    text_columns: Vec<usize>,
}

impl Dialect {
    pub fn of(path: &Arc<Path>, options: &Options) -> Result<Self> {
        let mut best: Option<(Self, (bool, usize))> = None;
        for delimiter in options.delimiter.map_or(DELIMITERS.to_vec(), |given| vec![given]) {
            let (heading_len, first_row) = heading(path, delimiter, options)?;
            // With one column, `1,5` must not pass for one number of a file with semicolons.
            let splits = match delimiter {
                b' ' | b'\t' => first_row.len() - count(&first_row, Kind::Empty) > 1,
                _ => first_row.len() > 1,
            };
            let numbers = count(&first_row, Kind::Number);
            // Failing a fit, the one that finds the most numbers gives the clearest message.
            let score = (numbers == options.width, numbers);
            if (splits || delimiter == options.delimiter.unwrap_or(b','))
                && best.as_ref().is_none_or(|best| score > best.1)
            {
                let dialect = Self {
                    path: path.clone(),
                    delimiter,
                    heading_len,
                    decimal_mark: DecimalMark::Unknown,
                    left_out: options.left_out.clone(),
                    text_columns: text_columns(&first_row, options.width),
                };
                best = Some((dialect, score));
            }
        }
        let (mut dialect, _) = best.expect("the given delimiter, or the comma, always counts");
        dialect.decimal_mark = match options.decimal_mark {
            Some(given) => given,
            None => dialect.find_decimal_mark(options)?,
        };
        Ok(dialect)
    }

    fn find_decimal_mark(&self, options: &Options) -> Result<DecimalMark> {
        // Semicolons are how spreadsheets save where the decimal mark is a comma.
        let may_be_either = self.delimiter == b';' && options.delimiter.is_none();
        let mut records = self.rows()?;
        for _ in 0..if may_be_either { usize::MAX } else { SAMPLED_ROWS } {
            let Some(record) = records.next()? else { break };
            let shown =
                |(_, field): (_, &[u8])| DecimalMark::shown_by(tidy(str::from_utf8(field).ok()?));
            if let Some(mark) = self.values(&record).find_map(shown) {
                return Ok(mark);
            }
        }
        Ok(if may_be_either { DecimalMark::Unknown } else { DecimalMark::Point })
    }

    /// The records below the heading.
    pub fn rows(&self) -> Result<Records> {
        let mut records = Records::open(self.path.clone(), self.delimiter)?;
        (0..self.heading_len).try_for_each(|_| records.next().map(drop))?;
        Ok(records)
    }

    fn is_text(&self, column: usize) -> bool {
        self.text_columns.binary_search(&column).is_ok()
    }

    fn values<'a>(&self, record: &'a Record) -> impl Iterator<Item = (usize, &'a [u8])> {
        let fields = record.fields().enumerate();
        fields.filter(|(column, _)| !self.left_out.contains(column) && !self.is_text(*column))
    }

    /// Reads exactly as many values as `row` has room for.
    pub fn parse<T: Number>(&self, record: &Record, row: &mut [T]) -> Result<()> {
        let (wanted, mut found) = (row.len(), 0);
        let mut first_fault = Ok(());
        for (column, text) in record.texts().enumerate() {
            let field = text.map_or_else(|bytes| bytes, str::as_bytes);
            if self.left_out.contains(&column) {
                continue;
            } else if self.is_text(column) {
                ensure!(
                    Kind::of(field) != Kind::Number,
                    "column {}: it has a number where the first row has none, so there are more \
                     columns than the {wanted} that the shape of a row needs",
                    column + 1
                );
            } else if let Some(slot) = row.get_mut(found) {
                match text.map_err(not_a_number::<T>).and_then(|text| self.value(text)) {
                    Ok(value) => *slot = value,
                    Err(error) if first_fault.is_ok() => {
                        first_fault = Err(error.within(format_args!("column {}", column + 1)));
                    }
                    Err(_) => {}
                }
                found += 1;
            } else if Kind::of(field) != Kind::Empty {
                found += 1;
            }
        }
        let miscount = || format!("it has {found} values, but the shape of a row needs {wanted}");
        match first_fault {
            Ok(()) if found != wanted => Err(error!("{}", miscount())),
            Err(error) if found != wanted => Err(error.within(miscount())),
            outcome => outcome,
        }
    }

    #[inline]
    fn value<T: Number>(&self, text: &str) -> Result<T> {
        let is_clear = self.decimal_mark == DecimalMark::Point || !text.contains('.');
        is_clear.then(|| T::parse(text)).flatten().map_or_else(|| self.untidy_value(text), Ok)
    }

    fn untidy_value<T: Number>(&self, text: &str) -> Result<T> {
        let field = text.as_bytes();
        let (text, shown) = (tidy(text), || quoted(field));
        ensure!(!text.is_empty(), "the value is missing: write a number, or nan");
        let is_number = with_either_mark::<f64>(text).is_some();
        match self.decimal_mark {
            DecimalMark::Unknown if is_number && text.contains(['.', ',']) => bail!(
                "the mark in {} may be for decimals or thousands: end the path with ?decimal=. or \
                 ?decimal=, to say which is for decimals",
                shown()
            ),
            DecimalMark::Point if is_number && text.contains(',') => bail!(
                "the comma in {} may mark thousands, since the file's decimal mark is a point. If \
                 it is not, end the path with ?decimal=,",
                shown()
            ),
            DecimalMark::Comma if is_number && text.contains('.') => bail!(
                "the point in {} may mark thousands, since the file has decimal commas: save it \
                 with one mark only",
                shown()
            ),
            _ => with_either_mark(text).ok_or_else(|| not_a_number::<T>(field)),
        }
    }
}
