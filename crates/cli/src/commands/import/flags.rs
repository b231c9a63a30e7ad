//! These flags say how the rows of a file, or the messages of a topic, become events. `import` and
//! `ingest` share those that apply to both.

use clap::Args;
use reprise_engine::Mapping;

const MAPPING: &str = "Mapping (COL is a column, a path such as customer.id, or an SQL expression)";
const READING: &str = "Reading";

#[derive(Args)]
pub struct MappingFlags {
    /// The columns that identify the entity
    #[arg(long, value_name = "COL[,COL…]", help_heading = MAPPING)]
    entity_id: Vec<String>,
    /// The column that says when the event happened
    #[arg(long, value_name = "COL", help_heading = MAPPING)]
    time: Option<String>,
    /// Make an event of this type where a row has this time. May be repeated
    #[arg(long, value_name = "TYPE=COL", conflicts_with_all = ["time", "event_type"], help_heading = MAPPING)]
    event: Vec<String>,
    /// The fields of an --event, or * for all others. May be repeated [default: each goes with its row's latest event]
    #[arg(long, value_name = "TYPE=COL[,COL…]", help_heading = MAPPING)]
    event_fields: Vec<String>,
    /// The columns that identify the event [default: an id derived from the row]
    #[arg(long, value_name = "COL[,COL…]", help_heading = MAPPING)]
    id: Vec<String>,
    /// The column that says what happened
    #[arg(long = "type", value_name = "COL", help_heading = MAPPING)]
    event_type: Option<String>,
    /// The column that names the producer
    #[arg(long, value_name = "COL", help_heading = MAPPING)]
    source: Option<String>,
    /// The column with the trace id
    #[arg(long, value_name = "COL", help_heading = MAPPING)]
    trace: Option<String>,
    /// Make a row of each element of this array
    #[arg(long, value_name = "PATH", help_heading = MAPPING)]
    unnest: Option<String>,
    /// Of a database or its captured changes, only these tables, such as 'orders,customers', 'orders_*' or '*.orders'
    #[arg(long, value_name = "NAME", help_heading = MAPPING)]
    table: Option<String>,
    /// What 03/04/05 means [default: the one order that fits the dates]
    #[arg(long, value_name = "ORDER", ignore_case = true, value_parser = ["dmy", "mdy", "ymd"], conflicts_with = "time_format", help_heading = READING)]
    date_order: Option<String>,
    /// How times are spelled: a pattern such as '%Y%m%d', or epoch, or excel for a count of days
    #[arg(long, value_name = "F", help_heading = READING)]
    time_format: Option<String>,
    /// Which is meant by a local time that the clocks showed twice [default: stop at such a time]
    #[arg(long, value_name = "WHICH", ignore_case = true, value_parser = ["first", "second"], help_heading = READING)]
    repeated_time: Option<String>,
    /// The registered type of Protobuf messages [default: replay.v1.ReplayEvent]
    #[arg(long, value_name = "TYPE", help_heading = READING)]
    message: Option<String>,
}

#[derive(Args)]
pub struct FileFlags {
    #[command(flatten)]
    mapping: MappingFlags,
    /// The business time of every row, for a file that has no time column
    #[arg(long, value_name = "TIME", conflicts_with_all = ["time", "event"], help_heading = MAPPING)]
    time_value: Option<String>,
    /// The column that says when an older system recorded the event
    #[arg(long, value_name = "COL", help_heading = MAPPING)]
    record_time: Option<String>,
    /// Store rows by record time, or else by business time. A large file is sorted in the temporary folder
    #[arg(long, help_heading = MAPPING)]
    sort: bool,
    /// Whether a row without an id is the same event as an equal row of an earlier file [default: the type's last choice, or stop]
    #[arg(long, value_name = "WHICH", ignore_case = true, value_parser = ["same", "distinct"], conflicts_with = "id", help_heading = MAPPING)]
    overlap: Option<String>,
    /// The names of the columns, for a file that has no header
    #[arg(long, value_name = "NAME[,NAME…]", value_delimiter = ',', help_heading = READING)]
    columns: Vec<String>,
    /// The file's format [default: what its first bytes show]
    #[arg(long, value_name = "FORMAT", ignore_case = true, value_parser = ["csv", "tsv", "json", "jsonl", "parquet", "xlsx", "xls", "protobuf", "access-log", "xml"], help_heading = READING)]
    input_format: Option<String>,
    /// The separator of a CSV file, or "tab" [default: whichever of , ; tab | the header has]
    #[arg(long, value_name = "C", value_parser = delimiter, help_heading = READING)]
    delimiter: Option<char>,
    /// The file's encoding, such as gbk or windows-1252 [default: UTF-8]
    #[arg(long, value_name = "E", help_heading = READING)]
    encoding: Option<String>,
    /// The mark before decimals: point or comma [default: what the file's numbers show]
    #[arg(long, value_name = "MARK", help_heading = READING)]
    decimal: Option<String>,
    /// Text that means "no value" in a cell, such as NA. May be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = READING)]
    null: Vec<String>,
    /// A workbook's sheet, by name or from 1 [default: the only one with the mapped columns]
    #[arg(long, value_name = "NAME", help_heading = READING)]
    sheet: Option<String>,
}

fn delimiter(text: &str) -> Result<char, &'static str> {
    if matches!(text, "tab" | "\\t") {
        Ok('\t')
    } else {
        text.parse().map_err(|_| "give one character, or tab")
    }
}

impl MappingFlags {
    pub fn to_mapping(&self) -> Mapping {
        let mut mapping = Mapping::default();
        mapping.entity_id = self.entity_id.iter().flat_map(|list| Mapping::items(list)).collect();
        mapping.id = self.id.iter().flat_map(|list| Mapping::items(list)).collect();
        mapping.time.clone_from(&self.time);
        mapping.event.clone_from(&self.event);
        mapping.event_fields.clone_from(&self.event_fields);
        mapping.event_type.clone_from(&self.event_type);
        mapping.source.clone_from(&self.source);
        mapping.trace.clone_from(&self.trace);
        mapping.unnest.clone_from(&self.unnest);
        mapping.table.clone_from(&self.table);
        mapping.date_order.clone_from(&self.date_order);
        mapping.time_format.clone_from(&self.time_format);
        mapping.message.clone_from(&self.message);
        mapping.repeated_time.clone_from(&self.repeated_time);
        mapping
    }
}

impl FileFlags {
    pub fn to_mapping(&self) -> Mapping {
        let mut mapping = self.mapping.to_mapping();
        mapping.time_value.clone_from(&self.time_value);
        mapping.record_time.clone_from(&self.record_time);
        mapping.input_format.clone_from(&self.input_format);
        mapping.encoding.clone_from(&self.encoding);
        mapping.decimal.clone_from(&self.decimal);
        mapping.null.clone_from(&self.null);
        mapping.sheet.clone_from(&self.sheet);
        mapping.columns.clone_from(&self.columns);
        mapping.overlap.clone_from(&self.overlap);
        mapping.sort = self.sort;
        mapping.delimiter = self.delimiter;
        mapping
    }
}
