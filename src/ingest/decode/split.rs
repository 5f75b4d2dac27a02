//! Finds the events in a body: lines, arrays, or objects back to back. A broken one costs only itself.

use std::ops::Range;

use serde::de::IgnoredAny;
use serde_json::Deserializer;

use super::object::Object;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Clone)]
pub struct Splitter<'a> {
    body: &'a [u8],
    at: usize,
    in_array: bool,
    /// After a broken event each one's end is found before it is parsed, so that time stays linear.
    wary: bool,
    /// The indentation of the present line.
    indent: usize,
}

impl<'a> Splitter<'a> {
    pub fn new(body: &'a [u8]) -> Self {
        Self { body, at: 0, in_array: false, wary: false, indent: indentation(body) }
    }

    /// Skips to the next event. False at the end.
    pub fn has_more(&mut self) -> bool {
        loop {
            let rest = &self.body[self.at..];
            match rest.first() {
                None => return false,
                Some(b'\n') => self.indent = indentation(&rest[1..]),
                Some(b' ' | b'\t' | b'\r' | b',') => {}
                Some(b']') if self.in_array => self.in_array = false,
                Some(b'[') if !self.in_array && self.opens_array(rest) => self.in_array = true,
                _ if rest.starts_with(BYTE_ORDER_MARK) => self.at += BYTE_ORDER_MARK.len() - 1,
                _ => return true,
            }
            self.at += 1;
        }
    }

    /// Tells an array from a line of text such as `[INFO] started`.
    fn opens_array(&self, rest: &[u8]) -> bool {
        matches!(rest[1..].trim_ascii_start().first(), Some(b'{' | b']'))
            || !self.wary && matches!(Deserializer::from_slice(rest).into_iter::<IgnoredAny>().next(), Some(Ok(_)))
    }

    /// How far the event at the start of `rest` reaches, judged by its brackets and its indentation.
    fn extent(&self, rest: &[u8]) -> usize {
        let is_object = rest[0] == b'{';
        let (mut depth, mut in_string, mut escaped) = (0, false, false);
        for (offset, &byte) in rest.iter().enumerate() {
            match byte {
                b'\n' => {
                    let next = &rest[offset + 1..];
                    let indent = indentation(next);
                    if !is_object || indent <= self.indent && next.get(indent) != Some(&b'}') {
                        return offset;
                    }
                    (in_string, escaped) = (false, false);
                }
                _ if !is_object && !self.in_array => {}
                _ if escaped => escaped = false,
                b'\\' => escaped = in_string,
                b'"' => in_string = !in_string,
                _ if in_string => {}
                b',' | b']' if depth == 0 && offset > 0 => return offset,
                b'{' | b'[' => depth += 1,
                b'}' if depth == 1 && is_object => return offset + 1,
                b'}' | b']' => depth -= 1,
                _ => {}
            }
        }
        rest.len()
    }
}

fn indentation(line: &[u8]) -> usize {
    line.iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count()
}

impl<'a> Iterator for Splitter<'a> {
    type Item = (Range<usize>, serde_json::Result<Object<'a>>);

    fn next(&mut self) -> Option<Self::Item> {
        if !self.has_more() {
            return None;
        }
        let (start, rest) = (self.at, &self.body[self.at..]);
        if !self.wary {
            let mut values = Deserializer::from_slice(rest).into_iter();
            if let Some(Ok(object)) = values.next() {
                self.at += values.byte_offset();
                return Some((start..self.at, Ok(object)));
            }
            self.wary = true;
        }
        let length = self.extent(rest);
        let event = rest[..length].strip_suffix(b"\r").unwrap_or(&rest[..length]);
        self.at += length;
        Some((start..start + event.len(), serde_json::from_slice(event)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each event's text, with `!` before a broken one.
    fn split(body: &str) -> Vec<String> {
        let mark = |(range, object): (Range<usize>, Result<_, _>)| {
            format!("{}{}", if object.is_ok() { "" } else { "!" }, &body[range])
        };
        Splitter::new(body.as_bytes()).map(mark).collect()
    }

    #[test]
    fn every_framing_gives_the_same_events() {
        for body in [
            "{\"a\":1}\n{\"b\":\"}\"}",
            "\u{feff}{\"a\":1}\r\n\r\n{\"b\":\"}\"}\r\n",
            r#"{"a":1}{"b":"}"}"#,
            r#" [ {"a":1}, {"b":"}"}, ] "#,
            "[{\"a\":1}]\n\u{feff}[{\"b\":\"}\"}]\n[]",
        ] {
            assert_eq!(split(body), [r#"{"a":1}"#, r#"{"b":"}"}"#], "{body}");
        }
    }

    #[test]
    fn a_broken_line_costs_only_itself() {
        for broken in [r#"{"a":"#, r#"{"a":"x"#, r#"{"a":[1,}"#, "[INFO] up, {at} last", "42", r#"{"a":"\"#, "}"] {
            let body = format!("{{}}\r\n{broken}\r\n{{\"b\":1}}\r\n{broken}\n{{}}");
            let broken = format!("!{broken}");
            assert_eq!(split(&body), ["{}", &broken, r#"{"b":1}"#, &broken, "{}"]);
        }
    }

    #[test]
    fn a_broken_element_costs_only_itself() {
        assert_eq!(split(r#"[{"a":NaN},null,[1,2],{"b":1}]"#), [r#"!{"a":NaN}"#, "!null", "![1,2]", r#"{"b":1}"#]);
        assert_eq!(split(r#"[7,{"b":1}]"#), ["!7", r#"{"b":1}"#]);
        let pretty = "[\n  {\n    \"a\": {\"x\": oops}\n  },\n  {\n    \"b\": 1\n  }\n]";
        assert_eq!(split(pretty), ["!{\n    \"a\": {\"x\": oops}\n  }", "{\n    \"b\": 1\n  }"]);
    }

    #[test]
    fn no_byte_of_any_body_is_lost_but_separators() {
        use rand::prelude::*;
        let mut random = StdRng::seed_from_u64(1);
        let pieces = ["{", "}", "[", "]", "\"", "\\", ",", ":", "\n", " ", "a", "1", r#"{"a":1}"#];
        let content = |text: &str| text.replace(['[', ']', ',', '\n', ' ', '!'], "");
        for _ in 0..5000 {
            let body: String = (0..random.random_range(0..20)).map(|_| *pieces.choose(&mut random).unwrap()).collect();
            assert_eq!(content(&split(&body).concat()), content(&body), "{body}");
        }
    }
}
