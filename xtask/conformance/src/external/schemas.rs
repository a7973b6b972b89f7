//! Compares our protocol tables with the message schemas inside Kafka's jars.
//!
//! Both sides are flattened to a [`FlatField`] per field, with version ranges cut down to the
//! versions in which the field can occur. Two ways of writing the same thing then compare equal.

use std::fs::File;
use std::io;
use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use ottla_harness::Kafka;
use ottla_protocol::schema::{self, Reflect, Type, Value};
use ottla_protocol::{Data, Message, RecordKey, Records, Request, TopicId};
use serde::Deserialize;
use zip::ZipArchive;

use crate::run::Run;

pub(crate) fn tables_match_kafkas_schemas(run: &mut Run) -> Result<()> {
    let compare = |run: &mut Run| Ok(format!("ok: {}", check(&run.kafka()?.clients_jar())?));
    run.see_on_ottla("the wire tables", compare, "ok:", "the schemas are its own")
}

/// Checks every table against the client's jar and the coordinators', which lie beside it.
/// Gives a one-line summary, or fails with each message's first difference.
fn check(kafka_clients_jar: &Path) -> Result<String> {
    let open = |path: &Path| {
        let open = || anyhow::Ok(ZipArchive::new(File::open(path)?)?);
        open().with_context(|| format!("cannot open {}", path.display()))
    };
    let coordinator = |kind: &str| {
        let name = format!("kafka-{kind}-coordinator-{}.jar", Kafka::VERSION);
        open(&kafka_clients_jar.with_file_name(name))
    };
    let mut jars = [open(kafka_clients_jar)?, coordinator("group")?, coordinator("transaction")?];
    let mut tables = Tables::default();
    schema::visit_all(&mut tables);
    schema::visit_data(&mut tables);
    tables.0.retain(|table| table.key.is_none_or(|key| ottla_protocol::ApiKey(key).is_kafkas()));

    let mut fields = 0;
    let mut differences = Vec::new();
    for table in &tables.0 {
        match Schema::load(&mut jars, table.name).and_then(|schema| compare(table, &schema)) {
            Ok(compared) => fields += compared,
            Err(error) => differences.push(format!("{}: {error:#}", table.name)),
        }
    }
    ensure!(differences.is_empty(), "tables differ from Kafka's:\n{}", differences.join("\n"));
    Ok(format!("{} messages with {fields} fields match Kafka's schemas", tables.0.len()))
}

/// Gives the number of fields compared.
fn compare(table: &Table, schema: &Schema) -> Result<usize> {
    let versions = select(&schema.valid_versions, &Vec::from_iter(0..=i16::MAX))?;
    let flexible = select(&schema.flexible_versions, &versions)?;
    same("the API key or record type", &table.key, &schema.api_key)?;
    same("the versions", &table.versions, &versions)?;
    same("the flexible versions", &table.flexible, &flexible)?;

    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    flatten_table(&table.ty, "", &versions, &mut ours);
    schema.flatten(&schema.fields, "", &versions, &mut theirs)?;
    // Tagged fields travel in the order of their tags, wherever a schema lists them.
    for lines in [&mut ours, &mut theirs] {
        lines.sort_by_key(|line| line.tag);
    }
    for index in 0..ours.len().max(theirs.len()) {
        same("a field", &ours.get(index), &theirs.get(index))?;
    }
    Ok(ours.len())
}

fn same<T: PartialEq + std::fmt::Debug>(what: &str, ours: &T, theirs: &T) -> Result<()> {
    ensure!(ours == theirs, "mismatch in {what}\n  ours:    {ours:?}\n  Kafka's: {theirs:?}");
    Ok(())
}

/// All that matters about a field.
#[derive(Debug, PartialEq)]
struct FlatField {
    path: String,
    /// In Kafka's spelling, but with `struct` for any struct's name.
    ty: String,
    versions: Vec<i16>,
    nullable: Vec<i16>,
    tag: Option<u32>,
    /// `None` is the type's own zero, or empty value.
    default: Option<String>,
}

/// Drops case and underscores, the two ways in which our names differ from Kafka's.
fn path(parent: &str, name: &str) -> String {
    format!("{parent}/{}", name.trim_start_matches("r#").replace('_', "").to_lowercase())
}

fn filter(versions: &[i16], keep: impl Fn(&i16) -> bool) -> Vec<i16> {
    versions.iter().copied().filter(keep).collect()
}

