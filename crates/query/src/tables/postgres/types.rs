//! This module looks up PostgreSQL's own types in the rows of `pg_type`.

use std::sync::LazyLock;

use super::layout::{CATALOG, Layout};

/// These are the types that SQL spells otherwise than the catalog. The first spelling is the one
/// that is shown.
const SPELLINGS: [(&str, &[&str]); 15] = [
    ("bool", &["boolean"]),
    ("int2", &["smallint"]),
    ("int4", &["integer", "int"]),
    ("int8", &["bigint"]),
    ("float4", &["real"]),
    ("float8", &["double precision", "float"]),
    ("numeric", &["numeric", "decimal"]),
    ("char", &["\"char\""]),
    ("bpchar", &["character", "char"]),
    ("varchar", &["character varying"]),
    ("varbit", &["bit varying"]),
    ("time", &["time without time zone"]),
    ("timetz", &["time with time zone"]),
    ("timestamp", &["timestamp without time zone"]),
    ("timestamptz", &["timestamp with time zone"]),
];

static TYPES: LazyLock<Vec<Type>> = LazyLock::new(|| {
    let Some(table) = Layout::find(CATALOG, "pg_type") else { return Vec::new() };
    let numbers = |column| table.values(column).map(|text| text?.parse::<i64>().ok());
    let details = numbers("typlen").zip(numbers("typcollation"));
    let rows = numbers("oid").zip(table.values("typname")).zip(details);
    let of_row = |((oid, name), (length, collation)): ((Option<_>, Option<_>), _)| {
        Some(Type { oid: oid?, name: name?, length, collation })
    };
    rows.filter_map(of_row).collect()
});

/// Gives the type of an array of this type.
pub fn array_oid(item: u32) -> Option<u32> {
    let name = format!("_{}", Type::with_oid(item.into())?.name);
    Type::named(&name)?.oid.try_into().ok()
}

/// Tells whether any type has this letter as its `typtype`.
pub fn has_type_of_kind(letter: &str) -> bool {
    Layout::find(CATALOG, "pg_type")
        .is_some_and(|it| it.values("typtype").any(|it| it == Some(letter)))
}

pub struct Type {
    pub oid: i64,
    name: &'static str,
    pub length: Option<i64>,
    pub collation: Option<i64>,
}

impl Type {
    pub fn with_oid(oid: i64) -> Option<&'static Self> {
        TYPES.iter().find(|it| it.oid == oid)
    }

    /// Reads a name as SQL or the catalog spells it.
    pub fn named(spelled: &str) -> Option<&'static Self> {
        let name = match spelled.strip_suffix("[]") {
            Some(item) => format!("_{}", Self::named(item)?.name),
            None => {
                let other = SPELLINGS.iter().find(|(_, spellings)| spellings.contains(&spelled));
                other.map_or(spelled, |(name, _)| name).to_owned()
            }
        };
        TYPES.iter().find(|it| it.name == name)
    }

    pub fn sql_name(&self) -> String {
        let (name, ending) = self.name.strip_prefix('_').map_or((self.name, ""), |it| (it, "[]"));
        let other = SPELLINGS.iter().find(|(own, _)| *own == name);
        let name = match other {
            Some((_, spellings)) => spellings[0],
            None if name == "any" => "\"any\"",
            None => name,
        };
        format!("{name}{ending}")
    }
}
