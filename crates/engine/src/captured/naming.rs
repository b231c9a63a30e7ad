//! Chooses the entity type of a source table, so that two tables of one name never merge.
//!
//! The first table to come keeps the plain name. With `acme.orders` in `orders`, the changes of
//! `globex.orders` go to `globex_orders`. Each type remembers its tables as `captured_from`.

use std::collections::{BTreeSet, HashMap};

use reprise_model::Error;
use reprise_model::captured::{Hints, Naming};
use reprise_model::names::quote;
use reprise_model::table_name::TableName;
use reprise_store::Snapshot;

#[derive(Default)]
pub struct TypeNames {
    /// This holds the tables of each entity type, including those that this input has added.
    tables: HashMap<String, BTreeSet<String>>,
    pub warnings: Vec<String>,
}

pub enum Found {
    Type(String),
    /// The table has no entity type, and the caller did not want one to be made.
    None,
    /// The type that was asked for belongs to another table of that name.
    Taken(Error),
}

impl TypeNames {
    /// Finds the entity type for a table's changes. `usual` is the type that the table's name or
    /// the user gives, and `table` is the full name. With `may_claim`, a table that has no type
    /// gets one.
    pub fn entity_type(
        &mut self,
        snapshot: &Snapshot,
        usual: &str,
        table: &str,
        hints: &Hints,
        may_claim: bool,
    ) -> Found {
        if self.tables_of(snapshot, usual).contains(table) {
            return Found::Type(usual.to_owned());
        }
        let suffix = format!(".{}", hints.table);
        let rival = (self.tables_of(snapshot, usual).iter())
            .find(|other| other.ends_with(&suffix) || **other == hints.table)
            .filter(|_| hints.naming != Naming::Shared)
            .cloned();
        let name = match &rival {
            None => usual.to_owned(),
            Some(rival) if hints.naming == Naming::Given => {
                return if may_claim {
                    Found::Taken(taken(usual, table, rival, hints))
                } else {
                    Found::None
                };
            }
            Some(_) => self.other_name(snapshot, table, &hints.table),
        };
        if self.tables_of(snapshot, &name).contains(table) {
            return Found::Type(name);
        }
        // A type that the first release filled does not say which tables it has.
        let is_unclaimed = self.tables_of(snapshot, &name).is_empty()
            && snapshot.catalog().tables.contains_key(&name);
        if !may_claim && !is_unclaimed {
            return Found::None;
        }
        if let Some(rival) = rival {
            self.warnings.push(format!(
                "the changes of {} go to the entity type {}, since {} has those of {}",
                quote(table),
                quote(&name),
                quote(usual),
                quote(&rival)
            ));
        }
        self.tables_of(snapshot, &name).insert(table.to_owned());
        Found::Type(name)
    }

    /// Chooses a type that holds nothing but this table's rows, since all its other entities would be deleted.
    pub fn type_of_its_own(
        snapshot: &Snapshot,
        table: &TableName,
        is_taken: impl Fn(&str) -> bool,
    ) -> String {
        let full = table.to_string();
        let is_usable = |name: &String| match snapshot.table(name) {
            _ if is_taken(name) => false,
            Ok((spelled, stored)) => {
                let definition = stored.definition();
                let is_unused = definition.fields.is_empty() && definition.captured_from.is_empty();
                spelled == name && (is_unused || definition.captured_from.iter().eq([&full]))
            }
            Err(_) => true,
        };
        let mut names = std::iter::once(table.name.clone()).chain(longer_names(&full, &table.name));
        names.find(is_usable).unwrap_or_default()
    }

    /// Returns the first of the longer names that is free, or belongs to the table already.
    fn other_name(&mut self, snapshot: &Snapshot, table: &str, bare: &str) -> String {
        let is_usable = |name: &String| {
            let tables = self.tables_of(snapshot, name);
            tables.contains(table) || (tables.is_empty() && snapshot.table(name).is_err())
        };
        longer_names(table, bare).find(is_usable).unwrap_or_default()
    }

    fn tables_of(&mut self, snapshot: &Snapshot, entity_type: &str) -> &mut BTreeSet<String> {
        self.tables.entry(entity_type.to_owned()).or_insert_with(|| {
            let stored = snapshot.catalog().tables.get(entity_type);
            stored.map(|table| table.definition().captured_from.clone()).unwrap_or_default()
        })
    }
}

/// Lists the other names that a table's type may get. For `shop.acme.orders` they are
/// `acme_orders`, `shop_acme_orders`, `shop_acme_orders_2` and so on.
fn longer_names(table: &str, bare: &str) -> impl Iterator<Item = String> + use<> {
    let qualifiers: Vec<&str> = table.strip_suffix(bare).unwrap_or_default().split('.').collect();
    let joined = |skipped: usize| format!("{}{bare}", qualifiers[skipped..].join("_"));
    let names: Vec<String> = (0..qualifiers.len() - 1).rev().map(joined).collect();
    let longest = joined(0);
    names.into_iter().chain((2..).map(move |number| format!("{longest}_{number}")))
}

fn taken(entity_type: &str, table: &str, rival: &str, hints: &Hints) -> Error {
    Error::invalid(format!(
        "this is a change of {}, and {} has the rows of {}. Choose one with --table, leave out --entity-type to give each a type, \
         or give --table {} to keep both in a new type. If the table was only moved, run ALTER ENTITY … RESET (captured_from)",
        quote(table),
        quote(entity_type),
        quote(rival),
        quote(&format!("*.{}", hints.table))
    ))
}