struct Table {
    name: &'static str,
    key: Option<i16>,
    versions: Vec<i16>,
    flexible: Vec<i16>,
    ty: Type,
}

#[derive(Default)]
struct Tables(Vec<Table>);

impl Tables {
    fn add<M>(&mut self, key: Option<i16>, versions: RangeInclusive<i16>, flexible_from: i16)
    where
        M: Message + Reflect,
    {
        let versions = Vec::from_iter(versions);
        let flexible = filter(&versions, |&version| version >= flexible_from);
        self.0.push(Table { name: M::MESSAGE_NAME, key, versions, flexible, ty: M::ty() });
    }
}

impl schema::Visitor for Tables {
    fn visit<R: Request<Response: Reflect> + Reflect>(&mut self) {
        self.add::<R>(Some(R::KEY.0), R::VERSIONS, R::FLEXIBLE_FROM);
        self.add::<R::Response>(Some(R::KEY.0), R::VERSIONS, R::FLEXIBLE_FROM);
    }
}

impl schema::DataVisitor for Tables {
    fn embedded<D: Data + Reflect>(&mut self) {
        self.add::<D>(None, D::VERSIONS, D::FLEXIBLE_FROM);
    }

    fn record<K: RecordKey<Value: Reflect> + Reflect>(&mut self) {
        self.add::<K>(Some(K::TYPE), 0..=0, i16::MAX);
        self.add::<K::Value>(Some(K::TYPE), K::Value::VERSIONS, K::Value::FLEXIBLE_FROM);
    }
}

fn flatten_table(ty: &Type, parent: &str, within: &[i16], lines: &mut Vec<FlatField>) {
    let members = match ty {
        Type::Array(inner) | Type::Nullable(inner) => {
            return flatten_table(inner, parent, within, lines);
        }
        Type::Struct(members) => members,
        _ => return,
    };
    for member in members {
        let path = path(parent, member.name.trim_start_matches("r#"));
        let versions = filter(within, |version| member.versions.contains(version));
        if versions.is_empty() {
            // The struct also serves a field of other versions, where Kafka has a second struct.
            continue;
        }
        let is_option = matches!(member.ty, Type::Nullable(_));
        lines.push(FlatField {
            path: path.clone(),
            ty: type_name(&member.ty),
            versions: versions.clone(),
            nullable: filter(&versions, |&version| is_option && version >= member.null_from),
            tag: member.tag,
            default: default_text(&member.ty, &member.default),
        });
        flatten_table(&member.ty, &path, &versions, lines);
    }
}

fn type_name(ty: &Type) -> String {
    match ty {
        Type::Bool => "bool".into(),
        Type::Int { bits } => format!("int{bits}"),
        Type::Uint16 => "uint16".into(),
        Type::Float => "float64".into(),
        Type::Uuid => "uuid".into(),
        Type::String => "string".into(),
        Type::Bytes => "bytes".into(),
        Type::Records => "records".into(),
        Type::Array(element) => format!("[]{}", type_name(element)),
        Type::Nullable(inner) => type_name(inner),
        Type::Struct(_) => "struct".into(),
    }
}

