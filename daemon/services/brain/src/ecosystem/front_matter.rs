//! The name and description at the head of a skill's or an agent's Markdown.

use yaml_rust2::ScanError;
use yaml_rust2::parser::{Event, Parser};

#[derive(Debug, Default, PartialEq)]
pub struct FrontMatter {
    pub name: Option<String>,
    pub description: Option<String>,
    /// What is wrong with it. The fields are then as much as could be made out.
    pub fault: Option<String>,
}

impl FrontMatter {
    /// `None` if the text has none.
    pub fn of(text: &str) -> Option<Self> {
        let mut lines = text.lines().map(str::trim_end);
        lines.next().filter(|line| *line == "---")?;
        let is_closed = lines.clone().any(|line| line == "---");
        let yaml: Vec<_> = lines.take_while(|line| *line != "---").collect();
        let fault = match Self::from_yaml(&yaml.join("\n")) {
            _ if !is_closed => "its front matter is not closed by `---`, or is too long".into(),
            Ok(parsed) => return Some(parsed),
            Err(cause) => format!("line {}: its front matter is not valid YAML", cause.marker().line() + 1),
        };
        // Hosts forgive the commonest fault, a colon in an unquoted description, so such a file is still in use.
        let mut salvaged = Self { fault: Some(fault), ..Self::default() };
        yaml.iter().filter_map(|line| line.split_once(':')).for_each(|(key, value)| salvaged.set(key, value));
        Some(salvaged)
    }

    /// Reads events and builds no tree, so that aliases can't multiply.
    fn from_yaml(yaml: &str) -> Result<Self, ScanError> {
        let mut parser = Parser::new_from_str(yaml);
        let mut parsed = Self::default();
        let mut depth = 0;
        let mut key = None::<String>;
        loop {
            let node = match parser.next_token()?.0 {
                Event::StreamEnd => return Ok(parsed),
                Event::MappingStart(..) | Event::SequenceStart(..) => {
                    depth += 1;
                    continue;
                }
                Event::MappingEnd | Event::SequenceEnd => {
                    depth -= 1;
                    String::new()
                }
                Event::Scalar(text, ..) => text,
                Event::Alias(_) => String::new(),
                _ => continue,
            };
            if depth == 1 {
                match key.take() {
                    Some(key) => parsed.set(&key, &node),
                    None => key = Some(node),
                }
            }
        }
    }

    fn set(&mut self, key: &str, value: &str) {
        let value = Some(value.trim().to_owned()).filter(|value| !value.is_empty());
        match key {
            "name" => self.name = value,
            "description" => self.description = value,
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_top_level_keys_count_however_they_are_written() {
        let text = "---\r\nhooks:\r\n  name: inner\r\ntags: [a, b]\r\nname: \"pdf\"\r\ndescription: >\r\n  Fills\r\n  forms\r\n---\r\n";
        let expected = FrontMatter { name: Some("pdf".into()), description: Some("Fills forms".into()), fault: None };
        assert_eq!(FrontMatter::of(text), Some(expected));
        assert_eq!(FrontMatter::of("# Title\n---\nname: x\n---\n"), None);
    }
}
