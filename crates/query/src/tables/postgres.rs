//! As much of PostgreSQL's catalog as its clients read to list tables and columns.

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature,
    Volatility,
};
use datafusion::prelude::SessionContext;
use reprise_model::{Error, Result};
use reprise_store::column_of::{longs, texts};

use super::{Point, Tables};
use crate::{ColumnType, PostgresType, column_type};

/// What clients are told, and choose their catalog queries by.
pub const POSTGRES_VERSION: &str = "14.0";
pub const TABLES: [&str; 12] = [
    "pg_am",
    "pg_attrdef",
    "pg_attribute",
    "pg_class",
    "pg_database",
    "pg_description",
    "pg_matviews",
    "pg_namespace",
    "pg_settings",
    "pg_tables",
    "pg_type",
    "pg_views",
];
const SCHEMAS: [&str; 5] = ["public", "history", "system", "entities", "pg_catalog"];
const NAME: &str = "reprise";
const FIRST_TABLE_OID: i64 = 16384;

struct Relation {
    oid: i64,
    schema: String,
    name: String,
    is_view: bool,
}

struct Attribute<'a> {
    of: &'a Relation,
    number: i64,
    name: String,
    kind: ColumnType,
}

fn schema_oid(name: &str) -> Option<i64> {
    SCHEMAS.iter().position(|known| *known == name).map(|index| index as i64 + 1)
}

fn relations(tables: &Tables, point: Point) -> Vec<Relation> {
    let relation = |(oid, listed): (i64, String)| {
        let is_view = tables.is_view(&listed, point);
        let qualified =
            listed.split_once('.').filter(|(schema, _)| SCHEMAS.contains(schema) && !is_view);
        let (schema, name) = qualified.unwrap_or(("public", &listed));
        Relation { oid, schema: schema.to_owned(), name: name.to_owned(), is_view }
    };
    (FIRST_TABLE_OID..).zip(tables.names()).map(relation).collect()
}

/// A table that cannot be read, such as a view whose plan fails, has no columns here.
fn attributes<'a>(tables: &Tables, relations: &'a [Relation], point: Point) -> Vec<Attribute<'a>> {
    let of_relation = |of: &'a Relation| {
        let fields =
            tables.find(&of.schema, &of.name, point).map(|table| table.schema().fields().to_vec());
        (1..).zip(fields.unwrap_or_default()).map(move |(number, field)| Attribute {
            of,
            number,
            name: tables.spelling(field.name()).unwrap_or_else(|| field.name().clone()),
            kind: column_type(field.data_type()),
        })
    };
    relations.iter().flat_map(of_relation).collect()
}

/// Some columns, and others that have one value throughout.
fn rows(columns: Vec<(&str, ArrayRef)>, constants: &[(&str, ScalarValue)]) -> Result<RecordBatch> {
    let count = columns[0].1.len();
    let mut columns = columns;
    for (names, value) in constants {
        let column = value.to_array_of_size(count).map_err(Error::bug)?;
        columns.extend(names.split(' ').map(|name| (name, column.clone())));
    }
    RecordBatch::try_from_iter_with_nullable(
        columns.into_iter().map(|(name, column)| (name, column, true)),
    )
    .map_err(Error::bug)
}

