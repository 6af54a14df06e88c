//! A whole header map, in which a repeated header cannot hide.

#[derive(Clone, Default)]
pub struct Headers(pub Vec<(String, Vec<u8>)>);

/// The header is repeated, or is not UTF-8.
#[derive(Debug, PartialEq)]
pub struct Unusable;

impl Headers {
    pub fn single(&self, name: &str) -> Result<Option<&str>, Unusable> {
        let mut values = self.0.iter().filter(|(key, _)| key.eq_ignore_ascii_case(name));
        match (values.next(), values.next()) {
            (None, _) => Ok(None),
            (Some((_, value)), None) => str::from_utf8(value).map(Some).or(Err(Unusable)),
            (Some(_), Some(_)) => Err(Unusable),
        }
    }

    /// For headers where an unusable value is as good as none.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.single(name).ok().flatten()
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_slice()))
    }
}

impl<'a> FromIterator<(&'a str, &'a str)> for Headers {
    fn from_iter<T: IntoIterator<Item = (&'a str, &'a str)>>(pairs: T) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

/// A `Content-Type` or `Accept` entry without its parameters, in lower case.
pub fn media_type(value: &str) -> String {
    value.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

pub fn is_header_name(name: &str) -> bool {
    let in_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    !name.is_empty() && name.bytes().all(in_token)
}

/// The token in an `Authorization` header's value.
pub fn bearer_token(authorization: &str) -> Option<&str> {
    let (scheme, token) = authorization.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}
