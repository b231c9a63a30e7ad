//! One sheet of an xlsx or xls workbook is rewritten as CSV, and then read as any CSV file is.
//!
//! Rows end with `\r` and line breaks inside cells are `\n`, so that counting the first gives the
//! sheet's own row numbers.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{BufReader, BufWriter, Seek, Write};

use calamine::{
    Data, DataRef, DataType, ExcelDateTime, Reader, SheetType, SheetVisible, Xls, Xlsx,
};
use chrono::NaiveTime;
use reprise_model::names::{self, quote};
use reprise_model::value::Number;
use reprise_model::{Error, Result};
use reprise_scratch::{in_temporary_folder, scratch_file};

use super::csv_header::{HeaderTest, ROWS_SEARCHED};
use super::unpack::{COMPOUND_FILE, guarded, peek, spool};
use super::{Input, unreadable};

pub const ROW_END: u8 = b'\r';
/// Whole numbers in this range were ids that lost their last digits. Larger ones are measurements.
const ROUNDED_IDS: std::ops::Range<f64> = 9_007_199_254_740_992.0..1e21;
const SHEET_ROWS: u32 = 1 << 20;
const SHEET_COLUMNS: u32 = 1 << 14;

type Position = (u32, u32);

enum Workbook {
    Xlsx(Box<Xlsx<BufReader<File>>>),
    Xls(Box<Xls<BufReader<File>>>),
}

pub struct Sheet {
    pub csv: Input,
    /// The warning names the other sheets with data, if no flag has chosen this one.
    pub warning: Option<String>,
}

