//! PostgreSQL's values all arrive as the text that it prints. Their types say how to write that as
//! JSON.

use reprise_model::Zone;
use reprise_model::declared_type::DeclaredType;
use tokio_postgres::types::Type;

use crate::replication::image::Cell;

/// With these, a value has one text in every session, and no work is cut short or filtered.
pub const SETTINGS: [(&str, &str); 9] = [
    ("datestyle", "ISO"),
    ("timezone", "UTC"),
    ("intervalstyle", "postgres"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("search_path", "pg_catalog"),
    ("statement_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
    ("row_security", "off"),
];

/// Older servers lack these settings.
pub const NO_TIMEOUTS: &str = "SELECT set_config(name, '0', false) FROM pg_settings WHERE name IN ('idle_session_timeout', 'transaction_timeout')";

/// A type's modifier counts from here.
const MODIFIER_BASE: i32 = 4;

pub fn declared(oid: u32, modifier: i32) -> Option<DeclaredType> {
    Some(match Type::from_oid(oid).unwrap_or(Type::TEXT) {
        Type::BOOL => DeclaredType::Boolean,
        Type::INT2 | Type::INT4 | Type::INT8 | Type::OID => DeclaredType::Bigint,
        Type::FLOAT4 => DeclaredType::Real,
        Type::FLOAT8 => DeclaredType::Double,
        Type::NUMERIC => {
            let packed = modifier - MODIFIER_BASE;
            let name = format!("numeric({},{})", packed >> 16, packed & 0xffff);
            return DeclaredType::parse(&name, &Zone::UTC).ok();
        }
        Type::DATE => DeclaredType::Date,
        Type::TIMESTAMP => DeclaredType::Timestamp,
        Type::TIMESTAMPTZ => DeclaredType::Timestamptz { zone: Zone::UTC },
        _ => DeclaredType::Varchar,
    })
}

pub fn cell<'a>(declared: Option<&DeclaredType>, text: &'a str) -> Cell<'a> {
    // JSON has no NaN and no infinity.
    let is_finite = || text.ends_with(|last: char| last.is_ascii_digit());
    match declared {
        Some(DeclaredType::Boolean) => {
            Cell::Plain(if text == "t" { "true" } else { "false" }.into())
        }
        _ if declared.is_none_or(DeclaredType::is_number) && is_finite() => {
            Cell::Plain(text.into())
        }
        _ => Cell::Text(text.into()),
    }
}