pub fn table(
    tables: &Tables,
    schema: &str,
    name: &str,
    point: Point,
) -> Result<Option<RecordBatch>> {
    let all = relations(tables, point);
    let (none, no_text) = (|| new_null_array(&DataType::Int64, 0), || ScalarValue::Utf8(None));
    let named = |column: &'static str, is_view: bool| {
        let some: Vec<_> = all.iter().filter(|it| it.is_view == is_view).collect();
        vec![("schemaname", texts(&some, |it| &it.schema)), (column, texts(&some, |it| &it.name))]
    };
    let rows = match (schema == "information_schema", name) {
        (true, "schemata") => rows(
            vec![("schema_name", texts(&SCHEMAS, |name| name))],
            &[("catalog_name schema_owner", NAME.into())],
        ),
        (true, "tables") => rows(
            vec![
                ("table_catalog", texts(&all, |_| NAME)),
                ("table_schema", texts(&all, |it| &it.schema)),
                ("table_name", texts(&all, |it| &it.name)),
                ("table_type", texts(&all, |it| if it.is_view { "VIEW" } else { "BASE TABLE" })),
            ],
            &[],
        ),
        (true, "columns") => {
            let all = attributes(tables, &all, point);
            rows(
                vec![
                    ("table_catalog", texts(&all, |_| NAME)),
                    ("table_schema", texts(&all, |it| &it.of.schema)),
                    ("table_name", texts(&all, |it| &it.of.name)),
                    ("column_name", texts(&all, |it| &it.name)),
                    ("ordinal_position", longs(&all, |it| Some(it.number))),
                    ("data_type", texts(&all, |it| PostgresType::of(it.kind).sql_name)),
                    ("udt_name", texts(&all, |it| PostgresType::of(it.kind).name)),
                ],
                &[("is_nullable", "YES".into()), ("column_default", no_text())],
            )
        }
        (false, "pg_namespace") => rows(
            vec![
                ("oid", longs(&SCHEMAS, |name| schema_oid(name))),
                ("nspname", texts(&SCHEMAS, |name| name)),
            ],
            &[("nspowner", 0i64.into())],
        ),
        (false, "pg_class") => rows(
            vec![
                ("oid", longs(&all, |it| Some(it.oid))),
                ("relname", texts(&all, |it| &it.name)),
                ("relnamespace", longs(&all, |it| schema_oid(&it.schema))),
                ("relkind", texts(&all, |it| if it.is_view { "m" } else { "r" })),
            ],
            &[
                ("relowner relam relchecks reltablespace reloftype reltoastrelid", 0i64.into()),
                (
                    "relhasindex relhasrules relhastriggers relrowsecurity relforcerowsecurity relispartition",
                    false.into(),
                ),
                ("relpersistence", "p".into()),
                ("relreplident", "d".into()),
            ],
        ),
        (false, "pg_attribute") => {
            let all = attributes(tables, &all, point);
            rows(
                vec![
                    ("attrelid", longs(&all, |it| Some(it.of.oid))),
                    ("attname", texts(&all, |it| &it.name)),
                    ("attnum", longs(&all, |it| Some(it.number))),
                    ("atttypid", longs(&all, |it| Some(PostgresType::of(it.kind).oid.into()))),
                ],
                &[
                    ("atttypmod attlen", (-1i64).into()),
                    ("attnotnull attisdropped atthasdef", false.into()),
                    ("attidentity attgenerated", "".into()),
                ],
            )
        }
        (false, "pg_type") => {
            let mut types = ColumnType::ALL.map(PostgresType::of).to_vec();
            types.dedup_by_key(|it| it.oid);
            rows(
                vec![
                    ("oid", longs(&types, |it| Some(it.oid.into()))),
                    ("typname", texts(&types, |it| it.name)),
                ],
                &[
                    ("typnamespace", schema_oid("pg_catalog").into()),
                    ("typtype", "b".into()),
                    ("typnotnull", false.into()),
                    ("typtypmod typlen", (-1i64).into()),
                    ("typbasetype typelem typarray", 0i64.into()),
                ],
            )
        }
        (false, "pg_database") => rows(
            vec![("datname", texts(&[NAME], |name| name))],
            &[("oid", 1i64.into()), ("datallowconn", true.into()), ("datistemplate", false.into())],
        ),
        (false, "pg_settings") => rows(
            vec![("name", texts(&["max_index_keys"], |name| name))],
            &[("setting", "32".into())],
        ),
        (false, "pg_tables") => rows(named("tablename", false), &[("tableowner", NAME.into())]),
        (false, "pg_matviews") => {
            rows(named("matviewname", true), &[("matviewowner", NAME.into())])
        }
        (false, "pg_views") => rows(vec![("oid", none())], &[("schemaname viewname", no_text())]),
        (false, "pg_am") => rows(vec![("oid", none())], &[("amname", no_text())]),
        (false, "pg_attrdef") => {
            rows(vec![("adrelid", none()), ("adnum", none())], &[("adbin", no_text())])
        }
        (false, "pg_description") => rows(
            vec![("objoid", none()), ("objsubid", none()), ("classoid", none())],
            &[("description", no_text())],
        ),
        _ => return Ok(None),
    };
    rows.map(Some)
}

/// A function whose value is fixed, or is looked up by its first argument.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Lookup {
    name: &'static str,
    signature: Signature,
    by_oid: Vec<(i64, ScalarValue)>,
    otherwise: ScalarValue,
}

impl ScalarUDFImpl for Lookup {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::error::Result<DataType> {
        Ok(self.otherwise.data_type())
    }

    fn invoke_with_args(
        &self,
        call: ScalarFunctionArgs,
    ) -> datafusion::error::Result<ColumnarValue> {
        let Some(oids) =
            call.args.first().filter(|_| !self.by_oid.is_empty() && call.number_rows > 0)
        else {
            return Ok(ColumnarValue::Scalar(self.otherwise.clone()));
        };
        let oids = cast(&oids.to_array(call.number_rows)?, &DataType::Int64)?;
        let oids: &Int64Array = oids.as_primitive();
        let value = |oid| {
            self.by_oid
                .iter()
                .find(|(known, _)| Some(*known) == oid)
                .map_or(&self.otherwise, |(_, value)| value)
                .clone()
        };
        ScalarValue::iter_to_array(oids.iter().map(value)).map(ColumnarValue::Array)
    }
}

pub fn register_functions(context: &SessionContext, tables: &Tables, point: Point) {
    let register = |name, by_oid, otherwise: ScalarValue| {
        let signature = Signature::one_of(
            vec![TypeSignature::Nullary, TypeSignature::VariadicAny],
            Volatility::Stable,
        );
        context.register_udf(ScalarUDF::new_from_impl(Lookup {
            name,
            signature,
            by_oid,
            otherwise,
        }));
    };
    let hidden = relations(tables, point).into_iter().filter(|it| it.schema != "public");
    register("pg_table_is_visible", hidden.map(|it| (it.oid, false.into())).collect(), true.into());
    let types = ColumnType::ALL.map(PostgresType::of);
    register(
        "format_type",
        types.map(|it| (it.oid.into(), it.sql_name.into())).into(),
        ScalarValue::Utf8(None),
    );
    register(
        "version",
        Vec::new(),
        format!("PostgreSQL {POSTGRES_VERSION} (Reprise {})", env!("CARGO_PKG_VERSION")).into(),
    );
    register("current_schema", Vec::new(), "public".into());
    let search_path = ScalarValue::new_list_nullable(&["public".into()], &DataType::Utf8);
    register("current_schemas", Vec::new(), ScalarValue::List(search_path));
    for name in
        ["current_database", "current_catalog", "current_user", "session_user", "pg_get_userbyid"]
    {
        register(name, Vec::new(), NAME.into());
    }
    for name in ["pg_get_expr", "obj_description", "col_description"] {
        register(name, Vec::new(), ScalarValue::Utf8(None));
    }
}
