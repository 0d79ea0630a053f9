//! Finds credentials in the variables that usually hold none.

use url::Url;

const SECRET_WORDS: [&str; 5] = ["password", "passwd", "secret", "token", "api_key"];
/// A part of a URL's path that is this long, and mixes letters and digits, is taken for a token.
const MIN_TOKEN_BYTES: usize = 16;

/// Returns true if the variable is named like a secret, sets an option that is, or has a URL with
/// a credential in it.
pub fn may_be_in(name: &str, value: &str) -> bool {
    let mut words = value.split([' ', ',', '|', '"', '\'']);
    is_secret_name(name) || words.any(|word| is_secret_option(word) || is_secret_url(word))
}

fn is_secret_name(name: &str) -> bool {
    let name = name.to_lowercase();
    SECRET_WORDS.iter().any(|word| name.contains(word))
}

/// A switch such as `PasswordAuthentication=no` is not a secret.
fn is_secret_option(word: &str) -> bool {
    word.split_once('=').is_some_and(|(key, value)| {
        is_secret_name(key) && !["no", "yes", "false", "true", "0", "1"].contains(&value)
    })
}

fn is_secret_url(word: &str) -> bool {
    let start = word.find("https://").or_else(|| word.find("http://"));
    let Some(url) = start.and_then(|start| Url::parse(&word[start..]).ok()) else {
        return false;
    };
    let has_login = !url.username().is_empty() || url.password().is_some();
    has_login || url.query().is_some() || url.path().split('/').any(looks_like_token)
}

fn looks_like_token(text: &str) -> bool {
    text.len() >= MIN_TOKEN_BYTES
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
        && text.bytes().any(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logins_tokens_and_password_options_are_found() {
        for (name, value, expected) in [
            ("PIP_INDEX_URL", "https://ada:pw@index.example/simple", true),
            ("GOPROXY", "direct,https://t0ken@go.example", true),
            ("UV_DEFAULT_INDEX", "own=https://index.example/?key=1", true),
            (
                "PIP_INDEX_URL",
                "https://index.example/a1B2c3D4e5F6g7H8/simple",
                true,
            ),
            ("MAVEN_OPTS", "-Xmx2g -Dhttps.proxyPassword=pw", true),
            ("LC_API_TOKEN", "1", true),
            (
                "GOPROXY",
                "https://go.example/artifactory/api/go,direct",
                false,
            ),
            (
                "MAVEN_OPTS",
                "-Xmx2g -Dhttps.proxyHost=proxy.example",
                false,
            ),
            ("DOCKER_HOST", "ssh://ada@builder.example", false),
            ("GIT_SSH_COMMAND", "ssh -o PasswordAuthentication=no", false),
            ("PATH", "/tokenizer:/srv/httpd:/a1B2c3D4e5F6g7H8/bin", false),
        ] {
            assert_eq!(may_be_in(name, value), expected, "{value}");
        }
    }
}