fn default_text(ty: &Type, default: &Value) -> Option<String> {
    match (ty, default) {
        (_, Value::Null) => Some("null".into()),
        (Type::Nullable(inner), _) => default_text(inner, default),
        (_, Value::Bool(flag)) => flag.then(|| "true".into()),
        (_, Value::Int(number)) => (*number != 0).then(|| number.to_string()),
        (_, Value::Float(number)) => (*number != 0.0).then(|| number.to_string()),
        (_, Value::String(text)) => (!text.is_empty()).then(|| text.to_string()),
        (_, Value::Uuid(TopicId::ZERO)) => None,
        (_, Value::Bytes(bytes) | Value::Records(Records::Bytes(bytes))) if bytes.is_empty() => {
            None
        }
        (_, Value::Array(elements)) if elements.is_empty() => None,
        (Type::Struct(members), Value::Struct(fields))
            if members.iter().zip(fields).all(|(member, (_, value))| member.default == *value) =>
        {
            None
        }
        // No schema can state such a default, so this shows up as a difference.
        _ => Some(format!("{default:?}")),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Schema {
    api_key: Option<i16>,
    valid_versions: String,
    flexible_versions: String,
    fields: Vec<SchemaField>,
    #[serde(default)]
    common_structs: Vec<CommonStruct>,
}

#[derive(Deserialize)]
struct CommonStruct {
    name: String,
    fields: Vec<SchemaField>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SchemaField {
    name: String,
    #[serde(rename = "type")]
    ty: String,
    /// A tagged field may leave this to `tagged_versions`.
    versions: Option<String>,
    nullable_versions: Option<String>,
    tagged_versions: Option<String>,
    flexible_versions: Option<String>,
    tag: Option<Scalar>,
    /// A bare `null` is no default at all, here as in Kafka. Only `"null"` makes it null.
    default: Option<Scalar>,
    fields: Option<Vec<SchemaField>>,
}

/// The schemas write numbers and flags with or without quotes.
#[derive(Deserialize)]
#[serde(transparent)]
struct Scalar(serde_json::Value);

impl Scalar {
    fn text(&self) -> String {
        self.0.as_str().map_or_else(|| self.0.to_string(), str::to_owned)
    }
}

impl Schema {
    fn load(jars: &mut [ZipArchive<File>], name: &str) -> Result<Self> {
        let path = format!("common/message/{name}.json");
        let jar = jars.iter_mut().find(|jar| jar.index_for_name(&path).is_some());
        let text = io::read_to_string(jar.context("no jar has its schema")?.by_name(&path)?)?;
        let json = Vec::from_iter(text.lines().filter(|line| !line.trim().starts_with("//")));
        Ok(serde_json::from_str(&json.join("\n"))?)
    }

    fn flatten(
        &self,
        fields: &[SchemaField],
        parent: &str,
        within: &[i16],
        lines: &mut Vec<FlatField>,
    ) -> Result<()> {
        for field in fields {
            let path = path(parent, &field.name);
            let range = field.versions.as_ref().or(field.tagged_versions.as_ref());
            let versions = select(range.context("a field has no versions")?, within)?;
            if versions.is_empty() {
                // It belongs to versions that Kafka has dropped.
                continue;
            }
            let subset =
                |range: &Option<String>| select(range.as_deref().unwrap_or("none"), &versions);
            ensure!(field.flexible_versions.is_none(), "{path} has flexible versions of its own");
            ensure!(
                field.tag.is_none() || subset(&field.tagged_versions)? == versions,
                "{path} is tagged in only some of its versions"
            );
            let element = field.ty.trim_start_matches("[]");
            let common = self.common_structs.iter().find(|common| common.name == element);
            let children = field.fields.as_ref().or(common.map(|common| &common.fields));
            lines.push(FlatField {
                path: path.clone(),
                ty: children.map_or(field.ty.clone(), |_| field.ty.replace(element, "struct")),
                versions: versions.clone(),
                nullable: subset(&field.nullable_versions)?,
                tag: field.tag.as_ref().map(|tag| tag.text().parse()).transpose()?,
                default: field.default_text()?,
            });
            self.flatten(children.map_or(&[], Vec::as_slice), &path, &versions, lines)?;
        }
        Ok(())
    }
}

impl SchemaField {
    fn default_text(&self) -> Result<Option<String>> {
        let text = self.default.as_ref().map(Scalar::text).unwrap_or_default();
        Ok(match (self.ty.as_str(), text.as_str()) {
            (_, "") | ("bool", "false") => None,
            (ty, digits) if ty.starts_with("int") => {
                let number = match digits.strip_prefix("0x") {
                    Some(hex) => i64::from_str_radix(hex, 16)?,
                    None => digits.parse()?,
                };
                (number != 0).then(|| number.to_string())
            }
            _ => Some(text),
        })
    }
}

/// The members of `versions` in a range such as `none`, `3`, `3+` or `3-7`.
fn select(range: &str, versions: &[i16]) -> Result<Vec<i16>> {
    let (first, last) = match (range.strip_suffix('+'), range.split_once('-')) {
        _ if range == "none" => return Ok(Vec::new()),
        (Some(first), _) => (first.parse(), Ok(i16::MAX)),
        (_, Some((first, last))) => (first.parse(), last.parse()),
        _ => (range.parse(), range.parse()),
    };
    let (Ok(first), Ok(last)) = (first, last) else { bail!("{range:?} is not a version range") };
    Ok(filter(versions, |version| (first..=last).contains(version)))
}
