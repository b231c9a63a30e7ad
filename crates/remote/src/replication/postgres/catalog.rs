//! This module describes PostgreSQL's tables, and finds those that cannot be followed.

use reprise_model::replica::{SourceColumn, SourceTable};
use reprise_model::table_name::TableName;
use reprise_model::{Error, Result};
use serde::Deserialize;

use super::{full_name, values};
use crate::connection::Connection;
use crate::replication::{Faults, identifier};

/// Partitions count as their root. Unlogged tables have no log, and an extension's are its own affair.
const NAMES: &str = "
    SELECT c.oid::text, current_database()::text, n.nspname::text, c.relname::text
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition AND c.relpersistence = 'p' AND c.oid >= 16384
      AND NOT EXISTS (
        SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
    ORDER BY n.nspname <> 'public', n.nspname, c.relname";

/// A column's `xmin` changes with every `ALTER COLUMN`, also one whose `USING` keeps the type. The log
/// says nothing when a partition comes, goes or is truncated, or when an enum's label is renamed. Its
/// changes are also missed while a table is unpublished, or has another name, as its row type then has.
const DETAILS: &str = "
    SELECT c.oid::text, json_build_object(
      'columns', (
        SELECT coalesce(json_agg(json_build_array(
            a.attname, coalesce(nullif(t.typbasetype, 0), t.oid)::int8,
            greatest(a.atttypmod, t.typtypmod), a.attgenerated) ORDER BY a.attnum), '[]')
        FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid WHERE a.attrelid = c.oid AND a.attnum > 0),
      'key', (
        SELECT coalesce(json_agg(a.attname ORDER BY k.place), '[]')
        FROM pg_index i, unnest(i.indkey::int2[]) WITH ORDINALITY k(number, place), pg_attribute a
        WHERE i.indrelid = c.oid AND i.indimmediate AND k.place <= i.indnkeyatts
          AND CASE c.relreplident WHEN 'i' THEN i.indisreplident ELSE i.indisprimary END
          AND a.attrelid = c.oid AND a.attnum = k.number),
      'parts', (
        SELECT json_agg(json_build_array(p.oid::regclass::text, p.relreplident))
        FROM pg_class p WHERE p.oid = ANY(tree.oids)),
      'is_partitioned', c.relkind = 'p',
      'may_select', has_table_privilege(c.oid, 'SELECT'),
      'is_filtered', row_security_active(c.oid),
      'fingerprint', md5(concat_ws('/', c.oid, c.relreplident,
        (SELECT xmin FROM pg_type WHERE oid = c.reltype),
        (SELECT r.oid FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid
          WHERE prrelid = c.oid AND pubname = $2),
        (SELECT string_agg(concat_ws(' ', a.attnum, a.xmin,
            (SELECT string_agg(enumlabel, ',' ORDER BY oid) FROM pg_enum WHERE enumtypid = a.atttypid)
          ), ',' ORDER BY a.attnum) FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0),
        (SELECT string_agg(concat_ws(' ', p.oid, p.relfilenode, i.xmin), ',' ORDER BY p.oid)
          FROM pg_class p JOIN pg_inherits i ON i.inhrelid = p.oid WHERE p.oid = ANY(tree.oids) AND p.oid <> c.oid))))::text
    FROM pg_class c, LATERAL (
      WITH RECURSIVE parts(oid) AS (
        SELECT c.oid UNION ALL
        SELECT inhrelid FROM pg_inherits, parts WHERE inhparent = parts.oid AND c.relkind = 'p')
      SELECT array_agg(oid) AS oids FROM parts) tree
    WHERE c.oid = ANY($1::oid[])";

#[derive(Deserialize)]
struct Details {
    /// Each has a name, a type, the type's modifier, and how it is generated.
    columns: Vec<(String, u32, i32, String)>,
    key: Vec<String>,
    /// The table and each of its partitions come with their replica identities.
    parts: Vec<(String, char)>,
    is_partitioned: bool,
    may_select: bool,
    is_filtered: bool,
    fingerprint: String,
}

/// Whether a table can be followed depends on the user, the publication and the server's version.
#[derive(Clone)]
pub struct Reader {
    pub user: String,
    pub publication: String,
    /// From version 18 on, the log can have the stored generated columns.
    pub logs_generated: bool,
}

impl Reader {
    pub fn tables(
        &self,
        connection: &mut Connection,
        wants: &dyn Fn(&TableName) -> bool,
    ) -> Result<Vec<SourceTable>> {
        let names = connection.texts(NAMES, &[])?.into_iter();
        let names =
            names.map(|[oid, database, schema, name]| (oid, TableName { database, schema, name }));
        let (oids, names): (Vec<_>, Vec<_>) = names.filter(|(_, name)| wants(name)).unzip();
        let found =
            connection.texts(DETAILS, &[&format!("{{{}}}", oids.join(",")), &self.publication])?;
        let found: std::collections::HashMap<_, _> =
            found.into_iter().map(|[oid, details]| (oid, details)).collect();
        let mut tables = Vec::new();
        let mut faults = Faults::default();
        for (oid, name) in oids.iter().zip(names) {
            // The table may have been dropped between the two queries.
            let Some(details) = found.get(oid) else { continue };
            let details = serde_json::from_str(details).map_err(Error::unavailable)?;
            tables.push(self.table(name, details, &mut faults));
        }
        faults.into_result()?;
        Ok(tables)
    }

    /// Says whether the catalog has the table as it is given.
    pub fn confirms(&self, connection: &mut Connection, table: &SourceTable) -> Result<bool> {
        Ok(self.tables(connection, &|name| *name == table.name)?.first() == Some(table))
    }

    fn table(&self, name: TableName, details: Details, faults: &mut Faults) -> SourceTable {
        let is_logged =
            |generated: &str| generated.is_empty() || (generated == "s" && self.logs_generated);
        let (columns, unlogged): (Vec<_>, Vec<_>) =
            details.columns.iter().partition(|(.., generated)| is_logged(generated));
        let columns = columns.into_iter().map(|(name, oid, modifier, _)| SourceColumn {
            name: name.clone(),
            declared: values::declared(*oid, *modifier),
        });
        let mut table = SourceTable {
            name,
            columns: columns.collect(),
            key: details.key,
            fingerprint: details.fingerprint,
        };
        if !table.key.iter().all(|part| table.columns.iter().any(|it| it.name == *part)) {
            table.key.clear();
        }
        let full = full_name(&table.name);
        let user = identifier(&self.user);
        if !details.may_select {
            faults.add(
                format!("{user} may not read {full}"),
                format!("GRANT SELECT ON {full} TO {user};"),
            );
        } else if details.is_filtered {
            faults.add(
                format!("policies hide rows of {full}"),
                format!("ALTER ROLE {user} BYPASSRLS;"),
            );
        }
        // The database refuses to update a published table whose rows it cannot identify.
        if details.is_partitioned && table.key.is_empty() {
            let cause =
                format!("{full} has no primary key, and its new partitions could not be updated");
            faults.add(cause, "Give it one, or leave it out with --table.");
            return table;
        }
        for (part, identity) in &details.parts {
            if *identity == 'n' || (*identity != 'f' && table.key.is_empty()) {
                let cause = format!("the log would not say which row of {part} has changed");
                faults.add(cause, format!("ALTER TABLE {part} REPLICA IDENTITY FULL;"));
            } else if *identity == 'f' && self.logs_generated && !unlogged.is_empty() {
                let cause =
                    format!("{part} has a virtual column, so it needs a primary key and this");
                faults.add(cause, format!("ALTER TABLE {part} REPLICA IDENTITY DEFAULT;"));
            }
        }
        table
    }
}
