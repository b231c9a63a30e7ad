//! Opening a file finds its format, how to cut it into rows, and what its rows mean.
//!
//! The first bytes show the format, and the first records show whether they need a mapping. A flag
//! that would have no effect on the file is refused.

mod standard;
mod table;

use std::borrow::Cow;
use std::collections::HashSet;

use reprise_model::fields::Kind;
use reprise_model::schema::Schemas;
use reprise_model::time_text::{Repeated, TimeReader};
use reprise_model::{Error, Result, Zone, event_json, json, limits};

use crate::logs::{access, xml};
use crate::mapping::Learned;
use crate::outline::Outline;
use crate::parser::Rows;
use crate::read::documents::{self, Documents};
use crate::read::lines::Lines;
use crate::read::unnest::Unnest;
use crate::read::unpack::{self, FileFormat};
use crate::read::{Chunk, Chunks, Input, Records, gather, messages, parquet, workbook};
use crate::rows::changes::{Changes, Tool};
use crate::rows::cloud_events::{self, CloudEvents};
use crate::rows::columns::Columns;
use crate::rows::events::{JsonEvents, ProtobufEvents};
use crate::rows::har::{self, Conceal, Har};
use crate::rows::objects::{Encoding, ObjectRows};
use crate::rows::wanted::Wanted;
use crate::rows::{Form, MappedRows};
use crate::survey::numbers::Numbers;
use crate::survey::{self, Dates, Settled};
use crate::{Compile, Mapping, Parser};

/// So many records show whether a file has a form of its own.
const FIRST_RECORDS: usize = 100;
/// These flags fit every file that has no form of its own.
const MAPPING_FLAGS: [&str; 13] = [
    "--repeated-time",
    "--entity-id",
    "--time",
    "--time-value",
    "--time-format",
    "--date-order",
    "--id",
    "--type",
    "--source",
    "--trace",
    "--record-time",
    "--event",
    "--event-fields",
];

pub struct Request<'a> {
    /// Error messages call the input by this name.
    pub name: &'a str,
    pub entity_type: Option<&'a str>,
    pub mapping: &'a Mapping,
    /// The entity type's last mapping applies if this one names no entity id.
    pub earlier_mapping: Option<Mapping>,
    /// The entity type has these fields already.
    pub fields: Vec<(String, Kind)>,
    pub store_zone: Zone,
    pub schemas: Schemas,
    pub compile: Compile,
    /// It is called only for a file that has credentials to hide.
    pub concealer: &'a dyn Fn() -> Result<Box<dyn Conceal>>,
}

pub struct InputFile {
    pub chunks: Chunks,
    pub parser: Parser,
    /// This mapping is in force.
    pub mapping: Mapping,
    /// The mapping is one to use again for the entity type's next file.
    pub is_mapped: bool,
    pub holds_changes: bool,
    /// The file's tool gives changes that have no place in the database's log.
    pub holds_unplaced_changes: bool,
    /// A row without an id may be a new event, although an earlier file had the same row.
    pub may_overlap: bool,
    /// This is the entity type that was asked for, or else the format's default.
    pub entity_type: Option<String>,
    pub warnings: Vec<String>,
}

impl InputFile {
    pub fn open(input: Input, mut request: Request<'_>) -> Result<Self> {
        let given = request.mapping;
        let mapping = match request.earlier_mapping.take() {
            Some(earlier) if given.entity_id.is_empty() => given.or(earlier),
            Some(earlier) => Mapping { learned: earlier.learned, ..given.clone() },
            None => Mapping { learned: Learned::of_new_type(), ..given.clone() },
        };
        let name = request.name;
        let open = || {
            let times = mapping.times(&request.store_zone)?;
            let wanted = Wanted::all(&mapping, &times.zone, request.compile)?;
            Opener { request, mapping, times, wanted, unit: "line", format: FileFormat::Csv }
                .open(input)
        };
        // Errors about a row name the file already.
        open().map_err(
            |error| if error.to_string().starts_with(name) { error } else { error.at(name) },
        )
    }
}

struct Opener<'a> {
    request: Request<'a>,
    mapping: Mapping,
    times: TimeReader,
    wanted: Vec<Wanted>,
    unit: &'static str,
    format: FileFormat,
}

