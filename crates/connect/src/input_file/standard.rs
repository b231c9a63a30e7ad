//! This module opens the logs in standard formats, which need no mapping.

use reprise_model::{Error, Result, limits};

use super::{InputFile, Opener};
use crate::logs::{DefaultMapping, access, ocel, otlp, xes, xml};
use crate::read::documents::Documents;
use crate::read::lines::Lines;
use crate::read::{Chunks, Records, gather};
use crate::rows::events::JsonEvents;
use crate::rows::objects::Encoding;
use crate::rows::wanted::Wanted;

impl Opener<'_> {
    pub(super) fn access_log(mut self, lines: Lines) -> Result<InputFile> {
        if access::is_extended(&lines.buffer) {
            self.unit = "request";
            let records = access::extended(self.request.name, lines);
            return self.with_default_mapping(&access::EXTENDED, gather(records), Encoding::Json);
        }
        self.with_default_mapping(&access::COMBINED, Box::new(lines), Encoding::AccessLog)
    }

    pub(super) fn xml(mut self, lines: Lines) -> Result<InputFile> {
        let name = self.request.name;
        if ocel::is_xml(&lines.buffer) {
            let log = ocel::Log::of_xml(name, lines.into_input())?;
            let records = log.records(self.entity_type());
            return self.converted("an OCEL log", records);
        } else if !xml::has_element(&lines.buffer, "log")
            || xml::has_element(&lines.buffer, "events")
        {
            return Err(Error::invalid(
                "the file is XML or HTML, but neither XES nor OCEL 2.0. If a spreadsheet opens it, save it there as xlsx",
            ));
        }
        self.unit = "event";
        self.with_default_mapping(
            &xes::DEFAULT_MAPPING,
            gather(xes::records(name, lines.into_input())),
            Encoding::Json,
        )
    }

    /// Says whether JSON is OTLP or OCEL, and no flag asks to read it as any other JSON.
    pub(super) fn is_standard_json(&self, start: &[u8]) -> bool {
        self.mapping.unnest.is_none()
            && !self.request.mapping.gives_time()
            && (otlp::is_one(start) || ocel::is_json(start))
    }

    pub(super) fn standard_json(self, lines: Lines) -> Result<InputFile> {
        let name = self.request.name;
        let entity_type = self.entity_type();
        let is_otlp = otlp::is_one(&lines.buffer);
        let mut documents = Documents::new(name, lines.into_input(), limits::DOCUMENT_BYTES);
        if is_otlp {
            return self.converted("OTLP", otlp::records(name, Box::new(documents), entity_type));
        }
        let document = documents.next().transpose()?.unwrap_or_default();
        if documents.next().is_some() {
            return Err(Error::invalid("more follows the OCEL log, and a file may have only one"));
        }
        self.converted("an OCEL log", ocel::Log::of_json(&document.bytes)?.records(entity_type))
    }

    /// `records` are events in their own JSON form.
    fn converted(mut self, kind: &str, records: Records) -> Result<InputFile> {
        self.allow(kind, &["--repeated-time"], false)?;
        self.forget_earlier_mapping();
        self.unit = "event";
        let times = self.mapping.times(&self.request.store_zone)?;
        let events = JsonEvents { entity_type: None, times, carries_record_times: false };
        Ok(InputFile { may_overlap: true, ..self.of_form(gather(records), events) })
    }

    /// Reads flat objects, by the format's default mapping where the flags leave it open.
    fn with_default_mapping(
        mut self,
        defaults: &DefaultMapping,
        chunks: Chunks,
        encoding: Encoding,
    ) -> Result<InputFile> {
        self.request.entity_type.get_or_insert(defaults.entity_type);
        let mapping = &mut self.mapping;
        if mapping.entity_id.is_empty() {
            mapping.entity_id.push(defaults.entity_id.to_owned());
        }
        if !mapping.gives_time() {
            mapping.time = Some(defaults.time.to_owned());
        }
        if mapping.event.is_empty() {
            mapping.event_type.get_or_insert_with(|| defaults.event_type.to_owned());
        }
        self.wanted = Wanted::all(&self.mapping, &self.times.zone, self.request.compile)?;
        self.objects(chunks, encoding, Vec::new())
    }
}
