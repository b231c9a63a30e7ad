//! The functions that tell about the catalog and the session.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use arrow::array::new_empty_array;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result as EngineResult;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature,
    Volatility,
};
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::tokenizer::Token;
use reprise_model::names::{self, quote};
use reprise_model::{Error, Result};

use super::POSTGRES_VERSION;
use super::layout::CATALOG;
use super::rows::{Kind, Relation, Relations, SCHEMAS, schema_oid};
use super::types::Type;
use crate::sql::tokens;
use crate::tables::{Point, Tables};
use crate::to_engine;

/// It is the name of the database, and of the one role that owns everything.
const NAME: &str = "reprise";
const OWNER_OID: i64 = 10;
const UTF8: i64 = 6;

/// Each of these describes a comment, a default, an index or another thing that a store does not have.
const ALWAYS_NULL: [&str; 9] = [
    "col_description",
    "obj_description",
    "shobj_description",
    "pg_get_constraintdef",
    "pg_get_expr",
    "pg_get_indexdef",
    "pg_get_partkeydef",
    "pg_get_statisticsobjdef_columns",
    "pg_get_triggerdef",
];

/// It gets one row's arguments, of which the first is not NULL.
type Compute = fn(&Catalog, &[ScalarValue]) -> Result<ScalarValue>;

/// Most sessions call none of the functions, so the tables are listed only on demand.
struct Catalog {
    tables: Arc<Tables>,
    point: Point,
    relations: OnceLock<Relations>,
}

pub fn register_functions(context: &SessionContext, tables: &Arc<Tables>, point: Point) {
    let catalog = Arc::new(Catalog { tables: tables.clone(), point, relations: OnceLock::new() });
    let register = |name, counts: &[usize], gives: DataType, compute: Compute| {
        let form = |count: &usize| match count {
            0 => TypeSignature::Nullary,
            _ => TypeSignature::Any(*count),
        };
        let signature = Signature::one_of(counts.iter().map(form).collect(), Volatility::Stable);
        let lookup = Lookup { name, signature, gives, compute, catalog: catalog.clone() };
        context.register_udf(ScalarUDF::new_from_impl(lookup));
    };
    for name in ALWAYS_NULL {
        register(name, &[1, 2, 3], DataType::Utf8, |_, _| Ok(ScalarValue::Utf8(None)));
    }
    for name in ["current_database", "current_catalog", "current_user", "session_user"] {
        register(name, &[0], DataType::Utf8, |_, _| Ok(NAME.into()));
    }
    register("current_schema", &[0], DataType::Utf8, |_, _| Ok("public".into()));
    register("current_schemas", &[1], DataType::new_list(DataType::Utf8, true), current_schemas);
    register("version", &[0], DataType::Utf8, |_, _| {
        Ok(format!("PostgreSQL {POSTGRES_VERSION} (Reprise {})", env!("CARGO_PKG_VERSION")).into())
    });
    register("pg_table_is_visible", &[1], DataType::Boolean, |catalog, arguments| {
        Ok(catalog.with_oid(number(&arguments[0])?).map(Relation::is_visible).into())
    });
    register("pg_relation_is_publishable", &[1], DataType::Boolean, |catalog, arguments| {
        let is_own_table = |it: &Relation| it.kind == Kind::Table && it.schema != CATALOG;
        Ok(catalog.with_oid(catalog.regclass(&arguments[0])?).map(is_own_table).into())
    });
    register("pg_get_userbyid", &[1], DataType::Utf8, |_, arguments| {
        match number(&arguments[0])? {
            OWNER_OID => Ok(NAME.into()),
            other => Ok(format!("unknown (OID={other})").into()),
        }
    });
    register("pg_encoding_to_char", &[1], DataType::Utf8, |_, arguments| {
        match number(&arguments[0])? {
            UTF8 => Ok("UTF8".into()),
            other => Err(Error::invalid(format!("not supported: the encoding {other}"))),
        }
    });
    // A pool of asyncpg calls it, and a session here holds no lock.
    register("pg_advisory_unlock_all", &[0], DataType::Utf8, |_, _| Ok("".into()));
    register("format_type", &[2], DataType::Utf8, format_type);
    // A cast to one of PostgreSQL's aliases of `oid` becomes these.
    register("regclassin", &[1], DataType::Int64, |it, given| Ok(it.regclass(&given[0])?.into()));
    register("regclassout", &[1], DataType::Utf8, |catalog, arguments| {
        name_of(&arguments[0], |oid| catalog.with_oid(oid).map(qualified_name))
    });
    register("regtypein", &[1], DataType::Int64, |_, arguments| {
        Ok(oid_of(&arguments[0], "type", type_oid)?.into())
    });
    register("to_regtypein", &[1], DataType::Int64, |_, arguments| {
        Ok(type_oid(&arguments[0].to_string()).into())
    });
    for name in ["regtypeout", "to_regtypeout"] {
        register(name, &[1], DataType::Utf8, |_, arguments| {
            name_of(&arguments[0], |oid| Type::with_oid(oid).map(Type::sql_name))
        });
    }
    register("regnamespacein", &[1], DataType::Int64, |_, arguments| {
        Ok(oid_of(&arguments[0], "schema", |name| schema_oid(&name.to_lowercase()))?.into())
    });
    register("regnamespaceout", &[1], DataType::Utf8, |_, arguments| {
        name_of(&arguments[0], |oid| Some(SCHEMAS.iter().find(|it| it.0 == oid)?.1.to_owned()))
    });
}

