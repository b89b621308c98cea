//! JSON and TOML, whose parsers give a tree with spans.

use jsonc_parser::ast::Value;
use jsonc_parser::common::Ranged;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Outline, Scalar, below};

impl Outline {
    pub(super) fn read_json(&mut self, text: &str) -> Result<(), String> {
        let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &Default::default());
        parsed.map_err(|cause| cause.to_string())?.value.map_or(Ok(()), |top| self.json(&[], &top))
    }

    pub(super) fn read_toml(&mut self, text: &str) -> Result<(), String> {
        self.table(&[], DeTable::parse(text).map_err(|cause| cause.message().to_owned())?.get_ref())
    }

    fn json(&mut self, keys: &[String], value: &Value) -> Result<(), String> {
        let span = |value: &Value| value.range().start..value.range().end;
        let scalar = match value {
            Value::Object(object) => {
                let mut fields = object.properties.iter();
                return fields.try_for_each(|field| self.json(&below(keys, field.name.as_str())?, &field.value));
            }
            Value::Array(array) => {
                self.list(keys, Some(array.elements.iter().map(span).collect()));
                return array.elements.iter().try_for_each(|item| self.json(keys, item));
            }
            Value::NullKeyword(_) => return Ok(()),
            Value::StringLit(text) => Scalar::Text(text.value.to_string()),
            Value::NumberLit(number) => Scalar::number(number.value),
            Value::BooleanLit(switch) => Scalar::Switch(switch.value),
        };
        self.leaf(keys, scalar, Some(span(value)));
        Ok(())
    }

    fn table(&mut self, keys: &[String], table: &DeTable) -> Result<(), String> {
        table.iter().try_for_each(|(key, value)| self.toml(&below(keys, key.get_ref())?, value))
    }

    fn toml(&mut self, keys: &[String], value: &Spanned<DeValue>) -> Result<(), String> {
        let scalar = match value.get_ref() {
            DeValue::Table(table) => return self.table(keys, table),
            DeValue::Array(array) => {
                // The span of a `[[table]]` is only its heading.
                self.list(keys, array.iter().map(|item| (!item.get_ref().is_table()).then(|| item.span())).collect());
                return array.iter().try_for_each(|item| self.toml(keys, item));
            }
            DeValue::Integer(number) if number.radix() == 10 => Scalar::number(number.as_str()),
            DeValue::Float(number) => Scalar::number(number.as_str()),
            DeValue::Boolean(switch) => Scalar::Switch(*switch),
            DeValue::String(text) => Scalar::Text(text.to_string()),
            DeValue::Integer(_) | DeValue::Datetime(_) => return Ok(()),
        };
        self.leaf(keys, scalar, Some(value.span()));
        Ok(())
    }
}
