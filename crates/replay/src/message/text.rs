//! A body of text may be JSON, XML or a form. This module decides which it is, both to edit the
//! body and to compare it.

use super::edit::{Edit, as_json, form, is_form, json};
use super::{Document, xml};

/// Some clients call every body a form, so JSON is tried first.
pub fn edit(text: &str, content_type: Option<&str>, edit: &mut Edit<'_>) -> Option<String> {
    if xml::is_well_formed(text, content_type) {
        xml::edit(text, content_type, edit)
    } else if is_form(content_type) && as_json(text).is_none() {
        form(text, edit)
    } else {
        json(text, edit)
    }
}

impl Document {
    pub fn of_body(text: &str, content_type: Option<&str>) -> Self {
        match as_json(text) {
            Some(raw) => Self::of_json(raw),
            None if let Some(document) = xml::document(text, content_type) => document,
            None if is_form(content_type) => Self::of_form(text),
            None => Self::of_text(text),
        }
    }
}