impl Catalog {
    fn relations(&self) -> &[Relation] {
        &self.relations.get_or_init(|| Relations::new(&self.tables, self.point)).all
    }

    fn with_oid(&self, oid: i64) -> Option<&Relation> {
        self.relations().iter().find(|relation| relation.oid == oid)
    }

    fn regclass(&self, value: &ScalarValue) -> Result<i64> {
        oid_of(value, "table", |text| {
            let tokens: Vec<_> =
                tokens::tokenize(text).ok()?.into_iter().map(|it| it.token).collect();
            let (schema, name) = match &tokens[..] {
                [Token::Word(name)] => (None, name),
                [Token::Word(schema), Token::Period, Token::Word(name)] => (Some(schema), name),
                _ => return None,
            };
            let is_in_scope = |it: &&Relation| match schema {
                Some(schema) => names::are_alike(it.schema, &schema.value),
                None => it.is_visible(),
            };
            let scope: Vec<_> = self.relations().iter().filter(is_in_scope).collect();
            Some(scope[names::find(&name.value, scope.iter().map(|it| it.name.as_str()))?].oid)
        })
    }
}

fn type_oid(name: &str) -> Option<i64> {
    let name = name.trim().to_lowercase();
    Some(Type::named(name.strip_prefix("pg_catalog.").unwrap_or(&name))?.oid)
}

fn number(value: &ScalarValue) -> Result<i64> {
    let text = value.to_string();
    text.trim().parse().map_err(|_| Error::invalid(format!("{} is not an oid", quote(&text))))
}

/// A number stands for itself, whether or not anything has it.
fn oid_of(value: &ScalarValue, noun: &str, find: impl Fn(&str) -> Option<i64>) -> Result<i64> {
    let text = value.to_string();
    let oid = number(value).ok().or_else(|| find(&text));
    oid.ok_or_else(|| Error::not_found(format!("there is no {noun} {}", quote(&text))))
}

fn name_of(value: &ScalarValue, find: impl Fn(i64) -> Option<String>) -> Result<ScalarValue> {
    Ok(match number(value)? {
        0 => "-".into(),
        oid => find(oid).unwrap_or_else(|| oid.to_string()).into(),
    })
}

fn qualified_name(relation: &Relation) -> String {
    let name = &relation.name;
    let is_plain = |letter: char| letter.is_ascii_lowercase() || letter == '_';
    let needs_no_quotes =
        name.starts_with(is_plain) && name.chars().all(|it| is_plain(it) || it.is_ascii_digit());
    let name =
        if needs_no_quotes { name.clone() } else { format!("\"{}\"", name.replace('"', "\"\"")) };
    if relation.is_visible() { name } else { format!("{}.{name}", relation.schema) }
}

fn current_schemas(_: &Catalog, arguments: &[ScalarValue]) -> Result<ScalarValue> {
    let implicit = (arguments[0] == true.into()).then_some(CATALOG);
    let schemas: Vec<_> = implicit.into_iter().chain(["public"]).map(ScalarValue::from).collect();
    Ok(ScalarValue::List(ScalarValue::new_list_nullable(&schemas, &DataType::Utf8)))
}

/// No column here has a modifier, such as the length of a `VARCHAR`.
fn format_type(_: &Catalog, arguments: &[ScalarValue]) -> Result<ScalarValue> {
    if !arguments[1].is_null() && number(&arguments[1])? >= 0 {
        return Err(Error::invalid("not supported: format_type with a type modifier"));
    }
    Ok(match number(&arguments[0])? {
        0 => "-".into(),
        oid => Type::with_oid(oid).map_or("???".to_owned(), Type::sql_name).into(),
    })
}

/// A function that is computed row by row, and is NULL if its first argument is.
pub struct Lookup {
    name: &'static str,
    signature: Signature,
    gives: DataType,
    compute: Compute,
    catalog: Arc<Catalog>,
}

impl std::fmt::Debug for Lookup {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name)
    }
}

impl PartialEq for Lookup {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && Arc::ptr_eq(&self.catalog, &other.catalog)
    }
}

impl Eq for Lookup {}

impl Hash for Lookup {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl Lookup {
    fn of_row(&self, arguments: &[ColumnarValue], row: usize) -> EngineResult<ScalarValue> {
        let value = |argument: &ColumnarValue| match argument {
            ColumnarValue::Array(values) => ScalarValue::try_from_array(values, row),
            ColumnarValue::Scalar(value) => Ok(value.clone()),
        };
        let values: Vec<_> = arguments.iter().map(value).collect::<EngineResult<_>>()?;
        match values.first() {
            Some(first) if first.is_null() => ScalarValue::try_new_null(&self.gives),
            _ => (self.compute)(&self.catalog, &values).map_err(to_engine),
        }
    }
}

impl ScalarUDFImpl for Lookup {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> EngineResult<DataType> {
        Ok(self.gives.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> EngineResult<ColumnarValue> {
        if call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_))) {
            return self.of_row(&call.args, 0).map(ColumnarValue::Scalar);
        } else if call.number_rows == 0 {
            return Ok(ColumnarValue::Array(new_empty_array(&self.gives)));
        }
        let values = (0..call.number_rows).map(|row| self.of_row(&call.args, row));
        ScalarValue::iter_to_array(values.collect::<EngineResult<Vec<_>>>()?)
            .map(ColumnarValue::Array)
    }
}