impl Opener<'_> {
    fn open(mut self, input: Input) -> Result<InputFile> {
        let name = self.request.name;
        let given = self.request.mapping;
        let (input, sniffed) = unpack::unpack(input)?;
        let named = given.input_format.as_deref().map(str::parse).transpose()?;
        let of_messages = self.mapping.message.as_ref().map(|_| FileFormat::Protobuf);
        let format =
            named.or(of_messages.filter(|_| given.message.is_some())).or(sniffed).or(of_messages);
        self.format = format.unwrap_or(FileFormat::Csv);
        match format {
            Some(FileFormat::Workbook) => {
                let sheet = self.mapping.sheet.as_deref();
                let sheet = workbook::as_csv(input, sheet, &Wanted::header_tests(&self.wanted))?;
                self.unit = "row";
                let mut source =
                    self.cells(Lines::new(name, sheet.csv)?.broken_by(workbook::ROW_END))?;
                source.warnings.extend(sheet.warning);
                Ok(source)
            }
            Some(FileFormat::Parquet) => {
                let (names, records) = parquet::records(name, input)?;
                self.unit = "row";
                let names = if self.mapping.unnest.is_some() { Vec::new() } else { names };
                let chunks = self.unnested(records)?;
                self.objects(chunks, Encoding::Json, names)
            }
            Some(FileFormat::Protobuf) => {
                self.unit = "message";
                self.messages(gather(messages::records(name, input)), sniffed == format)
            }
            Some(FileFormat::Csv | FileFormat::Json | FileFormat::AccessLog | FileFormat::Xml)
            | None => {
                let lines =
                    Lines::new(name, unpack::decoded(input, self.mapping.encoding.as_deref())?)?;
                if lines.buffer.trim_ascii().is_empty() {
                    return Err(Error::invalid("the file is empty"));
                }
                self.format = format.unwrap_or_else(|| text_format(&lines.buffer));
                match self.format {
                    FileFormat::Json => self.json(lines),
                    FileFormat::AccessLog => self.access_log(lines),
                    FileFormat::Xml => self.xml(lines),
                    _ => self.cells(lines),
                }
            }
        }
    }

    /// Says whether the first release may have stored this file's rows, read by its own rules.
    fn has_formers(&self) -> bool {
        !self.mapping.learned.has_no_formers
    }

    /// Refuses a flag that would have no effect on this kind of file.
    fn allow(&self, kind: &str, own: &[&str], takes_mapping: bool) -> Result<()> {
        let is_text = self.format.is_text();
        let is_allowed = |flag: &&str| {
            own.contains(flag)
                || (takes_mapping && MAPPING_FLAGS.contains(flag))
                || (is_text && *flag == "--encoding")
        };
        let Some(flag) = self.request.mapping.flags().find(|flag| !is_allowed(flag)) else {
            return Ok(());
        };
        let can_map = self.format == FileFormat::Json && MAPPING_FLAGS.contains(&flag);
        let advice =
            if can_map { ". To map its keys yourself, give --entity-id and --time" } else { "" };
        Err(Error::invalid(format!("the file is {kind}, which needs no {flag}{advice}")))
    }

    fn unnested(&mut self, records: Records) -> Result<Chunks> {
        let Some(path) = &self.mapping.unnest else { return Ok(gather(records)) };
        self.unit = "item";
        let unnest = Unnest::new(path)?.keeping(Wanted::keys(&self.wanted));
        Ok(gather(unnest.with_formers(self.has_formers()).apply(self.request.name, records)))
    }

    fn json(mut self, lines: Lines) -> Result<InputFile> {
        let name = self.request.name;
        let given = self.request.mapping;
        let documents = |lines: Lines, most_bytes| {
            Box::new(Documents::new(name, lines.into_input(), most_bytes))
        };
        if self.is_standard_json(&lines.buffer) {
            return self.standard_json(lines);
        } else if given.unnest.is_none() && har::is_one(&lines.buffer) {
            self.allow("an HTTP archive", &[], false)?;
            let entries = Unnest::new(har::ENTRIES)?
                .bare()
                .apply(name, documents(lines, limits::DOCUMENT_BYTES));
            self.unit = "entry";
            let concealer = (self.request.concealer)()?;
            let entity_type = self.entity_type();
            let mut har = Har { concealer, entity_type, times: self.times.clone() };
            // A token may show for what it is only in a later entry than the one that was given it.
            let entries: Vec<_> = entries.collect();
            for entry in entries.iter().flatten() {
                har.learn(&entry.bytes);
            }
            return Ok(self.of_form(gather(Box::new(entries.into_iter())), har));
        }
        let mut chunks: Chunks = match &self.mapping.unnest {
            None if documents::is_lines(&lines.buffer, lines.at_end) => Box::new(lines),
            unnest => {
                let most_bytes =
                    if unnest.is_some() { limits::DOCUMENT_BYTES } else { limits::EVENT_BYTES };
                self.unit = "item";
                self.unnested(documents(lines, most_bytes))?
            }
        };
        let first = first_chunk(&mut chunks)?;
        let texts: Vec<String> =
            objects_of(&first, &Encoding::Json).take(FIRST_RECORDS).map(Cow::into_owned).collect();
        let chunks: Chunks = Box::new(std::iter::once(Ok(first)).chain(chunks));
        let firsts: Vec<_> = texts.iter().filter_map(|text| json::members(text).ok()).collect();
        // An earlier mapping that fits these keys was chosen over the file's own form.
        let keys: Vec<String> =
            firsts.iter().flatten().map(|member| member.name.to_string()).collect();
        let is_mapped = given.gives_time()
            || (self.mapping.gives_time()
                && self.wanted.iter().all(|wanted| wanted.is_among(&keys)));
        if given.entity_id.is_empty() && firsts.iter().any(|members| event_json::is_event(members))
        {
            self.json_events(chunks)
        } else if !is_mapped && let Some(tool) = firsts.iter().find_map(|members| Tool::of(members))
        {
            self.allow(tool.name(), &["--entity-id", "--table", "--unnest"], false)?;
            self.forget_earlier_columns();
            let changes = Changes::new(
                tool,
                self.request.entity_type,
                &self.mapping,
                texts.iter().map(String::as_str),
            );
            let is_mapped = !self.mapping.entity_id.is_empty() || self.mapping.table.is_some();
            Ok(InputFile {
                is_mapped,
                holds_changes: true,
                holds_unplaced_changes: tool != Tool::Debezium,
                ..self.of_form(chunks, changes)
            })
        } else if !is_mapped && firsts.iter().any(|members| cloud_events::is_one(members)) {
            self.allow("CloudEvents", &["--entity-id", "--unnest"], false)?;
            self.forget_earlier_columns();
            let entity_id = self.mapping.entity_id.clone();
            let entity_type = self.entity_type().unwrap_or(cloud_events::USUAL_TYPE.to_owned());
            let is_mapped = !entity_id.is_empty();
            let events = CloudEvents { entity_type, entity_id, times: self.times.clone() };
            Ok(InputFile { is_mapped, ..self.of_form(chunks, events) })
        } else {
            self.objects(chunks, Encoding::Json, Vec::new())
        }
    }

    /// Drops an earlier mapping of columns, as it does not apply to a file that has its own form.
    fn forget_earlier_columns(&mut self) {
        if self.mapping.gives_time() {
            self.forget_earlier_mapping();
        }
    }

    fn forget_earlier_mapping(&mut self) {
        let learned = std::mem::take(&mut self.mapping.learned);
        self.mapping = Mapping { learned, ..self.request.mapping.clone() };
    }

    fn json_events(mut self, chunks: Chunks) -> Result<InputFile> {
        self.forget_earlier_mapping();
        let carries_record_times = self.mapping.record_time.as_deref() == Some("record_time");
        let own = [
            "--time-format",
            "--date-order",
            "--repeated-time",
            "--unnest",
            if carries_record_times { "--record-time" } else { "" },
        ];
        self.allow("events in their own JSON form", &own, false)?;
        let times = self.mapping.times(&self.request.store_zone)?;
        let events = JsonEvents { entity_type: self.entity_type(), times, carries_record_times };
        Ok(InputFile { may_overlap: true, ..self.of_form(chunks, events) })
    }

    fn messages(mut self, chunks: Chunks, are_events: bool) -> Result<InputFile> {
        let given = self.request.mapping.message.as_ref();
        let Some(message) = given.or(self.mapping.message.as_ref().filter(|_| !are_events)) else {
            self.forget_earlier_mapping();
            self.allow("events in Protobuf", &[], false)?;
            let events = ProtobufEvents { entity_type: self.entity_type() };
            return Ok(InputFile { may_overlap: true, ..self.of_form(chunks, events) });
        };
        let encoding = Encoding::of_message(self.request.schemas.clone(), message)?;
        self.objects(chunks, encoding, Vec::new())
    }

    /// `names` are the columns, if the file lists them.
    fn objects(
        self,
        mut chunks: Chunks,
        encoding: Encoding,
        names: Vec<String>,
    ) -> Result<InputFile> {
        let own: &[&str] = match self.format {
            FileFormat::Protobuf => &["--message"],
            FileFormat::Json | FileFormat::Parquet => &["--unnest"],
            _ => &[],
        };
        self.allow(self.format.name(), own, true)?;
        let first = first_chunk(&mut chunks)?;
        let names = if names.is_empty() { self.keys(&first, &encoding)? } else { names };
        let columns = self.columns(names, || {
            let texts: Vec<_> = objects_of(&first, &encoding).take(2 * FIRST_RECORDS).collect();
            Outline::of_objects(texts.iter().map(|text| &**text))
        })?;
        let mut rows = ObjectRows { columns, encoding };
        let chunks = Box::new(std::iter::once(Ok(first)).chain(chunks));
        let Settled { order, chunks, .. } = self.settle(&rows, chunks, Numbers::none())?;
        rows.columns.times.order = order;
        let warnings = rows.columns.warnings();
        let may_overlap = rows.columns.may_overlap();
        Ok(InputFile { is_mapped: true, may_overlap, warnings, ..self.of_form(chunks, rows) })
    }

    /// Collects the keys of the first objects, until all that the mapping names have shown.
    fn keys(&self, first: &Chunk, encoding: &Encoding) -> Result<Vec<String>> {
        let mut keys = Vec::new();
        let mut seen = HashSet::new();
        let mut first_error = None;
        for (place, range) in first.rows() {
            let known = keys.len();
            let read = encoding.text(&first.bytes[range]).and_then(|text| {
                let names = json::fields(&text)?.into_iter().map(|member| member.name.into_owned());
                keys.extend(names.filter(|name| seen.insert(name.clone())));
                Ok(())
            });
            if let Err(error) = read {
                first_error.get_or_insert_with(|| {
                    error.at(format!("{}, {} {}", self.request.name, self.unit, place.number))
                });
            }
            let has_all = || self.wanted.iter().all(|wanted| wanted.is_among(&keys));
            if keys.len() > 2 * limits::FIELDS || (keys.len() > known && has_all()) {
                break;
            }
        }
        // A mapping that is suggested for the rows after a broken one would only hide that one.
        match first_error {
            Some(error) if keys.is_empty() || self.wanted.is_empty() => Err(error),
            _ => Ok(keys),
        }
    }

    fn columns(&self, names: Vec<String>, outline: impl FnOnce() -> Outline) -> Result<Columns> {
        let is_whole = !self.mapping.entity_id.is_empty() && self.mapping.gives_time();
        let Some(entity_type) = self.request.entity_type.filter(|_| is_whole) else {
            for wanted in &self.wanted {
                wanted.find(&names)?;
            }
            return Err(outline().into_error(
                self.request.name,
                self.request.entity_type,
                &self.mapping,
            ));
        };
        let times = self.times.clone();
        let mut columns = Columns::find(entity_type, &self.mapping, &self.wanted, names, times)?;
        columns.defers_repeated_times =
            self.has_formers() && self.times.repeated == Repeated::Refused;
        Ok(columns)
    }

    fn settle(&self, rows: &dyn MappedRows, chunks: Chunks, numbers: Numbers) -> Result<Settled> {
        let place = |row: u64, column: usize| {
            let column = reprise_model::names::quote(rows.columns().name(column));
            format!("{}, {} {row}, column {column}", self.request.name, self.unit)
        };
        survey::settle(rows, chunks, Dates::new(&self.mapping, self.times.order), numbers, &place)
    }

    fn entity_type(&self) -> Option<String> {
        self.request.entity_type.map(str::to_owned)
    }

    fn of_form(self, chunks: Chunks, form: impl Form + 'static) -> InputFile {
        self.source(chunks, Rows::Records(Box::new(form)))
    }

    fn source(self, chunks: Chunks, rows: Rows) -> InputFile {
        let is_text = self.format.is_text();
        let parser = Parser {
            name: self.request.name.to_owned(),
            unit: self.unit,
            rows,
            encoding: self.mapping.encoding.clone().filter(|_| is_text),
            is_binary: self.format == FileFormat::Protobuf,
        };
        InputFile {
            chunks,
            parser,
            entity_type: self.entity_type(),
            mapping: self.mapping,
            may_overlap: false,
            is_mapped: false,
            holds_changes: false,
            holds_unplaced_changes: false,
            warnings: Vec::new(),
        }
    }
}

fn text_format(start: &[u8]) -> FileFormat {
    if documents::is_json(start) {
        FileFormat::Json
    } else if xml::is_one(start) {
        FileFormat::Xml
    } else if access::is_combined(start) || access::is_extended(start) {
        FileFormat::AccessLog
    } else {
        FileFormat::Csv
    }
}

fn first_chunk(chunks: &mut Chunks) -> Result<Chunk> {
    chunks.next().unwrap_or_else(|| Err(Error::invalid("the file is empty: it has no rows")))
}

/// Returns the records that can be read as text.
fn objects_of<'a>(chunk: &'a Chunk, encoding: &'a Encoding) -> impl Iterator<Item = Cow<'a, str>> {
    chunk.rows().filter_map(|(_, range)| encoding.text(&chunk.bytes[range]).ok())
}
