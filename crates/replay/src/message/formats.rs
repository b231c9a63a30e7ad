//! Reads and edits whole messages and calls. A body is first decompressed, and then handed to the
//! module for its format: multipart, gRPC, or text such as JSON, XML and forms.

use std::borrow::Cow;
use std::io::Read;

use super::body::{as_text, read_within_limit, text_or_hash};
use super::edit::{self, Edit, as_json, is_form};
use super::{Call, Message, Pattern, Step, grpc, multipart, text, xml};

impl Message {
    /// Decompresses the body. Returns `None` if its encoding is unknown, or if it is damaged or too
    /// large.
    pub fn decoded(&self) -> Option<Cow<'_, [u8]>> {
        let bytes = &self.body.0[..];
        let encoding = self.header("content-encoding").filter(|_| !bytes.is_empty());
        let reader: Box<dyn Read> =
            match encoding.unwrap_or_default().trim().to_ascii_lowercase().as_str() {
                "" | "identity" => return Some(bytes.into()),
                "gzip" | "x-gzip" => Box::new(flate2::read::MultiGzDecoder::new(bytes)),
                "deflate" => Box::new(flate2::read::ZlibDecoder::new(bytes)),
                "br" => Box::new(brotli::Decompressor::new(bytes, 4096)),
                "zstd" => Box::new(zstd::Decoder::new(bytes).ok()?),
                _ => return None,
            };
        read_within_limit(reader).map(Cow::Owned)
    }

    pub fn set_decoded(&mut self, bytes: impl Into<Vec<u8>>) {
        self.headers.retain(|(name, _)| !name.eq_ignore_ascii_case("content-encoding"));
        self.body.0 = bytes.into();
    }

    /// Returns the decoded body, unless it is JSON, a form or gRPC. In those, [`Self::edit`]
    /// reaches all text.
    pub fn unstructured(&self) -> Option<Cow<'_, [u8]>> {
        let bytes = self.decoded().filter(|bytes| !bytes.is_empty())?;
        if grpc::messages(&bytes, self.header("content-type")).is_some() {
            return None;
        }
        let has_structure = std::str::from_utf8(&bytes).is_ok_and(|text| {
            let may_be_form = !text.trim_start().starts_with(['{', '[', '<']);
            as_json(text).is_some() || (may_be_form && is_form(self.header("content-type")))
        });
        (!has_structure).then_some(bytes)
    }

    /// Returns the body as a run keeps it: its text, or else its size and hash. Multipart and gRPC
    /// bodies are given as JSON, so that the same paths lead into them.
    pub fn text(&self) -> String {
        let bytes = self.decoded().unwrap_or(Cow::Borrowed(&self.body.0));
        let content_type = self.header("content-type");
        let parts =
            multipart::parts(&bytes, content_type).map(|it| multipart::document(&bytes, &it));
        match parts.or_else(|| Some(grpc::document(&grpc::messages(&bytes, content_type)?))) {
            Some(document) => text_or_hash(document.to_json().as_bytes()),
            None => text_or_hash(&bytes),
        }
    }

    /// Returns the edited body. Returns `None` if nothing changed, or if the body cannot be taken
    /// apart.
    pub fn edited_body(&self, edit: &mut Edit<'_>) -> Option<Vec<u8>> {
        let bytes = self.decoded()?;
        let content_type = self.header("content-type");
        if let Some(parts) = multipart::parts(&bytes, content_type) {
            multipart::edit(&bytes, &parts, edit)
        } else if let Some(messages) = grpc::messages(&bytes, content_type) {
            grpc::edit(&messages, grpc::Reach::TextsAndNumbers, edit)
        } else {
            text::edit(std::str::from_utf8(&bytes).ok()?, content_type, edit).map(Vec::from)
        }
    }

    /// Says whether [`Self::edit`] reaches each value of the body that has a name.
    fn can_be_taken_apart(&self, bytes: &[u8]) -> bool {
        let content_type = self.header("content-type");
        let is_pair = |pair: &str| {
            pair.split_once('=').is_some_and(|(name, _)| !name.contains([' ', '"', '<', '{', '\n']))
        };
        let is_structured = |body: &str| {
            as_json(body).is_some()
                || xml::is_well_formed(body, content_type)
                || (is_form(content_type) && body.split('&').all(is_pair))
        };
        as_text(bytes).is_some_and(is_structured)
            || multipart::parts(bytes, content_type).is_some()
            || grpc::messages(bytes, content_type).is_some()
    }

    pub fn edit(&mut self, edit: &mut Edit<'_>) {
        if let Some(bytes) = self.edited_body(edit) {
            self.set_decoded(bytes);
        }
        let all = self.headers.iter_mut().chain(&mut self.trailers).chain(&mut self.concealed);
        for (name, value) in all {
            let is_url =
                ["location", "referer"].iter().any(|known| name.eq_ignore_ascii_case(known));
            let mut new = edit(&[Step::Header(name.clone())], value);
            if new.is_none() && is_url {
                new = edit::url(value, edit);
            }
            if let Some(new) = new {
                *value = new;
            }
        }
    }

    /// Omits the body if a field that `patterns` name may be in a place where [`Self::edit`] would
    /// not find it.
    pub fn conceal<'a>(&mut self, patterns: impl Iterator<Item = &'a Pattern> + Clone) {
        let names: Vec<String> = patterns.clone().map(Pattern::last_name).collect();
        let has_name = |bytes: &[u8]| {
            let text = String::from_utf8_lossy(bytes).to_lowercase();
            !text.is_empty() && names.iter().any(|name| text.contains(name))
        };
        let may_hold = |bytes: &[u8]| {
            if !self.can_be_taken_apart(bytes) {
                return as_text(bytes).is_none() || has_name(bytes);
            }
            let parts = multipart::parts(bytes, self.header("content-type")).unwrap_or_default();
            let contents = parts.iter().map(|part| &bytes[part.content.clone()]);
            let mut is_found = contents.filter(|it| as_text(it).is_none()).any(has_name);
            self.edited_body(&mut |path, value| {
                let is_edited = patterns.clone().any(|pattern| pattern.matches(path))
                    || as_json(value).is_some_and(|raw| !edit::parts(raw).is_empty());
                is_found |=
                    !is_edited && names.iter().any(|name| has_label(&value.to_lowercase(), name));
                None
            });
            is_found
        };
        if !names.is_empty() && self.decoded().is_none_or(|bytes| may_hold(&bytes)) {
            self.omit_body("it may hold a hidden field, and cannot be taken apart");
        }
    }
}

impl Call {
    pub fn edit(&mut self, edit: &mut Edit<'_>) {
        self.request.edit(edit);
        self.response.edit(edit);
        if let Some(path) = edit::url(&self.path, edit) {
            self.path = path;
        }
    }
}

/// Says whether a text has the name before a value, as in `name=`, `"name":` or `<name>`.
fn has_label(text: &str, name: &str) -> bool {
    !name.is_empty()
        && text.split(name).skip(1).any(|after| {
            after.trim_start_matches(['\\', '"', '\'', ' ']).starts_with([':', '=', '>'])
        })
}