/// Without a `sheet`, it reads the only one with data, or else the only one with the `columns`.
pub fn as_csv(input: Input, sheet: Option<&str>, columns: &[HeaderTest<'_>]) -> Result<Sheet> {
    let mut out = BufWriter::new(scratch_file()?);
    let others = guarded("Excel", || {
        let mut workbook = Workbook::open(input)?;
        let (sheet, others) = workbook.choose(sheet, columns)?;
        let written = workbook.write_sheet(&sheet, &mut out);
        written.map_err(|error| error.at(format!("sheet {}", quote(&sheet))))?;
        Ok(others)
    })?;
    let warning = (!others.is_empty()).then(|| {
        let others: Vec<String> = others.iter().map(|name| quote(name)).collect();
        format!("these sheets lack the mapped columns, and are left out: {}", others.join(", "))
    });
    let mut file = out.into_inner().map_err(in_temporary_folder)?;
    file.rewind().map_err(in_temporary_folder)?;
    Ok(Sheet { csv: Box::new(file), warning })
}

impl Workbook {
    fn open(input: Input) -> Result<Self> {
        let (magic, input) = peek(input, COMPOUND_FILE.len())?;
        let file = BufReader::new(spool(input)?);
        if magic == COMPOUND_FILE {
            return Xls::new(file).map(|xls| Self::Xls(Box::new(xls))).map_err(|error| {
                Error::invalid(format!(
                    "the file is no whole xls workbook ({error}). If it has a password, save it without one"
                ))
            });
        }
        Xlsx::new(file).map(|xlsx| Self::Xlsx(Box::new(xlsx))).map_err(|error| {
            Error::invalid(format!(
                "the file is a zip archive, but no whole xlsx workbook ({error}). If it holds other files, unpack it"
            ))
        })
    }

    /// Returns the sheet to read, and the sheets with data that it passes over by itself.
    fn choose(
        &mut self,
        wanted: Option<&str>,
        columns: &[HeaderTest<'_>],
    ) -> Result<(String, Vec<String>)> {
        let mut sheets = match self {
            Self::Xlsx(xlsx) => xlsx.sheets_metadata().to_vec(),
            Self::Xls(xls) => xls.sheets_metadata().to_vec(),
        };
        sheets.retain(|sheet| sheet.typ == SheetType::WorkSheet);
        let all = || sheets.iter().map(|sheet| sheet.name.as_str());
        if let Some(wanted) = wanted {
            let by_number = || wanted.parse::<usize>().ok()?.checked_sub(1);
            let found = names::find(wanted.trim(), all().map(str::trim)).or_else(by_number);
            let found = found.and_then(|index| all().nth(index));
            return found.map(|name| (name.to_owned(), Vec::new())).ok_or_else(|| {
                Error::invalid(format!(
                    "there is no sheet {}. {}",
                    quote(wanted),
                    names::alternatives(wanted, "sheets", all())
                ))
            });
        }
        let mut filled = Vec::new();
        for sheet in sheets.iter().filter(|sheet| sheet.visible == SheetVisible::Visible) {
            let mut is_empty = true;
            self.each_cell(&sheet.name, |_, value| {
                is_empty = value.is_none_or(|value| *value == DataRef::Empty);
                Ok(is_empty)
            })?;
            if !is_empty {
                filled.push(sheet.name.as_str());
            }
        }
        let mut fitting = Vec::new();
        for name in &filled {
            if filled.len() == 1 || self.has_header(name, columns)? {
                fitting.push(*name);
            }
        }
        match fitting[..] {
            _ if filled.is_empty() => Err(Error::invalid("the workbook is empty")),
            [only] => {
                let others = filled.into_iter().filter(|name| *name != only);
                Ok((only.to_owned(), others.map(str::to_owned).collect()))
            }
            _ => Err(Error::invalid(format!(
                "several sheets have data. Choose one with --sheet. {}",
                names::alternatives("", "sheets", filled.into_iter())
            ))),
        }
    }

    /// Says whether one of a sheet's first rows has all the columns.
    fn has_header(&mut self, sheet: &str, columns: &[HeaderTest<'_>]) -> Result<bool> {
        let mut rows: BTreeMap<u32, Vec<String>> = BTreeMap::new();
        self.each_cell(sheet, |(row, _), value| {
            let text = value.and_then(DataType::get_string).map(|text| text.trim().to_owned());
            rows.entry(row).or_default().extend(text);
            Ok(rows.len() <= ROWS_SEARCHED)
        })?;
        Ok(rows.values().any(|names| columns.iter().all(|is_among| is_among(names))))
    }

    /// Goes on while `visit` returns true. A formula without a saved result has no value.
    fn each_cell(
        &mut self,
        sheet: &str,
        mut visit: impl FnMut(Position, Option<&DataRef<'_>>) -> Result<bool>,
    ) -> Result<()> {
        match self {
            Self::Xlsx(xlsx) => {
                let mut cells = xlsx.worksheet_cells_reader(sheet).map_err(unreadable)?;
                while let Some(cell) = cells.next_cell_with_formula().map_err(unreadable)? {
                    let is_saved = cell.value != DataRef::Empty || cell.formula.is_none();
                    if !visit(cell.pos, is_saved.then_some(&cell.value))? {
                        break;
                    }
                }
            }
            Self::Xls(xls) => {
                let range = xls.worksheet_range(sheet).map_err(unreadable)?;
                let (top, left) = range.start().unwrap_or_default();
                for (row, column, value) in range.used_cells() {
                    if !visit((top + row as u32, left + column as u32), Some(&borrowed(value)))? {
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    fn write_sheet(&mut self, sheet: &str, out: &mut impl Write) -> Result<()> {
        let merged = match self {
            Self::Xlsx(xlsx) => xlsx.merge_cells_by_sheet_name(sheet).map_err(unreadable)?,
            Self::Xls(xls) => xls.merge_cells_by_sheet_name(sheet).map_err(unreadable)?,
        };
        let last_rows: HashMap<Position, u32> =
            merged.iter().map(|area| (area.start, area.end.0)).collect();
        let mut row = 0;
        let mut texts = BTreeMap::new();
        self.each_cell(sheet, |at, value| {
            let place = || format!("row {}, column {}", u64::from(at.0) + 1, u64::from(at.1) + 1);
            if at.0 < row || at.0 >= SHEET_ROWS || at.1 >= SHEET_COLUMNS {
                return Err(unreadable("the cell is out of order").at(place()));
            }
            let value = value.ok_or_else(|| {
                Error::invalid(
                    "the formula has no saved result. Open the workbook in a spreadsheet program, and save it",
                )
                .at(place())
            })?;
            while row < at.0 {
                write_row(&texts, out).map_err(in_temporary_folder)?;
                row += 1;
                // A cell that is merged over several rows belongs to each of them.
                texts.retain(|_, (_, last_row)| *last_row >= row);
            }
            let text = cell_text(value).map_err(|error| error.at(place()))?;
            if !text.is_empty() {
                texts.insert(at.1, (text, last_rows.get(&at).copied().unwrap_or(row)));
            }
            Ok(true)
        })?;
        write_row(&texts, out).map_err(in_temporary_folder)
    }
}

fn borrowed(value: &Data) -> DataRef<'_> {
    match value {
        Data::Empty => DataRef::Empty,
        Data::Int(whole) => DataRef::Int(*whole),
        Data::Bool(truth) => DataRef::Bool(*truth),
        Data::Float(float) => DataRef::Float(*float),
        Data::String(text) | Data::DateTimeIso(text) | Data::DurationIso(text) => {
            DataRef::SharedString(text)
        }
        Data::DateTime(time) => DataRef::DateTime(*time),
        Data::Error(error) => DataRef::Error(error.clone()),
    }
}

fn write_row(texts: &BTreeMap<u32, (String, u32)>, out: &mut impl Write) -> std::io::Result<()> {
    let mut written = 0;
    for (column, (text, _)) in texts {
        let text = text.replace("\r\n", "\n").replace('\r', "\n").replace('"', "\"\"");
        write!(out, "{}\"{text}\"", ",".repeat((column - written) as usize))?;
        written = *column;
    }
    out.write_all(&[ROW_END])
}

fn cell_text(value: &DataRef<'_>) -> Result<String> {
    Ok(match value {
        DataRef::Empty => String::new(),
        DataRef::Int(whole) => whole.to_string(),
        DataRef::Bool(truth) => truth.to_string(),
        DataRef::Float(float) => number(*float)?,
        DataRef::SharedString(text) => (*text).to_owned(),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
            text.clone()
        }
        DataRef::DateTime(time) => {
            clock(time).ok_or_else(|| Error::invalid("the date is out of range"))?
        }
        DataRef::Error(error) => error.to_string(),
    })
}

/// Writes a number as a spreadsheet shows it. That is to 15 digits, which hides the noise of sums
/// such as 0.1 + 0.2.
fn number(float: f64) -> Result<String> {
    if ROUNDED_IDS.contains(&float.abs()) {
        return Err(Error::invalid(format!(
            "{float:e} has lost its last digits, as a spreadsheet keeps 15. Save long ids as text"
        )));
    }
    let digits = if float.fract() == 0.0 { format!("{float:e}") } else { format!("{float:.14e}") };
    Ok(Number::parse(&digits).map_or(digits, |number| number.to_string()))
}

fn clock(time: &ExcelDateTime) -> Option<String> {
    let days = Some(time.as_f64()).filter(|days| days.abs() < 3e6)?;
    if time.is_duration() || days < 1.0 {
        let sign = if days < 0.0 { "-" } else { "" };
        let seconds = (days.abs() * 86_400.0).round() as u64;
        return Some(format!(
            "{sign}{:02}:{:02}:{:02}",
            seconds / 3600,
            seconds / 60 % 60,
            seconds % 60
        ));
    }
    let time = time.as_datetime()?;
    Some(if time.time() == NaiveTime::MIN { time.date().to_string() } else { time.to_string() })
}
